//! The rows that tie a job to those that it has started, and how the end of one wakes it.
//!
//! A child's end is copied to its row in the transaction that ends it, under the lock of its parent,
//! which a parent also holds when it pauses. So no end is missed. A child is locked before its
//! parent, never after: a parent's children are cancelled in transactions of their own.

use std::collections::HashSet;

use futures::future::BoxFuture;

use crate::codec::now;
use crate::error::{OutboxError, Result};
use crate::job::{JobId, Status};
use crate::kind::CheckedJob;
use crate::lease::{Outcome, announce};
use crate::outbox::Outbox;
use crate::query::Glance;
use crate::sql::{On, Tx, sql};
use crate::undo::Effect;

/// Whether the job in `river_job` has children or undos, or is a child.
pub(crate) const TIED: &str = "(EXISTS (SELECT 1 FROM reflow_undo u WHERE u.job = river_job.id)
    OR EXISTS (SELECT 1 FROM reflow_child WHERE parent = river_job.id)
    OR EXISTS (SELECT 1 FROM reflow_child JOIN reflow_job own ON child = own.uuid WHERE own.job = river_job.id))";
/// On a job that waits for children: for how many milliseconds the end of one may wait for the others.
pub(crate) const LINGER: &str = "linger";

/// A job to start.
pub(crate) struct Tie {
    pub ticket: String,
    pub slot: String,
    pub path: String,
    pub undo: &'static str,
    pub job: CheckedJob,
}

impl Outbox {
    pub(crate) async fn start_tied(&self, tx: &mut Tx<'_>, parent: i64, ties: &[Tie]) -> Result<()> {
        let mut jobs = Vec::from_iter(ties.iter().map(|tie| tie.job.clone()));
        jobs.iter_mut().for_each(|job| job.args.is_child = true);
        let ids = self.insert((&mut *tx).into(), jobs).await?;
        for (Tie { ticket, slot, path, undo, .. }, id) in ties.iter().zip(ids) {
            let insert = sql(
                "INSERT INTO reflow_child (parent, ticket, child, slot, path, undo) VALUES ($1, $2, $3, $4, $5, $6)",
            );
            let insert = insert.int(parent).text(&**ticket).text(id.to_string()).text(&**slot);
            insert.text(&**path).text(*undo).execute(&mut *tx).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_tied(&self, id: JobId) -> Result<()> {
        let mut link = self.pool.link().await?;
        let mut tx = link.begin().await?;
        let glance @ Glance { job, status, held, .. } = Glance::lock(id, &mut tx).await?;
        if held || status == Status::Undoing {
            return Err(OutboxError::WrongStatus { id, status, action: "be deleted" });
        }
        if glance.has_loose_ends(&mut tx).await? {
            let action = "be deleted before it is cancelled: it has children running, or steps to undo";
            return Err(OutboxError::WrongStatus { id, status, action });
        }
        report(&mut tx, job, "deleted").await?;
        sql("DELETE FROM river_job WHERE id = $1").int(job).execute(&mut tx).await?;
        Ok(tx.commit().await?)
    }

    pub(crate) async fn cancel_children(&self, parent: i64) -> Result<()> {
        self.cancel_each(open_children(&self.pool, parent).await?).await
    }

    /// Boxed, since a cancel goes on to the child's own children.
    pub(crate) fn cancel_each(&self, children: Vec<(String,)>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            for (child,) in children {
                match self.cancel(child.parse()?).await {
                    Err(OutboxError::NotFound(_) | OutboxError::WrongStatus { .. }) => {}
                    cancelled => cancelled?,
                }
            }
            Ok(())
        })
    }
}

/// Those that have not ended, without the jobs that undo its steps.
pub(crate) async fn open_children(on: impl Into<On<'_>>, parent: i64) -> Result<Vec<(String,)>> {
    let open = sql("SELECT child FROM reflow_child WHERE parent = $1 AND status = '' AND slot <> ''");
    Ok(open.int(parent).all(on).await?)
}

/// Tells the parent of a locked job, if it has one, that the job has ended with this status. Once
/// it has completed, its parent hears no more.
pub(crate) async fn report(tx: &mut Tx<'_>, job: i64, status: &str) -> sqlx::Result<()> {
    let tie = sql("SELECT parent, ticket, slot, path, undo FROM reflow_child JOIN reflow_job ON child = uuid
         WHERE job = $1 AND status <> 'completed'");
    let tie: Option<(i64, String, String, String, String)> = tie.int(job).first(&mut *tx).await?;
    let Some((parent, ticket, slot, path, undo)) = tie else { return Ok(()) };
    let lock = sql(format!(
        "SELECT queue, CAST(metadata ->> '{LINGER}' AS BIGINT) FROM river_job WHERE id = $1 {{for_update}}"
    ));
    let Some((queue, linger)) = lock.int(parent).first::<(String, Option<i64>)>(&mut *tx).await? else { return Ok(()) };

    let end = sql(
        "UPDATE reflow_child SET status = $3, outcome = (SELECT metadata ->> 'outcome' FROM river_job WHERE id = $4)
         WHERE parent = $1 AND ticket = $2",
    );
    end.int(parent).text(&*ticket).text(status).int(job).execute(&mut *tx).await?;
    if status == "completed" && !undo.is_empty() {
        let outcome = sql("SELECT outcome FROM reflow_child WHERE parent = $1 AND ticket = $2");
        let (outcome,): (String,) = outcome.int(parent).text(&*ticket).first(&mut *tx).await?.unwrap_or_default();
        let outcome: Outcome = serde_json::from_str(&outcome).map_err(std::io::Error::from)?;
        let output = outcome.envelope.map(|output| output.get().to_owned()).unwrap_or_default();
        Effect { job: parent, key: ticket, slot, path }.note("child".into(), &undo, output).execute(&mut *tx).await?;
    }

    let Some(linger) = linger else { return Ok(()) };
    // The first failure most likely ends the parent, and with it the work of the other children.
    let others = sql("SELECT EXISTS (SELECT 1 FROM reflow_child WHERE parent = $1 AND status = ''),
            (SELECT count(*) FROM (SELECT 1 FROM reflow_child
                WHERE parent = $1 AND status IN ('dead', 'cancelled', 'deleted') LIMIT 2) failed)");
    let (has_open, failed): (bool, i64) = others.int(parent).first(&mut *tx).await?.unwrap_or_default();
    let is_urgent = !has_open || (status != "completed" && failed == 1);
    let due = if is_urgent { "{timestamp}".into() } else { format!("{{timestamp_of {}}}", now() + linger) };
    let wake = sql(format!(
        "UPDATE river_job SET state = 'available', scheduled_at = {due}
         WHERE id = $1 AND (state = 'pending' OR (state IN ('available', 'scheduled') AND scheduled_at > {due}))"
    ));
    if wake.int(parent).execute(&mut *tx).await? && is_urgent {
        announce(tx.into(), &queue).await?;
    }
    Ok(())
}

/// A locked job is being sent again. Its parent waits for it anew, and its own children that have
/// failed get another go when it comes to them.
pub(crate) async fn reopen(tx: &mut Tx<'_>, job: i64) -> sqlx::Result<()> {
    let own = sql("UPDATE reflow_child SET status = '', outcome = NULL, again = FALSE
         WHERE child = (SELECT uuid FROM reflow_job WHERE job = $1)");
    own.int(job).execute(&mut *tx).await?;
    let children = sql("UPDATE reflow_child SET again = TRUE WHERE parent = $1 AND status IN ('dead', 'cancelled')");
    children.int(job).execute(tx).await.map(drop)
}

/// The children that a job is about to pause for.
#[derive(Clone, Debug)]
pub(crate) struct Awaited {
    pub tickets: HashSet<String>,
    pub linger: i64,
}

impl Awaited {
    /// How soon the job is due, if any of them has ended since it looked. The job is locked.
    pub(crate) async fn due_in(&self, tx: &mut Tx<'_>, job: i64) -> sqlx::Result<Option<i64>> {
        let open = sql("SELECT ticket FROM reflow_child WHERE parent = $1 AND status = ''");
        let open: Vec<(String,)> = open.int(job).all(tx).await?;
        Ok(match open.iter().filter(|(ticket,)| self.tickets.contains(ticket)).count() {
            0 => Some(0),
            open => (open < self.tickets.len()).then_some(self.linger),
        })
    }
}
