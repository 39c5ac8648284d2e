//! `reflow run`.

use std::fs;

use axum::http::StatusCode;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::model::Script;
use crate::project::{CHAIN, Project, assert_has, example, id, service, steps, wait_for};

pub const SHELL: &str = "name: shell\ndescription: Runs a command\nstages: [{name: work, agent: operator}]";

/// Runs a command that lasts until the file `go` exists.
pub fn held() -> Script {
    Script::Call("Bash", json!({ "command": "until [ -e go ]; do sleep 0.05; done" }))
}

const COOK: &str = "
agent: You cook for {{ guest_name }}.
task: Cook {{ food }}.
tools: [{name: serve, description: Serve it, complete_task: true, arguments: [{name: dish}]}]
";

#[test]
fn json_is_one_object() {
    let run = Project::with(CHAIN).json(&["run", "the task", "--workflow", "chain", "--generator", "MODEL"], 0);
    assert_eq!(run["status"], "succeeded");
    assert_eq!(steps(&run), "first succeeded, second succeeded, third succeeded");
    assert_eq!(run["outputs"]["first"], json!({ "plan": "some plan" }));
    assert_eq!(run["usage"], json!({ "input_tokens": 33, "output_tokens": 21 }));
    assert_eq!((id(&run).len(), run.get("error")), (36, None));
}

#[test]
fn progress_is_plain_lines_off_a_terminal() {
    let project = Project::with(CHAIN);
    let printed = project.reflow(&["run", "the task", "-g", "MODEL"], 0);
    assert_has(&printed.err, &["running chain as ", "\nfirst started\nfirst succeeded in "]);
    assert_has(&printed.out, &["third\n  Did third.", "first.plan\n  some plan", "chain succeeded", "54 tokens"]);
    assert!(!printed.err.contains("Did third.") && !(printed.out + &printed.err).contains('\x1b'));

    let verbose = project.reflow(&["run", "the task", "-g", "MODEL", "--verbose"], 0).err;
    assert_has(&verbose, &["third │ Did third.", "third called model", "18 tokens"]);
}

#[test]
fn a_failed_stage_fails_the_run() {
    let project = Project::with(CHAIN);
    project.model.script("second", Script::Refuse(StatusCode::BAD_REQUEST, "no such model"));
    let run = project.json(&["run", "the task", "-g", "MODEL"], 1);
    assert_eq!(
        (run["status"].as_str(), &*steps(&run)),
        (Some("failed"), "first succeeded, second failed, third cancelled")
    );
    assert_has(run["error"].as_str().unwrap(), &["stage `second` failed", "no such model"]);
}

#[test]
fn progress_tells_retries_and_skips_apart() {
    let project = Project::with(
        "name: apart\ndescription: Apart\nstages:
  - {name: never, agent: writer, condition: \"task == 'another'\"}
  - {name: vague, agent: writer, dependsOn: never, outputs: [plan], retries: 1}
  - {name: later, agent: writer, dependsOn: vague}",
    );
    project.model.script("vague", Script::Say("No JSON here."));
    let progress = project.reflow(&["run", "the task", "-g", "MODEL"], 1).err;
    assert_has(&progress, &["never skipped", "vague asks again (attempt 2)", "vague starts over", "later not started"]);
}

#[test]
fn the_example_runs_with_no_model() {
    let run = Project::empty().json(&["run", &example("release-notes")], 0);
    assert_has(run["outputs"]["announcement"].as_str().unwrap(), &["SVG"]);
}

#[test]
fn other_options_set_variables() {
    let project = Project::empty();
    project.write("cook.yml", COOK);
    let run = project.json(&["run", "--food", "{{ 1 + 1 }} pizzas", "cook.yml", "-g", "MODEL", "--guest-name=-Ada"], 0);
    assert_has(&project.model.prompts()[0], &["You cook for -Ada.", "Cook {{ 1 + 1 }} pizzas."]);
    assert_eq!(run["outputs"], json!({ "dish": "some dish" }));

    project.reflow(&["run", "cook", "-g", "MODEL", "--start-state", r#"{"food": 7, "guest_name": "Bo"}"#], 0);
    assert_has(&project.model.prompts()[1], &["You cook for Bo.", "Cook 7."]);
}

#[test]
fn a_mistyped_option_is_no_variable_unless_the_workflow_needs_it() {
    let project = Project::with(CHAIN);
    project.write("cook.yml", COOK.replace("guest_name", "tasks"));
    let refusal = |arguments: &[&str]| project.reflow(&[&["run", "-g", "MODEL"], arguments].concat(), 2).err;
    assert_has(&refusal(&["the task", "--workflw", "other"]), &["did you mean `--workflow`?"]);
    assert_has(&refusal(&["the task", "--model", "other"]), &["unknown option `--model`"]);
    assert_has(&refusal(&["the task", "--dryrun"]), &["--dry-run"]);
    assert_has(&refusal(&["cook.yml", "--food", "rice", "--tasks", "x", "--max-steps", "3"]), &["limits are set in"]);
    assert_has(&refusal(&["cook.yml", "--food"]), &["--food"]);
    assert_has(&refusal(&["cook.yml", "--fod", "rice"]), &["nothing reads `fod`", "`food`"]);
    assert_has(&refusal(&["cook.yml", "--start-state", r#"{"fod": 1}"#]), &["nothing reads `fod`"]);
    assert_has(&refusal(&[".", "--max-tokens", "1"]), &["limits are set in"]);
    assert!(project.model.calls().is_empty());
    project.reflow(&["run", "-g", "MODEL", "cook.yml", "--food", "rice", "--tasks", "two"], 0);
}

#[test]
fn a_mistyped_path_is_never_a_task() {
    let project = Project::with(CHAIN);
    project.write("cook.yml", COOK);
    project.write("my flows/cook.yml", COOK);
    for path in ["cok.yml", "cok", "flows/cook", "./my flow", "my flows/cok", "my flow.yaml"] {
        assert_has(&project.reflow(&["run", path, "-g", "MODEL"], 2).err, &["no such file", "--task"]);
    }
    project.reflow(&["run", "flows/cook.yml", "--workflow", "chain", "-g", "MODEL"], 2);
    assert!(project.model.calls().is_empty() && project.runs().is_empty());

    for task in [&["Fix src/main.rs"][..], &["tidy", "--workflow", "chain"], &["--task", "Update config.yaml"]] {
        let run = project.json(&[&["run", "-g", "MODEL"], task].concat(), 0);
        assert!(task.contains(&run["task"].as_str().unwrap()));
    }
}

#[test]
fn what_is_missing_is_named_before_anything_starts() {
    let project = Project::with(CHAIN);
    project.write("cook.yml", COOK);
    assert_has(
        &project.reflow(&["run", "cook.yml"], 2).err,
        &["`food`", "`guest_name`", "OPENAI_API_KEY", "--NAME VALUE"],
    );
    project.write("idle.yml", "agent: You wait.");
    assert_has(&project.reflow(&["run", "idle.yml", "-g", "MODEL"], 2).err, &["--task TEXT"]);
    assert_has(&project.reflow(&["run", "the task"], 2).err, &["ANTHROPIC_API_KEY"]);
    assert_has(&project.reflow(&["run", "the task", "-w", "chian"], 2).err, &["did you mean `chain`?"]);
    assert_has(&project.reflow(&["run", " "], 2).err, &["the task is empty"]);
    assert_has(&project.reflow(&["run"], 2).err, &["give a task"]);
    assert!(!project.reflow(&["run", "the task", "-g", "nonsense?api_key=sk-secret"], 2).err.contains("sk-secret"));
    assert!(project.runs().is_empty());
}

#[test]
fn shell_needs_permission() {
    let project = Project::with(SHELL);
    project.model.script("work", Script::Call("Bash", json!({ "command": "touch made" })));
    let printed = project.reflow(&["run", "the task", "-g", "MODEL"], 0);
    assert_has(&printed.err, &["--allow-shell"]);
    assert!(!project.path("made").exists());
    project.reflow(&["run", "the task", "-g", "MODEL", "--allow-shell"], 0);
    assert!(project.path("made").exists());
}

#[test]
fn ctrl_c_ends_child_processes() {
    let project = Project::with(SHELL);
    // The child holds the pipe open for as long as it lives.
    nix::unistd::mkfifo(&project.path("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    project.model.script("work", Script::Call("Bash", json!({ "command": "sleep 600 > pipe & wait" })));
    let process = project.spawn(&["run", "the task", "-g", "MODEL", "--allow-shell", "--json"]);
    let pipe = project.path("pipe");
    let opened = std::thread::spawn(move || fs::File::open(pipe).unwrap());
    wait_for("the child to start", || opened.is_finished().then_some(()));

    process.signal(Signal::SIGINT);
    let run = process.ends_with(1).json();
    assert_eq!((&run["status"], &run["error"]), (&json!("failed"), &json!("the run was interrupted")));
    let closed = std::thread::spawn(move || std::io::read_to_string(opened.join().unwrap()));
    wait_for("the child to end", || closed.is_finished().then_some(()));
}

#[test]
fn an_otlp_endpoint_gets_the_spans() {
    let mut project = Project::with(CHAIN);
    project.environment.push(("OTEL_EXPORTER_OTLP_ENDPOINT", project.model.url.clone()));
    project.run(0);
    assert_has(&project.model.exported_spans(), &["reflow", "chain", "third", "gen_ai.usage.input_tokens"]);
}

#[test]
#[ignore = "needs scripts/test-services"]
fn a_real_model_runs_a_workflow() {
    let project =
        Project::with("name: tiny\ndescription: Tiny\nstages: [{name: name-it, agent: writer, outputs: [colour]}]");
    let (model, url) = (service("REFLOW_TEST_MODEL"), service("REFLOW_TEST_OLLAMA_URL"));
    let run = project.json(
        &[
            "run",
            "Name the colour of grass in one word.",
            "-g",
            &format!("ollama/{model}?api_base={url}&temperature=0"),
        ],
        0,
    );
    assert!(
        run["outputs"]["name-it"]["colour"].is_string() && run["usage"]["output_tokens"].as_u64() > Some(0),
        "{run}"
    );
}
