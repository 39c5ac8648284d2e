//! Stores a batch in a cache on SQLite, and resumes it: `cargo bench -p reflow-outbox --bench cache_speed [-- ITEMS]`.
//!
//! The file is in `TMPDIR`. Peak memory is read from `/proc`, so it is shown on Linux alone.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use futures::StreamExt;
use reflow_core::prelude::*;

const CONCURRENCY: usize = 512;

static CALLS: AtomicU64 = AtomicU64::new(0);

fn enrich(id: u64) -> String {
    CALLS.fetch_add(1, Relaxed);
    format!("customer {id} lives in the north")
}

fn peak_megabytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024 / 1_000_000)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let items: u64 = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000_000);
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("cache.db").display().to_string();

    println!("| {items} items, {CONCURRENCY} at once | Items a second | Peak memory, MB |\n|---|---|---|");
    for phase in ["Store", "Resume"] {
        let started = Instant::now();
        let cache = reflow_outbox::open_cache(&file).await?;
        let mut results = pool(node(enrich).cached(&cache, "enrich", 1), from_iter(0..items), CONCURRENCY);
        while let Some(result) = results.next().await {
            result?;
        }
        let rate = items as f64 / started.elapsed().as_secs_f64();
        assert_eq!(CALLS.load(Relaxed), items, "each item runs once in all");
        println!("| {phase} | {rate:.0} | {} |", peak_megabytes().map_or("?".into(), |peak| peak.to_string()));
    }
    Ok(())
}
