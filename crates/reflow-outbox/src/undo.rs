//! Noting what can be undone, and showing what became of it.
//!
//! `reflow_undo` has a row for each effect. It is apart from the checkpoints, so that it outlasts a
//! refusal and needs no graph to be read. A step has a row with no `effect` from before it starts,
//! which its checkpoint replaces. A row is `due`, then `sent` to a job, and `spent` once its own job
//! has been sent again. Each spent row changes its step's idempotency key.

use std::collections::HashSet;

use reflow_core::{Context, Envelope, Error, Fingerprint, Node};
use uuid::Uuid;

use crate::codec::{Payload, RESULT_LIMIT, check_name, decode, encode};
use crate::durable::{answering, idempotency_key};
use crate::entry::{Entry, slot};
use crate::error::{OutboxError, Result};
use crate::job::JobId;
use crate::lease::Outcome;
use crate::outbox::Outbox;
use crate::query::Glance;
use crate::scribe::Write;
use crate::sql::{On, Sql, Tx, sql};

/// The kinds of job that undo a step.
#[derive(Clone, Copy, Default)]
pub(crate) struct Remedy {
    pub finished: Option<&'static str>,
    pub unfinished: Option<&'static str>,
    /// Whether the step's work commits with its checkpoint, so that none is half done or repeated.
    pub is_atomic: bool,
}

/// A row of `reflow_undo`.
pub(crate) struct Effect {
    pub job: i64,
    pub key: String,
    pub slot: String,
    pub path: String,
}

impl Effect {
    /// Equal effects under one key are one. That a step has begun is no news once it has finished.
    pub(crate) fn note(&self, effect: String, undo: &str, input: String) -> Sql<'static> {
        let insert = sql("INSERT INTO reflow_undo (job, step_key, effect, slot, path, undo, input)
             SELECT $1, $2, $3, $4, $5, $6, $7
             WHERE NOT EXISTS (SELECT 1 FROM reflow_undo WHERE job = $1 AND step_key = $2 AND $3 IN (effect, ''))");
        let insert = insert.int(self.job).text(self.key.clone()).text(effect).text(self.slot.clone());
        insert.text(self.path.clone()).text(undo.to_owned()).text(input)
    }
}

/// A step's path as a column can hold it.
pub(crate) fn path_text(cx: &Context) -> String {
    cx.path().replace('\0', "\u{fffd}")
}

impl Remedy {
    /// Runs the node of a durable step, and leaves what undoes it to be saved with its checkpoint.
    pub(crate) async fn run<I: Send, O: Payload>(
        self,
        node: &impl Node<I, O>,
        input: I,
        cx: &mut Context,
    ) -> reflow_core::Result<O> {
        let Some(((journal, id), key)) = answering(cx).zip(idempotency_key(cx)) else {
            return cx.run(node, input).await;
        };
        for kind in [self.finished, self.unfinished].into_iter().flatten() {
            check_name("a kind of job", kind).map_err(Error::permanent)?;
        }
        let effect = Effect { job: journal.lease.job, key, slot: slot(&id), path: path_text(cx) };
        let mut also = Vec::new();
        if !self.is_atomic {
            let key = cx
                .tags()
                .fold(Envelope::new(effect.key.clone()), |key, (tag, value)| key.with_tag(tag.to_owned(), value));
            let begun = effect.note(String::new(), self.unfinished.unwrap_or_default(), key.to_json()?);
            let commit = {
                let state = &mut *journal.state();
                state.staged.entry(id.clone()).or_default().shield = Some(journal.shields.subscribe());
                // A retry has waited for the first write when it looked for its checkpoint.
                let is_news = state.begun.insert(effect.key.clone());
                is_news.then(|| journal.put(state, &id, Write { also: vec![begun], ..Write::default() }, |_| {}))
            };
            if let Some(commit) = commit {
                journal.committed(commit).await?;
            }
            let ended = sql("DELETE FROM reflow_undo WHERE job = $1 AND step_key = $2 AND effect = ''");
            also.push(ended.int(effect.job).text(effect.key.clone()));
        }

        let mut output = cx.run(node, input).await?;
        if let Some(kind) = self.finished {
            let what = if self.is_atomic { Uuid::new_v4().to_string() } else { Fingerprint::of(&output)?.to_string() };
            let envelope = cx.envelope(output);
            also.push(effect.note(
                what,
                kind,
                encode(&envelope, "its output", RESULT_LIMIT).map_err(Error::permanent)?,
            ));
            output = envelope.into_parts().0;
        }
        journal.state().staged.entry(id).or_default().also = also;
        Ok(output)
    }
}

/// Something that a job has done, or begun, and that has an undo. From [`Outbox::undos`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Undo {
    /// The path of the step that did it.
    pub path: String,
    /// The [`idempotency_key`] of that step.
    pub key: String,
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
    type Row = (String, String, bool, Option<String>, Option<String>, Option<String>);
    let select =
        sql("SELECT u.path, step_key, u.undo = '', child, status, CASE WHEN status <> 'completed' THEN outcome END
         FROM reflow_undo u LEFT JOIN reflow_child ON parent = job AND ticket = CAST(serial AS TEXT)
         WHERE job = $1 AND stage <> 'spent' ORDER BY serial DESC");
    let undo = |(path, key, has_no_remedy, job, status, outcome): Row| {
        let status = match status.as_deref() {
            None if has_no_remedy => UndoStatus::InDoubt,
            None => UndoStatus::Standing,
            Some("") => UndoStatus::Undoing,
            Some("completed") => UndoStatus::Undone,
            Some("deleted") => UndoStatus::Waived,
            Some(_) => UndoStatus::Failed,
        };
        let Outcome { cause, .. } = decode(outcome.as_deref().unwrap_or("{}"), "the end of an undo")?;
        Ok(Undo { path, key, status, job: job.map(|job| job.parse()).transpose()?, cause })
    };
    select.int(job).all(on).await?.into_iter().map(undo).collect()
}

/// Makes the undone steps of a job that is being sent again run anew.
pub(crate) async fn forget_undone(tx: &mut Tx<'_>, id: JobId, job: i64) -> Result<()> {
    let is_open = |undo: &Undo| matches!(undo.status, UndoStatus::Undoing | UndoStatus::Failed);
    if let Some(Undo { path, job: Some(undo), .. }) = undos(job, &mut *tx).await?.into_iter().find(is_open) {
        return Err(OutboxError::invalid(format!(
            "job {id} cannot be sent again while it is not known whether `{path}` stands: send job {undo} again to \
             undo it, or delete that job once you have undone it by hand"
        )));
    }
    let spend =
        sql("UPDATE reflow_undo SET stage = 'spent', input = '' WHERE job = $1 AND stage = 'sent' RETURNING slot");
    let slots: HashSet<(String,)> = HashSet::from_iter(spend.int(job).all(&mut *tx).await?);
    if slots.is_empty() {
        return Ok(());
    }
    let entries = Entry::read(&mut *tx, job).await?;
    let undone = Vec::from_iter(entries.iter().filter(|entry| slots.contains(&(slot(entry.id()),))));
    let ids: HashSet<&str> = undone.iter().map(|entry| entry.id()).collect();
    let around: HashSet<&str> = undone.iter().flat_map(|entry| entry.lineage()).collect();
    let first = undone.iter().map(|entry| entry.turn).min().unwrap_or(i64::MAX);
    for entry in &entries {
        let mut changed = entry.clone();
        // The checkpoint of a step around an undone one would skip it.
        if around.contains(entry.id()) || entry.lineage().any(|outer| ids.contains(outer)) {
            changed.forget_answer();
        } else if entry.turn > first {
            changed.follows_undo = true;
        } else {
            continue;
        }
        let row = changed.to_row();
        let update = sql("UPDATE reflow_checkpoint SET entry = $3, signal = $4 WHERE job = $1 AND slot = $2");
        update.int(job).text(row.slot).text(row.json).text(row.signal).execute(&mut *tx).await?;
    }
    Ok(())
}
