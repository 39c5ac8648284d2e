//! `approve` and `reject`.

use axum::http::StatusCode;
use serde_json::json;

use crate::model::Script;
use crate::project::{Process, Project, assert_has, id, steps, wait_for};
use crate::running::held;

pub const GATED: &str = "
name: gated
description: Publishes once someone agrees
gates: [{id: sign-off, description: Is it fit to print?}]
stages:
  - {name: draft, agent: writer}
  - {name: publish, agent: writer, dependsOn: draft, gate: sign-off}
";

fn gate_with(keys: &str) -> String {
    GATED.replace("id: sign-off", &format!("id: sign-off, {keys}"))
}

#[test]
fn a_run_waits_at_a_gate_until_it_is_approved() {
    let project = Project::with(GATED);
    let run = project.json(&["run", "the task", "-g", "MODEL"], 3);
    assert_eq!((run["status"].as_str(), &*steps(&run)), (Some("paused"), "draft succeeded, publish paused"));
    assert_eq!(run["gates"][0]["id"], "sign-off");
    let id = id(&run);
    assert_has(&project.reflow(&["resume", &id], 3).out, &["Is it fit to print?", "reflow approve"]);
    assert_has(&project.reflow(&["approve", &id, "--gate", "other"], 2).err, &["unknown gate `other`", "sign-off"]);
    assert_eq!(project.model.calls(), ["draft"]);

    assert_eq!(project.json(&["approve", &id, "--reason", "reads well"], 0)["status"], "succeeded");
    assert_eq!(project.model.calls(), ["draft", "publish"]);
    assert_has(&project.reflow(&["logs", &id], 0).out, &["`sign-off` was approved", "reads well"]);
    assert_has(&project.reflow(&["approve", &id], 2).err, &["waits at no gate"]);
}

#[test]
fn a_rejection_is_final_and_needs_no_key() {
    let mut project = Project::with(GATED);
    project.environment = vec![("OPENAI_API_KEY", "sk-test".into())];
    let id = project.run(3);
    project.environment.clear();
    assert_has(&project.reflow(&["approve", &id, "-g", "openai/test"], 2).err, &["OPENAI_API_KEY"]);

    let run = project.json(&["reject", &id, "-g", "openai/test", "--reason", "too long"], 0);
    assert_eq!(run["status"], "failed");
    assert_has(run["error"].as_str().unwrap(), &["`sign-off` was rejected", "too long"]);
    project.reflow(&["approve", &id], 2);
    project.reflow(&["resume", &id], 1);
    assert_eq!(project.model.calls(), ["draft"]);
}

#[test]
fn an_approval_opens_only_the_gate_that_was_waiting() {
    let project = Project::with(
        "name: gates\ndescription: Gates\ngates: [{id: legal}, {id: money}]\nstages:
  - {name: a, agent: writer, gate: legal}
  - {name: b, agent: writer, gate: money}
  - {name: c, agent: writer, gate: money}
  - {name: d, agent: writer, gate: money, dependsOn: b}",
    );
    let id = project.run(3);
    assert_has(&project.reflow(&["approve", &id], 2).err, &["--gate: legal, money"]);
    assert_eq!(
        steps(&project.json(&["approve", &id, "--gate", "money"], 3)),
        "a paused, b succeeded, c succeeded, d paused"
    );
    project.reflow(&["approve", &id, "--gate", "legal"], 3);
    project.reflow(&["approve", &id], 0);
    assert_eq!(project.model.calls().len(), 4);
}

#[test]
fn a_failure_beside_a_gate_fails_the_run() {
    let project = Project::with(&GATED.replace("dependsOn: draft, ", ""));
    project.model.script("draft", Script::Refuse(StatusCode::BAD_REQUEST, "no"));
    let run = project.json(&["run", "the task", "-g", "MODEL"], 1);
    assert_eq!(steps(&run), "draft failed, publish cancelled");
    project.model.forget_scripts();
    assert_eq!(steps(&project.json(&["resume", &id(&run)], 3)), "draft succeeded, publish paused");
}

#[test]
fn a_paused_run_can_be_cancelled() {
    let project = Project::with(GATED);
    let id = project.run(3);
    let run = project.json(&["cancel", &id], 0);
    assert_eq!((&run["status"], run.get("gates")), (&json!("cancelled"), None));
    project.reflow(&["approve", &id], 2);
}

#[test]
fn a_gate_whose_time_has_run_out_stays_shut() {
    let project = Project::with(&gate_with("timeout: 0.02"));
    // The time may run out before the command ends, or after.
    let id =
        id(&serde_json::from_str(&project.spawn(&["run", "the task", "-g", "MODEL", "--json"]).out.finish()).unwrap());
    project.wait_for_status(&id, "failed");
    assert_eq!(project.runs()[0]["status"], "failed");
    assert_has(&project.reflow(&["approve", &id], 2).err, &["nobody decided"]);
    assert_has(project.json(&["resume", &id], 1)["error"].as_str().unwrap(), &["nobody decided"]);
    assert_eq!(project.model.calls(), ["draft"]);
}

#[test]
fn an_unknown_gate_is_an_error() {
    let project = Project::with(&GATED.replace("gate: sign-off", "gate: signof"));
    assert_has(&project.reflow(&["run", "the task", "-g", "MODEL"], 2).err, &["unknown gate `signof`", "`sign-off`"]);
}

#[test]
fn only_an_approver_decides() {
    let project = Project::with(&gate_with("approvers: [ada@example.com]"));
    project.run(3);
    project.write(".gitconfig", "[user]\nemail = bo@example.com\n");
    for decision in ["approve", "reject"] {
        assert_has(&project.reflow(&[decision, "last"], 2).err, &["only ada@example.com", "bo@example.com"]);
    }
    assert_has(&project.reflow(&["status", "last"], 0).out, &["waits for ada@example.com"]);
    project.write(".gitconfig", "[user]\nemail = Ada@example.com\n");
    project.reflow(&["approve", "last"], 0);

    let project = Project::with(&gate_with(&format!("approvers: [ada, '{}']", whoami::username().unwrap())));
    project.reflow(&["approve", &project.run(3)], 0);
}

#[test]
fn status_shows_what_is_to_be_judged() {
    let project = Project::with(&GATED.replace("draft, agent: writer", "draft, agent: writer, outputs: [text]"));
    assert_has(&project.reflow(&["status", &project.run(3)], 0).out, &["draft.text\n  some text"]);
}

/// A run that waits at its gate, beside a stage that works until the file `go` exists.
fn beside_work(gated: &str) -> (Project, Process) {
    let project = Project::with(&format!("{gated}  - {{name: work, agent: operator}}"));
    project.model.script("work", held());
    let process = project.spawn(&["run", "the task", "-g", "MODEL", "--allow-shell", "--json"]);
    project.wait_for_call("work");
    process.err.wait_for("waits at the gate");
    (project, process)
}

#[test]
fn an_approved_stage_starts_while_another_runs() {
    let (project, process) =
        beside_work(&format!("{GATED}  - {{name: late, agent: writer, dependsOn: publish, gate: sign-off}}\n"));
    for stage in ["publish", "late"] {
        let waits = |run: &serde_json::Value| run["gates"][0]["stage"] == stage;
        let run = wait_for("the gate", || Some(project.json(&["status", "last"], 0)).filter(waits));
        assert_has(&steps(&run), &[&format!("{stage} paused")]);
        assert_eq!(project.json(&["approve", "last"], 0)["status"], "running");
        process.err.wait_for(&format!("{stage} succeeded"));
    }
    assert_has(&project.reflow(&["reject", "last"], 2).err, &["waits at no gate"]);
    project.write("go", "");
    assert_eq!(
        steps(&process.ends_with(0).json()),
        "draft succeeded, publish succeeded, late succeeded, work succeeded"
    );
    assert_eq!(project.model.calls().len(), 5);
}

#[test]
fn a_gate_beside_a_stage_pauses_the_run_when_that_ends() {
    let (project, process) = beside_work(GATED);
    project.write("go", "");
    assert_eq!(steps(&process.ends_with(3).json()), "draft succeeded, publish paused, work succeeded");
    assert_eq!(project.reflow(&["logs", "last"], 0).out.matches("waits at the gate").count(), 1);
    project.reflow(&["approve", "last"], 0);
}

#[test]
fn a_gate_expires_while_another_stage_runs() {
    let (project, process) = beside_work(&gate_with("timeout: 0.001"));
    process.err.wait_for("publish failed");
    assert_eq!(project.model.calls().len(), 2, "the other stage is still at its command");
    project.write("go", "");
    assert_has(process.ends_with(1).json()["error"].as_str().unwrap(), &["nobody decided"]);
}

/// A run that a server has left at its gate.
fn left_by_a_server(project: &Project) -> String {
    let server = project.spawn(&["serve", "-g", "MODEL"]);
    let id = id(&project.json(&["trigger", "manual", "the task"], 0)[0]);
    server.err.wait_for("waits at the gate");
    server.signal(nix::sys::signal::Signal::SIGTERM);
    server.ends_with(0);
    id
}

#[test]
fn a_rejection_shows_while_the_server_is_down() {
    let project = Project::with(GATED);
    let id = left_by_a_server(&project);
    let run = project.json(&["reject", &id, "--reason", "too long"], 0);
    assert_eq!((&run["status"], &project.runs()[0]["status"]), (&json!("failed"), &json!("failed")));
    assert_has(run["error"].as_str().unwrap(), &["rejected", "too long"]);
    project.reflow(&["approve", &id], 2);

    project.spawn(&["serve", "-g", "MODEL"]).err.wait_for("publish failed");
    assert_eq!(project.model.calls(), ["draft"]);
}

#[test]
fn an_expiry_shows_while_the_server_is_down() {
    let project = Project::with(&gate_with("timeout: 0.02"));
    let id = left_by_a_server(&project);
    assert_has(project.wait_for_status(&id, "failed")["error"].as_str().unwrap(), &["nobody decided"]);
    assert!(!project.reflow(&["status", &id], 0).out.contains("Next:"));
}
