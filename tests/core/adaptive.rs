//! Limits that tune themselves, keys, weights, and errors that speak of load.

mod capacity;
mod service;

use std::time::Duration;

use reflow_core::blocking_node;
use reflow_core::prelude::*;
use tokio::time::{Instant, sleep};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

/// An adaptive limit whose service has done some work.
async fn warm_limit() -> Limit {
    let limit = Limit::adaptive();
    run(&probe("first").limited(limit.clone()), 0).await.unwrap();
    limit
}

fn busy(times: usize) -> Probe {
    probe("busy").fails_with(times, Error::overloaded)
}

#[tokio::test(start_paused = true)]
async fn overload_uses_up_no_attempt_however_it_reaches_the_retry() {
    for way in 0..5 {
        let (limit, call) = (warm_limit().await, busy(4));
        let refuse = |outcome: Result<u32>, _: &mut Context| Ok(outcome.map_or(Settled::Retry, Settled::Done));
        let nested = compose("nested", call.clone().limited(limit.clone()), async |call, n: u32, _| {
            Ok(run(call, n).await?.value)
        });
        let attempt = match way {
            0 => call.clone().limited(limit).boxed(),
            1 => call.clone().with_settle(refuse).limited(limit).boxed(),
            2 => call.clone().limited(limit).with_settle(refuse).boxed(),
            3 => node(|n: u32| n).then(call.clone().timeout(SECOND).limited(limit)).boxed(),
            _ => nested.boxed(),
        };
        assert_eq!((run(&attempt.retry(1), 0).await.unwrap().value, call.calls()), (1, 5), "way {way}");
    }
}

#[tokio::test(start_paused = true)]
async fn other_errors_and_other_limits_use_up_attempts() {
    let cases = [
        (probe("broken").fails(ALWAYS), warm_limit().await),
        (probe("slow").waits(5000), warm_limit().await),
        (busy(ALWAYS), Limit::new().concurrency(1)),
        (busy(ALWAYS), Limit::adaptive()),
    ];
    for (call, limit) in cases {
        let failure = run(&(&call).timeout(SECOND).limited(limit).retry(3), 0).await.unwrap_err();
        assert_eq!((call.calls(), failure.attempt()), (3, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_dies_ends_in_failure_for_every_item() {
    let (call, origin) = (busy(ALWAYS).limited(warm_limit().await).retry(3), Instant::now());
    let items: Vec<_> = without_hanging(futures::StreamExt::collect(pool(call, from_iter(0..200), 16))).await;
    assert!(items.len() == 200 && items.iter().all(|item| item.as_ref().is_err_and(|lost| lost.error().is_overload())));
    assert!((90 * SECOND..300 * SECOND).contains(&origin.elapsed()), "{:?}", origin.elapsed());
}

#[tokio::test(start_paused = true)]
async fn an_item_that_is_always_turned_away_ends_while_others_go_on() {
    let (limit, poison) = (warm_limit().await, busy(ALWAYS));
    let (doomed, healthy) = ((&poison).limited(limit.clone()).retry(2), probe("healthy").waits(500).limited(limit));
    let others = async {
        loop {
            run(&healthy, 0).await.unwrap();
        }
    };
    tokio::select! {
        outcome = without_hanging(run(&doomed, 0)) => assert_eq!(outcome.unwrap_err().attempt(), 52),
        () = others => {}
    }
}

#[tokio::test(start_paused = true)]
async fn quick_errors_do_not_raise_the_limit() {
    let (limit, call, origin) = (Limit::adaptive(), probe("call").fails(ALWAYS), Instant::now());
    run(&map((&call).limited(limit).catch(), 64), vec![0; 101]).await.unwrap();
    assert_eq!(origin.elapsed(), 10 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn calls_that_the_limit_does_not_hold_back_do_not_raise_it() {
    let (limit, call) = (Limit::adaptive(), probe("call").waits(1000));
    run(&map((&call).limited(limit.clone()), 1), vec![0; 200]).await.unwrap();
    run(&map((&call).limited(limit), 99).timeout(ms(999)), vec![0; 99]).await.unwrap_err();
    assert_eq!(call.running.peak(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_rate_and_a_concurrency_are_ceilings_for_an_adaptive_limit() {
    let (call, origin) = (probe("call").waits(10), Instant::now());
    run(&map((&call).limited(Limit::adaptive().rate(20, SECOND)), 64), vec![0; 200]).await.unwrap();
    assert!((ms(9950)..ms(10_500)).contains(&origin.elapsed()), "{:?}", origin.elapsed());
    let call = probe("call").waits(1000);
    run(&map((&call).limited(Limit::adaptive().concurrency(7)), 64), vec![0; 200]).await.unwrap();
    assert_eq!(call.running.peak(), 7);
}

#[tokio::test(start_paused = true)]
async fn an_adaptive_limit_works_inside_itself() {
    for limit in [Limit::adaptive(), Limit::adaptive().concurrency(2)] {
        let inner = busy(5).waits(2000).limited(limit.clone()).retry(9);
        let outer = map(inner, 3).limited(limit);
        let outputs = without_hanging(run(&map(outer, 20), vec![vec![0; 3]; 20])).await.unwrap();
        assert_eq!(outputs.value, vec![vec![1; 3]; 20]);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_dropped_or_panic_leave_their_room() {
    let limit = Limit::adaptive();
    for troubled in [probe("a").panics(), probe("a").waits(9000)] {
        let calls = map(troubled.limited(limit.clone()).timeout(SECOND).catch(), 9);
        assert!(run(&calls, vec![0; 9]).await.unwrap().value.iter().all(Result::is_err));
    }
    let call = probe("call").waits(1000);
    run(&map((&call).limited(limit), 8), vec![0; 8]).await.unwrap();
    assert_eq!(call.running.peak(), 8);
}

#[tokio::test(start_paused = true)]
async fn blocking_work_keeps_its_room_until_it_returns() {
    let (limit, lock) = (Limit::adaptive(), std::sync::Arc::new(tokio::sync::RwLock::new(())));
    let (held, (started, mut starts)) = (lock.clone().write_owned().await, tokio::sync::mpsc::unbounded_channel());
    let stuck = blocking_node(move |()| {
        started.send(())?;
        drop(lock.blocking_read());
        Ok(())
    });
    let (stuck, next) = (stuck.limited(limit.clone()), probe("next").limited(limit));
    // Blocking work stops a paused clock from moving by itself.
    for _ in 0..8 {
        tokio::select! {
            _ = run(&stuck, ()) => unreachable!(),
            _ = starts.recv() => tokio::time::advance(SECOND).await,
        }
    }
    let mut next = std::pin::pin!(run(&next, 0));
    assert!(futures::FutureExt::now_or_never(&mut next).is_none());
    drop(held);
    next.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_rate_slots_and_pause() {
    let (limit, call, origin) = (Limit::new().rate(10, SECOND).concurrency(1), probe("call").waits(50), Instant::now());
    let throttled = probe("throttled").fails_with(1, |error| error.retry_after(2 * SECOND));
    run(&throttled.limited(limit.for_key(3)), 0).await.unwrap_err();
    run(&map((&call).limited_by(|key, _| limit.for_key(key)), 9), vec![1, 1, 3, 2, 2, 1]).await.unwrap();
    assert_eq!((call.starts(origin), call.running.peak()), (vec![0, 0, 100, 100, 200, 2000], 2));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_forgets_only_those_at_rest() {
    let (limit, call, origin) = (Limit::adaptive().concurrency(1), probe("call"), Instant::now());
    let throttled = probe("throttled").fails_with(1, |error| error.retry_after(9 * SECOND));
    run(&throttled.limited(limit.for_key("paused")), 0).await.unwrap_err();
    limit.for_key("slow").set_rate(1, 5 * SECOND);
    let running = tokio::spawn({
        let limit = limit.clone();
        async move { run(&probe("long").waits(3000).limited_by(|_, _| limit.for_key("running")), 0).await.is_ok() }
    });
    until_idle().await;
    (0..20_000).for_each(|key| drop(limit.for_key(key)));
    for key in ["running", "slow", "slow", "paused"] {
        run(&(&call).limited(limit.for_key(key)), 0).await.unwrap();
    }
    assert_eq!((call.starts(origin), running.await.unwrap()), (vec![3000, 3000, 8000, 9000], true));
}

#[tokio::test(start_paused = true)]
async fn a_call_counts_by_its_weight() {
    let (tokens, call, origin) = (Limit::new().rate(60_000, 60 * SECOND), probe("call"), Instant::now());
    let weighed = (&call).limited_by(|&weight, _| tokens.weight(weight.into()));
    run(&map(weighed, 9), vec![500, 0, 120_000, 100, 1]).await.unwrap();
    assert_eq!(call.starts(origin), [0, 500, 500, 120_500, 120_600]);
    run(&(&call).limited(tokens.weight(u64::MAX)), 0).await.unwrap();
    assert_eq!(run(&call.limited(tokens).timeout(SECOND), 0).await.unwrap_err().kind(), ErrorKind::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn a_new_rate_holds_at_once_for_waiting_calls_and_for_keys() {
    for is_keyed in [false, true] {
        let (limit, call, origin) = (Limit::new().rate(1, 60 * SECOND), probe("call"), Instant::now());
        let calls = map((&call).limited(if is_keyed { limit.for_key("a") } else { limit.clone() }), 9);
        let changes = async {
            sleep(SECOND).await;
            limit.set_rate(10, SECOND);
            sleep(ms(150)).await;
            limit.set_rate(1, SECOND);
        };
        tokio::join!(run(&calls, vec![0; 5]), changes).0.unwrap();
        assert_eq!(call.starts(origin), [0, 1000, 1100, 2100, 3100]);
        limit.set_rate(0, SECOND);
        assert_says(run(&calls, vec![0]).await.unwrap_err(), "limit of 0");
    }
}

#[test]
fn an_http_status_becomes_the_right_kind_of_error() {
    let standing = |status, header| {
        let error = Error::http(status, header, Broken(1));
        assert!(error.downcast_ref::<Broken>().is_some());
        (error.is_permanent(), error.is_overload(), error.wait())
    };
    for status in [429, 503, 529] {
        assert_eq!([None, Some("1")].map(|h| standing(status, h)), [(false, true, None), (false, true, Some(SECOND))]);
    }
    for status in [408, 425, 500, 502, 504, 599] {
        assert_eq!(standing(status, Some("1")), (false, false, Some(SECOND)));
    }
    for status in [0, 200, 301, 400, 401, 404, 422, 501, 505, u16::MAX] {
        assert_eq!(standing(status, Some("1")), (true, false, None));
    }
    assert_eq!([None, Some("1")].map(|h| standing(403, h)), [(true, false, None), (false, true, Some(SECOND))]);
}

#[test]
fn retry_after_is_read_as_seconds_or_as_a_date() {
    let (wait, year) = (|header: &str| Error::http(429, Some(header), "").wait(), 365 * 86_400 * SECOND);
    assert_eq!([" 120 ", "0", "1.5"].map(wait), [120_000, 0, 1500].map(|millis| Some(ms(millis))));
    for past in ["Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT", "Sun Nov  6 08:49:37 1994"] {
        assert_eq!(wait(past), Some(Duration::ZERO));
    }
    assert_eq!(["Fri, 31 Dec 9999 23:59:59 GMT", &"9".repeat(400)].map(wait), [Some(year); 2]);
    assert_eq!(["", "-1", "NaN", "inf", "1.2.3", "soon", "１"].map(wait), [None; 7]);
}

#[tokio::test]
async fn overload_survives_a_failure_a_refusal_and_storage() {
    let failure = run(&busy(1).with_settle(|_, _| Ok(Settled::Retry)), 0).await.unwrap_err();
    let stored = serde_json::to_string(&Error::from(failure)).unwrap();
    assert!(serde_json::from_str::<Error>(&stored).unwrap().is_overload());
    assert!(!serde_json::to_string(&Error::from("broken")).unwrap().contains("overload"));
}
