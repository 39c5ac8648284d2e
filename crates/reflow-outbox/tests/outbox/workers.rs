//! Workers that differ, jobs that kill them, and schedules that change.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use reflow_core::prelude::*;
use reflow_outbox::{Filter, JobId, Kind, NewJob, Outbox, Router, Signal, Status, Worker, durable};

use crate::support::*;

const NUMBER: Kind<u32, u32> = Kind::new("number");
const GO: Signal<()> = Signal::new("go");

fn job(text: &str) -> NewJob {
    TEXT.job(text.to_string()).attempts(1)
}

/// Takes no job, and rescues any.
async fn rescuer(db: &Db) -> Worker {
    db.worker(Router::new()).queue("idle", 1).start().await.unwrap()
}

async fn until_left(db: &Db, id: JobId, why: &str) {
    eventually(async || {
        let job = db.job(id).await.unwrap();
        assert!(!job.status.is_finished(), "{job:?}");
        job.status == Status::Queued && job.cause().is_some_and(|cause| cause.contains(why))
    })
    .await;
}

async fn a_worker_that_lacks_the_kind_leaves_the_job_and_does_not_take_it_again(db: Db) {
    let _old = db.worker(router(echo())).queue("default", 2).start().await.unwrap();
    let ids = db.enqueue_all((0..20).map(|n| NUMBER.job(n).attempts(1))).await.unwrap();
    for id in &ids {
        until_left(&db, *id, r#"no route for jobs of kind "number""#).await;
    }
    let left = db.job(ids[0]).await.unwrap();
    for _ in 0..3 {
        assert_eq!(db.text(db.send("behind them").await).await, "behind them");
    }
    let later = db.job(ids[0]).await.unwrap();
    assert_eq!((later.started_at, later.attempts), (left.started_at, 0));

    let _new = db.worker(Router::new().route(NUMBER, node(|n: u32| n))).queue("default", 1).start().await.unwrap();
    let more = db.enqueue_all((0..20).map(|n| NUMBER.job(n).attempts(1))).await.unwrap();
    for id in ids.into_iter().chain(more) {
        let job = db.wait(id).await.unwrap();
        assert_eq!((job.status, job.attempts, job.cause()), (Status::Completed, 1, None));
    }
}

async fn an_old_worker_leaves_a_job_whose_checkpoint_or_input_is_new(db: Db) {
    let calls = Calls::default();
    let wait = || GO.wait().then(node(|(text, ()): (String, ())| text));
    let old = router(pipeline("p", (calls.step("a"), wait(), durable("last", echo()))));
    let new = router(pipeline("p", (calls.step("a"), durable("added", echo()), wait(), durable("last", echo()))));
    let old = old.route(Kind::<bool, bool>::new(NUMBER.name()), node(|flag: bool| flag));
    let new = new.route(NUMBER, node(|n: u32| n));

    let ids = db.enqueue_all([job(""), NUMBER.job(7).attempts(1)]).await.unwrap();
    assert_eq!(db.attempt(ids[0], &new).await.status, Status::Paused);
    let _old = db.worker(old).start().await.unwrap();
    db.signal(ids[0], &GO, ()).await.unwrap();
    until_left(&db, ids[0], "added").await;
    until_left(&db, ids[1], "does not decode").await;

    let _new = db.worker(new).start().await.unwrap();
    assert_eq!(db.text(ids[0]).await, "a1");
    assert_eq!(db.wait(ids[1]).await.unwrap().output(NUMBER).unwrap().value, 7);
}

async fn a_job_that_no_worker_can_run_dies_in_the_end_and_gets_its_time_again_when_resent(db: Db) {
    let start = async |time| db.worker(router(echo())).leave_for(time).start().await.unwrap();
    let (worker, id) = (start(SECOND / 2).await, db.enqueue(NUMBER.job(1)).await.unwrap());
    let job = db.wait(id).await.unwrap();
    assert_eq!((job.status, job.cause()), (Status::Dead, Some(r#"no route for jobs of kind "number""#)));
    worker.shutdown().await.unwrap();

    let resent = SystemTime::now();
    db.resend(id).await.unwrap();
    assert_eq!(db.count("river_job WHERE metadata ->> 'left_at' IS NOT NULL").await, 0);
    let _worker = start(HOUR).await;
    eventually(async || db.job(id).await.unwrap().started_at > Some(resent)).await;
    until_left(&db, id, "no route").await;
}

async fn a_job_keeps_its_place_through_a_crash_and_a_shutdown(db: Db) {
    let gate = Gate::new();
    let crashed = db.enqueue(job("crashed").lease(SECOND)).await.unwrap();
    db.crash(crashed, &router(gate.node()), gate.reached()).await;
    let stopped = db.send("stopped").await;
    let backlog = db.enqueue_all([job("third"), job("fourth")]).await.unwrap();
    db.run(stopped, &router(gate.node()), gate.reached()).await.unwrap();
    let _rescuer = rescuer(&db).await;
    db.until(crashed, Status::Queued).await;

    let calls = Calls::default();
    let order = calls.clone();
    let record = node(move |text: String| order.record(text).to_string());
    let _worker = db.worker(router(record)).queue("default", 1).start().await.unwrap();
    db.wait(backlog[1]).await.unwrap();
    assert_eq!(calls.all(), ["crashed", "stopped", "third", "fourth"]);
}

const URL: &str = "REFLOW_DOOMED_WORKER_URL";

/// Starts this test again as a worker, for as long as that dies.
async fn a_job_that_kills_its_process_takes_no_other_with_it(test: &str, db: impl Future<Output = Db>) {
    if let Ok(url) = std::env::var(URL) {
        let work = async_node(async |text: String| {
            if text == "poison" {
                std::process::exit(9);
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
            Ok(text)
        });
        let _worker = Outbox::open(&url).await.unwrap().worker(router(work)).start().await.unwrap();
        // Ends with the test, however that ends.
        return drop(tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await);
    }
    let db = db.await;
    let jobs = (0..20).map(|n| if n == 5 { job("poison").attempts(5) } else { job("healthy") });
    let mut ids = db.enqueue_all(jobs.map(|job| job.lease(SECOND))).await.unwrap();
    let start = || {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([test, "--exact", "--include-ignored"]).env(URL, &db.url);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
    };
    let (mut worker, mut deaths) = (start(), 0);
    while !db.all().await.iter().all(|job| job.status.is_finished()) {
        if let Some(exit) = worker.try_wait().unwrap() {
            assert_eq!(exit.code(), Some(9));
            (worker, deaths) = (start(), deaths + 1);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    worker.wait().unwrap();

    let poison = db.job(ids.remove(5)).await.unwrap();
    assert_eq!((poison.status, poison.attempts), (Status::Dead, 5));
    assert_eq!(poison.cause(), Some("the process that ran the job stopped responding"));
    assert!(deaths >= 3, "{deaths}");
    for id in ids {
        assert_eq!(db.text(id).await, "healthy");
    }
}

#[tokio::test]
async fn on_sqlite_only_the_job_that_kills_its_process_dies() {
    let test = "workers::on_sqlite_only_the_job_that_kills_its_process_dies";
    patiently(a_job_that_kills_its_process_takes_no_other_with_it(test, Db::sqlite())).await;
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn on_postgres_only_the_job_that_kills_its_process_dies() {
    let test = "workers::on_postgres_only_the_job_that_kills_its_process_dies";
    patiently(a_job_that_kills_its_process_takes_no_other_with_it(test, Db::postgres())).await;
}

async fn long_jobs_that_crashed_together_still_run_together_and_share_no_blame(db: Db) {
    let (gate, _rescuer) = (Gate::new(), rescuer(&db).await);
    let ids = db.enqueue_all([job("").lease(SECOND), job("").lease(SECOND)]).await.unwrap();
    for _ in 0..2 {
        for id in &ids {
            db.until(*id, Status::Queued).await;
            db.crash(*id, &router(gate.node()), gate.reached()).await;
        }
    }
    let _worker = db.serve(gate.node()).await;
    gate.reached().await;
    gate.reached().await;
    assert_eq!(db.count("reflow_job WHERE trial < 0").await, 2, "neither counts as alone");
    gate.open();
    for id in ids {
        assert_eq!(db.text(id).await, "");
    }
}

async fn ticks(db: &Db, name: &str) -> usize {
    let jobs = db.list(Filter::newest(999)).await.unwrap();
    jobs.iter().filter(|job| job.input(TEXT).unwrap().value == name).count()
}

async fn a_changed_schedule_starts_afresh_and_an_unchanged_one_catches_up(db: Db) {
    const DAY: u64 = 24 * 3600 * 1000;
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    // Hours that are far from this one, and a tick of the old one that is two days back.
    let (old, new) = ((now / (DAY / 24) + 10) % 24, (now / (DAY / 24) + 14) % 24);
    let (tick, daily) = ((now / DAY - 2) * DAY + old * (DAY / 24), |hour| format!("0 {hour} * * *"));
    let cases = [
        ("changed", Some(daily(old)), tick, daily(new), 0),
        ("unchanged", Some(daily(old)), tick, daily(old), 1),
        ("respelt", Some(daily(old)), tick, format!("CRON_TZ=UTC 0 {}", daily(old)), 1),
        ("changed since schema 1", None, tick, daily(new), 0),
        ("unchanged since schema 1", None, tick, daily(old), 1),
        ("yet to tick in schema 1", None, tick + 123, daily(old), 1),
    ];
    let mut worker = db.worker(router(echo())).schedule("clock", "* * * * * *", job("clock"));
    for (name, stored, last, cron, _) in &cases {
        db.execute(&match stored {
            Some(old) => {
                format!("INSERT INTO reflow_schedule (name, last_tick, cron) VALUES ('{name}', {last}, '{old}')")
            }
            None => format!("INSERT INTO reflow_schedule (name, last_tick) VALUES ('{name}', {last})"),
        })
        .await;
        worker = worker.schedule(*name, cron, job(name));
    }
    let _worker = worker.start().await.unwrap();
    eventually(async || ticks(&db, "clock").await >= 2).await;
    for (name, .., jobs) in cases {
        eventually(async || ticks(&db, name).await >= jobs).await;
        assert_eq!(ticks(&db, name).await, jobs, "{name}");
    }
}

async fn workers_that_disagree_on_a_schedule_share_its_ticks_and_outlast_each_other(db: Db) {
    let start = async |cron, name| db.worker(router(echo())).schedule("s", cron, job(name)).start().await.unwrap();
    let began = Instant::now();
    let (_old, new) = (start("*/2 * * * * *", "old").await, start("* * * * * *", "new").await);
    eventually(async || ticks(&db, "new").await >= 2).await;
    new.shutdown().await.unwrap();
    let before = ticks(&db, "old").await;
    eventually(async || ticks(&db, "old").await > before).await;
    assert!(db.all().await.len() as u64 <= began.elapsed().as_secs() + 1, "a tick fired twice");
}

on_both!(
    a_worker_that_lacks_the_kind_leaves_the_job_and_does_not_take_it_again,
    an_old_worker_leaves_a_job_whose_checkpoint_or_input_is_new,
    a_job_that_no_worker_can_run_dies_in_the_end_and_gets_its_time_again_when_resent,
    a_job_keeps_its_place_through_a_crash_and_a_shutdown,
    long_jobs_that_crashed_together_still_run_together_and_share_no_blame,
    a_changed_schedule_starts_afresh_and_an_unchanged_one_catches_up,
    workers_that_disagree_on_a_schedule_share_its_ticks_and_outlast_each_other,
);
