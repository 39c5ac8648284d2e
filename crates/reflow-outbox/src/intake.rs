//! Calls to `enqueue` that come together share a statement and a commit.

use std::sync::Mutex;

use tokio::sync::oneshot;

use crate::bells::lock;
use crate::error::{OutboxError, Result};
use crate::job::JobId;
use crate::kind::CheckedJob;
use crate::outbox::Outbox;

#[derive(Default)]
pub(crate) struct Intake(Mutex<Line>);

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
            let mut line = lock(&self.outbox.intake.0);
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
            let (jobs, callers): (Vec<_>, Vec<_>) = {
                let mut line = lock(&self.outbox.intake.0);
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
        let needs_clerk = {
            let mut line = lock(&self.intake.0);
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
