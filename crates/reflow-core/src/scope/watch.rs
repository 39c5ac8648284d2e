//! What surrounds each poll of a node's or a wrapper's code.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{self, Poll};

use super::Scope;
use crate::{Error, Result};

#[inline(always)]
pub(crate) fn catching<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| Error::panicked(panic).edit(|error| error.skips_settle = true))
}

/// Makes a panic an error, fails work that waits past an interruption, and lends the scope to
/// whatever the work starts.
#[derive(Default)]
pub(crate) struct Watch {
    pub scope: Scope,
    /// Whether the step's observers wrap each poll.
    pub is_observed: bool,
}

impl Watch {
    #[inline(always)]
    pub fn over<Work>(self, work: Work) -> Watched<Work> {
        Watched { watch: self, work }
    }

    #[inline(never)]
    fn poll(&mut self, advance: &mut dyn FnMut()) -> Result<()> {
        let observer = self.scope.anchor.as_ref().filter(|_| self.is_observed).and_then(|anchor| anchor.observer());
        catching(|| self.scope.lend(observer.as_ref(), advance))
    }
}

pin_project_lite::pin_project! {
    pub(crate) struct Watched<Work> {
        watch: Watch,
        #[pin]
        work: Work,
    }
}

impl<O, Work: Future<Output = Result<O>>> Future for Watched<Work> {
    type Output = Result<O>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Result<O>> {
        let mut this = self.project();
        let mut advance = || catching(|| this.work.as_mut().poll(task))?;
        if this.watch.scope.is_empty() {
            return advance();
        }
        let mut poll = Poll::Pending;
        this.watch.poll(&mut || poll = advance())?;
        match poll {
            Poll::Pending => this.watch.scope.interruption().map_or(Poll::Pending, |error| Poll::Ready(Err(error))),
            ended => ended,
        }
    }
}
