//! A run in words.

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
    if !run.gates.is_empty() {
        parts.extend(results(run));
    }
    parts.push(verdict(run));
    parts.join("\n\n")
}

/// For the command that ran it: what it produced, and how it ended.
pub fn outcome(run: &Run) -> String {
    format!("\n{}", [results(run), vec![verdict(run)]].concat().join("\n\n"))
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
    let (workflow, tokens) = (style(one_line(&run.heading.workflow)).bold(), counted(totals.cost.usage().total(), "token"));
    let mut lines =
        vec![format!("{workflow} {} ({}, {tokens}, {}, run {id})", coloured(state, Stream::Out), duration(totals.time), price(totals.cost))];
    lines.extend(run.error.iter().filter(|_| state == State::Failed).map(one_line));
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
