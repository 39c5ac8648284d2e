//! Crashes, shutdowns, slow jobs and stale workers.

use std::time::{Duration, Instant};

use reflow_core::prelude::*;
use reflow_outbox::{Filter, NewJob, OutboxError, Resend, Status, durable};
use sqlx::{Connection, PgConnection};

use crate::support::*;

fn job() -> NewJob {
    TEXT.job(String::new())
}

async fn a_crash_costs_an_attempt_but_not_the_last(db: Db) {
    let gate = Gate::new();
    let ids = db.enqueue_all([job().lease(SECOND), job().lease(SECOND).attempts(1)]).await.unwrap();
    for id in &ids {
        db.crash(*id, &router(gate.node()), gate.reached()).await;
    }
    let _worker = db.serve(echo()).await;
    for (id, attempts) in ids.into_iter().zip([2, 1]) {
        let resumed = db.wait(id).await.unwrap();
        assert_eq!((resumed.status, resumed.attempts), (Status::Completed, attempts));
    }
}

async fn a_job_that_blocks_its_runtime_past_its_lease_keeps_the_job(db: Db) {
    let _worker = db.serve(node(|text: String| (std::thread::sleep(8 * SECOND), text).1)).await;
    let id = db.enqueue(job().lease(4 * SECOND).attempts(1)).await.unwrap();
    assert_eq!(db.wait(id).await.unwrap().status, Status::Completed);
}

async fn a_stale_worker_can_neither_finish_nor_fail_nor_checkpoint(db: Db) {
    let stale = || Calls::default().node("stale");
    for (ending, queue) in [(stale().boxed(), "a"), (flaky(1).boxed(), "b"), (durable("step", stale()).boxed(), "c")] {
        let (old, new) = (Gate::new(), Gate::new());
        let old_worker = db.worker(router(old.node().then(ending))).queue(queue, 1).grace(HOUR).start().await.unwrap();
        // With this lease, no heartbeat comes to tell the old worker of its loss.
        let id = db.enqueue(job().queue(queue).lease(HOUR)).await.unwrap();
        old.reached().await;
        db.execute("UPDATE reflow_job SET lease_ms = -1").await;
        db.resend_with(id, Resend::default().queue("default")).await.unwrap();
        db.execute("UPDATE reflow_job SET lease_ms = 3600000").await;
        let new_worker = db.serve(new.node().then(Calls::default().node("new"))).await;
        new.reached().await;

        old.open();
        old_worker.shutdown().await.unwrap();
        assert_eq!(db.job(id).await.unwrap().status, Status::Running);
        assert_eq!(db.count("reflow_checkpoint").await, 0);
        new.open();
        assert_eq!(db.text(id).await, "new1");
        new_worker.shutdown().await.unwrap();
    }
}

async fn a_stale_worker_cannot_replace_a_finished_jobs_output(db: Db) {
    let old = Gate::new();
    let old_worker = db.worker(router(old.node())).queue("default", 1).grace(HOUR).start().await.unwrap();
    let id = db.enqueue(job().lease(HOUR)).await.unwrap();
    old.reached().await;
    db.execute("UPDATE reflow_job SET lease_ms = -1").await;
    db.resend(id).await.unwrap();
    db.execute("UPDATE reflow_job SET lease_ms = 3600000").await;
    db.attempt(id, &router(Calls::default().node("new"))).await;

    old.open();
    old_worker.shutdown().await.unwrap();
    assert_eq!(db.text(id).await, "new1");
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn one_locked_row_does_not_stop_the_heartbeats_of_other_jobs() {
    let (db, gate) = (Db::postgres().await, Gate::new());
    let ids = db.enqueue_all([job(), job()].map(|job| job.lease(12 * SECOND))).await.unwrap();
    let _worker = db.serve(gate.node()).await;
    gate.reached().await;
    gate.reached().await;

    let mut frozen = PgConnection::connect(&db.url).await.unwrap();
    sqlx::raw_sql("BEGIN; SELECT FROM reflow_job LIMIT 1 FOR NO KEY UPDATE").execute(&mut frozen).await.unwrap();
    let ahead =
        "reflow_job WHERE beat_at > 3000 + (SELECT extract(epoch FROM max(attempted_at)) * 1000 FROM river_job)";
    patiently(eventually(async || db.count(ahead).await > 0)).await;

    drop(frozen);
    gate.open();
    for id in ids {
        assert_eq!(db.wait(id).await.unwrap().status, Status::Completed);
    }
}

async fn a_shutdown_costs_no_attempt(db: Db) {
    let (calls, gate) = (Calls::default(), Gate::new());
    let graph = || db.worker(router(calls.step("a").then(gate.node())));
    let id = db.enqueue(job().attempts(1)).await.unwrap();
    for graceful in [true, false] {
        let worker = graph().grace(Duration::ZERO).start().await.unwrap();
        gate.reached().await;
        if graceful {
            worker.shutdown().await.unwrap()
        } else {
            drop(worker)
        }
        assert_eq!(db.until(id, Status::Queued).await.attempts, 0);
    }
    let worker = graph().grace(HOUR).start().await.unwrap();
    gate.reached().await;
    let (stopped, ()) = tokio::join!(biased; worker.shutdown(), async { gate.open() });
    stopped.unwrap();
    assert_eq!(db.job(id).await.unwrap().output(TEXT).unwrap().value, "a1");
}

async fn a_no_restart_job_is_interrupted_until_it_is_sent_again(db: Db) {
    let (calls, gate) = (Calls::default(), Gate::new());
    let graph = router(calls.step("a").then(gate.node()));
    let id = db.enqueue(job().no_restart().attempts(1).lease(3 * SECOND)).await.unwrap();

    let stopped = db.run(id, &graph, gate.reached()).await.unwrap();
    assert_eq!((stopped.status, stopped.envelope().unwrap().trace().len()), (Status::Interrupted, 4));

    db.resend(id).await.unwrap();
    db.crash(id, &graph, gate.reached()).await;
    // Seen with no worker about, and left alone by one.
    db.until(id, Status::Interrupted).await;
    assert_eq!(db.list(Filter::newest(9).status(Status::Interrupted)).await.unwrap().len(), 1);
    let worker = db.worker(graph.clone()).grace(Duration::ZERO).start().await.unwrap();
    eventually(async || db.job(id).await.unwrap().cause().is_some_and(|cause| cause.contains("stopped responding")))
        .await;
    assert_eq!(db.job(id).await.unwrap().status, Status::Interrupted);

    db.resend(id).await.unwrap();
    gate.reached().await;
    worker.shutdown().await.unwrap();
    assert_eq!(db.job(id).await.unwrap().status, Status::Interrupted);

    db.resend(id).await.unwrap();
    db.crash(id, &graph, gate.reached()).await;
    db.resend(id).await.unwrap();
    gate.open();
    assert_eq!(db.attempt(id, &graph).await.output(TEXT).unwrap().value, "a1");
}

async fn a_live_job_cannot_be_sent_again_or_deleted(db: Db) {
    let gate = Gate::new();
    let _worker = db.serve(gate.node()).await;
    let id = db.enqueue(job().lease(6 * SECOND)).await.unwrap();
    gate.reached().await;
    for refused in <[_; 2]>::from(tokio::join!(db.resend(id), db.delete(id))) {
        assert!(matches!(refused, Err(OutboxError::WrongStatus { status: Status::Running, .. })), "{refused:?}");
    }
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn a_job_that_someone_keeps_locked_holds_up_no_other_rescue() {
    let (db, gate) = (Db::postgres().await, Gate::new());
    let ids = db.enqueue_all([job().lease(SECOND), job().lease(SECOND)]).await.unwrap();
    for id in &ids {
        db.crash(*id, &router(gate.node()), gate.reached()).await;
    }
    let reflow_outbox::Pool::Postgres(pool) = db.pool() else { unreachable!() };
    let mut tx = pool.begin().await.unwrap();
    sqlx::query("SELECT FROM river_job ORDER BY id LIMIT 1 FOR SHARE").execute(&mut *tx).await.unwrap();
    let _worker = db.serve(echo()).await;
    patiently(async {
        assert_eq!(db.text(ids[1]).await, "");
        tx.rollback().await.unwrap();
        assert_eq!(db.text(ids[0]).await, "");
    })
    .await;
}

/// In real time, so it is left out of the quick suite. River alone would stop the healthy job
/// after a minute, and leave the other for an hour.
#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn by_default_a_crashed_job_resumes_within_a_minute_and_a_slow_one_is_left_alone() {
    let check = async |db: Db| {
        let (gate, crashed) = (Gate::new(), db.send("0").await);
        db.crash(crashed, &router(gate.node()), gate.reached()).await;
        let began = Instant::now();
        let sleep = async_node(async |seconds: String| {
            tokio::time::sleep(SECOND * seconds.parse()?).await;
            Ok(seconds)
        });
        let (_worker, slow) = (db.serve(sleep).await, db.send("63").await);
        assert_eq!(db.text(crashed).await, "0");
        assert!(began.elapsed() < 60 * SECOND);
        let slow = db.wait(slow).await.unwrap();
        assert_eq!((slow.status, slow.attempts), (Status::Completed, 1));
    };
    patiently(async { _ = tokio::join!(check(Db::sqlite().await), check(Db::postgres().await)) }).await;
}

on_both!(
    a_crash_costs_an_attempt_but_not_the_last,
    a_job_that_blocks_its_runtime_past_its_lease_keeps_the_job,
    a_stale_worker_can_neither_finish_nor_fail_nor_checkpoint,
    a_stale_worker_cannot_replace_a_finished_jobs_output,
    a_shutdown_costs_no_attempt,
    a_no_restart_job_is_interrupted_until_it_is_sent_again,
    a_live_job_cannot_be_sent_again_or_deleted,
);
