//! Concurrency and rates by key.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use reflow_core::prelude::*;
use reflow_outbox::{Filter, JobId, NewJob, Outbox, OutboxError, Signal, Status};

use crate::support::*;

fn job(text: &str) -> NewJob {
    TEXT.job(text.to_string())
}

/// Stays in the job "hold" until the gate opens.
fn holding(gate: &Gate) -> impl Node<String, String> + use<> {
    compose(
        "holding",
        gate.node(),
        async |gate, text: String, cx| {
            if text == "hold" { cx.run(gate, text).await } else { Ok(text) }
        },
    )
}

/// Shows that a worker has had its chance to start these jobs.
async fn stay_queued(db: &Db, ids: &[JobId]) {
    for _ in 0..2 {
        db.text(db.enqueue(job("").concurrency("bystander", 1).priority(4)).await.unwrap()).await;
    }
    for id in ids {
        assert_eq!(db.job(*id).await.unwrap().status, Status::Queued);
    }
}

async fn concurrency_holds_across_workers_queues_and_retries(db: Db) {
    let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let count = || {
        compose("count", counts.clone(), async |counts, text: String, _| {
            counts[1].fetch_max(counts[0].fetch_add(1, SeqCst) + 1, SeqCst);
            tokio::time::sleep(Duration::from_millis(5)).await;
            counts[0].fetch_sub(1, SeqCst);
            Ok(text)
        })
    };
    let mut workers = Vec::new();
    for _ in 0..3 {
        let worker = Outbox::open(&db.url).await.unwrap().worker(router(count().then(flaky(5))));
        workers.push(worker.queue("a", 10).queue("b", 10).start().await.unwrap());
    }
    let jobs = (0..60).map(|number| job("").queue(["a", "b"][number % 2]).attempts(20).concurrency("tenant", 3));
    for id in db.enqueue_all(jobs).await.unwrap() {
        db.text(id).await;
    }
    assert!(counts[1].load(SeqCst) <= 3, "{counts:?}");
}

async fn jobs_that_wait_for_their_key_hold_no_slot(db: Db) {
    let gate = Gate::new();
    db.enqueue_all((0..300).map(|_| job("hold").concurrency("busy", 2))).await.unwrap();
    let _worker = db.worker(router(holding(&gate))).queue("default", 3).start().await.unwrap();
    gate.reached().await;
    gate.reached().await;
    for other in [job("x").concurrency("other", 2), job("x")] {
        assert_eq!(db.text(db.enqueue(other).await.unwrap()).await, "x");
    }
    assert_eq!(db.list(Filter::newest(999).status(Status::Running)).await.unwrap().len(), 2);
}

async fn a_ready_key_is_found_among_many_that_are_at_their_limit(db: Db) {
    let _worker = db.serve(echo()).await;
    let jobs = || (0..150).map(|key| job("").rate(format!("key {key}"), 1, HOUR));
    for id in db.enqueue_all(jobs()).await.unwrap() {
        db.text(id).await;
    }
    let held = db.enqueue_all(jobs()).await.unwrap();
    for key in ["z", "key 70'\"", "a", "é"] {
        db.text(db.enqueue(job("").rate(key, 1, HOUR)).await.unwrap()).await;
    }
    stay_queued(&db, &held).await;
}

async fn keys_take_turns_within_a_priority(db: Db) {
    let calls = Calls::default();
    let keyed = |key: &str| job(key).concurrency(key, 100);
    let jobs = [keyed("a"), keyed("a"), keyed("a"), job("none"), job("none"), keyed("b"), keyed("c").priority(3)];
    let ids = db.enqueue_all(jobs).await.unwrap();
    let seen = calls.clone();
    let note = node(move |text: String| seen.record(text).to_string());
    let _worker = db.worker(router(note)).queue("default", 1).start().await.unwrap();
    db.text(ids[6]).await;
    assert_eq!(calls.all(), ["none", "a", "b", "none", "a", "a", "c"]);
}

async fn a_pause_a_cancel_and_a_death_each_free_the_place(db: Db) {
    const GO: Signal<()> = Signal::new("go");
    let gate = Gate::new();
    let steps = (GO.wait(), gate.node());
    let graph = compose("graph", steps, async |(wait, gate), text: String, cx| match &*text {
        "pause" => Ok(cx.run(wait, text).await?.0),
        "hold" => cx.run(gate, text).await,
        "die" => Err(Error::permanent("no")),
        _ => Ok(text),
    });
    let ids =
        db.enqueue_all(["pause", "die", "hold", "last"].map(|text| job(text).concurrency("key", 1))).await.unwrap();
    let _worker = db.serve(graph).await;
    gate.reached().await;
    db.signal(ids[0], &GO, ()).await.unwrap();
    db.resend(ids[1]).await.unwrap();
    stay_queued(&db, &[ids[0], ids[1], ids[3]]).await;

    db.cancel(ids[2]).await.unwrap();
    assert_eq!([db.text(ids[0]).await, db.text(ids[3]).await], ["pause", "last"]);
}

async fn a_crashed_job_keeps_its_place_until_its_lease_lapses(db: Db) {
    let gate = Gate::new();
    let ids = db.enqueue_all([0, 1].map(|_| job("").concurrency("key", 1).lease(HOUR).no_restart())).await.unwrap();
    db.crash(ids[0], &router(gate.node()), gate.reached()).await;
    let _worker = db.serve(echo()).await;
    stay_queued(&db, &ids[1..]).await;
    db.execute("UPDATE reflow_job SET lease_ms = 0 WHERE job = (SELECT min(job) FROM reflow_job)").await;
    db.text(ids[1]).await;
}

async fn a_rate_holds_in_every_period_across_workers(db: Db) {
    let period = Duration::from_millis(150);
    let _workers = [db.serve(echo()).await, db.serve(echo()).await];
    let mut starts = Vec::new();
    for id in db.enqueue_all((0..20).map(|_| job("").rate("api", 4, period).concurrency("api", 3))).await.unwrap() {
        starts.push(db.wait(id).await.unwrap().started_at.unwrap());
    }
    starts.sort();
    assert!(starts.windows(5).all(|five| five[4] >= five[0] + period), "{starts:?}");
}

async fn a_retry_counts_as_a_start_and_a_restart_forgets_none(db: Db) {
    let id = db.enqueue(job("fail").rate("api", 3, HOUR)).await.unwrap();
    let graph = || try_node(|text: String| if text == "fail" { Err("no".into()) } else { Ok(text) });
    let worker = db.serve(graph()).await;
    eventually(async || db.job(id).await.unwrap().attempts == 3).await;
    worker.shutdown().await.unwrap();
    let _worker = db.serve(graph()).await;
    stay_queued(&db, &[id]).await;
    assert_eq!(db.job(id).await.unwrap().attempts, 3);
}

async fn a_job_that_is_run_by_hand_waits_for_its_limits(db: Db) {
    let (gate, limited) = (Gate::new(), |text| job(text).concurrency("key", 1).rate("key", 2, HOUR));
    let (graph, never) = (router(holding(&gate)), std::future::pending::<()>);
    let second = async {
        gate.reached().await;
        let stopped = db.enqueue_and_run(limited("second"), &graph, async {}).await.unwrap();
        assert_eq!((stopped.status, stopped.attempts), (Status::Queued, 0));
        gate.open();
        db.attempt(stopped.id, &graph).await
    };
    let (first, second) = tokio::join!(db.enqueue_and_run(limited("hold"), &graph, never()), second);
    assert_eq!((first.unwrap().status, second.status), (Status::Completed, Status::Completed));
    assert_eq!(db.enqueue_and_run(limited("third"), &graph, async {}).await.unwrap().attempts, 0);
}

async fn children_share_their_parents_key_while_it_is_paused(db: Db) {
    const ALL: reflow_outbox::Kind<Vec<String>, Vec<String>> = reflow_outbox::Kind::new("all");
    let child = TEXT.child().job(|job, _| job.concurrency("tenant", 1));
    let _worker = db.worker(router(echo()).route(ALL, map(child, 10))).start().await.unwrap();
    let texts = Vec::from_iter((0..10).map(|number| number.to_string()));
    let id = db.enqueue(ALL.job(texts.clone()).concurrency("tenant", 1)).await.unwrap();
    assert_eq!(db.wait(id).await.unwrap().output(ALL).unwrap().value, texts);
}

async fn limits_that_cannot_hold_are_refused(db: Db) {
    let cases = [
        (job("").concurrency("key", 0), "at least 1"),
        (job("").rate("key", 0, SECOND), "at least 1 start"),
        (job("").rate("key", 1, Duration::ZERO), "at least 1 ms"),
        (job("").concurrency("", 1), "cannot name a limit"),
        (job("").concurrency("a", 1).rate("b", 1, SECOND), "the same key"),
    ];
    for (job, cause) in cases {
        let error = db.enqueue(job).await.unwrap_err();
        assert!(matches!(&error, OutboxError::Invalid(why) if why.contains(cause)), "{error}");
    }
    let _worker = db.serve(echo()).await;
    db.text(db.enqueue(job("").concurrency("key", u32::MAX).rate("key", u32::MAX, Duration::MAX)).await.unwrap()).await;
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn a_job_that_someone_keeps_locked_holds_up_no_other_key() {
    let db = Db::postgres().await;
    let ids = db.enqueue_all([job("").concurrency("a", 1).priority(1), job("").concurrency("b", 1)]).await.unwrap();
    let reflow_outbox::Pool::Postgres(pool) = db.pool() else { unreachable!() };
    let mut tx = pool.begin().await.unwrap();
    db.signal_in(&mut tx, ids[0], &Signal::named("any"), ()).await.unwrap();
    let _worker = db.serve(echo()).await;
    patiently(async {
        assert_eq!(db.text(ids[1]).await, "");
        tx.commit().await.unwrap();
        assert_eq!(db.text(ids[0]).await, "");
    })
    .await;
}

on_both!(
    concurrency_holds_across_workers_queues_and_retries,
    jobs_that_wait_for_their_key_hold_no_slot,
    a_ready_key_is_found_among_many_that_are_at_their_limit,
    keys_take_turns_within_a_priority,
    a_pause_a_cancel_and_a_death_each_free_the_place,
    a_crashed_job_keeps_its_place_until_its_lease_lapses,
    a_rate_holds_in_every_period_across_workers,
    a_retry_counts_as_a_start_and_a_restart_forgets_none,
    a_job_that_is_run_by_hand_waits_for_its_limits,
    children_share_their_parents_key_while_it_is_paused,
    limits_that_cannot_hold_are_refused,
);
