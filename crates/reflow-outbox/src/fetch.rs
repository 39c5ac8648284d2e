//! How a worker takes jobs from its queues.
//!
//! River's own statement has no time limit, and would hand a worker the very job that it has just
//! left to others. So River runs ours. The seam for that is outside River's stable API: it holds for
//! the one version that we pin, and no other file uses it.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use riverqueue::__private::{
    ClaimedJob, ClientBuilderExt, Pilot, PilotError, PilotProducer, ProducerClaimContext, ProducerClaimNext,
    ProducerStartContext, SQLITE_JOB_COLUMNS, claimed_postgres_job, claimed_sqlite_job, postgres_job_projection,
};
use riverqueue::{Client, ClientBuilder, JobRow, QUEUE_NUM_WORKERS_MAX, QueueConfig};
use sqlx::FromRow;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::bells::{Bell, Bells, lock};
use crate::codec::millis;
use crate::lease::{Lease, Leaver};
use crate::link::SILENCE;
use crate::pool::Pool;
use crate::turns::Turn;

pub(crate) const POLL: Duration = Duration::from_millis(250);
/// River asks for jobs several times for each bell, and rests after every fetch. So for this long after a bell
/// that has been answered, a fetch stays for the next one before it looks.
const LINGER: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(crate) struct Fetcher {
    pool: Pool,
    me: Leaver,
    columns: Arc<str>,
    queues: Arc<[Queue]>,
}

struct Queue {
    name: String,
    config: QueueConfig,
    concurrency: usize,
    /// The attempts that have a slot. River would count those that ended while it rested.
    busy: Mutex<HashSet<Lease>>,
    /// Whether the latest fetch ran out of slots.
    is_full: AtomicBool,
    /// Seconds since River last asked for jobs.
    quiet: AtomicI32,
    bell: Bell,
    /// The latest bell after which a look has left no job behind.
    answered: Mutex<Option<Instant>>,
    /// When to look again, if sooner than the poll.
    alarm: watch::Sender<Option<Instant>>,
    /// The key whose turn it is.
    next: Mutex<String>,
}

/// Free once it is dropped.
pub(crate) struct Slot<'a> {
    queue: &'a Queue,
    lease: Lease,
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        lock(&self.queue.busy).remove(&self.lease);
    }
}

impl Fetcher {
    pub(crate) fn new(
        pool: Pool,
        me: Leaver,
        bells: &Bells,
        queues: impl IntoIterator<Item = (String, usize)>,
    ) -> Self {
        let queue = |(name, concurrency): (String, usize)| {
            // With slots that we never fill, River keeps asking, and so shows that it is alive.
            let config = QueueConfig::new((2 * concurrency + 1).min(QUEUE_NUM_WORKERS_MAX));
            let (bell, config) = (bells.bell(&name), config.with_fetch_poll_interval(POLL));
            let (busy, is_full, quiet, answered, alarm, next) = Default::default();
            Queue { name, config, concurrency, busy, is_full, quiet, bell, answered, alarm, next }
        };
        let columns = match pool {
            Pool::Sqlite(_) => SQLITE_JOB_COLUMNS.into(),
            Pool::Postgres(_) => postgres_job_projection("river_job") + ", FALSE AS unique_skipped_as_duplicate",
        };
        Self { pool, me, columns: columns.into(), queues: queues.into_iter().map(queue).collect() }
    }

    pub(crate) fn install(&self, river: ClientBuilder) -> ClientBuilder {
        let river = river.pilot(self.clone());
        self.queues.iter().fold(river, |river, queue| river.queue(&queue.name, queue.config.clone()))
    }

    fn queue(&self, name: &str) -> Option<&Queue> {
        self.queues.iter().find(|queue| queue.name == name)
    }

    /// The slot of a job that was claimed.
    pub(crate) fn slot(&self, job: &JobRow) -> Option<Slot<'_>> {
        Some(Slot { queue: self.queue(&job.queue)?, lease: lease(job) })
    }

    /// Between fetches River may read a queue's settings, with no time limit. Only stopping the queue
    /// ends that wait.
    pub(crate) async fn restart_stalled(self, river: Client) {
        let watch = async |Queue { name, config, quiet, .. }: &Queue| {
            loop {
                // Counting, since a clock would also run while the process is frozen.
                tokio::time::sleep(Duration::from_secs(1)).await;
                if i64::from(quiet.fetch_add(1, Relaxed)) > millis(SILENCE) / 1000 {
                    tracing::warn!(queue = name, "restarting a queue that has stalled");
                    let _ = river.local_queues().remove(name).await;
                    quiet.store(0, Relaxed);
                    if let Err(error) = river.local_queues().add(name, config.clone()) {
                        tracing::warn!(%error, queue = name, "a queue could not be restarted");
                    }
                }
            }
        };
        futures::future::join_all(self.queues.iter().map(watch)).await;
    }

    /// Has River ask for jobs at each bell and alarm. It does so whenever a queue's settings change.
    pub(crate) async fn prod(self, river: Client) {
        let prod = async |queue: &Queue| {
            let (mut bell, mut alarm) = (queue.bell.clone(), queue.alarm.subscribe());
            let (mut due, mut prods) = (None, 0);
            loop {
                tokio::select! {
                    Ok(()) = bell.changed() => {}
                    () = async { sleep_until(due.unwrap_or_else(Instant::now)).await }, if due.is_some() => due = None,
                    _ = alarm.changed() => {
                        due = *alarm.borrow_and_update();
                        if due.take_if(|due| *due <= Instant::now()).is_none() {
                            continue;
                        }
                    }
                }
                prods = (prods + 1) % 1_000_000;
                let changed = queue.config.clone().with_fetch_poll_interval(POLL + Duration::from_nanos(prods));
                // It fails while the queue is restarted, which also fetches.
                let _ = river.local_queues().update(&queue.name, changed);
            }
        };
        futures::future::join_all(self.queues.iter().map(prod)).await;
    }

    async fn fetch(&self, queue: &Queue, asked: &ProducerClaimContext<'_>) -> sqlx::Result<Vec<Claimed>> {
        let (mut bell, answered) = (queue.bell.clone(), lock(&queue.answered).take());
        let rung = *bell.borrow_and_update();
        if let Some(rung) = rung.filter(|rung| Some(*rung) == answered && rung.elapsed() < LINGER) {
            let _ = timeout_at(rung + LINGER, bell.changed()).await;
        }
        let slots = queue.concurrency.saturating_sub(lock(&queue.busy).len()).min(asked.limit.saturating_sub(1));
        queue.is_full.store(slots == 0, Relaxed);
        if slots == 0 {
            return Ok(Vec::new());
        }
        let Some(link) = asked.claim_stop.run_until_cancelled(self.pool.link()).await else { return Ok(Vec::new()) };
        let turn = Turn { queue: asked.queue, me: self.me, client: asked.client_id, columns: &self.columns, slots };
        let (rung, mut next) = (*bell.borrow(), lock(&queue.next).clone());
        let taken = turn.take(&mut link?, &mut next).await?;
        *lock(&queue.next) = next;
        lock(&queue.busy).extend(taken.jobs.iter().filter_map(Claimed::lease));
        queue.is_full.store(taken.jobs.len() == slots, Relaxed);
        *lock(&queue.answered) = rung.filter(|_| taken.jobs.len() < slots && taken.again_in.is_none());
        if let Some(delay) = taken.again_in.filter(|delay| *delay < 2 * POLL) {
            queue.alarm.send_replace(Some(Instant::now() + delay));
        }
        Ok(taken.jobs)
    }
}

#[async_trait]
impl Pilot for Fetcher {
    async fn start_producer(&self, _: ProducerStartContext) -> Result<Option<Box<dyn PilotProducer>>, PilotError> {
        Ok(Some(Box::new(self.clone())))
    }
}

#[async_trait]
impl PilotProducer for Fetcher {
    fn intercepts_claim(&self) -> bool {
        true
    }

    fn job_finished(&self, job: &JobRow) {
        // The slot is still taken if River could not start the attempt.
        let Some(queue) = self.slot(job).map(|slot| slot.queue) else { return };
        // River does not ask again for the sake of jobs that ended during a fetch.
        if queue.is_full.swap(false, Relaxed) {
            queue.alarm.send_replace(Some(Instant::now()));
        }
    }

    async fn claim(
        &self,
        asked: ProducerClaimContext<'_>,
        _: ProducerClaimNext<'_>,
    ) -> Result<Vec<ClaimedJob>, PilotError> {
        let queue = self.queue(asked.queue).ok_or("not a queue of this worker")?;
        // A fetch has limits of its own.
        queue.quiet.store(i32::MIN, Relaxed);
        let claimed = self.fetch(queue, &asked).await;
        queue.quiet.store(0, Relaxed);
        Ok(claimed?.into_iter().map(|Claimed(job)| job).collect())
    }
}

pub(crate) struct Claimed(ClaimedJob);

impl Claimed {
    pub(crate) fn lease(&self) -> Option<Lease> {
        self.0.job().map(lease)
    }
}

pub(crate) fn lease(job: &JobRow) -> Lease {
    Lease { job: job.id, token: job.attempted_at.unwrap_or_default().as_millisecond() }
}

impl FromRow<'_, SqliteRow> for Claimed {
    fn from_row(row: &SqliteRow) -> sqlx::Result<Self> {
        Ok(Self(claimed_sqlite_job(row)))
    }
}

impl FromRow<'_, PgRow> for Claimed {
    fn from_row(row: &PgRow) -> sqlx::Result<Self> {
        Ok(Self(claimed_postgres_job(row)))
    }
}
