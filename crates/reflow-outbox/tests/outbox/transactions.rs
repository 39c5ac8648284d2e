use reflow_core::prelude::*;
use reflow_outbox::{Kind, Pool, Status, Transaction, durable, transaction};
use sqlx::{Postgres, Sqlite};

use crate::support::*;

const NEXT: Kind<String, String> = Kind::new("next");

/// A step that writes a row, enqueues a job, and runs `then` before it commits.
fn book(db: &Db, then: impl Node<String, String> + 'static) -> BoxNode<String, String> {
    macro_rules! on {
        ($database:ty) => {{
            let write = async_node(|(text, mut tx): (String, Transaction<$database>)| async move {
                sqlx::query("INSERT INTO ledger VALUES ($1)").bind(&text).execute(&mut *tx).await?;
                tx.enqueue(NEXT.job(text.clone()).delay(HOUR).queue("later")).await?;
                Ok(text)
            });
            transaction("book", write.then(then)).undo(NEXT).boxed()
        }};
    }
    match db.pool() {
        Pool::Sqlite(_) => on!(Sqlite),
        Pool::Postgres(_) => on!(Postgres),
    }
}

async fn ledger(db: &Db) {
    db.execute("CREATE TABLE ledger (line TEXT)").await;
}

/// Rows, jobs and undos, which go together.
async fn booked(db: &Db) -> [i64; 3] {
    [db.count("ledger").await, db.count("river_job WHERE queue = 'later'").await, db.count("reflow_undo").await]
}

async fn its_sql_happens_once_through_failures_and_crashes(db: Db) {
    ledger(&db).await;
    let (inside, after, id) = (Gate::new(), Gate::new(), db.send("a").await);
    let graph = router(book(&db, flaky(1).then(inside.node())).then(after.node()));
    let lapse = "UPDATE river_job SET state = 'available' WHERE state = 'running'";
    assert_eq!(db.attempt(id, &graph).await.status, Status::Queued);
    db.crash(id, &graph, inside.reached()).await;
    db.execute(lapse).await;
    assert_eq!(booked(&db).await, [0; 3]);

    inside.open();
    db.crash(id, &graph, after.reached()).await;
    db.execute(lapse).await;
    after.open();
    assert_eq!(db.attempt(id, &graph).await.status, Status::Completed);
    assert_eq!(booked(&db).await, [1; 3]);
}

async fn a_step_that_is_dropped_at_any_await_commits_once(db: Db) {
    ledger(&db).await;
    // Drops the step when it has been polled once, then twice, and so on.
    let impatient =
        compose("impatient", (book(&db, echo()), Calls::default()), async |(book, calls), text: String, cx| {
            let (mut polls, mut step) = (calls.record(""), Box::pin(cx.run(book, text)));
            std::future::poll_fn(|task| match step.as_mut().poll(task) {
                std::task::Poll::Pending if polls == 0 => Err("no patience".into()).into(),
                poll => {
                    polls = polls.saturating_sub(1);
                    poll
                }
            })
            .await
        });
    let at_once = Retry::attempts(1000).backoff(SECOND / 1000, SECOND / 1000);
    let id = db.send("a").await;
    let _worker = db.serve(impatient.retry(at_once).then(flaky(1))).await;
    assert_eq!(db.text(id).await, "a");
    assert_eq!(booked(&db).await, [1; 3]);
}

async fn many_run_beside_other_checkpoints_in_a_worker(db: Db) {
    ledger(&db).await;
    let each = durable("before", echo()).then(book(&db, echo())).then(durable("after", echo()));
    let list = node(|_| Vec::from_iter((0..20).map(|n| (n % 10).to_string())));
    let _worker = db.serve(list.then(map(each, 20)).then(node(|all: Vec<String>| all.concat())).then(flaky(2))).await;
    for id in [db.send("").await, db.send("").await] {
        assert_eq!(db.text(id).await, "0123456789".repeat(2));
    }
    assert_eq!(booked(&db).await, [40; 3]);
}

async fn what_cannot_work_fails_and_says_why(db: Db) {
    ledger(&db).await;
    let other = match db.pool() {
        Pool::Sqlite(_) => transaction("other", node(|(text, _): (String, Transaction<Postgres>)| text)).boxed(),
        Pool::Postgres(_) => transaction("other", node(|(text, _): (String, Transaction<Sqlite>)| text)).boxed(),
    };
    for (graph, why) in
        [(other, "and the outbox is not"), (book(&db, durable("inner", echo())), "cannot hold a durable step")]
    {
        let job = db.attempt(db.send("").await, &router(graph)).await;
        assert!(job.status == Status::Dead && job.cause().unwrap().contains(why), "{job:?}");
    }
    assert!(run(&book(&db, echo()), String::new()).await.unwrap_err().to_string().contains("only an outbox job"));
    assert_eq!(booked(&db).await, [0; 3]);
}

/// On SQLite nobody can take the job while the transaction is open.
#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn on_postgres_an_attempt_that_has_lost_its_job_commits_nothing() {
    let (db, gate) = (Db::postgres().await, Gate::new());
    ledger(&db).await;
    let (id, slow) = (db.send("a").await, router(book(&db, gate.node())));
    let successor = async {
        gate.reached().await;
        db.execute("UPDATE river_job SET state = 'available' WHERE state = 'running'").await;
        db.attempt(id, &router(book(&db, echo()))).await;
        gate.open();
    };
    assert_eq!(tokio::join!(db.attempt(id, &slow), successor).0.status, Status::Completed);
    assert_eq!(booked(&db).await, [1; 3]);
}

on_both!(
    its_sql_happens_once_through_failures_and_crashes,
    a_step_that_is_dropped_at_any_await_commits_once,
    many_run_beside_other_checkpoints_in_a_worker,
    what_cannot_work_fails_and_says_why,
);
