//! Whether the cost of a job stays the same in a large family and a long backlog, and that of checkpoints.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use reflow_core::prelude::*;
use reflow_outbox::{Filter, Kind, Router, Status, durable};

use crate::river::{JOBS, NUMBER, no_op_jobs};
use crate::{Server, median, report};

/// From enqueuing a parent to its result.
pub async fn children(server: &Server) {
    const PARENT: Kind<usize, usize> = Kind::new("parent");
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let time = async |children: usize| {
        let list = node(|children: usize| {
            RUNS.fetch_add(1, Relaxed);
            Vec::from_iter(0..children)
        });
        let parent = list.then(map(NUMBER.child(), 100)).then(node(|all: Vec<usize>| all.len()));
        let (outbox, router) = (server.outbox().await, Router::new().route(PARENT, parent).route(NUMBER, node(|n| n)));
        let (worker, began) = (outbox.worker(router).start().await.unwrap(), Instant::now());
        let job = outbox.wait(outbox.enqueue(PARENT.job(children)).await.unwrap()).await.unwrap();
        let time = began.elapsed();
        assert_eq!(job.output(PARENT).unwrap().value, children);
        worker.shutdown().await.unwrap();
        time
    };
    let (mut few, mut many) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        few.push(time(1000).await);
        many.push(time(10_000).await);
    }
    let (few, many, runs) = (median(few), median(many), RUNS.swap(0, Relaxed) as f64 / 6.0);
    let times = many.div_duration_f64(few);
    let figures = format!("median {many:.2?} to {few:.2?} for 1,000, {times:.1} times; {runs:.1} runs of its graph");
    report("a parent of 10,000 children", figures);
}

pub async fn backlog(server: &Server) {
    let outbox = server.outbox().await;
    let (usual, long) = (no_op_jobs(&server.outbox().await, JOBS).await.1, no_op_jobs(&outbox, 10 * JOBS).await.1);
    report("no-op jobs with ten times the backlog", format!("{long:.0}/s to {usual:.0}/s, {:.2} times", long / usual));

    let newest = || Filter::newest(50);
    let list = timed(20, async || outbox.list(newest()).await.unwrap()).await;
    let done = timed(20, async || outbox.list(newest().status(Status::Completed)).await.unwrap()).await;
    let prefix = outbox.list(newest()).await.unwrap()[0].id.to_string()[..13].to_owned();
    let find = timed(20, async || outbox.job(outbox.find(&prefix).await.unwrap()).await.unwrap()).await;
    report("among them", format!("newest 50 in {list:.1?}, 50 completed in {done:.1?}, one by prefix in {find:.1?}"));
}

pub async fn checkpoints(server: &Server) {
    const TEXT: Kind<String, String> = Kind::new("text");
    let outbox = server.outbox().await;
    let graph = |steps| {
        let steps = repeat(durable("save", node(|text: String| text)), steps, |_, _: &String| false);
        Router::new().route(TEXT, steps.then(node(|_| String::new())))
    };
    let run = async |size, steps| {
        let id = outbox.enqueue(TEXT.job("x".repeat(size))).await.unwrap();
        outbox.run(id, &graph(steps), std::future::pending::<()>()).await.unwrap().output(TEXT).unwrap()
    };
    for (size, steps) in [(100, 500), (100_000, 100)] {
        let each = timed(3, async || run(size, steps).await).await / steps as u32;
        report(&format!("one checkpoint of {size} bytes"), format!("{each:.2?}"));
    }
    let ids = outbox.enqueue_all((0..1000).map(|_| TEXT.job("x".repeat(100)))).await.unwrap();
    let began = Instant::now();
    let worker = outbox.worker(graph(10)).start().await.unwrap();
    futures::future::try_join_all(ids.into_iter().map(|id| outbox.wait(id))).await.unwrap();
    report("checkpoints of 100 jobs at once", format!("{:.0}/s", 10_000.0 / began.elapsed().as_secs_f64()));
    worker.shutdown().await.unwrap();
}

/// The median time.
async fn timed<T>(runs: usize, work: impl AsyncFn() -> T) -> Duration {
    let mut times = Vec::new();
    for _ in 0..runs {
        let began = Instant::now();
        std::hint::black_box(work().await);
        times.push(began.elapsed());
    }
    median(times)
}
