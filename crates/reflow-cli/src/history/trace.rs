//! A run's trace, made from its log.

use std::collections::HashMap;
use std::time::SystemTime;

use anyhow::Result;
use reflow_core::{Status, Step, StepKind, Trace};
use reflow_workflow::ACTION;
use serde_json::{Value, json};

use super::log::{Entry, Event, attempts};

/// One tree for each attempt. A step with no end is running if the run is. Otherwise its process was killed.
pub(super) fn trace(log: &[Entry], is_running: bool) -> Result<Trace> {
    let (mut steps, mut attempts) = (Vec::new(), attempts(log).peekable());
    while let Some(entries) = attempts.next() {
        let last_heard = entries.last().filter(|_| !is_running || attempts.peek().is_some()).map(|last| last.at.into());
        for (id, depth, step) in depth_first(entries) {
            let mut stored = serde_json::to_value(step)?;
            stored["depth"] = depth.into();
            if step.status() == Status::Running {
                let end = last_heard.unwrap_or_else(SystemTime::now);
                let time = step.start().and_then(|start| end.duration_since(start).ok()).unwrap_or_default();
                stored["duration_nanos"] = json!(time.as_nanos() as u64);
                if last_heard.is_some() {
                    leave_open(step, action(entries, id), &mut stored);
                }
            }
            steps.push(stored);
        }
    }
    trace_of(steps)
}

/// A call shows no time at all. A step around it keeps the time that it is known to have taken.
fn leave_open(step: &Step, action: Option<&str>, stored: &mut Value) {
    let is_call = step.kind() == StepKind::Tool;
    if is_call {
        (stored["start_unix_nanos"], stored["duration_nanos"]) = (0.into(), 0.into());
    }
    let end = ("end", if is_call { "unknown" } else { "unknown (later than shown)" });
    let added = action.map(|action| (ACTION, action)).into_iter().chain([end]).map(|pair| json!(pair));
    stored["attributes"] = step.attributes().iter().map(|pair| json!(pair)).chain(added).collect();
    stored["status"] = json!(Status::Cancelled);
}

fn action(entries: &[Entry], call: u64) -> Option<&str> {
    entries.iter().rev().find_map(|entry| match &entry.event {
        Event::Acting { id, action, .. } if *id == call => Some(action.as_str()),
        _ => None,
    })
}

/// Each step as it was last heard of, with its id and its depth under the workflow.
fn depth_first(entries: &[Entry]) -> Vec<(u64, usize, &Step)> {
    let (mut steps, mut inside) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for entry in entries {
        if let Event::Started { id, parent, .. } = &entry.event {
            inside.entry(*parent).or_default().push(*id);
        }
        if let Event::Started { id, step, .. } | Event::Finished { id, step, .. } = &entry.event {
            steps.insert(*id, step);
        }
    }
    let mut children = |id, depth: usize| inside.remove(&id).into_iter().flatten().rev().map(move |id| (depth, id));
    let (mut ordered, mut pending) = (Vec::new(), Vec::from_iter(children(None, 0)));
    while let Some((depth, id)) = pending.pop() {
        ordered.extend(steps.remove(&id).map(|step| (id, depth, step)));
        pending.extend(children(Some(id), depth + 1));
    }
    ordered
}

/// A trace from steps in their serial form, depth first.
pub fn trace_of(steps: Vec<Value>) -> Result<Trace> {
    let mut trace = serde_json::to_value(Trace::default())?;
    trace["steps"] = steps.into();
    Ok(serde_json::from_value(trace)?)
}
