//! The commands in this crate's README, as they are typed.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::project::{Process, assert_has};

#[test]
fn the_first_agent_runs_with_no_model() {
    let script = include_str!("../../README.md").split("```").find_map(|block| block.strip_prefix("sh\n")).unwrap();
    let binaries = Path::new(env!("CARGO_BIN_EXE_reflow")).parent().unwrap();
    let folder = tempfile::tempdir().unwrap();

    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(folder.path()).env_clear().env("HOME", folder.path());
    shell.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
    shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    assert_has(&Process::spawn(&mut shell).ends_with(0).out, &["Hello, Ada.", "model (tool)"]);
}
