//! Structured output that corrects itself.

use std::{
    fmt,
    sync::{Mutex, MutexGuard, PoisonError},
};

use reflow_core::{Context, Error, Hint, Name, Node, Result, Retry, Settled, with_retry};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    Message, Model, Prompt, Request,
    prompt::Asker,
    schema::{Shape, correction},
};

/// The code of the hint that says why an [`Extract`] or an [`Agent`](crate::Agent) refused a reply.
pub const REFUSED: &str = "llm.refused";

pub(crate) type Validator<T> = dyn Fn(&T) -> Result<(), String> + Send + Sync;

/// A node that turns a [`Prompt`] into a `T`.
///
/// The model is given `T`'s schema, doc comments included. A reply that does not fit it, or that a
/// validator rejects, is refused: the reason becomes a [`REFUSED`] hint, and the next attempt shows
/// the model its reply and that reason. Every attempt is a step in the trace.
#[must_use]
pub struct Extract<T> {
    asker: Asker,
    shape: Shape<T>,
    validators: Vec<Box<Validator<T>>>,
}

impl Extract<Value> {
    /// Asks for JSON whose schema is known only at run time. If that schema is invalid, or has a
    /// `$ref` to anything outside itself, every run fails before it asks the model.
    pub fn with_schema(name: impl Into<Name>, model: impl Into<Model>, schema: Value) -> Self {
        Self { shape: Shape::described_by(schema), ..Self::new(name, model) }
    }
}

impl<T: JsonSchema> Extract<T> {
    /// A node with this name that asks `model`.
    pub fn new(name: impl Into<Name>, model: impl Into<Model>) -> Self {
        Self { asker: Asker::new(name.into(), model.into()), shape: Shape::new(), validators: Vec::new() }
    }

    /// Sets the system prompt. The schema follows it.
    pub fn system(mut self, prompt: impl Prompt + 'static) -> Self {
        self.asker.system = Box::new(prompt);
        self
    }

    /// Adds a check. Its error is shown to the model, so say what would be right.
    pub fn validate(mut self, check: impl Fn(&T) -> Result<(), String> + Send + Sync + 'static) -> Self {
        self.validators.push(Box::new(check));
        self
    }

    /// Leaves it to serde and the validators whether a reply fits, for when they take more than the
    /// schema asks for, such as `"true"` for a boolean. Echoes and drafts are still refused.
    pub fn lenient(mut self) -> Self {
        self.shape.is_lenient = true;
        self
    }

    /// Chooses the upstream hints that the model sees. By default it sees all.
    pub fn hints(mut self, shows: impl Fn(&Hint) -> bool + Send + Sync + 'static) -> Self {
        self.asker.shows = Box::new(shows);
        self
    }

    /// Sets the attempts for refusals and transient errors together. The default is 3.
    pub fn retry(mut self, policy: impl Into<Retry>) -> Self {
        self.asker.retry = policy.into();
        self
    }
}

impl<P: Prompt, T: DeserializeOwned + Send> Node<P, T> for Extract<T> {
    async fn act(&self, prompt: P, cx: &mut Context) -> Result<T> {
        if !self.shape.is_lenient {
            self.shape.validator().map_err(Error::permanent)?;
        }
        let Asker { system, retry, .. } = &self.asker;
        let system = format!("{}\n\n{}", system.render_boxed(cx).await?, self.shape.instruction());
        let task = prompt.render(cx).await? + &self.asker.notes(cx);
        let mut request = Request::new(task).system(system.trim_start());
        request.messages.extend(prompt.attachments().into_iter().map(Message::Attachment));
        request.schema = Some(self.shape.schema.clone());

        let attempts = with_retry(Attempt { extract: self, conversation: Mutex::new(request) }, retry.clone());
        Ok(if cx.path_version() == 1 { cx.run(&attempts, ()).await } else { attempts.perform((), cx).await }??)
    }

    fn name(&self) -> Name {
        self.asker.name.clone()
    }
}

impl<T> fmt::Debug for Extract<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Extract")
            .field("name", &self.asker.name)
            .field("model", &self.asker.model)
            .finish_non_exhaustive()
    }
}

/// The node that one call of an [`Extract`] retries. Refused replies stay here and not in hints,
/// which would put them in the trace.
struct Attempt<'a, T> {
    extract: &'a Extract<T>,
    conversation: Mutex<Request>,
}

impl<T> Attempt<'_, T> {
    fn conversation(&self) -> MutexGuard<'_, Request> {
        self.conversation.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

type Parsed<T> = Result<T, String>;

impl<T: DeserializeOwned + Send> Node<(), Parsed<T>> for Attempt<'_, T> {
    async fn act(&self, (): (), cx: &mut Context) -> Result<Parsed<T>> {
        let request = self.conversation().clone();
        let reply = cx.call(&self.extract.asker.model, request).await?;
        let parsed = self.extract.shape.find(reply.text());
        self.conversation().messages.push(Message::Assistant(reply));
        Ok(parsed)
    }

    async fn settle(&self, parsed: Result<Parsed<T>>, cx: &mut Context) -> Result<Settled<Parsed<T>>> {
        let validate = |value| self.extract.validators.iter().try_for_each(|check| check(&value)).map(|()| value);
        match parsed?.and_then(validate) {
            Ok(value) => Ok(Settled::Done(Ok(value))),
            Err(reason) => {
                self.conversation().messages.push(Message::User(correction(&reason)));
                cx.hint(REFUSED, reason);
                Ok(Settled::Retry)
            }
        }
    }

    fn name(&self) -> Name {
        self.extract.asker.name.clone()
    }
}
