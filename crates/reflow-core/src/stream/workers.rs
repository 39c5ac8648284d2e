//! The workers of a pool. They take turns to read the source, so no item waits between being read
//! and being run. One is added only when all the others are busy.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{self, Poll, Waker};

use futures_util::future::{AbortHandle, BoxFuture, abortable};
use futures_util::stream::{BoxStream, FuturesUnordered};
use futures_util::{FutureExt, StreamExt};

use super::Item;
use crate::running::zero_concurrency;
use crate::scope::{Around, Caller};
use crate::sync::lock;
use crate::wait::yield_now;
use crate::{Envelope, Error, Failure, Name, Node, RunOptions, clock};

/// A worker whose items never wait lets other tasks run after this long.
const SLICE_NANOS: u64 = 500_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub concurrency: usize,
    pub window: usize,
    pub ordered: bool,
}

/// The consumer's side of the workers.
pub(super) trait Results<O>: Send + Sync {
    /// Also hands over the workers that the consumer must poll itself.
    fn poll_next(&self, task: &mut task::Context<'_>, in_task: &mut FuturesUnordered<Work>) -> Poll<Option<Item<O>>>;
    fn close(&self);
}

type Work = BoxFuture<'static, ()>;
type Source<I> = BoxStream<'static, Item<I>>;

pub(super) struct Workers<N, I, O> {
    node: N,
    name: Name,
    bounds: Bounds,
    caller: Caller,
    around: Around,
    #[cfg(feature = "tokio")]
    runtime: Option<tokio::runtime::Handle>,
    /// Whether another worker could run while one is busy. If not, it is summoned only when that one waits.
    has_threads: bool,
    this: Weak<Self>,
    state: Mutex<State<I, O>>,
}

struct State<I, O> {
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
}

struct Worker {
    /// Present while it is idle.
    waker: Option<Waker>,
    abort: AbortHandle,
}

impl<N: Node<I, O> + 'static, I: Send + 'static, O: Send + 'static> Workers<N, I, O> {
    pub fn start(node: N, source: Source<I>, bounds: Bounds, caller: Caller, around: Around) -> Arc<dyn Results<O>> {
        #[cfg(feature = "tokio")]
        let runtime = tokio::runtime::Handle::try_current().ok();
        let workers = Arc::new_cyclic(|this| Self {
            name: node.name(),
            node,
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
            }),
        });
        workers.summon(lock(&workers.state));
        workers
    }

    fn has_room(&self, state: &State<I, O>) -> bool {
        state.source.is_some() && state.taken - state.given < self.bounds.window as u64
    }

    /// Sends one more worker to the source, if there is room and none is on its way. Says whether it did.
    #[inline]
    fn summon(&self, mut state: MutexGuard<'_, State<I, O>>) -> bool {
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

    fn add_worker(&self, mut state: MutexGuard<'_, State<I, O>>) {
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
        let (mut slice_start, mut slice_ended) = (0, false);
        let mut turn = self.turn(id, true).await;
        while let Some(mut source) = turn {
            let now;
            (turn, now) = match source.next().await {
                None => return self.end(),
                Some(Err(failure)) => (self.hand_in(self.took(source).0, Err(failure)), clock::now()),
                Some(Ok(Envelope { value, mut context })) => {
                    let (index, summoned) = self.took(source);
                    // Tokio keeps a task that was just woken on this thread, where only a yield lets it run.
                    if summoned || slice_ended {
                        yield_now().await;
                    }
                    let place = context.outermost_place(self.name.clone());
                    let outcome = match self.bounds.concurrency {
                        0 => Err(context.fail_unstarted(&place, zero_concurrency())),
                        _ if context.is_plain() && self.around.scope.is_empty() => {
                            context.run_at(&place, &self.node, value).await
                        }
                        _ => context.outermost(RunOptions::new(), &self.around, &place, &self.node, value).await,
                    };
                    // The step around is over, and every further item would fail as this one did.
                    if outcome.as_ref().is_err_and(Error::is_interruption) && self.around.scope.interruption().is_some()
                    {
                        self.end();
                    }
                    let now = context.clock.last_end.map_or_else(clock::now, u64::from);
                    (self.hand_in(index, context.seal(outcome)), now)
                }
            };
            slice_ended = now > slice_start + SLICE_NANOS;
            if slice_ended {
                slice_start = now;
                self.wake_consumer();
            }
            if turn.is_none() {
                turn = self.turn(id, false).await;
            }
        }
    }

    /// Stores a result, and takes the source if it is free and there is room.
    #[inline(always)]
    fn hand_in(&self, index: u64, result: Item<O>) -> Option<Source<I>> {
        let mut state = lock(&self.state);
        let slot = if self.bounds.ordered { (index - state.given) as usize } else { state.results.len() };
        if slot == state.results.len() {
            state.results.push_back(None);
        }
        state.results[slot] = Some(result);
        if self.has_room(&state) { state.source.take() } else { None }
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
        if state.ended || self.has_room(&state) {
            Poll::Ready(state.source.take())
        } else {
            state.workers[id].waker = Some(task.waker().clone());
            state.idle.push(id);
            Poll::Pending
        }
    }

    /// Returns the source after reading an item, and numbers that item.
    #[inline]
    fn took(&self, source: Source<I>) -> (u64, bool) {
        let mut state = lock(&self.state);
        let index = state.taken;
        state.taken += 1;
        if self.bounds.ordered {
            state.results.push_back(None);
        }
        if !state.ended {
            state.source = Some(source);
        }
        (index, self.has_threads && self.summon(state))
    }
}

impl<N, I, O> Workers<N, I, O> {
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

/// Tells the consumer if a worker is lost, so that it does not wait for that worker's item for ever.
struct OnDuty<N, I, O>(Option<Arc<Workers<N, I, O>>>);

impl<N, I, O> OnDuty<N, I, O> {
    fn relieve(&mut self) {
        self.0 = None;
    }
}

impl<N, I, O> Drop for OnDuty<N, I, O> {
    fn drop(&mut self) {
        let Some(workers) = &self.0 else { return };
        let mut state = lock(&workers.state);
        state.broken = true;
        wake(state.consumer.take(), state);
    }
}

impl<N: Node<I, O> + 'static, I: Send + 'static, O: Send + 'static> Results<O> for Workers<N, I, O> {
    fn poll_next(&self, task: &mut task::Context<'_>, in_task: &mut FuturesUnordered<Work>) -> Poll<Option<Item<O>>> {
        let mut state = lock(&self.state);
        if let Some(result) = state.results.pop_front_if(|result| result.is_some()) {
            state.given += 1;
            self.summon(state);
            return Poll::Ready(result);
        }
        if state.closed || (state.ended && state.given == state.taken) {
            return Poll::Ready(None);
        }
        if state.broken {
            drop(state);
            self.close();
            let lost = Error::permanent("a worker was lost: its runtime shut down, or a panic arose outside any node");
            return Poll::Ready(Some(Err(Failure::of_stream("pool", lost))));
        }
        if !state.unspawned.is_empty() {
            in_task.extend(state.unspawned.drain(..));
            task.waker().wake_by_ref();
        }
        state.consumer = Some(task.waker().clone());
        Poll::Pending
    }

    fn close(&self) {
        self.end();
        let mut state = lock(&self.state);
        state.closed = true;
        let aborts: Vec<_> = state.workers.iter().map(|worker| worker.abort.clone()).collect();
        let unspawned = std::mem::take(&mut state.unspawned);
        drop(state);
        aborts.iter().for_each(AbortHandle::abort);
        drop(unspawned);
    }
}
