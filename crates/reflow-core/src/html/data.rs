//! What the page's script is given. `script/types.d.ts` describes the same.
//!
//! It is not the trace's serial form, since JavaScript would round that form's 64-bit numbers.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;

use crate::serial::is_default;
use crate::{Cost, Error, Hint, Name, Status, Step, StepKind, Trace};

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Heading {
    pub title: Option<String>,
    pub status: Option<String>,
    pub notes: Vec<String>,
    pub resumed: bool,
}

#[derive(Serialize)]
pub(super) struct Data<'a> {
    heading: &'a Heading,
    /// When the first step started, in Unix milliseconds.
    began: u128,
    cost: Cost,
    omitted: u64,
    steps: Vec<Row<'a>>,
}

impl<'a> Data<'a> {
    pub fn of(trace: &'a Trace, heading: &'a Heading) -> Self {
        let first = trace.steps().filter_map(Step::start).min().unwrap_or(UNIX_EPOCH);
        Self {
            heading,
            began: first.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis(),
            cost: trace.cost(),
            omitted: trace.omitted(),
            steps: trace.steps().map(|step| Row::of(step, first)).collect(),
        }
    }
}

#[derive(Serialize)]
struct Row<'a> {
    label: String,
    /// What it adds to the path, where that is not its label.
    #[serde(skip_serializing_if = "is_default")]
    segment: Option<String>,
    kind: StepKind,
    depth: usize,
    status: Status,
    /// Nanoseconds from the first start, unless it is untimed.
    #[serde(skip_serializing_if = "is_default")]
    offset: Option<u128>,
    nanos: u128,
    #[serde(skip_serializing_if = "is_default")]
    attempt: u32,
    #[serde(skip_serializing_if = "is_default")]
    cost: Cost,
    #[serde(skip_serializing_if = "is_default")]
    attributes: Vec<(&'a Name, String)>,
    #[serde(skip_serializing_if = "is_default")]
    hints: &'a [Hint],
    #[serde(skip_serializing_if = "is_default")]
    skip_reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Error>,
    #[serde(skip_serializing_if = "is_default")]
    passed_on: bool,
}

impl<'a> Row<'a> {
    fn of(step: &'a Step, first: SystemTime) -> Self {
        let (mut label, mut segment) = (step.name().to_string(), String::new());
        step.segment().iter().for_each(|segment| segment.write_suffix(&mut label));
        step.extend_path(&mut segment);
        Self {
            segment: (segment != label).then_some(segment),
            label,
            kind: step.kind(),
            depth: step.depth(),
            status: step.status(),
            offset: step.start().map(|start| start.duration_since(first).unwrap_or_default().as_nanos()),
            nanos: step.duration().as_nanos(),
            attempt: step.attempt(),
            cost: step.cost(),
            attributes: step.attributes().iter().map(|(key, value)| (key, value.to_string())).collect(),
            hints: step.hints(),
            skip_reason: step.skip_reason(),
            error: step.error(),
            passed_on: step.error().is_some() && !step.is_cause(),
        }
    }
}
