//! Graphs off tokio, and graphs spawned on it.

use std::sync::Arc;

use futures::StreamExt;
use futures::channel::oneshot;
use futures::executor::block_on;
use reflow_core::BoxNode;
use reflow_core::prelude::*;

use crate::support::*;

#[test]
fn graphs_and_backoff_need_no_tokio_runtime() {
    let flaky = with_retry(probe("flaky").fails(1), Retry::attempts(2).backoff(ms(1), ms(1)));
    let graph = fork((flaky, dag("d", |steps, input| steps.add(probe("a"), input)), race([probe("b")])));
    assert_eq!(block_on(run(&graph, 0)).unwrap().value, (1, 1, 1));
}

#[test]
fn a_cancel_needs_no_tokio_runtime() {
    let (cancel, signal) = oneshot::channel::<()>();
    let stuck = async_node(async |cancel: oneshot::Sender<()>| {
        std::thread::spawn(move || cancel.send(()));
        std::future::pending::<Result<()>>().await
    });
    assert_eq!(
        block_on(RunOptions::new().cancel_on(signal).run(&stuck, cancel)).unwrap_err().kind(),
        ErrorKind::Cancelled
    );
}

#[cfg(feature = "tokio")]
#[test]
fn a_timeout_without_a_tokio_runtime_is_a_failure_and_not_a_panic() {
    let stuck = async_node(|()| std::future::pending::<Result<()>>()).timeout(ms(1));
    assert_eq!(block_on(run(&stuck, ())).unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn off_tokio_a_pool_runs_concurrently_inside_the_consumers_task() {
    // The first item can only finish once the second has run.
    let (send, receive) = oneshot::channel();
    let work = async_node(async |end: Result<oneshot::Receiver<()>, oneshot::Sender<()>>| {
        match end {
            Ok(receive) => receive.await?,
            Err(send) => send.send(()).unwrap(),
        }
        Ok(std::thread::current().id())
    });
    let threads = block_on(collect(pool(work, from_iter([Ok(receive), Err(send)]), 2))).unwrap();
    assert_eq!(values(&threads), [std::thread::current().id(); 2]);
}

#[test]
fn off_tokio_split_pools_and_merge_lose_nothing() {
    let (low, high) = split(from_iter(0..3000), |item| item.value < 1000);
    let mut all = values(&block_on(collect(merge([low, high].map(|lane| pool(node(|n: u32| n), lane, 4))))).unwrap());
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..3000));
}

#[test]
fn off_tokio_a_dropped_pool_drops_its_source_at_once() {
    let (items, source) = watched_source(u32::MAX);
    let mut results = pool(probe("a"), items, 2).window(4);
    block_on(results.next()).unwrap().unwrap();
    drop(results);
    assert!(source.is_dropped() && source.pulled() <= 5);
}

#[cfg(feature = "tokio")]
#[test]
fn a_pool_whose_runtime_shut_down_says_so() {
    let mut results = pool(nap(), from_iter([1, 60_000]), 2);
    on_paused_clock(results.next()).unwrap().unwrap();
    assert_says(block_on(collect(results)).unwrap_err(), "shut down");
}

/// Every kind of node, returned as an opaque type.
fn graph(shared: Arc<Probe>, boxed: BoxNode<u32, u32>) -> impl Node<u32, u32> {
    let inner = compose("inner", boxed.clone(), async |boxed, n: u32, cx| cx.run(boxed, n).await);
    let outer = compose("outer", (inner, shared.clone()), async |(inner, shared), n: u32, cx| {
        let borrowing = with_retry(fork_join((inner, shared), |(a, b)| a.max(b)), 2);
        cx.run(&borrowing, n).await
    });
    let last = dag("last", |steps, input| steps.add(boxed.clone(), input));
    #[cfg(feature = "tokio")]
    let last = last.timeout(ms(600_000));
    pipeline("all", (outer, race(vec![boxed.clone()]).or(shared), last, pipeline("vec", vec![boxed])))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_graph_serves_many_spawned_callers_at_once() {
    let graph = Arc::new(graph(Arc::new(probe("shared").hints()), probe("boxed").waits(1).boxed()));
    let callers = Vec::from_iter((0..50).map(|n| {
        let graph = graph.clone();
        tokio::spawn(async move { run(&graph, n).await })
    }));
    for (n, caller) in (0..).zip(callers) {
        let output = caller.await.unwrap().unwrap();
        assert_eq!((output.value, output.hints().count()), (n + 4, 1));
    }
}

#[tokio::test]
async fn a_spawned_task_can_run_borrowed_nodes_on_borrowed_values() {
    let task = tokio::spawn(async {
        let (text, step) = (String::from(" to be "), probe("a"));
        let words = node(|text: &str| Vec::from_iter(text.split_whitespace()));
        let count = node(|word: &str| word.len() as u32).then(&step);
        run(&pipeline("p", (words, map(with_retry(&count, 2), 2))), &*text).await.unwrap().value
    });
    assert_eq!(task.await.unwrap(), [3, 3]);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_spawned_task_can_run_a_whole_stream() {
    let task = tokio::spawn(async {
        let (short, long) = split(from_iter(["a", "bb", "ccc"]), |word| word.value.len() < 2);
        let pools =
            [short, long].map(|lane| pool(node(|word: &'static str| word.len() as u32).then(probe("a")), lane, 2));
        gather(unbatch(batch(merge(pools), 2, ms(1)))).await.0.len()
    });
    assert_eq!(task.await.unwrap(), 3);
}
