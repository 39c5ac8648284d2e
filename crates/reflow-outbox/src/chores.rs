//! What each worker does beside its jobs, for as long as it runs.

use std::time::Duration;

use tokio::time::sleep;

use crate::admin::remove_expired;
use crate::fetch::POLL;
use crate::limits::forget_old_starts;
use crate::pool::Pool;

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
