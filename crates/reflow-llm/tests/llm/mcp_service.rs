//! Graphs and agents, served over MCP.

use std::{process::Command, sync::Arc, time::Duration};

use futures::FutureExt;
use reflow_core::{Node, NodeExt, compose, node, run};
use reflow_llm::{Agent, AgentTool, McpServer, McpService, Reply, Scripted};
use rig_reqwest::reqwest::{Client, Response};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{Notify, Semaphore},
    task::JoinHandle,
    time::timeout,
};

use crate::{agent::results, forecast, real::service, server::KEY, weather};

const PATIENCE: Duration = Duration::from_secs(60);

fn travel() -> McpService {
    let trip = forecast().then(node(|weather: String| json!({"weather": weather}))).named("trip");
    let guide = Agent::new("guide", Scripted::new(["See the fjord."]));
    McpService::new("travel")
        .tool(AgentTool::node("Plans a trip", trip))
        .tool(AgentTool::node::<String, _>("Answers a question", guide))
}

async fn listen(service: McpService) -> (String, JoinHandle<reflow_core::Result<()>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (format!("http://{}/mcp", listener.local_addr().unwrap()), tokio::spawn(service.serve_on(listener)))
}

async fn post(url: &str, method: &str, params: Value, headers: &[(&str, &str)]) -> Response {
    let request = (Client::builder().no_proxy().build().unwrap().post(url))
        .header("accept", "application/json, text/event-stream")
        .header("content-type", "application/json")
        .body(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).to_string());
    headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await.unwrap()
}

fn caller(server: McpServer, calls: Reply) -> (impl Node<&'static str, String>, Scripted) {
    let script = Scripted::new([calls, "done".into()]);
    (Agent::new("caller", script.clone()).mcp(server), script)
}

async fn answers(server: McpServer, calls: Reply) -> Vec<Result<String, String>> {
    let (agent, script) = caller(server, calls);
    run(&agent, "go").await.unwrap();
    results(&script)
}

async fn assert_serves_travel(server: McpServer) {
    let calls = Reply::call("trip", json!({"city": "Oslo"}))
        .and_call("guide", json!({"value": "What is there to see?"}))
        .and_call("trip", json!({"city": "Atlantis"}))
        .and_call("trip", json!({"town": "Oslo"}));
    let answers = answers(server, calls).await;
    assert_eq!(answers[..2], [Ok(r#"{"weather":"sunny in Oslo"}"#.into()), Ok("See the fjord.".into())]);
    assert_eq!(answers[2], Err("no station there".into()));
    assert!(answers[3].as_ref().unwrap_err().contains("missing field `city`"), "{answers:?}");
}

/// The arguments of `sh` that make the next test a server, without the harness's own output.
fn on_stdio() -> [String; 3] {
    let script =
        r#"SERVE_TRAVEL=1 "$0" -q --exact mcp_service::a_graph_is_served_on_stdio | grep --line-buffered '^{'"#;
    ["-c".into(), script.into(), std::env::current_exe().unwrap().display().to_string()]
}

#[tokio::test]
async fn a_graph_is_served_on_stdio() {
    if std::env::var_os("SERVE_TRAVEL").is_some() {
        return travel().serve_stdio().await.unwrap();
    }
    let mut command = Command::new("sh");
    command.args(on_stdio());
    assert_serves_travel(McpServer::command("travel", command)).await;
}

#[tokio::test]
async fn a_graph_is_served_over_http() {
    let (url, _server) = listen(travel().token(KEY)).await;
    assert_serves_travel(McpServer::url("travel", url).header("Authorization", format!("Bearer {KEY}"))).await;
}

#[tokio::test]
async fn a_filter_hides_tools_from_the_model() {
    let server = McpServer::url("travel", listen(travel()).await.0).filter(|name| name == "guide");
    let answers = answers(server, Reply::call("trip", json!({"city": "Oslo"}))).await;
    assert_eq!(answers, [Err(r#"there is no tool `trip`; the tools are ["guide"]"#.into())]);
}

#[tokio::test]
async fn only_allowed_hosts_origins_and_tokens_pass() {
    let status = async |url: &str, headers: &[(&str, &str)]| {
        let client = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
        post(url, "initialize", params, headers).await.status().as_u16()
    };
    let (plain, wider) = (listen(travel()).await.0, travel().allow_host("mcp.test").allow_origin("https://app.test"));
    let wider = listen(wider).await.0;
    for (header, expected) in [
        (("host", "localhost"), [200, 200]),
        (("host", "mcp.test"), [403, 200]),
        (("host", "other.test"), [403, 403]),
        (("origin", "https://app.test"), [403, 200]),
        (("origin", "https://app.test:8443"), [403, 403]),
        (("origin", "null"), [403, 403]),
    ] {
        assert_eq!([status(&plain, &[header]).await, status(&wider, &[header]).await], expected, "{header:?}");
    }
    let guarded = listen(travel().token(KEY)).await.0;
    assert_eq!([status(&guarded, &[]).await, status(&guarded, &[("authorization", "Bearer x")]).await], [401, 401]);
}

#[tokio::test]
async fn a_wrong_setting_is_named_before_anything_is_served() {
    for (service, cause) in [
        (travel().tools([weather(), weather()]), "two tools are named `weather`"),
        (travel().token(""), "a token is"),
        (travel().allow_origin("app.test"), "`app.test` is not an origin"),
    ] {
        let error = service.serve_http(0).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let error = McpService::new("empty").serve_on(TcpListener::bind("0.0.0.0:0").await.unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("set a token"), "{error}");
}

#[tokio::test]
async fn a_call_ends_when_its_client_or_its_server_stops() {
    for client_stops in [true, false] {
        let (started, running) = (Arc::new(Notify::new()), Arc::new(Semaphore::new(1)));
        let stuck = compose("stuck", (started.clone(), running.clone()), async |(started, running), (), _| {
            let _running = running.acquire().await?;
            started.notify_one();
            std::future::pending::<reflow_core::Result<()>>().await
        });
        let (url, server) = listen(McpService::new("test").tool(AgentTool::node("Waits", stuck))).await;
        let (agent, _) = caller(McpServer::url("test", url), Reply::call("stuck", json!({})));
        let client = tokio::spawn(async move { run(&agent, "go").await });
        timeout(PATIENCE, started.notified()).await.unwrap();
        if client_stops {
            client.abort()
        } else {
            server.abort()
        }
        assert!(timeout(PATIENCE, running.acquire()).await.is_ok(), "client_stops: {client_stops}");
    }
}

#[tokio::test]
async fn a_run_that_goes_on_reports_progress() {
    let endless = compose("endless", (), async |(), (), cx| {
        while cx.invoke("step", tokio::time::sleep(Duration::from_millis(50)).never_error()).await.is_ok() {}
        Ok(())
    });
    let (url, _server) = listen(McpService::new("test").tool(AgentTool::node("Goes on", endless))).await;
    let meta = json!({
        "progressToken": "mine", "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let headers = [("mcp-protocol-version", "2026-07-28"), ("mcp-method", "tools/call"), ("mcp-name", "endless")];
    let reading = async {
        let mut response = post(&url, "tools/call", json!({"name": "endless", "_meta": meta}), &headers).await;
        let mut heard = String::new();
        while !(heard.contains("notifications/progress") && heard.contains("mine")) {
            heard += &String::from_utf8_lossy(&response.chunk().await.unwrap().expect(&heard));
        }
    };
    timeout(PATIENCE, reading).await.unwrap();
}

#[tokio::test]
async fn a_panic_is_one_calls_error_and_an_exclusive_tool_runs_alone() {
    let alone = compose("alone", Semaphore::new(1), async |only, (), _| {
        let _only = only.try_acquire()?;
        tokio::time::sleep(Duration::from_millis(20)).await;
        Ok("alone")
    });
    let broken = node(|()| -> String { panic!("it broke") }).named("broken");
    let tools = [AgentTool::node("Writes", alone).exclusive(), AgentTool::node("Breaks", broken)];
    let (url, _server) = listen(McpService::new("test").tools(tools)).await;
    let calls = Reply::call("broken", json!({})).and_call("alone", json!({})).and_call("alone", json!({}));
    let answers = answers(McpServer::url("test", url), calls).await;
    assert!(answers[0].as_ref().unwrap_err().contains("it broke"), "{answers:?}");
    assert_eq!(answers[1..], [Ok("alone".into()), Ok("alone".into())]);
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn the_typescript_client_lists_and_calls_a_served_graph() {
    let expected = ["2025-11-25", "2026-07-28"].map(|version| {
        let tools = json!([["trip", ["city"]], ["guide", ["value"]]]);
        json!({"version": version, "tools": tools, "data": {"weather": "sunny in Oslo"}, "error": "no station there"})
    });
    for server in [json!({"url": listen(travel()).await.0}), json!({"command": "sh", "args": on_stdio()})] {
        let mut node = tokio::process::Command::new("node");
        node.args(["--input-type=module", "--eval", include_str!("client.mjs")]).env("SERVER", server.to_string());
        let output = node.current_dir(service("REFLOW_TEST_MCP_CLIENT")).kill_on_drop(true).output();
        let output = timeout(PATIENCE, output).await.unwrap().unwrap();
        assert!(output.status.success(), "{server}: {}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap(), expected, "{server}");
    }
}

#[tokio::test]
async fn a_picture_is_served_and_reaches_the_calling_model() {
    let (url, server) = listen(McpService::new("house").tool(crate::conversations::camera())).await;
    let (agent, script) = caller(McpServer::url("house", url), Reply::call("camera", json!({})));
    run(&agent, "go").await.unwrap();
    assert_eq!(script.requests()[1].messages[3], reflow_llm::Message::Attachment(crate::conversations::picture()));
    server.abort();
}

#[tokio::test]
async fn a_tool_that_needs_approval_is_not_served() {
    let (_, server) = listen(McpService::new("travel").tool(weather().needs_approval())).await;
    assert!(server.await.unwrap().unwrap_err().to_string().contains("needs approval"));
}
