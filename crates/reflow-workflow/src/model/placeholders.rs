//! `{{ NAME }}` in the settings of an MCP server, which stands for an environment variable.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Transport;

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\{\{ *([A-Za-z_][A-Za-z0-9_]*) *\}\}").expect("the pattern is valid"));

pub(crate) fn fill(text: &str, mut value: impl FnMut(&str) -> String) -> String {
    PLACEHOLDER.replace_all(text, |found: &Captures<'_>| value(&found[1])).into_owned()
}

pub(crate) fn is_one(text: &str) -> bool {
    PLACEHOLDER.find(text).is_some_and(|found| found.len() == text.len())
}

impl Transport {
    /// With the environment's values in it. `missing` is told of each variable that is not set.
    pub fn filled(&self, mut missing: impl FnMut(&str)) -> Self {
        let mut filled = self.clone();
        let (texts, are_secret): (Vec<_>, _) = match &mut filled {
            Self::Command { environment, .. } => (environment.values_mut().collect(), 0),
            Self::Http { url, headers } => {
                let count = headers.len();
                (headers.values_mut().chain([url]).collect(), count)
            }
            Self::Agent { .. } => (Vec::new(), 0),
        };
        for (position, text) in texts.into_iter().enumerate() {
            *text = fill(text, |name| {
                let value = crate::generator::variable(name).unwrap_or_else(|| {
                    missing(name);
                    String::new()
                });
                if position < are_secret {
                    reflow_llm::keep_secret(&value);
                }
                value.trim().to_owned()
            });
        }
        filled
    }
}
