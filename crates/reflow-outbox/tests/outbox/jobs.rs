//! Enqueuing, reading, listing, cancelling, scheduling and removing jobs.

use std::collections::HashSet;
use std::time::Duration;

use reflow_core::prelude::*;
use reflow_outbox::{Filter, Kind, Log, NewJob, OutboxError, Resend, Router, Status};
use serde_json::{Value, json};

use crate::support::*;

const JSON: Kind<Value, Value> = Kind::new("json");

fn job(text: &str) -> NewJob {
    TEXT.job(text.to_string())
}

async fn value_hints_tags_and_trace_make_the_trip(db: Db) {
    let value =
        json!({ "nul\0": "a\0b \\u0000 ' \" é 🦀", "float": 1.0, "exact": 0.1 + 0.2, "big": u64::MAX, "none": null });
    let input = Envelope::new(value.clone()).with_hint("from.form", "typed\0").with_tag("tenant", "acme");
    let input = run(&node(|value: Value| value).named("intake"), input).await.unwrap();
    let graph = compose("handle", (), async |(), value: Value, cx| {
        cx.hint("seen", format!("{} {}", cx.tag("tenant").unwrap(), cx.hints().count()));
        Ok(value)
    });
    let _worker = db.worker(Router::new().route(JSON, graph)).start().await.unwrap();

    let job = db.wait(db.enqueue(JSON.job(input)).await.unwrap()).await.unwrap();
    let output = job.output(JSON).unwrap();
    assert_eq!(output.value.to_string(), value.to_string());
    assert_eq!(output.hints().map(|hint| hint.message()).collect::<Vec<_>>(), ["typed\0", "acme 1"]);
    assert_eq!(output.trace().paths().map(|(path, _)| path).collect::<Vec<_>>(), ["intake", "handle"]);
    assert_eq!((job.status, job.attempts, job.cause()), (Status::Completed, 1, None));
    assert_eq!(job.input(JSON).unwrap().value, value);
    assert_eq!(job.envelope().unwrap().tag("tenant"), Some("acme"));
    assert!(job.started_at.is_some() && job.finished_at.is_some());
    assert!(job.output(TEXT).unwrap_err().to_string().contains(r#"of kind "json", not "text""#));
}

async fn jobs_share_the_fate_of_the_callers_transaction(db: Db) {
    db.execute("CREATE TABLE orders (id INTEGER)").await;
    let mut ids = Vec::new();
    for commit in [false, true] {
        with_pool!(db, pool => {
            let mut tx = pool.begin().await.unwrap();
            sqlx::query("INSERT INTO orders VALUES (1)").execute(&mut *tx).await.unwrap();
            ids = db.enqueue_all_in(&mut tx, [job("a"), job("b").key("b")]).await.unwrap();
            ids.push(db.enqueue_in(&mut tx, job("c")).await.unwrap());
            assert!(db.all().await.is_empty());
            if commit { tx.commit().await.unwrap() } else { tx.rollback().await.unwrap() }
        });
        let counts = (db.count("orders").await, db.count("river_job").await, db.count("reflow_job").await);
        assert_eq!(counts, if commit { (1, 3, 3) } else { (0, 0, 0) });
    }
    let _worker = db.serve(echo()).await;
    assert_eq!([db.text(ids[0]).await, db.text(ids[1]).await, db.text(ids[2]).await], ["a", "b", "c"]);
}

async fn priority_queue_and_delay_decide_what_runs_when(db: Db) {
    let jobs = [
        job("last").priority(4),
        job("usual"),
        job("first").priority(1),
        job("elsewhere").queue("other"),
        job("later").delay(HOUR),
    ];
    let ids = db.enqueue_all(jobs).await.unwrap();
    let calls = Calls::default();
    let record = {
        let calls = calls.clone();
        node(move |text: String| calls.record(text).to_string())
    };
    let _worker = db.worker(router(record)).queue("default", 1).start().await.unwrap();
    db.wait(ids[0]).await.unwrap();
    let soon = db.wait(db.enqueue(job("soon").delay(SECOND)).await.unwrap()).await.unwrap();

    assert_eq!(calls.all(), ["first", "usual", "last", "soon"]);
    assert!(soon.started_at.unwrap() > soon.created_at + SECOND / 10);
    let later = db.job(ids[4]).await.unwrap();
    assert!(later.status == Status::Queued && later.due_at.unwrap() > later.created_at + HOUR / 2);
}

async fn a_key_admits_one_job_for_as_long_as_that_is_stored(db: Db) {
    let racing = (0..8).map(|_| db.enqueue(job("first").key("k\0")));
    let ids: HashSet<_> = futures::future::try_join_all(racing).await.unwrap().into_iter().collect();
    let [id] = Vec::from_iter(ids)[..] else { panic!("more than one job") };
    db.attempt(id, &router(echo())).await;

    let batch = [job("x").key("new"), job("again").key("k\0"), job("y").key("new"), JSON.job(json!(1)).key("k\0")];
    let ids = db.enqueue_all(batch).await.unwrap();
    assert_eq!((ids[1], ids[2], db.all().await.len()), (id, ids[0], 3));
    assert_eq!(db.text(id).await, "first");

    db.delete(id).await.unwrap();
    assert_ne!(db.enqueue(job("anew").key("k\0")).await.unwrap(), id);
}

async fn bad_jobs_are_refused_with_the_cause_and_nothing_is_written(db: Db) {
    let deep = (0..200).fold(json!(0), |inner, _| json!([inner]));
    let cases = [
        (job(&"x".repeat(8 << 20)), "the limit is 8388608"),
        (JSON.job(deep), "recursion limit"),
        (Kind::<(), ()>::new("").job(()), "cannot name a kind of job"),
        (job("").priority(0), "from 1 to 4"),
        (job("").attempts(0), "from 1 to 32,767"),
        (job("").attempts(32_768), "from 1 to 32,767"),
        (job("").queue("My Queue"), r#""My Queue" cannot name a queue"#),
        (job("").lease(Duration::ZERO), "at least 1 second"),
        (job("").timeout(Duration::ZERO), "timeout"),
        (job("").key(""), "key cannot be empty"),
    ];
    for (bad, cause) in cases {
        let error = db.enqueue_all([job("good"), bad]).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(db.enqueue_all([]).await.unwrap(), []);
    assert_eq!(db.count("river_job").await, 0);
}

async fn the_largest_inputs_and_options_work(db: Db) {
    let text = "x".repeat((8 << 20) - 100);
    let extreme = job(&text).attempts(32_767).lease(Duration::MAX).timeout(Duration::MAX);
    let ids = db.enqueue_all([extreme, job("").delay(Duration::MAX)]).await.unwrap();
    let _worker = db.worker(router(echo())).retention(Duration::MAX).grace(Duration::MAX).start().await.unwrap();
    assert!(db.text(ids[0]).await == text);
    assert_eq!(db.job(ids[1]).await.unwrap().status, Status::Queued);
}

async fn bad_workers_do_not_start(db: Db) {
    let worker = || db.worker(router(echo()));
    let cases = [
        (db.worker(router(echo()).route(TEXT, echo())), r#""text" has two routes"#),
        (worker().queue("default", 0), "concurrency from 1"),
        (worker().schedule("s", "every day", job("")), r#"schedule "s""#),
        (worker().schedule("s", "0 0 30 2 *", job("")), "no date that is still to come"),
        (worker().schedule("s", "CRON_TZ=Europe/Atlantis @daily", job("")), "Europe/Atlantis"),
        (worker().schedule("s", "@daily", job("").key("k")), "cannot have a key"),
        (worker().schedule("s", "@daily", job("")).schedule("s", "@hourly", job("")), "two schedules"),
    ];
    for (bad, cause) in cases {
        let error = bad.start().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

async fn jobs_are_listed_newest_first_and_found_by_prefix(db: Db) {
    let ids = db.enqueue_all((0..20).map(|n| job(&n.to_string())).chain([JSON.job(json!(0))])).await.unwrap();
    db.attempt(ids[3], &router(echo())).await;
    let list = async |filter| db.list(filter).await.unwrap().iter().map(|job| job.id).collect::<Vec<_>>();

    assert_eq!(list(Filter::newest(2)).await, [ids[20], ids[19]]);
    assert_eq!(list(Filter::newest(2).before(ids[19])).await, [ids[18], ids[17]]);
    assert_eq!(list(Filter::newest(1).kind("text")).await, [ids[19]]);
    assert_eq!(list(Filter::newest(9).status(Status::Completed).kind("text")).await, [ids[3]]);
    assert_eq!(list(Filter::newest(99).status(Status::Queued)).await.len(), 20);

    let texts: Vec<_> = ids.iter().map(ToString::to_string).collect();
    assert_eq!(db.find(&format!(" {}\n", texts[7][..11].to_uppercase())).await.unwrap(), ids[7]);
    assert_eq!(db.find(&texts[7]).await.unwrap(), texts[7].parse().unwrap());
    let mut starts = HashSet::new();
    let shared = texts.iter().map(|text| &text[..1]).find(|start| !starts.insert(*start)).unwrap();
    assert!(matches!(db.find(shared).await, Err(OutboxError::Ambiguous(_))));
    for nothing in ["", "%", "'", "\0", "----"] {
        assert!(matches!(db.find(nothing).await, Err(OutboxError::NotFound(_))));
    }
}

async fn a_cancel_stops_a_queued_or_a_running_job(db: Db) {
    let (calls, gate) = (Calls::default(), Gate::new());
    let queued = db.send("queued").await;
    db.cancel(queued).await.unwrap();
    db.cancel(queued).await.unwrap();
    let _worker = db.serve(calls.step("a").then(gate.node())).await;
    let running = db.enqueue(job("").attempts(1)).await.unwrap();
    gate.reached().await;
    db.cancel(running).await.unwrap();

    let job = db.wait(running).await.unwrap();
    assert_eq!(job.status, Status::Cancelled);
    assert_eq!(job.envelope().unwrap().trace().find("chain/gate").unwrap().status(), reflow_core::Status::Cancelled);
    assert_eq!(db.job(queued).await.unwrap().status, Status::Cancelled);

    gate.open();
    db.resend(running).await.unwrap();
    assert_eq!((db.text(running).await, calls.all().len()), ("a1".into(), 1));
    assert!(matches!(db.cancel(running).await, Err(OutboxError::WrongStatus { status: Status::Completed, .. })));
    assert!(matches!(db.resend_with(running, Resend::default()).await, Err(OutboxError::WrongStatus { .. })));
}

async fn run_takes_the_given_job_and_no_other(db: Db) {
    let (other, mine) = (db.send("other").await, db.send("mine").await);
    let (gate, graph) = (Gate::new(), router(echo()));
    assert_eq!(db.attempt(mine, &graph).await.output(TEXT).unwrap().value, "mine");
    assert_eq!(db.job(other).await.unwrap().status, Status::Queued);
    let again = db.run(mine, &graph, std::future::pending::<()>()).await.unwrap_err();
    assert_eq!(again.to_string(), format!("job {mine} is completed, so it cannot be run"));

    let (id, held) = (db.enqueue(job("").lease(3 * SECOND)).await.unwrap(), router(gate.node()));
    let cancel = async {
        gate.reached().await;
        db.cancel(id).await.unwrap();
    };
    assert_eq!(tokio::join!(db.attempt(id, &held), cancel).0.status, Status::Cancelled);
}

fn say(lines: &'static [&str]) -> impl Node<String, String> {
    compose("say", lines, async |lines, text: String, cx| {
        lines.iter().for_each(|line| Log::of(cx).unwrap().write(*line));
        Ok(text)
    })
}

async fn a_log_is_read_while_it_grows_across_attempts(db: Db) {
    let (gate, saved) = (Gate::new(), reflow_outbox::durable("saved", say(&["a", "b\0\n"])));
    let _worker = db.serve(pipeline("p", (saved, say(&["c"]), gate.node(), say(&["d"]), flaky(1)))).await;
    let id = db.send("").await;
    eventually(async || db.log(id, 0).await.unwrap().len() == 3).await;
    gate.open();
    db.wait(id).await.unwrap();

    let lines = ["a", "b\0\n", "c", "d", "c", "d"];
    for skip in [0, 1, 2, 3, 5, 6, usize::MAX] {
        assert_eq!(db.log(id, skip).await.unwrap(), lines[skip.min(6)..]);
    }
    db.delete(id).await.unwrap();
    assert_eq!(db.count("reflow_log").await, 0);
}

async fn finished_jobs_expire_but_not_dead_letters_or_kept_ones(db: Db) {
    let ids =
        db.enqueue_all([job("kept").keep(), job("dead").attempts(1), job("done"), job("cancelled")]).await.unwrap();
    let graph = router(Calls::default().step("a"));
    db.attempt(ids[0], &graph).await;
    db.attempt(ids[1], &router(flaky(1))).await;
    db.attempt(ids[2], &graph).await;
    db.cancel(ids[3]).await.unwrap();
    db.execute("UPDATE river_job SET finalized_at = '2001-01-01 00:00:00.000'").await;
    let recent = db.send("recent").await;
    db.attempt(recent, &graph).await;

    let _worker = db.serve(echo()).await;
    eventually(async || db.all().await.len() < 5).await;
    // River's own cleaner has its first turn within a second.
    tokio::time::sleep(2 * SECOND).await;
    assert_eq!(db.all().await.iter().map(|job| job.id).collect::<Vec<_>>(), [recent, ids[1], ids[0]]);
    assert_eq!((db.count("reflow_checkpoint").await, db.count("reflow_job").await), (2, 3));
}

async fn a_large_batch_keeps_its_order_and_its_keys(db: Db) {
    let jobs = (0..5002).map(|n| job(&n.to_string()).key((n % 5001).to_string()));
    let ids = db.enqueue_all(jobs).await.unwrap();
    assert_eq!((db.count("reflow_job").await, ids[5001]), (5001, ids[0]));
    assert_eq!(db.job(ids[5000]).await.unwrap().input(TEXT).unwrap().value, "5000");
}

async fn each_tick_fires_once_among_workers(db: Db) {
    db.execute("INSERT INTO reflow_schedule (name, last_tick) VALUES ('missed', 1)").await;
    let start = async || {
        let worker = db.worker(router(echo())).schedule(
            "missed",
            "CRON_TZ=Europe/Paris 0 0 1 1 *",
            JSON.job(json!(0)).queue("idle"),
        );
        worker.schedule("often", "* * * * * *", job("tick")).start().await.unwrap()
    };
    let began = std::time::Instant::now();
    let _without_schedule = db.serve(echo()).await;
    let _workers = tokio::join!(start(), start(), start());
    let count = async |kind| db.list(Filter::newest(999).kind(kind)).await.unwrap().len();
    eventually(async || count("text").await >= 3).await;

    assert!(count("text").await as u64 <= began.elapsed().as_secs() + 1);
    assert_eq!(count("json").await, 1, "decades of missed ticks make one job");
}

on_both!(
    value_hints_tags_and_trace_make_the_trip,
    jobs_share_the_fate_of_the_callers_transaction,
    priority_queue_and_delay_decide_what_runs_when,
    a_key_admits_one_job_for_as_long_as_that_is_stored,
    bad_jobs_are_refused_with_the_cause_and_nothing_is_written,
    the_largest_inputs_and_options_work,
    bad_workers_do_not_start,
    jobs_are_listed_newest_first_and_found_by_prefix,
    a_cancel_stops_a_queued_or_a_running_job,
    run_takes_the_given_job_and_no_other,
    a_log_is_read_while_it_grows_across_attempts,
    finished_jobs_expire_but_not_dead_letters_or_kept_ones,
    a_large_batch_keeps_its_order_and_its_keys,
    each_tick_fires_once_among_workers,
);
