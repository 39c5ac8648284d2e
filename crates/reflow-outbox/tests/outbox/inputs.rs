//! A checkpoint is given only to the input that it answered, and gives back what went in.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use reflow_core::prelude::*;
use reflow_outbox::{Kind, Payload, Resend, Router, Status, durable};
use serde::{Deserialize, Serialize};

use crate::support::*;

/// Gives the next of these lists on each attempt.
fn lists(lists: &'static [&'static str]) -> impl Node<String, Vec<String>> {
    let attempts = AtomicUsize::new(0);
    node(move |_: String| lists[attempts.fetch_add(1, SeqCst)].split(' ').map(String::from).collect())
}

fn after(wait: Duration) -> impl Node<String, String> {
    async_node(move |text: String| async move {
        tokio::time::sleep(wait).await;
        Ok(text)
    })
}

fn joined() -> impl Node<Vec<String>, String> {
    node(|all: Vec<String>| all.join(" "))
}

/// The ways to run a step on each element, one at a time.
fn collections(step: BoxNode<String, String>) -> Vec<BoxNode<Vec<String>, Vec<String>>> {
    let pooled = |spelling: u8| {
        compose("pooled", (step.clone(), spelling), async |(step, spelling), list: Vec<String>, cx| {
            let results = match spelling {
                0 => collect(pool(step.clone(), from_iter(list), 1).window(1)).await?,
                _ => collect(pool(step.clone(), cx.envelope(list).into_items(), 1).window(1)).await?,
            };
            Ok(results.into_iter().map(|result| result.value).collect())
        })
    };
    vec![map(step.clone(), 1).boxed(), pooled(0).boxed(), pooled(1).boxed()]
}

async fn each_element_is_done_once_under_its_own_key_whatever_the_list_becomes(db: Db) {
    let cases: [&'static [&'static str]; 5] = [
        &["ann bob cy", "cy bob ann"],
        &["ann bob cy", "dee cy ann eve bob"],
        &["ann bob cy", "cy bob"],
        &["ann ann cy bob", "bob ann cy ann ann"],
        &["cy", "ann cy cy"],
    ];
    for (attempts, spelling) in cases.into_iter().flat_map(|case| [(case, 0), (case, 1), (case, 2)]) {
        let bank = Bank::default();
        bank.fail_once("cy");
        let graph = lists(attempts).then(collections(bank.pay("pay").boxed()).remove(spelling)).then(joined());
        let (graph, id) = (router(graph), db.send("").await);
        assert_eq!(db.attempt(id, &graph).await.status, Status::Queued);
        let paid = db.attempt(id, &graph).await.output(TEXT).unwrap().value;
        assert_eq!(paid, attempts[1].to_uppercase(), "{attempts:?}");

        let mut expected = Vec::from_iter(attempts[1].split(' '));
        expected.extend(attempts[0].split(' ').filter(|who| !attempts[1].contains(who)));
        expected.sort();
        assert_eq!(bank.paid(), expected, "{attempts:?}");
        assert_eq!(bank.calls(), expected.len() + 1, "only the call that failed is repeated");
    }
}

async fn a_list_from_a_hash_set_is_right_in_every_job(db: Db) {
    for _ in 0..10 {
        let bank = Bank::default();
        bank.fail_once("cy");
        let people = node(|_: String| HashSet::from(["ann", "bob", "cy", "dee", "eve"].map(String::from)));
        let graph = people.then(durable("check", node(|all: HashSet<String>| all))).then(node(Vec::from_iter));
        let (graph, id) = (router(graph.then(map(bank.pay("pay"), 1)).then(joined())), db.send("").await);
        db.attempt(id, &graph).await;
        assert_eq!(db.attempt(id, &graph).await.status, Status::Completed);
        assert_eq!((bank.paid().concat(), bank.calls()), ("annbobcydeeeve".into(), 6));
    }
}

async fn a_retry_within_one_attempt_finds_its_elements_in_another_order(db: Db) {
    let bank = Bank::default();
    bank.fail_once("cy");
    let graph = lists(&["ann ann cy", "cy ann ann"]).then(map(bank.pay("pay"), 1)).then(joined()).retry(2);
    assert_eq!(db.attempt(db.send("").await, &router(graph)).await.output(TEXT).unwrap().value, "CY ANN ANN");
    assert_eq!((bank.paid().concat(), bank.calls()), ("annanncy".into(), 4));
}

/// Appends the number of its call, so that no two attempts agree.
fn drifting() -> impl Node<String, String> {
    Calls::default().node("-")
}

async fn another_input_makes_a_dead_letter_that_names_the_step_and_the_way_out(db: Db) {
    let (bank, calls) = (Bank::default(), Calls::default());
    let guarded =
        bank.pay("pay").or(calls.node("spare")).with_settle(|text, _| Ok(Settled::Done(text.unwrap_or_default())));
    let _worker = db.serve(drifting().then(guarded).then(flaky(1))).await;
    let job = db.wait(db.send("ann").await).await.unwrap();
    let cause = job.cause().unwrap();
    assert!(job.status == Status::Dead && cause.contains("`chain/fallback/pay` has another input"), "{cause}");
    assert!(cause.contains(".key(..)") && cause.contains("from scratch"), "{cause}");
    assert_eq!((bank.paid(), calls.all().len()), (vec!["ann-1".into()], 0));
}

async fn an_input_that_changes_halfway_through_an_element_stops_the_job(db: Db) {
    let bank = Bank::default();
    let each = durable("look up", echo()).then(drifting()).then(bank.pay("pay"));
    let (graph, id) =
        (router(lists(&["ann", "ann"]).then(map(each, 1)).then(joined()).then(flaky(1))), db.send("").await);
    db.attempt(id, &graph).await;
    assert!(db.attempt(id, &graph).await.cause().unwrap().contains("/pay` has another input"));
    assert_eq!(bank.calls(), 1);
}

async fn a_corrected_input_reruns_nothing_and_takes_no_stale_answer(db: Db) {
    let (bank, id) = (Bank::default(), db.send("ann").await);
    let graph = router(bank.pay("pay").then(flaky(1)));
    db.attempt(id, &graph).await;
    db.resend_with(id, Resend::default().input(TEXT, "bob".to_string())).await.unwrap();
    assert_eq!((db.attempt(id, &graph).await.status, bank.calls()), (Status::Dead, 1));
}

async fn a_key_stands_for_an_input_that_varies_or_does_not_serialise(db: Db) {
    let calls = Calls::default();
    let stamped = node(|text: String| (text, Instant::now()));
    let step =
        durable("send", node(|(text, _): (String, Instant)| text).then(calls.node("a"))).key(|(text, _)| text.clone());
    let _worker = db.serve(stamped.then(step).then(flaky(1))).await;
    assert_eq!(db.text(db.send("").await).await, "a1");
}

async fn a_batch_with_other_members_is_not_taken_for_a_new_one(db: Db) {
    for (attempts, status) in [(&["a b c d", "a b c d"], Status::Completed), (&["a b c d", "d a b c"], Status::Dead)] {
        let (bank, id) = (Bank::default(), db.send("").await);
        let send = durable("send", joined().then(bank.call()).then(node(|text: String| words(&text)))).boxed();
        let batched = compose("batched", send, async |send, list: Vec<String>, _| {
            // The source is slower than the batches linger.
            let slow = pool(after(SECOND / 100), from_iter(list), 1);
            let sent = collect(unbatch(pool(send.clone(), batch(slow, 2, Duration::ZERO), 1).window(1))).await?;
            Ok(sent.into_iter().map(|sent| sent.value).collect())
        });
        let graph = router(lists(attempts).then(batched).then(joined()).then(flaky(1)));
        db.attempt(id, &graph).await;
        assert_eq!((db.attempt(id, &graph).await.status, bank.paid()), (status, vec!["a b".into(), "c d".into()]));
    }
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(String::from).collect()
}

async fn a_fallback_and_a_race_go_the_way_that_they_went_before(db: Db) {
    let bank = Bank::default();
    bank.fail_once("ann");
    let first =
        bank.pay("card").with_settle(|paid, cx| paid.map(Settled::Done).inspect_err(|_| cx.hint("card", "declined")));
    let second = context_node(|who: String, cx| Ok(format!("{who} {}", cx.hints().count())));
    let (graph, id) = (router(first.or(second.then(bank.pay("bank"))).then(flaky(1))), db.send("ann").await);
    db.attempt(id, &graph).await;
    assert_eq!((db.attempt(id, &graph).await.output(TEXT).unwrap().value, bank.calls()), ("ANN 1".into(), 2));

    let (gate, calls, id) = (Gate::new(), Calls::default(), db.send("").await);
    let slow = durable("slow", gate.node().then(calls.node("slow"))).or(calls.node("spare"));
    let quick = after(SECOND / 20).then(calls.step("quick"));
    let graph = router(race([slow.boxed(), quick.boxed()]).then(flaky(1)));
    db.attempt(id, &graph).await;
    gate.open();
    assert_eq!((db.attempt(id, &graph).await.output(TEXT).unwrap().value, calls.all().len()), ("quick1".into(), 1));
}

async fn a_fallback_that_failed_altogether_tries_its_first_way_again(db: Db) {
    let (calls, id) = (Calls::default(), db.send("").await);
    let graph = router(durable("first", flaky(1).then(calls.node("a"))).or(durable("second", flaky(9))));
    db.attempt(id, &graph).await;
    assert_eq!(db.attempt(id, &graph).await.output(TEXT).unwrap().value, "a1");
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Patch {
    name: Option<Option<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<serde_json::Value>,
    change: Change,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Change {
    Rate { to: Option<Option<f64>> },
}

/// As a step's output on each attempt, and as the job's own input and output.
async fn comes_back<T: Payload + Clone + Debug + Sync>(db: &Db, value: T) {
    let (seen, kind) = (Calls::default(), Kind::<T, T>::new("value"));
    let show =
        compose("show", seen.clone(), async |seen, value: T, _| Ok(seen.record(format!("{value:?}"))).map(|_| value));
    let graph = Router::new().route(kind, durable("keep", node(|value: T| value)).then(show).then(flaky(1)));
    let id = db.enqueue(kind.job(Envelope::new(value.clone()))).await.unwrap();
    db.attempt(id, &graph).await;
    seen.record(format!("{:?}", db.attempt(id, &graph).await.output(kind).unwrap().value));
    seen.record(format!("{:?}", db.checkpoints(id).await.unwrap()[0].output::<T>().unwrap().value));
    assert_eq!(seen.all(), vec![format!("{value:?}"); 4]);
}

async fn a_value_comes_back_as_it_went_in(db: Db) {
    comes_back(&db, Some(None::<u8>)).await;
    comes_back(&db, vec![None, Some(()), Some(())]).await;
    comes_back(&db, (f64::NAN, f32::NEG_INFINITY, Some(f64::INFINITY), -0.0, u128::MAX)).await;
    comes_back(&db, BTreeMap::from([((1, 'a'), Some(Some(0))), ((2, 'b'), Some(None))])).await;
    comes_back(&db, HashMap::from([("$ron".to_string(), "None".to_string())])).await;
    let note = Some(serde_json::json!({ "list": [1, -2, 0.5, "null", null], "inner": {} }));
    comes_back(&db, Patch { name: Some(None), note, change: Change::Rate { to: Some(Some(1.0)) } }).await;
    comes_back(&db, Patch { name: None, note: Some(serde_json::Value::Null), change: Change::Rate { to: Some(None) } })
        .await;
}

async fn the_first_attempt_goes_on_from_what_was_stored(db: Db) {
    #[derive(Serialize, Deserialize)]
    struct Session(#[serde(skip)] u8, u8);
    let (seen, id) = (Calls::default(), db.send("").await);
    let show =
        compose("show", seen.clone(), async |seen, Session(a, b), _| Ok(seen.record(format!("{a}{b}")).to_string()));
    let graph = router(durable("open", node(|_: String| Session(1, 2))).then(show).then(flaky(1)));
    db.attempt(id, &graph).await;
    db.attempt(id, &graph).await;
    assert_eq!(seen.all(), ["02", "02"]);
}

async fn a_retry_after_a_timeout_waits_for_the_commit(db: Db) {
    let (gate, calls, id) = (Gate::new(), Calls::default(), db.send("").await);
    let step = durable("slow to save", calls.node("a").then(gate.node())).timeout(SECOND / 5);
    let next = compose("next", db.clone(), async |outbox, text: String, cx| {
        let saved = outbox.checkpoints(reflow_outbox::job_id(cx).unwrap()).await?;
        Ok(format!("{text} after {}", saved.len()))
    });
    let graph = router(step.retry(Retry::attempts(1000).backoff(Duration::ZERO, Duration::ZERO)).then(next));
    let lock = async {
        gate.reached().await;
        with_pool!(db, pool => {
            let mut tx = pool.begin().await.unwrap();
            sqlx::query("UPDATE river_job SET priority = priority").execute(&mut *tx).await.unwrap();
            gate.open();
            tokio::time::sleep(SECOND).await;
        });
    };
    let output = tokio::join!(db.attempt(id, &graph), lock).0.output(TEXT).unwrap().value;
    assert_eq!(output, format!("a{} after 1", calls.all().len()));
}

on_both!(
    each_element_is_done_once_under_its_own_key_whatever_the_list_becomes,
    a_list_from_a_hash_set_is_right_in_every_job,
    a_retry_within_one_attempt_finds_its_elements_in_another_order,
    another_input_makes_a_dead_letter_that_names_the_step_and_the_way_out,
    an_input_that_changes_halfway_through_an_element_stops_the_job,
    a_corrected_input_reruns_nothing_and_takes_no_stale_answer,
    a_key_stands_for_an_input_that_varies_or_does_not_serialise,
    a_batch_with_other_members_is_not_taken_for_a_new_one,
    a_fallback_and_a_race_go_the_way_that_they_went_before,
    a_fallback_that_failed_altogether_tries_its_first_way_again,
    a_value_comes_back_as_it_went_in,
    the_first_attempt_goes_on_from_what_was_stored,
    a_retry_after_a_timeout_waits_for_the_commit,
);
