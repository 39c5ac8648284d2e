//! The environment variables that a child process does not inherit.

use crate::key_variables;

/// Whether an environment variable holds a [provider's key](key_variables), a secret or database URL
/// of Reflow's own, or OTLP headers. Commands and MCP servers inherit none of these.
pub fn is_secret_variable(name: &str) -> bool {
    key_variables().any(|key| key == name)
        || name.starts_with("REFLOW_") && (name.ends_with("SECRET") || name.ends_with("DATABASE_URL"))
        || name.starts_with("OTEL_EXPORTER_OTLP_") && name.ends_with("HEADERS")
}

/// Keeps from `command` the secrets that it does not set itself.
#[cfg(any(feature = "mcp", feature = "tools"))]
pub(crate) fn withhold(command: &mut std::process::Command) {
    let inherited = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    // A key may be put in the environment between now and the command's start.
    for name in inherited.filter(|name| is_secret_variable(name)).chain(key_variables().map(Into::into)) {
        if command.get_envs().all(|(set, _)| *set != *name) {
            command.env_remove(name);
        }
    }
}
