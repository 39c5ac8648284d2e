//! Live events.

use futures::StreamExt;
use reflow_core::prelude::*;
use reflow_core::{Event, Events, events};
use tokio::time::{Instant, timeout};

use crate::support::*;

fn describe(event: Event) -> String {
    match event {
        Event::Started { path, .. } => format!("started {path}"),
        Event::Finished { path, step } => format!("{} {path}", step.status().as_str()),
        Event::Skipped { path, reason } => format!("skipped {path}: {reason}"),
        Event::Retried { path, attempt, wait, .. } => format!("attempt {attempt} of {path} in {wait:?}"),
        Event::Hint { path, hint } => format!("hint {} from {path}", hint.code()),
        Event::Delta { path, text } => format!("{path} says {text}"),
        Event::Retracted { path } => format!("{path} takes it back"),
        Event::Missed(count) => format!("missed {count}"),
        Event::Ended(error) => format!("ended {}", error.map_or("well", |error| error.kind().as_str())),
        other => panic!("unknown event {other:?}"),
    }
}

async fn heard(events: Events) -> Vec<String> {
    without_hanging(events.map(describe).collect()).await
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_event_comes_in_order() {
    let talk = compose("talk", (), async |(), n: u32, cx| {
        cx.delta("hello");
        cx.hint("tone", "warm");
        Ok(n)
    });
    let flaky = with_retry(probe("flaky").fails(1), Retry::attempts(2).without_jitter());
    let graph = pipeline("p", (flaky, talk, probe("extra").skip_if("not needed", |_, _| true)));
    let (listener, events) = events();
    let _output = RunOptions::new().observe(listener).run(&graph, 0).await.unwrap();
    let expected = [
        "started p",
        "started p/flaky",
        "failed p/flaky",
        "attempt 2 of p/flaky in 100ms",
        "started p/flaky",
        "done p/flaky",
        "started p/talk",
        "p/talk says hello",
        "hint tone from p/talk",
        "done p/talk",
        "started p/extra",
        "skipped p/extra: not needed",
        "done p",
        "ended well",
    ];
    assert_eq!(heard(events).await, expected);
}

#[tokio::test(start_paused = true)]
async fn events_arrive_while_the_run_goes_on() {
    let ((listener, events), origin) = (events(), Instant::now());
    let times = tokio::spawn(events.map(move |_| origin.elapsed().as_millis()).collect::<Vec<_>>());
    RunOptions::new().observe(listener).run(&probe("a").waits(50), 0).await.unwrap();
    assert_eq!(times.await.unwrap(), [0, 50, 50]);
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_run_that_fails_panics_or_times_out_ends_with_one_event_that_has_the_cause() {
    let cases = [(probe("a").fails(1), "broken"), (probe("a").panics(), "boom"), (probe("a").waits(500), "deadline")];
    for (troubled, cause) in cases {
        let (listener, events) = events();
        let _failure = RunOptions::new().observe(listener).deadline_in(ms(50)).run(&troubled, 0).await.unwrap_err();
        let events: Vec<_> = without_hanging(events.collect()).await;
        let [Event::Started { .. }, Event::Finished { .. }, Event::Ended(Some(error))] = &events[..] else {
            panic!("{events:?}");
        };
        assert_says(error, cause);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_run_closes_its_steps_and_ends_as_cancelled() {
    let (listener, events) = events();
    let graph = fork((probe("a").waits(500),));
    timeout(ms(10), RunOptions::new().observe(listener).run(&graph, 0)).await.unwrap_err();
    assert_eq!(heard(events).await[2..], ["cancelled fork/a[0]", "cancelled fork", "ended cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn a_run_dropped_before_its_first_poll_ends_as_cancelled() {
    let (listener, events) = events();
    drop(RunOptions::new().observe(listener).run(&probe("a"), 0));
    assert_eq!(heard(events).await, ["ended cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_listener_is_told_how_many_events_it_missed() {
    let (listener, events) = events();
    RunOptions::new().observe(listener).run(&repeat(node(|n: u32| n), 5000, |_, _| false), 0).await.unwrap();
    let missed = format!("missed {}", 2 * 5001 - Events::CAPACITY);
    assert_eq!(heard(events).await[Events::CAPACITY..], [&missed, "ended well"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_listener_loses_no_text_and_hears_which_is_void() {
    let talk = |name: &'static str| {
        let talk = compose(name, (), async move |(), (), cx| {
            for _ in 0..Events::CAPACITY {
                cx.delta(&cx.attempt().to_string());
                tokio::task::yield_now().await;
            }
            if cx.attempt() == 1 { Err("lost".into()) } else { Ok(()) }
        });
        talk.retry(2)
    };
    let (listener, events) = events();
    RunOptions::new().observe(listener).run(&fork((talk("a"), talk("b"))), ()).await.unwrap();
    let heard = heard(events).await;
    assert!(heard.len() < Events::CAPACITY + 20);
    for path in ["fork/a[0] ", "fork/b[1] "] {
        let said = heard.iter().filter_map(|event| event.strip_prefix(path)).map(|text| text.replace("says ", ""));
        assert_eq!(String::from_iter(said), ["1", "2"].map(|text| text.repeat(Events::CAPACITY)).join("takes it back"));
    }
}

#[tokio::test]
async fn a_run_goes_on_when_its_listener_has_left() {
    let (listener, _) = events();
    assert_eq!(RunOptions::new().observe(listener).run(&probe("a").hints(), 0).await.unwrap().value, 1);
}

#[tokio::test(start_paused = true)]
async fn the_items_of_a_pool_share_one_stream_of_events() {
    let (listener, events) = events();
    let items = RunOptions::new().observe(listener).attach(from_iter([20, 10]));
    let _kept = collect(pool(nap(), items, 2)).await.unwrap();
    let mut heard = heard(events).await;
    heard[..2].sort();
    assert_eq!(heard, ["started nap[0]", "started nap[1]", "done nap[1]", "done nap[0]", "ended well"]);
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_stream_ends_with_the_cause() {
    let (listener, events) = events();
    let items = RunOptions::new().observe(listener).cancel_on(tokio::time::sleep(ms(15))).attach(from_iter([10; 9]));
    gather(pool(nap(), items, 1)).await;
    assert_eq!(heard(events).await.last().unwrap(), "ended cancelled");
}

#[tokio::test(start_paused = true)]
async fn a_pool_inside_a_node_does_not_end_the_events_of_the_run() {
    let numbers = || stream_node("numbers", |n: u32| futures::stream::iter([Ok(n)]), |item, _| item.map(Some));
    let body = compose("body", numbers, async |numbers, n: u32, cx| {
        Ok(collect(pool(nap(), stream(numbers(), cx.envelope(n)), 1)).await?[0].value)
    });
    let (listener, events) = events();
    RunOptions::new().observe(listener).run(&body, 5).await.unwrap();
    assert!(heard(events).await.ends_with(&["done body".into(), "ended well".into()]));
}
