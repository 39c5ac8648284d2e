//! What goes into a run, and into and out of each stage.

use std::collections::BTreeMap;

use reflow_core::BoxNode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Progress;

/// What a run starts from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Input {
    /// What APEX stages work on. In Nerve it fills `{{ task }}`, or else replaces each actor's task.
    pub task: Option<String>,
    /// Nerve's shared variables. APEX agents are shown them.
    pub variables: Map<String, Value>,
    #[serde(skip)]
    pub(super) progress: Option<Progress>,
}

impl Input {
    /// No task and no variables.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the task. It is text, never a template.
    #[must_use]
    pub fn task(self, task: impl Into<String>) -> Self {
        Self { task: Some(task.into()), ..self }
    }

    /// Sets a variable.
    #[must_use]
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// Lets `progress` follow the run, so that there is a report also when it fails or pauses.
    #[must_use]
    pub fn progress(self, progress: &Progress) -> Self {
        Self { progress: Some(progress.clone()), ..self }
    }
}

/// A stage's work, with its timeout and retries.
pub type StageNode = BoxNode<StageInput, StageOutput>;

/// All that a stage knows of the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StageInput {
    /// The stage's name.
    pub stage: String,
    /// The stage's `description`.
    pub description: String,
    /// The run's task.
    pub task: Option<String>,
    /// The run's variables, with those that earlier Nerve actors set.
    pub variables: Map<String, Value>,
    /// What each direct dependency gave. A skipped one is stood in for by its own dependencies.
    pub results: BTreeMap<String, StageOutput>,
}

/// All that a stage leaves for later ones.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StageOutput {
    /// The agent's closing words, or nothing.
    pub summary: String,
    /// An APEX stage's declared outputs, or the variables that a Nerve actor set.
    pub outputs: Map<String, Value>,
    /// The notes of Nerve's `reasoning` namespace, which the next actor starts with.
    pub thoughts: Vec<String>,
    /// The commands that the agent asked for and was not allowed to run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
}

impl StageOutput {
    /// A result with no outputs yet.
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), ..Self::default() }
    }

    /// Sets an output.
    #[must_use]
    pub fn output(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.outputs.insert(name.into(), value.into());
        self
    }
}
