//! Durable steps.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;
use reflow_core::{Context, Envelope, Fingerprint, Name, Node, NodeExt, Path, Shape, Wrapper};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::codec::{Payload, decode, open, time};
use crate::entry::{Entry, digest};
use crate::error::Result;
use crate::job::JobId;
use crate::journal::Journal;
use crate::key::{Key, Part, Whole};
use crate::kind::Kind;
use crate::outbox::Outbox;
use crate::query::Glance;
use crate::undo::{Remedy, store};

/// The note on a durable step's shape.
pub(crate) const DURABLE: &str = "durable";

/// Saves a node's output, with the hints, tags and steps that it added, before the graph goes on.
/// Later attempts at the job, and at any retry around this step, take those and skip the node.
///
/// The checkpoint belongs to this step and its input, or its [key](Durable::key). In a `map` or a
/// pool, each element finds its own whatever their order. Anywhere else, another input stops the
/// job. A settle around the step that refuses an output drops it. Outside a job, the node just runs.
#[doc(alias = "checkpoint")]
pub fn durable<I: Send, O: Payload, N: Node<I, O>>(name: impl Into<Name>, node: N) -> Durable<I, O, N> {
    Durable {
        name: name.into(),
        node,
        key: Whole,
        undo: Remedy { finished: None, unfinished: None, is_atomic: false },
        types: PhantomData,
    }
}

/// The node that [`durable`] returns.
pub struct Durable<I, O, N, K = Whole> {
    name: Name,
    node: N,
    key: K,
    pub(crate) undo: Remedy<I>,
    types: PhantomData<fn(I) -> O>,
}

impl<I, O, N> Durable<I, O, N> {
    /// Says what makes two inputs the same: for one that is not `Serialize`, or that holds
    /// something, such as the time, which differs on each attempt and does not matter.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # use std::time::Instant;
    /// struct Order {
    ///     id: u64,
    ///     seen_at: Instant,
    /// }
    ///
    /// let charge = reflow_outbox::durable("charge", node(|order: Order| order.id)).key(|order| order.id);
    /// ```
    pub fn key<K: Serialize, F: Fn(&I) -> K + Send + Sync>(self, key: F) -> Durable<I, O, N, Part<F>> {
        Durable { name: self.name, node: self.node, key: Part(key), undo: self.undo, types: PhantomData }
    }
}

impl<I, O, N, K> Durable<I, O, N, K> {
    /// Names the kind of job that undoes this step, given its output. If the job dies or is cancelled,
    /// its finished steps are undone one at a time, latest first. Sent again, it runs them anew, under
    /// new idempotency keys.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// use reflow_outbox::{Kind, durable};
    ///
    /// const REFUND: Kind<String, ()> = Kind::new("refund");
    /// let charge = durable("charge", node(|cents: u32| format!("receipt for {cents}"))).undo(REFUND);
    /// ```
    #[doc(alias = "compensate", alias = "saga")]
    #[must_use]
    pub fn undo<Any>(mut self, kind: Kind<O, Any>) -> Self {
        self.undo.finished = Some(kind.name());
        self
    }

    /// As [`undo`](Self::undo), for when the step began and never finished: it failed or was cut short,
    /// perhaps after its effect. There is no output, so the job is given the step's input.
    #[must_use]
    pub fn undo_unfinished<Any>(mut self, kind: Kind<I, Any>) -> Self
    where
        I: Payload,
    {
        self.undo.unfinished = Some((kind.name(), store));
        self
    }
}

impl<I: Send, O: Payload, N: Node<I, O>, K: Key<I>> Node<I, O> for Durable<I, O, N, K> {
    async fn act(&self, input: I, cx: &mut Context) -> reflow_core::Result<O> {
        cx.describe(|| self.key.of(&input));
        cx.once(&(&self.node).wrap(InnerStep(&self.undo)), input, |input| Fingerprint::of(&self.key.of(input))).await
    }

    fn name(&self) -> Name {
        self.name.clone()
    }

    fn shape(&self) -> Shape {
        Shape::parallel(self.name(), vec![self.node.shape()]).note(DURABLE).saving::<O>()
    }
}

impl<I, O, N, K> std::fmt::Debug for Durable<I, O, N, K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Durable").field(&self.name).finish()
    }
}

/// Gives the node a step inside the durable one.
struct InnerStep<'a, I>(&'a Remedy<I>);

impl<I: Send, O: Payload> Wrapper<I, O> for InnerStep<'_, I> {
    fn around(
        &self,
        node: &impl Node<I, O>,
        input: I,
        cx: &mut Context,
    ) -> impl Future<Output = reflow_core::Result<O>> + Send {
        match self.0 {
            Remedy { finished: None, unfinished: None, .. } => cx.run(node, input).left_future(),
            // Boxed, or every durable step would have room for it.
            remedy => Box::pin(remedy.run(node, input, cx)).right_future(),
        }
    }
}

pub(crate) fn journal(cx: &Context) -> Option<&Arc<Journal>> {
    cx.resource()
}

/// The journal, and the id of the entry that this step is working on.
pub(crate) fn answering(cx: &Context) -> Option<(Arc<Journal>, String)> {
    Some((journal(cx)?.clone(), cx.question()?.id().get()?.clone()))
}

/// Which attempt at its job this step is part of, from 1, as [`Job::attempts`](crate::Job::attempts)
/// counts them; `None` outside a job. `cx.attempt()` counts those of the nearest retry.
pub fn job_attempt(cx: &Context) -> Option<u32> {
    Some(journal(cx)?.attempt)
}

/// The id of the job that this step is part of, if any.
pub fn job_id(cx: &Context) -> Option<JobId> {
    Some(journal(cx)?.id)
}

/// A UUID for an outside service to tell a repeated call from a new one; `None` outside a job.
///
/// It is the same on every attempt, and differs for each step, branch, iteration and job. Inside a
/// durable step of a `map` or a pool it follows the element, whatever its position. A step that
/// has been [undone](Durable::undo) gets a new one.
pub fn idempotency_key(cx: &Context) -> Option<String> {
    let (job, path, question) = (job_id(cx)?, cx.location(), cx.question());
    let place =
        match question.as_ref().and_then(|question| Some((question.id().get()?, path.get(question.path().len()..)?))) {
            Some((id, [])) => id.clone(),
            Some((id, inner)) => format!("{id}/{}", Path::from_iter(inner.to_vec())),
            None => path.to_string(),
        };
    let round = question.map_or(0, |question| journal(cx).map_or(0, |journal| journal.round(&question)));
    let round = if round == 0 { String::new() } else { format!("#{round}") };
    Some(digest(&format!("{job}{round} {place}")).to_string())
}

/// A finished [`durable`] step, or a signal that a job has taken.
#[derive(Clone)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The step's path.
    pub path: String,
    /// When it was saved.
    pub saved_at: SystemTime,
    output: Box<RawValue>,
}

impl Checkpoint {
    /// The step's output, with the hints, tags and steps that it added.
    pub fn output<T: Payload>(&self) -> Result<Envelope<T>> {
        open(self.output.get(), format_args!("the checkpoint of `{}`", self.path))
    }

    /// What the step added, whatever the type of its output.
    pub fn envelope(&self) -> Result<Envelope<()>> {
        Ok(decode::<Envelope<IgnoredAny>>(self.output.get(), format_args!("the checkpoint of `{}`", self.path))?
            .map(drop))
    }
}

impl std::fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Checkpoint").field("path", &self.path).field("saved_at", &self.saved_at).finish_non_exhaustive()
    }
}

impl Outbox {
    /// A job's checkpoints so far, oldest first. It works while the job runs.
    pub async fn checkpoints(&self, id: JobId) -> Result<Vec<Checkpoint>> {
        let entries = Entry::read(&self.pool, Glance::read(id, &self.pool).await?.job).await?.into_iter();
        let finished = entries.filter_map(|Entry { path, saved_at, output, .. }| {
            Some(Checkpoint { path, saved_at: time(saved_at), output: output? })
        });
        Ok(finished.collect())
    }
}
