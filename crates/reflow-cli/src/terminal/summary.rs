//! A run in words.

use std::collections::BTreeMap;

use console::style;
use serde_json::Value;

use super::lines::as_text;
use super::{Stream, coloured, counted, duration, inert, local, one_line, price, short, table};
use crate::history::{Heading, Run, State, Totals};

const MOMENT: &str = "%F %T";

/// What every list of runs starts with: id, workflow, status and start.
pub fn columns(run: &Heading) -> [String; 4] {
    [short(run.run_id), one_line(&run.workflow), coloured(run.status, Stream::Out), local(run.started_at, MOMENT)]
}

/// For `status`.
pub fn status(run: &Run) -> String {
    let Heading { run_id, trigger, task, started_at, .. } = &run.heading;
    let mut parts = vec![format!("run {run_id}, started {} by {}", local(*started_at, MOMENT), one_line(trigger))];
    parts.extend(task.iter().map(|task| section("task", task)));
    parts.push(table(
        run.steps.iter().map(|stage| [one_line(&stage.name), coloured(stage.status, Stream::Out)]).collect(),
    ));
    parts.extend(to_judge(run));
    parts.push(verdict(run));
    parts.join("\n\n")
}

/// For the command that ran it: what it produced, and how it ended.
pub fn outcome(run: &Run) -> String {
    format!("\n{}", [results(run), vec![verdict(run)]].concat().join("\n\n"))
}

/// What the gates that it waits at are about. A gate of release 0.1 does not say, and gets all that there is.
fn to_judge(run: &Run) -> Vec<String> {
    let judged = BTreeMap::from_iter(run.gates.iter().flat_map(|gate| &gate.results));
    if judged.is_empty() && !run.gates.is_empty() {
        return results(run);
    }
    let mut parts = Vec::new();
    for (stage, result) in judged {
        parts.extend((!result.summary.trim().is_empty()).then(|| section(stage, &result.summary)));
        parts.extend(result.outputs.iter().map(|(name, value)| section(&format!("{stage}.{name}"), &as_text(value))));
    }
    parts
}

fn results(run: &Run) -> Vec<String> {
    let summaries = run.steps.iter().filter(|stage| !stage.summary.trim().is_empty());
    let mut parts: Vec<_> = summaries.map(|stage| section(&stage.name, &stage.summary)).collect();
    for (name, value) in &run.outputs {
        match value {
            Value::Object(outputs) => parts
                .extend(outputs.iter().map(|(output, value)| section(&format!("{name}.{output}"), &as_text(value)))),
            value => parts.push(section(name, &as_text(value))),
        }
    }
    parts
}

fn section(title: &str, text: &str) -> String {
    let lines: String = inert(text.trim()).lines().map(|line| format!("\n  {line}")).collect();
    format!("{}{lines}", style(one_line(title)).bold())
}

/// How it stands, and what to do next.
pub fn verdict(run: &Run) -> String {
    let (id, state, totals) = (short(run.heading.run_id), run.heading.status, Totals::of(&run.log));
    let (workflow, tokens) =
        (style(one_line(&run.heading.workflow)).bold(), counted(totals.cost.usage().total(), "token"));
    let tokens = if run.estimated { format!("{tokens} (estimated)") } else { tokens };
    let mut lines = vec![format!(
        "{workflow} {} ({}, {tokens}, {}, run {id})",
        coloured(state, Stream::Out),
        duration(totals.time),
        price(totals.cost)
    )];
    lines.extend(run.error.iter().filter(|_| state == State::Failed).map(one_line));
    for stage in &run.steps {
        let line = |command| one_line(format_args!("stage `{}` was refused the command: {command}", stage.name));
        lines.extend(stage.refused.iter().map(line));
    }
    for gate in &run.gates {
        let approvers =
            if gate.approvers.is_empty() { String::new() } else { format!(" for {}", gate.approvers.join(", ")) };
        let line = format!("stage `{}` waits{approvers} at the gate `{}`. {}", gate.stage, gate.id, gate.description);
        lines.push(one_line(line.trim_end()));
    }
    match state {
        _ if !run.gates.is_empty() => lines.push(format!("Next: reflow approve {id}, or reflow reject {id}")),
        State::Failed | State::Interrupted if !run.is_shut_out => lines.push(format!("Next: reflow resume {id}")),
        _ => {}
    }
    lines.join("\n")
}
