//! A memory attached to steps.

use reflow_core::prelude::*;
use reflow_memory::{Memory, MemoryError, Query, RECALLED, Shared, Store};

use crate::support::{Place, Words, texts};

async fn shared() -> (Store, Shared<Store>) {
    let store = Store::in_memory(Words::default()).await.unwrap();
    (store.clone(), Shared::new(store, "notes"))
}

fn learn(facts: &'static [&'static str]) -> impl Node<(), Vec<&'static str>> {
    node(move |()| facts.to_vec()).named("learn")
}

/// Returns what was recalled for its input.
fn answer() -> impl Node<&'static str, Vec<String>> {
    compose("answer", (), async |(), _: &'static str, cx| {
        Ok(cx.hints_with(RECALLED).map(|hint| hint.message().to_owned()).collect())
    })
}

fn ask<I: Send>(shared: &Shared<Store>, question: &'static str) -> impl Node<I, Vec<String>> + use<I> {
    node(move |_: I| question).then(shared.recall(answer()))
}

#[tokio::test]
async fn a_later_step_gets_what_is_relevant_as_hints() {
    let (store, shared) = shared().await;
    let facts = &["apples are red", "cars go fast", " ", "red apples"];
    let graph = pipeline("graph", (shared.remember(learn(facts)), node(|_| "apples"), shared.recall(answer())));

    let output = run(&graph, ()).await.unwrap();
    assert_eq!(output.value, ["red apples", "apples are red"]);
    assert!(output.trace().find("graph/learn/memory.store/words").is_some());
    assert!(output.trace().find("graph/answer/memory.query/words").is_some());
    assert_eq!(output.trace().usage().input_tokens, 4);
    let found = store.query("notes", Query::new("cars"), None).await.unwrap();
    assert_eq!(found[0].record.metadata["source"], "learn");
}

#[tokio::test]
async fn remembering_and_recalling_add_no_step_but_their_tools() {
    let (_, shared) = shared().await;
    let graph = shared.remember(learn(&["apples are red"])).then(ask(&shared, "apples").named("ask"));
    let nodes = |output: Envelope<Vec<String>>| {
        assert_eq!(output.value, ["apples are red"]);
        let nodes = output.trace().paths().filter(|(_, step)| step.kind() == reflow_core::StepKind::Node);
        Vec::from_iter(nodes.map(|(path, _)| path).filter(|path| path.ends_with("learn") || path.ends_with("answer")))
    };
    assert_eq!(nodes(run(&graph, ()).await.unwrap()), ["chain/learn", "chain/ask/answer"]);
    let first = RunOptions::new().path_version(1).run(&graph, ()).await.unwrap();
    assert!(first.trace().find("chain/learn/learn").is_some());
}

#[tokio::test]
async fn parallel_branches_store_and_each_recalls_its_own() {
    let (_, shared) = shared().await;
    let learn = fork((shared.remember(learn(&["apples are red"])), shared.remember(learn(&["cars go fast"]))));
    let graph = learn.then(node(drop)).then(fork((ask(&shared, "apples"), ask(&shared, "cars"))));

    let (apples, cars) = run(&graph, ()).await.unwrap().value;
    assert_eq!((apples, cars), (vec!["apples are red".to_owned()], vec!["cars go fast".to_owned()]));
}

#[tokio::test]
async fn a_dag_step_recalls_from_all_before_it_and_nothing_twice() {
    let (_, shared) = shared().await;
    let graph = dag("graph", |steps, input| {
        let first = steps.add(shared.remember(learn(&["apples are red"])), input);
        let second = steps.add(shared.remember(learn(&["cars go fast"])), input);
        let early = steps.add(ask(&shared, "apples"), first);
        steps.add(ask(&shared, "apples cars"), (early, second))
    });
    assert_eq!(run(&graph, ()).await.unwrap().value, ["apples are red", "cars go fast"]);
}

#[tokio::test]
async fn a_refused_output_is_not_remembered() {
    let (store, shared) = shared().await;
    let draft = compose("draft", (), async |(), (), cx| Ok(format!("draft {}", cx.attempt())))
        .with_settle(|text, cx| if cx.attempt() < 2 { Ok(Settled::Retry) } else { text.map(Settled::Done) });
    run(&with_retry(shared.remember(draft), 3), ()).await.unwrap();
    assert_eq!(texts(&store, "notes", Query::new("draft")).await, ["draft 2"]);
}

#[tokio::test]
async fn each_tag_value_has_its_own_memory_and_a_run_without_one_fails() {
    let shared = shared().await.1.per_tag("user");
    let of = |user: &str| Envelope::new(()).with_tag("user", user);
    run(&shared.remember(learn(&["my secret"])), of("ada")).await.unwrap();

    let recall = ask::<()>(&shared, "secret");
    assert_eq!(run(&recall, of("ada")).await.unwrap().value, ["my secret"]);
    assert!(run(&recall, of("bob")).await.unwrap().value.is_empty());
    let failure = run(&recall, ()).await.unwrap_err();
    assert!(failure.to_string().contains("per tag `user`"), "{failure}");
}

#[tokio::test]
async fn a_storage_error_fails_the_step_without_retries() {
    let place = Place::file();
    let shared = Shared::new(place.open(Words::default()).await.unwrap(), "notes");
    place.sql("DROP TABLE reflow_memory").await;

    let storing = run(&with_retry(shared.remember(learn(&["fact"])), 3), ()).await.unwrap_err();
    let recalling = run(&with_retry(shared.recall(answer()), 3), "fact").await.unwrap_err();
    for (failure, path) in [(storing, "learn/memory.store"), (recalling, "answer/memory.query")] {
        assert_eq!((failure.path(), failure.attempt()), (path, 1));
        assert!(matches!(failure.error().downcast_ref(), Some(MemoryError::Database(_))));
    }
}
