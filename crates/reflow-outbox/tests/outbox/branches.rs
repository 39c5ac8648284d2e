//! Sending a job again from a step, and checking jobs before a deploy.

use std::sync::Mutex;

use reflow_core::prelude::*;
use reflow_outbox::{Kind, Outbox, OutboxError, Router, Signal, Status, durable};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use crate::support::*;

const APPROVAL: Signal<bool> = Signal::new("approval");
const CHILD: Kind<String, String> = Kind::new("child");
const UNDO: Kind<String, String> = Kind::new("undo");

fn wait() -> impl Node<String, String> {
    APPROVAL.wait().then(node(|(text, _)| text))
}

/// The steps that run, in the order of the alphabet, when a job of this graph is sent again from each path.
async fn reruns(db: &Db, graph: impl Fn(&Calls) -> Router, cases: &[(&str, &[&str])]) {
    let id = db.send("x").await;
    db.drain(id, &graph(&Calls::default())).await;
    for (path, expected) in cases {
        let calls = Calls::default();
        let copy = db.resend_from(id, path, &graph(&calls)).await.unwrap();
        let job = db.drain(copy, &graph(&calls)).await;
        let mut ran = calls.all();
        ran.sort();
        assert_eq!(ran, *expected, "from {path}");
        assert_eq!(job.status, Status::Completed, "from {path}: {job:?}");
    }
}

async fn only_the_steps_that_follow_run_again(db: Db) {
    let graph = |calls: &Calls| {
        let sides = (calls.step("left").then(calls.step("left2")), calls.step("right"));
        let fork = fork_join(sides, |(left, _): (String, String)| left);
        let steps = (
            calls.step("a"),
            CHILD.child(),
            echo().named("plain"),
            fork,
            durable("outer", calls.step("y").then(calls.step("z"))),
        );
        router(pipeline("p", steps)).route(CHILD, calls.step("child"))
    };
    let cases: [(_, &[_]); 5] = [
        ("p/a", &["a", "child", "left", "left2", "right", "y", "z"]),
        ("p/plain", &["left", "left2", "right", "y", "z"]),
        ("p/fork_join/chain[0]/left", &["left", "left2", "y", "z"]),
        ("p/fork_join/right[1]", &["right", "y", "z"]),
        ("p/outer/chain/z", &["z"]),
    ];
    reruns(&db, graph, &cases).await;
}

async fn a_dag_goes_by_its_edges_and_a_map_by_its_elements(db: Db) {
    let graph = |calls: &Calls| {
        let diamond = dag("dag", |steps, input| {
            let (a, b) = (steps.add(calls.step("a"), input), steps.add(calls.step("b"), input));
            let sides = (steps.add(calls.step("after_a"), a), steps.add(calls.step("after_b"), b));
            steps.add(node(|(a, b)| vec![a, b]).named("both"), sides)
        });
        let rounds =
            repeat(calls.step("round"), 3, |_, _| false).then(node(|all: reflow_core::Repeated<String>| all.value));
        router(pipeline(
            "p",
            (diamond, map(calls.step("each"), 2), node(|all: Vec<String>| all.concat()), rounds.named("end")),
        ))
    };
    let id = db.send("").await;
    db.drain(id, &graph(&Calls::default())).await;
    let paths = Vec::from_iter(db.checkpoints(id).await.unwrap().into_iter().map(|checkpoint| checkpoint.path));
    let path = |end: &str| &**paths.iter().find(|path| path.rsplit('/').next().unwrap().starts_with(end)).unwrap();
    let cases: [(_, &[_]); 3] = [
        (path("b"), &["after_b", "b", "each", "each", "round", "round", "round"]),
        (path("each[0]"), &["each", "round", "round", "round"]),
        (path("round[1]"), &["round", "round"]),
    ];
    reruns(&db, graph, &cases).await;
}

async fn a_body_goes_by_the_order_of_its_calls(db: Db) {
    let graph = |calls: &Calls| {
        router(compose(
            "body",
            (calls.step("a"), calls.step("b"), calls.step("c")),
            async |(a, b, c), text: String, cx| {
                let text = cx.run(a, text).await?;
                let text = cx.run(b, text).await?;
                cx.run(c, text).await
            },
        ))
    };
    reruns(&db, graph, &[("body/b", &["b", "c"])]).await;
}

async fn a_later_approval_is_asked_again_and_an_earlier_one_holds(db: Db) {
    let (calls, id) = (Calls::default(), db.enqueue(TEXT.job("x".to_owned()).key("once")).await.unwrap());
    let graph = router(pipeline("p", (calls.step("quote"), wait(), calls.step("pay"))));
    db.drain(id, &graph).await;
    let refused = db.resend_from(id, "p/quote", &graph).await.unwrap_err();
    assert!(matches!(refused, OutboxError::WrongStatus { status: Status::Paused, .. }), "{refused}");
    db.signal(id, &APPROVAL, true).await.unwrap();
    db.signal(id, &APPROVAL, true).await.unwrap();
    db.drain(id, &graph).await;

    let from_quote = db.resend_from(id, "p/quote", &graph).await.unwrap();
    assert_eq!(db.drain(from_quote, &graph).await.status, Status::Paused);
    let (from_pay, _worker) =
        (db.resend_from(id, "p/pay", &graph).await.unwrap(), db.worker(graph.clone()).start().await.unwrap());
    assert_eq!(db.wait(from_pay).await.unwrap().status, Status::Completed);
    assert_eq!(calls.all(), ["quote", "pay", "quote", "pay"]);
    let unknown = db.resend_from(id, "p/pya", &graph).await.unwrap_err().to_string();
    assert!(unknown.contains("has no step `p/pya`") && unknown.contains("p/pay"), "{unknown}");
}

async fn no_order_is_guessed_for_a_step_without_a_checkpoint(db: Db) {
    let (calls, id) = (Calls::default(), db.send("x").await);
    db.signal(id, &APPROVAL, true).await.unwrap();
    let steps = || (calls.step("quote"), echo().named("plain"), wait(), calls.step("pay"));
    db.drain(id, &router(pipeline("p", steps()))).await;

    let moved = router(pipeline("p", (pipeline("inner", steps()),)));
    for path in ["p/inner/quote", "p/inner/plain"] {
        let refused = db.resend_from(id, path, &moved).await.unwrap_err().to_string();
        assert!(refused.contains("came before it") && refused.contains("`p/quote`"), "{refused}");
    }
    let copy = db.resend_from(id, "p/quote", &moved).await.unwrap();
    assert_eq!(db.drain(copy, &moved).await.status, Status::Paused);
    assert_eq!(calls.all(), ["quote", "pay", "quote"]);
}

async fn an_approval_after_a_failure_is_asked_again(db: Db) {
    let fails = || durable("try", try_node(|_: String| -> Result<String> { Err(Error::permanent("no")) }));
    let body = compose("body", (fails(), wait()), async |(fails, wait), text: String, cx| {
        _ = cx.run(fails, text.clone()).await;
        cx.run(wait, text).await
    });
    for (graph, path) in [(router(body), "body/try"), (router(fails().or(wait())), "fallback/try")] {
        let id = db.send("x").await;
        db.signal(id, &APPROVAL, true).await.unwrap();
        assert_eq!(db.drain(id, &graph).await.status, Status::Completed);
        let copy = db.resend_from(id, path, &graph).await.unwrap();
        assert_eq!(db.drain(copy, &graph).await.status, Status::Paused, "{path}");
    }
}

async fn an_undone_step_is_not_kept(db: Db) {
    let (calls, id) = (Calls::default(), db.send("x").await);
    let steps = (calls.step("a"), durable("charge", calls.node("charge")).undo(UNDO), durable("ship", fatal(1)));
    let graph = router(pipeline("p", steps)).route(UNDO, calls.node("refund"));
    assert_eq!(db.drain(id, &graph).await.status, Status::Dead);
    let copy = db.resend_from(id, "p/ship", &graph).await.unwrap();
    assert_eq!(db.drain(copy, &graph).await.status, Status::Completed);
    assert_eq!(calls.all(), ["a", "charge", "refund", "charge"]);
}

async fn the_deploy_check_names_the_jobs_that_would_stop_and_runs_nothing(db: Db) {
    let calls = Calls::default();
    let charge = || durable("charge", calls.node("charge")).undo(UNDO);
    let routes = |first: BoxNode<String, String>| {
        router(pipeline("p", (first, CHILD.child(), wait(), calls.step("last"))))
            .route(CHILD, echo())
            .route(UNDO, echo())
    };
    let (done, paused) = (db.send("done").await, db.send("paused").await);
    db.signal(done, &APPROVAL, true).await.unwrap();
    db.drain(paused, &routes(charge().boxed())).await;
    let (queued, before) = (db.send("queued").await, calls.all());
    let unfit = async |router: Router| {
        Vec::from_iter(db.unfit(&router).await.unwrap().into_iter().map(|job| (job.id, job.why)))
    };

    assert_eq!(unfit(routes(charge().boxed())).await, []);
    assert_eq!(unfit(routes(echo().then(charge()).boxed())).await, []);
    let retyped = durable("charge", node(|text: String| text.len())).then(node(|_| String::new()));
    let no_undo = router(pipeline("p", (charge(), CHILD.child(), wait())));
    let cases = [
        (
            routes(calls.step("renamed").boxed()),
            "`p/charge` no longer fits the graph (its step was removed or renamed)",
        ),
        (routes(retyped.boxed()), "its output does not decode"),
        (no_undo, "`p/charge` could not be undone: no route for jobs of kind \"undo\""),
    ];
    for (router, why) in cases {
        let found = unfit(router).await;
        assert!(matches!(&found[..], [(id, cause)] if *id == paused && cause.contains(why)), "{found:?}");
    }
    let numbers = Router::new().route(Kind::<u32, u32>::new(TEXT.name()), node(|n| n)).route(UNDO, echo());
    for router in [numbers, Router::new().route(UNDO, echo())] {
        assert_eq!(Vec::from_iter(unfit(router).await.into_iter().map(|(id, _)| id)), [queued, paused]);
    }
    assert_eq!(calls.all(), before);
}

on_both!(
    only_the_steps_that_follow_run_again,
    a_dag_goes_by_its_edges_and_a_map_by_its_elements,
    a_body_goes_by_the_order_of_its_calls,
    a_later_approval_is_asked_again_and_an_earlier_one_holds,
    no_order_is_guessed_for_a_step_without_a_checkpoint,
    an_approval_after_a_failure_is_asked_again,
    an_undone_step_is_not_kept,
    the_deploy_check_names_the_jobs_that_would_stop_and_runs_nothing,
);

#[tokio::test(flavor = "multi_thread")]
async fn the_deploy_check_sees_a_job_that_wakes_meanwhile() {
    static WHILE_CHECKING: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);
    #[derive(Serialize, Deserialize)]
    #[serde(from = "String")]
    struct Hooked(String);
    impl From<String> for Hooked {
        fn from(text: String) -> Self {
            WHILE_CHECKING.lock().unwrap().take().into_iter().for_each(|hook| hook());
            Self(text)
        }
    }
    let db = Db::sqlite().await;
    db.enqueue(CHILD.job("x".to_owned())).await.unwrap();
    let (paused, outbox) = (db.send("x").await, Outbox::clone(&db));
    db.run(paused, &router(wait()), std::future::pending::<()>()).await.unwrap();

    let wake = move || Handle::current().block_on(outbox.signal(paused, &APPROVAL, true)).unwrap();
    *WHILE_CHECKING.lock().unwrap() = Some(Box::new(|| tokio::task::block_in_place(wake)));
    let only_children = Router::new().route(Kind::<Hooked, ()>::new(CHILD.name()), node(|_| ()));
    assert_eq!(Vec::from_iter(db.unfit(&only_children).await.unwrap().iter().map(|job| job.id)), [paused]);
    assert_eq!(db.job(paused).await.unwrap().status, Status::Queued);
}
