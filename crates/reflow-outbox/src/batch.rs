//! The two writes that busy workers make most, each as one statement for many jobs.

use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::time::Duration;

use serde_json::Value;
use sqlx::Result;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, Sleep, sleep};

use crate::lease::Lease;
use crate::link::Link;
use crate::scribe::{Stored, UPSERT};
use crate::sql::{Pool, Sql, sql};

/// The most orders that share a commit.
const BATCH: usize = 256;
/// A value of more bytes gains nothing from company, and is quicker to bind than to escape.
pub(crate) const SMALL: usize = 32 << 10;
const IS_CLAIM: &str = "id = {int 0} AND {millis attempted_at} = {int 1}";

/// Keeps a connection while orders follow each other closely, since the pool pings it on the way out and in.
pub(crate) struct Desk {
    pub pool: Pool,
    kept: tokio::sync::Mutex<Option<(Link, Instant)>>,
    /// Putting off a timer is cheap, where a new one wakes the runtime's driver.
    lull: Pin<Box<Sleep>>,
}

impl Desk {
    const LULL: Duration = Duration::from_millis(5);
    /// Then anyone who waits for the pool has a turn.
    const LONGEST: Duration = Duration::from_millis(100);

    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool, kept: None.into(), lull: Box::pin(sleep(Duration::ZERO)) }
    }

    /// The orders that are waiting, once there are any. `None` when no more can come.
    pub(crate) async fn next<T>(&mut self, orders: &mut UnboundedReceiver<T>) -> Option<Vec<T>> {
        let (kept, mut batch) = (self.kept.get_mut(), Vec::new());
        kept.take_if(|(link, since)| matches!(link, Link::Sqlite(_)) || since.elapsed() > Self::LONGEST);
        if kept.is_some() {
            self.lull.as_mut().reset(Instant::now() + Self::LULL);
            tokio::select! {
                biased;
                _ = orders.recv_many(&mut batch, BATCH) => {}
                () = &mut self.lull => *kept = None,
            }
        }
        if batch.is_empty() {
            orders.recv_many(&mut batch, BATCH).await;
        }
        (!batch.is_empty()).then_some(batch)
    }

    /// Before anything else is asked of the pool, which may have no other connection.
    pub(crate) fn clear(&mut self) {
        *self.kept.get_mut() = None;
    }

    /// Stores entries, in order, and returns the jobs whose leases held. No job may come with two leases.
    pub(crate) async fn save(&self, entries: &[(Lease, &Stored)]) -> Result<HashSet<i64>> {
        // A statement cannot write the same row twice.
        let latest: HashMap<_, _> = entries.iter().map(|entry| ((entry.0.job, &entry.1.slot), entry)).collect();
        let mut latest = Vec::from_iter(latest);
        latest.sort_unstable_by_key(|(place, _)| *place);
        let rows = latest.iter().map(|(_, (lease, Stored { slot, turn, signal, json }))| {
            (lease.job, lease.token, slot, turn, json, signal)
        });
        let save = sql(format!(
            "INSERT INTO reflow_checkpoint (job, slot, turn, saved_at, entry, signal)
             SELECT {{int 0}}, r ->> 2, {{int 3}}, {{now}}, r ->> 4, r ->> 5 FROM {{rows $1}}
             WHERE EXISTS (SELECT 1 FROM river_job {{by_lease}} WHERE {IS_CLAIM} AND {{is running}} {{for_share}}) {UPSERT} RETURNING job"
        ));
        self.run(save.rows(rows)).await
    }

    /// Completes the jobs whose leases hold, each with a patch for its metadata.
    pub(crate) async fn complete(&self, ends: &[(Lease, &Value)]) -> Result<HashSet<i64>> {
        // The list of ids and the cast keep both databases to the primary key.
        let complete = sql(format!(
            "UPDATE river_job SET state = 'completed', finalized_at = {{timestamp}}, metadata = {{patch metadata r->2}}
             FROM {{rows $1}} WHERE id {{one_of}} SELECT {{int 0}} FROM {{rows $1}})) 
                AND {IS_CLAIM} AND CAST(state AS TEXT) = 'running' RETURNING id"
        ));
        self.run(complete.rows(ends.iter().map(|(lease, patch)| (lease.job, lease.token, patch)))).await
    }

    async fn run(&self, statement: Sql<'_>) -> Result<HashSet<i64>> {
        let mut kept = self.kept.lock().await;
        let (mut link, since) = match kept.take() {
            Some(kept) => kept,
            None => (self.pool.link().await?, Instant::now()),
        };
        let jobs = statement.all(&mut link).await?;
        *kept = Some((link, since));
        Ok(jobs.into_iter().map(|(job,)| job).collect())
    }
}
