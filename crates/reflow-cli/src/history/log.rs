//! A run's log. It is written as things happen, so the trace that is made from it is there while
//! the run goes on and after its process is killed.

use std::time::Duration;

use jiff::Timestamp;
use reflow_core::{Cost, Step};
use reflow_llm::mask_secrets;
use reflow_outbox::{JobId, Log};
use reflow_workflow::{Gate, Report, Status};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Decision, v1};

/// The outbox cuts longer lines. A larger entry takes several, each but the last ending in [`CONTINUED`].
const LINE_BYTES: usize = 4 << 20;
const CONTINUED: char = '\n';

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    pub event: Event,
}

impl Entry {
    /// The same, with no known secret in any of its texts.
    pub fn masked(self) -> Self {
        let mut event = serde_json::to_value(&self.event).expect("an entry's maps have text keys");
        if !mask(&mut event) {
            return self;
        }
        // It fails only if a secret is also one of the format's own words.
        Self { event: serde_json::from_value(event).unwrap_or_else(|_| Event::Text(String::new())), ..self }
    }

    pub fn write(&self, log: &Log) {
        let json = serde_json::to_string(self).expect("an entry's maps have text keys");
        let mut rest = json.as_str();
        while rest.len() > LINE_BYTES {
            let line;
            (line, rest) = rest.split_at(rest.floor_char_boundary(LINE_BYTES));
            log.write(format!("{line}{CONTINUED}"));
        }
        log.write(rest);
    }

    /// The whole entries in `lines`. Adds the lines that they take to `cursor`.
    pub(super) fn read(lines: &[String], cursor: &mut usize) -> serde_json::Result<Vec<Self>> {
        let is_last = |line: &String| !line.ends_with(CONTINUED);
        let entries = lines.split_inclusive(is_last).filter(|parts| parts.last().is_some_and(is_last));
        let parse = |parts: &[String]| {
            *cursor += parts.len();
            let json = String::from_iter(parts.iter().map(|part| part.trim_end_matches(CONTINUED)));
            let entry = v1::upgrade(serde_json::from_str(&json)?);
            // Its writer may not have known the secret.
            Ok(if mask_secrets(&json) == json { entry } else { entry.masked() })
        };
        entries.map(parse).collect()
    }
}

/// Returns whether it changed anything.
fn mask(value: &mut Value) -> bool {
    match value {
        Value::String(text) => {
            let masked = mask_secrets(&*text);
            std::mem::replace(text, masked) != *text
        }
        Value::Array(items) => items.iter_mut().map(mask).filter(|&changed| changed).count() > 0,
        Value::Object(fields) => fields.values_mut().map(mask).filter(|&changed| changed).count() > 0,
        _ => false,
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// A process starts or resumes the run. Steps are numbered afresh.
    Began {
        run_id: JobId,
        workflow: String,
    },
    Started {
        id: u64,
        parent: Option<u64>,
        step: Step,
        role: Option<Role>,
    },
    Finished {
        id: u64,
        step: Step,
        role: Option<Role>,
    },
    /// The tool in the step `id` is about to run this command, or to work on this path.
    Acting {
        id: u64,
        tool: String,
        action: String,
    },
    Retrying {
        whole_stage: bool,
        attempt: u32,
        error: String,
        wait_ms: u64,
    },
    /// Whole lines that a model wrote.
    Text(String),
    /// The result of a tool with `print: true`.
    Printed(String),
    /// A command that was not allowed to run.
    Refused(String),
    Outputs(Map<String, Value>),
    /// The stage's checkpoint stands in for it.
    Reused,
    Waiting(Gate),
    Decided {
        gate: String,
        decision: Decision,
    },
    /// The time of the gate with this id ran out.
    Expired(String),
    /// The process stops running it, in any way but being killed.
    Ended(Report),
}

/// What a step is to the run.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Workflow,
    Stage(Status),
    /// Where a stage works, once past its condition and its gate.
    Work,
    Inner,
}

/// The entries of each process that has run the run.
pub(super) fn attempts(log: &[Entry]) -> impl DoubleEndedIterator<Item = &[Entry]> {
    log.chunk_by(|_, next| !matches!(next.event, Event::Began { .. }))
}

/// Over all attempts, without the waits between them.
#[derive(Default)]
pub struct Totals {
    pub steps: usize,
    pub time: Duration,
    pub cost: Cost,
}

impl Totals {
    pub fn of(log: &[Entry]) -> Self {
        let mut totals = Self::default();
        for entry in log {
            match &entry.event {
                Event::Started { .. } => totals.steps += 1,
                Event::Finished { step, .. } => totals.cost += step.cost(),
                _ => {}
            }
        }
        let spans =
            attempts(log).filter_map(|entries| entries.last()?.at.duration_since(entries.first()?.at).try_into().ok());
        Self { time: spans.fold(Duration::ZERO, Duration::saturating_add), ..totals }
    }
}
