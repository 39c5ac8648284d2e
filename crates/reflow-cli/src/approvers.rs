//! Who may decide at a gate.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use reflow_workflow::Gate;

/// Refuses unless the gate lists nobody, or this account, or its address in git.
pub fn check(gate: &Gate, project: &Path) -> Result<()> {
    if gate.approvers.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(whoami::username().ok().into_iter().chain(git_address(project)));
    let is_listed = |name: &String| gate.approvers.iter().any(|listed| listed.trim().eq_ignore_ascii_case(name));
    ensure!(
        names.iter().any(is_listed),
        "only {} may decide at the gate `{}`, and you are {}. An approver is an account's name, or git's user.email",
        gate.approvers.join(", "),
        gate.id,
        if names.is_empty() { "unknown".to_owned() } else { names.join(" or ") },
    );
    Ok(())
}

fn git_address(project: &Path) -> Option<String> {
    let mut git = Command::new("git");
    let output = git.args(["config", "--get", "user.email"]).current_dir(project).stdin(Stdio::null()).output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned()).filter(|address| !address.is_empty())
}
