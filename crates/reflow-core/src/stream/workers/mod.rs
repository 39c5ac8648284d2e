//! The workers of a pool. They take turns to read the source, so no item waits between being read
//! and being run, except for its key. One is added only when all the others are busy.

mod body;
mod flow;
#[cfg_attr(test, path = "model/host.rs")]
mod host;
mod keys;
#[cfg(test)]
mod model;
mod narrow;
mod pace;
mod results;
mod work;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{self, Poll, Waker};

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, BoxFuture, abortable};
use futures_util::stream::BoxStream;

use body::Body;
use flow::Flow;
use host::{Host, Mutex, MutexGuard, lock};
pub(super) use keys::{ByKey, Keys, NoKeys};
use pace::Pace;
pub(super) use results::Outlet;
use results::{OnDuty, Signals};

use super::Item;
use crate::scope::{Around, Caller};
use crate::{Envelope, Error, Name, Node};

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub concurrency: usize,
    pub window: usize,
    pub ordered: bool,
    /// How many keys may be held back, if a failure holds its key back.
    pub hold_back: Option<usize>,
}

/// How many threads run the workers.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(any(test, not(feature = "tokio")), allow(dead_code, reason = "only tokio has them all"))]
enum Threads {
    One,
    /// One, which hands its tasks to another if an item calls `block_in_place`.
    OneAtATime,
    /// A worker is then summoned before the last has begun its item, and not only when that one waits.
    Several,
}

/// A task whose items never wait lets others run after this long.
const SLICE_NANOS: u64 = 500_000;

type Work = BoxFuture<'static, ()>;
/// Fused, since it may be asked again after its end.
type Source<I> = BoxStream<'static, Item<I>>;
type Locked<'a, K, I, O> = MutexGuard<'a, State<<K as Keys<I>>::Key, I, O>>;

pub(super) struct Workers<N, K: Keys<I>, I, O> {
    node: N,
    keys: K,
    name: Name,
    bounds: Bounds,
    caller: Caller,
    around: Around,
    host: Host,
    threads: Threads,
    this: Weak<Self>,
    signals: Arc<Signals>,
    state: Mutex<State<K::Key, I, O>>,
}

struct State<Key, I, O> {
    /// Empty while it is lent to a worker.
    flow: Flow<Key, I, O>,
    ended: bool,
    closed: bool,
    /// Set if a worker was dropped while the pool still needed it.
    broken: bool,
    consumer: Option<Waker>,
    pace: Pace,
    workers: Vec<Seat>,
    idle: Vec<usize>,
    /// Whether a worker has been woken or added and has yet to look for an item.
    summoned: bool,
    unspawned: Vec<Work>,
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

/// What the pool knows of a worker.
struct Seat {
    /// Present while it is idle.
    waker: Option<Waker>,
    /// Its task owns it.
    body: Weak<Body>,
    abort: AbortHandle,
}

impl<N: Node<I, O> + 'static, K: Keys<I>, I: Send + 'static, O: Send + 'static> Workers<N, K, I, O> {
    pub fn start(node: N, keys: K, source: Source<I>, bounds: Bounds, caller: Caller, around: Around) -> Outlet<O> {
        let host = Host::current();
        let workers = Arc::new_cyclic(|this| Self {
            name: node.name(),
            node,
            keys,
            bounds,
            caller,
            around,
            threads: host.threads(),
            host,
            signals: Arc::default(),
            this: this.clone(),
            state: Mutex::new(State {
                flow: Flow::new(source, bounds, K::ARE_USED),
                ended: false,
                closed: false,
                broken: false,
                consumer: None,
                pace: Pace::default(),
                workers: Vec::new(),
                idle: Vec::new(),
                summoned: false,
                unspawned: Vec::new(),
            }),
        });
        workers.summon(lock(&workers.state));
        Outlet::new(workers.signals.clone(), workers)
    }

    #[inline(always)]
    fn has_room(&self, state: &mut State<K::Key, I, O>) -> bool {
        !state.ended && state.flow.has_room(&self.bounds, &self.signals)
    }

    /// Sends one more worker to the source, if there is room and none is on its way. Says whether it did.
    #[inline]
    fn summon(&self, mut state: Locked<'_, K, I, O>) -> bool {
        let is_spare = !state.idle.is_empty() || state.workers.len() < self.bounds.concurrency.max(1);
        if state.summoned || state.pace.is_narrow || !is_spare || !self.has_room(&mut state) {
            return false;
        }
        state.summoned = true;
        match state.idle.pop() {
            Some(id) => wake(state.workers[id].waker.take(), state),
            None => self.add_worker(state),
        }
        true
    }

    fn add_worker(&self, mut state: Locked<'_, K, I, O>) {
        let Some(this) = self.this.upgrade() else { return };
        let (id, mut on_duty) = (state.workers.len(), OnDuty(Some(this.clone())));
        let body = Body::new(Box::pin(async move {
            let (mut work, mut scope) = (pin!(this.work(id)), this.around.scope.clone());
            poll_fn(|task| {
                let poll = this.caller.run(&mut scope, || work.as_mut().poll(task));
                this.pass_on(lock(&this.state));
                poll.unwrap_or(Poll::Pending)
            })
            .await;
            on_duty.relieve();
        }));
        let (seen, (work, abort)) = (Arc::downgrade(&body), abortable(body.drive()));
        state.workers.push(Seat { waker: None, body: seen, abort });
        drop(state);
        if let Some(work) = self.host.spawn(work.map(drop).boxed()) {
            let mut state = lock(&self.state);
            state.unspawned.push(work);
            wake(state.consumer.take(), state);
        }
    }

    /// Lets the consumer and the next worker go on, when a worker waits or is stuck.
    fn pass_on<'a>(&'a self, mut state: Locked<'a, K, I, O>) {
        if state.consumer.is_some() {
            self.wake_consumer(state);
            state = lock(&self.state);
        }
        self.summon(state);
    }

    /// Not called for each item: waking a consumer on another thread costs more than a quick item does.
    fn wake_consumer(&self, mut state: Locked<'_, K, I, O>) {
        if state.flow.has_result() {
            wake(state.consumer.take(), state);
        }
    }

    /// The source, if it is free, there is room, and the pace allows.
    #[inline(always)]
    fn take_source(&self, id: usize, state: &mut State<K::Key, I, O>) -> Option<Source<I>> {
        if state.pace.allows(id, state.flow.taken) && self.has_room(state) { state.flow.source.take() } else { None }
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
            let source = state.flow.source.take();
            drop((state, source));
            Poll::Ready(None)
        } else if let Some(source) = self.take_source(id, &mut state) {
            Poll::Ready(Some(source))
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
        let source = state.flow.source.take();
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
