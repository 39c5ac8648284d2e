//! Services as nodes and nodes as services, with tower's own middleware.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{self, Poll};

use futures::future::join_all;
use reflow_core::StepKind;
use reflow_core::prelude::*;
use tokio::time::{Instant, sleep};
use tower::buffer::Buffer;
use tower::hedge::{Hedge, Policy};
use tower::limit::ConcurrencyLimit;
use tower::load_shed::LoadShed;
use tower::load_shed::error::Overloaded;
use tower::{Service, ServiceBuilder, ServiceExt, service_fn};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_node_waits_until_its_service_is_ready() {
    let (work, origin) = (probe("work").waits(10), Instant::now());
    let limited = service_node::<u32, _>(ConcurrencyLimit::new(work.clone().into_service(), 2));
    let done = collect(pool(limited, from_iter(0..8), 8)).await.unwrap();
    assert_eq!((done[7].value.value, work.running.peak(), origin.elapsed()), (8, 2, ms(40)));
    assert_eq!(done[7].trace().find("service[7]").unwrap().kind(), StepKind::Tool);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_times_out_while_it_waits_keeps_no_place() {
    let service = ConcurrencyLimit::new(nap().into_service(), 1);
    let (patient, hasty) = (service_node::<u32, _>(service.clone()), service_node::<u32, _>(service).timeout(ms(5)));
    let (first, second) = tokio::join!(biased; run(&patient, 20), run(&hasty, 1));
    assert_eq!((first.is_ok(), second.unwrap_err().kind()), (true, ErrorKind::TimedOut));
    without_hanging(run(&patient, 1)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn shed_load_is_an_error_that_a_retry_mends() {
    let shedding = service_node::<u32, _>(LoadShed::new(ConcurrencyLimit::new(nap().into_service(), 1)));
    let results = join_all([run(&shedding, 10), run(&shedding, 10)]).await;
    assert!(results[0].is_ok() && results[1].as_ref().unwrap_err().error().downcast_ref::<Overloaded>().is_some());
    assert_eq!(collect(pool(shedding.retry(5), from_iter([10; 3]), 3)).await.unwrap().len(), 3);
}

#[derive(Clone)]
struct Always;

impl Policy<u32> for Always {
    fn clone_request(&self, request: &u32) -> Option<u32> {
        Some(*request)
    }

    fn can_retry(&self, _: &u32) -> bool {
        true
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_overtakes_a_stuck_run_and_stops_it() {
    let (is_stuck, running) = (Arc::new(AtomicBool::new(false)), Gauge::default());
    let (stuck, gauge) = (is_stuck.clone(), running.clone());
    let lookup = async_node(move |n: u32| {
        let (wait, token) = (if stuck.swap(false, SeqCst) { 60_000 } else { 10 }, gauge.enter());
        async move {
            let _running = token;
            sleep(ms(wait)).await;
            Ok(n)
        }
    });
    let hedged = service_node(Buffer::new(Hedge::new(lookup.into_service(), Always, 5, 0.9, ms(1000)), 8));
    for n in 0..10 {
        run(&hedged, n).await.unwrap();
    }
    // The hedge goes by the latencies of the period before.
    sleep(ms(1000)).await;
    is_stuck.store(true, SeqCst);
    let origin = Instant::now();
    assert_eq!(run(&hedged, 7).await.unwrap().value.value, 7);
    assert_eq!((origin.elapsed(), running.peak(), running.now()), (ms(20), 2, 0));
}

#[derive(Clone)]
struct Unready;

impl Service<u32> for Unready {
    type Response = u32;
    type Error = Broken;
    type Future = Ready<Result<u32, Broken>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Broken>> {
        Poll::Ready(Err(Broken(0)))
    }

    fn call(&mut self, n: u32) -> Self::Future {
        ready(Ok(n))
    }
}

#[tokio::test]
async fn a_service_that_is_broken_or_panics_fails_its_step() {
    assert_eq!(run(&service_node(Unready), 1).await.unwrap_err().error().downcast_ref(), Some(&Broken(0)));
    // Boxed, it is not `Sync`.
    let halve = service_fn(|n: u32| ready(Ok::<_, Infallible>(100 / n))).boxed_clone();
    let (done, failed) = gather(pool(service_node(halve), from_iter([0, 2]), 1)).await;
    assert_eq!((values(&done), failed[0].kind()), (vec![50], ErrorKind::Panicked));
}

#[tokio::test(start_paused = true)]
async fn a_graph_serves_values_and_envelopes_and_its_callers_can_be_shed() {
    let graph = pipeline("serve", (probe("a").waits(10).hints(), probe("b"))).into_service();
    let output = graph.clone().oneshot(Envelope::new(1).with_tag("tenant", "acme")).await.unwrap();
    assert_eq!((output.value, output.tag("tenant"), codes(output.hints())), (3, Some("acme"), vec!["a"]));

    let service = ServiceBuilder::new().load_shed().concurrency_limit(2).service(graph);
    let replies = join_all((0..3u32).map(|n| service.clone().oneshot(n))).await;
    assert!(replies[..2].iter().all(Result::is_ok) && replies[2].as_ref().unwrap_err().is::<Overloaded>());
}

#[tokio::test(start_paused = true)]
async fn a_graph_behind_middleware_keeps_its_errors_standing_and_the_callers_options() {
    let behind = |graph: BoxNode<u32, u32>| service_node::<u32, _>(Buffer::new(graph.into_service(), 4));
    let doomed = probe("doomed").fails_with(ALWAYS, Error::permanent);
    let failure = run(&behind(doomed.clone().boxed()).retry(3), 0).await.unwrap_err();
    assert_eq!((doomed.calls(), failure.error().downcast_ref()), (1, Some(&Broken(1))));
    let paused = run(&behind(probe("gate").pauses().boxed()).retry(3), 0).await.unwrap_err();
    assert_eq!(paused.kind(), ErrorKind::Paused);

    let reader = context_node(|_: u32, cx| {
        assert_eq!(cx.path(), "service/reader");
        Ok(*cx.extension::<u32>().ok_or("no extension")?)
    });
    let output = RunOptions::new().extension(7u32).run(&behind(reader.named("reader").boxed()), 0).await;
    assert_eq!(output.unwrap().value.value, 7);
}
