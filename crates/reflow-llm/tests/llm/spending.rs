//! Extractions in jobs, and budgets across a job's attempts.

use reflow_core::prelude::*;
use reflow_llm::{Agent, Budget, ErrorClass, Extract, Model, ModelError, Reply, Scripted};
use reflow_outbox::{Status, durable};

use crate::jobs::{Desk, USAGE, lost, paid};

fn count(script: &Scripted) -> impl Node<String, String> + use<> {
    Extract::<u32>::new("count", script.clone()).then(node(|count: u32| count.to_string()).named("show"))
}

fn not_yet() -> impl Node<String, String> {
    try_node(|_: String| Err("not yet".into())).named("end")
}

/// Gives each attempt a budget that starts from nothing, as a new process would.
fn within<N: Node<String, String>>(budget: &Budget, graph: N) -> impl Node<String, String> + use<N> {
    let budget = budget.clone();
    graph.with_options(move |_| RunOptions::new().extension(budget.clone()))
}

fn cut() -> ModelError {
    ModelError::new(ErrorClass::Truncated, "cut").with_usage(USAGE)
}

#[tokio::test]
async fn an_extraction_is_asked_once_and_its_refused_replies_count() {
    let (desk, script) = (Desk::new().await, Scripted::new(["many", "4"].map(paid)));
    for _ in 0..2 {
        let budget = Budget::new(99);
        let job = desk.attempt(within(&budget, count(&script).then(not_yet()))).await;
        assert!(job.cause().unwrap().contains("not yet"), "{:?}", job.cause());
        assert_eq!((script.requests().len(), budget.spent().total()), (2, 20));
    }
}

#[tokio::test]
async fn a_saved_extraction_is_judged_again() {
    let (desk, script) = (Desk::new().await, Scripted::new(["4", "4", "5", "6"]));
    let above = |least: u32| {
        let check = move |count: &u32| if *count > least { Ok(()) } else { Err("more".into()) };
        Extract::new("count", script.clone()).validate(check).then(node(|count: u32| count.to_string()).named("show"))
    };
    for least in [3, 4, 4] {
        desk.attempt(above(least).then(not_yet())).await;
    }
    assert_eq!(script.requests().len(), 3);
}

#[tokio::test]
async fn an_extraction_starts_over_when_a_later_step_refuses_its_answer() {
    for replies in [&["5", "6"][..], &["many", "5", "6"], &["many", "5", "more", "6"]] {
        let judge = node(|text: String| text).with_settle(|text, _| {
            Ok(text?).map(|text| if text == "6" { Settled::Done(text) } else { Settled::Retry })
        });
        let graph = count(&Scripted::new(replies.iter().copied())).then(judge).retry(2);
        assert_eq!(Desk::new().await.finish(graph).await.value, "6");
    }
}

#[tokio::test]
async fn an_extraction_has_the_same_steps_in_a_job_as_outside() {
    let graph = || count(&Scripted::new(["many", "4"]));
    let steps = |output: Envelope<String>| {
        Vec::from_iter(output.trace().paths().map(|(path, step)| (path, step.status(), step.refused_output())))
    };
    let outside = steps(run(&graph(), "go".to_string()).await.unwrap());
    let paths = Vec::from_iter(outside.iter().map(|(path, ..)| path));
    assert_eq!(paths, ["chain", "chain/count", "chain/count/model", "chain/count", "chain/count/model", "chain/show"]);
    assert!(outside[1].2);
    assert_eq!(steps(Desk::new().await.finish(graph()).await), outside);
}

#[tokio::test]
async fn extractions_go_by_their_prompts() {
    let (desk, script) = (Desk::new().await, Scripted::new(["1", "2"]));
    let graph = |prompts: [&'static str; 2]| {
        let (start, end) = (node(move |_: String| prompts.to_vec()), node(|counts: Vec<u32>| format!("{counts:?}")));
        pipeline("all", (start, map(Extract::<u32>::new("count", script.clone()), 1), end))
    };
    let end = |ends: bool| try_node(move |text: String| if ends { Ok(text) } else { Err("not yet".into()) });
    desk.attempt(graph(["a", "b"]).then(end(false))).await;
    assert_eq!(desk.finish(graph(["b", "a"]).then(end(true))).await.value, "[2, 1]");

    let (desk, script) = (Desk::new().await, Scripted::new(["1", "2"]));
    let graph = |prompt: &'static str| node(move |_: String| prompt.to_owned()).then(count(&script)).then(not_yet());
    desk.attempt(graph("a")).await;
    let job = desk.attempt(graph("b")).await;
    assert!(job.status == Status::Dead && job.cause().unwrap().contains("another input"), "{:?}", job.cause());
}

#[tokio::test]
async fn a_job_with_the_first_paths_has_only_its_own_checkpoints() {
    let (desk, script) = (Desk::new().await, Scripted::new(["1", "2", "3"]));
    for _ in 0..2 {
        let graph = pipeline("all", (durable("saved", count(&script)), count(&script), not_yet()));
        let job = desk.attempt(graph.with_options(|_| RunOptions::new().path_version(1))).await;
        assert!(job.cause().unwrap().contains("not yet"), "{:?}", job.cause());
    }
    assert_eq!((script.requests().len(), desk.outbox.checkpoints(desk.id).await.unwrap().len()), (3, 1));
}

#[tokio::test]
async fn a_budget_ends_a_job_whose_calls_never_give_an_answer() {
    let useless = || Scripted::new(vec![paid("many"); 20]);
    let broken = || (0..20).fold(Scripted::default(), |script, _| script.then_fail(cut()));
    let quickly = || Retry::attempts(2).backoff(Default::default(), Default::default());
    let refusing = |model| Agent::new("agent", model).corrections(0).validate(|_| Err("no".into())).boxed();
    type Graph<'a> = &'a dyn Fn(Model) -> BoxNode<String, String>;
    let cases: [(Scripted, Graph); 5] = [
        (useless(), &|model| Extract::<u32>::new("n", model).then(node(|_: u32| String::new())).boxed()),
        (broken(), &|model| Extract::<String>::new("n", model).retry(quickly()).boxed()),
        (broken(), &|model| Agent::new("agent", model).retry(quickly()).boxed()),
        (broken(), &|model| durable("step", Agent::new("agent", model.retry(quickly())).retry(1)).boxed()),
        (useless(), &refusing),
    ];
    for (case, (script, graph)) in cases.into_iter().enumerate() {
        let desk = Desk::new().await;
        let job = loop {
            let budget = Budget::new(35);
            let job = desk.attempt(within(&budget, graph(script.clone().into()))).await;
            assert_eq!(budget.spent().total(), 10 * script.requests().len() as u64, "{case}");
            if job.status == Status::Dead {
                break job;
            }
        };
        assert!(job.cause().unwrap().contains("40 of 35 tokens"), "{case}: {:?}", job.cause());
    }
}

#[tokio::test]
async fn failed_calls_still_count_once_their_step_has_an_answer() {
    let script = Scripted::default().then_fail(cut()).then_fail(lost()).then_fail(cut()).then(paid("Sunny."));
    let (desk, kept) = (Desk::new().await, Budget::new(99));
    for spent in [10, 30, 30] {
        let retry = Retry::attempts(2).backoff(Default::default(), Default::default());
        let (graph, fresh) = (Agent::new("agent", script.clone()).retry(retry).then(not_yet()), Budget::new(99));
        desk.attempt(within(&kept, within(&fresh, graph))).await;
        assert_eq!((kept.spent().total(), fresh.spent().total()), (spent, spent));
    }
}

#[tokio::test]
async fn a_job_that_paid_for_a_failure_replays_to_that_failure() {
    let (desk, script) =
        (Desk::new().await, Scripted::default().then_fail(cut()).then(Reply::new("")).then_fail(cut()));
    let graph = |script| within(&Budget::new(99), Agent::new("agent", script).retry(1));
    for _ in 0..2 {
        desk.attempt(graph(script.clone())).await;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    reflow_test::export(&desk.outbox, desk.id, &file).await.unwrap();
    let error = reflow_test::Trial::new(move || graph(Scripted::default())).replay(&file).unwrap().unwrap_err();
    assert_eq!(error.downcast_ref::<ModelError>().unwrap().class(), ErrorClass::Truncated);
}
