//! The one model that both formats are read into.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::allowed::Allowed;
use crate::condition::Condition;
use crate::diagnostic::{Diagnostic, Location};
use crate::generator::Generator;
use crate::tools::{Builtin, object_schema};
use crate::trigger::Trigger;

/// A valid workflow as it was loaded, with its agents, prompts and included files.
///
/// Its serde form is a snapshot that compiles again when the files have changed or gone. The
/// snapshot is versioned and holds no provider key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub(crate) version: Version,
    pub(crate) format: Format,
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) at: Location,
    pub(crate) directory: PathBuf,
    pub(crate) triggers: Vec<Trigger>,
    pub(crate) limits: Limits,
    pub(crate) stages: Vec<Arc<Stage>>,
    /// A stage whose agent is not here uses one that the program registered.
    pub(crate) agents: BTreeMap<String, Arc<Agent>>,
    /// The names that its templates read, or the `inputs` that no stage gives.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) variables: BTreeSet<String>,
    #[serde(skip)]
    pub(crate) warnings: Vec<Diagnostic>,
}

impl Definition {
    pub(crate) fn new(format: Format, name: String, at: Location, directory: PathBuf) -> Self {
        Self {
            version: Version::LATEST,
            variables: BTreeSet::new(),
            format,
            name,
            description: String::new(),
            at,
            directory,
            triggers: Vec::new(),
            limits: Limits::default(),
            stages: Vec::new(),
            agents: BTreeMap::new(),
            warnings: Vec::new(),
        }
    }

    /// The `name` field, or for a lone agent the name of its file or folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The `description` field, or nothing.
    pub fn description(&self) -> &str {
        &self.description
    }

    /// Where its tools work: the APEX project's root, or the directory that a Nerve file was loaded from.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// What can start it.
    pub fn triggers(&self) -> &[Trigger] {
        &self.triggers
    }

    /// `limits.maxConcurrentTasks`, for a program that starts many runs.
    pub fn max_concurrent_runs(&self) -> Option<u32> {
        self.limits.concurrent_runs
    }

    /// `limits.dailyBudget` in dollars. A workflow that has one needs [`Options::spent_today`](crate::Options::spent_today).
    pub fn daily_budget(&self) -> Option<f64> {
        self.limits.daily.as_ref().map(|limit| limit.dollars)
    }

    /// The names of its stages or actors, in file order.
    pub fn stages(&self) -> impl ExactSizeIterator<Item = &str> {
        self.stages.iter().map(|stage| stage.name.as_str())
    }

    /// What loading found that does not stop a run. A snapshot has none.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
pub(crate) struct Version(u32);

impl Version {
    /// A release that knows only version 1 would pass over the gates and limits that came later.
    const LATEST: Self = Self(2);

    /// A run of release 0.1 goes on by the rules under which it began.
    pub fn is_first(self) -> bool {
        self.0 == 1
    }
}

impl From<Version> for u32 {
    fn from(version: Version) -> Self {
        version.0
    }
}

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        (1..=Self::LATEST.0)
            .contains(&version)
            .then_some(Self(version))
            .ok_or_else(|| format!("workflow snapshot version {version} needs a newer Reflow"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    Apex,
    Nerve,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub tokens: Option<u32>,
    pub cost: Option<CostLimit>,
    pub concurrent_runs: Option<u32>,
    pub retry_delay: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_factor: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub daily: Option<CostLimit>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command_timeout: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CostLimit {
    pub dollars: f64,
    pub at: Location,
    /// Nobody wrote it, so a model with no price may run.
    #[serde(default, skip_serializing_if = "is_false")]
    pub is_default: bool,
}

impl CostLimit {
    /// Where APEX and Nerve both stop.
    pub fn by_default(at: Location) -> Self {
        Self { dollars: 10.0, at, is_default: true }
    }
}

pub(crate) fn is_false(flag: &bool) -> bool {
    !flag
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub name: String,
    pub agent: String,
    pub description: String,
    /// Those named by `dependsOn`, then those that the condition reads.
    pub depends_on: Vec<String>,
    pub outputs: Vec<String>,
    pub condition: Option<Condition>,
    pub timeout: Option<Duration>,
    pub retries: u32,
    pub gate: Option<Gate>,
    /// The gates whose `trigger` names it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub triggered: Vec<Gate>,
}

impl Stage {
    pub fn gates(&self) -> impl Iterator<Item = &Gate> {
        self.gate.iter().chain(&self.triggered)
    }
}

/// An approval that a stage waits for. Optional and self-approving gates never appear.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gate {
    /// The gate's `id`, or else its `name`.
    pub id: String,
    /// The stage that waits.
    pub stage: String,
    /// What the approver is asked to judge, or nothing.
    pub description: String,
    /// Who should decide. Empty means anyone.
    pub approvers: Vec<String>,
    /// How long the decision may take.
    pub timeout: Option<Duration>,
    /// Whether it comes after the stage's work, and not before.
    #[serde(default, skip_serializing_if = "is_false")]
    pub after: bool,
    /// What is to be judged, by stage: the results that the stage would get, or its own after it.
    /// It is filled in when a run reaches the gate.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub results: BTreeMap<String, crate::StageOutput>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Agent {
    pub at: Location,
    /// Plain text from APEX, a template from Nerve.
    pub system: String,
    pub generator: Option<Generator>,
    pub reasoning: Option<String>,
    pub tools: Vec<Tool>,
    pub max_steps: Option<u32>,
    pub cost: Option<CostLimit>,
    pub actor: Option<Actor>,
    #[serde(default, skip_serializing_if = "Allowed::is_empty")]
    pub allowed: Allowed,
}

/// What only a Nerve agent has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Actor {
    pub task: String,
    /// A task given to the run replaces the template, unless the template has a place for it.
    pub task_has_placeholder: bool,
    /// Variables that are not needed once the task is replaced.
    pub only_for_task: BTreeSet<String>,
    pub includes: BTreeMap<String, String>,
    /// The tools that its prompts call.
    pub called: BTreeSet<String>,
    pub defaults: Map<String, Value>,
    /// Variables that no earlier tool can set, each with the place of its first use.
    pub needs: BTreeMap<String, Location>,
    pub read_jail: Vec<JailPath>,
    pub write_jail: Vec<JailPath>,
    pub servers: Vec<Server>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct JailPath {
    pub template: String,
    /// If a model can set part of the path, the folder that the author's own text fixes.
    pub within: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Tool {
    Builtin(Builtin),
    Registered(String),
    Declared(Declared),
}

impl Tool {
    pub fn name(&self) -> &str {
        match self {
            Self::Builtin(builtin) => builtin.name(),
            Self::Registered(name) | Self::Declared(Declared { name, .. }) => name,
        }
    }

    /// The JSON schema of its arguments. A registered tool brings its own.
    pub fn schema(&self) -> Value {
        let argument = |description: &str| match description {
            "" => json!({ "type": "string" }),
            _ => json!({ "type": "string", "description": description }),
        };
        match self {
            Self::Builtin(builtin) => builtin.schema(),
            Self::Declared(declared) => {
                object_schema(declared.arguments.iter().map(|(name, description)| (name, argument(description))))
            }
            Self::Registered(_) => Value::Null,
        }
    }
}

/// An entry of a Nerve agent's `tools`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Declared {
    pub name: String,
    pub description: String,
    /// Each name with its description.
    pub arguments: Vec<(String, String)>,
    /// Without one, a call stores its arguments as shared variables.
    pub command: Option<String>,
    pub completes: bool,
    pub prints: bool,
}

/// An MCP server.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Server {
    pub name: String,
    pub at: Location,
    pub timeout: Option<Duration>,
    pub transport: Transport,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Transport {
    Command {
        program: String,
        arguments: Vec<String>,
        folder: PathBuf,
        /// An empty value comes from the environment.
        #[serde(serialize_with = "without_keys")]
        environment: BTreeMap<String, String>,
    },
    Http {
        url: String,
        headers: BTreeMap<String, String>,
    },
    /// `nerve serve AGENT --mcp`, which runs in this process.
    Agent {
        definition: Arc<Definition>,
        generator: Option<Generator>,
        /// The entry's `env`.
        variables: BTreeMap<String, String>,
    },
}

impl std::fmt::Debug for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Command { program, .. } => write!(f, "Command({program})"),
            Self::Http { .. } => f.write_str("Http"),
            Self::Agent { definition, .. } => write!(f, "Agent({})", definition.name),
        }
    }
}

fn without_keys<S: serde::Serializer>(
    environment: &BTreeMap<String, String>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let is_secret = |name, value| reflow_llm::is_secret_variable(name) && !crate::placeholders::is_one(value);
    serializer
        .collect_map(environment.iter().map(|(name, value)| (name, if is_secret(name, value) { "" } else { value })))
}
