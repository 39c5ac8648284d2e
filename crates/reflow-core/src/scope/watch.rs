//! What surrounds each poll of a node's or a wrapper's code.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{self, Poll};

use futures_util::future::Either;

use super::Scope;
use crate::{Error, Result};

#[inline(always)]
pub(crate) fn catching<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(panicked)
}

#[cold]
fn panicked(panic: Box<dyn std::any::Any + Send>) -> Error {
    Error::panicked(panic).edit(|error| error.skips_settle = true)
}

impl Scope {
    /// Makes a panic in `work` an error, fails it if it waits past an interruption, has the step's
    /// observers wrap its polls, and lends this scope to whatever it starts.
    #[inline(always)]
    pub fn watch<Work>(self, work: Work) -> Watched<Work> {
        Watched { scope: self, work }
    }

    /// [`watch`](Self::watch) for a user's function, which may panic before it returns its future.
    #[inline(always)]
    pub fn watch_call<O, Work>(self, start: impl FnOnce() -> Work) -> impl Future<Output = Result<O>>
    where
        Work: Future<Output = Result<O>>,
    {
        match catching(start) {
            Ok(work) => Either::Left(self.watch(work)),
            Err(panic) => Either::Right(poll_fn(move |_| Poll::Ready(Err(panic.clone())))),
        }
    }

    #[inline(never)]
    fn poll<O>(
        &mut self,
        mut work: Pin<&mut dyn Future<Output = Result<O>>>,
        task: &mut task::Context<'_>,
    ) -> Poll<Result<O>> {
        let (observer, mut poll) = (self.anchor.as_ref().and_then(|anchor| anchor.observer()), Ok(Poll::Pending));
        catching(|| self.lend(observer.as_ref(), &mut || poll = catching(|| work.as_mut().poll(task))))?;
        match poll? {
            Poll::Pending => self.interruption().map_or(Poll::Pending, |error| Poll::Ready(Err(error))),
            ended => ended,
        }
    }
}

pin_project_lite::pin_project! {
    pub(crate) struct Watched<Work> {
        scope: Scope,
        #[pin]
        work: Work,
    }
}

impl<O, Work: Future<Output = Result<O>>> Future for Watched<Work> {
    type Output = Result<O>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<O>> {
        let this = self.project();
        if this.scope.is_empty() { catching(|| this.work.poll(task))? } else { this.scope.poll(this.work, task) }
    }
}
