use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use reflow_core::prelude::*;
use reflow_outbox::{Kind, Outbox, Transaction, durable, job_attempt, sleep, sqlx, transaction};
use reflow_test::Trial;

use crate::support::*;

fn watched<N: Node<u32, u32> + 'static>(graph: impl Fn(&Bank) -> N + Send + Sync + 'static) -> Trial<u32, u32> {
    let [bank, watched, tallied] = std::array::repeat(Bank::default());
    Trial::new(move || graph(&bank))
        .watch(move || watched.charges())
        .tally(move || tallied.total())
        .answer(&APPROVAL, |_: u32| true)
}

#[tokio::test]
async fn a_safe_graph_passes() {
    let trial = watched(|bank| {
        let each = node(|n: u32| vec![n, n, 1]).then(map(durable("each", bank.charge(true)), 2));
        pipeline(
            "p",
            (durable("charge", bank.charge(true)), sleep(HOUR), approved(), each, node(|all: Vec<u32>| all[0])),
        )
    });
    assert_eq!(trial.sweep(5).await.unwrap().unwrap().value, 5);
}

#[tokio::test]
async fn a_step_that_is_not_durable_is_named_and_no_other() {
    for place in 0..3 {
        let trial = watched(move |bank| {
            let mut steps = vec![durable("safe", bank.charge(true)).boxed(), step("a").boxed()];
            steps.insert(place, bank.charge(false).named("unsafe").boxed());
            pipeline("p", steps)
        });
        let report = trial.sweep(5).await.unwrap_err().to_string();
        assert_has(&report, &["`p/unsafe` repeats its effect after a crash", "the tally has changed"]);
        assert_eq!(report.matches("repeats its effect").count(), 1, "{report}");
    }
}

#[tokio::test]
async fn so_is_a_durable_one_whose_service_ignores_the_key() {
    let report = watched(|bank| durable("charge", bank.charge(false))).sweep(5).await.unwrap_err();
    assert_has(report, &["`charge/bank` repeats its effect after a crash before the checkpoint of `charge`"]);
}

#[tokio::test]
async fn an_effect_before_a_wait_repeats_with_no_crash() {
    let report = watched(|bank| pipeline("p", (bank.charge(false), approved()))).sweep(5).await.unwrap_err();
    assert_has(report, &["`p/bank` repeats its effect with no crash at all"]);
}

#[tokio::test]
async fn an_input_that_changes_with_each_attempt_shows_as_another_result() {
    static CLOCK: AtomicU32 = AtomicU32::new(0);
    let trial = Trial::new(|| pipeline("p", (node(|_: u32| CLOCK.fetch_add(1, Relaxed)), step("a"), node(|_: u32| 0))));
    assert_has(
        trial.sweep(5).await.unwrap_err(),
        &["after a crash after the checkpoint of `p/a`", "has another input"],
    );
}

#[tokio::test]
async fn a_crash_uses_no_attempt_and_a_transaction_happens_once() {
    let folder = tempfile::tempdir().unwrap();
    let outbox = Outbox::open(&folder.path().join("shop.db").display().to_string()).await.unwrap();
    let reflow_outbox::Pool::Sqlite(pool) = outbox.pool().clone() else { unreachable!() };
    sqlx::query("CREATE TABLE paid (cents)").execute(&pool).await.unwrap();
    let graph = || {
        let add = async_node(|(cents, mut tx): (u32, Transaction<sqlx::Sqlite>)| async move {
            sqlx::query("INSERT INTO paid VALUES ($1)").bind(cents).execute(&mut *tx).await?;
            Ok(cents)
        });
        let take = async_node(|(_, mut tx): (u32, Transaction<sqlx::Sqlite>)| async move {
            Ok(sqlx::query("DELETE FROM paid").execute(&mut *tx).await?.rows_affected())
        });
        transaction("add", add)
            .then(transaction("take", take))
            .then(context_node(|rows, cx| Ok((rows, job_attempt(cx)))))
    };
    let kind = Kind::new("pay");
    let trial = Trial::routed(kind, move || reflow_outbox::Router::new().route(kind, graph())).outbox(outbox);
    assert_eq!(trial.sweep(5).await.unwrap().unwrap().value, (1, Some(1)));
}
