//! Is the mountain pass open? Three sources vote at once, and a ranger is called only if they differ.
//!
//! `cargo run --example fanout_consensus`

use std::time::Duration;

use reflow_core::prelude::*;
use tokio::time::sleep;

#[derive(Clone, Copy)]
struct Pass {
    name: &'static str,
    snow_cm: u32,
    cars_per_hour: u32,
    fog: bool,
}

async fn snow_gauge(pass: Pass) -> Result<bool> {
    sleep(Duration::from_millis(20)).await;
    Ok(pass.snow_cm < 15)
}

async fn traffic_counter(pass: Pass) -> Result<bool> {
    sleep(Duration::from_millis(30)).await;
    Ok(pass.cars_per_hour > 0)
}

async fn webcam(pass: Pass) -> Result<bool> {
    sleep(Duration::from_millis(10)).await;
    if pass.fog { Err("nothing but fog".into()) } else { Ok(pass.snow_cm < 30) }
}

/// The answer, if all the sources that gave one agree.
fn consensus(votes: Vec<Result<bool>>) -> Option<bool> {
    let mut votes = votes.into_iter().flatten();
    let first = votes.next()?;
    votes.all(|vote| vote == first).then_some(first)
}

struct Ranger;

impl Tool<Pass, bool> for Ranger {
    async fn call(&self, pass: Pass, _: &mut Context) -> Result<bool> {
        sleep(Duration::from_millis(50)).await;
        Ok(pass.snow_cm < 20)
    }
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    // With `catch`, a source that fails abstains instead of cancelling the others.
    let sources = vec![
        async_node(snow_gauge).catch().boxed(),
        async_node(traffic_counter).catch().boxed(),
        async_node(webcam).catch().boxed(),
    ];
    let vote = fork_join(sources, consensus).named("vote");

    struct Judges<Vote> {
        vote: Vote,
        ranger: Ranger,
    }
    let is_open =
        compose("is_open", Judges { vote, ranger: Ranger }, async |Judges { vote, ranger }, pass, cx| {
            match cx.run(vote, pass).await? {
                Some(open) => Ok(open),
                None => cx.call(ranger, pass).await,
            }
        });

    for pass in [
        Pass { name: "Larch Gap", snow_cm: 4, cars_per_hour: 120, fog: false },
        Pass { name: "Raven Col", snow_cm: 22, cars_per_hour: 3, fog: true },
    ] {
        let open = run(&is_open, pass).await?;
        println!("{} is {}\n{}", pass.name, if open.value { "open" } else { "closed" }, open.trace());
    }
    Ok(())
}
