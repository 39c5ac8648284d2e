//! Cancelling, sending again, and deleting.

use std::fmt;
use std::time::Duration;

use reflow_core::Envelope;
use serde_json::json;

use crate::codec::{Payload, millis, now};
use crate::error::{OutboxError, Result};
use crate::job::{JobId, Status};
use crate::kind::{Kind, check_queue};
use crate::lease::{CRASHES, LEFT_AT, LEFT_BY, announce, reclaim};
use crate::link::bounded;
use crate::outbox::Outbox;
use crate::pool::{Pool, Tx};
use crate::query::Glance;
use crate::sql::sql;
use crate::undone::forget_undone;
use crate::{ending, ties};

/// What [`Outbox::resend_with`] changes. By default, nothing.
#[derive(Default)]
#[must_use]
pub struct Resend {
    input: Option<(&'static str, Result<String>)>,
    queue: Option<String>,
    from_scratch: bool,
}

impl Resend {
    /// Replaces the input, with its hints and tags. A finished step is not run again: if its own input
    /// changes with it, the job dies and names the step.
    pub fn input<I: Payload, O>(mut self, kind: Kind<I, O>, input: impl Into<Envelope<I>>) -> Self {
        self.input = Some((kind.name(), kind.encode(input.into())));
        self
    }

    /// Moves the job to another queue.
    pub fn queue(mut self, queue: impl Into<String>) -> Self {
        self.queue = Some(queue.into());
        self
    }

    /// Drops the job's checkpoints and unread signals, so that every step runs again, and cancels its children.
    pub fn from_scratch(mut self) -> Self {
        self.from_scratch = true;
        self
    }
}

impl fmt::Debug for Resend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resend")
            .field("queue", &self.queue)
            .field("from_scratch", &self.from_scratch)
            .finish_non_exhaustive()
    }
}

impl Outbox {
    /// Cancels a job. A running one stops at its next `.await`, unless it completes first.
    /// Its children are cancelled and its steps [undone](crate::Durable::undo). Cancelling twice is harmless.
    pub async fn cancel(&self, id: JobId) -> Result<()> {
        let mut link = self.pool.link().await?;
        let mut tx = link.begin().await?;
        let glance @ Glance { job, status, is_tied, .. } = Glance::lock(id, &mut tx).await?;
        if status == Status::Undoing {
            return Ok(());
        }
        if ending::begin(&mut tx, &glance).await? {
            let children = ties::open_children(&mut tx, job).await?;
            tx.commit().await?;
            drop(link);
            // Its next attempt does this too, but may be long in coming.
            return self.cancel_each(children).await;
        }
        let cancel = self.river.jobs().cancel(job);
        let row = match &mut tx {
            Tx::Sqlite(tx) => cancel.tx(tx).await,
            Tx::Postgres(tx) => bounded(cancel.tx(tx).into_future()).await?,
        };
        let state = row.map_err(OutboxError::river)?.state;
        if is_tied && !status.is_finished() && state == riverqueue::JobState::Cancelled {
            ties::report(&mut tx, &[job], "cancelled").await?;
        }
        tx.commit().await?;
        self.bells.waiters.wake(id);
        let status = match state {
            riverqueue::JobState::Completed => Status::Completed,
            riverqueue::JobState::Discarded => Status::Dead,
            _ => return Ok(()),
        };
        Err(OutboxError::WrongStatus { id, status, action: "be cancelled" })
    }

    /// Puts a job back in its queue, due now, with all of its attempts and its checkpoints.
    ///
    /// It refuses a completed job and a running one. To tell whether a job that looks running still
    /// has a process, it waits for the next heartbeat, or for the lease to lapse.
    #[doc(alias = "retry", alias = "resume")]
    pub async fn resend(&self, id: JobId) -> Result<()> {
        self.resend_with(id, Resend::default()).await
    }

    /// As [`resend`](Self::resend), with changes.
    pub async fn resend_with(&self, id: JobId, changes: Resend) -> Result<()> {
        self.reclaim_if_dead(id).await?;
        let mut link = self.pool.link().await?;
        let mut tx = link.begin().await?;
        let Glance { job, status, kind, queue, is_tied, .. } = Glance::lock(id, &mut tx).await?;
        let queue = changes.queue.unwrap_or(queue);
        check_queue(&queue)?;
        let args = match changes.input {
            Some((given, _)) if given != kind => {
                return Err(OutboxError::invalid(format!("job {id} is of kind {kind:?}, not {given:?}")));
            }
            Some((_, input)) => json!({ "input": input? }),
            None => json!({}),
        };
        let resent = sql("UPDATE river_job SET state = 'available', attempt = 0, queue = $2, args = {patch args $3},
                finalized_at = NULL, scheduled_at = {timestamp}, metadata = {without metadata 'cancel_attempted_at'}
             WHERE id = $1 AND state NOT IN ('running', 'completed')");
        if status == Status::Undoing || !resent.int(job).text(&*queue).text(args.to_string()).execute(&mut tx).await? {
            return Err(OutboxError::WrongStatus { id, status, action: "be sent again" });
        }
        if is_tied {
            forget_undone(&mut tx, id, job).await?;
            ties::reopen(&mut tx, job).await?;
        }
        let afresh = json!({ CRASHES: null, LEFT_AT: null, LEFT_BY: null }).to_string();
        sql("UPDATE river_job SET metadata = {patch metadata $2} WHERE id = $1")
            .int(job)
            .text(afresh)
            .execute(&mut tx)
            .await?;
        if changes.from_scratch {
            sql("DELETE FROM reflow_checkpoint WHERE job = $1").int(job).execute(&mut tx).await?;
            sql("DELETE FROM reflow_signal WHERE job = $1").int(job).execute(&mut tx).await?;
        }
        let forgotten =
            if is_tied && changes.from_scratch { ties::open_children(&mut tx, job).await? } else { Vec::new() };
        announce((&mut tx).into(), &queue).await?;
        tx.commit().await?;
        drop(link);
        self.cancel_each(forgotten).await
    }

    /// Deletes a job that is not running, with its checkpoints and signals. One that has not ended, and
    /// has children running or steps to undo, must be cancelled first.
    pub async fn delete(&self, id: JobId) -> Result<()> {
        let Glance { job, is_tied, .. } = self.reclaim_if_dead(id).await?;
        let delete = sql("DELETE FROM river_job WHERE id = $1 AND state <> 'running'").int(job);
        if is_tied {
            self.delete_tied(id).await?;
        } else if !delete.execute(&self.pool).await? {
            let status = Glance::read(id, &self.pool).await?.status;
            return Err(OutboxError::WrongStatus { id, status, action: "be deleted" });
        }
        self.bells.waiters.wake(id);
        Ok(())
    }

    /// Returns once the job is not running, or its process has shown life.
    pub(crate) async fn reclaim_if_dead(&self, id: JobId) -> Result<Glance> {
        let first = Glance::read(id, &self.pool).await?;
        if !first.held {
            return Ok(first);
        }
        loop {
            reclaim(&self.pool, first.job).await?;
            let glance = Glance::read(id, &self.pool).await?;
            if !glance.held || glance.pulse != first.pulse {
                return Ok(glance);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}

/// Removes completed and cancelled jobs. River's cleaner could not spare those marked `keep`.
pub(crate) async fn remove_expired(pool: &Pool, retention: Duration) -> Result<()> {
    const EXPIRED: &str = "state IN ('completed', 'cancelled') AND finalized_at < {timestamp_of $1}";
    // A parent that is sent again needs its children.
    const ORPHAN: &str = "NOT EXISTS (SELECT 1 FROM reflow_child WHERE child = uuid)";
    let horizon = now() - millis(retention);
    loop {
        // Reading first keeps SQLite's write lock free during the search.
        let select = format!(
            "SELECT id FROM river_job JOIN reflow_job ON job = id WHERE {EXPIRED} AND NOT keep AND {ORPHAN} LIMIT 1000"
        );
        let expired: Vec<(i64,)> = sql(select).int(horizon).all(pool).await?;
        if expired.is_empty() {
            return Ok(());
        }
        let delete = sql(format!("DELETE FROM river_job WHERE {EXPIRED} AND id {{in $2}}"));
        delete.int(horizon).ints(expired.into_iter().map(|(job,)| job)).execute(pool).await?;
    }
}
