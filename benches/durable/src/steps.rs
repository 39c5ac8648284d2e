//! Workflows of ten checkpointed steps, from start to result.

use std::sync::Arc;
use std::time::{Duration, Instant};

use reflow_core::prelude::*;
use reflow_outbox::{Kind, Router, durable};

use crate::{Server, peers, report};

pub const STEPS: u64 = 10;
const COUNT: Kind<u64, u64> = Kind::new("count");

/// Workflows a second, while each caller starts one after another. The first second is not counted,
/// nor is a workflow that fails.
pub async fn rate<F: Future<Output = Option<u64>> + Send>(
    callers: u64,
    call: impl Fn(u64) -> F + Send + Sync + 'static,
) -> f64 {
    let (call, from) = (Arc::new(call), Instant::now() + Duration::from_secs(1));
    let until = from + Duration::from_secs(4);
    let caller = |number: u64| {
        let call = call.clone();
        tokio::spawn(async move {
            let (mut done, mut failed, mut input) = (0.0, 0, number << 32);
            while let began = Instant::now()
                && began < until
            {
                input += 1;
                let Some(output) = call(input).await else {
                    failed += 1;
                    continue;
                };
                assert_eq!(output, input + STEPS);
                // One that reaches outside the time counts in part.
                let ended = Instant::now();
                done += ended.min(until).saturating_duration_since(began.max(from)).div_duration_f64(ended - began);
            }
            (done, failed)
        })
    };
    let done = futures::future::try_join_all((0..callers).map(caller)).await.unwrap();
    if let failed @ 1.. = done.iter().map(|(_, failed)| failed).sum::<u32>() {
        println!("  ({failed} of the peer's workflows failed)");
    }
    done.iter().map(|(done, _)| done).sum::<f64>() / (until - from).as_secs_f64()
}

fn router() -> Router {
    let step = |number| durable(format!("step {number}"), node(|count: u64| count + 1)).boxed();
    Router::new().route(COUNT, pipeline("steps", Vec::from_iter((0..STEPS).map(step))))
}

async fn queued(server: &Server, callers: u64) -> f64 {
    let outbox = server.outbox().await;
    let worker = outbox.worker(router()).start().await.unwrap();
    let call = move |input| {
        let outbox = outbox.clone();
        async move {
            let id = outbox.enqueue(COUNT.job(input)).await.unwrap();
            Some(outbox.wait(id).await.unwrap().output(COUNT).unwrap().value)
        }
    };
    let rate = rate(callers, call).await;
    worker.shutdown().await.unwrap();
    rate
}

async fn in_own_process(server: &Server) -> f64 {
    let (outbox, router) = (server.outbox().await, router());
    let call = move |input| {
        let (outbox, router) = (outbox.clone(), router.clone());
        async move {
            let job = outbox.enqueue_and_run(COUNT.job(input), &router, std::future::pending::<()>()).await;
            Some(job.unwrap().output(COUNT).unwrap().value)
        }
    };
    rate(1, call).await
}

pub async fn compare(server: &Server) {
    for callers in [100, 1] {
        let url = server.database().await;
        let (peer, theirs) = match server.postgres {
            Some(_) => ("dbos", peers::dbos(&url, callers).await),
            None => ("duroxide", peers::duroxide(&url, callers).await),
        };
        let figures = |ours: f64| format!("{ours:.0}/s to {theirs:.1}/s for {peer}, {:.2} times", ours / theirs);
        report(&format!("ten steps, enqueue to wait, {callers} calling"), figures(queued(server, callers).await));
        if callers == 1 {
            report("ten steps, enqueue_and_run, 1 calling", figures(in_own_process(server).await));
        }
    }
}
