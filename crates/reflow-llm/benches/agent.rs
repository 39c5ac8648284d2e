//! An agent's own time against the bytes that it sends, with a model and a tool that take none.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use reflow_core::prelude::*;
use reflow_llm::{Agent, AgentTool, Reply, Request};
use reflow_outbox::{Kind, Outbox, Router};
use serde_json::json;

const TASK: Kind<String, String> = Kind::new("task");
const RESULT_BYTES: usize = 2000;
const RUNS: usize = 9;

fn agent(turns: usize, sent: Arc<AtomicUsize>) -> Agent {
    let model = node(move |request: Request| {
        sent.fetch_add(request.messages.iter().map(|message| message.text().len()).sum(), Ordering::Relaxed);
        match request.messages.len() / 2 + 1 {
            turn if turn < turns => Reply::call("read", json!({"value": turn})),
            _ => Reply::new("done"),
        }
    });
    let read = node(|_: usize| "x".repeat(RESULT_BYTES)).named("read");
    Agent::new("agent", model.boxed()).max_steps(u32::MAX).tool(AgentTool::node("Reads a page", read))
}

async fn median(mut time: impl AsyncFnMut() -> Result<Duration>) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        times.push(time().await?);
    }
    times.sort();
    Ok(times[RUNS / 2].as_secs_f64())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let outbox = Outbox::open(&folder.path().join("jobs.db").to_string_lossy()).await?;
    println!("| Turns | Sent | Time | For each kB | In a job on SQLite | For each kB |\n|---|---|---|---|---|---|");
    for turns in [25, 50, 100, 200, 400] {
        let sent = Arc::new(AtomicUsize::new(0));
        let plain = agent(turns, sent.clone());
        let plain = median(async || {
            let start = Instant::now();
            run(&plain, "go").await?;
            Ok(start.elapsed())
        });
        let plain = plain.await?;

        let router = Router::new().route(TASK, agent(turns, Arc::default()));
        let saved = median(async || {
            let (id, start) = (outbox.enqueue(TASK.job("go".to_string())).await?, Instant::now());
            outbox.run(id, &router, pending::<()>()).await?.output(TASK)?;
            Ok(start.elapsed())
        });
        let saved = saved.await?;

        let kb = (sent.load(Ordering::Relaxed) / RUNS) as f64 / 1e3;
        let cells = |seconds: f64| format!("{:.1} ms | {:.0} ns", seconds * 1e3, seconds * 1e9 / kb);
        println!("| {turns} | {:.1} MB | {} | {} |", kb / 1e3, cells(plain), cells(saved));
    }
    Ok(())
}
