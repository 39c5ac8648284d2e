//! `reflow serve` and `reflow trigger`.

mod webhook;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use reflow_core::{Context, Error, Name, Node};
use reflow_otel::Telemetry;
use reflow_outbox::{JobId, Router, job_id};
use reflow_workflow::{Definition, Generator, Input, Trigger};
use serde_json::json;
use tokio::net::TcpListener;

use crate::args::{self, Serve};
use crate::execute::{Attempt, ROOT, remaining, stop_signal, unspent};
use crate::history::{History, Order, Queue, RUN};
use crate::terminal::{self, Screen, counted, one_line, print, print_json};
use crate::{Exit, target};

const SECRET_VARIABLE: &str = "REFLOW_WEBHOOK_SECRET";
/// APEX's default for `limits.maxConcurrentTasks`.
const CONCURRENT_RUNS: u32 = 3;
/// The database may hold a program's own jobs, which are not ours to clear away.
const FOREVER: Duration = Duration::MAX;

pub async fn serve(history: &Arc<History>, args: Serve, telemetry: Option<Telemetry>) -> Result<Exit> {
    let (allow_shell, verbose) = (args.running.allow_shell, args.running.verbose);
    let server =
        Server { history: history.clone(), generator: args.running.generator()?, allow_shell, verbose, telemetry };
    let workflows = target::all(Path::new("."))?;
    let concurrency = workflows.iter().find_map(Definition::max_concurrent_runs).unwrap_or(CONCURRENT_RUNS);

    let (mut schedules, mut on_issue) = (BTreeMap::new(), BTreeMap::new());
    for (workflow, trigger) in
        workflows.iter().flat_map(|workflow| workflow.triggers().iter().map(move |trigger| (workflow, trigger)))
    {
        let order = || history.order(trigger, workflow.clone(), Input::new())?.under(&args.running);
        match trigger {
            Trigger::Cron(cron) => drop(schedules.insert(format!("{} at {cron}", workflow.name()), (cron, order()?))),
            Trigger::GithubIssue => drop(on_issue.insert(workflow.name(), order()?)),
            _ => {}
        }
    }
    let secret = std::env::var(SECRET_VARIABLE).unwrap_or_default();
    ensure!(
        on_issue.is_empty() || !secret.trim().is_empty(),
        "the trigger github:issue needs the webhook's secret in {SECRET_VARIABLE}"
    );
    for order in schedules.values().map(|(_, order)| order).chain(on_issue.values()) {
        terminal::diagnostics(order.definition.warnings());
        // As it will come out of the database, where no key is kept.
        let order = server.adopt(serde_json::from_value(serde_json::to_value(order)?)?);
        Attempt::prepare(&order, history, unspent(&order), Screen::server(verbose), None)?;
    }
    let listener = match on_issue.is_empty() {
        true => None,
        false => {
            Some(TcpListener::bind(args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?)
        }
    };

    let (stop, outbox) = (stop_signal()?, history.create().await?);
    let mut worker = outbox
        .worker(Router::new().route(RUN, server))
        .queue(Queue::Server.name(), concurrency as usize)
        .retention(FOREVER);
    for (name, (cron, order)) in schedules {
        print(format_args!("scheduled {} (UTC)", one_line(&name)))?;
        // Its runs share one folder.
        let key = format!("schedule of {}", order.definition.name());
        worker = worker.schedule_unless_waiting(name, cron, order.job(Queue::Server).concurrency(key, 1));
    }
    let worker = worker.start().await?;
    let receiver = listener.map(|listener| {
        print(format_args!("listening on http://{}{}", listener.local_addr()?, webhook::PATH))?;
        let routes = webhook::routes(outbox.clone(), secret, on_issue.into_values().collect());
        anyhow::Ok(tokio::spawn(axum::serve(listener, routes).into_future()))
    });
    let receiver = receiver.transpose()?;
    print(format_args!("serving {}, {concurrency} at a time", counted(workflows.len(), "workflow")))?;

    stop.await;
    terminal::note("stopping");
    receiver.inspect(|receiver| receiver.abort());
    worker.shutdown().await?;
    Ok(Exit::Success)
}

/// Runs whichever order comes, under the server's own options.
struct Server {
    history: Arc<History>,
    generator: Option<Generator>,
    allow_shell: bool,
    verbose: bool,
    telemetry: Option<Telemetry>,
}

impl Server {
    fn adopt(&self, mut order: Order) -> Order {
        (order.generator, order.allow_shell) = (self.generator.clone(), self.allow_shell);
        order
    }

    async fn prepare(&self, order: &Order, id: JobId) -> Result<Attempt> {
        let options = remaining(&self.history, order, &self.history.log(id, &mut 0).await?).await?;
        Attempt::prepare(order, &self.history, options, Screen::server(self.verbose), self.telemetry.clone())
    }
}

impl Node<Order, ()> for Server {
    async fn act(&self, order: Order, cx: &mut Context) -> reflow_core::Result<()> {
        let (order, id) = (self.adopt(order), job_id(cx).ok_or("a run must be an outbox job")?);
        let attempt =
            self.prepare(&order, id).await.inspect_err(|error| terminal::error(error)).map_err(Error::permanent)?;
        attempt.act(order, cx).await
    }

    fn name(&self) -> Name {
        ROOT.into()
    }
}

pub async fn trigger(history: &History, args: args::Trigger) -> Result<Exit> {
    let (trigger, name) = (args.trigger.as_str(), args.workflow.as_deref());
    let mut workflows = match trigger {
        "manual" => vec![target::load(None, name)?],
        _ => target::triggered(Path::new("."), trigger)?,
    };
    workflows.retain(|workflow| trigger == "manual" || name.is_none_or(|name| name == workflow.name()));
    ensure!(!workflows.is_empty(), "`{}` does not have the trigger `{trigger}`", name.unwrap_or_default());

    let input = target::input(args.task.as_deref())?;
    let orders = workflows
        .iter()
        .map(|workflow| Ok(history.order(trigger, workflow.clone(), input.clone())?.job(Queue::Server)));
    let jobs = orders.collect::<Result<Vec<_>>>()?;
    let started = workflows.iter().map(Definition::name).zip(history.create().await?.enqueue_all(jobs).await?);
    match args.format.json {
        true => {
            print_json(&Vec::from_iter(started.map(|(workflow, id)| json!({ "run_id": id, "workflow": workflow }))))?
        }
        false => print(
            Vec::from_iter(started.map(|(workflow, id)| format!("queued {} as {id}", one_line(workflow)))).join("\n"),
        )?,
    }
    Ok(Exit::Success)
}
