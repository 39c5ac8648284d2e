//! MCP servers: scripted ones, and the reference server.

use std::{path::Path, process::Command, time::Duration};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
    routing::post,
};
use reflow_core::{ErrorKind, RunOptions, run};
use reflow_llm::{Agent, McpServer, Reply, Scripted};
use serde_json::{Value, json};

use crate::{
    agent::results,
    in_environment,
    real::service,
    server::{KEY, serve},
};

pub fn shell(script: &str, folder: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).current_dir(folder);
    command
}

/// Pauses the clock, and keeps it from skipping ahead while the result is held.
pub fn stop_clock() -> impl Sized {
    tokio::time::pause();
    let (hold, held) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || held.recv());
    hold
}

async fn until(mut holds: impl FnMut() -> bool) {
    let polling = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), polling).await.unwrap();
}

/// Waits for the end of every process whose id is in the folder's `pids`.
async fn all_end(folder: &Path) {
    let pids = std::fs::read_to_string(folder.join("pids")).unwrap();
    assert_eq!(pids.split_whitespace().count(), 2);
    let runs = |pid| std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
    until(|| !pids.split_whitespace().any(runs)).await;
}

async fn scripted_server(headers: HeaderMap, Json(message): Json<Value>) -> axum::response::Response {
    if headers["authorization"] != format!("Bearer {KEY}") {
        return (StatusCode::BAD_REQUEST, format!("{:?} is wrong", headers["authorization"].to_str())).into_response();
    }
    let params = &message["params"];
    let result = match (message["method"].as_str().unwrap(), params["arguments"]["path"].as_str()) {
        ("initialize", _) => json!({
            "protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}},
            "serverInfo": {"name": "files", "version": "1"},
        }),
        ("tools/list", _) => {
            json!({"tools": [{"name": "files.read", "description": "Reads", "inputSchema": {"type": "object"}}]})
        }
        ("tools/call", Some("missing")) => {
            json!({"content": [{"type": "text", "text": "no such file"}], "isError": true})
        }
        ("tools/call", _) => json!({"content": [{"type": "text", "text": params["name"]}]}),
        ("server/discover", _) => return StatusCode::BAD_REQUEST.into_response(),
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    Json(json!({"jsonrpc": "2.0", "id": message["id"], "result": result})).into_response()
}

#[tokio::test]
async fn a_server_over_http_gets_its_headers_and_its_own_tool_names() {
    let (url, _server) = serve(Router::new().route("/", post(scripted_server))).await;
    let calls = Reply::call("files_read", json!({"path": "a"})).and_call("files_read", json!({"path": "missing"}));
    let script = Scripted::new([calls, "done".into()]);
    let agent = |token| {
        Agent::new("agent", script.clone())
            .mcp(McpServer::url("files", &url).header("Authorization", format!("Bearer {token}")))
    };
    run(&agent(KEY), "go").await.unwrap();
    assert_eq!(results(&script), [Ok("files.read".into()), Err("no such file".into())]);

    let failure = format!("{:?}", run(&agent("another-secret"), "go").await.unwrap_err());
    assert!(failure.contains("`files` did not start") && !failure.contains("another-secret"), "{failure}");
}

#[tokio::test]
async fn a_token_in_the_address_or_the_environment_is_shown_nowhere() {
    // Bound but not listening: ours, and refusing.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}/s/{KEY}/mcp?token={KEY}#part", socket.local_addr().unwrap());
    let mut command = shell("echo \"$FILES_TOKEN is wrong\" >&2", Path::new("."));
    command.env("FILES_TOKEN", KEY);
    for server in [McpServer::url("files", url), McpServer::command("files", command)] {
        let failure = run(&Agent::new("agent", Scripted::default()).mcp(server), "go").await.unwrap_err();
        let shown = format!("{failure:?}");
        assert!(shown.contains("`files` did not start") && !shown.contains(KEY), "{shown}");
    }
}

#[tokio::test]
async fn a_server_that_wants_authorisation_is_not_asked_again() {
    let refuse = async || (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]);
    let (url, _server) = serve(Router::new().route("/", post(refuse))).await;
    let agent = Agent::new("agent", Scripted::default()).mcp(McpServer::url("files", url));
    assert!(run(&agent, "go").await.unwrap_err().error().is_permanent());
}

#[tokio::test]
async fn a_server_that_cannot_start_explains_itself() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), stop_clock());
    for (command, cause) in [
        (Command::new(folder.path().join("absent")), "absent`: No such file"),
        (
            shell("echo 'set DATABASE first' >&2", folder.path()),
            "`sh` exited before it answered; it wrote: set DATABASE first",
        ),
        (Command::new("true"), "`true` exited before it answered"),
    ] {
        let failure = run(&Agent::new("agent", Scripted::default()).mcp(McpServer::command("db", command)), "go")
            .await
            .unwrap_err();
        assert!(failure.to_string().contains(cause) && failure.path() == "agent/mcp:db[0]", "{failure}");
    }
    drop(clock);
    let silent = McpServer::command("db", shell("sleep 600", folder.path())).timeout(Duration::from_millis(50));
    let failure = run(&Agent::new("agent", Scripted::default()).mcp(silent), "go").await.unwrap_err();
    assert!(failure.to_string().contains("no answer within 50ms"), "{failure}");
}

#[tokio::test]
async fn a_cancelled_run_kills_the_server_and_its_children() {
    let folder = tempfile::tempdir().unwrap();
    let server = McpServer::command("stuck", shell("sleep 600 & echo $$ $! > new; mv new pids; wait", folder.path()));
    let (agent, pids) = (Agent::new("agent", Scripted::default()).mcp(server), folder.path().join("pids"));
    let failure = RunOptions::new().cancel_on(until(move || pids.exists())).run(&agent, "go").await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::Cancelled);
    all_end(folder.path()).await;
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn the_reference_server_serves_each_run_without_provider_keys() {
    if !in_environment(&[("OPENAI_API_KEY", "inherited-key"), ("GROQ_API_KEY", "inherited-key")]) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut command = shell(r#"sleep 600 >/dev/null 2>&1 & echo $$ $! > pids; exec "$SERVER""#, folder.path());
    command.env("SERVER", service("REFLOW_TEST_MCP_SERVER")).env("GROQ_API_KEY", "named-key");
    let calls = Reply::call("get-sum", json!({"a": 2, "b": 40}))
        .and_call("get-sum", json!({"a": "x"}))
        .and_call("get-env", json!({}));
    let script = Scripted::new([calls.clone(), "done".into(), calls, "done".into()]);
    let agent = Agent::new("agent", script.clone()).mcp(McpServer::command("everything", command));

    for _ in 0..2 {
        run(&agent, "go").await.unwrap();
        let [Ok(sum), Err(_), Ok(environment)] = &results(&script)[..] else { panic!("a wrong call did not fail") };
        assert!(sum.contains("42"), "{sum}");
        assert!(environment.contains("named-key") && !environment.contains("inherited-key"));
        all_end(folder.path()).await;
    }
}
