//! Replies and results in the run's journal.

use std::sync::{Mutex, PoisonError};

use reflow_core::{Context, Error, Fingerprint, Name, Node, NodeExt, Result, RunOptions, Wrapper};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Attachment, Budget, Message, ModelError, Prompt, Request, ToolCall,
    budget::{self, Receipt},
};

/// Stands for a conversation up to some point, at a size that does not grow. It is blank in a
/// run that saves nothing.
#[derive(Clone, Default)]
pub(crate) struct Thread(Option<String>);

impl Thread {
    /// Among the checkpoints of a job that 0.1 began, a new one could be taken for one that has
    /// moved. So such a job saves only if it `must`.
    pub fn start(cx: &Context, must: bool) -> Self {
        Self((cx.journal().is_some() && (cx.path_version() > 1 || must)).then(String::new))
    }

    /// `text` and `files` are what the task has rendered.
    pub fn given(&self, task: &impl Prompt, text: &str, files: &[Attachment]) -> Result<Self> {
        self.then(&(task.key().as_deref().unwrap_or(text), files))
    }

    pub fn then(&self, next: &impl Serialize) -> Result<Self> {
        Ok(Self(self.0.as_ref().map(|last| Fingerprint::of(&(last, next))).transpose()?.map(|next| next.to_string())))
    }

    /// Leaves out a reply's cost and the part in rig's format, which a release may change.
    pub fn after(&self, message: &Message) -> Result<Self> {
        match message {
            Message::Assistant(reply) => self.then(&(reply.text(), reply.calls())),
            message => self.then(message),
        }
    }
}

/// What a recording shows of a step's input.
pub(crate) trait Shown: Send {
    fn shown(&self) -> impl Serialize;
}

impl Shown for ToolCall {
    fn shown(&self) -> impl Serialize {
        self
    }
}

impl Shown for Request {
    /// Leaves out the model's last reply and all before it, which the thread stands for.
    fn shown(&self) -> impl Serialize {
        let news =
            self.messages.iter().rposition(|message| matches!(message, Message::Assistant(_))).map_or(0, |at| at + 1);
        Self { messages: self.messages[news..].to_vec(), ..self.clone() }
    }
}

/// Saves what comes of a step.
///
/// An answer that is of no use stays in the journal for the tokens that it cost. A later attempt
/// passes over it, and asks the step's next question.
pub(crate) struct Saved<Judge, Keep> {
    pub thread: Thread,
    /// Takes an output, new or saved, or turns it down.
    pub judge: Judge,
    /// The text of an error that the caller is going to go on from.
    pub keep: Keep,
    pub restore: fn(String) -> Error,
}

#[derive(Serialize, Deserialize)]
struct Kept<O> {
    /// `None` for a failure.
    outcome: Option<Result<O, String>>,
    /// Those of all its attempts. Of their steps the journal keeps only the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    receipts: Vec<Receipt>,
}

impl<I: Shown, O: Serialize + DeserializeOwned + Send, Out: Send, Judge, Keep> Wrapper<I, O, Out> for Saved<Judge, Keep>
where
    Judge: Fn(O) -> Result<Out> + Send + Sync,
    Keep: Fn(&Error) -> Option<String> + Send + Sync,
{
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<Out> {
        let Some(thread) = &self.thread.0 else { return node.perform(input, cx).await.and_then(&self.judge) };
        let about = cx.is_recorded().then(|| serde_json::to_value(input.shown())).transpose()?;
        let mut asking = Asking { node, keep: &self.keep, next: Slot::of(Ok(input)) };
        loop {
            cx.describe(|| &about);
            let kept = Box::pin(cx.draft(&asking, (), |_| Fingerprint::of(thread))).await;
            let Kept { outcome, receipts } = kept.map_err(ModelError::restore)?;
            budget::count(&receipts, cx);
            let next = match (outcome.map(|outcome| outcome.map(&self.judge)), asking.next.take()) {
                (Some(Ok(Ok(output))), _) => return Ok(output),
                (Some(Err(_)), Some(Err(error))) => return Err(error),
                (Some(Err(text)), _) => return Err((self.restore)(text)),
                // The next question fails with this error, so that a replay of the job ends there too.
                (Some(Ok(Err(error))), None) => Some(Err(error)),
                (_, next) => next,
            };
            asking.next = Slot(next.into());
        }
    }
}

/// Stands for a node while the journal has no answer.
struct Asking<'a, N, Keep, I> {
    node: &'a N,
    keep: &'a Keep,
    /// The input until the node has had it, and then its error.
    next: Slot<Result<I>>,
}

impl<I: Send, O: Send, N: Node<I, O>, Keep> Node<(), Kept<O>> for Asking<'_, N, Keep, I>
where
    Keep: Fn(&Error) -> Option<String> + Send + Sync,
{
    fn act(&self, (): (), cx: &mut Context) -> impl Future<Output = Result<Kept<O>>> + Send {
        self.perform((), cx)
    }

    async fn perform(&self, (): (), cx: &mut Context) -> Result<Kept<O>> {
        let input = self.next.take().ok_or("a step was asked for its answer twice")??;
        let till = Budget::till(cx);
        let node = self.node.with_options(|_| till.iter().cloned().fold(RunOptions::new(), RunOptions::extension));
        let outcome = node.perform(input, cx).await;
        let receipts = till.iter().flat_map(Budget::take_receipts).collect::<Vec<_>>();
        let error = match outcome {
            Ok(output) => return Ok(Kept { outcome: Some(Ok(output)), receipts }),
            Err(error) => error,
        };
        let outcome = (self.keep)(&error).map(Err);
        if outcome.is_none() && (receipts.is_empty() || error.is_interruption()) {
            return Err(error);
        }
        self.next.put(Err(error));
        Ok(Kept { outcome, receipts })
    }

    fn name(&self) -> Name {
        self.node.name()
    }
}

/// Passes a value by a node that is only lent.
pub(crate) struct Slot<T>(Mutex<Option<T>>);

impl<T> Slot<T> {
    pub fn empty() -> Self {
        Self(Mutex::new(None))
    }

    fn of(value: T) -> Self {
        Self(Mutex::new(Some(value)))
    }

    pub fn put(&self, value: T) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(value);
    }

    pub fn take(&self) -> Option<T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}
