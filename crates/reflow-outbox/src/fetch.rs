//! How a worker takes jobs from its queues.
//!
//! River's own statement has no time limit, and would hand a worker the very job that it has just
//! left to others. So River runs ours. The seam for that is outside River's stable API: it holds for
//! the one version that we pin, and no other file uses it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use riverqueue::__private::{
    ClaimedJob, ClientBuilderExt, Pilot, PilotError, PilotProducer, ProducerClaimContext, ProducerClaimNext,
    ProducerStartContext, SQLITE_JOB_COLUMNS, claimed_postgres_job, claimed_sqlite_job, postgres_job_projection,
};
use riverqueue::{Client, ClientBuilder, QUEUE_NUM_WORKERS_MAX, QueueConfig};
use sqlx::FromRow;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;

use crate::codec::millis;
use crate::lease::{Leaver, OVERDUE};
use crate::link::SILENCE;
use crate::sql::{Pool, sql};

pub(crate) const POLL: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) struct Fetcher {
    pool: Pool,
    me: Leaver,
    queues: Arc<[Queue]>,
}

struct Queue {
    name: String,
    config: QueueConfig,
    /// Seconds since River last asked for jobs.
    quiet: AtomicI32,
}

impl Fetcher {
    pub(crate) fn new(pool: Pool, me: Leaver, queues: impl IntoIterator<Item = (String, usize)>) -> Self {
        let queue = |(name, concurrency): (String, usize)| {
            // With a slot that we never fill, River keeps asking, and so shows that it is alive.
            let config = QueueConfig::new((concurrency + 1).min(QUEUE_NUM_WORKERS_MAX));
            Queue { name, config: config.with_fetch_poll_interval(POLL), quiet: AtomicI32::new(0) }
        };
        Self { pool, me, queues: queues.into_iter().map(queue).collect() }
    }

    pub(crate) fn install(&self, river: ClientBuilder) -> ClientBuilder {
        let river = river.pilot(self.clone());
        self.queues.iter().fold(river, |river, queue| river.queue(&queue.name, queue.config.clone()))
    }

    /// Between fetches River may read a queue's settings, with no time limit. Only stopping the queue
    /// ends that wait.
    pub(crate) async fn restart_stalled(self, river: Client) {
        let watch = async |Queue { name, config, quiet }: &Queue| {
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

    async fn fetch(&self, asked: &ProducerClaimContext<'_>) -> sqlx::Result<Vec<Claimed>> {
        let limit = asked.limit.saturating_sub(1) as i64;
        if limit == 0 {
            return Ok(Vec::new());
        }
        let Some(link) = asked.claim_stop.run_until_cancelled(self.pool.link()).await else { return Ok(Vec::new()) };
        let columns = match self.pool {
            Pool::Sqlite(_) => SQLITE_JOB_COLUMNS.into(),
            Pool::Postgres(_) => postgres_job_projection("river_job") + ", FALSE AS unique_skipped_as_duplicate",
        };
        // Postgres expects nearly every row to pass a NOT LIKE, and so keeps to River's index.
        let claim = sql(format!(
            "WITH due AS (
                SELECT id FROM river_job WHERE state = 'available' AND queue = $2 AND scheduled_at <= {{timestamp}}
                    AND (coalesce(metadata ->> 'left_by', '') NOT LIKE $3 OR {OVERDUE})
                ORDER BY priority, scheduled_at, id LIMIT $4 {{for_update}} {{or_skip}}
             )
             UPDATE river_job
             SET state = 'running', attempt = attempt + 1, attempted_at = {{timestamp}}, attempted_by = {{list $5}}
             WHERE id {{among due}} RETURNING {columns}"
        ));
        let claim = claim.int(millis(self.me.patience)).text(asked.queue).text(format!("%{}%", self.me.mark()));
        claim.int(limit).text(asked.client_id).all(&mut link?).await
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

    async fn claim(
        &self,
        asked: ProducerClaimContext<'_>,
        _: ProducerClaimNext<'_>,
    ) -> Result<Vec<ClaimedJob>, PilotError> {
        let queue = self.queues.iter().find(|queue| queue.name == asked.queue).ok_or("not a queue of this worker")?;
        // A fetch has limits of its own.
        queue.quiet.store(i32::MIN, Relaxed);
        let claimed = self.fetch(&asked).await;
        queue.quiet.store(0, Relaxed);
        Ok(claimed?.into_iter().map(|Claimed(job)| job).collect())
    }
}

struct Claimed(ClaimedJob);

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
