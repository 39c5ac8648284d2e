//! Workers: River takes jobs from the queues, and hands each to an attempt.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::Duration;

use futures::future::join_all;
use riverqueue::{MaintenanceConfig, Retention, RunHandle, WorkContext, WorkOutcome, Workers};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::attempt::{Claim, Runner};
use crate::chores::{clean, queue_late_jobs};
use crate::completion::Completer;
use crate::ending::ENDING;
use crate::error::{OutboxError, Result};
use crate::fetch::{Fetcher, lease};
use crate::heartbeat::Heartbeat;
use crate::kind::{Args, DEFAULT_QUEUE, NewJob, check_queue};
use crate::lease::{CRASHES, ENDED_BY, Leaver, Next, OUTCOME};
use crate::link::{SILENCE, no_answer};
use crate::outbox::Outbox;
use crate::pool::Pool;
use crate::quarantine::Quarantine;
use crate::router::Router;
use crate::schedule::Schedule;
use crate::scribe::Scribe;

/// How long River may take to start or to stop: time enough to get over one silent connection.
const PATIENCE: Duration = SILENCE.saturating_mul(2);
/// How many of a worker's connections to Postgres are set aside for River.
const RIVERS_SHARE: u32 = 4;
const NEVER: Duration = Duration::from_hours(50 * 365 * 24);

impl Outbox {
    /// Prepares a worker that runs jobs with the graphs of `router`.
    pub fn worker(&self, router: Router) -> WorkerOptions {
        WorkerOptions {
            outbox: self.clone(),
            router,
            queues: BTreeMap::new(),
            schedules: Vec::new(),
            retention: Duration::from_hours(7 * 24),
            grace: Duration::from_secs(10),
            leave_for: Duration::from_hours(24),
        }
    }
}

/// A worker that has not started yet.
#[must_use = "a worker does nothing until it is started"]
pub struct WorkerOptions {
    outbox: Outbox,
    router: Router,
    queues: BTreeMap<String, usize>,
    schedules: Vec<Result<Schedule>>,
    retention: Duration,
    grace: Duration,
    leave_for: Duration,
}

impl WorkerOptions {
    /// Serves this queue, running from 1 to 10,000 of its jobs at once. With no call, the worker
    /// serves `default`, 100 at once.
    pub fn queue(mut self, name: impl Into<String>, concurrency: usize) -> Self {
        self.queues.insert(name.into(), concurrency);
        self
    }

    /// Enqueues `job` at each tick of `cron`, once among all the workers that have a schedule of
    /// this name. Ticks that pass while none of them is up make one job, when the first returns.
    /// A changed `cron` starts afresh, from its next tick.
    ///
    /// `cron` has five fields, or six with the seconds first, or is a word such as `@hourly` or
    /// `@daily`. It is in UTC, unless it starts with a zone: `CRON_TZ=Europe/Paris 0 9 * * *`.
    #[doc(alias = "cron", alias = "periodic")]
    pub fn schedule(mut self, name: impl Into<String>, cron: &str, job: NewJob) -> Self {
        self.schedules.push(Schedule::new(name.into(), cron, job));
        self
    }

    /// As [`schedule`](Self::schedule), for a job with a [`concurrency`](NewJob::concurrency) or a rate. A tick
    /// adds nothing while a job with that key waits in the queue, so a slow job builds no backlog.
    pub fn schedule_unless_waiting(mut self, name: impl Into<String>, cron: &str, job: NewJob) -> Self {
        self.schedules.push(Schedule::new(name.into(), cron, job).and_then(Schedule::unless_waiting));
        self
    }

    /// Removes completed and cancelled jobs, with their checkpoints, this long after they finish.
    /// Dead letters stay, and so do jobs marked [`keep`](NewJob::keep). The shortest retention
    /// among a database's workers is the one that counts. Default: 7 days.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// How long [`Worker::shutdown`] lets running jobs go on. Default: 10 seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// A worker leaves a job that it cannot run to the others: one whose kind has no route here, or
    /// whose input or checkpoints do not fit the graph. If none has run it after this long, it becomes
    /// a dead letter. The shortest time among a queue's workers counts. Default: 24 hours.
    pub fn leave_for(mut self, time: Duration) -> Self {
        self.leave_for = time;
        self
    }

    /// Starts taking jobs, in tasks on the current runtime.
    pub async fn start(self) -> Result<Worker> {
        let Self { outbox, router, mut queues, schedules, retention, grace, leave_for } = self;
        router.check()?;
        let schedules = schedules.into_iter().collect::<Result<Vec<_>>>()?;
        let mut names = HashSet::new();
        if let Some(twice) = schedules.iter().find(|schedule| !names.insert(schedule.name())) {
            return Err(OutboxError::invalid(format!("two schedules are named {:?}", twice.name())));
        }
        if queues.is_empty() {
            queues.insert(DEFAULT_QUEUE.into(), 100);
        }
        for (name, concurrency) in &queues {
            check_queue(name)?;
            if !(1..=riverqueue::QUEUE_NUM_WORKERS_MAX).contains(concurrency) {
                return Err(OutboxError::invalid(format!(
                    "queue {name:?} needs a concurrency from 1 to 10,000, not {concurrency}"
                )));
            }
        }

        let [pool, rivers_pool] = pools(&outbox.pool);
        let (leaver, stopping) = (Leaver::new(leave_for), CancellationToken::new());
        let fetcher = Fetcher::new(pool.clone(), leaver, &outbox.bells, queues);
        let heartbeat = Heartbeat::start(&pool, true)?;
        let runner = Runner {
            router,
            outbox: outbox.for_steps(&pool),
            scribe: Scribe::start(&pool, outbox.pool.writers().div_ceil(5)),
            completer: Completer::start(&pool, &heartbeat),
            heartbeat,
            quarantine: Quarantine::default(),
            leaver: Some(leaver),
            fetcher: Some(fetcher.clone()),
            stopping: stopping.clone(),
        };
        let mut workers = Workers::new();
        workers.add(runner).map_err(OutboxError::river)?;
        let river = rivers_pool.river().workers(workers).without_job_timeout().maintenance(maintenance());
        let client = fetcher.install(river).build().map_err(OutboxError::river)?;

        let mut chores = JoinSet::new();
        for schedule in schedules {
            schedule.register(&outbox).await?;
            chores.spawn(schedule.follow(outbox.clone()));
        }
        chores.spawn(queue_late_jobs(pool.clone()));
        chores.spawn(clean(outbox.pool, retention));
        let mut river = client.start().map_err(OutboxError::river)?;
        chores.spawn(fetcher.clone().prod(client.clone()));
        chores.spawn(fetcher.restart_stalled(client));
        timeout(PATIENCE, river.wait_ready()).await.map_err(|_| no_answer(PATIENCE))?.map_err(OutboxError::river)?;
        Ok(Worker { stopping: stopping.drop_guard(), river, chores, pools: [pool, rivers_pool], grace })
    }
}

/// A pool for the worker's own statements, and one for River's.
fn pools(users: &Pool) -> [Pool; 2] {
    match users {
        // One connection, so that writers queue for it rather than sleep on the lock.
        Pool::Sqlite(_) => {
            let pool = users.sibling(1);
            [pool.clone(), pool]
        }
        // When River gives up on a silent connection, that keeps its place in the pool. So River gets
        // far more places than it opens connections.
        Pool::Postgres(_) => [users.sibling(users.writers().saturating_sub(RIVERS_SHARE).max(4)), users.sibling(256)],
    }
}

/// Leases replace River's rescuer, which knows no heartbeat, and `clean` replaces its cleaner.
fn maintenance() -> MaintenanceConfig {
    MaintenanceConfig::default()
        .with_scheduler_interval(Duration::from_secs(1))
        .with_rescue_after(NEVER)
        .with_cancelled_job_retention(Retention::Keep)
        .with_completed_job_retention(Retention::Keep)
        .with_discarded_job_retention(Retention::Keep)
}

impl riverqueue::Worker<Args> for Runner {
    type Error = riverqueue::BoxError;

    async fn work(
        &self,
        river: WorkContext,
        job: riverqueue::Job<Args>,
    ) -> std::result::Result<WorkOutcome, Self::Error> {
        // No attempt has this token, so the fence drops whatever River writes, until we sign it.
        river.metadata_set(ENDED_BY, 0)?;
        let riverqueue::Job { args, row, .. } = job;
        let (lease, _slot) = (lease(&row), self.fetcher.as_ref().and_then(|fetcher| fetcher.slot(&row)));
        let first = !row.metadata.contains_key(ENDED_BY);
        let crashes = row.metadata.get(CRASHES).ok().flatten().unwrap_or(0);
        let (id, queue) = (args.uuid, row.queue.clone());
        let is_ending = row.metadata.get::<Option<String>>(ENDING).ok().flatten().flatten().is_some();
        let is_in_the_way = args.limited || args.parent.is_some();
        let claim = Claim { lease, args, attempt: row.attempt.unsigned_abs(), first, crashes, is_ending };
        drop(row);
        let ended = self.attempt(claim, river.cancellation_token()).await;

        // River's batches are fast, but hold one result for each job, so that a late one from an
        // earlier attempt could displace this one. A first attempt has no such rival. They also
        // take 10 ms to gather, which is too long if a caller or another job is waiting.
        // Nor would they tell a parent.
        let may_give_work = is_in_the_way || !matches!(ended.next, Next::Complete);
        if first && !may_give_work && !self.outbox.bells.waiters.has(id) {
            river.metadata_set(OUTCOME, ended.outcome.to_json())?;
            river.metadata_set(ENDED_BY, lease.token)?;
            return Ok(WorkOutcome::Complete);
        }
        if let Err(error) = ended.record().await {
            tracing::warn!(%error, "an attempt's end could not be recorded; its lease will lapse");
        }
        if may_give_work {
            self.outbox.bells.ring(&queue);
        }
        Ok(WorkOutcome::Snooze(Duration::ZERO))
    }
}

/// A running worker. Dropping it stops it as a [`shutdown`](Self::shutdown) with no grace would.
#[must_use = "dropping a worker stops it"]
pub struct Worker {
    stopping: DropGuard,
    river: RunHandle,
    chores: JoinSet<()>,
    pools: [Pool; 2],
    grace: Duration,
}

impl Worker {
    /// Takes no more jobs, and gives running ones their [grace](WorkerOptions::grace). Those that
    /// are still running then go back to their place in the queue, at no cost in attempts.
    ///
    /// It fails if the database has not taken their ends 30 seconds later. Their leases then lapse.
    pub async fn shutdown(mut self) -> Result<()> {
        drop(self.stopping);
        self.chores.shutdown().await;
        let stopped = match timeout(self.grace, self.river.stop()).await {
            Err(_) => timeout(PATIENCE, self.river.stop_and_cancel()).await,
            stopped => stopped,
        };
        join_all(self.pools.iter().map(Pool::close)).await;
        stopped.map_err(|_| no_answer(PATIENCE))?.map_err(OutboxError::river)
    }
}

impl fmt::Debug for WorkerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerOptions")
            .field("router", &self.router)
            .field("queues", &self.queues)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}
