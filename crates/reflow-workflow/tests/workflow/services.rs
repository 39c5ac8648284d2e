//! Workflows on a real model and a real MCP server.

use std::env::var;

use reflow_workflow::{Input, Loader, Options, Status};
use serde_json::json;

use crate::support::{Folder, assert_has, in_environment};

fn real_model() -> Options {
    let (model, url) = (var("REFLOW_TEST_MODEL").unwrap(), var("REFLOW_TEST_OLLAMA_URL").unwrap());
    Options::new().generator(format!("ollama/{model}?api_base={url}&temperature=0&max_tokens=600").parse().unwrap())
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn an_apex_workflow_runs_on_a_real_model() {
    let stages = "- {name: look-up, agent: worker, description: Name the city in one word., outputs: [city, in_europe]}
- {name: if-so, agent: worker, description: Name its country in one word., condition: outputs.look-up.in_europe == true, outputs: country}
- {name: if-not, agent: worker, description: Name its country in one word., condition: outputs.look-up.in_europe == false, outputs: country}";
    let report = Folder::apex("", stages)
        .run_with(&Loader::new(), real_model(), Input::new().task("The capital of France is Paris."))
        .await;
    assert_eq!(report.error, None);
    let (taken, other) = if report.outputs["look-up"]["in_europe"].as_bool().unwrap() { (1, 2) } else { (2, 1) };
    assert_eq!([report.steps[taken].status, report.steps[other].status], [Status::Succeeded, Status::Skipped]);
    assert!(report.outputs["look-up"]["city"].is_string() && report.usage.output_tokens > 0);
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn a_nerve_agent_runs_on_a_real_model() {
    let folder = Folder::agent("agent: Answer in one sentence.\ntask: What is the capital of {{ country }}?");
    let report = folder.run_with(&Loader::new(), real_model(), Input::new().variable("country", "France")).await;
    assert_eq!(report.error, None);
    assert_has(&report.steps[0].summary, "Paris");
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn an_mcp_server_gives_tools_and_sees_only_the_keys_that_the_file_names() {
    if !in_environment(&[("OPENAI_API_KEY", "first-key"), ("ANTHROPIC_API_KEY", "second-key")]) {
        return;
    }
    let server = json!({"command": var("REFLOW_TEST_MCP_SERVER").unwrap(), "env": {"ANTHROPIC_API_KEY": "", "OWN": "own-value"}});
    let calls = [("get-sum", json!({"a": 40, "b": 2})), ("get-env", json!({}))];
    let answers =
        Folder::agent(&format!("task: x\nmcp: {{everything: {server}}}")).answers(Options::new(), &calls).await;
    assert_has(answers[0].as_ref().unwrap(), "42");
    let seen: serde_json::Value = serde_json::from_str(answers[1].as_ref().unwrap()).unwrap();
    // The server has the second key, which is masked on its way back to the model.
    assert_eq!(
        ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OWN"].map(|name| seen[name].as_str()),
        [None, Some("[secret]"), Some("own-value")]
    );
}
