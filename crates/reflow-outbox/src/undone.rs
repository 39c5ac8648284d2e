//! What has become of a job's undos, and what that means when it is sent again.

use std::collections::HashSet;

use crate::codec::decode;
use crate::entry::{Entry, slot};
use crate::error::{OutboxError, Result};
use crate::job::JobId;
use crate::lease::Outcome;
use crate::outbox::Outbox;
use crate::pool::Tx;
use crate::query::Glance;
use crate::sql::{On, sql};

/// Something that a job has done, or begun, and that has an undo. From [`Outbox::undos`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Undo {
    /// The path of the step that did it.
    pub path: String,
    /// How far its undo has come.
    pub status: UndoStatus,
    /// The job that undoes it, once that is enqueued.
    pub job: Option<JobId>,
    /// Why that job failed.
    pub cause: Option<String>,
}

/// How far an [`Undo`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum UndoStatus {
    /// It has not started, and will not if the job completes.
    Standing,
    /// The step began and did not finish, and has no [`undo_unfinished`](crate::Durable::undo_unfinished).
    /// Whether it had an effect is not known.
    InDoubt,
    /// Its job is enqueued, and has not ended.
    Undoing,
    /// Its job has completed.
    Undone,
    /// Its job is dead or cancelled. Send that again, or delete it once you have undone the step by hand.
    Failed,
    /// Its job was deleted, which counts as undone.
    Waived,
}

impl Outbox {
    /// What a job has done that has an undo, latest first, which is the order of undoing.
    pub async fn undos(&self, id: JobId) -> Result<Vec<Undo>> {
        undos(Glance::read(id, &self.pool).await?.job, &self.pool).await
    }
}

pub(crate) async fn undos(job: i64, on: impl Into<On<'_>>) -> Result<Vec<Undo>> {
    type Row = (String, bool, Option<String>, Option<String>, Option<String>);
    let select = sql("SELECT u.path, u.undo = '', child, status, CASE WHEN status <> 'completed' THEN outcome END
         FROM reflow_undo u LEFT JOIN reflow_child ON parent = job AND ticket = CAST(serial AS TEXT)
         WHERE job = $1 AND stage <> 'spent' ORDER BY serial DESC");
    let undo = |(path, has_no_remedy, job, status, outcome): Row| {
        let status = match status.as_deref() {
            None if has_no_remedy => UndoStatus::InDoubt,
            None => UndoStatus::Standing,
            Some("") => UndoStatus::Undoing,
            Some("completed") => UndoStatus::Undone,
            Some("deleted") => UndoStatus::Waived,
            Some(_) => UndoStatus::Failed,
        };
        let Outcome { cause, .. } = decode(outcome.as_deref().unwrap_or("{}"), "the end of an undo")?;
        Ok(Undo { path, status, job: job.map(|job| job.parse()).transpose()?, cause })
    };
    select.int(job).all(on).await?.into_iter().map(undo).collect()
}

/// Fails while it is not known whether a step of the job stands.
pub(crate) async fn check_settled(tx: &mut Tx<'_>, id: JobId, job: i64) -> Result<()> {
    let is_open = |undo: &Undo| matches!(undo.status, UndoStatus::Undoing | UndoStatus::Failed);
    if let Some(Undo { path, job: Some(undo), .. }) = undos(job, &mut *tx).await?.into_iter().find(is_open) {
        return Err(OutboxError::invalid(format!(
            "job {id} cannot be sent again while it is not known whether `{path}` stands: send job {undo} again to \
             undo it, or delete that job once you have undone it by hand"
        )));
    }
    Ok(())
}

/// Makes the undone steps of a job that is being sent again run anew.
pub(crate) async fn forget_undone(tx: &mut Tx<'_>, id: JobId, job: i64) -> Result<()> {
    check_settled(tx, id, job).await?;
    let spend =
        sql("UPDATE reflow_undo SET stage = 'spent', input = '' WHERE job = $1 AND stage = 'sent' RETURNING slot");
    let slots = HashSet::from_iter(spend.int(job).all(&mut *tx).await?);
    if slots.is_empty() {
        return Ok(());
    }
    let mut entries = Entry::read(&mut *tx, job).await?;
    for entry in after_undo(&mut entries, &slots) {
        entry.update(job, tx).await?;
    }
    Ok(())
}

/// Takes the answers from the entries in `slots`, which have been undone. Returns those that it changed.
pub(crate) fn after_undo<'a>(entries: &'a mut [Entry], slots: &HashSet<(String,)>) -> Vec<&'a Entry> {
    let undone = Vec::from_iter(entries.iter().filter(|entry| slots.contains(&(slot(entry.id()),))).cloned());
    let ids: HashSet<&str> = undone.iter().map(Entry::id).collect();
    let around: HashSet<&str> = undone.iter().flat_map(Entry::lineage).collect();
    let first = undone.iter().map(|entry| entry.turn).min().unwrap_or(i64::MAX);
    let change = |entry: &'a mut Entry| {
        // The checkpoint of a step around an undone one would skip it.
        if around.contains(entry.id()) || entry.lineage().any(|outer| ids.contains(outer)) {
            entry.forget_answer();
        } else if entry.turn > first {
            entry.follows_undo = true;
        } else {
            return None;
        }
        Some(&*entry)
    };
    entries.iter_mut().filter_map(change).collect()
}
