//! What `Error` takes in, and what `Failure` tells.

use std::error::Error as StdError;

use anyhow::Context as _;
use reflow_core::Phase;
use reflow_core::prelude::*;

use crate::support::*;

#[tokio::test]
async fn a_failing_third_node_reports_its_cause_place_and_all_context_so_far() {
    let last = probe("d");
    let steps = (probe("a").hints(), probe("b").tags("tier", "gold"), probe("c").hints().fails(1), &last);
    let failure = run(&pipeline("p", steps), 0).await.unwrap_err();
    assert_eq!(failure.error().causes().next().unwrap().downcast_ref(), Some(&Broken(1)));
    assert_eq!((failure.kind(), failure.path(), failure.phase()), (ErrorKind::Failed, "p/c", Phase::Act));
    assert_eq!((codes(failure.hints()), failure.tag("tier")), (vec!["a", "c"], Some("gold")));
    assert_eq!(outline(failure.trace()), ["p failed", "p/a done", "p/b done", "p/c failed"]);
    assert_eq!(Vec::from_iter(failure.trace().steps().map(|step| step.is_cause())), [false, false, false, true]);
    assert_eq!(last.calls(), 0);
}

#[tokio::test]
async fn a_failure_prints_one_line_and_debugs_with_hints_and_trace() {
    let failure = run(&pipeline("p", (probe("a").hints(), probe("b").fails(1))), 0).await.unwrap_err();
    assert_eq!(failure.to_string(), "`p/b` stopped in act: broken on call 1");
    assert_says(format!("{failure:?}"), "a: noted");
    assert_says(format!("{failure:?}"), "└─ b");
}

#[test]
fn question_mark_takes_standard_boxed_anyhow_and_text_errors() {
    fn pass_on<E>(error: E) -> Result<()>
    where
        Error: From<E>,
    {
        Ok(Err(error)?)
    }
    assert_eq!(pass_on(Broken(1)).unwrap_err().downcast_ref(), Some(&Broken(1)));
    let boxed: Box<dyn StdError + Send + Sync> = Box::new(Broken(2));
    assert_eq!(pass_on(boxed).unwrap_err().downcast_ref(), Some(&Broken(2)));
    let wrapped = Err::<(), _>(Broken(3)).context("loading").unwrap_err();
    assert_eq!(pass_on(wrapped).unwrap_err().to_string(), "loading: broken on call 3");
    assert_eq!(pass_on("plain").unwrap_err().to_string(), "plain");
}

#[tokio::test]
async fn a_failure_is_a_standard_error_that_crosses_threads() {
    async fn application() -> anyhow::Result<u32> {
        Ok(run(&probe("a").fails(1), 0).await?.value)
    }
    let error = tokio::spawn(application()).await.unwrap().unwrap_err();
    assert_eq!(error.downcast_ref::<Failure>().unwrap().error().downcast_ref(), Some(&Broken(1)));
}

#[tokio::test(start_paused = true)]
async fn a_failure_passed_on_stays_as_permanent_as_it_was() {
    let permanent = probe("inner").fails_with(ALWAYS, Error::permanent);
    for (inner, calls) in [(permanent, 1), (probe("inner").fails(ALWAYS), 3), (probe("inner").pauses(), 1)] {
        let outer = compose("outer", inner.clone(), async |inner, n: u32, _| Ok(run(inner, n).await?.value));
        assert_says(run(&with_retry(outer, 3), 0).await.unwrap_err(), "inner");
        assert_eq!(inner.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn the_failure_of_a_collected_stream_stays_permanent_too() {
    let inner = probe("inner").fails_with(ALWAYS, Error::permanent);
    let outer = compose("outer", inner.clone(), async |inner, n: u32, _| {
        Ok(collect(pool(inner.clone(), from_iter([n]), 1)).await?.len())
    });
    assert!(run(&with_retry(outer, 3), 0).await.unwrap_err().error().is_permanent());
    assert_eq!(inner.calls(), 1);
}

#[tokio::test]
async fn an_error_that_settle_rewords_is_the_settle_phases() {
    let reworded = probe("a").fails(1).with_settle(|_, _| Err("no good".into()));
    assert_eq!(run(&reworded, 0).await.unwrap_err().to_string(), "`a` stopped in settle: no good");
}

#[tokio::test]
async fn a_refused_error_is_still_the_cause() {
    let failure = run(&probe("a").fails(1).with_settle(|_, _| Ok(Settled::Retry)), 0).await.unwrap_err();
    assert_eq!((failure.kind(), failure.error().downcast_ref()), (ErrorKind::Refused, Some(&Broken(1))));
}

#[tokio::test]
async fn a_node_can_run_on_a_failure_and_its_context() {
    let failure = run(&probe("a").hints().fails(1), 0).await.unwrap_err();
    let report = run(&node(|error: Error| error.to_string()).named("report"), failure.into_envelope()).await.unwrap();
    assert_eq!((&*report.value, codes(report.hints())), ("broken on call 1", vec!["a"]));
    assert_eq!(outline(report.trace()), ["a failed", "report done"]);
}

#[tokio::test]
async fn anyhow_prints_the_cause_of_a_failure_once() {
    let broken = || probe("a").fails(ALWAYS);
    let nested = compose("outer", broken(), async |inner, n: u32, _| Ok(run(inner, n).await?.value));
    let reports = [
        anyhow::Error::from(run(&broken(), 0).await.unwrap_err()),
        anyhow::Error::from(run(&nested, 0).await.unwrap_err()),
        anyhow::Error::from(collect(pool(broken(), from_iter([0]), 1)).await.unwrap_err()),
    ];
    for report in reports {
        assert_eq!(format!("{report:#}").matches("broken on call 1").count(), 1, "{report:#}");
    }
}

#[tokio::test]
async fn the_causes_of_an_error_go_on_through_nested_runs_and_pools() {
    let inner = probe("a").fails_with(ALWAYS, |_| anyhow::Error::from(Broken(9)).context("while paying").into());
    let outer = compose("outer", inner, async |inner, n: u32, _| {
        Ok(collect(pool(inner.clone(), from_iter([n]), 1)).await?.len())
    });
    let failure = run(&outer, 0).await.unwrap_err();
    let causes = Vec::from_iter(failure.error().causes().map(ToString::to_string));
    assert_eq!(causes[1..], ["while paying", "broken on call 9"]);
    assert_eq!(failure.to_string().matches("broken on call 9").count(), 1);
    assert_eq!(Error::paused("later").causes().count(), 0);
}
