//! Whether any stage of a run is at work, so that its process stays for now.

use std::time::Duration;

use tokio::sync::watch;

#[derive(Default)]
pub(super) struct Activity(watch::Sender<Stages>);

#[derive(Default)]
struct Stages {
    /// Those that have started, and neither wait at a gate nor have ended.
    working: usize,
    has_failed: bool,
}

impl Activity {
    pub fn start(&self) {
        self.0.send_modify(|stages| stages.working += 1);
    }

    pub fn finish(&self, has_failed: bool) {
        self.0.send_modify(|stages| {
            stages.working -= 1;
            stages.has_failed |= has_failed;
        });
    }

    /// Leaves the calling stage out of the count, until the result is dropped.
    pub fn rest(&self) -> Resting<'_> {
        self.finish(false);
        Resting(self)
    }
}

pub(super) struct Resting<'a>(&'a Activity);

impl Resting<'_> {
    /// Waits for up to this long. Returns false once no other stage works, or none may start any more.
    pub async fn others_go_on(&self, time: Duration) -> bool {
        let (mut stages, is_over) = (self.0.0.subscribe(), |stages: &Stages| stages.working == 0 || stages.has_failed);
        _ = tokio::time::timeout(time, stages.wait_for(is_over)).await;
        // The dependents of a stage that has just ended get to start.
        tokio::task::yield_now().await;
        !is_over(&stages.borrow())
    }
}

impl Drop for Resting<'_> {
    fn drop(&mut self) {
        self.0.start();
    }
}
