//! The `reflow` command. `docs/command.md` is its manual.

mod approvers;
mod args;
mod execute;
mod files;
mod history;
mod inspect;
mod mcp;
mod operate;
mod run;
mod serve;
mod target;
mod terminal;
mod trace;
mod variables;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::CommandFactory;
use reflow_workflow::Invalid;

use args::{Cli, Command, TraceCommand};
use execute::exporting;
use history::{Decision, History};

/// How the command ends. An `Err` is bad input.
#[derive(Clone, Copy)]
enum Exit {
    Success = 0,
    Failed = 1,
    BadInput = 2,
    Paused = 3,
}

/// What a shell reports for a program that SIGPIPE ended.
const BROKEN_PIPE: u8 = 141;

fn main() -> ExitCode {
    let error = match dispatch(Cli::read().command) {
        Ok(exit) => return ExitCode::from(exit as u8),
        Err(error) => error,
    };
    match (error.downcast_ref::<Invalid>(), error.downcast_ref::<io::Error>().map(io::Error::kind)) {
        (Some(invalid), _) => {
            terminal::diagnostics(&invalid.diagnostics);
            error.downcast_ref::<run::Advice>().into_iter().for_each(terminal::note);
        }
        (_, Some(io::ErrorKind::BrokenPipe)) => return ExitCode::from(BROKEN_PIPE),
        _ => terminal::error(format_args!("{error:#}")),
    }
    ExitCode::from(Exit::BadInput as u8)
}

fn dispatch(command: Command) -> Result<Exit> {
    match command {
        Command::Init { folder } => files::init(&folder),
        Command::Workflows { format } => files::workflows(format),
        Command::Graph { path, workflow } => files::graph(path.as_deref(), workflow.as_deref()),
        Command::Validate { paths, format } => files::validate(paths, format),
        Command::Run(args) if args.dry_run => run::plan(&args),
        Command::Run(args) => {
            exporting(|telemetry| with_history(async |history| run::run(history, args, telemetry).await))
        }
        Command::Resume(args) => {
            exporting(|telemetry| with_history(async |history| operate::resume(history, args, telemetry).await))
        }
        Command::Approve(args) => decide(args, true),
        Command::Reject(args) => decide(args, false),
        Command::Cancel { run, format } => with_history(async |history| operate::cancel(history, &run, format).await),
        Command::Status { run: Some(run), format, .. } => {
            with_history(async |history| inspect::status(history, &run, format).await)
        }
        Command::Status { run: None, page, format } => {
            with_history(async |history| inspect::list(history, page, format).await)
        }
        Command::Logs(args) => with_history(async |history| inspect::logs(history, args).await),
        Command::Trace(command) => with_history(async |history| match command {
            TraceCommand::List { page, format } => trace::list(history, page, format).await,
            TraceCommand::Show { run, filter, verbose, format } => {
                trace::show(history, &run, filter.as_deref(), verbose, format).await
            }
            TraceCommand::View { run, output, no_open } => trace::view(history, &run, output, !no_open).await,
        }),
        Command::Serve(args) => {
            exporting(|telemetry| with_history(async |history| serve::serve(history, args, telemetry).await))
        }
        Command::Trigger(args) => with_history(async |history| serve::trigger(history, args).await),
        Command::Mcp(args) => {
            exporting(|telemetry| with_history(async |history| mcp::serve(history, args, telemetry).await))
        }
        Command::Prune(args) => with_history(async |history| operate::prune(history, args).await),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "reflow", &mut script);
            io::stdout().write_all(&script)?;
            Ok(Exit::Success)
        }
    }
}

fn decide(args: args::Decide, approved: bool) -> Result<Exit> {
    let decision = Decision::new(approved, args.reason.clone());
    exporting(|telemetry| with_history(async |history| operate::decide(history, args, decision, telemetry).await))
}

fn with_history(command: impl AsyncFnOnce(&Arc<History>) -> Result<Exit>) -> Result<Exit> {
    let history = Arc::new(History::locate()?);
    let runtime = tokio::runtime::Runtime::new()?;
    let exit = runtime.block_on(async {
        let exit = command(&history).await;
        if let Err(error) = history.close().await {
            terminal::error(format_args!("{error:#}"));
        }
        exit
    });
    // A cancelled tool may still be searching files.
    runtime.shutdown_background();
    exit
}
