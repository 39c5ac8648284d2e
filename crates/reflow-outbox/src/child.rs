//! A job as a step of another.
//!
//! The step's checkpoint is a random ticket, so a child belongs to its step and input as any answer
//! does. A ticket gets one job, and that job's end is kept under it: see ties.rs.

use std::fmt;

use reflow_core::{Context, Error, Fingerprint, Name, Node, Result, Shape, context_node};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::book::Stop;
use crate::codec::{Payload, check_name, open};
use crate::domain::Cause;
use crate::durable::{DURABLE, answering, journal};
use crate::entry::slot;
use crate::error::OutboxError;
use crate::family::Known;
use crate::job::{JobId, Status};
use crate::journal::{Halt, Journal};
use crate::key::{Key, Part, Whole};
use crate::kind::{Kind, NewJob};
use crate::lease::Outcome;
use crate::strays::Doubt;
use crate::ties::Tie;
use crate::undo::path_text;

impl<I: Payload, O: Payload> Kind<I, O> {
    /// A node that enqueues a job of this kind for its input, pauses until that has ended, and gives
    /// its output or fails with [`ChildFailed`]. Outside a job it fails.
    ///
    /// The child belongs to this step and its input, as a checkpoint does, so it is enqueued once.
    pub fn child(self) -> Child<I, O> {
        Child { kind: self, options: Box::new(|job, _| job), undo: None, key: Whole }
    }
}

type Options<I> = dyn Fn(NewJob, &I) -> NewJob + Send + Sync;

/// The node that [`Kind::child`] returns.
pub struct Child<I, O, K = Whole> {
    kind: Kind<I, O>,
    options: Box<Options<I>>,
    undo: Option<&'static str>,
    key: K,
}

impl<I, O> Child<I, O> {
    /// Says what makes two inputs the same: see [`Durable::key`](crate::Durable::key).
    pub fn key<K: Serialize, F: Fn(&I) -> K + Send + Sync>(self, key: F) -> Child<I, O, Part<F>> {
        Child { kind: self.kind, options: self.options, undo: self.undo, key: Part(key) }
    }
}

impl<I, O, K> Child<I, O, K> {
    /// Sets the child's options, given its input: `.job(|job, _| job.queue("gpu"))`. It cannot have a [key](NewJob::key).
    #[must_use]
    pub fn job(self, options: impl Fn(NewJob, &I) -> NewJob + Send + Sync + 'static) -> Self {
        Self { options: Box::new(options), ..self }
    }

    /// Undoes a child that has completed: see [`Durable::undo`](crate::Durable::undo).
    #[must_use]
    pub fn undo<Any>(self, kind: Kind<O, Any>) -> Self {
        Self { undo: Some(kind.name()), ..self }
    }
}

/// The permanent error of a [child](Kind::child) that did not complete. Its source is the child's
/// [own error](Kind::fails_with), if it has one.
#[derive(Debug, thiserror::Error)]
#[error(
    "its child job {id} is {}{}",
    status.map_or("deleted".into(), |status| status.to_string()),
    cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default()
)]
#[non_exhaustive]
pub struct ChildFailed {
    /// The child.
    pub id: JobId,
    /// Dead or cancelled, or `None` if it was deleted.
    pub status: Option<Status>,
    /// Why its last attempt failed.
    pub cause: Option<String>,
    #[source]
    error: Option<Cause>,
}

#[derive(Serialize, Deserialize)]
struct Ticket {
    ticket: String,
    slot: String,
}

/// The ticket in the checkpoint of a child's step.
pub(crate) fn ticket(checkpoint: &str) -> Result<String, OutboxError> {
    Ok(open::<Ticket>(checkpoint, "the checkpoint of a child")?.value.ticket)
}

fn outside() -> Error {
    Error::permanent("only an outbox job can have a child job")
}

impl<I: Payload, O: Payload, K: Key<I>> Node<I, O> for Child<I, O, K> {
    async fn act(&self, input: I, cx: &mut Context) -> Result<O> {
        cx.describe(|| self.key.of(&input));
        cx.recorded(&Outside(self), input, |input| Fingerprint::of(&self.key.of(input))).await
    }

    fn name(&self) -> Name {
        self.kind.name().into()
    }

    fn shape(&self) -> Shape {
        Shape::new(self.kind.name()).note(DURABLE).note("child job").saving::<O>()
    }
}

/// The part of a child's step that a replay leaves out.
struct Outside<'a, I, O, K>(&'a Child<I, O, K>);

impl<I: Payload, O: Payload, K: Key<I>> Node<I, O> for Outside<'_, I, O, K> {
    fn act(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send {
        self.0.await_child(input, cx)
    }
}

impl<I: Payload, O: Payload, K: Key<I>> Child<I, O, K> {
    async fn await_child(&self, input: I, cx: &mut Context) -> Result<O> {
        let journal = journal(cx).ok_or_else(outside)?.clone();
        let fingerprint = Fingerprint::of(&self.key.of(&input));
        let draw = context_node(|(), cx| {
            let (_, id) = answering(cx).ok_or_else(outside)?;
            Ok(Ticket { ticket: Uuid::new_v4().to_string(), slot: slot(&id) })
        });
        let Ticket { ticket, slot } = cx.once(&draw, (), |()| fingerprint).await?;

        let known = journal.state().family.children.get(&ticket).cloned();
        match known {
            None => {
                let tie = self.tie(input, ticket.clone(), slot.clone(), cx).map_err(Error::permanent)?;
                journal.start_child(&mut journal.state(), tie);
            }
            Some(known) if known.status.is_empty() => {}
            Some(known) if known.again && matches!(&*known.status, "dead" | "cancelled") => {
                match journal.outbox.resend(known.child.parse()?).await {
                    // Someone else has been quicker, and the row says what came of that.
                    Ok(()) | Err(OutboxError::WrongStatus { .. } | OutboxError::NotFound(_)) => {}
                    Err(error @ OutboxError::Invalid(_)) => return Err(Error::permanent(error)),
                    Err(error) => return Err(error.into()),
                }
                journal.state().family.expect(&slot, &ticket);
            }
            Some(known) => return self.result(known, &journal, cx),
        }
        journal.state().family.awaited.insert(slot, ticket);
        Err(Error::paused(format_args!("waiting for a {:?} job", self.kind.name())))
    }

    fn tie(&self, input: I, ticket: String, slot: String, cx: &mut Context) -> Result<Tie, OutboxError> {
        self.undo.map_or(Ok(()), |kind| check_name("a kind of job", kind))?;
        let mut job = (self.options)(Kind::<(), ()>::new(self.kind.name()).job(()), &input).check()?;
        job.args.input = self.kind.encode(cx.envelope(input))?;
        if job.args.key.is_some() {
            return Err(OutboxError::invalid("a child job cannot have a key: its step makes it unique"));
        }
        Ok(Tie { ticket, slot, path: path_text(cx), undo: self.undo.unwrap_or_default(), job })
    }

    fn result(&self, known: Known, journal: &Journal, cx: &Context) -> Result<O> {
        let Outcome { cause, error, .. } = match known.end()? {
            Ok(output) => {
                return open(output.get(), "the output of its child").map(|output| output.into_parts().0).map_err(
                    |why| journal.halt(Halt::Stop(Stop::from(Doubt { path: cx.path(), why: why.to_string() }))),
                );
            }
            Err(outcome) => outcome,
        };
        let status = [Status::Dead, Status::Cancelled].into_iter().find(|status| status.to_string() == known.status);
        let error = error.filter(|_| status == Some(Status::Dead)).and_then(|error| (self.kind.domain?.load)(&error));
        Err(Error::permanent(ChildFailed { id: known.child.parse()?, status, cause, error }))
    }
}

impl<I, O, K> fmt::Debug for Child<I, O, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Child").field(&self.kind.name()).finish()
    }
}
