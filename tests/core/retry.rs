//! `with_retry`, its policy, and `fallback`.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures::future::join_all;
use reflow_core::prelude::*;
use reflow_core::{Step, Trace};
use tokio::time::{Instant, sleep};

use crate::support::*;

fn attempts(trace: &Trace) -> Vec<u32> {
    trace.steps().map(Step::attempt).collect()
}

fn exact(attempts: u32) -> Retry {
    Retry::attempts(attempts).backoff(ms(100), ms(500)).without_jitter()
}

#[tokio::test(start_paused = true)]
async fn giving_up_reports_the_last_cause_and_keeps_every_attempt() {
    let failure = run(&with_retry(probe("a").fails(ALWAYS), 3), 0).await.unwrap_err();
    assert_eq!((failure.error().downcast_ref(), failure.attempt()), (Some(&Broken(3)), 3));
    assert_eq!(outline(failure.trace()), ["a failed"; 3]);
    assert_eq!(attempts(failure.trace()), [1, 2, 3]);
    assert_says(failure, "attempt 3");
}

#[tokio::test(start_paused = true)]
async fn chains_forks_dags_and_closures_are_retried_on_the_original_input() {
    let flaky = || probe("flaky").fails(2);
    let calls = AtomicUsize::new(0);
    let composites = [
        probe("a").then(flaky()).boxed(),
        fork_join((probe("a"), flaky()), |(a, b)| a + b).boxed(),
        dag("d", |steps, input| {
            let a = steps.add(probe("a"), input);
            steps.add(flaky(), a)
        })
        .boxed(),
        try_node(move |n: u32| if calls.fetch_add(1, SeqCst) < 2 { Err("not yet".into()) } else { Ok(n + 2) }).boxed(),
    ];
    for composite in composites {
        assert_eq!(run(&with_retry(composite, 3), 0).await.unwrap().value, 2);
    }
}

#[tokio::test]
async fn a_repeated_steps_hint_appears_once_and_both_refusals_reach_attempt_three() {
    let (first, second) = (probe("first").hints(), probe("second").refuses(2));
    let output = run(&with_retry(pipeline("p", (&first, &second)), 3), 0).await.unwrap();
    assert_eq!(second.saw(), ["first", "refused first", "refused refused first"]);
    assert_eq!(codes(output.hints()), ["refused", "refused", "first"]);
    assert_eq!(Vec::from_iter(output.hints_with("refused").map(|hint| hint.message())), ["call 1", "call 2"]);
}

#[tokio::test]
async fn the_hints_of_a_branch_that_refused_reach_the_next_attempt() {
    let (calm, picky) = (probe("calm").hints(), probe("picky").refuses(2));
    let output = run(&with_retry(fork((&calm, &picky)), 3), 0).await.unwrap();
    assert_eq!(picky.saw(), ["", "refused", "refused refused"]);
    assert_eq!(codes(output.hints()), ["refused", "refused", "calm"]);
}

#[tokio::test]
async fn what_a_body_leaves_before_its_inner_step_refuses_appears_once() {
    let body = compose("body", probe("inner").refuses(2), async |inner, n: u32, cx| {
        cx.hint("preface", "left on every attempt");
        cx.run(inner, n).await
    });
    assert_eq!(codes(run(&with_retry(body, 3), 0).await.unwrap().hints()), ["refused", "refused", "preface"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_attempt_leaves_its_hints_and_takes_back_its_tags() {
    let flaky = compose("flaky", (), async |(), (), cx| {
        if cx.attempt() == 1 {
            cx.set_tag("route", "dead end");
            cx.hint("route.closed", "go round");
            return Err("closed".into());
        }
        Ok((cx.tag("route").map(String::from), cx.hints().count()))
    });
    let output = run(&with_retry(flaky, 2), Envelope::new(()).with_tag("route", "main")).await.unwrap();
    assert_eq!(output.value, (Some("main".into()), 1));
}

#[tokio::test(start_paused = true)]
async fn nested_retries_multiply() {
    let broken = probe("a").fails(ALWAYS);
    let failure = run(&with_retry(with_retry(&broken, 5), 2), 0).await.unwrap_err();
    assert_eq!((broken.calls(), failure.trace().len()), (10, 10));
}

#[tokio::test(start_paused = true)]
async fn concurrent_retries_from_clones_of_one_envelope_see_only_their_own_hints() {
    let echo = compose("echo", (), async |(), id: u32, cx| {
        sleep(ms(u64::from(id % 7))).await;
        if cx.attempt() < 3 {
            cx.hint("own", id.to_string());
            return Err("again".into());
        }
        Ok(Vec::from_iter(cx.hints().map(|hint| hint.message().to_string())))
    });
    let (echo, shared) = (with_retry(echo, 3), Envelope::new(()).with_hint("shared", "base"));
    let outputs = join_all((0..200).map(|id| run(&echo, shared.clone().map(|()| id)))).await;
    for (id, output) in outputs.into_iter().enumerate() {
        assert_eq!(output.unwrap().value, ["base".into(), id.to_string(), id.to_string()]);
    }
    assert_eq!(shared.hints().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn attempts_are_counted_per_item() {
    let fails_once = compose("once", (), async |(), n: u32, cx| {
        sleep(ms(10)).await;
        if cx.attempt() == 1 { Err("first try".into()) } else { Ok(n) }
    });
    let outputs = collect(pool(with_retry(fails_once, 2), from_iter([0, 1]), 2)).await.unwrap();
    assert_eq!(Vec::from_iter(outputs.iter().map(|output| attempts(output.trace()))), [[1, 2], [1, 2]]);
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn client_errors_get_one_call_and_passing_troubles_a_backoff() {
    type Answer = fn(Error) -> Error;
    let answers: [(Answer, &[u128]); 5] = [
        (|_| Error::permanent("401"), &[0]),
        (|_| Error::permanent("404"), &[0]),
        (|_| Error::from("429").retry_after(ms(2000)), &[0, 2000, 4000]),
        (|_| "503".into(), &[0, 100, 300]),
        (|_| io::Error::from(io::ErrorKind::ConnectionReset).into(), &[0, 100, 300]),
    ];
    for (answer, starts) in answers {
        let (service, origin) = (probe("service").fails_with(ALWAYS, answer), Instant::now());
        run(&with_retry(&service, exact(3)), 0).await.unwrap_err();
        assert_eq!(service.starts(origin), starts);
        assert_eq!(origin.elapsed().as_millis(), starts[starts.len() - 1], "no wait follows the last attempt");
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn backoff_doubles_up_to_its_cap() {
    let (broken, origin) = (probe("a").fails(ALWAYS), Instant::now());
    run(&with_retry(&broken, exact(6)), 0).await.unwrap_err();
    assert_eq!(broken.starts(origin), [0, 100, 300, 700, 1200, 1700]);
}

#[test]
fn a_factor_sets_how_fast_the_backoff_grows() {
    let waits = |factor| [1, 2, 3].map(|nth| exact(4).factor(factor).wait(&"busy".into(), nth));
    assert_eq!(waits(1.5), [ms(100), ms(150), ms(225)]);
    assert_eq!(waits(f64::NAN), [ms(100); 3]);
    assert_eq!(waits(f64::INFINITY), [ms(100), ms(500), ms(500)]);
}

#[test]
fn jitter_spreads_waits_but_never_below_a_carried_one() {
    let policy = Retry::attempts(5).backoff(ms(1000), ms(60_000));
    let waits = Vec::from_iter((0..200).map(|_| policy.wait(&"busy".into(), 1)));
    assert!(waits.iter().all(|wait| (ms(500)..=ms(1000)).contains(wait)), "{waits:?}");
    assert!(waits.iter().any(|&wait| wait < ms(700)) && waits.iter().any(|&wait| wait > ms(800)));
    let carried = Error::from("busy").retry_after(ms(900));
    assert!((0..200).all(|_| policy.wait(&carried, 1) >= ms(900)));
    assert!(policy.wait(&"busy".into(), u32::MAX) <= ms(60_000));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_retried_at_once_even_from_deep_inside() {
    let (picky, origin) = (probe("a").refuses(2), Instant::now());
    run(&with_retry(pipeline("p", (fork((&picky,)),)), 3), 0).await.unwrap();
    assert_eq!(picky.starts(origin), [0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_can_declare_errors_permanent() {
    let broken = probe("a").fails(ALWAYS);
    let policy = exact(9).permanent_if(|error| error.downcast_ref() == Some(&Broken(2)));
    let failure = run(&with_retry(&broken, policy), 0).await.unwrap_err();
    assert_eq!((broken.calls(), failure.error().is_permanent(), failure.path()), (2, true, "a"));
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_deadline_between_attempts_says_deadline_and_carries_the_last_cause() {
    let (retrying, origin) = (with_retry(probe("a").fails(ALWAYS), exact(9)), Instant::now());
    let failure = RunOptions::new().deadline_in(ms(250)).run(&pipeline("p", (retrying,)), 0).await.unwrap_err();
    assert_eq!((failure.kind(), failure.path(), origin.elapsed()), (ErrorKind::Deadline, "p/a", ms(250)));
    assert_eq!(failure.error().downcast_ref(), Some(&Broken(2)));
    assert_says(&failure, "deadline");
    assert_says(&failure, "broken on call 2");
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_deadline_between_attempts_of_a_mapped_node_carries_the_last_cause_too() {
    let each = map(with_retry(probe("a").fails(ALWAYS), exact(9)), 1);
    let failure = RunOptions::new().deadline_in(ms(250)).run(&each, vec![0]).await.unwrap_err();
    assert_eq!((failure.kind(), failure.error().downcast_ref()), (ErrorKind::Deadline, Some(&Broken(2))));
}

#[tokio::test]
async fn zero_attempts_are_refused_clearly() {
    let never = probe("a");
    assert_says(run(&with_retry(&never, 0), 0).await.unwrap_err(), "at least one attempt");
    assert_eq!(never.calls(), 0);
}

#[tokio::test]
async fn a_fallback_gets_the_same_input_and_the_hints_of_what_failed() {
    let spare = probe("spare");
    let first = probe("a").hints().then(probe("b").hints().fails_with(1, Error::permanent));
    let graph = first.or(&spare);
    let output = run(&graph, 0).await.unwrap();
    assert_eq!((output.value, spare.saw()), (1, vec!["b".to_string()]));
    assert_eq!(run(&graph, 0).await.unwrap().value, 2);
    assert_eq!(spare.calls(), 1);
}

#[tokio::test]
async fn when_both_sides_of_a_fallback_fail_the_trace_has_both() {
    let failure = run(&fallback(probe("a").fails(1), probe("b").fails(1)), 0).await.unwrap_err();
    assert_eq!(failure.path(), "fallback/b");
    assert_eq!(outline(failure.trace()), ["fallback failed", "fallback/a failed", "fallback/b failed"]);
}

#[tokio::test]
async fn tags_from_branches_and_inner_retries_are_taken_back_with_the_attempt_around_them() {
    let inner = with_retry(probe("a").tags("tier", "gold").refuses(1), 2);
    let doomed = inner.then(fork_join((probe("b").tags("new", "x"),), |(n,)| n)).then(probe("c").fails(1));
    let output = run(&doomed.or(probe("spare").tags("by", "spare")), Envelope::new(0).with_tag("tier", "free")).await;
    assert_eq!(Vec::from_iter(output.unwrap().tags()), [("by", "spare"), ("tier", "free")]);
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn an_error_that_settle_refuses_backs_off_as_any_error_does() {
    let policy = || Retry::attempts(4).without_jitter();
    let refuse = |outcome: Result<u32>, _: &mut Context| Ok(outcome.map_or(Settled::Retry, Settled::Done));
    let (busy, origin) = (probe("a").fails(ALWAYS), Instant::now());
    let failure = run(&(&busy).with_settle(refuse).retry(policy()), 0).await.unwrap_err();
    assert_eq!(busy.starts(origin), [0, 100, 300, 700]);
    assert_eq!(failure.error().downcast_ref(), Some(&Broken(4)));

    let (throttled, origin) = (probe("a").fails_with(1, |error| error.retry_after(ms(900))), Instant::now());
    run(&pipeline("p", (&throttled,)).with_settle(refuse).then(probe("b")).retry(policy()), 0).await.unwrap();
    assert_eq!(throttled.starts(origin), [0, 900]);
}

#[tokio::test]
async fn a_refusal_says_so_if_no_retry_surrounds_its_settle() {
    const WORDS: &str = "no retry surrounds this settle";
    let (work, refuse) = (probe("a"), |_: Result<u32>, _: &mut Context| Ok(Settled::Retry));
    let outside = with_retry(work.clone(), 3).with_settle(refuse).boxed();
    assert_says(run(&outside, 0).await.unwrap_err(), WORDS);
    assert_says(collect(pool(outside.clone(), from_iter([0]), 1)).await.unwrap_err(), WORDS);
    assert_eq!(work.calls(), 2);
    assert!(!run(&pipeline("p", (outside,)).retry(2), 0).await.unwrap_err().to_string().contains(WORDS));
}

#[tokio::test]
async fn the_attempts_of_nested_retries_at_one_step_count_on() {
    let failure = run(&probe("a").refuses(ALWAYS).retry(2).wrap(Forward).retry(2), 0).await.unwrap_err();
    assert_eq!((Vec::from_iter(failure.trace().steps().map(Step::attempt)), failure.attempt()), (vec![1, 2, 3, 4], 2));
}
