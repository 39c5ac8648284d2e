//! Recording, `status`, `logs`, `cancel` and `resume`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use axum::http::StatusCode;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::model::{Script, TOKENS};
use crate::project::{CHAIN, Process, Project, assert_has, id, steps, wait_for};
use crate::serving::database;

/// A run whose second stage has said one line, and goes no further.
fn stalled(project: &Project) -> (Process, String) {
    project.model.script("second", Script::Stall("Halfway there\nand"));
    let process = project.spawn(&["run", "the task", "-g", "MODEL", "--json"]);
    project.wait_for_call("second");
    project.model.forget_scripts();
    let id = id(&project.runs()[0]);
    wait_for("the text", || project.reflow(&["logs", &id], 0).out.contains("second │ Halfway there").then_some(()));
    (process, id)
}

#[test]
fn the_history_is_private_and_holds_no_key() {
    let mut project = Project::with(CHAIN);
    project.environment.push(("OPENAI_API_KEY", "sk-from-the-environment".into()));
    project.run(0);
    project.reflow(&["run", "the task", "-g", &format!("{}&api_key=sk-from-the-option", project.model.spec())], 0);

    for (address, is_in) in [("//", "//me:sk-from-the-address@"), ("/v1", "/v1?key=sk-from-the-query")] {
        project.reflow(&["run", "the task", "-g", &project.model.spec().replace(address, is_in)], 0);
    }

    assert_eq!(fs::metadata(project.path(".reflow")).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(fs::read_to_string(project.path(".reflow/.gitignore")).unwrap(), "*\n");
    let stored = project.stored();
    assert!(stored.contains("the task") && !stored.contains("sk-from"));
}

#[test]
fn a_link_is_not_taken_as_the_history() {
    let project = Project::with(CHAIN);
    std::os::unix::fs::symlink(".apex", project.path(".reflow")).unwrap();
    assert_has(&project.reflow(&["run", "the task", "-g", "MODEL"], 2).err, &["it is a link"]);
}

#[test]
fn runs_are_found_by_prefix_from_anywhere_in_the_project() {
    let project = Project::with(CHAIN);
    let (older, newer) = (project.run(0), project.run(0));
    assert_eq!(Vec::from_iter(project.runs().iter().map(id)), [&*newer, &older]);
    assert_has(&project.reflow(&["status"], 0).out, &[&older[..8], "chain", "succeeded", "the task"]);

    let below = Process::spawn(project.command(&["status", &older[..8]]).current_dir(project.path(".apex/agents")));
    assert_has(&below.ends_with(0).out, &[&older, "second  succeeded", "54 tokens"]);
    assert_has(&project.reflow(&["status", "nope"], 2).err, &["no run has the id `nope`"]);
}

#[test]
fn a_run_can_be_watched_and_cancelled() {
    let project = Project::with(CHAIN);
    let (process, id) = stalled(&project);
    let run = project.json(&["status", &id], 0);
    assert_eq!(
        (run["status"].as_str(), &*steps(&run)),
        (Some("running"), "first succeeded, second running, third pending")
    );
    assert_has(&project.reflow(&["trace", "show", &id], 0).out, &["first", "running"]);
    assert_has(&project.reflow(&["resume", &id], 2).err, &["its status is running"]);

    let follower = project.spawn(&["logs", &id, "--follow"]);
    follower.out.wait_for("Halfway there");
    assert_eq!(project.json(&["cancel", &id], 0)["status"], "cancelled");
    assert_eq!(process.ends_with(1).json()["error"], "the run was cancelled");
    assert_has(&follower.ends_with(0).out, &["first succeeded", "second │ and", "second cancelled"]);

    project.reflow(&["resume", &id], 0);
    assert_has(&project.reflow(&["cancel", &id], 2).err, &["its status is succeeded"]);
}

#[test]
fn logs_are_json_lines() {
    let project = Project::with(CHAIN);
    let logs = project.reflow(&["logs", &project.run(0), "--json", "--follow"], 0).out;
    let entries: Vec<Value> = logs.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(entries[0]["event"]["began"]["workflow"], "chain");
    assert!(entries.iter().any(|entry| entry["stage"] == "third" && entry["event"]["text"] == "Did third."));
    assert_eq!(entries.last().unwrap()["event"]["ended"]["status"], "succeeded");
}

#[test]
fn a_report_larger_than_a_log_line_is_kept_whole() {
    let project = Project::with(&CHAIN.replace("dependsOn: second", "dependsOn: first"));
    let long: &str = "é".repeat(2_200_000).leak();
    for stage in ["second", "third"] {
        project.model.script(stage, Script::Say(long));
    }
    assert!(project.json(&["run", "the task", "-g", "MODEL"], 0)["steps"][2]["summary"] == long);
}

#[test]
fn resume_after_a_failure_keeps_finished_stages_and_the_workflow_as_it_was() {
    let project = Project::with(CHAIN);
    project.model.script("second", Script::Refuse(StatusCode::BAD_REQUEST, "no"));
    let id = project.run(1);
    project.model.forget_scripts();
    project.write(".apex/workflows/chain.yaml", "name: chain\nstages: broken");

    let run = project.json(&["resume", &id[..8]], 0);
    assert_eq!(project.model.calls(), ["first", "second", "second", "third"]);
    assert_has(&project.model.prompts()[2], &["some plan"]);
    assert_eq!((&run["outputs"]["first"]["plan"], &run["usage"]["input_tokens"]), (&"some plan".into(), &33.into()));
    assert_eq!(project.json(&["resume", &id], 0), run);
    assert_eq!(project.model.calls().len(), 4);
}

#[test]
fn resume_takes_another_generator_and_follows_a_moved_project() {
    let (old, new) = (Project::with(CHAIN), Project::with(CHAIN));
    old.model.script("second", Script::Refuse(StatusCode::BAD_REQUEST, "no"));
    let id = old.run(1);
    fs::rename(old.path(".reflow"), new.path(".reflow")).unwrap();
    drop(old);
    new.reflow(&["resume", &id, "--generator", "MODEL"], 0);
    assert_eq!(new.model.calls(), ["second", "third"]);
}

#[test]
fn resume_after_ctrl_c() {
    let project = Project::with(CHAIN);
    let (process, id) = stalled(&project);
    process.signal(Signal::SIGINT);
    assert_eq!(steps(&process.ends_with(1).json()).split(", ").nth(1), Some("second cancelled"));
    assert_eq!(project.json(&["status", &id], 0)["status"], "interrupted");
    project.reflow(&["resume", &id], 0);
    assert_eq!(project.model.calls(), ["first", "second", "second", "third"]);
}

fn resumes_after_kill(project: &Project) {
    let (process, id) = stalled(project);
    let server = project.spawn(&["serve", "-g", "MODEL"]);
    server.out.wait_for("serving");
    drop(process);

    let run = project.wait_for_status(&id, "interrupted");
    assert_eq!(steps(&run), "first succeeded, second cancelled, third pending");
    assert_has(&project.reflow(&["trace", "show", &id], 0).out, &["18 tokens", "cancelled"]);
    assert_eq!(project.model.calls(), ["first", "second"], "the server must leave it alone");

    project.reflow(&["resume", &id], 0);
    assert_eq!(project.model.calls(), ["first", "second", "second", "third"]);
    let listed = &project.json(&["trace", "list"], 0)[0]["usage"];
    assert_eq!(listed["input_tokens"].as_u64().unwrap() + listed["output_tokens"].as_u64().unwrap(), 3 * TOKENS);
}

#[test]
fn resume_after_kill() {
    resumes_after_kill(&Project::with(CHAIN));
}

#[test]
fn resume_at_once_after_kill() {
    let project = Project::with(CHAIN);
    let (process, id) = stalled(&project);
    drop(process);
    project.reflow(&["resume", &id], 0);
    assert_eq!(project.model.calls(), ["first", "second", "second", "third"]);
}

#[test]
#[ignore = "needs scripts/test-services"]
fn resume_after_kill_on_postgres() {
    let mut project = Project::with(CHAIN);
    project.environment.push(("REFLOW_DATABASE_URL", database(&project)));
    resumes_after_kill(&project);
    assert!(!project.path(".reflow").exists());
}

/// Every later version must open this file, and finish its runs with no stage run twice.
#[test]
fn a_version_1_history_opens_and_resumes() {
    let project = Project::empty();
    project.write(".reflow/runs.db", include_bytes!("../fixtures/history-v1.db"));
    let runs = project.runs();
    assert_eq!(
        Vec::from_iter(runs.iter().map(|run| run["status"].as_str().unwrap())),
        ["paused", "failed", "succeeded"]
    );
    let [paused, failed, succeeded] = [0, 1, 2].map(|place| id(&runs[place]));

    assert_has(project.json(&["status", &succeeded], 0)["outputs"]["announcement"].as_str().unwrap(), &["SVG"]);
    assert_has(&project.reflow(&["logs", &failed], 0).out, &["first │ plan: an old plan", "second failed"]);
    assert_has(&project.reflow(&["trace", "show", &paused], 0).out, &["draft", "paused"]);

    project.reflow(&["resume", &failed, "-g", "MODEL"], 0);
    project.reflow(&["approve", &paused, "-g", "MODEL"], 0);
    assert_eq!(project.model.calls(), ["second", "third", "publish"]);
    assert_has(&project.model.prompts()[0], &["an old plan"]);
}
