//! What a run was asked to do.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use reflow_outbox::{Job, Kind, NewJob};
use reflow_workflow::{Definition, Generator, Input};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::secrets;
use crate::args::{Resume, Running};

/// Covers the order, the log's entries, and the names of queues, signals and checkpoints.
const VERSION: u32 = 1;

pub const RUN: Kind<Order, ()> = Kind::new("reflow.run");
/// The same jobs, read without their workflows.
pub(super) const COVER: Kind<Cover, ()> = Kind::new(RUN.name());

/// Stages have timeouts of their own.
const NO_TIMEOUT: Duration = Duration::from_hours(365 * 24);

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    workflow: String,
    trigger: String,
    /// Its variables are [sealed](super::secrets).
    pub input: Input,
    /// Where tools work. A relative path starts at the folder that holds `.reflow`.
    pub directory: PathBuf,
    pub generator: Option<Generator>,
    pub allow_shell: bool,
    /// In place of the files' limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_cost: Option<f64>,
    pub definition: Definition,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Cover {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    pub workflow: String,
    pub trigger: String,
    pub input: Input,
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        VERSION => Ok(VERSION),
        other => Err(de::Error::custom(format!("run history version {other} needs a newer Reflow"))),
    }
}

impl Order {
    pub(super) fn new(trigger: String, definition: Definition, input: Input, directory: PathBuf) -> Self {
        let workflow = definition.name().to_owned();
        Self {
            version: VERSION,
            workflow,
            trigger,
            input,
            directory,
            generator: None,
            allow_shell: false,
            max_tokens: None,
            max_cost: None,
            definition,
        }
    }

    /// The input to run with. From here on, the secrets among its variables are masked.
    pub fn opened_input(&self) -> Result<Input> {
        let mut input = self.input.clone();
        input.variables = serde_json::from_str(&secrets::open(serde_json::to_string(&input.variables)?)?)?;
        secrets::keep(&self.definition, &input);
        Ok(input)
    }

    /// Takes what the command line sets, and keeps the rest.
    pub fn under(self, running: &Running) -> Result<Self> {
        Ok(Self {
            generator: running.generator()?.or(self.generator),
            allow_shell: self.allow_shell || running.allow_shell,
            ..self
        })
    }

    /// The same, with the limits that the command line raises.
    pub fn resumed(self, args: &Resume) -> Result<Self> {
        Self { max_tokens: args.max_tokens.or(self.max_tokens), max_cost: args.max_cost.or(self.max_cost), ..self }
            .under(&args.running)
    }

    /// Stages retry by their own rules. A whole run starts again only when someone asks.
    pub fn job(self, queue: Queue) -> NewJob {
        RUN.job(self).queue(queue.name()).lease(queue.lease()).timeout(NO_TIMEOUT).attempts(1).no_restart().keep()
    }
}

/// Who runs a run.
#[derive(Clone, Copy, PartialEq)]
pub enum Queue {
    /// The command that started or resumed it. No worker takes these.
    Command,
    Server,
}

impl Queue {
    pub(super) fn of(job: &Job) -> Self {
        if job.queue == Self::Server.name() { Self::Server } else { Self::Command }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "reflow-command",
            Self::Server => "reflow-serve",
        }
    }

    /// How long a silent process counts as alive, which is how long `resume` waits after `kill -9`.
    pub(super) fn lease(self) -> Duration {
        Duration::from_secs(match self {
            Self::Command => 5,
            Self::Server => 15,
        })
    }
}
