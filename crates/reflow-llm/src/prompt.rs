//! What nodes that ask a model have in common: a prompt, hints and a retry policy.

use std::{fmt::Write, time::Duration};

use futures::future::BoxFuture;
use reflow_core::{Context, Hint, Name, Result, Retry};

use crate::{Attachment, Model, REFUSED};

/// Text for a model. Strings are prompts; implement it for a type of your own to make that the
/// input of an [`Extract`](crate::Extract) or an [`Agent`](crate::Agent).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be shown to a model",
    note = "pass a `String`, or implement `reflow_llm::Prompt` for it"
)]
pub trait Prompt: Send + Sync {
    /// Writes the text. An agent calls this before each of its steps, and fails on an error.
    fn render(&self, cx: &mut Context) -> impl Future<Output = Result<String>> + Send;

    /// The images and PDFs that follow the text of a task. By default, none.
    fn attachments(&self) -> Vec<Attachment> {
        Vec::new()
    }

    /// What makes two tasks the same to an agent that a job resumes. By default it is their first
    /// text, so give a key if that holds something like the time.
    fn key(&self) -> Option<String> {
        None
    }
}

impl<P: Prompt> Prompt for (P, Vec<Attachment>) {
    fn render(&self, cx: &mut Context) -> impl Future<Output = Result<String>> + Send {
        self.0.render(cx)
    }

    fn attachments(&self) -> Vec<Attachment> {
        [self.0.attachments(), self.1.clone()].concat()
    }

    fn key(&self) -> Option<String> {
        self.0.key()
    }
}

impl Prompt for String {
    async fn render(&self, _: &mut Context) -> Result<String> {
        Ok(self.clone())
    }
}

impl Prompt for &str {
    async fn render(&self, _: &mut Context) -> Result<String> {
        Ok((*self).to_owned())
    }
}

pub(crate) trait AnyPrompt: Send + Sync {
    fn render_boxed<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Result<String>>;
}

impl<P: Prompt> AnyPrompt for P {
    fn render_boxed<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Result<String>> {
        Box::pin(self.render(cx))
    }
}

pub(crate) struct Asker {
    pub name: Name,
    pub model: Model,
    pub system: Box<dyn AnyPrompt>,
    pub shows: Box<dyn Fn(&Hint) -> bool + Send + Sync>,
    pub retry: Retry,
}

impl Asker {
    pub fn new(name: Name, model: Model) -> Self {
        let retry = Retry::attempts(3).backoff(Duration::from_secs(1), Duration::from_secs(30));
        Self { name, model, system: Box::new(""), shows: Box::new(|_| true), retry }
    }

    /// The hints, to follow the task. They may quote outside text, so never the system prompt.
    pub fn notes(&self, cx: &Context) -> String {
        // A refusal is about one answer, and means nothing to other nodes or other inputs.
        let applies = |hint: &Hint| hint.code() != REFUSED || (cx.attempt() > 1 && self.name == hint.node());
        let mut notes = String::new();
        for hint in cx.hints().filter(|hint| applies(hint) && (self.shows)(hint)) {
            let heading = if notes.is_empty() { "\n\nNotes from earlier steps:" } else { "" };
            // Indented, so that no line of a message can pass for another note.
            _ = write!(notes, "{heading}\n- {}", hint.to_string().replace('\n', "\n  "));
        }
        notes
    }
}
