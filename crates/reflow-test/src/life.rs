//! Taking a job to its end, one attempt at a time.

use std::future::pending;
use std::sync::Arc;

use reflow_core::{Envelope, Error};
use reflow_outbox::testing::{self, Tap};
use reflow_outbox::{Filter, Job, JobId, Outbox, Payload, Status};
use tempfile::TempDir;
use tokio::sync::Notify;

use crate::error::{Result, TestError};
use crate::{Ending, Trial};

const MOST_ATTEMPTS: usize = 25_000;

/// A database, and the one id that the job has in each of its lives, so that its idempotency keys are the same.
pub(crate) struct Stage {
    outbox: Outbox,
    pub id: JobId,
    _folder: Option<TempDir>,
}

impl<I: Payload, O: Payload> Trial<I, O> {
    pub(crate) async fn stage(&self) -> Result<Stage> {
        let (outbox, folder) = match self.outbox.clone() {
            Some(outbox) => (outbox, None),
            None => {
                let folder = tempfile::tempdir().map_err(TestError::of)?;
                (Outbox::open(&folder.path().join("trial.db").display().to_string()).await?, Some(folder))
            }
        };
        if !outbox.list(Filter::newest(1)).await?.is_empty() {
            return Err(TestError::of(
                "a trial runs and deletes every job in its outbox, so it needs one that has none",
            ));
        }
        Ok(Stage { outbox, id: testing::new_id(), _folder: folder })
    }

    /// Returns the job once it has ended, or is paused for good. Its process dies whenever `crash` is notified.
    pub(crate) async fn live(&self, stage: &Stage, input: &str, tap: Arc<dyn Tap>, crash: &Notify) -> Result<Job> {
        let job = self.kind.job(Envelope::<I>::from_json(input).map_err(TestError::of)?);
        testing::enqueue_as(&stage.outbox, stage.id, (self.options)(job)).await?;
        let job = self.drive(stage, tap, crash).await;
        testing::delete_all(&stage.outbox).await?;
        job
    }

    async fn drive(&self, Stage { outbox, id, .. }: &Stage, tap: Arc<dyn Tap>, crash: &Notify) -> Result<Job> {
        let newest = async |status| outbox.list(Filter::newest(1).status(status)).await.map(|mut jobs| jobs.pop());
        for _ in 0..MOST_ATTEMPTS {
            let job = outbox.job(*id).await?;
            if job.status.is_finished() {
                if job.status == Status::Completed || !(self.resends)(&job) {
                    return Ok(job);
                }
                outbox.resend(*id).await?;
            }
            let next = match newest(Status::Queued).await? {
                Some(next) => next,
                None if self.wake(outbox).await? => continue,
                None if let Some(next) = newest(Status::Undoing).await? => next,
                // A job whose time has come between the two looks was in neither list.
                None if newest(Status::Queued).await?.is_some() => continue,
                None => return Ok(job),
            };
            let router = testing::tapped((self.routes)(), tap.clone());
            let has_crashed = tokio::select! {
                biased;
                () = crash.notified() => true,
                ran = outbox.run(next.id, &router, pending::<()>()) => ran.map(|_| false)?,
            };
            if has_crashed {
                testing::revive(outbox).await?;
            }
        }
        Err(TestError(format!("the job has not ended after {MOST_ATTEMPTS} attempts")))
    }

    /// Answers the waits that it can, or else lets time pass. Returns whether there was any of that to do.
    async fn wake(&self, outbox: &Outbox) -> Result<bool> {
        let (paused, mut has_answered) = (outbox.list(Filter::newest(u32::MAX).status(Status::Paused)).await?, false);
        for job in &paused {
            for wait in outbox.waits(job.id).await? {
                if let Some((_, answer)) = self.answerers.iter().find(|(signal, _)| *signal == wait.signal) {
                    answer(outbox, wait).await?;
                    has_answered = true;
                }
            }
        }
        Ok(has_answered || testing::hurry(outbox, &paused).await?)
    }

    pub(crate) fn ending(&self, job: &Job) -> Result<Ending<O>> {
        Ok(if job.status == Status::Completed { Ok(job.output(self.kind)?) } else { Err(failure(job)?) })
    }
}

/// What the latest attempt at a job that has not completed ended with.
pub(crate) fn failure(job: &Job) -> Result<Error> {
    let envelope = job.envelope()?;
    let outermost = envelope.trace().steps().rfind(|step| step.depth() == 0);
    let cause = || Error::permanent(job.cause().map_or_else(|| format!("the job is {}", job.status), String::from));
    Ok(outermost.and_then(|step| step.error().cloned()).unwrap_or_else(cause))
}
