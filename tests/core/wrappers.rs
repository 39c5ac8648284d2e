//! Wrappers, ours and a user's, alone and around chains.

use std::sync::Arc;

use reflow_core::prelude::*;
use reflow_core::{Shape, StepKind};

use crate::random::*;
use crate::support::*;

fn refuse_once(outcome: Result<u32>, cx: &mut Context) -> Result<Settled<u32>> {
    if cx.attempt() == 1 { Ok(Settled::Retry) } else { outcome.map(Settled::Done) }
}

#[tokio::test]
async fn a_hint_from_act_reaches_the_next_attempt_through_any_wrapper_under_the_settle() {
    let bare = story(run(&probe("a").hints().with_settle(refuse_once).retry(2), 0).await);
    for which in 0..=NEUTRAL {
        let work = probe("a").hints();
        let output = run(&neutral(which, work.clone().boxed()).with_settle(refuse_once).retry(2), 0).await.unwrap();
        assert_eq!(work.saw(), ["", "a"]);
        assert_eq!(outline(output.trace()), ["a refused", "a done"]);
        assert_same(&story(Ok(output)), &bare);
    }
}

#[tokio::test]
async fn a_chain_in_a_chain_is_flat_through_any_neutral_wrapper() {
    let link = || probe("a").then(probe("b"));
    for which in 0..=NEUTRAL {
        let graph = neutral(which, link().boxed()).then(probe("c")).then(neutral(which, link().boxed()));
        let output = run(&graph, 0).await.unwrap();
        assert_eq!(paths(output.trace()), ["chain", "chain/a", "chain/b", "chain/c", "chain/a#2", "chain/b#2"]);
        assert_eq!(graph.shape().parts.len(), 5);
    }
    assert_eq!(run(&(&link()).then(Arc::new(link())), 0).await.unwrap().trace().len(), 5);
}

/// Answers without its node, and shows that as a skip.
struct Cached;

impl Wrapper<u32, u32> for Cached {
    const NEEDS_OWN_STEP: bool = true;

    async fn around(&self, node: &impl Node<u32, u32>, input: u32, cx: &mut Context) -> Result<u32> {
        if input != 7 {
            return node.perform(input, cx).await;
        }
        cx.skip("cached");
        Ok(0)
    }

    fn shape(&self, node: Shape) -> Shape {
        node.note("cached")
    }
}

#[tokio::test]
async fn a_wrapper_that_has_an_outcome_to_show_keeps_a_chains_step() {
    let link = || probe("a").then(probe("b"));
    let links = [
        link().retry(2).boxed(),
        link().skip_if("never", |_, _| false).pass_through().boxed(),
        link().named("chain").boxed(),
        link().wrap(Cached).boxed(),
        link().catch().then(node(Result::unwrap)).boxed(),
    ];
    for link in links {
        assert!(run(&link.then(probe("c")), 0).await.unwrap().trace().find("chain/chain/b").is_some());
    }
    let graph = link().wrap(Cached).then(probe("c"));
    assert_eq!(outline(run(&graph, 7).await.unwrap().trace()), ["chain done", "chain/chain skipped", "chain/c done"]);
    assert_eq!(graph.shape().parts[0].notes, ["cached"]);
}

#[tokio::test]
async fn version_1_of_paths_gives_a_wrapped_chain_its_own_step_also_in_a_nested_run() {
    let graph = probe("a").then(probe("b")).boxed().then(context_node(|n, cx| Ok(n + cx.path_version())).named("c"));
    let first = || RunOptions::new().path_version(1);
    let output = first().run(&graph, 0).await.unwrap();
    assert_eq!(paths(output.trace()), ["chain", "chain/chain", "chain/chain/a", "chain/chain/b", "chain/c"]);
    assert_eq!((output.value, run(&graph, 0).await.unwrap().value), (3, 4));
    assert_eq!(first().run(&moved(graph.boxed(), Way::Envelope), 0).await.unwrap().value, 3);
}

#[tokio::test]
async fn under_version_1_of_paths_a_run_inside_a_step_does_not_renumber_its_calls() {
    let graph = compose("body", probe("a"), async |a, n: u32, cx| {
        let n = run(a, n).await?.value;
        cx.run(a, n).await
    });
    let output = RunOptions::new().path_version(1).extension(()).run(&graph, 0).await.unwrap();
    assert_eq!(paths(output.trace()), ["body", "body/a"]);
}

#[tokio::test(start_paused = true)]
async fn a_users_wrapper_adds_no_step_under_a_retry_or_in_a_pool() {
    let graph = probe("a").fails(1).wrap(Forward).retry(2).wrap(Forward);
    let outputs = collect(pool(graph, from_iter([0]), 1)).await.unwrap();
    assert_eq!(outline(outputs[0].trace()), ["a[0] failed", "a[0] done"]);
}

/// Changes the output's type, and records on its node's step.
struct Spelt;

impl Wrapper<u32, u32, String> for Spelt {
    async fn around(&self, node: &impl Node<u32, u32>, input: u32, cx: &mut Context) -> Result<String> {
        cx.attribute("input", input);
        match input {
            1 => panic!("boom"),
            2 => std::future::pending().await,
            _ => Ok(node.perform(input, cx).await?.to_string()),
        }
    }
}

#[tokio::test]
async fn a_wrapper_may_change_the_type_and_records_on_its_nodes_step_which_stays_a_tools() {
    struct Double;
    impl Tool<u32, u32> for Double {
        async fn call(&self, input: u32, _: &mut Context) -> Result<u32> {
            Ok(2 * input)
        }
    }
    let output = run(&tool_node(Double).wrap(Spelt), 4).await.unwrap();
    let step = output.trace().find("Double").unwrap();
    assert_eq!((&*output.value, output.trace().len(), step.kind()), ("8", 1, StepKind::Tool));
    assert!(step.attribute("input").is_some());
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_wrappers_panic_or_endless_wait_fails_that_item_at_its_nodes_path() {
    let (done, failed) = gather(pool(probe("a").wrap(Spelt).timeout(ms(5)), from_iter(0..4), 2)).await;
    assert_eq!(values(&done), ["1", "4"]);
    let failed = Vec::from_iter(failed.iter().map(|failure| (failure.path(), failure.kind())));
    assert_eq!(failed, [("a[1]", ErrorKind::Panicked), ("a[2]", ErrorKind::TimedOut)]);
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_timeout_or_a_settle_around_a_link_covers_that_link_alone() {
    let slow = || probe("a").waits(10).then(probe("b").waits(10));
    assert_eq!(run(&slow().timeout(ms(25)).then(slow()), 0).await.unwrap().value, 4);
    let late = run(&slow().then(slow().timeout(ms(15))), 0).await.unwrap_err();
    assert_eq!((late.kind(), late.path()), (ErrorKind::TimedOut, "chain/b#2"));

    let recovered = slow().timeout(ms(15)).with_settle(|n, _| Ok(Settled::Done(n.unwrap_or(40)))).then(probe("c"));
    let output = run(&recovered, 0).await.unwrap();
    assert_eq!(outline(output.trace()), ["chain done", "chain/a done", "chain/b timed_out", "chain/c done"]);
    assert_eq!(output.value, 41);
}

fn noting(code: &'static str, refusals: u32) -> impl Fn(Result<u32>, &mut Context) -> Result<Settled<u32>> {
    move |n, cx| {
        cx.hint(code, "noted");
        if cx.attempt() <= refusals { Ok(Settled::Retry) } else { n.map(Settled::Done) }
    }
}

#[tokio::test]
async fn a_refusal_around_a_link_gives_only_its_own_reasons_to_the_next_attempt_and_the_failure() {
    let (first, link) = (probe("first"), || probe("a").hints().then(probe("b")));
    let graph = first.clone().then(link().with_settle(noting("fine", 0))).then(link().with_settle(noting("bad", 1)));
    run(&(&graph).retry(2), 0).await.unwrap();
    assert_eq!(first.saw(), ["", "bad"]);
    assert_says(run(&graph, 0).await.unwrap_err(), "refused (bad: noted)");
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn an_async_closure_captures_a_client_and_uses_the_context_when_wrapped_retried_and_pooled() {
    let client = Arc::new(probe("client").waits(5));
    let captured = client.clone();
    let fetch = async_context_node(async move |n: u32, cx| {
        let n = cx.run(&captured, n).await?;
        if cx.last_hint("busy").is_none() {
            cx.hint("busy", "come back");
            return Err("busy".into());
        }
        Ok(n)
    });
    let graph = fetch.named("fetch").wrap(Forward).timeout(ms(50)).retry(2);
    let outputs = collect(pool(graph, from_iter(0..3), 3)).await.unwrap();
    assert_eq!((values(&outputs), client.calls()), (vec![1, 2, 3], 6));
    let expected = ["fetch[2] failed", "fetch[2]/client done", "fetch[2] done", "fetch[2]/client done"];
    assert_eq!(outline(outputs[2].trace()), expected);
}

#[tokio::test]
async fn an_async_closure_may_borrow_what_it_captures() {
    let task = tokio::spawn(async {
        let suffix = String::from("!");
        let shout = async_context_node(async |text: &str, _| Ok(text.to_owned() + &suffix));
        run(&shout, "hi").await.unwrap().value
    });
    assert_eq!(task.await.unwrap(), "hi!");
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_neutral_wrapper_does_not_change_which_waiting_branch_a_deadline_names() {
    let blamed = async |wrapped: usize, which: usize| {
        let branch = |n: usize| neutral(if n == wrapped { which } else { NEUTRAL }, probe("a").waits(500).boxed());
        let graph = fork(Vec::from_iter((0..3).map(branch)));
        RunOptions::new().deadline_in(ms(50)).run(&graph, 0).await.unwrap_err().path().to_owned()
    };
    for (wrapped, which) in (0..3).flat_map(|wrapped| (0..NEUTRAL).map(move |which| (wrapped, which))) {
        assert_eq!(blamed(wrapped, which).await, blamed(wrapped, NEUTRAL).await, "{which}");
    }
}
