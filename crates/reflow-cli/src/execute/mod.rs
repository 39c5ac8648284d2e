//! Running an order as an outbox job, with a checkpoint for each stage.

mod activity;
mod gate;
mod limits;
mod recorder;

use std::io;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use futures::future::maybe_done;
use reflow_core::{Context, Name, Node, NodeExt, RunOptions, Settled};
use reflow_otel::{Otlp, Telemetry};
use reflow_outbox::{JobId, OutboxError, Router, Status, durable};
use reflow_workflow::{Diagnostic, Input, Loader, Options, Progress, StageInput, StageNode, StageOutput, Workflow};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use gate::Gatekeeper;
pub use limits::{remaining, unspent};
use recorder::Recorder;

use crate::history::{Event, History, Order, RUN, Run, Sealed};
use crate::terminal::{self, Screen};

/// The first name in the path of every checkpoint.
pub const ROOT: &str = "run";
/// The name of the step in which a stage works.
const CHECKPOINT: &str = "checkpoint";

/// An order that is ready for one process to run.
pub struct Attempt {
    workflow: Workflow,
    input: Input,
    recorder: Arc<Recorder>,
    telemetry: Option<Telemetry>,
}

impl Attempt {
    /// Reports missing variables and keys. `options` come from [`remaining`] or [`unspent`].
    pub fn prepare(
        order: &Order,
        history: &History,
        options: Options,
        screen: Screen,
        telemetry: Option<Telemetry>,
    ) -> Result<Self> {
        let (input, recorder) = (order.opened_input()?, Arc::new(Recorder::new(screen, history.spending.clone())));
        let mut options = (options.directory(history.root().canonicalize()?.join(&order.directory)))
            .allow_shell(order.allow_shell)
            .user(recorder.user())
            .gate(Gatekeeper(recorder.clone()));
        let for_stages = recorder.clone();
        options = options.wrap_stages(move |stage, work| checkpoint(stage.to_owned(), work, for_stages.clone()));

        let workflow = match (order.definition.check(&input), Loader::new().compile(&order.definition, options)) {
            (Err(mut variables), Err(others)) => {
                variables.diagnostics.extend(others.diagnostics);
                Err(variables)
            }
            (checked, compiled) => checked.and(compiled),
        }?;
        Ok(Self { workflow, input, recorder, telemetry })
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        self.workflow.warnings()
    }

    /// Runs the queued job `id` in this process, until it ends, pauses, or `stop` completes.
    pub async fn run(self, history: &History, id: JobId, stop: impl Future) -> Result<Run> {
        let (recorder, outbox) = (self.recorder.clone(), history.create().await?);
        let (router, mut stop) = (Router::new().route(RUN, self), pin!(maybe_done(stop)));
        let attempts = async {
            let mut job = outbox.run(id, &router, stop.as_mut()).await?;
            // A gate was decided, or expired, just as the run paused.
            while job.status == Status::Queued {
                job = match outbox.run(id, &router, stop.as_mut()).await {
                    // The command that decided has taken the run over.
                    Err(OutboxError::WrongStatus { .. }) => break,
                    ran => ran?,
                };
            }
            anyhow::Ok(())
        };
        recorder.screen.animate(attempts).await.with_context(|| format!("run {id}"))?;
        history.read(id).await
    }
}

/// The stored order lacks any key that was written in a file or on the command line, so it is not used.
impl Node<Order, ()> for Attempt {
    async fn act(&self, _: Order, cx: &mut Context) -> reflow_core::Result<()> {
        let progress = Progress::new();
        let _ending = self.recorder.begin(self.workflow.definition().name(), &progress, cx)?;
        let (budget, spending) = (self.workflow.definition().daily_budget(), &self.recorder.spending);
        let journal = Arc::new(Sealed::new(cx.journal().ok_or("a run must be an outbox job")?.clone()));
        let recorded = (&self.workflow).with_options(|_| {
            let daily = budget.map(|budget| limits::daily(budget, spending.clone()));
            let options = RunOptions::new().observe(self.recorder.observer()).journal(journal.clone());
            daily.into_iter().fold(options, RunOptions::extension)
        });
        let input = self.input.clone().progress(&progress);
        match &self.telemetry {
            Some(telemetry) => cx.run(&telemetry.observe(recorded), input).await.map(drop),
            None => cx.run(&recorded, input).await.map(drop),
        }
    }

    fn name(&self) -> Name {
        ROOT.into()
    }
}

fn checkpoint(stage: String, work: StageNode, recorder: Arc<Recorder>) -> impl Node<StageInput, StageOutput> {
    durable(CHECKPOINT, work).with_settle(move |output, _| {
        let output: StageOutput = output?;
        if !output.outputs.is_empty() {
            recorder.record(Some(&stage), Event::Outputs(output.outputs.clone()));
        }
        Ok(Settled::Done(output))
    })
}

/// Runs `command` with OTLP export, if an endpoint is set, and with the libraries' warnings shown.
pub fn exporting<T>(command: impl FnOnce(Option<Telemetry>) -> Result<T>) -> Result<T> {
    let shown = Targets::new().with_target("reflow_outbox", Level::WARN).with_target("opentelemetry", Level::ERROR);
    let lines = tracing_subscriber::fmt::layer().without_time().with_target(false).with_writer(io::stderr);
    tracing_subscriber::registry().with(lines).with(shown).init();

    let is_set =
        |signal| std::env::var(format!("OTEL_EXPORTER_OTLP_{signal}ENDPOINT")).is_ok_and(|url| !url.trim().is_empty());
    let otlp = ["", "TRACES_"].into_iter().any(is_set).then(|| Otlp::from_env("reflow")).transpose()?;
    let outcome = command(otlp.as_ref().map(Otlp::telemetry));
    if let Some(Err(error)) = otlp.map(Otlp::shutdown) {
        terminal::note(error);
    }
    outcome
}

/// Completes on Ctrl-C or SIGTERM. From this call on, neither ends the process.
#[cfg(unix)]
pub fn stop_signal() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    use tokio::signal::unix::{SignalKind, signal};

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Completes on Ctrl-C.
#[cfg(not(unix))]
pub fn stop_signal() -> io::Result<impl Future<Output = ()> + Send + 'static> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
