//! A customer and a manager, as clients of the server.

use std::{path::Path, process::Stdio};

use reflow_core::Result;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

struct Server {
    process: Child,
    url: String,
}

impl Server {
    async fn start(mut command: Command) -> Result<Self> {
        let mut process = command.stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
        let mut lines = BufReader::new(process.stdout.as_mut().ok_or("the server has no output")?).lines();
        while let Some(line) = lines.next_line().await? {
            if let Some((_, url)) = line.split_once("listening on ") {
                return Ok(Self { process, url: url.into() });
            }
        }
        Err("the server did not start".into())
    }

    /// Prints the updates of one request as they come, and returns them.
    async fn post(&self, path: &str, body: Value) -> Result<Vec<Value>> {
        let request = reqwest::Client::builder().no_proxy().build()?.post(format!("{}/{path}", self.url));
        let request = request.header("content-type", "application/json").body(body.to_string());
        let mut response = request.send().await?.error_for_status()?;
        let (mut bytes, mut updates) = (Vec::new(), Vec::new());
        while let Some(chunk) = response.chunk().await? {
            bytes.extend(chunk);
            while let Some(end) = bytes.iter().position(|byte| *byte == b'\n') {
                if let Some(data) = Vec::from_iter(bytes.drain(..=end)).strip_prefix(b"data:") {
                    updates.push(serde_json::from_slice(data).inspect(show)?);
                }
            }
        }
        Ok(updates)
    }
}

fn show(update: &Value) {
    let (kind, data) = (update["type"].as_str().unwrap_or_default(), &update["data"]);
    let shown = ["answer", "error"].into_iter().find_map(|key| data.get(key)).unwrap_or(data);
    println!("  {kind:8}{}", if shown.is_null() { String::new() } else { shown.to_string() });
}

fn ending(updates: &[Value]) -> Value {
    updates.last().map(|done| done["data"].clone()).unwrap_or_default()
}

/// Returns the updates of each request.
pub async fn visit(command: impl Fn(&Path) -> Command) -> Result<Vec<Vec<Value>>> {
    let folder = tempfile::tempdir()?;
    let start = || Server::start(command(&folder.path().join("chat.db")));
    let (mut server, mut conversation, mut heard) = (start().await?, Value::Null, Vec::new());
    for text in ["Where is my order 17?", "Then please refund it."] {
        println!("customer: {text}");
        let mut updates = server.post("chat", json!({"conversation": conversation, "text": text})).await?;
        let mut ended = ending(&updates);
        while let Some(wait) = ended["waits"].get(0) {
            println!("(the server is killed, and started again)\nmanager: approves {}", wait["call"]["arguments"]);
            server.process.kill().await?;
            server = start().await?;
            let decided = json!({"job": ended["job"], "wait": wait["wait"], "decision": "approve"});
            heard.push(std::mem::replace(&mut updates, server.post("decide", decided).await?));
            ended = ending(&updates);
        }
        heard.push(updates);
        conversation = ended.get("conversation").ok_or_else(|| format!("no answer: {ended}"))?.clone();
    }
    Ok(heard)
}
