//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::{Args, Parser, Subcommand, ValueHint};
use reflow_workflow::Generator;
use serde_json::{Map, Value};

use crate::variables;

/// Run, resume, trigger and inspect APEX and Nerve workflows.
#[derive(Parser)]
#[command(name = "reflow", version, after_help = "Exit status: 0 success, 1 the run failed, 2 bad input, 3 paused.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// Exits with status 2 on a command line that it cannot read.
    pub fn read() -> Self {
        let (known, variables) = variables::split(std::env::args_os());
        let mut cli = Self::parse_from(known);
        if let Command::Run(run) = &mut cli.command {
            run.variables = variables;
        }
        cli
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Write feature, bugfix and refactor workflows and their agents into .apex
    Init {
        /// The project's folder
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// List the project's workflows
    Workflows {
        #[command(flatten)]
        format: Format,
    },
    /// Print a workflow as a Mermaid flowchart
    Graph {
        /// A workflow file, an agent or a folder [default: the project's default workflow]
        path: Option<PathBuf>,
        /// One of the project's workflows
        #[arg(short, long, value_name = "NAME")]
        workflow: Option<String>,
    },
    /// Report every problem in workflow files
    Validate {
        /// Workflow files, agents or folders [default: the project]
        #[arg(value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        format: Format,
    },
    /// Run a workflow
    #[command(after_help = "After a PATH, any other option sets a variable: --target-path src sets target_path.")]
    Run(Run),
    /// Continue a run that failed, was interrupted or was cancelled
    Resume(Resume),
    /// Open the gate that a run waits at, and continue it
    Approve(Decide),
    /// Refuse the gate that a run waits at, which fails it
    Reject(Decide),
    /// Stop a run, wherever it is running
    Cancel {
        /// The run's id, the start of it, or `last`
        run: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the latest runs, or show how far one has come
    Status {
        /// The run's id, the start of it, or `last`
        run: Option<String>,
        #[command(flatten)]
        page: Page,
        #[command(flatten)]
        format: Format,
    },
    /// Print what happened in a run
    Logs(Logs),
    /// List, print and view traces
    #[command(subcommand)]
    Trace(TraceCommand),
    /// Run workflows when their triggers fire
    Serve(Serve),
    /// Fire a trigger, for `reflow serve` to run
    Trigger(Trigger),
    /// Serve agents and workflows as MCP tools, on standard input and output
    Mcp(Mcp),
    /// Delete old runs
    Prune(Prune),
    /// Print a completion script
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
pub enum TraceCommand {
    /// List the latest runs with their steps, time and tokens
    List {
        #[command(flatten)]
        page: Page,
        #[command(flatten)]
        format: Format,
    },
    /// Print a trace as a tree
    Show {
        /// A run's id, the start of it, `last`, or a JSON file with a trace or an envelope
        #[arg(value_hint = ValueHint::FilePath)]
        run: String,
        /// Keep the steps that mention TEXT, with those around and inside them
        #[arg(long, value_name = "TEXT")]
        filter: Option<String>,
        /// Show every attribute
        #[arg(short, long)]
        verbose: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Write a trace as one HTML page, and open it
    View {
        /// A run's id, the start of it, `last`, or a JSON file with a trace or an envelope
        #[arg(value_hint = ValueHint::FilePath)]
        run: String,
        /// Where to write the page [default: in .reflow/traces]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Start no browser
        #[arg(long)]
        no_open: bool,
    },
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Page {
    /// How many runs to list
    #[arg(short = 'n', long, default_value_t = 20, value_name = "COUNT")]
    pub limit: u32,
}

/// What every command that runs stages takes.
#[derive(Args)]
pub struct Running {
    /// The model for every agent, such as ollama/llama3.2 or openai/test?api_base=http://127.0.0.1:8080/v1
    // Parsed later: clap would repeat a faulty value, which may hold a key.
    #[arg(short, long, value_name = "SPEC")]
    pub generator: Option<String>,
    /// Let agents run any shell command without asking
    #[arg(long)]
    pub allow_shell: bool,
    /// Also show model text, each model and tool call, and each stage's outputs
    #[arg(short, long)]
    pub verbose: bool,
}

impl Running {
    pub fn generator(&self) -> Result<Option<Generator>> {
        self.generator.as_deref().map(str::parse).transpose().map_err(|error| anyhow!("--generator: {error}"))
    }
}

/// What a command prints of the run that it works on.
#[derive(Args, Clone, Copy)]
pub struct Output {
    #[command(flatten)]
    pub format: Format,
    /// Print the result alone, and no progress
    #[arg(short, long, conflicts_with = "verbose")]
    pub quiet: bool,
}

#[derive(Args)]
pub struct Run {
    /// A task in several words, - for a task on standard input, or the path of a workflow file, an agent or a folder
    #[arg(value_name = "TASK|PATH", value_hint = ValueHint::AnyPath)]
    pub target: Option<String>,
    /// One of the project's workflows, or apex:NAME [default: workflow.default in .apex/config.yaml]
    #[arg(short, long, value_name = "NAME")]
    pub workflow: Option<String>,
    /// The task, when a PATH is given or the task looks like one. - reads it from standard input
    #[arg(long, allow_hyphen_values = true)]
    pub task: Option<String>,
    /// Variables, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<Map<String, Value>>(text))]
    pub start_state: Option<Map<String, Value>>,
    /// Print the stages with their agents, models, gates and conditions, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub running: Running,
    #[command(flatten)]
    pub output: Output,
    /// The other options, as they were typed.
    #[arg(skip)]
    pub variables: Vec<(String, String)>,
}

#[derive(Args)]
pub struct Resume {
    /// The run's id, the start of it, or `last`
    pub run: String,
    #[command(flatten)]
    pub running: Running,
    #[command(flatten)]
    pub output: Output,
    /// A new limit on the tokens of the whole run
    #[arg(long, value_name = "TOKENS", value_parser = clap::value_parser!(u64).range(1..))]
    pub max_tokens: Option<u64>,
    /// A new limit on the cost of the whole run
    #[arg(long, value_name = "DOLLARS", value_parser = dollars)]
    pub max_cost: Option<f64>,
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let sum = text.trim().trim_start_matches('$').parse().ok();
    sum.filter(|sum: &f64| sum.is_finite() && *sum > 0.0).ok_or("give a number above 0, as in 2.50")
}

#[derive(Args)]
pub struct Decide {
    #[command(flatten)]
    pub resume: Resume,
    /// Which gate, if the run waits at several
    #[arg(long, value_name = "ID")]
    pub gate: Option<String>,
    /// Why, for the run's log
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct Logs {
    /// The run's id, the start of it, or `last`
    pub run: String,
    /// Go on printing until the run ends or pauses
    #[arg(short, long)]
    pub follow: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Serve {
    /// Where the GitHub webhook listens. Its secret comes from REFLOW_WEBHOOK_SECRET
    #[arg(long, default_value = "127.0.0.1:7878", value_name = "ADDRESS:PORT")]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub running: Running,
}

#[derive(Args)]
pub struct Trigger {
    /// manual, or apex:NAME
    pub trigger: String,
    /// What the stages work on. - reads it from standard input
    pub task: Option<String>,
    /// Only this workflow [default for manual: the project's default]
    #[arg(short, long, value_name = "NAME")]
    pub workflow: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Mcp {
    /// Workflow files, agents or folders. Each is one tool, and a project gives one for each of its workflows
    #[arg(value_name = "PATH", required = true, value_hint = ValueHint::AnyPath)]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub running: Running,
}

#[derive(Args)]
pub struct Prune {
    /// How long ago a run must have stopped, as in 30d or 12h
    #[arg(long, value_name = "AGE")]
    pub older_than: jiff::Span,
    /// Say what would go, and delete nothing
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub format: Format,
}
