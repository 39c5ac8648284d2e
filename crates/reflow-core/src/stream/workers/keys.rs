//! Order by key. The worker that reads an item of a free key runs it, and then whatever has queued
//! behind it. So a key is known only while a worker has it, or once it is held back.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash, RandomState};
use std::task::Poll;

use futures_channel::oneshot;
use futures_util::StreamExt;
use futures_util::stream::{AbortHandle, abortable, poll_fn};

use super::{Bounds, Job, Source};
use crate::scope::catching;
use crate::{Envelope, Error, ErrorKind, Failure, Result};

/// What tells a pool's items apart.
pub(in crate::stream) trait Keys<I>: Send + Sync + 'static {
    /// A constant, so that a pool without keys pays nothing for them.
    const ARE_USED: bool;
    type Key: Hash + Eq + Send + 'static;

    /// The item's key, and its hash.
    fn of(&self, item: &Envelope<I>) -> Result<(Self::Key, u64)>;
}

pub(in crate::stream) struct NoKeys;

impl<I> Keys<I> for NoKeys {
    const ARE_USED: bool = false;
    type Key = ();

    fn of(&self, _: &Envelope<I>) -> Result<((), u64)> {
        Ok(((), 0))
    }
}

pub(in crate::stream) struct ByKey<F>(pub F, pub RandomState);

impl<I, K: Hash + Eq + Send + 'static, F: Fn(&Envelope<I>) -> K + Send + Sync + 'static> Keys<I> for ByKey<F> {
    const ARE_USED: bool = true;
    type Key = K;

    #[inline]
    fn of(&self, item: &Envelope<I>) -> Result<(K, u64)> {
        catching(|| {
            let key = (self.0)(item);
            let hash = self.1.hash_one(&key);
            (key, hash)
        })
    }
}

/// The keys that workers have, and those that are held back.
pub(super) struct Turns<K, I> {
    /// Buckets: a power of two, and at least one for each worker. Unlike a `HashMap` they find a key
    /// again without a copy or a second hash.
    running: Vec<Vec<Running<K, I>>>,
    /// What each later item of these keys fails with.
    held: HashMap<K, Error>,
    /// Counts those that are still running too.
    held_count: usize,
    most_held: usize,
    holds_failures: bool,
    stop: Option<(AbortHandle, oneshot::Sender<Error>)>,
}

struct Running<K, I> {
    key: K,
    hash: u64,
    worker: usize,
    waiting: VecDeque<Job<I>>,
    held: Option<Error>,
}

impl<K: Hash + Eq, I: Send + 'static> Turns<K, I> {
    /// Also returns the source, which now ends with a failure if too many keys are held back.
    pub fn new(bounds: Bounds, source: Source<I>) -> (Self, Source<I>) {
        let ((source, abort), (tell, mut told)) = (abortable(source), oneshot::channel());
        let why = poll_fn(move |_| Poll::Ready(told.try_recv().ok().flatten()));
        let source = source.chain(why.map(|error| Err(Failure::of_stream("pool", error))));
        let turns = Self {
            running: vec![Vec::new()],
            held: HashMap::new(),
            held_count: 0,
            most_held: bounds.hold_back.unwrap_or(bounds.window),
            holds_failures: bounds.hold_back.is_some(),
            stop: Some((abort, tell)),
        };
        (turns, source.boxed())
    }

    #[inline]
    fn bucket(&self, hash: u64) -> usize {
        hash as usize & (self.running.len() - 1)
    }

    #[cold]
    fn grow(&mut self, workers: usize) {
        let buckets = Vec::from_iter((0..workers.next_power_of_two()).map(|_| Vec::new()));
        for running in std::mem::replace(&mut self.running, buckets).into_iter().flatten() {
            let bucket = self.bucket(running.hash);
            self.running[bucket].push(running);
        }
    }

    /// Gives the job back for `worker` to run, or queues it if another worker has its key.
    #[inline]
    pub fn begin(&mut self, worker: usize, key: Result<(K, u64)>, job: Job<I>) -> Option<Job<I>> {
        if worker >= self.running.len() {
            self.grow(worker + 1);
        }
        let found = key.and_then(|(key, hash)| {
            let bucket = &self.running[self.bucket(hash)];
            // Comparing keys runs the user's code.
            catching(|| {
                let at = bucket.iter().position(|running| running.hash == hash && running.key == key);
                (at, self.held.get(&key).cloned(), key, hash)
            })
        });
        let (at, held, key, hash) = match found {
            Ok(found) => found,
            Err(panic) => return Some(Job { refusal: Some(panic), ..job }),
        };
        let (bucket, job) = (self.bucket(hash), Job { hash: Some(hash), ..job });
        if let Some(at) = at {
            self.running[bucket][at].waiting.push_back(job);
            return None;
        }
        self.running[bucket].push(Running { key, hash, worker, waiting: VecDeque::new(), held: held.clone() });
        Some(Job { refusal: held, ..job })
    }

    /// Takes note of how `worker`'s job ended, and returns the next of its key, or else frees the key.
    #[inline]
    pub fn finish(&mut self, worker: usize, hash: u64, failure: Option<&Failure>) -> Option<Job<I>> {
        let bucket = self.bucket(hash);
        let at = self.running[bucket].iter().position(|running| running.worker == worker)?;
        if let Some(failure) = failure
            && self.running[bucket][at].held.is_none()
        {
            self.running[bucket][at].held = self.hold(failure);
        }
        let running = &mut self.running[bucket][at];
        if let Some(next) = running.waiting.pop_front() {
            return Some(Job { refusal: running.held.clone(), ..next });
        }
        if let Running { key, held: Some(error), .. } = self.running[bucket].swap_remove(at) {
            self.held.insert(key, error);
        }
        None
    }

    /// What the later items of a key fail with after `failure`, if they are not to run.
    #[cold]
    fn hold(&mut self, failure: &Failure) -> Option<Error> {
        let (cause, is_pause) = (failure.error(), failure.kind() == ErrorKind::Paused);
        // A paused item is yet to run, so to go on would break the order.
        if !is_pause && !self.holds_failures {
            return None;
        }
        self.held_count += 1;
        // To forget a key instead would let its items run.
        if let Some((abort, tell)) = self.stop.take_if(|_| self.held_count > self.most_held) {
            let why = format!("more than {} keys are held back, so the pool takes no more items", self.most_held);
            let _ = tell.send(if is_pause { Error::paused(why) } else { Error::permanent(why) });
            abort.abort();
        }
        let earlier = failure.position().map_or("an earlier item".into(), |position| format!("item {position}"));
        let kind = if cause.is_interruption() { cause.kind() } else { ErrorKind::Failed };
        let error = Error::of(kind, format!("held back behind {earlier} of its key")).after(cause);
        Some(error.edit(|error| (error.permanent, error.interrupts) = (cause.is_permanent(), cause.is_interruption())))
    }
}
