//! `reflow mcp`. Each call is a recorded run.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use reflow_core::{Context, Name, Tool};
use reflow_llm::{AgentTool, McpService};
use reflow_otel::Telemetry;
use reflow_workflow::{Definition, Input};
use serde_json::Value;
use tokio::sync::{oneshot, watch};

use crate::args::{Mcp, Running};
use crate::execute::{Attempt, remaining, stop_signal, unspent};
use crate::history::{History, Order, Queue, Run, State};
use crate::terminal::{self, Screen};
use crate::{Exit, target};

const TRIGGER: &str = "mcp";
/// How often a client that asks for progress hears that its run is alive.
const PULSE: Duration = Duration::from_secs(1);

struct Host {
    history: Arc<History>,
    running: Running,
    telemetry: Option<Telemetry>,
    /// Tells every run to stop. Each holds a receiver until it has.
    stopping: watch::Sender<()>,
}

pub async fn serve(history: &Arc<History>, args: Mcp, telemetry: Option<Telemetry>) -> Result<Exit> {
    let host =
        Arc::new(Host { history: history.clone(), running: args.running, telemetry, stopping: Default::default() });
    let mut service = McpService::new("reflow");
    for path in &args.paths {
        for definition in definitions(path)? {
            service = service.tool(tool(&host, definition)?);
        }
    }
    history.create().await?;

    let stop = stop_signal()?;
    let served = tokio::select! {
        served = service.serve_stdio() => served,
        () = stop => Ok(()),
    };
    host.stopping.send_replace(());
    host.stopping.closed().await;
    served.map(|()| Exit::Success).map_err(|error| anyhow!("{error}"))
}

fn definitions(path: &Path) -> Result<Vec<Definition>> {
    let found = if path.join(".apex").is_dir() { target::all(path)? } else { vec![target::load(Some(path), None)?] };
    ensure!(!found.is_empty(), "{} has no workflow", path.display());
    Ok(found)
}

/// Reports a missing key now, and not at the first call.
fn tool(host: &Arc<Host>, definition: Definition) -> Result<AgentTool> {
    let names = definition.variables().into_iter().filter(|variable| variable.name != "task");
    let sample = names.fold(Input::new().task("task"), |input, variable| input.variable(variable.name, ""));
    let order = host.order(definition.clone(), sample)?;
    let attempt = Attempt::prepare(&order, &host.history, unspent(&order), Screen::server(false), None)?;
    terminal::diagnostics(attempt.warnings());

    let description = match definition.description().trim() {
        "" => format!("Runs {}.", definition.name()),
        description => description.to_owned(),
    };
    Ok(AgentTool::with_schema(description, definition.input_schema(), Call { host: host.clone(), definition }))
}

impl Host {
    fn order(&self, definition: Definition, input: Input) -> Result<Order> {
        self.history.order(TRIGGER, definition, input)?.under(&self.running)
    }

    async fn run(&self, order: Order, stop: impl Future) -> Result<Run> {
        let (options, screen) = (remaining(&self.history, &order, &[]).await?, Screen::server(self.running.verbose));
        let attempt = Attempt::prepare(&order, &self.history, options, screen, self.telemetry.clone())?;
        let id = self.history.create().await?.enqueue(order.job(Queue::Command)).await?;
        attempt.run(&self.history, id, stop).await
    }
}

struct Call {
    host: Arc<Host>,
    definition: Definition,
}

impl Tool<Value, String> for Call {
    async fn call(&self, arguments: Value, cx: &mut Context) -> reflow_core::Result<String> {
        let order = self.host.order(self.definition.clone(), self.definition.input(&arguments)?)?;
        let (host, mut stopping) = (self.host.clone(), self.host.stopping.subscribe());
        // In a task, so that a call that is dropped ends its run in order.
        let (_alive, dropped) = oneshot::channel::<()>();
        let mut work = tokio::spawn(async move {
            let stop = futures::future::select(dropped, Box::pin(stopping.changed()));
            host.run(order, stop).await
        });
        let run = loop {
            match tokio::time::timeout(PULSE, &mut work).await {
                Ok(ran) => break ran?.map_err(|error| format!("{error:#}"))?,
                Err(_) => cx.delta("."),
            }
        };
        match run.heading.status {
            State::Succeeded => Ok(terminal::as_text(&run.result())),
            _ => Err(console::strip_ansi_codes(&terminal::verdict(&run)).into_owned().into()),
        }
    }

    fn name(&self) -> Name {
        self.definition.tool_name().into()
    }
}
