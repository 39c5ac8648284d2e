//! What comes between a job's death or cancellation and its final state, if it has children or undos.
//!
//! The job goes back to its queue, with the state that it is bound for as `ending` in its metadata.
//! Its attempts then run no graph, so any worker can make them. They cancel its children, and once
//! those have ended, enqueue one undo after another. All that they know is in the database.

use serde_json::json;

use crate::attempt::Claim;
use crate::codec::decode;
use crate::error::Result;
use crate::job::Status;
use crate::kind::Kind;
use crate::lease::{LEFT_AT, LEFT_BY, Outcome, announce};
use crate::outbox::Outbox;
use crate::pool::Tx;
use crate::query::Glance;
use crate::sql::sql;
use crate::ties::Tie;
use crate::undone::{UndoStatus, undos};

pub(crate) const ENDING: &str = "ending";
const NEXT_UNDO: &str = "FROM reflow_undo WHERE job = $1 AND stage = 'due' AND undo <> ''";

/// What keeps a job from its final state.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rest {
    /// A child or an undo that has not ended.
    Jobs,
    Undos,
    Nothing,
}

pub(crate) async fn rest(tx: &mut Tx<'_>, job: i64) -> sqlx::Result<Rest> {
    let select = sql(format!(
        "SELECT EXISTS (SELECT 1 FROM reflow_child WHERE parent = $1 AND status = ''), EXISTS (SELECT 1 {NEXT_UNDO})"
    ));
    Ok(match select.int(job).first(tx).await? {
        Some((true, _)) => Rest::Jobs,
        Some((_, true)) => Rest::Undos,
        _ => Rest::Nothing,
    })
}

/// Cancels a locked job that is not running, if it has to wind down. Returns whether it has.
pub(crate) async fn begin(tx: &mut Tx<'_>, glance: &Glance) -> Result<bool> {
    if !glance.has_loose_ends(tx).await? {
        return Ok(false);
    }
    let marks = json!({ ENDING: "cancelled", "waiting": null, LEFT_AT: null, LEFT_BY: null });
    let update =
        sql("UPDATE river_job SET state = 'available', scheduled_at = {timestamp}, metadata = {patch metadata $2}
         WHERE id = $1");
    update.int(glance.job).text(marks.to_string()).execute(&mut *tx).await?;
    announce(tx.into(), &glance.queue).await?;
    Ok(true)
}

impl Glance {
    /// Whether the job is at rest short of its end, with children or undos.
    pub(crate) async fn has_loose_ends(&self, tx: &mut Tx<'_>) -> Result<bool> {
        Ok(self.is_tied && !self.held && !self.status.is_finished() && rest(tx, self.job).await? != Rest::Nothing)
    }
}

/// The outcome with which a job begins to wind down, or began to. At the end, its cause says what still stands.
pub(crate) async fn outcome(tx: &mut Tx<'_>, job: i64, fresh: Option<&Outcome>, rest: Rest) -> Result<Outcome> {
    let mut outcome = match fresh {
        Some(outcome) => outcome.clone(),
        None => {
            let stored = sql("SELECT coalesce(metadata ->> 'outcome', '{}') FROM river_job WHERE id = $1");
            let (stored,): (String,) = stored.int(job).first(&mut *tx).await?.unwrap_or_default();
            decode(&stored, "the record of a job")?
        }
    };
    let undos = if rest == Rest::Nothing { undos(job, tx).await? } else { Vec::new() };
    for (status, what) in
        [(UndoStatus::Failed, "could not be undone"), (UndoStatus::InDoubt, "did not finish, and was not undone")]
    {
        let mut left = undos.iter().filter(|undo| undo.status == status);
        let Some(first) = left.next() else { continue };
        let others = Some(left.count()).filter(|others| *others > 0).map(|others| format!(" (and {others} more)"));
        let why = first.cause.as_ref().map(|cause| format!(": {cause}"));
        let before = outcome.cause.map(|cause| cause + "; ").unwrap_or_default();
        outcome.cause =
            Some(format!("{before}`{}`{} {what}{}", first.path, others.unwrap_or_default(), why.unwrap_or_default()));
    }
    Ok(outcome)
}

impl Outbox {
    /// One attempt at a job that is winding down.
    pub(crate) async fn wind_down(&self, Claim { lease, args, .. }: &Claim) -> Result<()> {
        self.cancel_children(lease.job).await?;
        let mut link = self.pool.link().await?;
        let mut tx = link.begin().await?;
        if !lease.holds(&mut tx).await? || rest(&mut tx, lease.job).await? != Rest::Undos {
            return Ok(());
        }
        let next = sql(format!(
            "UPDATE reflow_undo SET stage = 'sent' WHERE serial = (SELECT max(serial) {NEXT_UNDO})
             RETURNING serial, undo, input, (SELECT queue FROM river_job WHERE id = $1)"
        ));
        let next: Option<(i64, String, String, String)> = next.int(lease.job).first(&mut tx).await?;
        if let Some((serial, kind, input, queue)) = next {
            let mut undo = Kind::<(), ()>::new("undo").job(()).queue(queue).check()?;
            (undo.args.kind, undo.args.input, undo.args.lease_ms) = (kind, input, args.lease_ms);
            let tie = Tie { ticket: serial.to_string(), slot: String::new(), path: String::new(), undo: "", job: undo };
            self.start_tied(&mut tx, lease.job, &[tie]).await?;
        }
        Ok(tx.commit().await?)
    }
}

/// The status that a final state of River's stands for.
pub(crate) fn final_status(state: &str) -> Option<Status> {
    match state {
        "completed" => Some(Status::Completed),
        "cancelled" => Some(Status::Cancelled),
        "discarded" => Some(Status::Dead),
        _ => None,
    }
}
