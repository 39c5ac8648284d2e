//! One attempt at one job, whether a worker claimed it or [`Outbox::run`] did.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use reflow_core::{ErrorKind, RunOptions};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::batch::SMALL;
use crate::codec::{decode, duration};
use crate::completion::Completer;
use crate::error::{OutboxError, Result};
use crate::fetch::Fetcher;
use crate::heartbeat::{Beating, Heartbeat};
use crate::job::{Job, JobId, Status};
use crate::journal::{Halt, Journal};
use crate::kind::{Args, NewJob};
use crate::lease::{Lease, Leaver, Next, Outcome};
use crate::limits::admit;
use crate::outbox::Outbox;
use crate::quarantine::{self, Quarantine};
use crate::query::Glance;
use crate::router::Router;
use crate::scribe::{Scribe, persist};
use crate::sql::sql;

pub(crate) struct Claim {
    pub lease: Lease,
    pub args: Args,
    pub attempt: u32,
    /// Whether no attempt came before, so that there is nothing to load.
    pub first: bool,
    /// How many attempts in a row ended with their process.
    pub crashes: i64,
    /// Whether the job is winding down: see ending.rs.
    pub is_ending: bool,
}

pub(crate) struct Runner {
    pub router: Router,
    pub outbox: Outbox,
    pub heartbeat: Arc<Heartbeat>,
    pub scribe: Scribe,
    pub completer: Completer,
    pub quarantine: Quarantine,
    /// None outside a worker, where there is nobody to leave a job to.
    pub leaver: Option<Leaver>,
    /// What fills a worker's slots.
    pub fetcher: Option<Fetcher>,
    /// Cancelled when this process is told to stop.
    pub stopping: CancellationToken,
}

/// An attempt that is over, and still holds its job.
pub(crate) struct Ended<'a> {
    pub next: Next,
    pub outcome: Outcome,
    args: Args,
    lease: Lease,
    runner: &'a Runner,
    _beating: Beating<'a>,
}

impl Ended<'_> {
    /// Returns the job as this leaves it, if that is known without reading it.
    pub(crate) async fn record(self) -> Result<Option<Job>> {
        let Self { next, outcome, args, lease, runner, _beating } = self;
        let (id, waiters) = (args.uuid, &runner.outbox.bells.waiters);
        let is_small = outcome.envelope.as_ref().is_none_or(|json| json.get().len() <= SMALL);
        if !(matches!(next, Next::Complete) && is_small) {
            persist(|| lease.end(&runner.scribe.pool, &next, &outcome, runner.leaver)).await?;
            waiters.wake(id);
            return Ok(None);
        }
        let callers = waiters.take(id);
        let completed = runner.completer.complete(lease, args.parent, &outcome).await?;
        let job = completed.map(|row| row.into_job(args, outcome));
        if let Some(callers) = callers.filter(|_| job.is_some()) {
            callers.send_replace(job.clone());
        }
        waiters.wake(id);
        Ok(job)
    }
}

impl Runner {
    pub(crate) async fn attempt(&self, claim: Claim, cancel: &CancellationToken) -> Ended<'_> {
        let (Claim { lease, args, .. }, abort) = (&claim, cancel.child_token());
        let patience = quarantine::patience(claim.crashes, duration(args.lease_ms));
        let longest = duration(args.timeout_ms) + patience.unwrap_or_default();
        let _beating = self.heartbeat.keep(*lease, duration(args.lease_ms), longest, abort.clone());
        let (next, outcome) = match patience {
            _ if claim.is_ending => match Box::pin(self.outbox.wind_down(&claim)).await {
                Ok(()) => (Next::WindDown, Outcome::default()),
                Err(error) => {
                    tracing::warn!(%error, "a job could not be wound down; trying again");
                    (Next::Retry(Duration::from_secs(1)), Outcome::default())
                }
            },
            None => self.run(&claim, abort).await,
            Some(patience) => self.run_suspect(&claim, abort, patience).await,
        };
        Ended { next, outcome, lease: *lease, args: claim.args, runner: self, _beating }
    }

    async fn run_suspect(&self, claim: &Claim, abort: CancellationToken, patience: Duration) -> (Next, Outcome) {
        let enter = self.quarantine.enter(&self.scribe.pool, claim.lease, patience);
        match self.stopping.run_until_cancelled(abort.run_until_cancelled(enter)).await.flatten() {
            // Boxed, or the future of every attempt would have room for two runs.
            Some(Ok(_trial)) => Box::pin(self.run(claim, abort)).await,
            Some(Err(error)) => (Next::Requeue, Outcome::because(OutboxError::from(error))),
            None => (Next::Requeue, Outcome::because("the job was stopped before it started")),
        }
    }

    async fn run(&self, claim: &Claim, abort: CancellationToken) -> (Next, Outcome) {
        let Claim { ref args, attempt, first, .. } = *claim;
        // Not by the error's kind: a refusal would come back at once, and without its hints.
        let backoff = || self.router.retry.wait(&"failed".into(), attempt);
        let route = match self.router.find(&args.kind) {
            Ok(route) => route,
            Err(error) if self.leaver.is_some() => return (Next::Leave, Outcome::because(error)),
            Err(error) => return (Next::Retry(backoff()), Outcome::because(error)),
        };
        let journal = Arc::new(Journal::new(claim, route.outline.clone(), self, abort.clone()));
        if !first || args.is_branch {
            match journal.load().await {
                Ok(Ok(())) => {}
                Ok(Err(stop)) => return (Next::Leave, Outcome::because(stop.cause)),
                Err(error) => return (Next::Retry(backoff()), Outcome::because(error)),
            }
        }

        let options = match &self.router.tap {
            Some(tap) => tap.clone().options(args.uuid, journal.clone()),
            None => RunOptions::new().journal(journal.clone()),
        };
        let options = (options.detached().extension(journal.clone()))
            .path_version(journal.path_version())
            .deadline_in(duration(args.timeout_ms))
            .cancel_on(journal.interruption(self.stopping.clone()));
        let (ran, mut outcome) = match (route.run)(&args.input, options) {
            Ok(run) => run.await,
            Err(error) => return (Next::Leave, Outcome::because(error)),
        };
        if let Some(tap) = &self.router.tap {
            tap.ended().await;
        }
        let wait = ran.as_ref().is_err_and(|error| error.kind() == ErrorKind::Paused).then(|| journal.wait());
        let halted = |next, cause| (next, Outcome { cause: Some(cause), ..outcome.clone() });
        let error = match (journal.close(ran.is_ok()).await, ran) {
            (Some(Halt::Unsaved(fault)), _) => return halted(Next::Retry(backoff()), fault.to_string()),
            (Some(Halt::Stop(stop)), _) => {
                return halted(if stop.is_for_others { Next::Leave } else { Next::Dead }, stop.cause);
            }
            (None, Ok(())) => return (Next::Complete, outcome),
            (None, Err(error)) => error,
        };
        let next = match error.kind() {
            ErrorKind::Paused => match wait.flatten() {
                Some(wait) => {
                    outcome.cause = None;
                    Next::Pause(wait)
                }
                // A node's own pause names no signal that could end it.
                None => Next::Hold,
            },
            ErrorKind::Cancelled if !args.restart && (self.stopping.is_cancelled() || !abort.is_cancelled()) => {
                Next::Hold
            }
            // If the job itself was cancelled, ending the lease finds that out.
            ErrorKind::Cancelled if abort.is_cancelled() => Next::Requeue,
            _ if error.is_permanent() => Next::Dead,
            _ => Next::Retry(backoff().max(error.wait().unwrap_or(Duration::ZERO))),
        };
        (next, outcome)
    }
}

impl Outbox {
    /// Makes one attempt at a queued job, now and in this task, and returns the job as that leaves
    /// it. It needs no worker and runs no other job. To keep workers from taking the job first,
    /// give it a [queue](crate::NewJob::queue) that none of them serves.
    ///
    /// A job with a [concurrency](NewJob::concurrency) or a [rate](NewJob::rate) first waits for its limits.
    /// A job that is [`Undoing`](Status::Undoing) takes one step of that: its children and undos are other jobs.
    ///
    /// When `stop` completes, the attempt ends as in a worker's shutdown. Pass Ctrl-C, or
    /// `pending::<()>()` for never. Dropping this future counts as a crash.
    ///
    /// ```
    /// # use reflow_outbox::{JobId, Outbox, OutboxError, Router};
    /// # async fn example(outbox: Outbox, id: JobId, router: Router) -> Result<(), OutboxError> {
    /// let job = outbox.run(id, &router, std::future::pending::<()>()).await?;
    /// # Ok(()) }
    /// ```
    pub async fn run(&self, id: JobId, router: &Router, stop: impl Future) -> Result<Job> {
        let (runner, mut stop) = (self.runner(router)?, pin!(stop));
        loop {
            match self.claim(id).await? {
                ControlFlow::Break(claim) => return self.run_claimed(&runner, claim, stop).await,
                ControlFlow::Continue(delay) if timeout(delay, &mut stop).await.is_ok() => return self.job(id).await,
                ControlFlow::Continue(_) => {}
            }
        }
    }

    /// Enqueues a job and makes its first attempt, as [`run`](Self::run) does, before any worker can take
    /// it. This is the quickest way to a result. If the attempt does not end the job, workers go on with it.
    ///
    /// If a job with its [key](NewJob::key) is stored, this returns that one as it stands. A job that has
    /// limits waits for them in its queue, and is returned as it stands if a worker takes it there.
    pub async fn enqueue_and_run(&self, job: NewJob, router: &Router, stop: impl Future) -> Result<Job> {
        let (mut job, runner) = (job.check()?.issue(), self.runner(router)?);
        job.is_claimed = job.limits.key().is_none();
        let stored = self.insert_now(std::slice::from_ref(&job)).await?[0];
        if stored.id != job.args.uuid {
            return self.job(stored.id).await;
        }
        if job.is_claimed {
            let claim =
                Claim { lease: stored.lease, args: job.args, attempt: 1, first: true, crashes: 0, is_ending: false };
            return self.run_claimed(&runner, claim, stop).await;
        }
        drop(runner);
        match self.run(stored.id, router, stop).await {
            Err(OutboxError::WrongStatus { .. }) => self.job(stored.id).await,
            ran => ran,
        }
    }

    fn runner(&self, router: &Router) -> Result<Runner> {
        router.check()?;
        let heartbeat = self.heartbeat.get(&self.pool)?;
        Ok(Runner {
            router: router.clone(),
            outbox: self.clone(),
            scribe: Scribe::start(&self.pool, 1),
            completer: Completer::start(&self.pool, &heartbeat),
            heartbeat,
            quarantine: Quarantine::default(),
            leaver: None,
            fetcher: None,
            stopping: CancellationToken::new(),
        })
    }

    async fn run_claimed(&self, runner: &Runner, claim: Claim, stop: impl Future) -> Result<Job> {
        let id = claim.args.uuid;
        let mut attempt = pin!(runner.attempt(claim, &runner.stopping));
        let stop = async {
            stop.await;
            runner.stopping.cancel();
            std::future::pending().await
        };
        let ended = tokio::select! {
            biased;
            never = stop => never,
            ended = &mut attempt => ended,
        };
        match ended.record().await? {
            Some(job) => Ok(job),
            None => self.job(id).await,
        }
    }

    /// Goes on with how long to wait, if the job's limits do not let it start.
    async fn claim(&self, id: JobId) -> Result<ControlFlow<Claim, Duration>> {
        let mut link = self.pool.link().await?;
        let mut tx = link.begin().await?;
        let Glance { job, status, held, .. } = Glance::lock(id, &mut tx).await?;
        let refusal = OutboxError::WrongStatus { id, status, action: "be run" };
        let is_ending = status == Status::Undoing;
        if held || !(status == Status::Queued || is_ending) {
            return Err(refusal);
        }
        if let Some(delay) = admit(&mut tx, job).await? {
            tx.commit().await?;
            return Ok(ControlFlow::Continue(delay));
        }
        let claim = sql("UPDATE river_job SET state = 'running', attempt = attempt + 1, attempted_at = {timestamp}
             WHERE id = $1 RETURNING {millis attempted_at}, CAST(attempt AS BIGINT), {text args},
                coalesce(CAST(metadata ->> 'crashes' AS BIGINT), 0)");
        let (token, attempt, args, crashes): (i64, i64, String, i64) =
            claim.int(job).first(&mut tx).await?.ok_or(refusal)?;
        let args = decode(&args, format_args!("the record of job {id}"))?;
        tx.commit().await?;
        let attempt = attempt.try_into().unwrap_or(1);
        Ok(ControlFlow::Break(Claim { lease: Lease { job, token }, args, attempt, first: false, crashes, is_ending }))
    }
}
