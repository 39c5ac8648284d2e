//! The names under which an agent offers its servers' tools.

use std::collections::{HashMap, HashSet};

use crate::agent::toolbox::{LONGEST_NAME, fits_a_name};

/// A name for each `(server, tool)`, unlike all others and the agent's `own`.
///
/// Every tool in a clash gets its server's name, so that none passes for another.
pub(super) fn aliases(own: &[&str], listed: &[(&str, &str)]) -> Vec<String> {
    let plain: Vec<_> = listed.iter().map(|(_, tool)| fit(tool, "")).collect();
    let mut uses = HashMap::new();
    for name in plain.iter().map(String::as_str).chain(own.iter().copied()) {
        *uses.entry(name).or_insert(0_usize) += 1;
    }
    let mut taken: HashSet<_> = uses.keys().map(ToString::to_string).collect();
    let alias = |((server, tool), plain): (&(&str, &str), &String)| {
        if uses[plain.as_str()] == 1 && !plain.is_empty() {
            return plain.clone();
        }
        let full = format!("{server}_{tool}");
        let (mut name, mut number) = (fit(&full, ""), 1);
        while !taken.insert(name.clone()) {
            number += 1;
            name = fit(&full, &format!("_{number}"));
        }
        name
    };
    listed.iter().zip(&plain).map(alias).collect()
}

/// MCP allows names that providers do not.
fn fit(name: &str, suffix: &str) -> String {
    let characters = name.chars().map(|character| if fits_a_name(character) { character } else { '_' });
    characters.take(LONGEST_NAME - suffix.len()).chain(suffix.chars()).collect()
}
