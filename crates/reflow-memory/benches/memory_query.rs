//! Grows one SQLite file to a million vectors, and times `Memory::query` on the way.
//!
//! `cargo bench -p reflow-memory --bench memory_query [-- SIZE...]`

mod support;

use std::time::Instant;

use reflow_core::Result;
use reflow_memory::{Memory, Query, Record, Store};

use support::{QUERIES, Seeded, percentile, sizes};

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("bench.db");

    println!("  records  stored/s  first query  median ms   p99 ms   process      file");
    let mut stored = 0;
    for size in sizes(&[100, 10_000, 100_000, 1_000_000]) {
        let store = Store::open(&path, Seeded).await?;
        let started = Instant::now();
        for from in (stored..size).step_by(10_000) {
            let records = (from..size.min(from + 10_000)).map(|seed| Record::new(seed.to_string()));
            store.store("bench", records.collect(), None).await?;
        }
        let rate = (size - stored) as f64 / started.elapsed().as_secs_f64();
        stored = size;

        let mut times = Vec::new();
        for unseen in size..=size + QUERIES {
            let started = Instant::now();
            assert_eq!(store.query("bench", Query::new(unseen.to_string()), None).await?.len(), 5);
            times.push(started.elapsed());
        }
        let first = times.remove(0);
        let (median, p99) = (percentile(&mut times, 50), percentile(&mut times, 99));
        let (process, file) = (resident_megabytes().unwrap_or(0), path.metadata()?.len() / 1_000_000);
        println!("{size:>9} {rate:>9.0} {first:>12.1?} {median:>9.2} {p99:>9.2} {process:>6} MB {file:>6} MB");
    }
    Ok(())
}

/// On Linux.
fn resident_megabytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: u64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes * 1024 / 1_000_000)
}
