use std::time::Duration;

use reflow_core::prelude::*;
use reflow_outbox::{ChildFailed, Filter, Job, Kind, Resend, Signal, Status, durable, job_attempt, sleep};
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("short of {0}")]
struct Short(u32);

const PART: Kind<String, String> = Kind::new("part").fails_with::<Short>();
const LEAF: Kind<String, String> = Kind::new("leaf");
const UNDO: Kind<String, String> = Kind::new("undo");
const GO: Signal<()> = Signal::new("go");

fn each(part: impl Node<String, String>) -> impl Node<String, String> {
    let words = node(|text: String| Vec::from_iter(text.split(' ').map(String::from)));
    words.then(map(part, 8)).then(node(|all: Vec<String>| all.join(" ")))
}

fn shout() -> impl Node<String, String> {
    node(|text: String| text.to_uppercase())
}

fn note(calls: &Calls, prefix: &'static str) -> impl Node<String, String> + use<> {
    let calls = calls.clone();
    node(move |text: String| {
        calls.record(format!("{prefix}{text}"));
        text
    })
}

async fn parts(db: &Db) -> Vec<Job> {
    db.list(Filter::newest(100).kind(PART.name())).await.unwrap()
}

async fn a_parent_of_many_is_replayed_a_few_times(db: Db) {
    for children in [50, 500] {
        let replays = Calls::default();
        let graph = router(note(&replays, "").then(each(PART.child()))).route(PART, shout());
        let workers = [db.worker(graph.clone()).start().await.unwrap(), db.worker(graph).start().await.unwrap()];
        let words = Vec::from_iter((0..children).map(|n| format!("w{}", n / 2))).join(" ");
        let job = db.wait(db.send(&words).await).await.unwrap();
        assert_eq!((job.output(TEXT).unwrap().value, job.attempts), (words.to_uppercase(), 1));
        assert!(replays.all().len() <= 20, "{} replays for {children} children", replays.all().len());
        for worker in workers {
            worker.shutdown().await.unwrap();
        }
    }
    assert_eq!(db.count("reflow_job").await, 552);
}

async fn children_that_end_before_their_parent_has_paused_wake_it(db: Db) {
    let (gate, id) = (Gate::new(), db.send("a b").await);
    let graph =
        router(fork_join((each(PART.child()), gate.node()), |(all, _): (String, String)| all)).route(PART, shout());
    let children = async {
        eventually(async || parts(&db).await.len() == 2).await;
        futures::future::join_all(parts(&db).await.iter().map(|part| db.attempt(part.id, &graph))).await;
        gate.open();
    };
    assert_eq!(tokio::join!(db.attempt(id, &graph), children).0.status, Status::Queued);
    assert_eq!(db.attempt(id, &graph).await.output(TEXT).unwrap().value, "A B");
}

async fn one_child_wakes_its_parent_while_another_goes_on_and_the_loser_is_cancelled(db: Db) {
    let slow = PART.child().job(|job, _| job.delay(HOUR));
    let graph = race([slow.boxed(), LEAF.child().boxed()]).then(sleep(HOUR));
    let _worker = db.worker(router(graph).route(LEAF, shout())).start().await.unwrap();
    let id = db.send("a").await;
    eventually(async || parts(&db).await.first().is_some_and(|part| part.status == Status::Cancelled)).await;
    db.until(id, Status::Paused).await;
}

async fn a_domain_error_comes_back_typed_to_a_caller_and_a_parent(db: Db) {
    let short = context_node(|_: String, cx| Err::<String, _>(Short(job_attempt(cx).unwrap()).into()));
    let explain = node(|outcome: Result<String>| {
        let error = outcome.unwrap_err();
        format!("{:?} {:?}", error.downcast_ref::<ChildFailed>().unwrap().status, error.downcast_ref::<Short>())
    });
    let graph = router(PART.child().job(|job, _| job.attempts(3)).catch().then(explain)).route(PART, short);
    let job = db.drain(db.send("").await, &graph).await;
    assert_eq!(job.output(TEXT).unwrap().value, "Some(Dead) Some(Short(3))");
    assert_eq!(parts(&db).await[0].error().unwrap(), Some(Short(3)));
    assert_eq!(job.error::<Short>().unwrap(), None);
}

async fn a_child_that_is_deleted_or_cancelled_wakes_its_parent(db: Db) {
    let graph = router(PART.child());
    for how in ["deleted", "cancelled"] {
        let id = db.send("").await;
        db.attempt(id, &graph).await;
        let child = parts(&db).await[0].id;
        if how == "deleted" { db.delete(child).await } else { db.cancel(child).await }.unwrap();
        let job = db.attempt(id, &graph).await;
        assert!(job.status == Status::Dead && job.cause().unwrap().ends_with(&format!("{child} is {how}")), "{job:?}");
    }
}

async fn an_output_outlasts_its_child_and_children_expire_after_their_parent(db: Db) {
    let graph = router(each(PART.child()).then(GO.wait()).then(node(|(text, ())| text))).route(PART, shout());
    let id = db.send("a b").await;
    db.drain(id, &graph).await;
    db.delete(parts(&db).await[0].id).await.unwrap();
    let unrelated = db.enqueue(PART.job(String::new())).await.unwrap();
    let worker = db.worker(graph.clone()).retention(Duration::ZERO).start().await.unwrap();
    eventually(async || db.job(unrelated).await.is_err()).await;
    worker.shutdown().await.unwrap();
    assert_eq!(parts(&db).await.len(), 1);

    db.signal(id, &GO, ()).await.unwrap();
    assert_eq!(db.attempt(id, &graph).await.output(TEXT).unwrap().value, "A B");
    let _worker = db.worker(graph).retention(Duration::ZERO).start().await.unwrap();
    eventually(async || db.count("reflow_job").await + db.count("reflow_child").await == 0).await;
}

async fn a_cancel_reaches_grandchildren_which_are_undone_first_and_go_on_when_it_is_sent_again(db: Db) {
    let (calls, id) = (Calls::default(), db.send("a").await);
    let step = |name: &'static str| durable(name, node(move |_| name.to_string()).then(note(&calls, ""))).undo(UNDO);
    let graph = router(step("top").then(PART.child()))
        .route(PART, step("part").then(LEAF.child()))
        .route(LEAF, step("leaf").then(GO.wait()).then(node(|(text, ())| text)))
        .route(UNDO, note(&calls, "-"));
    assert_eq!(db.drain(id, &graph).await.status, Status::Paused);
    let leaf = db.all().await[0].id;
    db.cancel(id).await.unwrap();
    assert!(db.all().await.iter().all(|job| job.status == Status::Undoing));

    let _worker = db.worker(graph).start().await.unwrap();
    assert_eq!(db.wait(id).await.unwrap().status, Status::Cancelled);
    assert_eq!(calls.all(), ["top", "part", "leaf", "-leaf", "-part", "-top"]);
    db.resend(id).await.unwrap();
    eventually(async || db.job(leaf).await.unwrap().status == Status::Paused).await;
    db.signal(leaf, &GO, ()).await.unwrap();
    assert_eq!(db.text(id).await, "leaf");
    assert_eq!(calls.all()[6..], ["top", "part", "leaf"]);
}

async fn a_failure_ends_the_batch_at_once_and_undoes_the_children_that_completed(db: Db) {
    let (calls, id) = (Calls::default(), db.send("a b c").await);
    let graph = |times| {
        router(each(PART.child().undo(UNDO)))
            .route(PART, durable("work", note(&calls, "")).then(fatal(times)))
            .route(UNDO, note(&calls, "-"))
    };
    db.attempt(id, &graph(0)).await;
    let mut children = parts(&db).await;
    children.sort_by_key(|child| child.input(PART).unwrap().value);
    db.attempt(children[0].id, &graph(0)).await;
    db.attempt(children[1].id, &graph(1)).await;
    assert_eq!(db.attempt(id, &graph(0)).await.status, Status::Undoing);
    db.attempt(id, &graph(0)).await;
    assert_eq!(db.drain(id, &graph(0)).await.status, Status::Dead);
    assert_eq!(calls.all(), ["a", "b", "-a"]);

    // The child that was undone is replaced. The others go on from their checkpoints.
    db.resend(id).await.unwrap();
    assert_eq!(db.drain(id, &graph(0)).await.output(TEXT).unwrap().value, "a b c");
    let mut again = calls.all().split_off(3);
    again.sort();
    assert_eq!((again, parts(&db).await.len()), (vec!["a".to_string(), "c".into()], 4));
}

async fn a_child_belongs_to_its_input(db: Db) {
    let (calls, id) = (Calls::default(), db.send("").await);
    let graph = router(calls.node("n").then(PART.child())).route(PART, shout());
    let job = db.drain(id, &graph).await;
    assert!(job.cause().unwrap().contains("has another input"), "{job:?}");
    assert_eq!(parts(&db).await.len(), 1);

    for _ in 0..2 {
        db.resend_with(id, Resend::default().from_scratch()).await.unwrap();
        db.attempt(id, &graph).await;
    }
    let statuses = Vec::from_iter(parts(&db).await.iter().map(|part| part.status));
    assert_eq!(statuses, [Status::Queued, Status::Cancelled, Status::Completed]);
}

async fn what_cannot_be_a_child_says_why(db: Db) {
    let job = db.attempt(db.send("").await, &router(PART.child().job(|job, _| job.key("k")))).await;
    assert!(job.status == Status::Dead && job.cause().unwrap().contains("cannot have a key"), "{job:?}");
    assert!(run(&PART.child(), String::new()).await.unwrap_err().to_string().contains("only an outbox job"));
}

on_both!(
    a_parent_of_many_is_replayed_a_few_times,
    children_that_end_before_their_parent_has_paused_wake_it,
    one_child_wakes_its_parent_while_another_goes_on_and_the_loser_is_cancelled,
    a_domain_error_comes_back_typed_to_a_caller_and_a_parent,
    a_child_that_is_deleted_or_cancelled_wakes_its_parent,
    an_output_outlasts_its_child_and_children_expire_after_their_parent,
    a_cancel_reaches_grandchildren_which_are_undone_first_and_go_on_when_it_is_sent_again,
    a_failure_ends_the_batch_at_once_and_undoes_the_children_that_completed,
    a_child_belongs_to_its_input,
    what_cannot_be_a_child_says_why,
);
