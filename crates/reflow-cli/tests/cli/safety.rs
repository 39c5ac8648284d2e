//! What a file declares to keep its user safe holds, or stops the run before a model is called.

use std::fs;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing::post};
use serde_json::{Value, json};

use crate::model::Script;
use crate::project::{CHAIN, Project, assert_has, id, steps, wait_for};
use crate::terminal::on_a_terminal;

const REPLAY: [&str; 4] = ["run", "the task", "-g", "replay/replies.yml"];
const AGENT: [&str; 4] = ["run", "actor.yml", "-g", "replay/replies.yml"];
const WORK: &str = "name: work\nstages: [{name: work, agent: operator}]";
const KEY: &str = "sk-test-0123456789";

fn configured(workflow: &str, config: &str) -> Project {
    let project = Project::with(workflow);
    project.write(".apex/config.yaml", config);
    project
}

fn nerve(agent: &str, replies: &str) -> Project {
    let project = Project::empty();
    project.write("actor.yml", agent);
    project.write("replies.yml", replies);
    project
}

/// Each reply of the scripted model then costs this many dollars for each of its 7 output tokens.
fn priced(project: &Project, dollars: f64) -> String {
    format!("{}&input_cost_per_token=0&output_cost_per_token={dollars}", project.model.spec())
}

type Requests = Arc<Mutex<Vec<(HeaderMap, Value)>>>;

/// A server that gives `answer` the number of each request, from 0.
fn serve(project: &Project, answer: fn(usize) -> Response) -> (String, Requests) {
    let listener = project.model.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (url, requests) = (format!("http://{}", listener.local_addr().unwrap()), Requests::default());
    let kept = requests.clone();
    let handle = async move |headers: HeaderMap, Json(body): Json<Value>| {
        let mut kept = kept.lock().unwrap();
        kept.push((headers, body));
        answer(kept.len() - 1)
    };
    project.model.runtime.spawn(axum::serve(listener, Router::new().fallback(post(handle))).into_future());
    (url, requests)
}

/// A reply that tells no usage.
fn reply(delta: Value) -> Response {
    let chunk = json!({"choices": [{"index": 0, "delta": delta, "finish_reason": "stop"}]});
    ([("content-type", "text/event-stream")], format!("data: {chunk}\n\ndata: [DONE]\n\n")).into_response()
}

fn tells_the_time() -> Response {
    let function = json!({"name": "current_time_and_date", "arguments": "{}"});
    reply(json!({"tool_calls": [{"index": 0, "id": "1", "type": "function", "function": function}]}))
}

fn error(run: &Value) -> &str {
    run["error"].as_str().unwrap()
}

#[test]
fn a_near_miss_of_a_literal_never_picks_the_other_branch() {
    let project = Project::with(
        "name: ship\ngates: [{id: risky}]\nstages:
- {name: scan, agent: writer, outputs: risk}
- {name: review, agent: writer, gate: risky, condition: outputs.scan.risk == 'high'}",
    );
    let cases: [(&[&str], _); 5] =
        [(&["High"], 3), (&["**HIGH**."], 3), (&["very high", "high"], 3), (&["hihg", "high"], 3), (&["low"], 0)];
    for (answers, exit) in cases {
        let replies = Vec::from_iter(answers.iter().map(|risk| json!({"risk": risk}).to_string()));
        project.write("replies.yml", json!({"scan": replies, "review": ["Fine."]}).to_string());
        project.reflow(&REPLAY, exit);
    }
}

#[test]
fn a_gate_pauses_where_its_trigger_says() {
    for (trigger, calls) in [("after:first", 1), ("before:third", 2), ("stage:third:completed", 3)] {
        let project = configured(CHAIN, &format!("gates: [{{name: look, trigger: '{trigger}', required: true}}]"));
        let run = project.run(3);
        assert_eq!(project.model.calls().len(), calls);
        project.reflow(&["approve", &run], 0);
        assert_eq!(project.model.calls(), ["first", "second", "third"]);
    }
}

#[test]
fn what_cannot_hold_stops_the_run_before_any_call() {
    for (config, cause) in [
        ("autonomy: {default: full, overrides: {migrations: manual}}", "`manual` autonomy"),
        ("gates: [{name: look, trigger: 'after:secnod'}]", "names no stage"),
        ("gates: [{name: look, trigger: 'during:second'}]", "after:second"),
        ("permissions: {allow: ['Bash(a; b)']}", "is not a rule"),
    ] {
        let project = configured(CHAIN, config);
        assert_has(&project.reflow(&["run", "the task", "-g", "MODEL"], 2).err, &[cause]);
        assert_eq!(project.model.calls(), [""; 0]);
    }
}

#[test]
fn a_cost_limit_holds_on_built_in_aliases_and_refuses_an_unknown_price() {
    let mut project = configured(CHAIN, "limits: {maxCostPerTask: 0.5}\ngates: [{id: stop, trigger: 'before:first'}]");
    project.environment = vec![("ANTHROPIC_API_KEY", KEY.into())];
    // The gate shows that the run starts, and keeps it from calling anyone.
    for alias in ["opus", "sonnet", "haiku"] {
        project.write(".apex/agents/writer.md", format!("---\nname: writer\nmodel: {alias}\n---\nWrite."));
        project.reflow(&["run", "the task"], 3);
    }
    assert_has(&project.reflow(&["run", "the task", "-g", "anthropic/unlisted"], 2).err, &["has no known price"]);

    project.write(".apex/config.yaml", "limits: {maxCostPerTask: 0.0001}");
    project.run(0);
    let listed = project.model.spec().replace("/test", "/gpt-4o") + "&api=chat";
    assert_has(error(&project.json(&["run", "the task", "-g", &listed], 1)), &["cost limit of $0.0001"]);
}

#[test]
fn a_run_stops_at_ten_dollars_unless_its_file_says_otherwise() {
    let project = Project::with(CHAIN);
    let arguments = ["run", "the task", "-g", &priced(&project, 1.0)];
    assert_has(error(&project.json(&arguments, 1)), &["cost limit of $10 with $14"]);
    project.write(".apex/config.yaml", "limits: {maxCostPerTask: 0}");
    project.reflow(&arguments, 0);

    project.write("actor.yml", "task: x\nusing: time");
    project.model.script("", Script::Call("current_time_and_date", json!({})));
    assert_has(error(&project.json(&["run", "actor.yml", "-g", &priced(&project, 2.0)], 1)), &["cost limit of $10"]);
}

#[test]
fn limits_cover_the_whole_run() {
    for (limit, cause) in [("maxTokensPerTask: 30", "36 of 30 tokens"), ("maxCostPerTask: 1", "$1 with $1.4")] {
        let project = configured(CHAIN, &format!("limits: {{{limit}}}\ngates: [{{id: g, trigger: 'after:first'}}]"));
        let run = id(&project.json(&["run", "the task", "-g", &priced(&project, 0.1)], 3));
        assert_has(error(&project.json(&["approve", &run], 1)), &[cause]);
        assert_has(error(&project.json(&["resume", &run], 1)), &[cause]);
        assert_eq!(project.model.calls(), ["first", "second"]);
        project.reflow(&["resume", &run, "--max-tokens", "40", "--max-cost", "2"], 0);
        assert_eq!(project.model.calls(), ["first", "second", "third"]);
    }
}

#[test]
fn tokens_are_estimated_where_a_server_tells_none() {
    let project = configured(CHAIN, "limits: {maxTokensPerTask: 10}");
    let (url, requests) = serve(&project, |_| reply(json!({"content": r#"{"plan": "Go."}"#})));
    let run = project.json(&["run", "the task", "-g", &format!("openai/test?api_base={url}")], 1);
    assert_has(error(&run), &["of 10 tokens"]);
    assert_eq!((requests.lock().unwrap().len(), &run["usage"]["output_tokens"]), (1, &json!(4)));
    assert_has(&project.reflow(&["trace", "show", &id(&run), "--json"], 0).out, &["reflow.usage.estimated"]);
}

#[test]
fn a_variable_that_nothing_reads_is_an_error() {
    let project = nerve("task: '{{ target_path }}'\ndefaults: {target_path: .}", "actor: [Done.]");
    let run = |more: &[&str], exit| project.reflow(&[&["run", "actor.yml", "-g", "MODEL"], more].concat(), exit).err;
    assert_has(&run(&["--target-pth", "src"], 2), &["--target-pth", "target_path"]);
    assert_has(&run(&["--start-state", r#"{"target": 1}"#], 2), &["nothing reads `target`"]);
    run(&["--target-path", "src"], 0);
    assert_has(
        &Project::with(CHAIN).reflow(&["run", ".", "--most-tokens", "1", "-g", "MODEL"], 2).err,
        &["--most-tokens"],
    );
}

#[test]
fn an_agent_without_a_tools_key_has_them_all() {
    for (tools, exit, writes) in [("", 0, true), ("tools: []\n", 0, false), ("disallowedTools: Write\n", 2, false)] {
        let project = Project::with(WORK);
        project.write(".apex/agents/operator.md", format!("---\nname: operator\n{tools}---\nWork."));
        project.write("replies.yml", "work: [{call: Write, with: {file_path: made, content: x}}, Done.]");
        project.reflow(&REPLAY, exit);
        assert_eq!(project.path("made").exists(), writes);
    }
}

#[test]
fn an_agent_can_fail_its_stage() {
    let project = Project::with(
        "name: ship\nstages: [{name: test, agent: operator, retries: 2}, {name: deploy, agent: writer, dependsOn: test}]",
    );
    project.model.script("test", Script::Call("fail_stage", json!({"reason": "3 tests fail"})));
    let run = project.json(&["run", "the task", "-g", "MODEL"], 1);
    assert_has(error(&run), &["3 tests fail"]);
    assert_eq!((steps(&run).as_str(), project.model.calls().len()), ("test failed, deploy cancelled", 1));
}

fn bash(project: &Project, commands: &[&str]) {
    let calls = commands.iter().map(|command| json!({"call": "Bash", "with": {"command": command}}));
    project.write("replies.yml", json!({"work": Vec::from_iter(calls.chain([json!("Done.")]))}).to_string());
}

#[test]
fn no_chain_slips_past_an_allow_list_and_refusals_are_reported() {
    let refused = [
        "echo a; touch no",
        "echo a && touch no",
        "echo a & touch no",
        "echo a | touch no",
        "echo $(touch no)",
        "echo \"`touch no`\"",
        "echo a > no",
        "echo a 2>&1no",
        "echo <(touch no)",
        "echo \\'; touch no; echo \\'",
        "echo # '\ntouch no\n'",
        "touch yes no",
        "echoes",
    ];
    let listed = "['Bash(echo:*)', 'Bash(touch yes)']";
    for (tools, config, flags) in
        [(listed, "{}".to_owned(), &["--allow-shell"][..]), ("Bash", format!("permissions: {{allow: {listed}}}"), &[])]
    {
        let project = configured(WORK, &config);
        project.write(".apex/agents/operator.md", format!("---\nname: operator\ntools: {tools}\n---\nWork."));
        bash(&project, &[&refused[..], &["echo 'a; $b' 2>&1 && touch yes"]].concat());
        let run = project.json(&[&REPLAY, flags].concat(), 0);
        assert!(project.path("yes").exists() && !project.path("no").exists());
        assert_eq!(run["steps"][0]["refused"], json!(refused.map(|command| command.replace('\n', "\\n"))));
    }
}

#[test]
fn writing_is_never_wider_than_reading() {
    let project = nerve(
        "task: x\nusing: [filesystem, filesystem_w]\njail: {filesystem: [pub]}",
        "actor: [{call: delete_file, with: {path: private.txt}}, {call: delete_file, with: {path: pub/old}}, Done.]",
    );
    project.write("private.txt", "mine");
    project.write("pub/old", "");
    project.reflow(&AGENT, 0);
    assert!(project.path("private.txt").exists() && !project.path("pub/old").exists());
}

#[test]
fn secrets_reach_neither_the_model_nor_the_history() {
    let mut project = nerve(
        "task: x\nusing: [filesystem, filesystem_w]\ntools: [{name: leak, tool: 'echo $OPENAI_API_KEY; exit 1'}, {name: end, complete_task: true}]",
        "",
    );
    project.environment = vec![("OPENAI_API_KEY", KEY.into())];
    project.write(".env", "OTHER=hidden-in-env-file");
    project.write("notes", KEY);
    for (tool, arguments, told) in [
        ("leak", json!({}), "[secret]"),
        ("read_file", json!({"path": "notes"}), "[secret]"),
        ("read_file", json!({"path": ".env"}), ".env"),
        ("create_file", json!({"path": "notes", "content": "[secret] more"}), "would lose it"),
    ] {
        project.model.script("", Script::Call(tool, arguments));
        let run = id(&project.json(&["run", "actor.yml", "-g", "MODEL"], 0));
        let prompt = project.model.prompts().pop().unwrap();
        assert_has(&prompt, &[told]);
        let seen = prompt + &project.reflow(&["logs", &run, "--json"], 0).out;
        assert!(!seen.contains(KEY) && !seen.contains("hidden-in-env-file"), "{seen}");
    }
    assert!(!project.stored().contains(KEY));
}

#[test]
fn an_mcp_header_comes_from_the_environment_and_is_not_stored() {
    let mut project = Project::empty();
    let (url, requests) = serve(&project, |_| StatusCode::FORBIDDEN.into_response());
    project.write(
        "actor.yml",
        format!(
            "task: x\nmcp: {{wiki: {{url: 'stream://{url}', headers: {{Authorization: 'Bearer {{{{ WIKI }}}}'}}}}}}"
        ),
    );
    assert_has(&project.reflow(&["run", "actor.yml", "-g", "MODEL"], 2).err, &["environment variable WIKI"]);
    project.environment = vec![("WIKI", KEY.into())];
    project.reflow(&["run", "actor.yml", "-g", "MODEL"], 1);
    assert_eq!(requests.lock().unwrap()[0].0["authorization"], format!("Bearer {KEY}"));
    assert!(!project.stored().contains(KEY));
}

#[test]
#[cfg(target_os = "linux")]
fn a_value_is_not_among_the_arguments_of_the_shell() {
    let mut project = nerve(
        "task: x\ntools: [{name: t, tool: 'echo {{ PLACE }} > got; cat /proc/$$/cmdline > seen; true'}]",
        "actor: [{call: t}, Done.]",
    );
    project.environment = vec![("PLACE", "under the mat".into())];
    project.reflow(&AGENT, 0);
    let [got, seen] = ["got", "seen"].map(|name| fs::read_to_string(project.path(name)).unwrap());
    assert!(got == "under the mat\n" && seen.contains("cmdline") && !seen.contains("mat"), "{got}{seen}");
}

#[test]
fn the_time_limit_stands_still_while_the_user_thinks() {
    let outlasts = |seconds: u64| {
        let project = Project::with(&WORK.replace("operator", &format!("operator, timeout: {seconds}")));
        bash(&project, &["touch made"]);
        let mut terminal = on_a_terminal(&project, &[&REPLAY[..], &["--json"]].concat());
        let is_asked = wait_for("the question or the end", || {
            let screen = terminal.screen.text();
            (screen.contains("Allow it?") || screen.contains("finished_at")).then(|| screen.contains("Allow it?"))
        });
        if is_asked {
            std::thread::sleep(Duration::from_secs(seconds));
            terminal.keys.write_all(b"y\n").unwrap();
        }
        terminal.screen.wait_for("finished_at");
        project.json(&["status", "last"], 0)["status"] == "succeeded"
    };
    // On a slow machine the work itself may need a longer limit. The user always takes all of it.
    assert!([1, 4, 16, 64].into_iter().any(outlasts));
}

#[test]
fn the_time_limits_of_a_stage_and_of_a_command_hold() {
    let project = configured(WORK, "limits: {commandTimeout: 0.05, maxRetries: 0}");
    project.model.script("work", Script::Call("Bash", json!({"command": "sleep 100"})));
    project.reflow(&["run", "the task", "-g", "MODEL", "--allow-shell"], 0);
    assert_has(&project.model.prompts()[1], &["more than 50ms"]);

    project.write(
        ".apex/workflows/work.yaml",
        "name: work\nstages: [{name: work, agent: operator, timeout: 0.05, retries: 1}]",
    );
    project.model.script("work", Script::Stall(""));
    let run = project.json(&["run", "the task", "-g", "MODEL"], 1);
    assert_has(error(&run), &["timed out after 50ms"]);
    assert_eq!(steps(&run), "work failed");
}

#[test]
fn a_command_that_takes_code_runs_only_with_allow_shell() {
    let project = nerve(
        "task: x\ntools: [{name: t, arguments: command, tool: 'bin/ssh host {{ command }}'}]",
        "actor: [{call: t, with: {command: uptime -p}}, Done.]",
    );
    project.write("bin/ssh", "#!/bin/sh\necho \"$2\" > sent");
    fs::set_permissions(project.path("bin/ssh"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    assert_has(&project.reflow(&AGENT, 2).err, &["--allow-shell"]);
    project.reflow(&[&AGENT[..], &["--allow-shell"]].concat(), 0);
    assert_eq!(fs::read_to_string(project.path("sent")).unwrap(), "uptime -p\n");
}

#[test]
fn nerves_limits_in_the_environment_hold() {
    for (name, value, exit, cause) in [
        ("NERVE_MAX_STEPS", "1", 1, "limit of 1 steps"),
        ("NERVE_MAX_COST", "0.5", 1, "cost limit of $0.5"),
        ("NERVE_TIMEOUT", "0.05", 1, "timed out"),
        ("NERVE_MAX_COST", "$5", 2, "NERVE_MAX_COST"),
    ] {
        let mut project = nerve("task: x\nusing: time", "");
        project.environment = vec![(name, value.into())];
        project
            .model
            .script("", Script::Call("wait", json!({"seconds": if name == "NERVE_TIMEOUT" { 100 } else { 0 }})));
        assert_has(&project.reflow(&["run", "actor.yml", "-g", &priced(&project, 0.1)], exit).err, &[cause]);
    }
}

#[test]
fn an_actor_outlasts_a_full_context_and_a_rate_limit() {
    let project = nerve("task: x\nusing: time", "");
    let (url, requests) = serve(&project, |number| match number {
        0..=2 => tells_the_time(),
        3 => {
            let error = json!({"error": {"code": "context_length_exceeded", "message": "maximum context length"}});
            (StatusCode::BAD_REQUEST, Json(error)).into_response()
        }
        4..=6 => (StatusCode::TOO_MANY_REQUESTS, "slow down").into_response(),
        _ => reply(json!({"content": "Done."})),
    });
    project.reflow(&["run", "actor.yml", "-g", &format!("openai/test?api_base={url}")], 0);
    let sizes =
        Vec::from_iter(requests.lock().unwrap().iter().map(|(_, body)| body["messages"].as_array().unwrap().len()));
    assert!(sizes.len() == 8 && sizes[7] < sizes[3], "{sizes:?}");
}

#[test]
fn a_resumed_stage_goes_on_from_its_last_turn() {
    let project = Project::with(WORK);
    let call = json!({"call": "Bash", "with": {"command": "echo once >> count"}});
    project.write("replies.yml", json!({"work": [call]}).to_string());
    let run = id(&project.json(&[&REPLAY[..], &["--allow-shell"]].concat(), 1));
    project.reflow(&["resume", &run, "-g", "MODEL"], 0);
    assert_eq!(
        (fs::read_to_string(project.path("count")).unwrap().as_str(), project.model.calls().len()),
        ("once\n", 1)
    );
}

#[test]
fn an_agent_that_nerve_would_serve_is_a_tool() {
    let serving = |name: &str| format!("\nmcp: {{helper: {{command: nerve, args: [serve, {name}, --mcp]}}}}");
    let project = nerve("", "boss: [{call: cook, with: {food: soup}}, Done.]\ncook: [{call: note}, Cooked.]");
    project.write("boss.yml", "task: Get dinner".to_owned() + &serving("cook"));
    let cook = "task: 'Cook {{ food }}'\ntools: [{name: note, tool: 'echo {{ food }} > cooked'}]";
    project.write("cook.yml", cook);
    project.reflow(&["run", "boss.yml", "-g", "replay/replies.yml"], 0);
    assert_eq!(fs::read_to_string(project.path("cooked")).unwrap(), "soup\n");

    // The boss's limit covers the cook, whose first reply uses it up.
    project.write("boss.yml", "task: x\nlimits: {max_cost: 1}".to_owned() + &serving("cook"));
    assert_has(error(&project.json(&["run", "boss.yml", "-g", &priced(&project, 0.1)], 1)), &["cost limit of $1 "]);
    assert_eq!(project.model.calls().len(), 2);

    project.write("cook.yml", cook.to_owned() + &serving("boss"));
    assert_has(&project.reflow(&["run", "boss.yml", "-g", "MODEL"], 2).err, &["without end"]);
}

#[test]
fn a_served_agents_tools_are_offered_as_nerve_would() {
    let tools = "using: [filesystem, task]\njail: {filesystem: [pub]}
tools: [{name: note, arguments: dish, tool: 'echo {{ dish }} for {{ GUEST }} > cooked'}]";
    let cook = format!("task: Cook\n{tools}");
    for (file, option, has_agent) in [(&*cook, ", --tools", true), (&cook, ", --tools-only", false), (tools, "", false)]
    {
        let project = nerve(
            &format!("task: x\nusing: task\nmcp: {{it: {{command: nerve, args: [serve, cook, --mcp{option}], env: {{GUEST: Bo}}}}}}"),
            "actor: [{call: note, with: {dish: soup; ls}}, {call: read_file, with: {path: cook.yml}}, {call: cook}, {call: task_complete_success}]
cook: [{call: task_complete_success}]",
        );
        project.write("cook.yml", file);
        project.write("pub/menu", "");
        let progress = project.reflow(&[&AGENT[..], &["-v"]].concat(), 0).err;
        assert_eq!(fs::read_to_string(project.path("cooked")).unwrap(), "soup; ls for Bo\n");
        assert_has(&progress, &["calls note: echo", "outside"]);
        assert_eq!(progress.matches("called task_complete_success").count(), 1 + usize::from(has_agent), "{progress}");
    }
}
