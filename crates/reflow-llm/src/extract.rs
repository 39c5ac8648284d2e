//! Structured output that corrects itself.

use std::{
    fmt,
    sync::{Mutex, MutexGuard, PoisonError},
};

use reflow_core::{Context, Error, Hint, Name, Node, NodeExt, Result, Retry, Settled};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Message, Model, Prompt, Request,
    prompt::Asker,
    saved::{Saved, Shown, Slot, Thread},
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
///
/// In a job it saves the reply that it accepts, and a later attempt reads that again.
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

impl<T: DeserializeOwned> Extract<T> {
    /// The error is written for the model.
    fn read(&self, reply: &str) -> Result<T, String> {
        let value = self.shape.find(reply)?;
        self.validators.iter().try_for_each(|check| check(&value)).map(|()| value)
    }
}

impl<P: Prompt, T: DeserializeOwned + Send> Node<P, T> for Extract<T> {
    async fn act(&self, prompt: P, cx: &mut Context) -> Result<T> {
        if !self.shape.is_lenient {
            self.shape.validator().map_err(Error::permanent)?;
        }
        let Asker { system, retry, .. } = &self.asker;
        let system = format!("{}\n\n{}", system.render_boxed(cx).await?, self.shape.instruction());
        let (text, files) = (prompt.render(cx).await?, prompt.attachments());
        let thread = Thread::start(cx, false).given(&prompt, &text, &files)?;
        let mut request = Request::new(text + &self.asker.notes(cx)).system(system.trim_start());
        request.messages.extend(files.into_iter().map(Message::Attachment));
        request.schema = Some(self.shape.schema.clone());

        let (exchange, answer) = (Exchange(Mutex::new(request)), Slot::empty());
        // Only a saved reply has not been read yet.
        let judge = |reply: String| Ok(answer.take().map_or_else(|| self.read(&reply), Ok)?);
        let saved = Saved { thread, judge, keep: |_: &Error| None, restore: Error::permanent };
        let attempt = Attempt { extract: self, exchange: &exchange, answer: &answer };
        let attempts = attempt.retry(retry.clone()).wrap(saved);
        if cx.path_version() == 1 { cx.run(&attempts, &exchange).await } else { attempts.perform(&exchange, cx).await }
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

/// The request, with the replies that were refused. In hints they would be in the trace.
struct Exchange(Mutex<Request>);

impl Exchange {
    fn request(&self) -> MutexGuard<'_, Request> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shown for &Exchange {
    fn shown(&self) -> impl Serialize {
        self.request().clone()
    }
}

/// The node that one call of an [`Extract`] retries. It gives a reply's text.
struct Attempt<'a, T> {
    extract: &'a Extract<T>,
    exchange: &'a Exchange,
    answer: &'a Slot<T>,
}

impl<'a, T: DeserializeOwned + Send> Node<&'a Exchange, String> for Attempt<'a, T> {
    async fn act(&self, exchange: &'a Exchange, cx: &mut Context) -> Result<String> {
        let request = exchange.request().clone();
        let reply = cx.call(&self.extract.asker.model, request).await?;
        let text = reply.text().to_owned();
        exchange.request().messages.push(Message::Assistant(reply));
        Ok(text)
    }

    async fn settle(&self, text: Result<String>, cx: &mut Context) -> Result<Settled<String>> {
        let text = text?;
        match self.extract.read(&text) {
            Ok(value) => {
                self.answer.put(value);
                Ok(Settled::Done(text))
            }
            Err(reason) => {
                self.exchange.request().messages.push(Message::User(correction(&reason)));
                cx.hint(REFUSED, reason);
                Ok(Settled::Retry)
            }
        }
    }

    fn name(&self) -> Name {
        self.extract.asker.name.clone()
    }
}
