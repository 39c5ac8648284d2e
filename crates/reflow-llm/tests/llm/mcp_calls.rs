//! What the MCP specification asks of a client, against scripted servers.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    http::StatusCode,
    response::{IntoResponse, Response, Sse, sse::Event},
    routing::post,
};
use futures::StreamExt;
use reflow_core::{NodeExt, run};
use reflow_llm::{Agent, McpServer, Reply, Scripted};
use serde_json::{Value, json};
use tokio::{sync::watch, time::timeout};

use crate::{
    agent::results,
    mcp::{shell, stop_clock},
    server::serve,
    weather,
};

/// A server, and the messages that it got. Its tools return the argument `result`, or else its name.
struct Fake {
    server: McpServer,
    heard: watch::Sender<Vec<Value>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Era {
    Handshake,
    /// Fails on a request that it does not know.
    Brittle,
    Discovery,
}

impl Fake {
    async fn new(name: &'static str, era: Era, tools: &[&str]) -> Self {
        let heard = watch::Sender::new(Vec::new());
        let tools: Value = tools.iter().map(|name| json!({"name": name, "inputSchema": {"type": "object"}})).collect();
        let state = Arc::new((heard.clone(), tools));
        let handle = async move |Json(message): Json<Value>| {
            state.0.send_modify(|heard| heard.push(message.clone()));
            answer(name, era, &state.1, message).await
        };
        Self { server: McpServer::url(name, serve(Router::new().route("/", post(handle))).await.0), heard }
    }

    async fn hears(&self, method: &str) -> Value {
        let find = |heard: &Vec<Value>| heard.iter().find(|message| message["method"] == method).cloned();
        let mut heard = self.heard.subscribe();
        let heard = timeout(Duration::from_secs(60), heard.wait_for(|heard| find(heard).is_some())).await;
        find(&heard.unwrap_or_else(|_| panic!("no {method}")).unwrap()).unwrap()
    }

    async fn answers(&self, tool: &str, arguments: Value) -> Result<String, String> {
        let script = Scripted::new([Reply::call(tool, arguments), "done".into()]);
        run(&Agent::new("agent", script.clone()).mcp(self.server.clone()), "go").await.unwrap();
        results(&script).remove(0)
    }
}

/// Lets the other tasks of this thread do all that they can, over loopback too.
async fn settle_down() {
    for _ in 0..100 {
        tokio::task::yield_now().await;
    }
}

/// A paused clock would also skip the waits for sockets.
async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

async fn answer(name: &str, era: Era, tools: &Value, message: Value) -> Response {
    let (id, params) = (&message["id"], &message["params"]);
    let reply = |result: Value| json!({"jsonrpc": "2.0", "id": id, "result": result});
    let events = |events: futures::stream::BoxStream<'static, Value>| {
        Sse::new(events.map(|event| Ok::<_, Infallible>(Event::default().data(event.to_string())))).into_response()
    };
    let result = match (message["method"].as_str().unwrap(), params["name"].as_str()) {
        _ if id.is_null() => return StatusCode::ACCEPTED.into_response(),
        ("initialize", _) if era != Era::Discovery => json!({
            "protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": name, "version": "1"},
        }),
        ("server/discover", _) if era == Era::Discovery => json!({
            "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}},
            "ttlMs": 0, "cacheScope": "private",
        }),
        ("tools/list", _) => json!({"tools": tools}),
        ("tools/call", Some("stuck")) => {
            settle_down().await;
            skip(params["arguments"]["seconds"].as_u64().unwrap()).await;
            return events(futures::stream::pending().boxed());
        }
        ("tools/call", Some("slow")) => {
            let (token, done) = (params["_meta"]["progressToken"].clone(), reply(json!({"content": []})));
            let steps = params["arguments"]["steps"].as_u64().unwrap();
            let progress = futures::stream::iter(0..steps).then(move |step| {
                let params = json!({"progressToken": token, "progress": step});
                async move {
                    settle_down().await;
                    skip(40).await;
                    json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
                }
            });
            return events(progress.chain(futures::stream::iter([done])).boxed());
        }
        ("tools/call", Some("later")) if params["requestState"] != "kept" => {
            json!({"resultType": "input_required", "requestState": "kept"})
        }
        ("tools/call", Some(tool)) => (params["arguments"].get("result").cloned())
            .unwrap_or_else(|| json!({"content": [{"type": "text", "text": format!("{name} {tool}")}]})),
        _ if era == Era::Brittle => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        _ => {
            let error = json!({"code": -32601, "message": "no such method"});
            return Json(json!({"jsonrpc": "2.0", "id": id, "error": error})).into_response();
        }
    };
    Json(reply(result)).into_response()
}

#[tokio::test]
async fn a_call_that_times_out_is_cancelled() {
    let fake = Fake::new("db", Era::Handshake, &["stuck"]).await;
    let error = fake.answers("stuck", json!({"seconds": 121})).await.unwrap_err();
    assert!(error.contains("no answer within 120s"), "{error}");
    assert_eq!(
        fake.hears("notifications/cancelled").await["params"]["requestId"],
        fake.hears("tools/call").await["id"]
    );
}

#[tokio::test]
async fn a_call_is_cancelled_when_its_agent_times_out() {
    let fake = Fake::new("db", Era::Handshake, &["stuck"]).await;
    let agent = Agent::new("agent", Scripted::new([Reply::call("stuck", json!({"seconds": 61}))]));
    run(&agent.mcp(fake.server.clone()).timeout(Duration::from_secs(60)), "go").await.unwrap_err();
    assert_eq!(
        fake.hears("notifications/cancelled").await["params"]["requestId"],
        fake.hears("tools/call").await["id"]
    );
}

#[tokio::test]
async fn progress_extends_the_wait_for_up_to_an_hour() {
    let fake = Fake::new("db", Era::Handshake, &["slow"]).await;
    fake.answers("slow", json!({"steps": 6})).await.unwrap();
    let error = fake.answers("slow", json!({"steps": 100})).await.unwrap_err();
    assert!(error.contains("no answer within 3600s"), "{error}");
}

#[tokio::test]
async fn servers_of_every_era_are_understood() {
    for era in [Era::Handshake, Era::Brittle, Era::Discovery] {
        assert_eq!(Fake::new("db", era, &["find"]).await.answers("find", json!({})).await.unwrap(), "db find");
    }
    let fake = Fake::new("db", Era::Discovery, &["later"]).await;
    assert_eq!(fake.answers("later", json!({})).await.unwrap(), "db later");
}

#[tokio::test]
async fn names_that_clash_get_their_servers_name() {
    let docs = Fake::new("docs", Era::Handshake, &["search", "weather", "a.b", "a_b"]).await;
    let web = Fake::new("web", Era::Handshake, &["search", "docs_search"]).await;
    let names = ["docs_search_2", "docs_weather", "docs_a_b", "docs_a_b_2", "web_search", "docs_search"];
    let calls =
        names[1..].iter().fold(Reply::call(names[0], json!({})), |calls, name| calls.and_call(*name, json!({})));
    let script = Scripted::new([calls, "done".into()]);
    run(&Agent::new("agent", script.clone()).tool(weather()).mcp(docs.server).mcp(web.server), "go").await.unwrap();
    let expected = ["docs search", "docs weather", "docs a.b", "docs a_b", "web search", "web docs_search"];
    assert_eq!(results(&script), expected.map(|text| Ok(text.to_owned())));
}

#[tokio::test]
async fn the_model_sees_structured_content_once() {
    let fake = Fake::new("db", Era::Handshake, &["find"]).await;
    for (text, structured, seen) in [
        ("Found 1 row.", json!({"rows": [7]}), "Found 1 row.\n{\"rows\":[7]}"),
        ("{ \"rows\": [7] }", json!({"rows": [7]}), "{ \"rows\": [7] }"),
        ("all of a file", json!({"result": "all of a file"}), "all of a file"),
    ] {
        let result = json!({"content": [{"type": "text", "text": text}], "structuredContent": structured});
        assert_eq!(fake.answers("find", json!({"result": result})).await.unwrap(), seen);
    }
    assert_eq!(fake.answers("find", json!({"result": {"structuredContent": {"n": 1}}})).await.unwrap(), "{\"n\":1}");
    assert_eq!(fake.answers("find", json!({"result": {}})).await.unwrap(), "");
}

#[tokio::test]
async fn a_child_that_outstays_its_input_is_asked_to_end_before_it_is_killed() {
    // It exits on any opening but the handshake, as early servers do, and runs under a launcher.
    let script = r#"
        reply() { echo "{\"jsonrpc\":\"2.0\",\"id\":$(echo "$line" | sed 's/.*"id":\([0-9]*\).*/\1/'),\"result\":$1}"; }
        trap 'sleep 0.1; echo saved > state; exit' TERM
        while read -r line; do case $line in
            *'"initialize"'*) reply '{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"s","version":"1"}}';;
            *tools/list*) reply '{"tools":[]}';;
            *notifications/*) ;;
            *) exit 1;;
        esac; done
        sleep 600 & touch waiting; wait"#;
    let folder = tempfile::tempdir().unwrap();
    let mut command = shell(r#"sh -c "$SERVER"; true"#, folder.path());
    command.env("SERVER", script);
    let (agent, _clock) =
        (Agent::new("agent", Scripted::new(["done"])).mcp(McpServer::command("db", command)), stop_clock());
    let outstay = async {
        while !folder.path().join("waiting").exists() {
            tokio::task::spawn_blocking(|| std::thread::sleep(Duration::from_millis(10))).await.unwrap();
        }
        settle_down().await;
        tokio::time::advance(Duration::from_secs(3)).await;
    };
    tokio::join!(run(&agent, "go"), outstay).0.unwrap();
    assert_eq!(std::fs::read_to_string(folder.path().join("state")).unwrap(), "saved\n");
}
