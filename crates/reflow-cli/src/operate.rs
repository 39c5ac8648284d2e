//! The commands that change the course of a run.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reflow_llm::Scripted;
use reflow_otel::Telemetry;
use reflow_outbox::{JobId, Resend};
use reflow_workflow::Gate;

use crate::args::{Decide, Format, Output, Prune, Resume};
use crate::execute::{Attempt, remaining, stop_signal, unspent};
use crate::history::{Decision, History, Order, Queue, RUN, Run, State, signal};
use crate::terminal::{self, Screen, counted, print, print_json};
use crate::{Exit, approvers, inspect};

/// How long `cancel` waits to see the run stop.
const CANCEL_PATIENCE: Duration = Duration::from_secs(30);

pub async fn resume(history: &History, args: Resume, telemetry: Option<Telemetry>) -> Result<Exit> {
    let run = history.read(history.find(&args.run).await?).await?;
    if run.heading.status == State::Succeeded || run.heading.status == State::Failed && run.is_shut_out {
        return conclude(Ok(run), args.output);
    }
    let order = run.order.resumed(&args)?;
    let attempt =
        Attempt::prepare(&order, history, remaining(history, &order, &run.log).await?, screen(&args), telemetry)?;
    if run.heading.status == State::Running {
        terminal::note("waiting to see whether the run's process is still alive");
    }
    let stop = take_over(history, run.heading.run_id, order).await?;
    conclude(attempt.run(history, run.heading.run_id, stop).await, args.output)
}

fn screen(args: &Resume) -> Screen {
    Screen::foreground(args.running.verbose, args.output.quiet)
}

pub async fn decide(history: &History, args: Decide, decision: Decision, telemetry: Option<Telemetry>) -> Result<Exit> {
    let Decide { resume: args, gate, .. } = args;
    let run = history.read(history.find(&args.run).await?).await?;
    let (id, outbox, gates) = (run.heading.run_id, history.create().await?, chosen_gates(&run, gate.as_deref())?);
    gates.iter().try_for_each(|gate| approvers::check(gate, history.root()))?;
    let send = async || {
        for gate in &gates {
            outbox.signal(id, &signal(gate), decision.clone()).await?;
        }
        anyhow::Ok(())
    };
    let leave_to = async |other: &str| {
        if !args.output.quiet {
            terminal::note(format_args!("{other} takes it from here"));
            inspect::status(history, &id.to_string(), args.output.format).await?;
        }
        Ok(Exit::Success)
    };
    let was_running = run.heading.status == State::Running;
    ensure!(
        args.max_tokens.is_none() && args.max_cost.is_none() || run.queue == Queue::Command && !was_running,
        "another process goes on with this run, under its old limits: decide without new ones, and give them to `resume` if it stops"
    );
    if run.queue == Queue::Server {
        send().await?;
        return leave_to("`reflow serve`").await;
    }
    if was_running {
        send().await?;
        // Unless it has paused meanwhile.
        if history.heading(id).await?.status == State::Running {
            return leave_to("the run's own process").await;
        }
    }

    let order = run.order.resumed(&args)?;
    let options = match decision.approved {
        true => remaining(history, &order, &history.log(id, &mut 0).await?).await?,
        // No stage starts after a rejection, so it needs no key and no budget.
        false => unspent(&order).model(Scripted::default()),
    };
    let attempt = match Attempt::prepare(&order, history, options, screen(&args), telemetry) {
        Err(error) if decision.approved => return Err(error),
        attempt => attempt,
    };
    if !was_running {
        send().await?;
    }
    // A rejection holds even where the run cannot go on here, as for want of a secret.
    let Ok(attempt) = attempt else { return conclude(history.read(id).await, args.output).map(|_| Exit::Success) };
    let stop = match take_over(history, id, order).await {
        Err(_) if was_running => return leave_to("the run's own process").await,
        stop => stop?,
    };
    let ran = attempt.run(history, id, stop).await;
    let is_as_asked = !decision.approved && ran.is_ok();
    conclude(ran, args.output).map(|exit| if is_as_asked { Exit::Success } else { exit })
}

/// One gate, at each stage that waits for it.
fn chosen_gates(run: &Run, wanted: Option<&str>) -> Result<Vec<Gate>> {
    let ids: BTreeSet<_> = run.gates.iter().map(|gate| gate.id.as_str()).collect();
    let listed = Vec::from_iter(ids.iter().copied()).join(", ");
    let chosen = match (wanted, ids.first()) {
        (_, None) => {
            let why = run.error.as_ref().filter(|_| run.is_shut_out).map(|why| format!(" ({why})"));
            bail!("the run waits at no gate: its status is {}{}", run.heading.status, why.unwrap_or_default())
        }
        (Some(wanted), _) if !ids.contains(wanted) => bail!("unknown gate `{wanted}`: the run waits at {listed}"),
        (None, _) if ids.len() > 1 => bail!("the run waits at several gates, so name one with --gate: {listed}"),
        (Some(id), _) | (None, Some(&id)) => id,
    };
    Ok(run.gates.iter().filter(|gate| gate.id == chosen).cloned().collect())
}

/// Makes the run this process's to continue. Returns the signal to stop.
async fn take_over(history: &History, id: JobId, order: Order) -> Result<impl Future + use<>> {
    let changes = Resend::default().queue(Queue::Command.name()).input(RUN, order);
    history.create().await?.resend_with(id, changes).await.map_err(|error| refusal(error, "resumed"))?;
    Ok(stop_signal()?)
}

pub async fn cancel(history: &History, run: &str, format: Format) -> Result<Exit> {
    let (id, outbox) = (history.find(run).await?, history.create().await?);
    outbox.cancel(id).await.map_err(|error| refusal(error, "cancelled"))?;
    if tokio::time::timeout(CANCEL_PATIENCE, outbox.wait(id)).await.is_err() {
        terminal::note("the run has been told to stop, and has not stopped yet");
    }
    inspect::status(history, &id.to_string(), format).await
}

pub async fn prune(history: &History, args: Prune) -> Result<Exit> {
    ensure!(!args.older_than.is_negative(), "--older-than takes an age, as in 30d");
    let horizon = jiff::Zoned::now().checked_sub(args.older_than).context("--older-than")?;
    let old = history.idle_since(horizon.timestamp().into()).await?;
    let (verb, runs) = if args.dry_run { ("would delete", old) } else { ("deleted", history.delete(old).await?) };
    match args.format.json {
        true => print_json(&runs)?,
        false => print(format_args!("{verb} {}", counted(runs.len(), "run")))?,
    }
    Ok(Exit::Success)
}

/// The outbox speaks of jobs and dead letters.
fn refusal(error: reflow_outbox::OutboxError, action: &str) -> anyhow::Error {
    match error {
        reflow_outbox::OutboxError::WrongStatus { status, .. } => {
            anyhow::anyhow!("the run cannot be {action}: its status is {}", State::from(status))
        }
        error => error.into(),
    }
}

/// Prints how a run in this process ended.
pub fn conclude(ran: Result<Run>, Output { format, quiet }: Output) -> Result<Exit> {
    let mut run = match ran {
        Ok(run) => run,
        Err(error) => {
            terminal::error(format_args!("{error:#}"));
            return Ok(Exit::Failed);
        }
    };
    let exit = match run.heading.status {
        State::Succeeded => Exit::Success,
        State::Paused | State::Queued | State::Running => Exit::Paused,
        _ => Exit::Failed,
    };
    if format.json {
        // The status and the exit status tell the same three ends apart. `error` says the rest.
        if matches!(exit, Exit::Failed) {
            run.heading.status = State::Failed;
        }
        print_json(&run)?;
    } else if !quiet {
        print(terminal::outcome(&run))?;
    } else if matches!(exit, Exit::Success) {
        let result = terminal::as_text(&run.result());
        // A pipe gets the text as it is.
        print(if std::io::stdout().is_terminal() { terminal::inert(result) } else { result }.trim_end_matches('\n'))?;
    } else {
        terminal::note(console::strip_ansi_codes(&terminal::verdict(&run)));
    }
    Ok(exit)
}
