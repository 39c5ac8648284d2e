//! The cache in a database.

use std::time::Duration;

use reflow_core::prelude::*;
use reflow_outbox::{Status, cache_on, durable, open_cache};

use crate::support::*;

on_both!(
    answers_outlive_their_cache_and_need_no_outbox,
    a_keyed_batch_runs_each_distinct_item_once,
    any_text_comes_back_as_it_was,
    a_refused_answer_is_gone_for_the_next_read_and_the_next_program,
    old_answers_are_not_given_and_expired_ones_are_removed,
    a_row_that_is_unreadable_or_anothers_is_a_miss,
    a_broken_database_fails_calls_and_keeps_refusals_for_later,
    the_first_version_of_the_table_opens,
    jobs_share_answers_and_a_hit_moves_no_checkpoint,
    one_jobs_approval_is_never_anothers,
);

async fn ask(graph: &impl Node<String, String>, text: &str) -> String {
    run(graph, text.to_string()).await.unwrap().value
}

fn refusing(node: impl Node<String, String>, bad: &'static str) -> impl Node<String, String> {
    node.with_settle(move |text, _| text.map(|text| if text == bad { Settled::Retry } else { Settled::Done(text) }))
}

async fn answers_outlive_their_cache_and_need_no_outbox(db: Db) {
    let (location, calls) = (db.another().await, Calls::default());
    let opened = futures::future::try_join_all((0..4).map(|_| open_cache(&location))).await.unwrap();
    for cache in opened {
        assert_eq!(ask(&calls.node("a").cached(&cache, "a", 1), "").await, "a1");
    }
    let cache = open_cache(&location).await.unwrap();
    assert_eq!(ask(&calls.node("a").cached(&cache, "a", 1), "").await, "a1");
    assert_eq!(ask(&calls.node("a").cached(&cache, "a", 2), "").await, "a2");
}

async fn a_keyed_batch_runs_each_distinct_item_once(db: Db) {
    let (calls, mut runs) = (Calls::default(), Vec::new());
    for _ in 0..2 {
        let work = flaky(3).then(calls.node("a")).retry(4).cached(&open_cache(&db.url).await.unwrap(), "a", 1);
        let items = from_iter((0..600).map(|n| format!("{} ", n / 2)));
        let results = collect(pool_by_key(work, items, 64, |item| item.position().unwrap() % 50)).await.unwrap();
        runs.push(Vec::from_iter(results.into_iter().map(|result| result.value)));
    }
    assert!(runs[0].iter().enumerate().all(|(n, text)| text.starts_with(&format!("{} ", n / 2))));
    assert_eq!(runs[0], runs[1]);
    assert_eq!((calls.all().len(), db.count("reflow_cache_v1").await), (300, 300));
}

async fn any_text_comes_back_as_it_was(db: Db) {
    let (cache, calls) = (cache_on(db.pool().clone()).await.unwrap(), Calls::default());
    let graph = calls.node("a").cached(&cache.expire_after(Duration::MAX), "a", 1);
    let text = "\0 \\u0000 ' \" {now} $1 1.0 🦀\n";
    assert_eq!([ask(&graph, text).await, ask(&graph, text).await], [0, 1].map(|_| format!("{text}a1")));
}

async fn a_refused_answer_is_gone_for_the_next_read_and_the_next_program(db: Db) {
    let (cache, calls) = (open_cache(&db.url).await.unwrap(), Calls::default());
    assert_eq!(ask(&refusing(calls.node("a").cached(&cache, "a", 1), "a1").retry(2), "").await, "a2");
    assert_eq!(db.count("reflow_cache_v1").await, 1);

    run(&refusing(calls.node("a").cached(&cache, "a", 1), "a2"), String::new()).await.unwrap_err();
    drop(cache);
    assert_eq!(db.count("reflow_cache_v1").await, 0);
}

async fn old_answers_are_not_given_and_expired_ones_are_removed(db: Db) {
    let (cache, calls) = (open_cache(&db.url).await.unwrap(), Calls::default());
    let forever = calls.node("a").cached(&cache, "a", 1);
    let hourly = calls.node("a").cached(&cache.expire_after(HOUR), "a", 1);
    let wait_an_hour =
        || db.execute("UPDATE reflow_cache_v1 SET saved_at = saved_at - 3600000, expires_at = expires_at - 3600000");

    assert_eq!([ask(&forever, "").await, ask(&hourly, "").await], ["a1", "a1"]);
    wait_an_hour().await;
    assert_eq!([ask(&forever, "").await, ask(&hourly, "").await], ["a1", "a2"]);
    wait_an_hour().await;
    assert_eq!(ask(&forever, "").await, "a3");

    db.execute(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2500)
         INSERT INTO reflow_cache_v1 SELECT i, 0, 0, 1, '' FROM n",
    )
    .await;
    let _sweeping = open_cache(&db.url).await.unwrap();
    eventually(async || db.count("reflow_cache_v1").await == 1).await;
    assert_eq!(ask(&forever, "").await, "a3");
}

async fn a_row_that_is_unreadable_or_anothers_is_a_miss(db: Db) {
    let graph = Calls::default().node("a").cached(&open_cache(&db.url).await.unwrap(), "a", 1);
    ask(&graph, "").await;
    for (change, expected) in [("answer = 'torn'", "a2"), ("rest = 7", "a3")] {
        db.execute(&format!("UPDATE reflow_cache_v1 SET {change}")).await;
        assert_eq!([ask(&graph, "").await, ask(&graph, "").await], [expected; 2]);
    }
}

async fn a_broken_database_fails_calls_and_keeps_refusals_for_later(db: Db) {
    let (cache, calls, gate) = (open_cache(&db.url).await.unwrap(), Calls::default(), Gate::new());
    let graph = calls.node("a").cached(&cache, "a", 1);
    let judged = refusing((&graph).then(gate.node()), "a1");
    let (refused, ()) = tokio::join!(run(&judged, String::new()), async {
        gate.reached().await;
        db.execute("ALTER TABLE reflow_cache_v1 RENAME TO away").await;
        gate.open();
    });
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Refused);

    let failure = run(&graph, String::new()).await.unwrap_err();
    assert!(failure.to_string().contains("cache database") && !failure.error().is_permanent(), "{failure}");
    db.execute("ALTER TABLE away RENAME TO reflow_cache_v1").await;
    assert_eq!(ask(&graph, "").await, "a2");
}

async fn the_first_version_of_the_table_opens(db: Db) {
    db.execute(include_str!("../fixtures/cache-v1.sql")).await;
    let graph = Calls::default().node("a").cached(&open_cache(&db.url).await.unwrap(), "greet", 3);
    let input = Envelope::new("Ann".to_string()).with_hint("tone", "warm").with_tag("tenant", "north");
    let output = run(&graph, input).await.unwrap();
    assert_eq!((&*output.value, output.tag("language")), ("Dear Ann", Some("en")));
    assert_eq!(output.last_hint("greeting.formal").unwrap().message(), "no first names");
}

async fn jobs_share_answers_and_a_hit_moves_no_checkpoint(db: Db) {
    let (cache, calls) = (cache_on(db.pool().clone()).await.unwrap(), Calls::default());
    let look_up = calls.step("s").then(calls.node("a")).cached(&cache, "look up", 1);
    let router = router(look_up.then(durable("s", calls.node("b"))).then(flaky(1)));

    let first = db.send("").await;
    assert_ne!(db.attempt(first, &router).await.status, Status::Completed);
    assert_eq!(db.attempt(first, &router).await.output(TEXT).unwrap().value, "s1a1b1");
    let second = db.send("").await;
    assert_eq!(db.attempt(second, &router).await.output(TEXT).unwrap().value, "s1a1b2");
}

async fn one_jobs_approval_is_never_anothers(db: Db) {
    const APPROVAL: reflow_outbox::Signal<String> = reflow_outbox::Signal::new("approval");
    let approve = || durable("approve", APPROVAL.wait().then(node(|(_, by): (String, String)| by)));
    let cache = Cache::in_memory(10);
    // The second ends in an attempt that has the approval only from a checkpoint.
    for router in [router(approve().cached(&cache, "a", 1)), router(approve().then(flaky(1)).cached(&cache, "b", 1))] {
        let first = db.send("").await;
        db.signal(first, &APPROVAL, "Ada".to_string()).await.unwrap();
        let mut job = db.attempt(first, &router).await;
        if job.status != Status::Completed {
            job = db.attempt(first, &router).await;
        }
        assert_eq!(job.output(TEXT).unwrap().value, "Ada");
        assert_eq!(db.attempt(db.send("").await, &router).await.status, Status::Paused);
    }
}

#[tokio::test]
async fn a_place_that_cannot_hold_a_cache_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let notes = folder.path().join("notes.txt").display().to_string();
    std::fs::write(&notes, "These are my notes.").unwrap();
    for (location, why) in
        [("sqlite::memory:", "needs a file"), ("redis://cache", "a cache is on"), (&notes, "not a database")]
    {
        let error = open_cache(location).await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
    assert_eq!(std::fs::read_to_string(notes).unwrap(), "These are my notes.");
}

#[tokio::test]
async fn the_table_is_made_as_its_first_version_was() {
    let schema = async |db: &Db| {
        let read = "SELECT sql FROM sqlite_schema WHERE tbl_name = 'reflow_cache_v1' ORDER BY name";
        with_pool!(db, pool => sqlx::query_scalar::<_, String>(read).fetch_all(pool).await.unwrap())
    };
    let (made, pinned) = (Db::sqlite().await, Db::sqlite().await);
    open_cache(&made.url).await.unwrap();
    pinned.execute(&include_str!("../fixtures/cache-v1.sql").replace("id BIGINT", "id INTEGER")).await;
    assert_eq!(schema(&made).await, schema(&pinned).await);
}
