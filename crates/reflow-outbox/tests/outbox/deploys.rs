//! A deploy never repeats a finished step.

use reflow_core::Name;
use reflow_core::prelude::*;
use reflow_outbox::{Job, Signal, Status, durable};
use serde::Serialize;

use crate::support::*;

type Graph = BoxNode<String, String>;

const OK: Signal<()> = Signal::new("ok");

fn approval() -> impl Node<String, String> {
    OK.wait().then(node(|(text, ()): (String, ())| text))
}

/// A user's wrapper that makes a step of its own, and hides what is inside.
struct Audited(Graph);

impl Node<String, String> for Audited {
    async fn act(&self, text: String, cx: &mut Context) -> Result<String> {
        cx.run(&self.0, text).await
    }
}

/// One that passes for the node inside.
struct Disguised(Graph);

impl Node<String, String> for Disguised {
    async fn act(&self, text: String, cx: &mut Context) -> Result<String> {
        cx.run(&self.0, text).await
    }

    fn name(&self) -> Name {
        self.0.name()
    }

    fn shape(&self) -> reflow_core::Shape {
        self.0.shape()
    }
}

fn body(steps: Vec<Graph>) -> Graph {
    let body = compose("body", steps, async |steps, mut text: String, cx| {
        for step in steps {
            text = cx.run(step, text).await?;
        }
        Ok(text)
    });
    body.boxed()
}

fn nested(step: Graph) -> Graph {
    compose("nested", step, async |step, text: String, _| Ok(run(step, text).await?.value)).boxed()
}

/// Pauses a job after `before`, approves it, and resumes it after `after`.
async fn deploy(db: &Db, before: Graph, after: Graph) -> Job {
    let id = db.send("ann").await;
    assert_eq!(db.attempt(id, &router(before.then(approval()))).await.status, Status::Paused);
    db.signal(id, &OK, ()).await.unwrap();
    db.attempt(id, &router(after.then(approval()))).await
}

async fn a_step_under_other_wrappers_or_links_is_resumed(db: Db) {
    let deploys: [fn(Graph) -> Graph; 10] = [
        |pay| echo().then(pay).boxed().then(echo()).boxed(),
        |pay| echo().then(pay).timeout(HOUR).with_settle(|text, _| text.map(Settled::Done)).boxed(),
        |pay| echo().then(pay).retry(3).boxed(),
        |pay| pipeline("billing", (echo(), pay)).boxed(),
        |pay| pay.or(echo()).boxed(),
        |pay| fork_join((echo(), pay), |(_, paid): (String, String)| paid).boxed(),
        |pay| durable("billing", pay).boxed(),
        |pay| Audited(pay).boxed(),
        |pay| body(vec![pay]),
        nested,
    ];
    for (case, change) in deploys.into_iter().enumerate() {
        let bank = Bank::default();
        let job = deploy(&db, echo().then(bank.pay("pay")).boxed(), change(bank.pay("pay").boxed())).await;
        assert_eq!((job.output(TEXT).unwrap().value, bank.calls()), ("ANN".into(), 1), "{case}");
    }
}

async fn where_that_is_uncertain_the_job_stops_and_says_why(db: Db) {
    let bank = Bank::default();
    let (pay, charge) = (|| bank.pay("pay").boxed(), || bank.pay("charge").boxed());
    let each = |step| node(|text| vec![text]).then(map(step, 1)).then(node(|all: Vec<String>| all.concat())).boxed();
    let deploys = [
        (body(vec![pay()]), body(vec![Audited(pay()).boxed()])),
        (body(vec![Audited(pay()).boxed()]), body(vec![pay()])),
        (body(vec![pay()]), body(vec![charge()])),
        (body(vec![pay()]), body(vec![nested(pay())])),
        (nested(pay()), nested(Audited(pay()).boxed())),
        (pay(), Disguised(pay()).boxed()),
        (pay(), charge()),
        (pay(), pipeline("p", (node(|text: String| text + "!"), pay())).boxed()),
        (each(body(vec![pay()])), each(body(vec![charge()]))),
        (each(pay()), each(charge())),
    ];
    for (case, (before, after)) in deploys.into_iter().enumerate() {
        let job = deploy(&db, before, after).await;
        assert_eq!((job.status, bank.calls()), (Status::Dead, case + 1), "{case}");
        assert!(
            job.cause().unwrap().contains("pay") && job.cause().unwrap().contains("no longer fits the graph"),
            "{job:?}"
        );
    }
}

async fn a_moved_collection_keeps_its_elements_and_its_unfinished_step_its_key(db: Db) {
    let (bank, id) = (Bank::default(), db.send("").await);
    bank.fail_once("cy");
    let list = |names: &'static str| node(move |_: String| Vec::from_iter(names.split(' ').map(String::from)));
    let each = || map(bank.pay("pay"), 1).then(node(|all: Vec<String>| all.join(" ")));
    db.attempt(id, &router(list("ann ann cy").then(each()))).await;
    let after = router(pipeline("payroll", (list("cy ann dee ann ann"), each(), flaky(1))));
    db.attempt(id, &after).await;
    assert_eq!(db.attempt(id, &after).await.output(TEXT).unwrap().value, "CY ANN DEE ANN ANN");
    assert_eq!((bank.paid().concat(), bank.calls()), ("annannanncydee".into(), 6));
}

async fn elements_of_a_changed_type_are_not_taken_for_new_ones(db: Db) {
    #[derive(Clone, Serialize)]
    struct Payee<Extra> {
        name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        extra: Option<Extra>,
    }
    #[derive(Clone, Serialize)]
    struct Name {
        name: String,
    }
    fn each<T: Serialize + Send + 'static>(bank: &Bank, make: fn(String) -> T) -> Graph {
        let pay = durable("pay", node(|_: T| "ann".to_string()).named("who").then(bank.call()));
        node(move |name| vec![make(name)])
            .named("list")
            .then(map(pay, 1))
            .then(node(|all: Vec<String>| all.concat()))
            .boxed()
    }
    let bank = Bank::default();
    let keyed = durable("pay", node(|old: Name| old.name).then(bank.call())).key(|old| format!("{}!", old.name));
    let keyed =
        node(|name| vec![Name { name }]).named("list").then(map(keyed, 1)).then(node(|all: Vec<String>| all.concat()));
    let deploys = [
        (each(&bank, |name| Payee::<u8> { name, extra: None }), Status::Completed),
        (each(&bank, |name| Payee { name, extra: Some(1) }), Status::Dead),
        (each(&bank, |name| name), Status::Dead),
        (keyed.boxed(), Status::Dead),
    ];
    for (case, (after, status)) in deploys.into_iter().enumerate() {
        let job = deploy(&db, each(&bank, |name| Name { name }), after).await;
        assert_eq!((job.status, bank.calls()), (status, case + 1), "{case}: {job:?}");
    }
}

async fn a_body_that_recovers_or_branches_is_not_taken_for_a_deploy(db: Db) {
    let (bank, calls) = (Bank::default(), Calls::default());
    let tolerant = compose(
        "tolerant",
        (durable("pay", flaky::<String>(9)), bank.pay("pay")),
        async |(first, second), text: String, cx| {
            cx.run(first, text.clone()).await.unwrap_err();
            cx.run(second, text).await
        },
    );
    let by_attempt = compose("by attempt", (calls.step("a"), calls.step("b")), async |(a, b), text: String, cx| {
        if cx.attempt() > 1 {
            return cx.run(b, text).await;
        }
        cx.run(a, text).await.and(Err("once more".into()))
    });
    let graph = tolerant.then(by_attempt.retry(2)).boxed();
    let job = deploy(&db, graph.clone(), graph).await;
    assert_eq!((job.output(TEXT).unwrap().value, bank.calls(), calls.all().len()), ("ANNb1".into(), 1, 2));
}

async fn old_and_new_workers_side_by_side_lose_no_job(db: Db) {
    let (bank, calls) = (Bank::default(), Calls::default());
    let old = bank.pay("pay").then(approval()).then(calls.step("ship"));
    // The new step changes what the later ones are given.
    let new = durable("check", node(|text: String| text + "+"))
        .then(bank.pay("pay"))
        .then(approval())
        .then(calls.step("ship"));
    let (old, new) = (router(old), router(new));
    let ids = db.enqueue_all((0..20).map(|n| TEXT.job(n.to_string()).attempts(1))).await.unwrap();
    for (n, id) in ids.iter().enumerate() {
        db.attempt(*id, if n % 2 == 0 { &old } else { &new }).await;
        db.signal(*id, &OK, ()).await.unwrap();
    }
    let _old = db.worker(old).queue("default", 3).start().await.unwrap();
    let _new = db.worker(new).queue("default", 3).start().await.unwrap();
    for id in ids {
        assert_eq!(db.wait(id).await.unwrap().status, Status::Completed);
    }
    assert_eq!((bank.calls(), calls.all().len()), (20, 20));
}

on_both!(
    a_step_under_other_wrappers_or_links_is_resumed,
    where_that_is_uncertain_the_job_stops_and_says_why,
    a_moved_collection_keeps_its_elements_and_its_unfinished_step_its_key,
    elements_of_a_changed_type_are_not_taken_for_new_ones,
    a_body_that_recovers_or_branches_is_not_taken_for_a_deploy,
    old_and_new_workers_side_by_side_lose_no_job,
);
