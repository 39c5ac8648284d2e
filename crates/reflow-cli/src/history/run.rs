//! A run as it stands, from its job and its log. These are the objects that `--json` prints.

use std::collections::HashMap;
use std::fmt;

use anyhow::Result;
use jiff::Timestamp;
use reflow_core::{Step, Trace, Usage};
use reflow_outbox::{Job, JobId};
use reflow_workflow::{Gate, Report, Status};
use serde::Serialize;
use serde_json::{Map, Value};

use super::gate::Gates;
use super::log::{self, Entry, Event, Role, Totals};
use super::order::{COVER, Order, Queue, RUN};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Queued,
    Running,
    Paused,
    Interrupted,
    Succeeded,
    Failed,
    Cancelled,
}

impl State {
    /// Whether the run goes on without anyone asking.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }
}

impl From<reflow_outbox::Status> for State {
    fn from(status: reflow_outbox::Status) -> Self {
        use reflow_outbox::Status::*;
        match status {
            Queued => Self::Queued,
            Running | Undoing => Self::Running,
            Paused => Self::Paused,
            Interrupted => Self::Interrupted,
            Completed => Self::Succeeded,
            Cancelled => Self::Cancelled,
            _ => Self::Failed,
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a list shows of a run.
#[derive(Serialize)]
pub struct Heading {
    pub run_id: JobId,
    pub workflow: String,
    pub status: State,
    pub trigger: String,
    pub task: Option<String>,
    pub started_at: Timestamp,
    pub finished_at: Option<Timestamp>,
}

impl Heading {
    pub(super) fn of(job: &Job) -> Result<Self> {
        let (cover, queue) = (job.input(COVER)?.value, Queue::of(job));
        // Its command died before it began. No worker will come for it.
        let is_left = queue == Queue::Command
            && job.due_at.is_some_and(|due| due.elapsed().is_ok_and(|wait| wait > queue.lease()));
        Ok(Self {
            run_id: job.id,
            workflow: cover.workflow,
            status: if is_left { State::Interrupted } else { job.status.into() },
            trigger: cover.trigger,
            task: cover.input.task,
            started_at: job.created_at.try_into()?,
            finished_at: job.finished_at.map(Timestamp::try_from).transpose()?,
        })
    }
}

#[derive(Serialize)]
pub struct Run {
    #[serde(flatten)]
    pub heading: Heading,
    pub steps: Vec<Stage>,
    /// As of the last time that a process stopped running it.
    pub outputs: Map<String, Value>,
    pub usage: Usage,
    /// Whether a server reported no tokens, so that some are estimates.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// In US dollars. Nothing if some of the tokens have no known price.
    pub cost: Option<f64>,
    /// The gates that it waits at.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<Gate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether a gate was rejected or has expired, so that resuming cannot help.
    #[serde(skip)]
    pub is_shut_out: bool,
    #[serde(skip)]
    pub order: Order,
    #[serde(skip)]
    pub queue: Queue,
    #[serde(skip)]
    pub log: Vec<Entry>,
}

#[derive(Serialize)]
pub struct Stage {
    pub name: String,
    pub status: Status,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub summary: String,
    /// The commands that it was not allowed to run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refused: Vec<String>,
}

impl Run {
    pub(super) fn of(job: &Job, log: Vec<Entry>, Gates { mut open, shut }: Gates) -> Result<Self> {
        let (order, latest) = (job.input(RUN)?.value, log::attempts(&log).next_back().unwrap_or_default());
        let mut heading = Heading::of(job)?;
        if shut.is_some() {
            open.clear();
            if heading.status != State::Running {
                heading.status = State::Failed;
            }
        }
        let shuts = |entry: &Entry| match &entry.event {
            Event::Decided { decision, .. } => !decision.approved,
            event => matches!(event, Event::Expired(_)),
        };
        let is_shut_out = shut.is_some() || log.iter().any(shuts);
        let error = match heading.status {
            State::Failed => shut.or_else(|| first_failure(latest)).or_else(|| job.cause().map(str::to_owned)),
            State::Interrupted | State::Cancelled => Some(format!("the run was {}", heading.status)),
            _ => None,
        };
        let cost = Totals::of(&log).cost;
        Ok(Self {
            steps: stages(&order, &log, heading.status, &open),
            outputs: last_report(&log).map(|report| report.outputs.clone()).unwrap_or_default(),
            usage: cost.usage(),
            estimated: log.iter().any(|entry| matches!(&entry.event, Event::Ended(report) if report.estimated)),
            cost: cost.dollars(),
            gates: open,
            queue: Queue::of(job),
            is_shut_out,
            error,
            heading,
            order,
            log,
        })
    }

    /// What the last stage to succeed gave: its one output, or an object of several, or else its closing words.
    pub fn result(&self) -> Value {
        let stages: HashMap<_, _> = self.steps.iter().map(|stage| (&stage.name, stage)).collect();
        let layers = self.order.definition.layers();
        let mut backwards = layers.iter().flatten().rev().filter_map(|name| stages.get(name));
        let Some(last) = backwards.find(|stage| stage.status == Status::Succeeded) else { return "".into() };
        let outputs = self.log.iter().rev().find_map(|entry| match &entry.event {
            Event::Outputs(outputs) if entry.stage.as_ref() == Some(&last.name) => Some(outputs),
            _ => None,
        });
        match outputs {
            Some(outputs) if outputs.len() > 1 => outputs.clone().into(),
            _ => outputs
                .and_then(|outputs| outputs.values().next().cloned())
                .unwrap_or_else(|| last.summary.clone().into()),
        }
    }

    pub fn trace(&self) -> Result<Trace> {
        super::trace::trace(&self.log, self.heading.status == State::Running)
    }
}

fn last_report(entries: &[Entry]) -> Option<&Report> {
    entries.iter().rev().find_map(|entry| if let Event::Ended(report) = &entry.event { Some(report) } else { None })
}

fn stage_steps(entries: &[Entry]) -> impl Iterator<Item = (&Step, Status)> {
    entries.iter().filter_map(|entry| match &entry.event {
        Event::Started { step, role: Some(Role::Stage(status)), .. }
        | Event::Finished { step, role: Some(Role::Stage(status)), .. } => Some((step, *status)),
        _ => None,
    })
}

fn first_failure(entries: &[Entry]) -> Option<String> {
    let mut failed = stage_steps(entries).filter(|(_, status)| *status == Status::Failed);
    failed.find_map(|(step, _)| Some(format!("stage `{}` failed: {}", step.name(), step.error()?)))
}

/// From the latest attempt's report, or from its steps if it is still going or was killed.
fn stages(order: &Order, log: &[Entry], state: State, gates: &[Gate]) -> Vec<Stage> {
    let (attempt, mut refused) = (log::attempts(log).next_back().unwrap_or_default(), HashMap::<_, Vec<_>>::new());
    for entry in log {
        if let (Some(stage), Event::Refused(command)) = (&entry.stage, &entry.event) {
            refused.entry(stage.as_str()).or_default().push(command.clone());
        }
    }
    let stage = |name: &str, status, summary: &str| Stage {
        name: name.to_owned(),
        status: match status {
            Status::Running if state != State::Running => Status::Cancelled,
            Status::Running if gates.iter().any(|gate| gate.stage == name) => Status::Paused,
            Status::Paused if matches!(state, State::Failed | State::Cancelled) => Status::Cancelled,
            status => status,
        },
        summary: summary.to_owned(),
        refused: refused.get(name).cloned().unwrap_or_default(),
    };
    if let Some(report) = last_report(attempt).filter(|report| !report.steps.is_empty()) {
        return report.steps.iter().map(|step| stage(&step.name, step.status, &step.summary)).collect();
    }
    let seen: HashMap<&str, _> = stage_steps(attempt).map(|(step, status)| (&**step.name(), status)).collect();
    order.definition.stages().map(|name| stage(name, seen.get(name).copied().unwrap_or_default(), "")).collect()
}
