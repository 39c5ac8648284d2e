//! Rate and concurrency limits that nodes share.

use std::sync::mpsc;

use futures::{FutureExt, StreamExt};
use reflow_core::Limit;
use reflow_core::prelude::*;
use tokio::time::Instant;

use crate::random::{Way, moved};
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn nodes_that_share_a_rate_take_turns() {
    let (limit, origin) = (Limit::new().rate(10, ms(1000)), Instant::now());
    let (a, b) = (probe("a"), probe("b"));
    let graph = fork((map((&a).limited(limit.clone()), 9), map((&b).limited(limit), 9)));
    run(&graph, vec![0; 3]).await.unwrap();
    assert_eq!([a.starts(origin), b.starts(origin)], [[0, 100, 200], [300, 400, 500]]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_limit_saves_up_no_burst() {
    let call = probe("call");
    let calls = map((&call).limited(Limit::new().rate(10, ms(1000))), 9);
    let origin = Instant::now();
    run(&calls, vec![0]).await.unwrap();
    tokio::time::sleep(ms(5000)).await;
    run(&calls, vec![0; 3]).await.unwrap();
    assert_eq!(call.starts(origin), [0, 5000, 5100, 5200]);
}

#[tokio::test(start_paused = true)]
async fn a_rate_finer_than_the_timer_is_still_reached() {
    let (limit, origin) = (Limit::new().rate(5000, ms(1000)), Instant::now());
    collect(pool(node(|n: u32| n).limited(limit), from_iter(0..5000), 8)).await.unwrap();
    assert!((ms(990)..ms(1010)).contains(&origin.elapsed()), "{:?}", origin.elapsed());
}

#[tokio::test(start_paused = true)]
async fn pools_that_share_a_concurrency_limit_stay_under_it_together() {
    let (limit, call, origin) = (Limit::new().concurrency(3), probe("call").waits(10), Instant::now());
    let pools = [(); 2].map(|()| pool(call.clone().limited(limit.clone()), from_iter(0..15), 8));
    assert_eq!(collect(merge(pools)).await.unwrap().len(), 30);
    assert_eq!((call.running.peak(), origin.elapsed()), (3, ms(100)));
}

#[tokio::test(start_paused = true)]
async fn a_wait_carried_by_one_error_pauses_every_user_of_the_limit() {
    let (limit, other, origin) = (Limit::new(), probe("other"), Instant::now());
    let throttled = probe("throttled").fails_with(1, |error| error.retry_after(ms(2000)));
    run(&throttled.limited(limit.clone()), 0).await.unwrap_err();
    run(&(&other).limited(Limit::new()), 0).await.unwrap();
    run(&(&other).limited(limit), 0).await.unwrap();
    assert_eq!(other.starts(origin), [0, 2000]);
}

#[tokio::test(start_paused = true)]
async fn calls_resume_at_the_rate_after_a_pause() {
    let (limit, origin) = (Limit::new().rate(10, ms(1000)), Instant::now());
    let call = probe("call").fails_with(1, |error| error.retry_after(ms(2000)));
    run(&map(with_retry((&call).limited(limit), 2), 3), vec![0; 3]).await.unwrap();
    assert_eq!(call.starts(origin), [0, 2000, 2100, 2200]);
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_freed_by_a_failure_a_panic_or_a_timeout() {
    let limit = Limit::new().concurrency(1);
    for troubled in [probe("a").fails(1), probe("a").panics(), probe("a").waits(500)] {
        run(&troubled.limited(limit.clone()).timeout(ms(10)), 0).await.unwrap_err();
        without_hanging(run(&probe("next").limited(limit.clone()), 0)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_ends_the_wait_for_a_turn() {
    let (call, origin) = (probe("call").limited(Limit::new().rate(1, ms(60_000))), Instant::now());
    run(&call, 0).await.unwrap();
    let failure = RunOptions::new().deadline_in(ms(50)).run(&call, 0).await.unwrap_err();
    assert_eq!((failure.kind(), failure.path(), origin.elapsed()), (ErrorKind::Deadline, "call", ms(50)));
}

#[tokio::test(start_paused = true)]
async fn a_timeout_inside_the_limit_does_not_count_the_wait_for_a_turn() {
    let call = probe("call").waits(10).timeout(ms(20)).limited(Limit::new().concurrency(1));
    assert_eq!(run(&map(call, 9), vec![0; 9]).await.unwrap().value, [1; 9]);
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_zero_is_refused_clearly() {
    for limit in [Limit::new().concurrency(0), Limit::new().rate(0, ms(1000))] {
        assert_says(without_hanging(run(&probe("a").limited(limit), 0)).await.unwrap_err(), "limit of 0");
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_inside_itself_works_for_as_many_callers_as_it_has_places() {
    for way in [Way::Context, Way::Run, Way::Envelope, Way::Spawned, Way::Pool, Way::Stream] {
        let (limit, call) = (Limit::new().concurrency(4), probe("call").waits(10));
        let inner = || moved(call.clone().limited(limit.clone()).boxed(), way);
        let both = fork_join((inner(), inner()), |(a, b)| a + b);
        let graph = probe("first").waits(1).then(both).limited(limit.clone()).limited(limit);
        assert_eq!(without_hanging(run(&map(graph, 8), vec![0; 8])).await.unwrap().value, [4; 8]);
        assert_eq!(call.running.peak(), 4, "{way:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn blocking_work_holds_its_place_until_it_returns_although_it_timed_out() {
    let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
    let running = Gauge::default();
    let gauge = running.clone();
    let work = blocking_node(move |_: u32| {
        let (_running, (release, released)) = (gauge.enter(), mpsc::channel::<()>());
        started.send(release)?;
        Ok(released.recv().is_ok())
    });
    let one = Limit::new().concurrency(1);
    let mut results = pool(work.timeout(ms(10)).limited(one.clone()), from_iter(0..5), 5).unordered();
    assert!(results.next().now_or_never().is_none());
    for _ in 0..5 {
        let release = starts.recv().await.unwrap();
        tokio::time::advance(ms(11)).await;
        assert_eq!(results.next().await.unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
        assert!(run(&probe("other").limited(one.clone()), 0).now_or_never().is_none());
        drop(release);
    }
    assert_eq!(running.peak(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_a_limit_and_a_retry_read_in_order_and_are_one_step_an_attempt() {
    let (call, origin) = (probe("call").waits(500), Instant::now());
    let policy = Retry::attempts(3).backoff(ms(0), ms(0));
    let graph = (&call).timeout(ms(20)).limited(Limit::new().rate(10, ms(1000))).retry(policy);
    assert_eq!(outline(run(&graph, 0).await.unwrap_err().trace()), ["call timed_out"; 3]);
    assert_eq!(call.starts(origin), [0, 100, 200]);
}
