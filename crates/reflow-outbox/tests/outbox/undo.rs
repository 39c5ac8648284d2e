use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, Mutex};

use reflow_core::prelude::*;
use reflow_outbox::{Durable, JobId, Kind, Resend, Router, Signal, Status, UndoStatus, durable, idempotency_key};

use crate::support::*;

const UNDO: Kind<String, ()> = Kind::new("undo");
const VOID: Kind<String, ()> = Kind::new("void");
const GO: Signal<()> = Signal::new("go");

/// A service that acts once for each key, and numbers its receipts.
#[derive(Clone, Default)]
struct Shop {
    receipts: Arc<Mutex<BTreeMap<String, String>>>,
    log: Calls,
}

impl Shop {
    fn act(&self, name: &'static str) -> impl Node<String, String> + use<> {
        let shop = self.clone();
        context_node(move |_: String, cx| {
            let mut receipts = shop.receipts.lock().unwrap();
            let issue = || format!("{name}{}", shop.log.record(name));
            Ok(receipts.entry(idempotency_key(cx).unwrap()).or_insert_with(issue).clone())
        })
    }

    fn step(&self, name: &'static str) -> Durable<String, String, impl Node<String, String> + use<>> {
        durable(name, self.act(name)).undo(UNDO)
    }

    fn undo(&self) -> impl Node<String, ()> + use<> {
        let log = self.log.clone();
        node(move |receipt: String| _ = log.record(format!("-{receipt}")))
    }

    fn router(&self, graph: impl Node<String, String> + 'static) -> Router {
        router(graph).route(UNDO, self.undo()).route(VOID, node(|input| format!("({input})")).then(self.undo()))
    }

    fn log(&self) -> String {
        self.log.all().join(" ")
    }
}

fn wait() -> impl Node<String, String> {
    GO.wait().then(node(|(text, ())| text))
}

async fn statuses(db: &Db, id: JobId) -> Vec<UndoStatus> {
    db.undos(id).await.unwrap().iter().map(|undo| undo.status).collect()
}

async fn a_dead_job_is_undone_latest_first_and_runs_anew_when_sent_again(db: Db) {
    let shop = Shop::default();
    let steps = (durable("quote", shop.act("quote")), shop.step("reserve"), shop.step("charge"), flaky(3));
    let _worker = db.worker(shop.router(pipeline("order", steps))).start().await.unwrap();
    let id = db.enqueue(TEXT.job(String::new()).attempts(3)).await.unwrap();

    let job = db.wait(id).await.unwrap();
    assert_eq!((job.status, job.attempts), (Status::Dead, 3));
    assert!(job.cause().unwrap().ends_with("out of order"));
    assert_eq!(shop.log(), "quote reserve charge -charge1 -reserve1");
    assert_eq!(statuses(&db, id).await, [UndoStatus::Undone; 2]);

    db.resend(id).await.unwrap();
    assert_eq!(db.text(id).await, "charge2");
    assert_eq!(shop.log(), "quote reserve charge -charge1 -reserve1 reserve charge");
    assert_eq!(statuses(&db, id).await, [UndoStatus::Standing; 2]);
}

async fn steps_around_inside_and_after_an_undone_one_run_again_as_needed(db: Db) {
    let shop = Shop::default();
    let around = durable("around", durable("kept", shop.act("kept")).then(shop.step("inner")));
    let outer = durable("outer", durable("part", shop.act("part"))).undo(UNDO);
    let same = durable("same", shop.act("same")).key(|_| ());
    let graph = shop.router(pipeline("all", (around, durable("label", shop.act("label")), same, outer, fatal(2))));
    let id = db.send("").await;
    for from_scratch in [false, true] {
        assert_eq!(db.drain(id, &graph).await.status, Status::Dead);
        db.resend_with(id, if from_scratch { Resend::default().from_scratch() } else { Resend::default() })
            .await
            .unwrap();
    }
    assert!(
        shop.log().starts_with("kept inner label same part -part1 -inner1 inner label part -part2 -inner2"),
        "{}",
        shop.log()
    );
    assert_eq!(db.drain(id, &graph).await.output(TEXT).unwrap().value, "part3");
}

async fn a_job_is_undone_when_cancelled_while_paused_or_queued_whatever_the_graph_is_by_then(db: Db) {
    for (last, status) in [(wait().boxed(), Status::Paused), (flaky(1).boxed(), Status::Queued)] {
        let (shop, id) = (Shop::default(), db.send("").await);
        assert_eq!(db.attempt(id, &shop.router(shop.step("charge").then(last))).await.status, status);
        assert!(db.delete(id).await.unwrap_err().to_string().contains("before it is cancelled"));
        db.cancel(id).await.unwrap();
        db.cancel(id).await.unwrap();
        assert_eq!(db.job(id).await.unwrap().status, Status::Undoing);
        assert!(db.resend(id).await.is_err() && db.delete(id).await.is_err());

        let job = db.drain(id, &Router::new().route(UNDO, shop.undo())).await;
        assert_eq!((job.status, shop.log()), (Status::Cancelled, "charge -charge1".into()));
    }
}

async fn a_cancel_lets_a_step_with_an_undo_finish_and_starts_no_other(db: Db) {
    let (shop, gate) = (Shop::default(), Gate::new());
    let charge = durable("charge", shop.act("charge").then(gate.node())).undo(UNDO);
    let _worker =
        db.worker(shop.router(charge.then(shop.step("ship")).then(Gate::new().node()))).start().await.unwrap();
    let id = db.enqueue(TEXT.job(String::new()).lease(SECOND * 6)).await.unwrap();
    gate.reached().await;
    db.cancel(id).await.unwrap();
    // Two heartbeats later, the worker has heard of the cancel.
    for _ in 0..2 {
        db.execute("UPDATE reflow_job SET beat_at = beat_at - beat_at % 1000000").await;
        eventually(async || db.count("reflow_job WHERE beat_at % 1000000 > 0").await > 0).await;
    }
    gate.open();
    assert_eq!(db.wait(id).await.unwrap().status, Status::Cancelled);
    assert_eq!(shop.log(), "charge -charge1");
}

async fn a_job_whose_attempts_run_out_in_a_crash_is_undone_with_the_step_that_was_cut_short(db: Db) {
    let (shop, gate) = (Shop::default(), Gate::new());
    let charge = durable("charge", shop.act("charge").then(gate.node())).undo(UNDO).undo_unfinished(VOID);
    let graph = shop.router(shop.step("reserve").then(charge));
    let id = db.enqueue(TEXT.job(String::new()).attempts(1).lease(SECOND)).await.unwrap();
    db.execute(r#"UPDATE river_job SET metadata = '{"crashes": 2}'"#).await;
    db.crash(id, &graph, gate.reached()).await;

    let _worker = db.worker(graph).start().await.unwrap();
    assert_eq!(db.wait(id).await.unwrap().status, Status::Dead);
    assert_eq!(shop.log(), "reserve charge -(reserve1) -reserve1");
}

async fn a_step_that_was_cut_short_is_shown_and_keeps_its_key(db: Db) {
    let (shop, id) = (Shop::default(), db.send("").await);
    let graph = shop.router(durable("charge", shop.act("charge").then(fatal(1))).undo(UNDO));
    let job = db.drain(id, &graph).await;
    assert!(job.cause().unwrap().ends_with("`charge` did not finish, and was not undone"), "{job:?}");
    assert_eq!(statuses(&db, id).await, [UndoStatus::InDoubt]);

    db.resend(id).await.unwrap();
    assert_eq!(db.drain(id, &graph).await.output(TEXT).unwrap().value, "charge1");
    assert_eq!(statuses(&db, id).await, [UndoStatus::Standing]);
}

async fn an_undo_is_retried_and_one_that_fails_is_shown_and_bars_a_resend(db: Db) {
    for by_hand in [false, true] {
        let (shop, id) = (Shop::default(), db.send("").await);
        let graph = router(shop.step("reserve").then(shop.step("charge")).then(fatal(1)))
            .route(UNDO, flaky(2).then(fatal(1)).then(shop.undo()));
        let job = db.drain(id, &graph).await;
        assert!(job.cause().unwrap().contains("charge` could not be undone"), "{job:?}");
        assert_eq!(statuses(&db, id).await, [UndoStatus::Failed, UndoStatus::Undone]);

        let refund = db.undos(id).await.unwrap()[0].job.unwrap();
        assert_eq!(db.job(refund).await.unwrap().attempts, 3);
        assert!(db.resend(id).await.unwrap_err().to_string().contains(&refund.to_string()));
        if by_hand { db.delete(refund).await } else { db.resend(refund).await }.unwrap();
        assert_eq!(db.drain(id, &graph).await.status, Status::Dead);
        db.resend(id).await.unwrap();
        assert_eq!(db.drain(id, &graph).await.output(TEXT).unwrap().value, "charge2");
        assert_eq!(shop.log().contains("-charge1"), !by_hand);
    }
}

async fn refused_steps_losers_and_elements_are_each_undone_once(db: Db) {
    let (shop, gate, id) = (Shop::default(), Gate::new(), db.send("").await);
    let refuse_once = || {
        let calls = Calls::default();
        move |outcome: Result<String>, _: &mut Context| {
            if calls.record("") == 1 { Ok(Settled::Retry) } else { outcome.map(Settled::Done) }
        }
    };
    // One service knows the key again. The other acts each time, and its receipts differ.
    let same = shop.step("same").with_settle(refuse_once()).retry(2);
    let twice = durable("twice", shop.log.node("twice")).undo(UNDO).with_settle(refuse_once()).retry(2);
    let winner = compose("winner", gate.clone(), async |gate, _: String, _| {
        gate.reached().await;
        Ok(String::new())
    });
    let raced = race([shop.step("loser").then(gate.node()).boxed(), winner.boxed()]);
    let each =
        node(|_| vec![String::new(); 2]).then(map(shop.step("each"), 1)).then(node(|all: Vec<String>| all.concat()));
    db.drain(id, &shop.router(pipeline("all", (twice, same, raced, each, fatal(1))))).await;
    assert_eq!(shop.log(), "twice twice same loser each each -each2 -each1 -loser1 -same1 -twice2 -twice1");
}

async fn a_job_that_crashes_while_it_is_undone_goes_on(db: Db) {
    let (shop, gate) = (Shop::default(), Gate::new());
    let id = db.enqueue(TEXT.job(String::new()).lease(SECOND).no_restart()).await.unwrap();
    let graph = shop.router(shop.step("reserve").then(shop.step("charge")).then(fatal(1)));
    assert_eq!(db.attempt(id, &graph).await.status, Status::Undoing);
    db.attempt(id, &graph).await;
    let stuck = Router::new().route(UNDO, gate.node().then(async_node(|_| pending())));
    db.crash(db.next().await.unwrap(), &stuck, gate.reached()).await;

    let _worker = db.worker(graph).start().await.unwrap();
    assert_eq!(db.wait(id).await.unwrap().status, Status::Dead);
    assert_eq!(shop.log(), "reserve charge -charge1 -reserve1");
}

on_both!(
    a_dead_job_is_undone_latest_first_and_runs_anew_when_sent_again,
    steps_around_inside_and_after_an_undone_one_run_again_as_needed,
    a_job_is_undone_when_cancelled_while_paused_or_queued_whatever_the_graph_is_by_then,
    a_cancel_lets_a_step_with_an_undo_finish_and_starts_no_other,
    a_job_whose_attempts_run_out_in_a_crash_is_undone_with_the_step_that_was_cut_short,
    a_step_that_was_cut_short_is_shown_and_keeps_its_key,
    an_undo_is_retried_and_one_that_fails_is_shown_and_bars_a_resend,
    refused_steps_losers_and_elements_are_each_undone_once,
    a_job_that_crashes_while_it_is_undone_goes_on,
);
