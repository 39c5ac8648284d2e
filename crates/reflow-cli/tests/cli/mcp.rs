//! `reflow mcp`, spoken to as a client would.

use std::io::Write;
use std::process::{ChildStdin, Stdio};

use serde_json::{Value, json};

use crate::gates::GATED;
use crate::model::Script;
use crate::project::{CHAIN, Process, Project, assert_has};

const COOK: &str = "
description: Cooks a dish
agent: You cook.
task: Cook {{ food }}.
tools: [{name: serve, description: Serve it, complete_task: true, arguments: [{name: dish}]}]
";

struct Client {
    process: Process,
    input: ChildStdin,
    requests: u32,
}

impl Client {
    fn start(project: &Project, paths: &[&str]) -> Self {
        let mut process =
            Process::spawn(project.command(&[&["mcp", "-g", "MODEL"], paths].concat()).stdin(Stdio::piped()));
        let mut client = Self { input: process.input(), process, requests: 0 };
        let about = json!({ "name": "test", "version": "1" });
        client.ask("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about }));
        client.send(json!({ "method": "notifications/initialized" }));
        client
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.input, "{message}").unwrap();
    }

    /// Every line of output must be a message.
    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.requests += 1;
        let id = format!("request-{}", self.requests);
        self.send(json!({ "id": id, "method": method, "params": params }));
        crate::project::wait_for(method, || {
            let out = self.process.out.wait_for(&id);
            let lines = out.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let mut messages = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
            messages.find(|message| message["id"] == id).map(|message| message["result"].clone())
        })
    }

    fn call(&mut self, name: &str, arguments: Value) -> Result<String, String> {
        let result = self.ask("tools/call", json!({ "name": name, "arguments": arguments }));
        let text = result["content"][0]["text"].as_str().unwrap().to_owned();
        if result["isError"] == true { Err(text) } else { Ok(text) }
    }
}

#[test]
fn agents_and_workflows_are_tools() {
    let project = Project::with(CHAIN);
    project.write("head cook.yml", COOK);
    project.write(".apex/workflows/gated.yaml", GATED);
    let mut client = Client::start(&project, &["head cook.yml", "."]);
    let tools = client.ask("tools/list", json!({}))["tools"].clone();
    assert_eq!(
        Vec::from_iter(tools.as_array().unwrap().iter().map(|tool| &tool["name"])),
        ["head_cook", "chain", "gated"]
    );
    assert_eq!(
        (&tools[0]["description"], &tools[0]["inputSchema"]["required"]),
        (&json!("Cooks a dish"), &json!(["food"]))
    );

    assert_eq!(client.call("head_cook", json!({ "food": "{{ rice }}" })).unwrap(), "some dish");
    assert_has(&project.model.prompts()[0], &["Cook {{ rice }}."]);
    assert_has(&client.call("head_cook", json!({})).unwrap_err(), &["`food` is not set"]);
    assert_has(&client.call("head_cook", json!({ "fod": "rice" })).unwrap_err(), &["no argument `fod`"]);
    assert_eq!(client.call("chain", json!({ "task": "-" })).unwrap(), "Did third.");
    assert_has(&client.call("gated", json!({ "task": "Print" })).unwrap_err(), &["`sign-off`", "reflow approve"]);
    drop(client.input);
    client.process.ends_with(0);
    assert_eq!(project.json(&["approve", "last"], 0)["trigger"], "mcp");
}

#[test]
fn a_cancelled_call_stops_its_run() {
    let project = Project::with(CHAIN);
    project.model.script("second", Script::Stall(""));
    let mut client = Client::start(&project, &["."]);
    client
        .send(json!({ "id": 7, "method": "tools/call", "params": { "name": "chain", "arguments": { "task": "Go" } } }));
    project.wait_for_call("second");
    client.send(json!({ "method": "notifications/cancelled", "params": { "requestId": 7 } }));
    project.wait_for_status("last", "interrupted");
    project.model.forget_scripts();
    assert_eq!(client.call("chain", json!({ "task": "Again" })).unwrap(), "Did third.");
}

#[test]
fn what_cannot_be_served_is_named_at_the_start() {
    let project = Project::with(CHAIN);
    assert_has(&project.reflow(&["mcp", "."], 2).err, &["ANTHROPIC_API_KEY"]);
    assert_has(&project.reflow(&["mcp", "missing.yml"], 2).err, &["no such file"]);
    assert_has(&project.reflow(&["mcp", ".", ".", "-g", "MODEL"], 2).err, &["two tools are named `chain`"]);
}
