//! Posts each event of a file to a service, in order for each customer, as fast as the service allows.
//!
//! `cargo run --example enrich_events --features outbox -- FILE --api URL --state FILE`
//!
//! With no arguments it makes its own events and service. Ctrl-C finishes the calls in flight and stops.
//! Run it again with the same state, even after `kill -9`, and it calls only for what has no answer yet.

mod api;
mod demo;
mod event;
#[path = "../stream_router/jsonl.rs"]
mod jsonl;
mod stop;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use clap::Parser;
use futures::{Stream, StreamExt};
use reflow_core::Item;
use reflow_core::prelude::*;
use reqwest::Url;

use api::{Api, Verdict};
use event::{Enriched, Event};
use stop::Stop;

/// Posts JSON Lines to a service. Results go to standard output, progress and dead letters to standard error.
#[derive(Parser)]
struct Arguments {
    /// One JSON object on each line, with an `id` and a `customer`; `-` is standard input
    #[arg(requires_all = ["api", "state"])]
    file: Option<PathBuf>,
    /// Where to post each line
    #[arg(long, value_name = "URL", requires = "file")]
    api: Option<Url>,
    /// Where to keep the answers so far
    #[arg(long, value_name = "FILE", requires = "file")]
    state: Option<String>,
}

fn enrich(
    input: impl Read + Send + 'static,
    api: Api,
    cache: &Cache,
    stop: &Stop,
) -> impl Stream<Item = Item<Enriched>> {
    // Another service has other answers.
    let (name, idle) = (format!("post to {}", api.url), stop.clone());
    let post = tool_node(api)
        .timeout(Duration::from_secs(30))
        .limited(Limit::adaptive())
        .retry(5)
        .with_options(move |_| RunOptions::new().cancel_on(idle.idle()))
        .cached(cache, name, 1)
        .keep_input();

    // An event with no verdict is posted again by the next run, so its customer's later events wait for that.
    let events = try_from_stream(jsonl::read::<Event>(input));
    let verdicts = pool_by_key(post, events, 256, |event| event.value.customer.clone())
        .hold_back(10_000)
        .unordered()
        .drain_on(stop.asked());
    pool(try_node(Verdict::accepted), verdicts, 1)
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let stop = Stop::on_ctrl_c();
    let Arguments { file: Some(file), api: Some(url), state: Some(state) } = Arguments::parse() else {
        let folder = tempfile::tempdir()?;
        let state = folder.path().join("state.db").display().to_string();
        return work(io::Cursor::new(demo::events()), demo::service().await?, &state, &stop).await;
    };
    if file.as_os_str() == "-" {
        return work(io::stdin(), url, &state, &stop).await;
    }
    work(File::open(&file).with_context(|| format!("cannot open {}", file.display()))?, url, &state, &stop).await
}

async fn work(input: impl Read + Send + 'static, url: Url, state: &str, stop: &Stop) -> anyhow::Result<ExitCode> {
    let api = Api::new(url, stop.clone())?;
    let cache = reflow_outbox::open_cache(state).await.context("cannot open the state")?;
    let mut results = std::pin::pin!(enrich(input, api, &cache, stop));

    let (mut enriched, mut dead, mut shown) = (0u64, 0u64, Instant::now());
    while let Some(result) = results.next().await {
        match result {
            Ok(result) => {
                enriched += 1;
                // One write for each line, so that a kill tears none.
                io::stdout().write_all((serde_json::to_string(&result.value)? + "\n").as_bytes())?;
            }
            Err(failure) if failure.kind() == ErrorKind::Cancelled => {}
            Err(failure) => {
                dead += 1;
                let event = failure.input::<Event>().map(|event| format!("event {}: ", event.id));
                eprintln!("dead letter: {}{}", event.unwrap_or_default(), one_line(failure.error()));
            }
        }
        if shown.elapsed() >= Duration::from_secs(1) {
            eprintln!("{enriched} so far");
            shown = Instant::now();
        }
    }

    eprintln!("{enriched} enriched, {dead} dead letters");
    if stop.is_asked() {
        eprintln!("stopped; run it again to go on");
        return Ok(ExitCode::from(stop::INTERRUPTED));
    }
    Ok(if dead == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A service's words must not steer the terminal.
fn one_line(error: &Error) -> String {
    error.to_string().replace(char::is_control, " ")
}
