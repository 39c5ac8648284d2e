//! The serial forms. The files in `fixtures/` are never changed: every release must open them whole.

use std::time::{Duration, UNIX_EPOCH};

use reflow_core::prelude::*;
use reflow_core::{Attribute, Phase, Step, StepKind, Trace, Usage};
use serde_json::{from_str, from_value, json, to_value};

use crate::support::*;

const ENVELOPE_V1: &str = include_str!("fixtures/envelope-v1.json");

fn assert_is_the_stored_trace(trace: &Trace) {
    let expected = [
        "order failed",
        "order/draft refused",
        "order/draft done",
        "order/draft/model done",
        "order/ship[0] skipped",
        "order/ship[1] timed_out",
        "order/ship[2] cancelled",
        "order/approve paused",
        "order/draft#2 failed",
    ];
    assert_eq!(outline(trace), expected);
    assert_eq!((trace.omitted(), trace.usage()), (3, Usage { input_tokens: 130, output_tokens: 45 }));

    let [order, refused, redone, model, skipped, .., failed] = Vec::from_iter(trace.steps())[..] else { panic!() };
    assert_eq!(order.start(), Some(UNIX_EPOCH + Duration::from_nanos(1_798_884_000_000_000_001)));
    assert_eq!((order.duration(), order.is_cause(), failed.is_cause()), (ms(9), false, true));
    assert_eq!((refused.refused_output(), refused.hints()[0].span(), redone.attempt()), (true, Some(4..9), 2));
    assert_eq!((model.kind(), skipped.skip_reason()), (StepKind::Tool, Some("in stock nearby")));
    let attributes = Vec::from_iter(model.attributes().iter().map(|(_, value)| value.clone()));
    assert_eq!(attributes, ["small".into(), Attribute::Int(-3), Attribute::Float(1.0), Attribute::Bool(true)]);

    let kinds = Vec::from_iter(trace.steps().filter_map(Step::error).map(|error| error.kind().as_str()));
    assert_eq!(kinds, ["failed", "refused", "timed_out", "paused", "failed"]);
    let error = failed.error().unwrap();
    assert_eq!((&*error.to_string(), error.is_permanent(), error.wait()), ("status 429", true, Some(ms(2500))));
    assert_eq!((error.path(), error.phase()), (Some("order/draft#2"), Some(Phase::Act)));
}

#[test]
fn a_version_1_envelope_opens_whole_and_survives_being_stored_again() {
    let opened: Envelope<String> = from_str(ENVELOPE_V1).unwrap();
    let reopened = from_str(&serde_json::to_string(&opened).unwrap()).unwrap();
    for envelope in [opened, reopened] {
        assert_eq!((&*envelope.value, envelope.tag("tenant")), ("order 7", Some("acme")));
        let hints = Vec::from_iter(envelope.hints().map(|hint| (hint.code(), hint.message(), hint.node())));
        assert_eq!(hints, [("draft.vague", "name the product", "draft")]);
        assert_eq!(envelope.position(), Some(7));
        assert_is_the_stored_trace(envelope.trace());
    }
}

/// If this fails, raise the version and add a fixture for it.
#[test]
fn what_is_written_as_version_1_has_the_form_of_the_fixture() {
    let opened: Envelope<String> = from_str(ENVELOPE_V1).unwrap();
    assert_eq!(to_value(opened).unwrap(), from_str::<serde_json::Value>(ENVELOPE_V1).unwrap());
}

#[tokio::test(start_paused = true)]
async fn the_trace_of_a_run_is_versioned_and_reads_back_the_same() {
    let noting = compose("noting", (), async |(), n: u32, cx| {
        cx.attribute("ratio", f64::NAN);
        cx.attribute("large", u64::MAX);
        Ok(n)
    });
    let branches = (with_retry(probe("a").refuses(1), 2), noting, probe("b").waits(9), probe("c").fails(1));
    let failure = run(&fork(branches), 0).await.unwrap_err();
    let stored = to_value(failure.trace()).unwrap();
    let opened: Trace = from_value(stored.clone()).unwrap();
    assert_eq!((&stored["version"], opened.to_string()), (&json!(1), failure.trace().to_string()));
    assert_eq!(to_value(&opened).unwrap(), stored);
}

#[tokio::test]
async fn a_stored_item_runs_on_with_all_its_context() {
    let listed = Envelope::new([0, 0]).with_hint("listed", "").with_tag("tenant", "acme");
    let item = collect(pool(probe("a").hints(), listed.into_items(), 1)).await.unwrap().remove(1);
    let opened: Envelope<u32> = from_value(to_value(item).unwrap()).unwrap();
    let output = run(&probe("b"), opened).await.unwrap();
    assert_eq!((output.value, codes(output.hints()), output.tag("tenant")), (2, vec!["listed", "a"], Some("acme")));
    assert_eq!(paths(output.trace()), ["a[1]", "b[1]"]);
}

#[test]
fn a_trace_from_a_later_format_or_with_a_broken_tree_is_refused_with_the_cause() {
    assert_says(from_str::<Trace>(r#"{"version": 99, "steps": [{"new": 1}]}"#).unwrap_err(), "version 99");
    let mut broken = from_str::<serde_json::Value>(ENVELOPE_V1).unwrap()["trace"].take();
    broken["steps"][1]["depth"] = json!(5);
    assert_says(from_value::<Trace>(broken).unwrap_err(), "no parent");
}

#[tokio::test]
async fn a_hook_around_an_adapter_keeps_its_paths_when_stored() {
    let hooked = with_retry(probe("a").refuses(1), 2).with_settle(|outcome, _| outcome.map(Settled::Done));
    let output = run(&hooked, 0).await.unwrap();
    let opened: Trace = from_value(to_value(output.trace()).unwrap()).unwrap();
    assert_eq!(outline(&opened), ["a refused", "a done"]);
}

fn line_of(levels: usize) -> serde_json::Value {
    let step = |depth| json!({ "name": "a", "kind": "node", "depth": depth, "status": "done", "start_unix_nanos": 0, "duration_nanos": 0 });
    json!({ "version": 1, "steps": Vec::from_iter((0..levels).map(step)) })
}

#[test]
fn a_stored_trace_past_the_stated_depth_is_refused() {
    assert_eq!(from_value::<Trace>(line_of(1024)).unwrap().len(), 1024);
    for levels in [1025, 8000] {
        assert_says(from_value::<Trace>(line_of(levels)).unwrap_err(), "at most 1024 levels");
        assert_says(from_value::<Envelope<u32>>(json!({ "value": 0, "trace": line_of(levels) })).unwrap_err(), "1024");
    }
}

#[tokio::test]
async fn a_replay_past_that_depth_is_counted_so_that_its_trace_still_opens() {
    let deep: Envelope<u32> = from_value(json!({ "value": 0, "trace": line_of(1024) })).unwrap();
    let replay = context_node(|(deep,): (Envelope<u32>,), cx| Ok(cx.replay(deep)));
    let output = run(&pipeline("p", (replay,)), (deep,)).await.unwrap();
    let trace: Trace = from_value(to_value(output.trace()).unwrap()).unwrap();
    assert_eq!((trace.len(), trace.omitted()), (1024, 2));
}
