//! A stage, its gates, and what goes into it and comes out.

use std::collections::BTreeMap;
use std::time::Duration;

use reflow_core::BoxNode;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::is_false;
use crate::condition::Condition;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub name: String,
    pub agent: String,
    pub description: String,
    /// Those named by `dependsOn`, then those that the condition reads.
    pub depends_on: Vec<String>,
    pub outputs: Vec<String>,
    pub condition: Option<Condition>,
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub gate: Option<Gate>,
    /// The gates whose `trigger` names it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub triggered: Vec<Gate>,
}

impl Stage {
    pub fn gates(&self) -> impl Iterator<Item = &Gate> {
        self.gate.iter().chain(&self.triggered)
    }
}

/// An approval that a stage waits for. Optional and self-approving gates never appear.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gate {
    /// The gate's `id`, or else its `name`.
    pub id: String,
    /// The stage that waits.
    pub stage: String,
    /// What the approver is asked to judge, or nothing.
    pub description: String,
    /// Who should decide. Empty means anyone.
    pub approvers: Vec<String>,
    /// How long the decision may take.
    pub timeout: Option<Duration>,
    /// Whether it comes after the stage's work, and not before.
    #[serde(default, skip_serializing_if = "is_false")]
    pub after: bool,
    /// What is to be judged, by stage: the results that the stage would get, or its own after it.
    /// It is filled in when a run reaches the gate.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub results: BTreeMap<String, StageOutput>,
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
