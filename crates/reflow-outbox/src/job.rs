//! Jobs as they are stored.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use reflow_core::Envelope;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::codec::{Payload, decode, open};
use crate::error::{OutboxError, Result};
use crate::kind::Kind;
use crate::lease::Outcome;

/// A job's id: a random UUID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct JobId(Uuid);

impl JobId {
    pub(crate) fn random() -> Self {
        Self(Uuid::new_v4())
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for JobId {
    type Err = OutboxError;

    fn from_str(text: &str) -> Result<Self> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|cause| OutboxError::invalid(format!("{text:?} is not a job id: {cause}")))
    }
}

/// Where a job is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// Waiting for a worker, for its delay, or for its next attempt.
    Queued,
    /// An attempt is under way.
    Running,
    /// Waiting for a signal, a time or its children, and holding no worker.
    Paused,
    /// A [`no_restart`](crate::NewJob::no_restart) job whose process stopped or died.
    Interrupted,
    /// Finished, with an output.
    Completed,
    /// A dead letter: it failed for good, or ran out of attempts.
    Dead,
    /// Cancelled before it finished.
    Cancelled,
    /// About to be dead or cancelled, once its children have ended and its steps are [undone](crate::Durable::undo).
    Undoing,
}

impl Status {
    /// Whether the job is completed, dead or cancelled.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Completed | Self::Dead | Self::Cancelled)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A job, as it stood when it was read.
#[derive(Clone)]
#[non_exhaustive]
pub struct Job {
    /// Its id.
    pub id: JobId,
    /// The name of its [`Kind`].
    pub kind: String,
    /// Its queue.
    pub queue: String,
    /// Where it is in its life.
    pub status: Status,
    /// Attempts used since it was last sent. A pause or a shutdown uses none.
    pub attempts: u32,
    /// When it was enqueued.
    pub created_at: SystemTime,
    /// When it may next start, if it is queued.
    pub due_at: Option<SystemTime>,
    /// When its latest attempt began.
    pub started_at: Option<SystemTime>,
    /// When it finished.
    pub finished_at: Option<SystemTime>,
    /// The names of the signals that it waits for, if it is paused. Any one of them wakes it.
    /// [`Outbox::waits`](crate::Outbox::waits) tells what each was asked about.
    pub waiting_for: Vec<String>,
    pub(crate) input: String,
    pub(crate) outcome: Outcome,
}

impl Job {
    /// The envelope that the job was sent with.
    pub fn input<I: Payload, O>(&self, kind: Kind<I, O>) -> Result<Envelope<I>> {
        self.check(kind.name())?;
        open(&self.input, format_args!("the input of job {}", self.id))
    }

    /// The graph's output, with its hints, tags and trace. [`OutboxError::NoOutput`] unless the job has
    /// completed.
    pub fn output<I, O: Payload>(&self, kind: Kind<I, O>) -> Result<Envelope<O>> {
        self.check(kind.name())?;
        match (self.status, &self.outcome.envelope) {
            (Status::Completed, Some(output)) => open(output.get(), format_args!("the output of job {}", self.id)),
            (status, _) => Err(OutboxError::NoOutput { id: self.id, status, cause: self.outcome.cause.clone() }),
        }
    }

    /// Why the latest attempt to end did not complete or pause, or why a worker left the job to others.
    pub fn cause(&self) -> Option<&str> {
        self.outcome.cause.as_deref()
    }

    /// Hints, tags and trace as the latest attempt to end left them, however it ended. Before
    /// that, and after a crash, they are the input's: see
    /// [`Outbox::checkpoints`](crate::Outbox::checkpoints) for the progress since.
    #[doc(alias = "trace")]
    pub fn envelope(&self) -> Result<Envelope<()>> {
        let text = self.outcome.envelope.as_ref().map_or(&*self.input, |envelope| envelope.get());
        Ok(decode::<Envelope<IgnoredAny>>(text, format_args!("the trace of job {}", self.id))?.map(drop))
    }

    pub(crate) fn check(&self, kind: &str) -> Result<()> {
        if self.kind != kind {
            return Err(OutboxError::invalid(format!("job {} is of kind {:?}, not {kind:?}", self.id, self.kind)));
        }
        Ok(())
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Job").field("id", &self.id).field("kind", &self.kind))
            .field("status", &self.status)
            .field("attempts", &self.attempts)
            .field("waiting_for", &self.waiting_for)
            .field("cause", &self.cause())
            .finish_non_exhaustive()
    }
}
