//! A log entry as lines of text, for live progress and for `reflow logs`.

use std::time::Duration;

use reflow_core::{Step, StepKind};
use reflow_workflow::Status;
use serde_json::Value;

use super::{Stream, coloured, counted, dollars, duration, inert, one_line};
use crate::history::{Entry, Event, Role};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    Nothing,
    /// Stages, retries, gates, and what a workflow prints.
    Stages,
    /// Also what models write.
    Text,
    /// Also calls and outputs.
    Verbose,
}

pub fn lines(entry: &Entry, detail: Detail, stream: Stream) -> Vec<String> {
    let (bold, dim) = (stream.style().bold(), stream.style().dim());
    let stage = bold.apply_to(one_line(entry.stage.as_deref().unwrap_or_default()));
    let said = |text: &dyn std::fmt::Display| vec![format!("{stage} {text}")];
    // The bar on each line keeps a model from passing its words off as ours.
    let quoted = |text: &str| inert(text).lines().map(|line| format!("{stage} {} {line}", dim.apply_to("│"))).collect();
    match &entry.event {
        _ if detail == Detail::Nothing => Vec::new(),
        Event::Began { run_id, workflow } => vec![format!("running {} as {run_id}", bold.apply_to(one_line(workflow)))],
        Event::Started { role: Some(Role::Work), .. } => said(&dim.apply_to("started")),
        &Event::Finished { ref step, role: Some(Role::Stage(status)), .. } => {
            let word =
                if status == Status::Pending { coloured("not started", stream) } else { coloured(status, stream) };
            said(&format_args!("{word}{}", ending(step, status)))
        }
        Event::Finished { step, .. } if step.kind() == StepKind::Tool && detail == Detail::Verbose => {
            said(&dim.apply_to(call(step)))
        }
        Event::Acting { tool, action, .. } if detail == Detail::Verbose && !action.is_empty() => {
            said(&one_line(format_args!("calls {tool}: {action}")))
        }
        Event::Retrying { whole_stage, attempt, error, wait_ms } => {
            let action = stream.style().yellow().apply_to(if *whole_stage { "starts over" } else { "asks again" });
            let wait = (*wait_ms > 0).then(|| format!(" in {}", duration(Duration::from_millis(*wait_ms))));
            said(&format_args!("{action}{} (attempt {attempt}): {}", wait.unwrap_or_default(), one_line(error)))
        }
        Event::Text(text) if detail >= Detail::Text => quoted(text),
        Event::Printed(text) => quoted(text),
        Event::Outputs(outputs) if detail == Detail::Verbose => {
            outputs.iter().flat_map(|(name, value)| quoted(&format!("{name}: {}", as_text(value)))).collect()
        }
        Event::Reused => said(&dim.apply_to("is taken from its checkpoint")),
        Event::Refused(command) => said(&one_line(format_args!("was refused the command: {command}"))),
        Event::Waiting(gate) => said(&format_args!("waits at the gate `{}`", one_line(&gate.id))),
        Event::Decided { gate, decision } if decision.approved => {
            said(&one_line(format_args!("goes on: {}", decision.describe(gate))))
        }
        _ => Vec::new(),
    }
}

fn ending(step: &Step, status: Status) -> String {
    match (status, step.skip_reason(), step.error()) {
        (Status::Succeeded, ..) => format!(" in {}", duration(step.duration())),
        (_, Some(reason), _) => format!(": {}", one_line(reason)),
        (Status::Failed, _, Some(error)) => format!(" after {}: {}", duration(step.duration()), one_line(error)),
        _ => String::new(),
    }
}

fn call(step: &Step) -> String {
    let tokens =
        Some(step.usage().total()).filter(|&tokens| tokens > 0).map(|tokens| format!(", {}", counted(tokens, "token")));
    let price = step.cost().dollars().filter(|&sum| sum > 0.0).map(|sum| format!(", {}", dollars(sum)));
    let error = step.error().map(|error| format!(", {}: {error}", step.status()));
    let remarks: String = tokens.into_iter().chain(price).chain(error).collect();
    one_line(format_args!("called {} ({}){remarks}", step.name(), duration(step.duration())))
}

pub fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
