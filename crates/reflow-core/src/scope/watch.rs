//! What surrounds each poll of a node's or a wrapper's code.

use std::borrow::Cow;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{self, Poll};

use futures_util::future::Either;

use super::{Scope, ambient, calm};
use crate::rare::Rare;
use crate::{Error, Result};

#[inline(always)]
pub(crate) fn catching<T>(work: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(panicked)
}

#[cold]
fn panicked(panic: Box<dyn std::any::Any + Send>) -> Error {
    Error::panicked(panic).edit(|error| error.skips_settle = true)
}

/// What work is polled in, if its run has options.
#[derive(Default)]
pub(crate) struct Watch {
    /// None if it is that of the thread.
    scope: Rare<Scope>,
    /// Whether it has the thread's controls in place of a copy, which only work that waits needs.
    shares_controls: bool,
}

impl Scope {
    /// See [`Watch::over`].
    #[inline(always)]
    pub fn watch<Work>(self, work: Work) -> Watched<Work> {
        Watch { scope: (!self.is_empty()).then_some(self).into(), shares_controls: false }.over(work)
    }

    /// For work that `is_polled_at_once`, on this thread, or may not be.
    #[inline(always)]
    pub fn to_watch(&self, is_polled_at_once: bool) -> Watch {
        let shares_controls = is_polled_at_once && self.controls.as_ref().is_some_and(ambient::has);
        let scope = match shares_controls {
            true => self.anchor.clone().map(|anchor| Self { controls: None, anchor: Some(anchor) }),
            false => Some(self.clone()),
        };
        Watch { scope: scope.into(), shares_controls }
    }
}

impl Watch {
    /// Makes a panic in `work` an error, fails it if it waits past an interruption, has the step's
    /// observers wrap its polls, and lends the scope to whatever it starts.
    #[inline(always)]
    pub fn over<Work>(self, work: Work) -> Watched<Work> {
        Watched { watch: self, work }
    }

    /// [`over`](Self::over) for a user's function, which may panic before it returns its future.
    #[inline(always)]
    pub fn over_call<O, Work>(self, start: impl FnOnce() -> Work) -> impl Future<Output = Result<O>>
    where
        Work: Future<Output = Result<O>>,
    {
        match catching(start) {
            Ok(work) => Either::Left(self.over(work)),
            Err(panic) => Either::Right(poll_fn(move |_| Poll::Ready(Err(panic.clone())))),
        }
    }

    #[inline(never)]
    fn poll<O>(
        &mut self,
        mut work: Pin<&mut dyn Future<Output = Result<O>>>,
        task: &mut task::Context<'_>,
    ) -> Poll<Result<O>> {
        let scope = self.scope.get_or_insert_default();
        let observer = scope.anchor.as_ref().and_then(|anchor| anchor.observer());
        let observer = observer.filter(|observer| observer.wraps_polls()).map(Cow::into_owned);
        let mut poll = Ok(Poll::Pending);
        let mut work = || poll = catching(|| work.as_mut().poll(task));
        catching(|| scope.lend(self.shares_controls, observer.as_ref(), &mut work))?;
        poll?
    }

    /// The work waits. Returns why it may not.
    #[cold]
    fn pause(&mut self) -> Option<Error> {
        calm::end();
        if std::mem::take(&mut self.shares_controls) {
            self.scope.get_or_insert_default().controls = ambient::controls();
        }
        self.scope.get()?.interruption()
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
        let this = self.project();
        let poll = match this.watch.scope.get() {
            None => catching(|| this.work.poll(task))?,
            _ => this.watch.poll(this.work, task),
        };
        match poll {
            Poll::Pending => this.watch.pause().map_or(Poll::Pending, |error| Poll::Ready(Err(error))),
            ended => ended,
        }
    }
}
