//! How results leave the workers. The consumer moves all that are ready in one go, and frees their
//! places in the window one by one, without the lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{self, Poll, ready};

use futures_util::StreamExt;
use futures_util::future::AbortHandle;
use futures_util::stream::FuturesUnordered;

use super::host::{AtomicBool, AtomicU64, lock, now};
use super::{Keys, Work, Workers, wake};
use crate::{Error, Failure, Item, Node};

/// The consumer's side of the workers. To drop it is to stop them.
pub(in crate::stream) struct Outlet<O> {
    workers: Arc<dyn Results<O>>,
    signals: Arc<Signals>,
    ready: VecDeque<Option<Item<O>>>,
    /// The workers, where there is no runtime to spawn them on.
    in_task: FuturesUnordered<Work>,
}

pub(super) trait Results<O>: Send + Sync {
    /// Moves results to `ready`, or none at the end. Also hands over the workers that the consumer must poll itself.
    fn poll_refill(
        &self,
        task: &mut task::Context<'_>,
        ready: &mut VecDeque<Option<Item<O>>>,
        in_task: &mut FuturesUnordered<Work>,
    ) -> Poll<Result<(), Failure>>;
    fn offer_room(&self);
    fn close(&self);
}

impl<O> Outlet<O> {
    pub(super) fn new(signals: Arc<Signals>, workers: Arc<dyn Results<O>>) -> Self {
        Self { workers, signals, ready: VecDeque::new(), in_task: FuturesUnordered::new() }
    }

    #[inline(always)]
    pub fn poll_next(&mut self, task: &mut task::Context<'_>) -> Poll<Option<Item<O>>> {
        while !self.in_task.is_empty() && self.in_task.poll_next_unpin(task).is_ready() {}
        if self.ready.is_empty() {
            ready!(self.workers.poll_refill(task, &mut self.ready, &mut self.in_task))?;
            if self.ready.is_empty() {
                return Poll::Ready(None);
            }
        }
        self.signals.given.fetch_add(1, SeqCst);
        if self.signals.wants_room.load(SeqCst) {
            self.workers.offer_room();
        }
        Poll::Ready(self.ready.pop_front().flatten())
    }
}

impl<O> Drop for Outlet<O> {
    fn drop(&mut self) {
        self.workers.close();
    }
}

/// What the two sides tell each other without the lock.
#[derive(Default)]
pub(super) struct Signals {
    /// How many items have reached the consumer.
    pub given: AtomicU64,
    /// Set by whoever finds the window full, who then reads `given` again. The consumer writes that
    /// and then reads this, so one of the two sees the other.
    pub wants_room: AtomicBool,
}

/// Tells the consumer if a worker is lost, so that it does not wait for that worker's item for ever.
pub(super) struct OnDuty<N, K: Keys<I>, I, O>(pub Option<Arc<Workers<N, K, I, O>>>);

impl<N, K: Keys<I>, I, O> OnDuty<N, K, I, O> {
    pub fn relieve(&mut self) {
        self.0 = None;
    }
}

impl<N, K: Keys<I>, I, O> Drop for OnDuty<N, K, I, O> {
    fn drop(&mut self) {
        let Some(workers) = &self.0 else { return };
        let mut state = lock(&workers.state);
        state.broken = true;
        wake(state.consumer.take(), state);
    }
}

impl<N: Node<I, O> + 'static, K: Keys<I>, I: Send + 'static, O: Send + 'static> Results<O> for Workers<N, K, I, O> {
    fn poll_refill(
        &self,
        task: &mut task::Context<'_>,
        ready: &mut VecDeque<Option<Item<O>>>,
        in_task: &mut FuturesUnordered<Work>,
    ) -> Poll<Result<(), Failure>> {
        let mut state = lock(&self.state);
        state.consumer = None;
        state.pace.narrow_if_watched();
        let helps = state.pace.is_narrow && !state.flow.has_result() && self.has_room(&mut state);
        // A consumer that runs the items itself never has to wait for one.
        if helps || !in_task.is_empty() {
            let now = now();
            if state.pace.must_yield(now) {
                wake(Some(task.waker().clone()), state);
                return Poll::Pending;
            }
            state = if helps { self.help(state, now) } else { state };
        }
        state.flow.move_ready(ready);
        if !ready.is_empty() || state.closed || (state.ended && state.flow.held() == 0) {
            return Poll::Ready(Ok(()));
        }
        if state.broken {
            drop(state);
            self.close();
            let lost = Error::permanent("a worker was lost: its runtime shut down, or a panic arose outside any node");
            return Poll::Ready(Err(Failure::of_stream("pool", lost)));
        }
        if !state.unspawned.is_empty() {
            in_task.extend(state.unspawned.drain(..));
            task.waker().wake_by_ref();
        }
        state.consumer = Some(task.waker().clone());
        if std::mem::take(&mut state.pace.is_narrow) {
            self.summon(state);
        }
        Poll::Pending
    }

    fn offer_room(&self) {
        self.signals.wants_room.store(false, SeqCst);
        self.summon(lock(&self.state));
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
