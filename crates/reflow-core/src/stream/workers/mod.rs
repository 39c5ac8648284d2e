//! The workers of a pool. They take turns to read the source, so no item waits between being read
//! and being run, except for its key. One is added only when all the others are busy.

mod keys;
mod results;
mod work;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{self, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, BoxFuture, abortable};
use futures_util::stream::BoxStream;

use keys::Turns;
pub(super) use keys::{ByKey, Keys, NoKeys};
use results::OnDuty;
pub(super) use results::Results;

use super::Item;
use crate::scope::{Around, Caller};
use crate::sync::lock;
use crate::{Envelope, Error, Name, Node};

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub concurrency: usize,
    pub window: usize,
    pub ordered: bool,
    /// How many keys may be held back, if a failure holds its key back.
    pub hold_back: Option<usize>,
}

type Work = BoxFuture<'static, ()>;
type Source<I> = BoxStream<'static, Item<I>>;

pub(super) struct Workers<N, K: Keys<I>, I, O> {
    node: N,
    keys: K,
    name: Name,
    bounds: Bounds,
    caller: Caller,
    around: Around,
    #[cfg(feature = "tokio")]
    runtime: Option<tokio::runtime::Handle>,
    /// Whether another worker could run while one is busy. If not, it is summoned only when that one waits.
    has_threads: bool,
    this: Weak<Self>,
    state: Mutex<State<K::Key, I, O>>,
}

struct State<Key, I, O> {
    /// Absent while a worker reads it, and once it has ended.
    source: Option<Source<I>>,
    ended: bool,
    closed: bool,
    /// Set if a worker was dropped while the pool still needed it.
    broken: bool,
    /// How many items have left the source, and how many have reached the consumer.
    taken: u64,
    given: u64,
    /// Results that wait for the consumer; in order, with a gap for each item still running.
    results: VecDeque<Option<Item<O>>>,
    consumer: Option<Waker>,
    workers: Vec<Worker>,
    idle: Vec<usize>,
    /// Whether a worker has been woken or added and has yet to look for an item.
    summoned: bool,
    unspawned: Vec<Work>,
    /// Present if the pool has keys.
    turns: Option<Box<Turns<Key, I>>>,
}

/// An item that has left the source.
struct Job<I> {
    index: u64,
    item: Envelope<I>,
    /// That of its key, if it has one.
    hash: Option<u64>,
    /// What it fails with, if it is not to run.
    refusal: Option<Error>,
}

struct Worker {
    /// Present while it is idle.
    waker: Option<Waker>,
    abort: AbortHandle,
}

impl<N: Node<I, O> + 'static, K: Keys<I>, I: Send + 'static, O: Send + 'static> Workers<N, K, I, O> {
    pub fn start(
        node: N,
        keys: K,
        mut source: Source<I>,
        bounds: Bounds,
        caller: Caller,
        around: Around,
    ) -> Arc<dyn Results<O>> {
        let mut turns = None;
        if K::ARE_USED {
            let keyed = Turns::new(bounds, source);
            (turns, source) = (Some(Box::new(keyed.0)), keyed.1);
        }
        #[cfg(feature = "tokio")]
        let runtime = tokio::runtime::Handle::try_current().ok();
        let workers = Arc::new_cyclic(|this| Self {
            name: node.name(),
            node,
            keys,
            bounds,
            caller,
            around,
            #[cfg(not(feature = "tokio"))]
            has_threads: false,
            #[cfg(feature = "tokio")]
            has_threads: runtime.as_ref().is_some_and(|runtime| runtime.metrics().num_workers() > 1),
            #[cfg(feature = "tokio")]
            runtime,
            this: this.clone(),
            state: Mutex::new(State {
                source: Some(source),
                ended: false,
                closed: false,
                broken: false,
                taken: 0,
                given: 0,
                results: VecDeque::new(),
                consumer: None,
                workers: Vec::new(),
                idle: Vec::new(),
                summoned: false,
                unspawned: Vec::new(),
                turns,
            }),
        });
        workers.summon(lock(&workers.state));
        workers
    }

    fn has_room(&self, state: &State<K::Key, I, O>) -> bool {
        !state.ended && state.source.is_some() && state.taken - state.given < self.bounds.window as u64
    }

    /// Sends one more worker to the source, if there is room and none is on its way. Says whether it did.
    #[inline]
    fn summon(&self, mut state: MutexGuard<'_, State<K::Key, I, O>>) -> bool {
        let is_spare = !state.idle.is_empty() || state.workers.len() < self.bounds.concurrency.max(1);
        if state.summoned || !is_spare || !self.has_room(&state) {
            return false;
        }
        state.summoned = true;
        match state.idle.pop() {
            Some(id) => wake(state.workers[id].waker.take(), state),
            None => self.add_worker(state),
        }
        true
    }

    fn add_worker(&self, mut state: MutexGuard<'_, State<K::Key, I, O>>) {
        let Some(this) = self.this.upgrade() else { return };
        let (id, mut on_duty) = (state.workers.len(), OnDuty(Some(this.clone())));
        let (work, abort) = abortable(async move {
            let (mut work, mut scope) = (pin!(this.work(id)), this.around.scope.clone());
            poll_fn(|task| {
                let poll = this.caller.run(&mut scope, || work.as_mut().poll(task));
                this.wake_consumer();
                this.summon(lock(&this.state));
                poll.unwrap_or(Poll::Pending)
            })
            .await;
            on_duty.relieve();
        });
        state.workers.push(Worker { waker: None, abort });
        let work = work.map(drop).boxed();
        #[cfg(feature = "tokio")]
        if let Some(runtime) = &self.runtime {
            drop(state);
            runtime.spawn(work);
            return;
        }
        state.unspawned.push(work);
        wake(state.consumer.take(), state);
    }

    /// Called when a worker waits or its slice ends, and not for each item: waking a consumer on
    /// another thread costs more than a quick item does.
    fn wake_consumer(&self) {
        let mut state = lock(&self.state);
        if state.results.front().is_some_and(Option::is_some) {
            wake(state.consumer.take(), state);
        }
    }

    /// Waits for the source, idle until summoned if need be. `None` once the source has ended.
    fn turn(&self, id: usize, mut summoned: bool) -> impl Future<Output = Option<Source<I>>> {
        poll_fn(move |task| self.poll_turn(id, std::mem::replace(&mut summoned, true), task))
    }

    fn poll_turn(&self, id: usize, summoned: bool, task: &mut task::Context<'_>) -> Poll<Option<Source<I>>> {
        let mut state = lock(&self.state);
        // Still idle: this is a stray wake, from something that an earlier item waited on.
        if state.workers[id].waker.is_some() {
            return Poll::Pending;
        }
        state.summoned &= !summoned;
        if state.ended {
            // One that came back after the end is dropped here, with the lock released.
            let source = state.source.take();
            drop((state, source));
            Poll::Ready(None)
        } else if self.has_room(&state) {
            Poll::Ready(state.source.take())
        } else {
            state.workers[id].waker = Some(task.waker().clone());
            state.idle.push(id);
            Poll::Pending
        }
    }
}

impl<N, K: Keys<I>, I, O> Workers<N, K, I, O> {
    fn end(&self) {
        let mut state = lock(&self.state);
        state.ended = true;
        let mut waiting = Vec::from_iter(state.consumer.take());
        waiting.extend(state.workers.iter_mut().filter_map(|worker| worker.waker.take()));
        let source = state.source.take();
        drop(state);
        drop(source);
        waiting.into_iter().for_each(Waker::wake);
    }
}

/// Wakes with the lock released, since the woken task will want it.
#[inline]
fn wake<T>(waker: Option<Waker>, state: MutexGuard<'_, T>) {
    drop(state);
    waker.into_iter().for_each(Waker::wake);
}
