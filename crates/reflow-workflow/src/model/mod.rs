//! The one model that both formats are read into.

mod agent;
pub(crate) mod placeholders;
mod server;
mod stage;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use agent::{Actor, Agent, Declared, JailPath, Tool};
pub(crate) use server::{Offer, Server, Transport};
pub(crate) use stage::Stage;
pub use stage::{Gate, StageInput, StageNode, StageOutput};

use crate::diagnostic::{Diagnostic, Location};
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
    #[doc(hidden)]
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
