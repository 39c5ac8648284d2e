//! A run as one stream: what its agent writes, and then how it ended.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Poll, ready},
};

use futures::{FutureExt, Stream, StreamExt, channel::mpsc, stream};
use reflow_core::{Context, Observer, RunOptions, Status, Step};
use serde::Serialize;
use serde_json::Value;

use super::partial;
use crate::{Reply, ToolCall};

/// An item of [`updates`]. Its JSON is such as `{"type": "text", "data": "Hello"}`.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Update<Outcome> {
    /// The next piece of a reply's text.
    Text(String),
    /// A typed answer as far as it is written, not yet checked. It replaces the one before.
    Partial(Value),
    /// The text or the partial answer since the last call is void, and another may follow.
    Restart,
    /// The model has asked for a tool.
    Call(ToolCall),
    /// What the run returned. Always the last.
    Done(Outcome),
}

/// Makes a run and what its agent writes one stream, which loses nothing. `run` must pass the
/// options on to the run, or to [`with_options`](reflow_core::NodeExt::with_options).
///
/// The run goes on while the stream is read, and stops when it is dropped. An agent that is a tool
/// is not heard. Agents that run side by side each need a stream of their own.
pub fn updates<Run: Future>(run: impl FnOnce(RunOptions) -> Run) -> impl Stream<Item = Update<Run::Output>> {
    let (sender, mut waiting) = mpsc::unbounded();
    let feed = Feed(Some(Arc::new(Mutex::new(Reader { sender, text: String::new(), parsed: 0, partial: None }))));
    let (mut running, mut outcome) = (Some(Box::pin(run(RunOptions::new().extension(feed)))), None);
    stream::poll_fn(move |task| {
        loop {
            if let Poll::Ready(Some(update)) = waiting.poll_next_unpin(task) {
                return Poll::Ready(Some(match update {
                    Update::Text(text) => Update::Text(text),
                    Update::Partial(answer) => Update::Partial(answer),
                    Update::Restart => Update::Restart,
                    Update::Call(call) => Update::Call(call),
                }));
            }
            let Some(run) = &mut running else { return Poll::Ready(outcome.take().map(Update::Done)) };
            (outcome, running) = (Some(ready!(run.poll_unpin(task))), None);
        }
    })
}

/// How a reply's text is shown.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Text,
    Object,
    /// An object whose one field is the answer.
    Wrapped,
}

/// The extension through which an agent reaches the stream, if it is to be heard.
#[derive(Clone, Default)]
pub(super) struct Feed(Option<Arc<Mutex<Reader>>>);

impl Feed {
    pub fn of(cx: &Context) -> Self {
        cx.resource().cloned().unwrap_or_default()
    }

    fn reader(&self) -> Option<MutexGuard<'_, Reader>> {
        Some(self.0.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Options under which no agent is heard.
    pub fn muted(&self) -> RunOptions {
        self.0.iter().fold(RunOptions::new(), |options, _| options.extension(Self(None)))
    }

    /// The options of a model call that is about to start.
    pub fn listen(&self, form: Form) -> RunOptions {
        let Some(mut reader) = self.reader() else { return RunOptions::new() };
        reader.restart();
        self.muted().observe(Listener(self.clone(), form))
    }

    /// Makes what was shown agree with the reply, which may have come from a journal or a cache.
    pub fn finish(&self, reply: &Reply, form: Form) {
        let Some(mut reader) = self.reader() else { return };
        // Words beside a tool call are no answer.
        let shown_as = if reply.calls().is_empty() { form } else { Form::Text };
        if shown_as != form || reader.text != reply.text() {
            reader.restart();
            reader.add(reply.text(), shown_as);
        }
        reader.parse(shown_as);
        for call in reply.calls() {
            reader.send(Update::Call(call.clone()));
            reader.clear();
        }
    }
}

/// The stream's other end, and what it has been told of the current reply.
struct Reader {
    sender: mpsc::UnboundedSender<Update<Infallible>>,
    text: String,
    /// How much of the text the last partial answer was made from.
    parsed: usize,
    /// The last partial answer; null if text was shown.
    partial: Option<Value>,
}

impl Reader {
    fn send(&self, update: Update<Infallible>) {
        _ = self.sender.unbounded_send(update);
    }

    fn add(&mut self, text: &str, form: Form) {
        self.text += text;
        if form == Form::Text && !text.is_empty() {
            self.partial = Some(Value::Null);
            self.send(Update::Text(text.into()));
        } else if self.text.len() - self.parsed > self.parsed / 64 {
            // Each partial answer is whole, so one for every piece would take quadratic time.
            self.parse(form);
        }
    }

    fn parse(&mut self, form: Form) {
        self.parsed = self.text.len();
        let answer = match form {
            Form::Text => None,
            Form::Object => partial::so_far(&self.text),
            Form::Wrapped => partial::so_far(&self.text).and_then(|mut json| json.get_mut("value").map(Value::take)),
        };
        if let Some(answer) = answer.filter(|answer| self.partial.as_ref() != Some(answer)) {
            self.partial = Some(answer.clone());
            self.send(Update::Partial(answer));
        }
    }

    fn restart(&mut self) {
        if self.partial.is_some() {
            self.send(Update::Restart);
        }
        self.clear();
    }

    fn clear(&mut self) {
        (self.text, self.parsed, self.partial) = Default::default();
    }
}

/// Observes a model call and all inside it.
#[derive(Clone)]
struct Listener(Feed, Form);

impl Observer for Listener {
    fn start(&self, _: &Step, _: &Context) -> Option<Arc<dyn Observer>> {
        Some(Arc::new(self.clone()))
    }

    fn delta(&self, text: &str, _: &Context) {
        self.0.reader().iter_mut().for_each(|reader| reader.add(text, self.1));
    }

    fn finish(&self, step: &Step, _: &Context) {
        self.0.reader().iter_mut().filter(|_| step.status() != Status::Done).for_each(|reader| reader.restart());
    }
}
