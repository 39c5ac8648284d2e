//! Answers that hold wherever their question is asked.

mod flights;
mod memory;
mod miss;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Fingerprint, Journal};
use crate::{Context, Name, Node, NodeExt, Result, RunOptions, Shape, Wrapper};
use flights::Flights;
use memory::Memory;
use miss::Miss;

/// W3C trace context, which differs for every run and says nothing of the work.
const TRACING_TAGS: [&str; 2] = ["traceparent", "tracestate"];

/// Where [`cached`](NodeExt::cached) nodes keep their answers. Clones share them.
///
/// `reflow_outbox::open_cache` gives one on SQLite or Postgres.
#[derive(Clone)]
pub struct Cache {
    store: Arc<dyn Journal>,
    flights: Arc<Flights>,
    lifetime: Option<Duration>,
}

impl Cache {
    /// A cache of at most `entries` answers. The one that has gone unused for longest makes room.
    pub fn in_memory(entries: usize) -> Self {
        Self::new(Memory::new(entries))
    }

    /// A cache on a store of your own.
    ///
    /// The store files each answer under its question's [fingerprint](super::Question::fingerprint)
    /// alone, and honours its [lifetime](super::Question::lifetime). Once it has heard
    /// [`Refused`](super::Fate::Refused), no later recall may give that answer.
    pub fn new(store: impl Journal) -> Self {
        Self { store: Arc::new(store), flights: Arc::default(), lifetime: None }
    }

    /// Gives no answer that is older than this, and lets new ones go at that age. By default none expires.
    #[must_use]
    pub fn expire_after(self, lifetime: Duration) -> Self {
        Self { lifetime: Some(lifetime), ..self }
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("lifetime", &self.lifetime).finish_non_exhaustive()
    }
}

pub(crate) struct Cached {
    cache: Cache,
    name: Name,
    version: u32,
    types: String,
}

impl Cached {
    pub fn new<I, O>(cache: Cache, name: Name, version: u32) -> Self {
        // Without their modules, which move with a refactoring or a new compiler.
        let words = std::any::type_name::<(I, O)>().split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
        Self { cache, name, version, types: words.filter(|word| !word.ends_with(':')).collect() }
    }

    /// Stored caches depend on every part of this.
    fn fingerprint(&self, input: &impl Serialize, cx: &Context) -> Result<Fingerprint> {
        let hints = Vec::from_iter(cx.hints());
        let tags = Vec::from_iter(cx.tags().filter(|(key, _)| !TRACING_TAGS.contains(key)));
        // In an option, its fields get no hashes of their own, which only checkpoints need.
        Ok(Fingerprint::of(&Some((&*self.name, self.version, &self.types, input, hints, tags)))?.brief())
    }
}

impl<I: Serialize + Send, O: Serialize + DeserializeOwned + Send> Wrapper<I, O> for Cached {
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let Cache { store, flights, lifetime } = &self.cache;
        let question = Context::ask_anywhere(store.clone(), self.fingerprint(&input, cx)?, *lifetime);
        let key = question.fingerprint().bits();
        // A call inside an equal one would wait for itself.
        if cx.resources().any(|outer: &Miss| outer.key == key) {
            return Box::pin(node.perform(input, cx)).await;
        }
        let output = loop {
            let lead = flights.lead_or_wait(key).await;
            if let Some(output) = cx.recall(&question).await? {
                cx.attribute("cache.hit", true);
                break output;
            }
            if lead.is_some() {
                let miss = Miss { key, used: Arc::default() };
                let node = node.with_options(|_| RunOptions::new().extension(miss.clone()));
                let (json, output) = Box::pin(cx.work_out(&question, &node, input)).await?;
                match miss.used.get() {
                    Some(what) => cx.attribute("cache.unsaved", *what),
                    None => store.save(&question, json).await?,
                }
                break output;
            }
        };
        // Only now, or the refusal of an attempt inside would be taken for that of this answer.
        cx.asked.extend([question]);
        Ok(output)
    }

    fn shape(&self, node: Shape) -> Shape {
        node.note("cached")
    }
}
