//! How a replay's time grows with its recording.

use std::hint::black_box;
use std::time::{Duration, Instant};

use reflow_core::prelude::*;
use reflow_outbox::durable;
use reflow_test::{TestError, Trial};

fn step() -> impl Node<u32, u32> {
    durable("step", node(|n: u32| n + 1))
}

async fn median(trial: Trial<u32, u32>, steps: u32) -> Result<Duration, TestError> {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    trial.record(&file, steps).await?.expect("the graph cannot fail");
    let mut times = Vec::new();
    for _ in 0..9 {
        let start = Instant::now();
        black_box(trial.replay(&file)?.expect("the graph cannot fail"));
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}

#[tokio::main]
async fn main() -> Result<(), TestError> {
    for steps in [1_000, 10_000] {
        let in_turn = Trial::new(move || {
            repeat(step(), steps as usize, |_, _| false).then(node(|all: reflow_core::Repeated<u32>| all.value))
        });
        let at_once = Trial::new(|| {
            pipeline(
                "all",
                (node(|count: u32| Vec::from_iter(0..count)), map(step(), 100), node(|all: Vec<u32>| all[0])),
            )
        });
        println!(
            "{steps} steps: in turn {:.1?}, in a map {:.1?}",
            median(in_turn, steps).await?,
            median(at_once, steps).await?
        );
    }
    Ok(())
}
