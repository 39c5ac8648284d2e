//! What the program that runs a workflow decides.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use reflow_core::{BoxNode, Cost, Node, NodeExt};
use reflow_llm::Model;

use super::{StageInput, StageNode, StageOutput};
use crate::{Gate, Generator};

type Wrap = dyn Fn(&str, StageNode) -> StageNode + Send + Sync;

/// How a workflow runs. By default it uses the file's models, with nobody to ask and no free-form shell.
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    pub(super) generator: Option<Generator>,
    pub(super) model: Option<Model>,
    pub(super) directory: Option<PathBuf>,
    pub(super) allow_shell: bool,
    pub(super) command_timeout: Option<Duration>,
    pub(super) max_tokens: Option<u64>,
    pub(super) max_cost: Option<f64>,
    /// A cost limit of the workflow that calls this one covers it.
    pub(super) is_limited: bool,
    pub(super) spent_before: Cost,
    pub(super) spent_today: Option<f64>,
    pub(super) user: Option<Arc<dyn User>>,
    pub(super) gate: Option<BoxNode<Gate, ()>>,
    pub(super) wrap: Option<Arc<Wrap>>,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Uses this generator for every agent, whatever the files say.
    pub fn generator(self, generator: Generator) -> Self {
        Self { generator: Some(generator), model: None, ..self }
    }

    /// Uses this model for every agent: a provider of your own, or a scripted one.
    pub fn model(self, model: impl Into<Model>) -> Self {
        Self { model: Some(model.into()), generator: None, ..self }
    }

    /// Lets tools work here, and not in [`Definition::directory`](crate::Definition::directory).
    pub fn directory(self, directory: impl Into<PathBuf>) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    /// Whether `Bash` and `shell` may run any command without asking the [`User`].
    pub fn allow_shell(self, allow_shell: bool) -> Self {
        Self { allow_shell, ..self }
    }

    /// How long one command may run. The default is `NERVE_SHELL_TIMEOUT`, or else the config's
    /// `limits.commandTimeout`, or else 120 seconds.
    pub fn command_timeout(self, timeout: Duration) -> Self {
        Self { command_timeout: Some(timeout), ..self }
    }

    /// Limits the tokens of the whole run, in place of the file's limit.
    pub fn max_tokens(self, tokens: u64) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// Limits the dollars of the whole run, in place of the file's limits for the run and for each actor.
    pub fn max_cost(self, dollars: f64) -> Self {
        Self { max_cost: Some(dollars), ..self }
    }

    /// What earlier attempts at this run have cost: the sum of their [`Report::cost`](crate::Report::cost).
    ///
    /// Without it, the run's limits count those earlier calls that a journal gives back.
    pub fn spent_before(self, cost: Cost) -> Self {
        Self { spent_before: cost, ..self }
    }

    /// The dollars that the project's runs have spent today, earlier attempts at this one included.
    ///
    /// Without this, a workflow with a `dailyBudget` does not compile. To count
    /// runs that go on beside this one too, also give the run a [`Budget::asking`](reflow_llm::Budget::asking).
    pub fn spent_today(self, dollars: f64) -> Self {
        Self { spent_today: Some(dollars), ..self }
    }

    /// Who is asked for permission and for answers.
    pub fn user(self, user: impl User) -> Self {
        Self { user: Some(Arc::new(user)), ..self }
    }

    /// Runs `decide` at each gate of a stage whose condition holds. `Ok` opens the gate,
    /// [`Error::paused`](reflow_core::Error::paused) pauses the run, and any other error fails it.
    ///
    /// Without this, a workflow with a gated stage does not compile.
    pub fn gate(self, decide: impl Node<Gate, ()> + 'static) -> Self {
        Self { gate: Some(decide.boxed()), ..self }
    }

    /// Replaces each stage's node with what `wrap` makes of the stage's name and that node.
    ///
    /// The node runs after the stage's condition and gate, and includes its timeout and retries. Its
    /// output is all that later stages depend on, so a wrapper may return a stored one in its place.
    pub fn wrap_stages<N: Node<StageInput, StageOutput> + 'static>(
        self,
        wrap: impl Fn(&str, StageNode) -> N + Send + Sync + 'static,
    ) -> Self {
        Self { wrap: Some(Arc::new(move |name, node| wrap(name, node).boxed())), ..self }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("generator", &self.generator)
            .field("allow_shell", &self.allow_shell)
            .finish_non_exhaustive()
    }
}

/// The person behind a run. By default they permit nothing, answer nothing and are shown nothing.
///
/// Stages that run side by side may call at once. All text but `stage` comes from a model or a
/// command, so escape it before it reaches a terminal.
#[allow(unused_variables)]
pub trait User: Send + Sync + 'static {
    /// Whether this free-form command may run.
    fn allow_command<'a>(&'a self, stage: &'a str, command: &'a str) -> BoxFuture<'a, bool> {
        Box::pin(async { false })
    }

    /// The same question, for a user who can also answer "always". By default it asks
    /// [`allow_command`](Self::allow_command).
    fn permit<'a>(&'a self, stage: &'a str, command: &'a str) -> BoxFuture<'a, Permission> {
        Box::pin(
            async move { if self.allow_command(stage, command).await { Permission::Once } else { Permission::No } },
        )
    }

    /// A tool is about to do this. Its step gets the same line as its attribute [`ACTION`](crate::ACTION).
    fn acting(&self, stage: &str, action: &str) {}

    /// A command was not allowed to run. It comes with secrets masked.
    fn refused(&self, stage: &str, command: &str) {}

    /// The answer to a question from Nerve's `inquire` namespace, if there is anyone to give it.
    fn ask<'a>(&'a self, stage: &'a str, question: &'a Question) -> BoxFuture<'a, Option<String>> {
        Box::pin(async { None })
    }

    /// The result of a tool that has `print: true`.
    fn show(&self, stage: &str, text: &str) {}
}

/// The [`User`]'s answer to whether a command may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    /// It may not.
    No,
    /// This time.
    Once,
    /// This very command, in any stage, until the run ends or pauses.
    Always,
    /// Any command, until the run ends or pauses.
    Everything,
}

/// What a model asks the [`User`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Question {
    /// The question itself.
    pub text: String,
    /// The answers that fit.
    pub answers: Answers,
}

/// The answers that fit a [`Question`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answers {
    /// Any text.
    Text,
    /// `yes` or `no`.
    YesOrNo {
        /// What an empty answer means.
        default: bool,
    },
    /// One of these.
    OneOf(Vec<String>),
    /// Any number of these, with commas between.
    AnyOf(Vec<String>),
}
