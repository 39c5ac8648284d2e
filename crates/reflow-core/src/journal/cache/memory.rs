//! The store of a cache in memory.

use std::collections::{BTreeMap, HashMap};
use std::future::ready;
use std::sync::Mutex;
use std::time::Duration;
#[cfg(not(feature = "tokio"))]
use std::time::Instant;

use futures_util::future::BoxFuture;
#[cfg(feature = "tokio")]
use tokio::time::Instant;

use crate::sync::lock;
use crate::{Fate, Journal, Question, Recalled, Result};

pub(super) struct Memory {
    capacity: usize,
    entries: Mutex<Entries>,
}

#[derive(Default)]
struct Entries {
    by_key: HashMap<u128, (u64, Entry)>,
    /// The key of each, by the number of its latest use.
    by_use: BTreeMap<u64, u128>,
}

struct Entry {
    answer: String,
    saved: Instant,
    lifetime: Option<Duration>,
}

impl Entry {
    fn is_within(&self, lifetime: Option<Duration>) -> bool {
        lifetime.is_none_or(|lifetime| self.saved.elapsed() < lifetime)
    }
}

impl Entries {
    fn take(&mut self, key: u128) -> Option<Entry> {
        let (used, entry) = self.by_key.remove(&key)?;
        self.by_use.remove(&used);
        Some(entry)
    }

    fn put(&mut self, key: u128, entry: Entry) {
        let used = self.by_use.last_key_value().map_or(0, |(latest, _)| latest + 1);
        self.by_use.insert(used, key);
        self.by_key.insert(key, (used, entry));
    }
}

impl Memory {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, entries: Mutex::default() }
    }
}

impl Journal for Memory {
    fn recall<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Result<Recalled>> {
        let (key, mut entries) = (question.fingerprint().bits(), lock(&self.entries));
        let mut answer = None;
        if let Some(entry) = entries.take(key).filter(|entry| entry.is_within(entry.lifetime)) {
            answer = entry.is_within(question.lifetime()).then(|| entry.answer.clone());
            entries.put(key, entry);
        }
        Box::pin(ready(Ok(answer.map_or(Recalled::Nothing, Recalled::Repeat))))
    }

    fn save<'a>(&'a self, question: &'a Question, answer: String) -> BoxFuture<'a, Result<()>> {
        let (key, mut entries) = (question.fingerprint().bits(), lock(&self.entries));
        entries.take(key);
        entries.put(key, Entry { answer, saved: Instant::now(), lifetime: question.lifetime() });
        if entries.by_key.len() > self.capacity
            && let Some((_, stalest)) = entries.by_use.pop_first()
        {
            entries.by_key.remove(&stalest);
        }
        Box::pin(ready(Ok(())))
    }

    fn hear(&self, question: &Question, fate: Fate<'_>) {
        if let Fate::Refused = fate {
            lock(&self.entries).take(question.fingerprint().bits());
        }
    }
}
