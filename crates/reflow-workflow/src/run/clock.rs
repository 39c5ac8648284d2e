//! A stage's time limit, which stands still while the user is asked.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use reflow_core::{Context, ErrorKind, Node, NodeExt, Result, RunOptions, Wrapper};
use tokio::sync::watch;
use tokio::time::Instant;

/// Counts the questions that are open.
#[derive(Clone, Default)]
pub(super) struct Clock(Arc<watch::Sender<u32>>);

/// The clock goes on when this is dropped.
pub(super) struct Stopped(Clock);

impl Clock {
    pub fn stop(&self) -> Stopped {
        self.0.send_modify(|open| *open += 1);
        Stopped(self.clone())
    }

    async fn run_for(self, mut left: Duration) {
        let mut open = self.0.subscribe();
        while open.wait_for(|&open| open == 0).await.is_ok() {
            let start = Instant::now();
            if tokio::time::timeout(left, open.wait_for(|&open| open > 0)).await.is_err() {
                return;
            }
            left = left.saturating_sub(start.elapsed());
        }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.0.0.send_modify(|open| *open -= 1);
    }
}

/// Like core's timeout, whose deadline cannot move.
pub(super) struct WorkingTime(pub Duration);

impl<I: Send, O: Send> Wrapper<I, O> for WorkingTime {
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let clock = Clock::default();
        let over = clock.clone().run_for(self.0).boxed().shared();
        let timed = node.with_options(|_| RunOptions::new().extension(clock.clone()).cancel_on(over.clone()));
        timed.perform(input, cx).await.map_err(|error| match (error.kind(), over.peek()) {
            (ErrorKind::Cancelled, Some(())) => format!("timed out after {:?}", self.0).into(),
            _ => error,
        })
    }
}
