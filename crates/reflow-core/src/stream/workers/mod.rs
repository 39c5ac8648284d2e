//! The workers of a pool. They take turns to read the source, so no item waits between being read
//! and being run, except for its key. One is added only when all the others are busy.

mod keys;
mod results;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{self, Poll, Waker};

use futures_util::future::{AbortHandle, BoxFuture, abortable};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt};

use keys::Turns;
pub(super) use keys::{ByKey, Keys, NoKeys};
use results::OnDuty;
pub(super) use results::Results;

use super::Item;
use crate::error::KeptInput;
use crate::running::zero_concurrency;
use crate::scope::{Around, Caller};
use crate::sync::lock;
use crate::wait::yield_now;
use crate::{Context, Envelope, Error, Name, Node, RunOptions, Segment, clock};

/// A worker whose items never wait lets other tasks run after this long.
const SLICE_NANOS: u64 = 500_000;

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

#[derive(Default)]
struct Slice {
    start: u64,
    has_ended: bool,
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

    async fn work(&self, id: usize) {
        let mut slice = Slice::default();
        let mut turn = self.turn(id, true).await;
        while let Some(mut source) = turn.take() {
            let (mut next, mut summoned) = match source.next().await {
                None => return self.end(),
                Some(Ok(item)) => self.admit(id, source, item),
                Some(Err(failure)) => {
                    let mut state = lock(&self.state);
                    let index = self.took(&mut state, source);
                    self.store(&mut state, index, Err(failure));
                    (None, false)
                }
            };
            if next.is_none() {
                self.spend(&mut slice, clock::now());
            }
            while let Some(Job { index, item: Envelope { value, mut context }, hash, refusal }) = next {
                // Tokio keeps a task that was just woken on this thread, where only a yield lets it run.
                if std::mem::take(&mut summoned) || slice.has_ended {
                    yield_now().await;
                }
                let place = context.outermost_place(self.name.clone());
                let outcome = match refusal {
                    Some(error) if K::ARE_USED => Err(refuse(error, value, &place, &mut context)),
                    _ if self.bounds.concurrency == 0 => Err(context.fail_unstarted(&place, zero_concurrency())),
                    _ if context.is_plain() && self.around.scope.is_empty() => {
                        context.run_at(&place, &self.node, value).await
                    }
                    _ => context.outermost(RunOptions::new(), &self.around, &place, &self.node, value).await,
                };
                // The step around is over, and every further item would fail as this one did.
                if outcome.as_ref().is_err_and(Error::is_interruption) && self.around.scope.interruption().is_some() {
                    self.end();
                }
                let now = context.clock.last_end.map_or_else(clock::now, u64::from);
                (next, turn) = self.hand_in(id, index, hash, context.seal(outcome));
                self.spend(&mut slice, now);
            }
            if turn.is_none() {
                turn = self.turn(id, false).await;
            }
        }
    }

    #[inline(always)]
    fn spend(&self, slice: &mut Slice, now: u64) {
        slice.has_ended = now > slice.start + SLICE_NANOS;
        if slice.has_ended {
            slice.start = now;
            self.wake_consumer();
        }
    }

    /// Makes a job of an item, unless it must wait for its key. Says whether it summoned a worker.
    #[inline(always)]
    fn admit(&self, id: usize, source: Source<I>, item: Envelope<I>) -> (Option<Job<I>>, bool) {
        let key = K::ARE_USED.then(|| self.keys.of(&item));
        let mut state = lock(&self.state);
        let job = Job { index: self.took(&mut state, source), item, hash: None, refusal: None };
        let job = match (key, &mut state.turns) {
            (Some(key), Some(turns)) => turns.begin(id, key, job),
            _ => Some(job),
        };
        let summoned = job.is_some() && self.has_threads && self.summon(state);
        (job, summoned)
    }

    /// Stores a result. Takes the next job of its key; or else the source, if it is free and there is room.
    #[inline(always)]
    fn hand_in(
        &self,
        id: usize,
        index: u64,
        hash: Option<u64>,
        result: Item<O>,
    ) -> (Option<Job<I>>, Option<Source<I>>) {
        let mut state = lock(&self.state);
        let next = match (hash, &mut state.turns) {
            (Some(hash), Some(turns)) if K::ARE_USED => turns.finish(id, hash, result.as_ref().err()),
            _ => None,
        };
        self.store(&mut state, index, result);
        let source = if next.is_none() && self.has_room(&state) { state.source.take() } else { None };
        (next, source)
    }

    #[inline(always)]
    fn store(&self, state: &mut State<K::Key, I, O>, index: u64, result: Item<O>) {
        let slot = if self.bounds.ordered { (index - state.given) as usize } else { state.results.len() };
        if slot == state.results.len() {
            state.results.push_back(None);
        }
        state.results[slot] = Some(result);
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

    /// Returns the source after reading an item, and numbers that item.
    #[inline]
    fn took(&self, state: &mut State<K::Key, I, O>, source: Source<I>) -> u64 {
        let index = state.taken;
        state.taken += 1;
        if self.bounds.ordered {
            state.results.push_back(None);
        }
        state.source = Some(source);
        index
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

/// Fails an item that is not to run. No node has taken its value, so the failure keeps it.
#[cold]
fn refuse(error: Error, value: impl Send + 'static, place: &Segment, context: &mut Context) -> Error {
    let input = KeptInput { value: Arc::new(Mutex::new(value)), member: None };
    context.fail_unstarted(place, error).edit(|error| error.input = Some(input))
}
