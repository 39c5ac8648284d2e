//! Limits by key, across all workers.
//!
//! They are checked when a job is claimed, by whoever holds the key's lock. Concurrency is the number of
//! the key's rows that are running, so no way of ending an attempt can leak a place. For a rate, starts
//! are numbered in `reflow_start`: with a limit of `n`, a start waits until the one `n` before it has aged.

use std::time::Duration;

use serde_json::json;
use sqlx::Result;

use crate::codec::{check_name, duration, millis};
use crate::error::OutboxError;
use crate::pool::{Pool, Tx};
use crate::sql::sql;

/// The number of the latest start under the key of `job`.
const LATEST: &str = "coalesce((SELECT max(serial) FROM reflow_start WHERE limit_key = job.limit_key), 0)";

/// What a job was given.
#[derive(Clone, Debug, Default)]
pub(crate) struct Limits {
    pub concurrency: Option<(String, u32)>,
    pub rate: Option<(String, u32, Duration)>,
}

impl Limits {
    pub(crate) fn key(&self) -> Option<&str> {
        self.concurrency.as_ref().map(|(key, _)| &**key).or(self.rate.as_ref().map(|(key, ..)| &**key))
    }

    pub(crate) fn check(&self) -> Result<(), OutboxError> {
        let Some(key) = self.key() else { return Ok(()) };
        check_name("a limit", key)?;
        let fault = match (&self.concurrency, &self.rate) {
            (Some((_, 0)), _) => "a job's concurrency must be at least 1".into(),
            (_, Some((_, starts, period))) if *starts == 0 || millis(*period) == 0 => {
                "a job's rate must be at least 1 start, in a period of at least 1 ms".into()
            }
            (_, Some((other, ..))) if other != key => {
                format!("a job's concurrency and rate must have the same key, not {key:?} and {other:?}")
            }
            _ => return Ok(()),
        };
        Err(OutboxError::Invalid(fault))
    }
}

/// SQL for the milliseconds until the row `job` may start, as the `place`-th of its key to start now.
/// It is 0 or less if it may, and NULL if it has to wait for other jobs.
pub(crate) fn delay(place: &str) -> String {
    format!(
        "CASE WHEN job.starts < {place} OR job.at_once < {place} + (SELECT count(*) FROM river_job {{by reflow_busy}}
            WHERE {{is running}} AND limit_key <> '' AND limit_key = job.limit_key) THEN NULL
         ELSE coalesce((SELECT counts_until - {{began}} FROM reflow_start
            WHERE limit_key = job.limit_key AND serial = {LATEST} + {place} - job.starts), 0) END"
    )
}

/// Returns those of the keys that are now this transaction's. Waiting for the others would let one frozen
/// process hold up every worker.
pub(crate) async fn lock(tx: &mut Tx<'_>, keys: Vec<String>) -> Result<Vec<String>> {
    let Tx::Postgres(_) = tx else { return Ok(keys) };
    let lock = sql("SELECT r ->> 0 FROM {rows $1}
         WHERE pg_try_advisory_xact_lock(hashtextextended(concat('reflow.', current_schema(), '.', r ->> 0), 0))");
    Ok(lock.rows(keys.iter().map(|key| json!([key]))).all(tx).await?.into_iter().map(|(key,)| key).collect())
}

/// Counts these jobs against their rates.
pub(crate) async fn count_starts(tx: &mut Tx<'_>, jobs: impl IntoIterator<Item = i64>) -> Result<()> {
    let count = sql(format!(
        "INSERT INTO reflow_start (limit_key, serial, counts_until)
         SELECT limit_key, {LATEST} + row_number() OVER (PARTITION BY limit_key ORDER BY id), {{now}} + period_ms
         FROM river_job AS job WHERE id {{in $1}} AND starts IS NOT NULL"
    ));
    count.ints(jobs).execute(tx).await.map(drop)
}

/// Counts the start of one job, or returns how long to wait before asking again.
pub(crate) async fn admit(tx: &mut Tx<'_>, job: i64) -> Result<Option<Duration>> {
    const SOON: Duration = Duration::from_millis(50);
    let key = sql("SELECT limit_key FROM river_job WHERE id = $1 AND limit_key <> ''").int(job);
    let Some((key,)) = key.first(&mut *tx).await? else { return Ok(None) };
    if lock(tx, vec![key]).await?.is_empty() {
        return Ok(Some(SOON));
    }
    let delay = sql(format!("SELECT {} FROM river_job AS job WHERE id = $1", delay("1"))).int(job);
    match delay.first(&mut *tx).await? {
        Some((Some(..=0_i64),)) => count_starts(tx, [job]).await.map(|()| None),
        Some((Some(delay),)) => Ok(Some(duration(delay).min(20 * SOON))),
        _ => Ok(Some(SOON)),
    }
}

pub(crate) async fn forget_old_starts(pool: &Pool) -> Result<()> {
    // Reading first keeps SQLite's write lock free.
    const OLD: &str = "FROM reflow_start WHERE counts_until < {now} - 1000";
    if sql(format!("SELECT serial {OLD} LIMIT 1")).first::<(i64,)>(pool).await?.is_some() {
        sql(format!("DELETE {OLD}")).execute(pool).await?;
    }
    Ok(())
}
