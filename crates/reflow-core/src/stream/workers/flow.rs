//! The items between the source and the consumer: their numbers, their keys and their results.

use std::collections::VecDeque;
use std::hash::Hash;
use std::sync::atomic::Ordering::SeqCst;

use super::keys::Turns;
use super::{Bounds, Job, Signals, Source};
use crate::{Envelope, Failure, Item, Result};

pub(super) struct Flow<Key, I, O> {
    /// Absent while a worker reads it, and once it has ended.
    pub source: Option<Source<I>>,
    /// How many items have left the source, and how many results have left for the consumer.
    pub taken: u64,
    moved: u64,
    /// How far `taken` may go, by the last look at what the consumer has been given.
    room_until: u64,
    /// In order, with a gap for each item still running; or else as they finished.
    results: VecDeque<Option<Item<O>>>,
    /// Present if the pool has keys.
    turns: Option<Box<Turns<Key, I>>>,
}

/// Has nothing to read and nothing to give.
impl<Key, I, O> Default for Flow<Key, I, O> {
    fn default() -> Self {
        Self { source: None, taken: 0, moved: 0, room_until: 0, results: VecDeque::new(), turns: None }
    }
}

impl<Key: Hash + Eq, I: Send + 'static, O> Flow<Key, I, O> {
    pub fn new(source: Source<I>, bounds: Bounds, has_keys: bool) -> Self {
        if !has_keys {
            return Self { source: Some(source), ..Self::default() };
        }
        let (turns, source) = Turns::new(bounds, source);
        Self { source: Some(source), turns: Some(Box::new(turns)), ..Self::default() }
    }

    /// Whether the source is free, and the window has room. If that is full, the consumer will
    /// summon a worker when it makes some.
    #[inline(always)]
    pub fn has_room(&mut self, bounds: &Bounds, signals: &Signals) -> bool {
        self.source.is_some() && (self.taken < self.room_until || self.ask_for_room(bounds, signals))
    }

    fn ask_for_room(&mut self, bounds: &Bounds, signals: &Signals) -> bool {
        let mut look = || {
            self.room_until = signals.given.load(SeqCst).saturating_add(bounds.window as u64);
            self.taken < self.room_until
        };
        look() || {
            signals.wants_room.store(true, SeqCst);
            look()
        }
    }

    /// Takes the source back after an item was read, and numbers that item.
    #[inline(always)]
    fn took(&mut self, source: Source<I>) -> u64 {
        self.source = Some(source);
        self.taken += 1;
        self.taken - 1
    }

    /// Makes a job of an item, unless it must wait for its key.
    #[inline(always)]
    pub fn admit(
        &mut self,
        worker: usize,
        source: Source<I>,
        item: Envelope<I>,
        key: Option<Result<(Key, u64)>>,
    ) -> Option<Job<I>> {
        let job = Job { index: self.took(source), item, hash: None, refusal: None };
        match (key, &mut self.turns) {
            (Some(key), Some(turns)) => turns.begin(worker, key, job),
            _ => Some(job),
        }
    }

    /// Makes a result of an item that arrives as a failure.
    #[cold]
    pub fn pass(&mut self, bounds: &Bounds, source: Source<I>, failure: Failure) {
        let index = self.took(source);
        self.store(bounds, index, Err(failure));
    }

    /// Stores a result, and returns the next job of its key.
    #[inline(always)]
    pub fn hand_in(&mut self, bounds: &Bounds, done: Done<O>) -> Option<Job<I>> {
        let Done { worker, index, hash, result } = done;
        let next = match (hash, &mut self.turns) {
            (Some(hash), Some(turns)) => turns.finish(worker, hash, result.as_ref().err()),
            _ => None,
        };
        self.store(bounds, index, result);
        next
    }

    #[inline(always)]
    fn store(&mut self, bounds: &Bounds, index: u64, result: Item<O>) {
        let slot = if bounds.ordered { (index - self.moved) as usize } else { self.results.len() };
        if slot == self.results.len() {
            self.results.push_back(Some(result));
        } else {
            self.fill(slot, result);
        }
    }

    fn fill(&mut self, slot: usize, result: Item<O>) {
        self.results.resize_with(self.results.len().max(slot + 1), || None);
        self.results[slot] = Some(result);
    }

    pub fn has_result(&self) -> bool {
        self.results.front().is_some_and(Option::is_some)
    }

    /// How many items are out of the source, and still here.
    pub fn held(&self) -> u64 {
        self.taken - self.moved
    }

    /// Moves the results that are next in line to `ready`, which is empty.
    pub fn move_ready(&mut self, ready: &mut VecDeque<Option<Item<O>>>) {
        match self.results.iter().position(Option::is_none) {
            Some(gap) => ready.extend(self.results.drain(..gap)),
            None => std::mem::swap(ready, &mut self.results),
        }
        self.moved += ready.len() as u64;
    }
}

/// A job that has ended.
pub(super) struct Done<O> {
    pub worker: usize,
    pub index: u64,
    pub hash: Option<u64>,
    pub result: Item<O>,
}
