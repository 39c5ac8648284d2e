//! The three phases, envelopes, closure nodes and names.

use std::cell::Cell;
use std::sync::{Arc, Mutex};

use reflow_core::prelude::*;
use reflow_core::{Phase, Status};

use crate::support::*;

/// Logs its phases, and fails in one of them.
#[derive(Default)]
struct Phased {
    log: Mutex<Vec<Phase>>,
    fails_in: Option<Phase>,
}

impl Phased {
    fn pass(&self, phase: Phase) -> Result<()> {
        self.log.lock().unwrap().push(phase);
        if self.fails_in == Some(phase) { Err(Broken(1).into()) } else { Ok(()) }
    }
}

impl Node<u32, u32> for Phased {
    async fn resolve(&self, input: &mut u32, _: &mut Context) -> Result<()> {
        *input += 1;
        self.pass(Phase::Resolve)
    }

    async fn act(&self, input: u32, _: &mut Context) -> Result<u32> {
        self.pass(Phase::Act).map(|()| input * 10)
    }

    async fn settle(&self, outcome: Result<u32>, _: &mut Context) -> Result<Settled<u32>> {
        self.pass(Phase::Settle)?;
        Ok(Settled::Done(outcome? + 3))
    }
}

#[tokio::test]
async fn resolve_act_and_settle_run_in_order() {
    let phased = Phased::default();
    let output = run(&phased, 1).await.unwrap();
    assert_eq!(output.value, 23);
    assert_eq!(*phased.log.lock().unwrap(), [Phase::Resolve, Phase::Act, Phase::Settle]);
    assert_eq!(outline(output.trace()), ["Phased done"]);
}

#[tokio::test]
async fn a_failure_names_the_phase_it_arose_in() {
    for (phase, phases_run) in [(Phase::Resolve, 1), (Phase::Act, 3), (Phase::Settle, 3)] {
        let phased = Phased { fails_in: Some(phase), ..Phased::default() };
        let failure = run(&phased, 1).await.unwrap_err();
        assert_eq!((failure.phase(), failure.path(), failure.attempt()), (phase, "Phased", 1));
        assert_eq!(phased.log.lock().unwrap().len(), phases_run);
    }
}

#[tokio::test]
async fn settle_can_recover_from_the_error_of_act() {
    let recovering = probe("a").fails(1).with_settle(|outcome, _| Ok(Settled::Done(outcome.unwrap_or(7))));
    let output = run(&recovering, 0).await.unwrap();
    assert_eq!(output.value, 7);
    assert_eq!(outline(output.trace()), ["a done"]);
}

#[tokio::test]
async fn a_refusal_without_a_retry_fails_and_quotes_its_hint() {
    let failure = run(&probe("a").refuses(1), 0).await.unwrap_err();
    assert_eq!((failure.kind(), failure.phase()), (ErrorKind::Refused, Phase::Settle));
    assert_eq!(outline(failure.trace()), ["a refused"]);
    assert_says(failure, "call 1");
}

#[tokio::test]
async fn a_hint_has_its_code_message_span_and_node() {
    let lint = compose("lint", (), async |(), (), cx| {
        cx.hint_at("json.comma", "a trailing comma", 4..5);
        cx.hint("json.size", "large");
        Ok(())
    });
    let output = run(&lint, Envelope::new(()).with_hint("origin", "a form")).await.unwrap();
    assert_eq!(codes(output.hints()), ["origin", "json.comma", "json.size"]);
    let found: Vec<_> =
        output.hints_with("json.comma").map(|hint| (hint.message(), hint.span(), hint.node())).collect();
    assert_eq!(found, [("a trailing comma", Some(4..5), "lint")]);
}

#[tokio::test]
async fn a_message_of_any_length_is_whole_among_the_hints_and_in_the_trace() {
    let messages = Vec::from_iter((0..70).flat_map(|length| ["x".repeat(length), "é".repeat(length)]));
    let say = context_node(|(), cx| {
        messages.iter().for_each(|message| cx.hint("said", message));
        Ok(())
    });
    let output = run(&say, ()).await.unwrap();
    assert_eq!(Vec::from_iter(output.hints().map(|hint| hint.message())), messages);
    assert!(output.trace().steps().flat_map(|step| step.hints()).eq(output.hints()));
}

#[tokio::test]
async fn resolve_adjusts_the_input_by_the_hints_of_earlier_nodes() {
    let second = probe("b").with_resolve(|input, cx| {
        *input += 100 * cx.hints_with("a").count() as u32;
        Ok(())
    });
    assert_eq!(run(&probe("a").hints().then(second), 0).await.unwrap().value, 102);
}

#[tokio::test]
async fn a_later_tag_replaces_an_earlier_one() {
    let input = Envelope::new(0).with_tag("tier", "free").with_tag("tenant", "acme");
    let output = run(&probe("a").tags("tier", "gold"), input).await.unwrap();
    assert_eq!(Vec::from_iter(output.tags()), [("tenant", "acme"), ("tier", "gold")]);
    assert_eq!(output.tag("missing"), None);
}

#[tokio::test]
async fn an_output_carries_its_context_into_the_next_run() {
    let step = probe("a").hints();
    let first = run(&step, 0).await.unwrap();
    let second = run(&step, first.map(|n| n * 10)).await.unwrap();
    assert_eq!((second.value, second.hints().count()), (11, 2));
    assert_eq!(paths(second.trace()), ["a", "a#2"]);
}

#[tokio::test]
async fn closures_may_be_plain_fallible_or_async() {
    let offset = 2;
    let graph = pipeline(
        "mixed",
        (
            try_node(|text: &str| Ok(text.parse::<u32>()?)),
            node(|n: u32| n + offset),
            async_node(async |n: u32| Ok(n.to_string())),
        ),
    );
    assert_eq!(run(&graph, "40").await.unwrap().value, "42");
    assert!(run(&graph, "x").await.unwrap_err().error().downcast_ref::<std::num::ParseIntError>().is_some());
}

#[tokio::test]
async fn a_settle_can_compare_the_output_with_the_original_input() {
    let doubled = node(|n: u32| n * 2).with_resolve(|n, _| {
        *n += 1;
        Ok(())
    });
    let gain = doubled.keep_input().with_settle(|input, output, _| Ok(Settled::Done(output? - input)));
    assert_eq!(run(&gain, 10).await.unwrap().value, 12);
}

#[tokio::test]
async fn a_failure_gives_back_the_kept_input() {
    let graph = probe("a").then(probe("b").fails(1)).keep_input();
    let failure = run(&graph, 5).await.unwrap_err();
    assert_eq!((failure.input::<u32>(), failure.input::<String>()), (Some(5), None));
}

#[tokio::test]
async fn references_arcs_and_boxes_are_nodes_with_the_same_name() {
    let inner = probe("a");
    let graph = pipeline("p", (&inner, Arc::new(inner.clone()), inner.clone().boxed()));
    let output = run(&graph, 0).await.unwrap();
    assert_eq!(output.value, 3);
    assert_eq!(paths(output.trace()), ["p", "p/a", "p/a#2", "p/a#3"]);
}

#[test]
fn nodes_get_readable_names_unasked() {
    struct Generic<T>(T);
    impl<T: Send + Sync> Node<(), ()> for Generic<T> {
        async fn act(&self, (): (), _: &mut Context) -> Result<()> {
            Ok(())
        }
    }
    async fn fetch<T>(id: T) -> Result<T> {
        Ok(id)
    }
    fn clean() -> impl Node<u32, u32> {
        node(|n| n)
    }
    assert_eq!(Generic(Vec::<fn(u8) -> Option<u8>>::new()).name(), "Generic");
    assert_eq!(async_node(fetch::<Vec<String>>).name(), "fetch");
    assert_eq!(node(str::len).name(), "len");
    assert_eq!(clean().name(), "clean");
    assert_eq!(clean().named(format!("step {}", 1)).name(), "step 1");
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn adapters_add_no_step_and_take_a_new_name() {
    let wrapped = with_retry(probe("a").timeout(ms(60_000)).keep_input(), 2).boxed().named("b").catch();
    assert_eq!(paths(run(&wrapped, 0).await.unwrap().trace()), ["b"]);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn hooks_keep_the_path_of_the_node_they_wrap() {
    let accept = |outcome: Result<u32>, _: &mut Context| outcome.map(Settled::Done);
    let hooked = [
        probe("a").with_settle(accept).boxed(),
        probe("a").boxed().with_settle(accept).boxed(),
        probe("a").timeout(ms(60_000)).with_settle(accept).boxed(),
        with_retry(probe("a"), 2).with_resolve(|_, _| Ok(())).boxed(),
    ];
    for hooked in hooked {
        let paths = paths(run(&pipeline("p", (hooked, probe("a"))), 0).await.unwrap().trace());
        assert_eq!(paths, ["p", "p/a", "p/a#2"]);
    }
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_settle_around_a_timeout_can_recover_from_it() {
    let patient = probe("a").waits(60_000).timeout(ms(1)).with_settle(|outcome, _| {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::TimedOut);
        Ok(Settled::Done(9))
    });
    assert_eq!(run(&patient, 0).await.unwrap().value, 9);
}

#[tokio::test]
async fn values_need_be_neither_clone_nor_sync() {
    struct Unique(Cell<u32>);
    let bump = || {
        node(|value: Unique| {
            value.0.set(value.0.get() + 1);
            value
        })
    };
    let graph = pipeline("p", (bump(), bump().then(bump()).boxed()));
    let output = tokio::spawn(async move { run(&graph, Unique(Cell::new(0))).await }).await.unwrap();
    assert_eq!(output.unwrap().value.0.get(), 3);

    let cloning = with_retry(fork((node(Cell::into_inner), node(Cell::<u32>::into_inner))).keep_input(), 2);
    let output = tokio::spawn(async move { run(&cloning, Cell::new(4)).await }).await.unwrap();
    assert_eq!(output.unwrap().value, (4, 4));
}

#[tokio::test]
async fn a_panic_in_any_phase_is_a_permanent_failure_that_keeps_the_context() {
    let panicking = [
        (Phase::Resolve, probe("b").with_resolve(|_, _| panic!("boom")).boxed()),
        (Phase::Act, probe("b").panics().boxed()),
        (Phase::Settle, probe("b").with_settle(|_, _| panic!("{}", String::from("boom"))).boxed()),
    ];
    for (phase, panicking) in panicking {
        let failure = run(&pipeline("p", (probe("a").hints(), with_retry(panicking, 3))), 0).await.unwrap_err();
        assert_eq!((failure.kind(), failure.path(), failure.phase()), (ErrorKind::Panicked, "p/b", phase));
        assert_eq!(outline(failure.trace()), ["p failed", "p/a done", "p/b failed"]);
        assert_eq!(codes(failure.hints()), ["a"]);
        assert_says(failure, "boom");
    }
}

#[tokio::test]
async fn a_skipped_step_gives_its_reason_and_does_not_run() {
    let fee = probe("fee");
    let conditional = (&fee).skip_if("ships free", |total, _| *total >= 100);
    let skipped = run(&conditional, 100).await.unwrap();
    let step = skipped.trace().find("fee").unwrap();
    assert_eq!((skipped.value, step.status(), step.skip_reason()), (None, Status::Skipped, Some("ships free")));
    assert_eq!(fee.calls(), 0);
    assert_eq!(run(&conditional, 1).await.unwrap().value, Some(2));
    assert_eq!(run(&conditional.pass_through(), 100).await.unwrap().value, 100);
}

#[tokio::test]
async fn a_condition_sees_hints_and_may_panic_like_a_node() {
    let unless_noted = probe("b").skip_if("noted", |_, cx| cx.hints_with("a").next().is_some());
    assert_eq!(run(&probe("a").hints().then(unless_noted), 0).await.unwrap().value, None);

    let failure = run(&probe("b").skip_if("never", |_, _| panic!("boom")), 0).await.unwrap_err();
    assert_eq!((failure.kind(), failure.path()), (ErrorKind::Panicked, "b"));
}

#[tokio::test]
async fn a_closure_can_read_the_latest_hint_and_leave_its_own() {
    let echo = context_node(|(), cx| {
        let latest = cx.last_hint("note").ok_or("no note")?.message().to_owned();
        cx.hint("note", format!("after {latest}"));
        Ok(())
    });
    let output =
        run(&fork((echo,)), Envelope::new(()).with_hint("note", "one").with_hint("note", "two")).await.unwrap();
    assert_eq!(output.last_hint("note").unwrap().message(), "after two");
}
