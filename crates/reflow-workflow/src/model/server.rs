//! An entry of a Nerve agent's `mcp`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Definition;
use crate::diagnostic::Location;
use crate::generator::Generator;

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
        offer: Offer,
    },
}

/// What `nerve serve` offers of an agent. Where options ask for two, the later variant wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Offer {
    Agent,
    Both,
    Tools,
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
    let is_secret = |name, value| reflow_llm::is_secret_variable(name) && !super::placeholders::is_one(value);
    serializer
        .collect_map(environment.iter().map(|(name, value)| (name, if is_secret(name, value) { "" } else { value })))
}
