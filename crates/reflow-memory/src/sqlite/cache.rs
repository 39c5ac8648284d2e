//! The indexes that stay in memory between queries.

use std::sync::{Arc, atomic::AtomicBool};

use hashlink::LruCache;
use tokio::sync::RwLock;

use super::Index;

const DEFAULT_BYTES: usize = 256 << 20;
/// What an entry costs beside its name and its rows.
const ENTRY_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Namespace {
    pub index: RwLock<Index>,
    /// The index holds rows that have been deleted.
    pub stale: AtomicBool,
}

pub(super) struct Cache {
    limit: usize,
    bytes: usize,
    recent: LruCache<String, (Arc<Namespace>, usize)>,
    /// The last one that is over the limit by itself. Among the others, any query would evict it.
    oversized: Option<(String, Arc<Namespace>)>,
}

impl Cache {
    pub fn new() -> Self {
        Self { limit: DEFAULT_BYTES, bytes: 0, recent: LruCache::new_unbounded(), oversized: None }
    }

    pub fn limit(&mut self, bytes: usize) {
        self.limit = bytes;
        self.evict();
    }

    pub fn get(&self, name: &str) -> Option<Arc<Namespace>> {
        let oversized = self.oversized.as_ref().filter(|(held, _)| held == name).map(|(_, namespace)| namespace);
        oversized.or_else(|| Some(&self.recent.peek(name)?.0)).cloned()
    }

    /// Keeps a namespace, whose index takes `bytes`, as the one used last.
    pub fn keep(&mut self, name: &str, namespace: Arc<Namespace>, bytes: usize) {
        self.remove(name);
        let bytes = bytes + name.len() + ENTRY_BYTES;
        if bytes > self.limit {
            self.oversized = Some((name.to_owned(), namespace));
        } else {
            self.bytes += bytes;
            self.recent.insert(name.to_owned(), (namespace, bytes));
            self.evict();
        }
    }

    pub fn remove(&mut self, name: &str) {
        self.oversized.take_if(|(held, _)| held == name);
        self.bytes -= self.recent.remove(name).map_or(0, |(_, bytes)| bytes);
    }

    fn evict(&mut self) {
        while self.bytes > self.limit
            && let Some((_, (_, bytes))) = self.recent.remove_lru()
        {
            self.bytes -= bytes;
        }
    }
}
