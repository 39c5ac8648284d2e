//! An agent and its tools.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{CostLimit, Server};
use crate::allowed::Allowed;
use crate::diagnostic::Location;
use crate::generator::Generator;
use crate::tools::{Builtin, object_schema};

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

    /// A registered tool brings its own.
    pub fn description(&self) -> Option<&str> {
        match self {
            Self::Builtin(builtin) => Some(builtin.description()),
            Self::Declared(declared) => Some(&declared.description),
            Self::Registered(_) => None,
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
