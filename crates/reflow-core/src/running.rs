//! A set of branches that run concurrently in one task.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{self, Poll};

use futures_util::future::Fuse;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use crate::scope::Scope;
use crate::{Error, ErrorKind, Result};

/// Whether an error ends its siblings. A pause lets them finish, so that none is repeated later.
pub(crate) fn cancels_siblings(error: &Error) -> bool {
    error.kind() != ErrorKind::Paused
}

pub(crate) fn zero_concurrency() -> Error {
    Error::permanent("a concurrency of 0 lets nothing run")
}

pub(crate) struct Running<Work> {
    set: FuturesUnordered<Polite<Fuse<Work>>>,
    scope: Scope,
}

impl<Work: Future> Running<Work> {
    pub fn new(scope: Scope) -> Self {
        Self { set: FuturesUnordered::new(), scope }
    }

    pub fn len(&self) -> usize {
        self.set.len()
    }

    pub fn push(&mut self, work: Work) {
        self.set.push(Polite { work: work.fuse() });
    }

    /// Polls `work`, which joins the set only if it has to wait.
    #[inline]
    pub fn start(&mut self, mut work: Work, task: &mut task::Context<'_>) -> Option<Work::Output>
    where
        Work: Unpin,
    {
        let Poll::Ready(ended) = work.poll_unpin(task) else {
            self.push(work);
            return None;
        };
        Some(ended)
    }

    pub fn clear(&mut self) {
        self.set.clear();
    }

    /// The next branch to end; `None` if there is none left, and `Err` if the run is interrupted.
    pub fn poll_next(&mut self, task: &mut task::Context<'_>) -> Poll<Result<Option<Work::Output>>> {
        if let Poll::Ready(ended) = self.set.poll_next_unpin(task) {
            return Poll::Ready(Ok(ended));
        }
        let Some(interruption) = self.scope.interruption() else {
            return Poll::Pending;
        };
        // The alarm woke no branch. One that is polled fails where it stands, and so says more.
        for branch in Pin::new(&mut self.set).iter_pin_mut() {
            if let Poll::Ready(ended) = branch.project().work.poll(task) {
                return Poll::Ready(Ok(Some(ended)));
            }
        }
        Poll::Ready(Err(interruption))
    }

    pub fn next(&mut self) -> impl Future<Output = Result<Option<Work::Output>>> {
        poll_fn(|task| self.poll_next(task))
    }
}

pin_project_lite::pin_project! {
    /// Makes the set yield once tokio's budget for the task is spent. Left alone, it would poll
    /// every ready branch in vain for each budget's worth that gets anywhere.
    struct Polite<Work> {
        #[pin]
        work: Work,
    }
}

impl<Work: Future> Future for Polite<Work> {
    type Output = Work::Output;

    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Work::Output> {
        #[cfg(feature = "tokio")]
        if !tokio::task::coop::has_budget_remaining() {
            task.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.project().work.poll(task)
    }
}
