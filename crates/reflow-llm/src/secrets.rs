//! Secrets: the variables that a child process does not inherit, and the values that no text shows.

use std::sync::{LazyLock, PoisonError, RwLock};

use crate::key_variables;

pub(crate) const MASK: &str = "[secret]";
/// Shorter values are placeholders, and would match ordinary words.
const SHORTEST: usize = 8;
/// The same goes for a value of small letters alone, such as `postgres`.
const SHORTEST_WORD: usize = 16;

/// The longest come first, since one may hold another.
static KNOWN: LazyLock<RwLock<Vec<String>>> = LazyLock::new(|| {
    let mut known = Vec::new();
    for (name, value) in std::env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let last = name.rsplit('_').next().unwrap_or_default().to_uppercase();
        let is_named_so = ["KEY", "TOKEN", "SECRET", "PASSWORD"].iter().any(|word| last.ends_with(word));
        // A database's address is a secret only if it holds an account.
        let is_open = value.starts_with('/') || name.ends_with("DATABASE_URL") && !value.contains(['@', '=']);
        if (is_named_so || is_secret_variable(&name)) && !is_open {
            add(&mut known, &value);
        }
    }
    RwLock::new(known)
});

fn add(known: &mut Vec<String>, secret: &str) {
    let secret = secret.trim();
    let shortest = if secret.bytes().all(|byte| byte.is_ascii_lowercase()) { SHORTEST_WORD } else { SHORTEST };
    if secret.len() >= shortest && known.iter().all(|other| other != secret) {
        known.insert(known.partition_point(|other| other.len() > secret.len()), secret.to_owned());
    }
}

/// Adds a value to those that [`mask_secrets`] hides, for the life of the process.
pub fn keep_secret(secret: &str) {
    add(&mut KNOWN.write().unwrap_or_else(PoisonError::into_inner), secret);
}

/// The text with `[secret]` in place of each known secret. Every tool's result and error passes through it.
///
/// Known are the keys of connected models, and the values of [secret variables](is_secret_variable)
/// and of those whose name ends in `KEY`, `TOKEN`, `SECRET` or `PASSWORD`.
pub fn mask_secrets(text: impl Into<String>) -> String {
    let known = KNOWN.read().unwrap_or_else(PoisonError::into_inner);
    known.iter().fold(text.into(), |text, secret| if text.contains(secret) { text.replace(secret, MASK) } else { text })
}

/// The same error, unless its text shows a secret.
pub(crate) fn mask_error(error: reflow_core::Error) -> reflow_core::Error {
    let text = error.to_string();
    match mask_secrets(&text) {
        masked if masked == text || error.is_interruption() => error,
        masked => masked.into(),
    }
}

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
