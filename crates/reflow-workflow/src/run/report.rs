//! The state of one run, and the report made from it.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use reflow_core::{Cost, Error, ErrorKind, Usage};
use reflow_llm::Budget;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::limits::{Limits, Meter};
use super::{Input, StageOutput};
use crate::model::{Definition, Format, is_false};

/// How far a run, or one of its stages, came.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// It has not started.
    #[default]
    Pending,
    /// It has started and not ended.
    Running,
    /// It ended well.
    Succeeded,
    /// It ended with an error. A cancelled run has failed.
    Failed,
    /// A stage whose condition was false.
    Skipped,
    /// It waits at a gate.
    Paused,
    /// A stage that was cut short, or never started, because the run ended.
    Cancelled,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What a run did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// `Succeeded`, `Failed` or `Paused` once the run has ended.
    pub status: Status,
    /// Every stage, in file order.
    pub steps: Vec<StepReport>,
    /// From APEX, each finished stage's outputs under its name. From Nerve, the variables that actors set.
    pub outputs: Map<String, Value>,
    /// The tokens spent, failed attempts included. A stage whose output was stored earlier spends none.
    pub usage: Usage,
    /// The same tokens, with their price where that is known.
    #[serde(default)]
    pub cost: Cost,
    /// Whether a server reported no tokens, so that some of these are estimates.
    #[serde(default, skip_serializing_if = "is_false")]
    pub estimated: bool,
    /// Why it failed or paused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// One stage in a [`Report`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StepReport {
    /// The stage's name.
    pub name: String,
    /// How far it came.
    pub status: Status,
    /// The agent's closing words, or nothing.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub summary: String,
    /// The commands that it asked for and was not allowed to run, with secrets masked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
}

/// A view of the latest run that was given it through [`Input::progress`].
#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<Option<Arc<Ledger>>>>);

impl Progress {
    /// A view of no run yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The run as it stands, while it goes on or after it ends in any way.
    pub fn report(&self) -> Report {
        lock(&self.0).as_ref().map(|ledger| ledger.report()).unwrap_or_default()
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress").finish_non_exhaustive()
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Ledger {
    pub definition: Arc<Definition>,
    pub task: Option<String>,
    pub budget: Budget,
    pub meter: Meter,
    /// The commands that the user has allowed for the rest of the run. `None` stands for all.
    pub permitted: tokio::sync::Mutex<Vec<Option<String>>>,
    pub state: Mutex<State>,
}

pub(super) struct State {
    pub variables: Map<String, Value>,
    pub statuses: Vec<Status>,
    pub outputs: Vec<Option<StageOutput>>,
    pub refused: Vec<Vec<String>>,
    ending: Option<(Status, Option<String>)>,
}

impl Ledger {
    pub fn open(definition: Arc<Definition>, limits: &Limits, input: Input) -> Arc<Self> {
        let count = definition.stages.len();
        let state = State {
            variables: input.variables,
            statuses: vec![Status::Pending; count],
            outputs: vec![None; count],
            refused: vec![Vec::new(); count],
            ending: None,
        };
        let meter = Meter::default();
        let ledger = Arc::new(Self {
            definition,
            task: input.task,
            budget: limits.budget(&meter),
            meter,
            permitted: Default::default(),
            state: Mutex::new(state),
        });
        if let Some(progress) = input.progress {
            *lock(&progress.0) = Some(ledger.clone());
        }
        ledger
    }

    pub fn set(&self, position: usize, status: Status) {
        lock(&self.state).statuses[position] = status;
    }

    pub fn deliver(&self, position: usize, output: StageOutput) {
        let mut state = lock(&self.state);
        if self.definition.format == Format::Nerve {
            state.variables.extend(output.outputs.clone());
        }
        if state.refused[position].is_empty() {
            state.refused[position].clone_from(&output.refused);
        }
        state.outputs[position] = Some(output);
    }

    pub fn close(&self, error: Option<&Error>) {
        let status = match error.map(Error::kind) {
            None => Status::Succeeded,
            Some(ErrorKind::Paused) => Status::Paused,
            Some(_) => Status::Failed,
        };
        let mut state = lock(&self.state);
        for stage in &mut state.statuses {
            if *stage == Status::Running || *stage == Status::Pending && status == Status::Failed {
                *stage = Status::Cancelled;
            }
        }
        state.ending = Some((status, error.map(|error| format!("{error:?}"))));
    }

    pub fn report(&self) -> Report {
        let state = lock(&self.state);
        let (status, error) = state.ending.clone().unwrap_or((Status::Running, None));
        let (cost, estimated) = self.meter.read();
        let mut report = Report { status, usage: cost.usage(), cost, estimated, error, ..Report::default() };
        for ((name, &status), output) in self.definition.stages().zip(&state.statuses).zip(&state.outputs) {
            let summary = output.as_ref().map(|output| output.summary.clone()).unwrap_or_default();
            let refused = state.refused[report.steps.len()].clone();
            report.steps.push(StepReport { name: name.to_owned(), status, summary, refused });
            match (output, self.definition.format) {
                (Some(output), Format::Apex) => {
                    drop(report.outputs.insert(name.to_owned(), output.outputs.clone().into()))
                }
                (Some(output), Format::Nerve) => report.outputs.extend(output.outputs.clone()),
                (None, _) => {}
            }
        }
        report
    }
}
