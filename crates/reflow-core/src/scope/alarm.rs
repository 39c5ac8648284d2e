//! What brings a deadline or a cancel signal only arranges to be woken. The innermost step that is
//! then still pending fails, so the error has its path and unwinds like any other.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, select_all};

use super::{Controls, Scope, catching};
use crate::Result;

/// Wakes a task at an interruption. It is set only when work waits: work that never does needs none.
#[derive(Default)]
pub(crate) struct Alarm {
    controls: Option<Arc<Controls>>,
    signal: Option<Fuse<BoxFuture<'static, ()>>>,
}

impl Alarm {
    pub fn new(scope: &Scope) -> Self {
        Self { controls: scope.controls.as_ref().filter(|controls| controls.can_interrupt()).cloned(), signal: None }
    }

    /// True once, when the interruption comes.
    pub fn rings(&mut self, task: &mut task::Context<'_>) -> bool {
        let Some(controls) = &self.controls else { return false };
        let set = || {
            let signals = controls.cancels.iter().map(|signal| signal.clone().boxed());
            #[cfg(feature = "tokio")]
            let signals = signals.chain(controls.deadline.map(|deadline| crate::wait::until(deadline.at).boxed()));
            select_all(signals).map(drop).boxed().fuse()
        };
        self.signal.get_or_insert_with(set).poll_unpin(task).is_ready()
    }

    /// Polls `work` once more if the alarm rings, and makes its panic an error.
    #[inline(always)]
    pub fn poll<O>(
        &mut self,
        mut work: Pin<&mut impl Future<Output = Result<O>>>,
        task: &mut task::Context<'_>,
    ) -> Poll<Result<O>> {
        loop {
            let poll = catching(|| work.as_mut().poll(task))?;
            if poll.is_ready() || !self.rings(task) {
                return poll;
            }
        }
    }
}
