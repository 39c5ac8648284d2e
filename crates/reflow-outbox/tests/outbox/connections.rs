//! Connections to Postgres that fall silent, or go through PgBouncer.
//!
//! A silent one is given up in real time, so the cases of a test run side by side.

use std::time::Duration;

use futures::future::join_all;
use reflow_core::prelude::*;
use reflow_outbox::{JobId, Outbox, OutboxError, Router, Signal, Status};
use sqlx::postgres::PgPoolOptions;

use crate::proxy::Proxy;
use crate::support::*;

const NEVER_SENT: Signal<()> = Signal::new("never-sent");

/// Saves a checkpoint and pauses, so that a job takes every way to the database.
fn graph() -> Router {
    let text = node(|(text, _): (String, Option<()>)| text);
    router(reflow_outbox::durable("step", echo()).then(NEVER_SENT.wait_at_most(SECOND)).then(text))
}

/// With one attempt each, so that no fault may cost any.
async fn enqueue(db: &Outbox, jobs: usize) -> Vec<JobId> {
    let job = |_| TEXT.job("the input".to_string()).attempts(1).keep().lease(3 * SECOND);
    db.enqueue_all((0..jobs).map(job)).await.unwrap()
}

async fn all_complete(db: &Outbox, ids: Vec<JobId>, case: &str) {
    for id in ids {
        let job = db.wait(id).await.unwrap();
        assert_eq!(job.status, Status::Completed, "{case}: {job:?}");
    }
}

async fn behind_proxy() -> (Db, Proxy, Outbox) {
    let db = Db::postgres().await;
    let proxy = Proxy::to(&db).await;
    let outbox = Outbox::open(&proxy.url).await.unwrap();
    (db, proxy, outbox)
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn a_worker_outlives_a_swallowed_reply_to_any_statement() {
    let cases = [
        ("a fetch that took jobs", "the input"),
        ("River's results", "job_input"),
        ("a checkpoint", "INSERT INTO reflow_checkpoint"),
        ("reading checkpoints", "FROM reflow_checkpoint WHERE job"),
        ("an attempt's end", "AS is_last"),
        ("a completion", "SET state = 'completed'"),
        ("a look at the keys", "WITH RECURSIVE lane"),
        ("a begin", "BEGIN ISOLATION"),
        ("a commit", "COMMIT\0"),
        ("the heartbeat", "lease_ms <= 3"),
        ("a schedule", "SET last_tick = $3"),
        ("the clean-up", "DELETE FROM river_job WHERE state IN"),
        ("River's scheduler", "pg_backend_pid"),
        ("River reading a queue's settings", "\"river_queue\" WHERE name = $1"),
    ];
    let check = async |(case, cue)| {
        let (db, proxy, outbox) = behind_proxy().await;
        let tick = TEXT.job(String::new()).queue("idle");
        let worker = outbox.worker(graph()).schedule("often", "* * * * * *", tick).retention(SECOND);
        let worker = worker.start().await.unwrap();
        proxy.swallow_from(cue);
        let wake = r#"SELECT pg_notify('public.river_control', '{"action": "metadata_changed", "queue": "default"}')"#;
        db.execute(wake).await;
        // The second round shows that each part goes on after the fault.
        for _ in 0..2 {
            let (ticks, ids) = (db.count("river_job WHERE queue = 'idle'").await, enqueue(&db, 5).await);
            all_complete(&db, ids, case).await;
            db.execute("UPDATE reflow_job SET keep = FALSE").await;
            eventually(async || db.count("river_job WHERE queue = 'default'").await == 0).await;
            eventually(async || db.count("river_job WHERE queue = 'idle'").await > ticks).await;
            proxy.swallowed().await;
        }
        worker.shutdown().await.unwrap();
    };
    patiently(async { _ = join_all(cases.map(check)).await }).await;
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn a_worker_outlives_the_silence_of_all_its_connections() {
    patiently(async {
        let (db, proxy, outbox) = behind_proxy().await;
        let worker = outbox.worker(graph()).start().await.unwrap();
        all_complete(&db, enqueue(&db, 50).await, "before").await;
        let ids = enqueue(&db, 50).await;
        proxy.silence_open_connections();
        all_complete(&db, ids, "after").await;
        worker.shutdown().await.unwrap();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn nothing_hangs_on_a_server_that_never_answers_again() {
    patiently(async {
        let ((db, proxy, outbox), gate) = (behind_proxy().await, Gate::new());
        let worker = outbox.worker(router(gate.node())).grace(Duration::ZERO).start().await.unwrap();
        let id = db.send("").await;
        gate.reached().await;
        proxy.silence_for_good();
        let (_, opened, read, started) = tokio::join!(
            worker.shutdown(),
            Outbox::open(&proxy.url),
            outbox.job(id),
            outbox.worker(Router::new()).queue("idle", 1).start()
        );
        for error in [opened.unwrap_err(), read.unwrap_err(), started.unwrap_err()] {
            assert!(matches!(error, OutboxError::Database(_)), "{error}");
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn a_call_that_gets_no_answer_ends_and_its_connection_is_replaced() {
    let check = async |cue| {
        let db = Db::postgres().await;
        let proxy = Proxy::to(&db).await;
        let pool = PgPoolOptions::new().max_connections(1).connect(&proxy.url).await.unwrap();
        let (outbox, id) = (Outbox::new(pool).await.unwrap(), db.send("").await);
        proxy.swallow_from(cue);
        let written = match cue {
            "INSERT INTO" => outbox.enqueue(TEXT.job(String::new())).await.map(drop),
            "BEGIN" | "COMMIT" | "cancel_attempted_at'" => outbox.cancel(id).await,
            "DELETE" => outbox.delete(id).await,
            // A read is asked again, and a ping is no statement of the caller's.
            _ => {
                for _ in 0..2 {
                    assert_eq!(outbox.job(id).await.unwrap().id, id);
                }
                return proxy.swallowed().await;
            }
        };
        assert!(written.unwrap_err().to_string().contains("no answer"), "{cue}");
        outbox.enqueue(TEXT.job(String::new())).await.unwrap();
    };
    let ping = "S\0\0\0\x04";
    let cues = ["BEGIN", "INSERT INTO", "COMMIT", "cancel_attempted_at'", "DELETE", "SELECT uuid", ping];
    patiently(async { _ = join_all(cues.map(check)).await }).await;
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn the_outbox_works_behind_a_stock_pgbouncer() {
    let bouncer = std::env::var("REFLOW_TEST_PGBOUNCER_URL").expect("REFLOW_TEST_PGBOUNCER_URL is not set");
    let direct = new_postgres_database().await;
    let url = format!("{bouncer}?{}", &direct[direct.rfind("dbname=").unwrap()..]);
    patiently(async {
        let db = Db::at(url, tempfile::tempdir().unwrap()).await;
        let worker = db.worker(graph()).start().await.unwrap();
        all_complete(&db, enqueue(&db, 200).await, "pgbouncer").await;
        worker.shutdown().await.unwrap();
    })
    .await;
}
