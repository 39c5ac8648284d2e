//! Noting what can be undone.
//!
//! `reflow_undo` has a row for each effect. It is apart from the checkpoints, so that it outlasts a
//! refusal and needs no graph to be read. Before a step starts it gets a row whose `effect` is `~`
//! and the fingerprint of its input. Its checkpoint replaces that with one for its output. A row is
//! `due`, then `sent` to a job, and `spent` once its own job has been sent again. Each spent row
//! changes its step's idempotency keys.

use std::time::Duration;

use reflow_core::{Context, Error, Fingerprint, Node, Question};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::codec::{Payload, RESULT_LIMIT, check_name, encode};
use crate::durable::{answering, idempotency_key};
use crate::entry::slot;
use crate::journal::Journal;
use crate::scribe::Write;
use crate::sql::{Sql, sql};

/// How long a cancelled job goes on with a step that has an undo. Only a finished step can be undone.
const SHIELD: Duration = Duration::from_secs(30);

/// The kinds of job that undo a step.
pub(crate) struct Remedy<I> {
    pub finished: Option<&'static str>,
    pub unfinished: Option<(&'static str, Store<I>)>,
    /// Whether the step's work commits with its checkpoint, so that none is half done or repeated.
    pub is_atomic: bool,
}

type Store<T> = fn(T, &mut Context) -> reflow_core::Result<(T, String)>;

/// Gives the value back, with the input of a job for it.
pub(crate) fn store<T: Payload>(value: T, cx: &mut Context) -> reflow_core::Result<(T, String)> {
    let envelope = cx.envelope(value);
    let json = encode(&envelope, "what its undo is given", RESULT_LIMIT).map_err(Error::permanent)?;
    Ok((envelope.into_parts().0, json))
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
             WHERE NOT EXISTS (SELECT 1 FROM reflow_undo WHERE job = $1 AND step_key = $2
                AND (effect = $3 OR ($3 LIKE '~%' AND effect NOT LIKE '~%')))");
        let insert = insert.int(self.job).text(self.key.clone()).text(effect).text(self.slot.clone());
        insert.text(self.path.clone()).text(undo.to_owned()).text(input)
    }
}

/// A step's path as a column can hold it.
pub(crate) fn path_text(cx: &Context) -> String {
    cx.path().replace('\0', "\u{fffd}")
}

impl<I: Send> Remedy<I> {
    /// Runs the node of a durable step, and leaves what undoes it to be saved with its checkpoint.
    pub(crate) async fn run<O: Payload>(
        &self,
        node: &impl Node<I, O>,
        input: I,
        cx: &mut Context,
    ) -> reflow_core::Result<O> {
        let (Some((journal, id)), Some(key), Some(question)) = (answering(cx), idempotency_key(cx), cx.question())
        else {
            return cx.run(node, input).await;
        };
        let unfinished = self.unfinished.map(|(kind, _)| kind);
        for kind in [self.finished, unfinished].into_iter().flatten() {
            check_name("a kind of job", kind).map_err(Error::permanent)?;
        }
        let effect = Effect { job: journal.lease.job, key, slot: slot(&id), path: path_text(cx) };
        let (mut input, mut json, mut also) = (input, String::new(), Vec::new());
        if !self.is_atomic {
            if let Some((_, store)) = self.unfinished {
                (input, json) = store(input, cx)?;
            }
            let commit = {
                let state = &mut *journal.state();
                state.staged.entry(id.clone()).or_default().shield = Some(journal.shields.subscribe());
                // A retry has waited for the first write when it looked for its checkpoint.
                let is_news = state.begun.insert((effect.key.clone(), question.fingerprint().brief()));
                let begun = effect.note(format!("~{}", question.fingerprint()), unfinished.unwrap_or_default(), json);
                is_news.then(|| journal.put(state, &id, Write { also: vec![begun], ..Write::default() }, |_| {}))
            };
            if let Some(commit) = commit {
                journal.committed(commit).await?;
            }
            let ended = sql("DELETE FROM reflow_undo WHERE job = $1 AND step_key = $2 AND effect LIKE '~%'");
            also.push(ended.int(effect.job).text(effect.key.clone()));
        }

        let mut output = cx.run(node, input).await?;
        if let Some(kind) = self.finished {
            let what = if self.is_atomic { Uuid::new_v4().to_string() } else { Fingerprint::of(&output)?.to_string() };
            let (same, json) = store(output, cx)?;
            output = same;
            also.push(effect.note(what, kind, json));
        }
        journal.state().staged.entry(id).or_default().also = also;
        Ok(output)
    }
}

impl Journal {
    /// How often this step, and those around it, have had to start anew because of an undo.
    pub(crate) fn round(&self, question: &Question) -> i64 {
        let state = self.state();
        if state.undone.is_empty() {
            return 0;
        }
        let ids = std::iter::successors(Some(question), |inner| inner.parent()).filter_map(|step| step.id().get());
        ids.map(|id| state.undone.get(&slot(id)).unwrap_or(&0) + state.book.get(id).map_or(0, |entry| entry.redone))
            .sum()
    }

    /// Completes when the run is to be cancelled.
    pub(crate) fn interruption(&self, stopping: CancellationToken) -> impl Future<Output = ()> + use<> {
        let (abort, halted, shields) = (self.abort.clone(), self.halted.clone(), self.shields.clone());
        async move {
            abort.cancelled().await;
            let finished = halted.run_until_cancelled(stopping.run_until_cancelled(shields.closed()));
            let _ = Box::pin(tokio::time::timeout(SHIELD, finished)).await;
        }
    }
}
