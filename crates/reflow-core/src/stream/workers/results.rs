//! How results leave the workers.

use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::future::AbortHandle;
use futures_util::stream::FuturesUnordered;

use super::{Keys, Work, Workers, wake};
use crate::sync::lock;
use crate::{Error, Failure, Item, Node};

/// The consumer's side of the workers.
pub(in crate::stream) trait Results<O>: Send + Sync {
    /// Also hands over the workers that the consumer must poll itself.
    fn poll_next(&self, task: &mut task::Context<'_>, in_task: &mut FuturesUnordered<Work>) -> Poll<Option<Item<O>>>;
    fn close(&self);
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
