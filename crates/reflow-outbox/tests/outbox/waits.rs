//! Getting a job's result: `wait` and `enqueue_and_run`.

use std::future::pending;

use futures::FutureExt;
use futures::future::try_join_all;
use reflow_core::prelude::*;
use reflow_outbox::{Job, Outbox, OutboxError, Pool, Status, durable};

use crate::support::*;

/// An outbox on the same database, with one connection.
async fn narrow(db: &Db) -> Outbox {
    let pool: Pool = with_pool!(db, pool => {
        pool.options().clone().max_connections(1).connect_lazy_with((*pool.connect_options()).clone()).into()
    });
    Outbox::new(pool).await.unwrap()
}

async fn many_callers_on_one_connection_all_hear(db: Db) {
    let (callers, ids) = (narrow(&db).await, db.enqueue_all((0..500).map(|n| TEXT.job(n.to_string()))).await.unwrap());
    let mut waits = Box::pin(try_join_all(ids.iter().chain(&ids).map(|id| callers.wait(*id))));
    assert!((&mut waits).now_or_never().is_none());
    callers.enqueue(TEXT.job(String::new())).await.unwrap();
    let _worker = db.serve(durable("echo", echo())).await;
    for (place, job) in waits.await.unwrap().iter().enumerate() {
        assert_eq!(job.output(TEXT).unwrap().value, (place % 500).to_string());
    }
}

async fn a_caller_hears_of_an_end_that_no_worker_made(db: Db) {
    let (other, gate) = (narrow(&db).await, Gate::new());
    let ids = db.enqueue_all([0, 1, 2].map(|_| TEXT.job(String::new()).lease(SECOND))).await.unwrap();
    db.crash(ids[2], &router(gate.node()), gate.reached()).await;
    let end = async {
        other.cancel(ids[0]).await.unwrap();
        other.delete(ids[1]).await.unwrap();
        other.cancel(ids[2]).await.unwrap();
    };
    let (cancelled, deleted, lapsed, ()) = tokio::join!(db.wait(ids[0]), db.wait(ids[1]), db.wait(ids[2]), end);
    assert_eq!([cancelled.unwrap().status, lapsed.unwrap().status], [Status::Cancelled; 2]);
    assert!(matches!(deleted, Err(OutboxError::NotFound(_))), "{deleted:?}");
}

async fn a_caller_outlives_the_runtime_of_one_that_waited_first(db: Db) {
    let (outbox, id) = ((*db).clone(), db.send("x").await);
    let (began, has_begun) = tokio::sync::oneshot::channel();
    let (end, has_ended) = std::sync::mpsc::channel();
    let first = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let _inside = runtime.enter();
        began.send(outbox.wait(id).now_or_never().is_none()).unwrap();
        has_ended.recv().unwrap()
    });
    assert!(has_begun.await.unwrap());
    let mut second = Box::pin(db.text(id));
    assert!((&mut second).now_or_never().is_none());
    end.send(()).unwrap();
    first.join().unwrap();
    db.attempt(id, &router(echo())).await;
    assert_eq!(second.await, "x");
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn postgres_tells_of_an_end_while_someone_waits() {
    let db = Db::postgres().await;
    let mut listener = sqlx::postgres::PgListener::connect(&db.url).await.unwrap();
    listener.listen("reflow_ended").await.unwrap();
    let id = db.send("").await;
    let locks = "pg_locks JOIN pg_database ON oid = database
        WHERE locktype = 'advisory' AND granted AND datname = current_database()";
    let end = async {
        eventually(async || db.count(locks).await == 1).await;
        Outbox::open(&db.url).await.unwrap().cancel(id).await.unwrap();
        assert_eq!(listener.recv().await.unwrap().payload(), id.to_string());
    };
    patiently(async { _ = tokio::join!(db.wait(id), end) }).await;
}

async fn a_caller_runs_its_own_job_and_a_worker_goes_on_from_a_failure(db: Db) {
    let (here, there, outbox) = (Calls::default(), Calls::default(), narrow(&db).await);
    let _worker = db.serve(there.step("a").then(flaky(0)).then(there.step("b"))).await;
    let graph = router(here.step("a").then(flaky(1)).then(here.step("b")));
    let run =
        async |key| outbox.enqueue_and_run(TEXT.job(String::new()).key(key), &graph, pending::<()>()).await.unwrap();

    assert_eq!(db.text(run("fails").await.id).await, "a1b1");
    let job = run("succeeds").await;
    assert_eq!((job.output(TEXT).unwrap().value, job.attempts), ("a2b1".into(), 1));
    assert_eq!(run("succeeds").await.id, job.id);
    assert_eq!((here.all().join(""), there.all().join("")), ("aab".into(), "b".into()));
}

async fn a_worker_takes_over_from_a_caller_that_crashed(db: Db) {
    let (calls, gate) = (Calls::default(), Gate::new());
    let graph = router(calls.step("a").then(gate.node()));
    tokio::select! {
        job = db.enqueue_and_run(TEXT.job(String::new()).lease(SECOND), &graph, pending::<()>()) => panic!("{job:?}"),
        () = gate.reached() => {}
    }
    let _worker = db.serve(calls.step("a").then(echo())).await;
    assert_eq!(db.text(db.all().await[0].id).await, "a1");
}

async fn callers_that_enqueue_together_each_get_their_own_job(db: Db) {
    let job = |number: usize| TEXT.job(number.to_string()).priority(if number == 7 { 0 } else { 2 });
    let ids = futures::future::join_all((0..200).map(|number| db.enqueue(job(number)))).await;
    for (number, id) in ids.into_iter().enumerate().filter(|(number, _)| *number != 7) {
        assert_eq!(db.job(id.unwrap()).await.unwrap().input(TEXT).unwrap().value, number.to_string());
    }
    assert_eq!(db.count("river_job").await, 199);

    db.execute("ALTER TABLE reflow_job RENAME TO elsewhere").await;
    for refused in futures::future::join_all((0..5).map(|number| db.enqueue(job(number)))).await {
        assert!(refused.unwrap_err().to_string().contains("reflow_job"));
    }
    assert_eq!(db.count("river_job").await, 199);
}

async fn the_job_that_an_attempt_hands_over_is_the_one_that_is_stored(db: Db) {
    let facts = |job: &Job| {
        let (input, output) = (job.input(TEXT).unwrap().value, job.output(TEXT).unwrap().to_json().unwrap());
        let times = (job.created_at, job.due_at, job.started_at, job.finished_at);
        let names = (job.kind.clone(), job.queue.clone(), job.waiting_for.clone(), job.cause().map(String::from));
        (job.id, job.status, job.attempts, times, names, input, output)
    };
    let (graph, id) = (router(flaky(1)), db.enqueue(TEXT.job("x".to_string()).queue("own")).await.unwrap());
    db.attempt(id, &graph).await;
    let (heard, ran) = tokio::join!(db.wait(id), db.attempt(id, &graph));
    let stored = facts(&db.job(id).await.unwrap());
    assert_eq!([facts(&heard.unwrap()), facts(&ran)], [stored.clone(), stored]);
}

on_both!(
    the_job_that_an_attempt_hands_over_is_the_one_that_is_stored,
    callers_that_enqueue_together_each_get_their_own_job,
    many_callers_on_one_connection_all_hear,
    a_caller_hears_of_an_end_that_no_worker_made,
    a_caller_outlives_the_runtime_of_one_that_waited_first,
    a_caller_runs_its_own_job_and_a_worker_goes_on_from_a_failure,
    a_worker_takes_over_from_a_caller_that_crashed,
);
