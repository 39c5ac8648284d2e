//! What goes into a run.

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
