//! What a program that runs workflows relies on: snapshots, hooks, keys and real HTTP.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::routing::post;
use axum::{Json, Router};
use reflow_core::{Error, NodeExt, compose, node, try_node};
use reflow_llm::{AgentTool, Reply, Scripted};
use reflow_workflow::{Definition, Gate, Input, Loader, Options, StageInput, StageOutput, Status, init};
use serde_json::{Map, Value, json};

use crate::support::{Folder, assert_failed, assert_has, in_environment, report, sleeper, statuses, task};

const GATED: &str = "- {name: a, agent: nap}
- {name: b, agent: nap, dependsOn: a, gate: legal}
- {name: c, agent: nap, gate: advisory}
- {name: d, agent: nap, dependsOn: b}
gates: [{id: legal, approvers: ann}, {id: advisory, required: false}]";

#[tokio::test]
async fn a_required_gate_opens_only_through_the_hook() {
    let (folder, loader) = (Folder::apex("", GATED), Loader::new().agent("nap", sleeper()));
    let refusal = loader.compile(&loader.load(folder.root()).unwrap(), Options::new()).unwrap_err();
    assert_has(&refusal.to_string(), "the stage `b` waits at the gate `legal`");

    let pause = try_node(|gate: Gate| Err(Error::paused(format!("{} {} {:?}", gate.id, gate.stage, gate.approvers))));
    let paused = folder.run_with(&loader, Options::new().gate(pause), Input::new()).await;
    assert_eq!(
        (paused.status, statuses(&paused).as_str()),
        (Status::Paused, "a:succeeded b:paused c:succeeded d:pending")
    );
    assert_has(&paused.error.unwrap(), r#"legal b ["ann"]"#);
    assert_failed(
        &folder.run_with(&loader, Options::new().gate(try_node(|_| Err("rejected".into()))), Input::new()).await,
        "rejected",
    );
    assert_eq!(folder.run_with(&loader, Options::new().gate(node(drop)), Input::new()).await.status, Status::Succeeded);
}

#[tokio::test]
async fn a_snapshot_and_stored_stage_outputs_resume_a_run_whose_files_are_gone() {
    let folder = Folder::new(&[
        ("workflow.yml", "name: w\nactors: {one: , two: }"),
        (
            "one.yml",
            "task: '{{ tone }}'\ndefaults: {tone: dry}\ntools: [{name: tell, complete_task: true, arguments: fact}]",
        ),
        ("two.yml", "task: \"{% include 'ask.md' %}\""),
        ("ask.md", "{{ fact }}, {{ tone }}"),
    ]);
    let snapshot = serde_json::to_string(&folder.load()).unwrap();
    drop(folder);
    let store = Arc::new(Mutex::new(HashMap::<String, String>::new()));
    let attempt = async |script: &Scripted| {
        let store = store.clone();
        let options = Options::new().model(script.clone()).wrap_stages(move |_, stage| {
            compose("stored", (stage, store.clone()), async |(stage, store), input: StageInput, cx| {
                let (name, stored) = (input.stage.clone(), store.lock().unwrap().get(&input.stage).cloned());
                let output: StageOutput = match stored {
                    Some(text) => serde_json::from_str(&text)?,
                    None => cx.run(stage, input).await?,
                };
                store.lock().unwrap().insert(name, serde_json::to_string(&output)?);
                Ok(output)
            })
        });
        report(&Loader::new(), &serde_json::from_str(&snapshot).unwrap(), options, Input::new()).await
    };
    let first = attempt(&Scripted::new([Reply::call("tell", json!({"fact": "owls blink"}))])).await;
    assert_eq!((statuses(&first).as_str(), &first.outputs["fact"]), ("one:succeeded two:failed", &json!("owls blink")));
    let script = Scripted::new(["ok"]);
    assert_eq!(attempt(&script).await.status, Status::Succeeded);
    assert_eq!(task(&script, 0), "owls blink, dry");
}

#[test]
fn a_snapshot_is_versioned_and_holds_no_key() {
    let agent = "task: x\ngenerator: openai/m?api_key=sk-one&header.x-key=sk-3&query.code=sk-4&temperature=0\nmcp: {s: {command: x, env: {OPENAI_API_KEY: sk-two}}}";
    let definition = Folder::agent(agent).load();
    let snapshot = serde_json::to_string(&definition).unwrap();
    assert!(!format!("{snapshot}{definition:?}").contains("sk-"));
    assert_has(&snapshot, "openai/m?temperature=0");
    let newer = serde_json::from_str::<Definition>(&snapshot.replace(r#""version":2"#, r#""version":3"#));
    assert_has(&newer.unwrap_err().to_string(), "version 3 needs a newer Reflow");
}

#[test]
fn missing_keys_are_reported_once_and_at_compile_time() {
    if !in_environment(&[]) {
        return;
    }
    let compile = |folder: Folder| Loader::new().compile(&folder.load(), Options::new()).unwrap_err().diagnostics;
    let problems = compile(Folder::apex("", "- {name: a, agent: worker}\n- {name: b, agent: worker}"));
    assert_eq!(
        problems.iter().map(|problem| &problem.message).collect::<Vec<_>>(),
        ["anthropic needs a key: set ANTHROPIC_API_KEY"]
    );
    let problems = format!("{:?}", compile(Folder::agent("task: x\nmcp: {s: {command: x, env: {TOKEN: }}}")));
    assert_has(&problems, "OPENAI_API_KEY");
    assert_has(&problems, "needs the environment variable TOKEN");
}

#[tokio::test]
async fn registered_tools_serve_both_formats() {
    let loader = Loader::new()
        .tool(AgentTool::node("Doubles.", node(|given: HashMap<String, u32>| given["n"] * 2).named("double")));
    for folder in [Folder::apex("double", "- {name: a, agent: worker}"), Folder::agent("task: x\nusing: double")] {
        let script = Scripted::new([Reply::call("double", json!({"n": 21})), Reply::new("done")]);
        folder.run_with(&loader, Options::new().model(script.clone()), Input::new()).await;
        assert_eq!(crate::support::tool_results(&script), [Ok("42".into())]);
        let elsewhere = Loader::new().compile(&loader.load(folder.root()).unwrap(), Options::new().model(script));
        assert_has(&elsewhere.unwrap_err().to_string(), "the tool `double`, which is not registered");
    }
}

/// An OpenAI-compatible server that calls the last tool offered, with the model's name for each argument.
async fn serve() -> String {
    let complete = |Json(request): Json<Value>| async move {
        let tool = &request["tools"].as_array().unwrap().last().unwrap()["function"];
        let names = tool["parameters"]["properties"].as_object().unwrap().keys();
        let arguments: Map<_, _> = names.map(|name| (name.clone(), request["model"].clone())).collect();
        let call = json!({"index": 0, "id": "1", "type": "function", "function": {"name": tool["name"], "arguments": json!(arguments).to_string()}});
        let choice = json!({"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"});
        let chunk =
            json!({"choices": [choice], "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}});
        ([("content-type", "text/event-stream")], format!("data: {chunk}\n\ndata: [DONE]\n\n"))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let api_base = format!("api_base=http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/v1/chat/completions", post(complete))).into_future());
    api_base
}

#[tokio::test]
async fn the_feature_workflow_runs_over_http_with_remapped_and_overridden_models() {
    let (folder, api_base) = (Folder::new(&[]), serve().await);
    init(folder.root()).unwrap();
    let config = format!("models:\n  opus: openai/big?{api_base}\n  sonnet: opus\n  haiku: openai/small?{api_base}");
    let folder = folder.with(".apex/config.yaml", &config);
    let report = folder.run_with(&Loader::new(), Options::new(), Input::new().task("add login")).await;
    assert_eq!((report.error, report.usage.total()), (None, 550));
    assert_eq!([&report.outputs["testing"]["test_results"], &report.outputs["review"]["findings"]], ["big", "small"]);

    let options = Options::new().generator(format!("openai/other?{api_base}").parse().unwrap());
    assert_eq!(folder.run_with(&Loader::new(), options, Input::new()).await.outputs["review"]["findings"], "other");
}

#[tokio::test]
async fn a_cost_limit_holds_once_the_model_has_a_price() {
    let folder = Folder::new(&[(".apex/config.yaml", "limits: {maxCostPerTask: 0.25}")]);
    init(folder.root()).unwrap();
    let generator = format!("openai/m?{}&input_cost_per_token=0.001&output_cost_per_token=0.005", serve().await);
    let options = Options::new().generator(generator.parse().unwrap());
    assert_eq!(folder.load().warnings(), []);
    assert_eq!(Loader::new().compile(&folder.load(), options.clone()).unwrap().warnings(), []);
    let report = folder.run_with(&Loader::new(), options, Input::new()).await;
    assert_failed(&report, "cost limit of $0.25 with $0.3000 spent");
    assert_has(&statuses(&report), "architecture:succeeded implementation:failed");
}

/// The stored files stand for what users have in their databases: never write them again.
#[tokio::test]
async fn snapshots_of_version_1_open_whole_and_run() {
    for stored in [include_str!("snapshots/apex-v1.json"), include_str!("snapshots/nerve-v1.json")] {
        let definition: Definition = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_value(&definition).unwrap(), serde_json::from_str::<Value>(stored).unwrap());
        let report = report(&Loader::new(), &definition, Options::new().gate(node(drop)), Input::new()).await;
        assert_eq!(report.error, None);
    }
}

#[tokio::test]
async fn a_snapshot_of_version_1_takes_the_branch_that_it_took_before() {
    let stages =
        "- {name: a, agent: worker, outputs: risk}\n- {name: b, agent: worker, condition: outputs.a.risk == 'high'}";
    let snapshot = serde_json::to_string(&Folder::apex("", stages).load()).unwrap();
    for (version, expected) in [(1, "a:succeeded b:skipped"), (2, "a:succeeded b:succeeded")] {
        let stored = snapshot.replace(r#""version":2"#, &format!(r#""version":{version}"#));
        let options = Options::new().directory(".").model(Scripted::new([r#"{"risk": "High"}"#, "Done."]));
        let report = report(&Loader::new(), &serde_json::from_str(&stored).unwrap(), options, Input::new()).await;
        assert_eq!(statuses(&report), expected);
    }
}

#[tokio::test]
async fn a_daily_budget_needs_a_host_that_counts() {
    let folder = Folder::apex("", "- {name: a, agent: worker}\n- {name: b, agent: worker, dependsOn: a}")
        .with(".apex/config.yaml", "limits: {dailyBudget: 5}");
    let cost = reflow_core::Cost::from(reflow_core::Usage { input_tokens: 1, output_tokens: 1 }).with_dollars(2.0);
    let options = Options::new().model(Scripted::new([Reply::new("Done.").with_cost(cost)]));
    assert_has(&Loader::new().compile(&folder.load(), options.clone()).unwrap_err().to_string(), "cannot hold");
    assert_failed(&folder.run_with(&Loader::new(), options.spent_today(4.0), Input::new()).await, "daily budget of $5");
}
