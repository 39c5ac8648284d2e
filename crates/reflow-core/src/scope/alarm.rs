//! What brings a deadline or a cancel signal only arranges to be woken. The innermost step that is
//! then still pending fails, so the error has its path and unwinds like any other.

use std::sync::Arc;
use std::task;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, select_all};

use super::{Controls, Scope};

/// Wakes a task at an interruption. It is set only when work waits: work that never does needs none.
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
            let signals = controls.cancels.iter().map(|cancel| cancel.signal.clone().boxed());
            #[cfg(feature = "tokio")]
            let signals = signals.chain(controls.deadline.map(|deadline| crate::wait::until(deadline.at).boxed()));
            select_all(signals).map(drop).boxed().fuse()
        };
        self.signal.get_or_insert_with(set).poll_unpin(task).is_ready()
    }
}
