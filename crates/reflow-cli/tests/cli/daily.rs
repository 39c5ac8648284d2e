//! Pipes, `last`, the record of what was done, and pruning.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use axum::http::StatusCode;
use serde_json::json;

use crate::gates::GATED;
use crate::model::Script;
use crate::project::{CHAIN, Printed, Process, Project, assert_has, id, steps, wait_for};
use crate::running::SHELL;

fn piped(project: &Project, arguments: &[&str], input: &[u8], exit: i32) -> Printed {
    let mut process = Process::spawn(project.command(arguments).stdin(Stdio::piped()));
    // The command may refuse the input before it has read it all.
    _ = process.input().write_all(input);
    process.ends_with(exit)
}

#[test]
fn a_task_comes_from_a_pipe_and_the_result_goes_to_one() {
    let project = Project::with(CHAIN);
    let printed = piped(&project, &["run", "-", "-g", "MODEL", "--quiet"], "\u{feff}Tidy\nthe desk\n".as_bytes(), 0);
    assert_eq!((&*printed.out, &*printed.err), ("Did third.\n", ""));
    assert_eq!(project.json(&["status", "last"], 0)["task"], "Tidy\nthe desk");

    for (input, cause) in
        [(&b" \n"[..], "empty"), (b"caf\xe9", "not UTF-8"), (&vec![b'x'; (4 << 20) + 1], "over 4 MiB")]
    {
        assert_has(&piped(&project, &["run", ".", "--task", "-", "-g", "MODEL"], input, 2).err, &[cause]);
    }
    project.model.script("third", Script::Refuse(StatusCode::BAD_REQUEST, "Out of ink"));
    let printed = project.reflow(&["run", "the task", "-g", "MODEL", "-q"], 1);
    assert_eq!(printed.out, "");
    assert_has(&printed.err, &["Out of ink"]);
    project.model.forget_scripts();
    assert_eq!(project.reflow(&["resume", "last", "-q"], 0).out, "Did third.\n");
}

#[test]
fn the_result_is_the_last_stages_outputs_if_it_has_any() {
    for (outputs, result) in [("[a]", "some a\n"), ("[a, b]", "{\"a\":\"some a\",\"b\":\"some b\"}\n")] {
        let project =
            Project::with(&CHAIN.replace("dependsOn: second", &format!("dependsOn: second, outputs: {outputs}")));
        assert_has(&project.reflow(&["logs", "last"], 2).err, &["no run yet"]);
        assert_eq!(project.reflow(&["run", "the task", "-g", "MODEL", "-q"], 0).out, result);
    }
}

/// What `logs`, `status`, `trace show` and the page say of the latest run.
pub fn records(project: &Project) -> [String; 4] {
    project.reflow(&["trace", "view", "last", "--no-open", "-o", "page.html"], 0);
    let print = |arguments: &[&str]| project.reflow(arguments, 0).out;
    let page = fs::read_to_string(project.path("page.html")).unwrap();
    [print(&["logs", "last"]), print(&["trace", "show", "last", "-v"]), page, print(&["status", "last", "--json"])]
}

#[test]
fn commands_and_edits_are_on_record() {
    let project = Project::with(SHELL);
    project
        .write(".apex/agents/operator.md", "---\nname: operator\ndescription: Operates\ntools: Bash, Edit\n---\nGo.\n");
    project.write("note.txt", "teal");
    let edit = json!({ "file_path": "note.txt", "old_string": "teal", "new_string": "mauve" });
    for (tool, arguments, line) in
        [("Bash", json!({ "command": "touch made" }), "touch made"), ("Edit", edit, "note.txt: `teal` -")]
    {
        project.model.script("work", Script::Call(tool, arguments));
        let progress = project.reflow(&["run", "the task", "-g", "MODEL", "--allow-shell", "-v"], 0).err;
        assert_has(&progress, &[&format!("work calls {tool}: {line}")]);
        records(&project)[..3].iter().for_each(|record| assert_has(record, &[line]));
    }
}

#[test]
fn a_refused_command_is_reported() {
    let project = Project::with(SHELL);
    project.model.script("work", Script::Call("Bash", json!({ "command": "touch made" })));
    assert_eq!(project.json(&["run", "the task", "-g", "MODEL"], 0)["steps"][0]["refused"], json!(["touch made"]));
    assert_has(&project.reflow(&["status", "last"], 0).out, &["was refused the command: touch made"]);
}

#[test]
fn a_refusal_stays_on_record_when_the_run_is_resumed() {
    let project = Project::with(SHELL);
    project.write("replies.yml", "work: [{call: Bash, with: {command: touch made}}]");
    project.reflow(&["run", "the task", "-g", "replay/replies.yml"], 1);
    assert_eq!(project.json(&["resume", "last", "-g", "MODEL"], 0)["steps"][0]["refused"], json!(["touch made"]));
    assert_eq!(project.model.calls().len(), 1);
}

#[test]
fn a_call_that_was_killed_has_no_known_end() {
    let project = Project::with(
        "name: shell\ndescription: Waits\nstages:
  - {name: never, agent: writer, condition: \"task == 'another'\"}
  - {name: work, agent: operator, dependsOn: never}",
    );
    project.model.script("work", Script::Call("Bash", json!({ "command": "sleep 100" })));
    let process = project.spawn(&["run", "the task", "-g", "MODEL", "--allow-shell"]);
    project.wait_for_call("work");
    wait_for("the call", || project.reflow(&["logs", "last"], 0).out.contains("calls Bash: sleep 100").then_some(()));
    drop(process);

    assert_eq!(steps(&project.wait_for_status("last", "interrupted")), "never skipped, work cancelled");
    let tree = project.reflow(&["trace", "show", "last"], 0).out;
    let call = tree.lines().find(|line| line.contains("Bash")).and_then(|line| line.split_once("(tool)"));
    assert_eq!(call.map(|(_, rest)| rest.trim()), Some("reflow.action=sleep 100, end=unknown, cancelled"), "{tree}");
}

#[test]
fn a_history_is_private_wherever_it_is() {
    for (location, file) in [("", ".reflow/runs.db"), ("a.db", "a.db"), ("sqlite://b%20c.db?mode=rwc", "b c.db")] {
        let mut project = Project::with(CHAIN);
        project.environment.push(("REFLOW_DATABASE_URL", location.into()));
        let mode =
            |ending: &str| fs::metadata(project.path(&format!("{file}{ending}"))).unwrap().permissions().mode() & 0o777;
        project.model.script("first", Script::Stall(""));
        let _process = project.spawn(&["run", "the task", "-g", "MODEL"]);
        project.wait_for_call("first");
        assert_eq!(["", "-wal", "-shm"].map(mode), [0o600; 3], "{file}");

        for (before, after) in [(0o644, 0o600), (0o660, 0o660)] {
            fs::set_permissions(project.path(file), fs::Permissions::from_mode(before)).unwrap();
            project.runs();
            assert_eq!(mode(""), after);
        }
    }
}

#[test]
fn a_dry_run_shows_agents_models_gates_and_conditions() {
    let project = Project::with(&GATED.replace("gate: sign-off", "gate: sign-off, condition: \"task != 'x'\""));
    let plan = project.reflow(&["run", "--dry-run", "-g", "openai/test?api_key=sk-1"], 0).out;
    assert_has(&plan, &["publish: writer on openai/test, if task != 'x', behind the gate `sign-off`\n"]);
}

#[test]
fn pruning_spares_recent_runs_and_those_that_wait() {
    let project = Project::with(GATED);
    let (done, paused) = (project.run(3), project.run(3));
    project.reflow(&["approve", &done], 0);
    let queued = id(&project.json(&["trigger", "manual", "later"], 0)[0]);
    let page = project.reflow(&["trace", "view", &done, "--no-open"], 0).out;

    assert_eq!(project.reflow(&["prune", "--older-than", "30d"], 0).out, "deleted 0 runs\n");
    assert_eq!(project.reflow(&["prune", "--older-than", "0s", "--dry-run"], 0).out, "would delete 1 run\n");
    assert_has(&project.reflow(&["prune", "--older-than=-1d"], 2).err, &["takes an age"]);
    assert_eq!(id(&project.json(&["prune", "--older-than", "0s"], 0)[0]), done);
    assert_eq!(Vec::from_iter(project.runs().iter().map(id)), [&*queued, &paused]);
    assert!(!fs::exists(page.trim()).unwrap());
    project.reflow(&["approve", &paused], 0);
}
