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
use crate::pool::Tx;
use crate::query::Glance;
use crate::sql::{On, Sql, sql};
use crate::undo::Effect;

/// Whether the job in `river_job` has children or undos, or is a child.
pub(crate) const TIED: &str = "(EXISTS (SELECT 1 FROM reflow_undo u WHERE u.job = river_job.id)
    OR EXISTS (SELECT 1 FROM reflow_child WHERE parent = river_job.id)
    OR EXISTS (SELECT 1 FROM reflow_child WHERE child = (SELECT own.uuid FROM reflow_job own WHERE own.job = river_job.id)))";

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
        jobs.iter_mut().for_each(|job| job.args.parent = Some(parent));
        let ids = self.insert((&mut *tx).into(), jobs).await?;
        let insert = sql("INSERT INTO reflow_child (parent, ticket, child, slot, path, undo)
             SELECT $1, r ->> 0, r ->> 1, r ->> 2, r ->> 3, r ->> 4 FROM {rows $2}");
        let rows = ties.iter().zip(ids).map(|(tie, id)| (&tie.ticket, id, &tie.slot, &tie.path, tie.undo));
        insert.int(parent).rows(rows).execute(tx).await?;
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
        report(&mut tx, &[job], "deleted").await?;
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

/// Tells the parent of locked siblings, if they have one, that they have ended with this status. Once
/// a child has completed, its parent hears no more of it.
pub(crate) async fn report(tx: &mut Tx<'_>, jobs: &[i64], status: &str) -> sqlx::Result<()> {
    let Some(first) = jobs.first() else { return Ok(()) };
    let lock = sql("SELECT id FROM river_job WHERE id =
        (SELECT parent FROM reflow_child WHERE child = (SELECT uuid FROM reflow_job WHERE job = $1)) {for_update}");
    let Some((parent,)) = lock.int(*first).first(&mut *tx).await? else { return Ok(()) };

    let end = sql("UPDATE reflow_child SET status = $1, outcome = (SELECT metadata ->> 'outcome' FROM river_job
            WHERE id = (SELECT job FROM reflow_job WHERE uuid = child))
         WHERE child {one_of} SELECT (SELECT uuid FROM reflow_job WHERE job = ended) FROM {given})) AND status <> 'completed'
         RETURNING ticket, slot, path, undo, CASE WHEN status = 'completed' AND undo <> '' THEN outcome END");
    let ended: Vec<(String, String, String, String, Option<String>)> =
        end.text(status).column("ended", jobs.iter().copied()).all(&mut *tx).await?;
    if ended.is_empty() {
        return Ok(());
    }
    for (key, slot, path, undo, outcome) in ended {
        let Some(outcome) = outcome else { continue };
        let outcome: Outcome = serde_json::from_str(&outcome).map_err(std::io::Error::from)?;
        let output = outcome.envelope.map(|output| output.get().to_owned()).unwrap_or_default();
        Effect { job: parent, key, slot, path }.note("child".into(), &undo, output).execute(&mut *tx).await?;
    }
    wake(tx, parent, status != "completed").await
}

/// Sets when a locked parent is to run, now that a child has ended. Its row in `river_job` holds a trace
/// as long as its family is large, and so is read only for the first end and for an urgent one.
async fn wake(tx: &mut Tx<'_>, parent: i64, has_failed: bool) -> sqlx::Result<()> {
    // The first failure most likely ends the parent, and with it the work of the other children.
    let select =
        sql("SELECT linger, (SELECT min(status) FROM reflow_child WHERE parent = $1) <> '' OR CASE WHEN $2 = 1
            THEN (SELECT count(*) = 1 FROM (SELECT 1 FROM reflow_child
                WHERE parent = $1 AND status IN ('dead', 'cancelled', 'deleted') LIMIT 2) failed) ELSE FALSE END
         FROM reflow_job WHERE job = $1");
    let due = match select.int(parent).int(has_failed.into()).first::<(Option<i64>, bool)>(&mut *tx).await? {
        Some((Some(_), true)) => None,
        Some((Some(linger @ 1..), false)) => Some(now() + linger),
        _ => return Ok(()),
    };
    let time = if due.is_some() { "{timestamp_of $2}" } else { "{timestamp}" };
    let wake = sql(format!(
        "UPDATE river_job SET state = 'available', scheduled_at = {time}
         WHERE id = $1 AND (state = 'pending' OR (state IN ('available', 'scheduled') AND scheduled_at > {time}))
         RETURNING queue"
    ));
    match (due.into_iter().fold(wake.int(parent), Sql::int).first::<(String,)>(&mut *tx).await?, due) {
        (_, Some(_)) => set_linger(tx, parent, Some(0)).await,
        (Some((queue,)), None) => announce(tx.into(), &queue).await,
        (None, None) => Ok(()),
    }
}

/// For how many milliseconds the end of a locked job's child may wait for the others: 0 if one is waiting
/// already, and `None` if the job does not wait for children.
pub(crate) async fn set_linger(tx: &mut Tx<'_>, job: i64, linger: Option<i64>) -> sqlx::Result<()> {
    let set = sql("UPDATE reflow_job SET linger = nullif($2, -1) WHERE job = $1");
    set.int(job).int(linger.unwrap_or(-1)).execute(tx).await.map(drop)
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
