//! What each worker does beside its jobs, for as long as it runs.

use std::time::Duration;

use tokio::time::sleep;

use crate::admin::remove_expired;
use crate::codec::{millis, now};
use crate::fetch::POLL;
use crate::limits::forget_old_starts;
use crate::pool::Pool;
use crate::sql::sql;

/// How long River has to queue a job that has become due.
const LATE: Duration = Duration::from_secs(5);

pub(crate) async fn clean(pool: Pool, retention: Duration) {
    loop {
        if let Err(error) = remove_expired(&pool, retention).await {
            tracing::warn!(%error, "finished jobs could not be removed");
        }
        if let Err(error) = forget_old_starts(&pool).await {
            tracing::warn!(%error, "the starts that rates no longer count could not be removed");
        }
        sleep(retention.clamp(POLL, Duration::from_secs(60))).await;
    }
}

/// Stands in for River's scheduler. That runs on one worker, and waits for ever if its connection falls silent as
/// it begins a transaction. Then no delay, back-off or sleep would end on any worker.
pub(crate) async fn queue_late_jobs(pool: Pool) {
    loop {
        sleep(LATE).await;
        let queue = sql("UPDATE river_job SET state = 'available' WHERE id {one_of} SELECT id FROM river_job
             WHERE state IN ('retryable', 'scheduled') AND scheduled_at < {timestamp_of $1}
             LIMIT 10000 {for_update} {or_skip}))");
        if let Err(error) = queue.int(now() - millis(LATE)).execute(&pool).await {
            tracing::warn!(%error, "jobs that are due could not be queued");
        }
    }
}
