//! Jobs before they are enqueued.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use reflow_core::Envelope;
use riverqueue::jiff::Timestamp;
use riverqueue::protocol::{UniqueKeyInput, unique_key};
use riverqueue::{InsertOpts, JobArgs, JobState, UniqueOpts};
use serde::{Deserialize, Serialize};

use crate::codec::{PAYLOAD_LIMIT, Payload, check_name, encode, millis};
use crate::domain::Domain;
use crate::error::{OutboxError, Result};
use crate::job::JobId;
use crate::limits::Limits;

pub(crate) const DEFAULT_QUEUE: &str = "default";
const SHORTEST_LEASE: Duration = Duration::from_secs(1);

/// The name of a sort of job, with the types of its input and output.
///
/// Enqueuers and workers share one constant, so the compiler checks that they agree.
pub struct Kind<I, O> {
    name: &'static str,
    pub(crate) domain: Option<Domain>,
    types: PhantomData<fn(I) -> O>,
}

impl<I, O> Kind<I, O> {
    /// The name is stored with each job, so it should outlive refactoring.
    pub const fn new(name: &'static str) -> Self {
        Self { name, domain: None, types: PhantomData }
    }

    /// The name that jobs of this kind are stored under.
    pub const fn name(self) -> &'static str {
        self.name
    }
}

impl<I: Payload, O> Kind<I, O> {
    /// A job for a value, or for an envelope with its hints, tags and trace.
    pub fn job(self, input: impl Into<Envelope<I>>) -> NewJob {
        NewJob {
            input: self.encode(input.into()),
            args: Args {
                kind: self.name.into(),
                lease_ms: 30_000,
                timeout_ms: millis(Duration::from_hours(24)),
                restart: true,
                ..Args::default()
            },
            options: InsertOpts::default().with_max_attempts(10).with_priority(2).with_queue(DEFAULT_QUEUE),
            delay: Duration::ZERO,
            limits: Limits::default(),
        }
    }

    pub(crate) fn encode(self, input: Envelope<I>) -> Result<String> {
        encode(&input, format_args!("the input of a {:?} job", self.name), PAYLOAD_LIMIT)
    }
}

impl<I, O> Clone for Kind<I, O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<I, O> Copy for Kind<I, O> {}

impl<I, O> fmt::Debug for Kind<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kind").field(&self.name).finish()
    }
}

/// What River stores for a job. It knows one kind, since it discards jobs of kinds it does not know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Args {
    pub uuid: JobId,
    pub kind: String,
    /// As JSON text, like the input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub lease_ms: i64,
    pub timeout_ms: i64,
    pub restart: bool,
    pub keep: bool,
    /// Whether other jobs may be waiting for this one to end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub limited: bool,
    /// River's id of the job that has started it, and is to hear of its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<i64>,
    /// Whether it has another job's checkpoints before its first attempt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_branch: bool,
    pub input: String,
}

impl JobArgs for Args {
    const KIND: &'static str = "reflow";

    fn unique_fields() -> &'static [&'static [&'static str]] {
        &[&["kind"], &["key"]]
    }
}

/// A job that is ready for [`Outbox::enqueue`](crate::Outbox::enqueue), which reports any fault in
/// its input or options.
#[must_use = "a job does nothing until it is enqueued"]
pub struct NewJob {
    input: Result<String>,
    args: Args,
    options: InsertOpts,
    delay: Duration,
    limits: Limits,
}

impl NewJob {
    /// Starts no sooner than this long after it is enqueued. Default: at once.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// From 1, which is taken first, to 4. Default: 2.
    pub fn priority(mut self, priority: u8) -> Self {
        self.options = self.options.with_priority(priority.into());
        self
    }

    /// Only workers that serve this queue take the job. Default: `default`.
    ///
    /// A name has up to 64 lower-case letters and digits, with single `-` or `_` between them.
    pub fn queue(mut self, queue: impl Into<String>) -> Self {
        self.options = self.options.with_queue(queue);
        self
    }

    /// The most attempts before the job becomes a dead letter, up to 32,767. Default: 10.
    pub fn attempts(mut self, attempts: u16) -> Self {
        self.options = self.options.with_max_attempts(attempts.into());
        self
    }

    /// While a job of the same kind and key is stored, in any status, enqueuing this one adds
    /// nothing and returns the other's id.
    #[doc(alias = "idempotency_key", alias = "unique")]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.args.key = Some(serde_json::Value::String(key.into()).to_string());
        self
    }

    /// Starts only while fewer than `at_once` jobs with this key are running, across all workers, queues
    /// and kinds. Until then it stays in its queue, and holds up no job of another key. Default: no limit.
    #[doc(alias = "limit", alias = "tenant", alias = "partition")]
    pub fn concurrency(mut self, key: impl Into<String>, at_once: u32) -> Self {
        self.limits.concurrency = Some((key.into(), at_once));
        self
    }

    /// At most `starts` attempts at jobs with this key start in any `period`, across all workers, queues
    /// and kinds. With a [`concurrency`](Self::concurrency) too, both have the same key. Default: no limit.
    #[doc(alias = "throttle")]
    pub fn rate(mut self, key: impl Into<String>, starts: u32, period: Duration) -> Self {
        self.limits.rate = Some((key.into(), starts, period));
        self
    }

    /// An attempt that takes longer fails. Default: 24 hours.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.args.timeout_ms = millis(timeout);
        self
    }

    /// How long the process that runs the job may be silent before it counts as dead. At least
    /// 1 second. Default: 30 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.args.lease_ms = millis(lease);
        self
    }

    /// After a crash or a shutdown, the job is [`Interrupted`](crate::Status::Interrupted) and
    /// waits to be sent again. Default: it goes back to its queue.
    pub fn no_restart(mut self) -> Self {
        self.args.restart = false;
        self
    }

    /// The finished job stays until it is deleted. Default: workers remove it after their
    /// [retention](crate::WorkerOptions::retention).
    pub fn keep(mut self) -> Self {
        self.args.keep = true;
        self
    }

    pub(crate) fn check(self) -> Result<CheckedJob> {
        let Self { input, args, options, delay, limits } = self;
        limits.check()?;
        check_name("a kind of job", &args.kind)?;
        check_queue(options.queue().unwrap_or_default())?;
        let faults = [
            (!matches!(options.priority(), Some(1..=4)), "a job's priority must be from 1 to 4"),
            (!matches!(options.max_attempts(), Some(1..=32_767)), "a job's attempts must be from 1 to 32,767"),
            (args.timeout_ms == 0, "a job's timeout must be at least 1 ms"),
            (args.lease_ms < millis(SHORTEST_LEASE), "a job's lease must be at least 1 second"),
            (args.key.as_ref().is_some_and(|key| key.len() > 4096), "a job's key must be under 4 KiB"),
            (args.key.as_deref() == Some("\"\""), "a job's key cannot be empty"),
        ];
        if let Some((_, fault)) = faults.into_iter().find(|(found, _)| *found) {
            return Err(OutboxError::invalid(fault));
        }
        Ok(CheckedJob {
            args: Args { input: input?, limited: limits.concurrency.is_some(), ..args },
            options,
            delay,
            limits,
            is_claimed: false,
        })
    }
}

impl fmt::Debug for NewJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewJob").field("kind", &self.args.kind).finish_non_exhaustive()
    }
}

/// River's rule, with a message that states it.
pub(crate) fn check_queue(queue: &str) -> Result<()> {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
    if queue.len() > 64 || !queue.split(['-', '_']).all(is_word) {
        return Err(OutboxError::invalid(format!(
            "{queue:?} cannot name a queue: use up to 64 lower-case letters and digits, with single - or _ between them"
        )));
    }
    Ok(())
}

#[derive(Clone)]
pub(crate) struct CheckedJob {
    pub args: Args,
    pub options: InsertOpts,
    pub delay: Duration,
    pub limits: Limits,
    /// Whether it is stored with its first attempt under way.
    pub is_claimed: bool,
}

impl CheckedJob {
    /// Gives the job its id.
    pub(crate) fn issue(mut self) -> Self {
        self.args.uuid = JobId::random();
        self
    }

    pub(crate) fn queue(&self) -> &str {
        self.options.queue().unwrap_or(DEFAULT_QUEUE)
    }

    /// River's state for the new row.
    pub(crate) fn state(&self) -> &'static str {
        match self.delay {
            _ if self.is_claimed => "running",
            Duration::ZERO => "available",
            _ => "scheduled",
        }
    }

    /// What River would store for the job's key, in hex.
    pub(crate) fn unique_key(&self) -> Result<Option<String>> {
        let Some(key) = &self.args.key else { return Ok(None) };
        let args = Args { kind: self.args.kind.clone(), key: Some(key.clone()), ..Args::default() };
        let digest = unique_key(&UniqueKeyInput {
            encoded_args: &riverqueue::encoding::encode_args(&args).map_err(OutboxError::database)?,
            kind: Args::KIND,
            now: Timestamp::UNIX_EPOCH,
            opts: &UniqueOpts::new().with_by_args(true).with_by_state(JobState::ALL.iter().copied()),
            queue: self.queue(),
            scheduled_at: None,
            unique_fields: Args::unique_fields(),
        });
        let hex = |digest: [u8; 32]| digest.map(|byte| format!("{byte:02x}")).concat();
        Ok(digest.map_err(OutboxError::river)?.map(hex))
    }
}
