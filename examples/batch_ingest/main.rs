//! 1,000 documents go into a flaky, rate-limited search index, and each ends indexed or as a dead letter.
//!
//! `cargo run --example batch_ingest --features http,full`

mod service;

use std::time::Duration;

use anyhow::Context as _;
use futures::StreamExt;
use indicatif::ProgressBar;
use reflow_core::prelude::*;
use reflow_core::{Limit, tool_node};
use reqwest::header::RETRY_AFTER;
use serde::{Deserialize, Serialize};

const DOCUMENTS: u32 = 1000;

#[derive(Clone, Serialize, Deserialize)]
struct Document {
    id: u32,
    text: String,
}

/// A page of scanned minutes. A few scans came out empty.
fn scan(id: u32) -> Document {
    Document { id, text: if id.is_multiple_of(321) { String::new() } else { format!("Minutes of meeting {id}") } }
}

struct Index {
    client: reqwest::Client,
    url: String,
}

/// The tool only says what each reply means. Waiting and trying again are the graph's work.
impl Tool<Vec<Document>, Vec<usize>> for Index {
    async fn call(&self, documents: Vec<Document>, _: &mut Context) -> Result<Vec<usize>> {
        let reply = self.client.post(&self.url).json(&documents).send().await?;
        if reply.status().is_success() {
            return Ok(reply.json().await?);
        }
        let wait = reply.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()).map(String::from);
        Err(Error::http(reply.status().as_u16(), wait.as_deref(), reply.text().await?))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (url, service) = service::start().await?;
    let client = reqwest::Client::builder().no_proxy().build()?;

    // Inside out: each attempt has a timeout and waits its turn. One bad document sinks its whole
    // batch, which is then halved until that document is alone; it keeps its input.
    let limit = Limit::new().rate(50, Duration::from_secs(1));
    let attempt = tool_node(Index { client, url }).timeout(Duration::from_secs(10)).limited(limit);
    let index = halving(with_retry(attempt, 5)).keep_input();

    let progress = ProgressBar::new(DOCUMENTS.into());
    let batches = batch(from_iter((1..=DOCUMENTS).map(scan)), 10, Duration::from_millis(50));
    let results = try_unbatch(pool(index, batches, 4).unordered());
    let (indexed, dead_letters) = gather(results.inspect(|_| progress.inc(1))).await;
    progress.finish_and_clear();

    println!("{} indexed, {} dead letters", indexed.len(), dead_letters.len());
    for letter in dead_letters {
        let document: Document = letter.input().context("a dead letter keeps its input")?;
        println!("  #{}: {}", document.id, letter.error());
    }
    let service = service.lock().unwrap();
    println!("The service stored {} documents", service.stored.len());
    println!("{} calls: {} drew a 503, {} drew a 429", service.calls, service.stumbled.len(), service.rate_limited);
    Ok(())
}
