//! `reflow run`.

use anyhow::Result;
use reflow_otel::Telemetry;
use reflow_workflow::{Invalid, Severity};
use serde_json::json;

use crate::args::Run;
use crate::execute::{Attempt, stop_signal};
use crate::history::{History, Queue};
use crate::terminal::{self, Screen, one_line, print, print_json};
use crate::{Exit, operate, target};

/// `--dry-run`.
pub fn plan(args: &Run) -> Result<Exit> {
    let (definition, input) = target::resolve(args)?;
    args.running.generator()?;
    let mut missing = definition.check(&input).err().map(|invalid| invalid.diagnostics).unwrap_or_default();
    missing.iter_mut().for_each(|problem| problem.severity = Severity::Warning);
    terminal::diagnostics(definition.warnings().iter().chain(&missing));

    let layers = definition.layers();
    if args.output.format.json {
        print_json(&json!({ "layers": layers }))?;
    } else {
        let lines =
            layers.iter().zip(1..).map(|(stages, number)| format!("\n{number:>3}. {}", one_line(stages.join(", "))));
        print(one_line(definition.name()) + &lines.collect::<String>())?;
    }
    Ok(Exit::Success)
}

/// How to give what a workflow misses, which reflow-workflow cannot know.
pub fn advice(invalid: &Invalid) -> impl Iterator<Item = &'static str> {
    let advice = [
        ("the variable `", "Set a variable with --NAME VALUE after the path, or in the environment."),
        ("the agent needs a task", "Give a task with --task TEXT."),
    ];
    let applies = |start: &str| invalid.diagnostics.iter().any(|problem| problem.message.starts_with(start));
    advice.into_iter().filter_map(move |(start, advice)| applies(start).then_some(advice))
}

pub async fn run(history: &History, args: Run, telemetry: Option<Telemetry>) -> Result<Exit> {
    let (definition, input) = target::resolve(&args)?;
    let order = history.order("manual", definition, input)?.under(&args.running)?;
    let attempt = Attempt::prepare(&order, history.root(), Screen::foreground(args.running.verbose, args.output.quiet), telemetry, None)?;
    terminal::diagnostics(attempt.warnings());

    let stop = stop_signal()?;
    let id = history.create().await?.enqueue(order.job(Queue::Command)).await?;
    operate::conclude(attempt.run(history, id, stop).await, args.output)
}
