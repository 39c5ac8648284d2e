//! `reflow run`.

use std::collections::HashMap;
use std::fmt;

use anyhow::Result;
use reflow_otel::Telemetry;
use reflow_workflow::{PlannedStage, Severity, Variable};
use serde_json::json;

use crate::args::Run;
use crate::execute::{Attempt, remaining, stop_signal};
use crate::history::{History, Order, Queue};
use crate::terminal::{self, Screen, one_line, print, print_json};
use crate::{Exit, operate, target};

/// `--dry-run`.
pub fn plan(args: &Run) -> Result<Exit> {
    let (definition, input) = target::resolve(args)?;
    let stages = definition.plan(args.running.generator()?.as_ref());
    let mut missing = definition.check(&input).err().map(|invalid| invalid.diagnostics).unwrap_or_default();
    missing.iter_mut().for_each(|problem| problem.severity = Severity::Warning);
    terminal::diagnostics(definition.warnings().iter().chain(&missing));

    let layers = definition.layers();
    if args.output.format.json {
        print_json(&json!({ "layers": layers, "stages": stages }))?;
    } else {
        let by_name: HashMap<_, _> = stages.iter().map(|stage| (&stage.name, stage)).collect();
        let mut lines = vec![one_line(definition.name())];
        for (names, number) in layers.iter().zip(1..) {
            lines.push(format!("{number:>3}. {}", one_line(names.join(", "))));
            lines.extend(
                names.iter().filter_map(|name| by_name.get(name)).map(|stage| format!("       {}", describe(stage))),
            );
        }
        print(lines.join("\n"))?;
    }
    Ok(Exit::Success)
}

fn describe(stage: &PlannedStage) -> String {
    let model = stage.model.iter().map(|model| format!(" on {model}"));
    let condition = stage.condition.iter().map(|condition| format!(", if {condition}"));
    let gates = stage.gates.iter().map(|gate| {
        let approvers =
            if gate.approvers.is_empty() { String::new() } else { format!(" ({})", gate.approvers.join(", ")) };
        format!(", {} the gate `{}`{approvers}", if gate.after { "then" } else { "behind" }, gate.id)
    });
    one_line(format_args!("{}: {}{}", stage.name, stage.agent, String::from_iter(model.chain(condition).chain(gates))))
}

/// How to give what a workflow misses, which reflow-workflow cannot know.
#[derive(Debug)]
pub struct Advice(Vec<&'static str>);

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}

fn advise(error: anyhow::Error, Order { definition, input, .. }: &Order) -> anyhow::Error {
    let advice = |Variable { name, required, .. }: Variable| match name.as_str() {
        _ if !required || input.variables.contains_key(&name) => None,
        "task" => input.task.is_none().then_some("Give a task with --task TEXT."),
        _ => Some("Set a variable with --NAME VALUE after the path, or in the environment."),
    };
    let mut advice = Vec::from_iter(definition.variables().into_iter().filter_map(advice));
    advice.dedup();
    if advice.is_empty() || definition.check(input).is_ok() { error } else { error.context(Advice(advice)) }
}

pub async fn run(history: &History, args: Run, telemetry: Option<Telemetry>) -> Result<Exit> {
    let (definition, input) = target::resolve(&args)?;
    let order = history.order("manual", definition, input)?.under(&args.running)?;
    let screen = Screen::foreground(args.running.verbose, args.output.quiet);
    let attempt = Attempt::prepare(&order, history, remaining(history, &order, &[]).await?, screen, telemetry)
        .map_err(|error| advise(error, &order))?;
    terminal::diagnostics(attempt.warnings());

    let stop = stop_signal()?;
    let id = history.create().await?.enqueue(order.job(Queue::Command)).await?;
    operate::conclude(attempt.run(history, id, stop).await, args.output)
}
