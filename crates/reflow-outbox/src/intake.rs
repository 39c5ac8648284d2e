//! Calls to `enqueue` that come together share a statement and a commit.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::batch::gather;
use crate::bells::lock;
use crate::error::{OutboxError, Result};
use crate::job::JobId;
use crate::kind::CheckedJob;
use crate::outbox::Outbox;

/// How long a clerk waits for the other's statement. Taking turns makes for fewer and larger ones.
const COURTESY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Intake {
    line: Mutex<Line>,
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Line {
    waiting: Vec<(CheckedJob, oneshot::Sender<Result<JobId>>)>,
    clerks: u32,
}

/// A task that stores what is waiting, until nothing is.
struct Clerk {
    outbox: Outbox,
    is_counted: bool,
}

impl Drop for Clerk {
    fn drop(&mut self) {
        // Its runtime has shut down. Those who wait must not be left with nobody to serve them.
        if self.is_counted {
            let mut line = lock(&self.outbox.intake.line);
            line.clerks -= 1;
            if line.clerks == 0 {
                line.waiting.clear();
            }
        }
    }
}

impl Clerk {
    async fn serve(mut self) {
        loop {
            let _turn = timeout(COURTESY, self.outbox.intake.turn.lock()).await;
            gather(|| lock(&self.outbox.intake.line).waiting.len()).await;
            let (jobs, callers): (Vec<_>, Vec<_>) = {
                let mut line = lock(&self.outbox.intake.line);
                line.waiting.retain(|(_, caller)| !caller.is_closed());
                if line.waiting.is_empty() {
                    (line.clerks, self.is_counted) = (line.clerks - 1, false);
                    return;
                }
                line.waiting.drain(..).unzip()
            };
            match self.outbox.insert_now(&jobs).await {
                Ok(stored) => callers.into_iter().zip(stored).for_each(|(caller, job)| _ = caller.send(Ok(job.id))),
                Err(error) => {
                    let mut callers = callers.into_iter();
                    let first = callers.next();
                    callers.for_each(|caller| _ = caller.send(Err(copy(&error))));
                    _ = first.map(|caller| caller.send(Err(error)));
                }
            }
        }
    }
}

fn copy(error: &OutboxError) -> OutboxError {
    match error {
        OutboxError::Database(cause) => OutboxError::database(cause.to_string()),
        other => OutboxError::database(other.to_string()),
    }
}

impl Outbox {
    pub(crate) async fn enqueue_in_company(&self, job: CheckedJob) -> Result<JobId> {
        let (caller, stored) = oneshot::channel();
        self.bells.waiters.expect(job.args.uuid);
        let needs_clerk = {
            let mut line = lock(&self.intake.line);
            line.waiting.push((job, caller));
            // A second one on Postgres keeps a silent connection from holding up everyone.
            let needs_clerk = line.clerks < self.pool.writers().min(2);
            line.clerks += u32::from(needs_clerk);
            needs_clerk
        };
        if needs_clerk {
            tokio::spawn(Clerk { outbox: self.clone(), is_counted: true }.serve());
        }
        stored.await.map_err(|_| OutboxError::database("the runtime that was storing the job has shut down"))?
    }
}
