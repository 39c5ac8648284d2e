//! Replies and results in the run's journal.

use std::sync::OnceLock;

use reflow_core::{Context, Error, Fingerprint, Node, NodeExt, Result, Wrapper};
use serde::{Serialize, de::DeserializeOwned};

use crate::{Message, budget};

/// Stands for a run of an agent up to some point, at a size that does not grow. It is blank in a
/// run that saves nothing.
#[derive(Clone, Default)]
pub(super) struct Thread(Option<String>);

impl Thread {
    pub fn start() -> Self {
        Self(Some(String::new()))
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

/// Saves a step's output, or an error that the agent is going to go on from.
pub(super) struct Saved<Keep> {
    pub thread: Thread,
    pub keep: Keep,
    pub restore: fn(String) -> Error,
}

impl<I: Send, O: Serialize + DeserializeOwned + Send, Keep> Wrapper<I, O> for Saved<Keep>
where
    Keep: Fn(&Error) -> Option<String> + Send + Sync,
{
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let Some(thread) = &self.thread.0 else { return node.perform(input, cx).await };
        let mut original = OnceLock::new();
        let outcome = {
            let node = node.wrap(AsText { keep: &self.keep, original: &original });
            Box::pin(cx.draft(&node, input, |_| Fingerprint::of(thread))).await?
        };
        budget::catch_up(cx);
        outcome.map_err(|text| original.take().unwrap_or_else(|| (self.restore)(text)))
    }
}

struct AsText<'a, Keep> {
    keep: &'a Keep,
    original: &'a OnceLock<Error>,
}

impl<I: Send, O: Send, Keep> Wrapper<I, O, Result<O, String>> for AsText<'_, Keep>
where
    Keep: Fn(&Error) -> Option<String> + Send + Sync,
{
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<Result<O, String>> {
        node.perform(input, cx).await.map(Ok).or_else(|error| {
            let Some(text) = (self.keep)(&error) else { return Err(error) };
            _ = self.original.set(error);
            Ok(Err(text))
        })
    }
}
