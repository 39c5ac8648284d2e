//! `pool`: order, bounds, failures, draining and dropping.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex};

use futures::{StreamExt, stream as streams};
use reflow_core::prelude::*;
use reflow_core::{Ring, try_from_stream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn results_come_in_input_order_or_else_as_they_finish() {
    let naps = || pool(nap(), from_iter([30, 10, 20]), 3);
    assert_eq!(values(&collect(naps()).await.unwrap()), [30, 10, 20]);
    let unordered = collect(naps().unordered()).await.unwrap();
    assert_eq!(values(&unordered), [10, 20, 30]);
    assert_eq!(paths(unordered[0].trace()), ["nap[1]"]);
}

#[tokio::test(start_paused = true)]
async fn a_pool_uses_all_of_its_concurrency_and_no_more() {
    let (work, origin) = (probe("work").waits(10), Instant::now());
    collect(pool(work.clone(), from_iter(0..40), 4)).await.unwrap();
    assert_eq!((work.running.peak(), origin.elapsed()), (4, ms(100)));
}

#[tokio::test(start_paused = true)]
async fn nothing_happens_before_the_first_poll() {
    let (items, source) = watched_source(10);
    let _unpolled = pool(probe("a"), items, 2);
    until_idle().await;
    assert_eq!((source.pulled(), live_tasks()), (0, 0));
}

#[tokio::test]
async fn results_of_an_endless_source_flow_at_once_and_few_values_are_alive() {
    let alive = Gauge::default();
    let tokens = std::iter::repeat(alive.enter());
    let results = pool(node(|token: Token| token), from_iter(tokens), 4).window(16);
    assert_eq!(results.take(20_000).count().await, 20_000);
    assert!(alive.peak() <= 16 + 2, "{} were alive at once", alive.peak());
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_stops_early_pulled_one_window_and_leaves_no_task() {
    let ((items, source), work) = (watched_source(10_000), probe("work").waits(10));
    let mut results = pool(work.clone(), items, 4).window(8);
    results.next().await.unwrap().unwrap();
    sleep(ms(15)).await;
    drop(results);
    until_idle().await;
    assert!(source.pulled() <= 1 + 8, "pulled {}", source.pulled());
    assert_eq!((live_tasks(), work.running.now(), source.is_dropped()), (0, 0, true));
}

#[tokio::test]
async fn a_source_that_fails_at_item_500_gives_500_results_and_then_the_error() {
    let source = streams::iter((0..=500).map(|n| if n < 500 { Ok(n) } else { Err(Broken(500)) }));
    let stopped = collect(pool(probe("a"), try_from_stream(source), 8)).await.unwrap_err();
    assert_eq!(values(&stopped.finished), Vec::from_iter(1..=500));
    assert_eq!((stopped.failure.position(), stopped.failure.error().downcast_ref()), (Some(500), Some(&Broken(500))));
}

#[tokio::test(start_paused = true)]
async fn a_source_that_panics_fails_those_items_alone() {
    let source = from_iter((0..9).inspect(|&n| assert!(n % 4 != 3, "boom")));
    let (results, failures) = without_hanging(gather(pool(probe("a"), source, 2))).await;
    assert_eq!((results.len(), failures.len(), failures[0].kind()), (7, 2, ErrorKind::Panicked));
}

#[tokio::test(start_paused = true)]
async fn an_item_that_runs_out_of_retries_is_one_dead_letter_with_its_input() {
    let send = try_node(|n: u32| if n == 30 { Err("refused".into()) } else { Ok(n) }).named("send");
    let (results, dead) = gather(pool(with_retry(send, 3).keep_input(), from_iter([10, 20, 30, 40, 50]), 2)).await;
    assert_eq!((values(&results), dead.len()), (vec![10, 20, 40, 50], 1));
    assert_eq!((dead[0].path(), dead[0].attempt(), dead[0].input::<u32>()), ("send[2]", 3, Some(30)));
}

#[tokio::test]
async fn a_panic_fails_one_item_and_the_others_go_on() {
    let invert = node(|n: u32| 12 / n).named("invert");
    let (results, failures) = gather(pool(invert, from_iter([1, 0, 3]), 1)).await;
    assert_eq!(values(&results), [12, 4]);
    assert_eq!((failures[0].kind(), failures[0].path()), (ErrorKind::Panicked, "invert[1]"));
}

#[tokio::test]
async fn a_panic_in_an_options_closure_fails_one_item() {
    let work = probe("a").with_options(|cx| RunOptions::new().extension(cx.tag("tenant").unwrap().to_owned()));
    let items = from_iter(0..3).map(|item| item.map(|n| if n.value == 1 { n } else { n.with_tag("tenant", "acme") }));
    let (results, failures) = gather(pool(work, items, 1)).await;
    assert_eq!((values(&results), failures[0].path()), (vec![1, 3], "a[1]"));
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_busy_consumer_causes_no_false_timeout() {
    let work = probe("work").waits(10);
    let mut results = pool(work.clone().timeout(ms(50)), from_iter(0..40), 4).window(8);
    let mut taken = 0;
    while let Some(result) = results.next().await {
        result.unwrap();
        taken += 1;
        sleep(ms(200)).await;
        assert_eq!((work.calls(), work.running.now()), ((taken + 8).min(40), 0));
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn items_and_the_consumer_can_share_a_semaphore() {
    let permits = Arc::new(Semaphore::new(1));
    let work = compose("work", permits.clone(), async |permits, n: u32, _| {
        let _permit = permits.acquire().await?;
        sleep(ms(10)).await;
        Ok(n)
    });
    let consumed = pool(work, from_iter(0..20), 4).then(async |result| {
        let _permit = permits.acquire().await.unwrap();
        result
    });
    assert_eq!(without_hanging(collect(consumed)).await.unwrap().len(), 20);
}

#[tokio::test(start_paused = true)]
async fn one_slow_item_idles_no_worker_until_the_window_is_full() {
    let started = probe("started");
    let naps = from_iter((0..500).map(|n| if n == 0 { 9_999 } else { 9 }));
    let origin = Instant::now();
    collect(pool(started.clone().then(nap()), naps, 8).window(64)).await.unwrap();
    let expected = (0..64).map(|n: u128| n.saturating_sub(1) / 7 * 10).chain([10_000]);
    assert_eq!(started.starts(origin)[..65], Vec::from_iter(expected));
}

#[tokio::test(start_paused = true)]
async fn a_concurrency_of_zero_never_hangs() {
    let none = Vec::<u32>::new();
    assert!(without_hanging(collect(pool(probe("a"), from_iter(none.clone()), none.len()))).await.unwrap().is_empty());
    assert_says(without_hanging(collect(pool(probe("a"), from_iter([1]), 0))).await.unwrap_err(), "concurrency of 0");
}

#[tokio::test(start_paused = true)]
async fn an_unbounded_concurrency_costs_only_the_workers_it_needs() {
    let mut results = pool(probe("a").waits(10), from_iter(0..5), usize::MAX);
    results.next().await.unwrap().unwrap();
    assert!(live_tasks() <= 6);
}

#[tokio::test(start_paused = true)]
async fn a_result_does_not_wait_for_the_sources_next_item() {
    let source = from_stream(streams::iter([1]).chain(streams::pending()));
    assert_eq!(without_hanging(pool(probe("a"), source, 4).next()).await.unwrap().unwrap().value, 2);
}

#[tokio::test(start_paused = true)]
async fn a_draining_pool_takes_no_more_and_finishes_what_it_started() {
    let (items, source) = watched_source(1000);
    let results = collect(pool(probe("a").waits(10), items, 4).drain_on(sleep(ms(25)))).await.unwrap();
    assert_eq!((values(&results), source.pulled()), (Vec::from_iter(1..=12), 12));

    let quiet = from_stream(streams::pending::<u32>());
    assert!(without_hanging(collect(pool(probe("a"), quiet, 4).drain_on(sleep(ms(25))))).await.unwrap().is_empty());
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_deadline_fails_the_items_in_progress_and_reads_no_more() {
    let ((items, source), origin) = (watched_source(1000), Instant::now());
    let items = RunOptions::new().deadline_in(ms(25)).attach(items);
    let (results, failures) = gather(pool(probe("a").waits(10), items, 2)).await;
    assert_eq!((results.len(), source.pulled(), origin.elapsed()), (4, 6, ms(25)));
    assert_eq!(Vec::from_iter(failures.iter().map(Failure::path)), ["a[4]", "a[5]", "source"]);
    assert!(failures.iter().all(|failure| failure.kind() == ErrorKind::Deadline));
}

#[tokio::test]
async fn an_item_keeps_its_position_and_context_through_a_line_of_pools() {
    let first = pool(probe("a").hints(), from_iter(0..3), 2);
    let results = collect(pool(probe("b").hints(), first.skip(1), 2)).await.unwrap();
    assert_eq!(
        (paths(results[1].trace()), codes(results[1].hints())),
        (vec!["a[2]".into(), "b[2]".into()], vec!["a", "b"])
    );
}

/// Blocks until a second thread has called it, and returns how many have.
#[cfg(feature = "tokio")]
fn meeting() -> impl Fn() -> usize + Send + Sync {
    let (threads, arrival) = (Mutex::new(HashSet::new()), Condvar::new());
    move || {
        let mut threads = threads.lock().unwrap();
        threads.insert(std::thread::current().id());
        arrival.notify_all();
        arrival.wait_timeout_while(threads, ms(30_000), |threads| threads.len() < 2).unwrap().0.len()
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn items_that_never_wait_run_on_several_threads() {
    let meet = meeting();
    assert_eq!(values(&collect(pool(node(move |_: u32| meet()), from_iter(0..2), 2)).await.unwrap()), [2, 2]);
}

/// Enough quick items for a pool to keep them on one thread, if the build is fast enough.
#[cfg(feature = "tokio")]
const QUICK: u32 = 20_000;

#[cfg(feature = "tokio")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn items_that_turn_heavy_spread_over_threads() {
    let meet = meeting();
    let work = node(move |n: u32| if n < QUICK { 0 } else { meet() });
    assert_eq!(values(&collect(pool(work, from_iter(0..QUICK + 2), 2).skip(QUICK as usize)).await.unwrap()), [2, 2]);
}

#[cfg(feature = "tokio")]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn quick_items_fill_the_window_of_a_consumer_that_stops() {
    let (tell, mut latest) = tokio::sync::watch::channel(0);
    let work = node(move |n: u32| tell.send_modify(|latest| *latest = n.max(*latest)));
    let mut results = pool(work, from_iter(1..), 4).window(200);
    results.by_ref().take(QUICK as usize).count().await;
    let full = tokio::time::timeout(ms(60_000), latest.wait_for(|&latest| latest >= QUICK + 200));
    assert_eq!(*full.await.unwrap().unwrap(), QUICK + 200);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_endless_pool_of_quick_items_lets_a_timeout_fire() {
    let endless = pool(node(|n: u64| n), from_iter(0..), 4).count();
    assert!(tokio::time::timeout(ms(50), endless).await.is_err());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn order_holds_under_real_contention() {
    for (concurrency, window) in [(1, 1), (2, 2), (8, 3), (8, 128)] {
        let jittery = async_node(async |n: u32| {
            if n.is_multiple_of(3) {
                tokio::task::yield_now().await;
            }
            Ok(n)
        });
        let results = collect(pool(jittery, from_iter(0..3000), concurrency).window(window)).await.unwrap();
        assert_eq!(values(&results), Vec::from_iter(0..3000));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn pooled_workers_share_a_ring() {
    let ring = Ring::new(1000);
    let shared = ring.clone();
    let count = node(move |n: u32| shared.update(n, |window| window.len()));
    let mut seen = values(&collect(pool(count, from_iter(0..500), 8)).await.unwrap());
    seen.sort_unstable();
    assert_eq!((seen, ring.len()), (Vec::from_iter(0..500), 500));
}

#[test]
fn a_ring_keeps_the_latest_values() {
    let ring = Ring::new(2);
    assert!(ring.is_empty());
    assert_eq!([1, 2, 3].map(|n| ring.push(n)), [None, None, Some(1)]);
    assert_eq!((ring.to_vec(), ring.is_full()), (vec![2, 3], true));
    assert_eq!(Ring::new(0).push(1), Some(1));
}
