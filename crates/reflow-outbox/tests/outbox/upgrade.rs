//! Jobs that release 0.1 left unfinished go on under this version.
//!
//! `fixtures/release-0.1` has a dump of each database, and a ledger of every call that 0.1 made for those jobs, with
//! its idempotency key. The graphs below are the ones that it ran, so they must not change either.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use reflow_core::Repeated;
use reflow_core::prelude::*;
use reflow_outbox::{Job, Kind, Payload, Pool, Router, Signal, Status, durable, idempotency_key};
use serde::{Deserialize, Serialize};
use sqlx::{Connection, PgConnection, SqliteConnection};

use crate::support::*;

/// Makes nodes that note each call as a ledger does: the job, `label(input)` and the key.
#[derive(Clone)]
struct Steps {
    job: &'static str,
    calls: Calls,
}

impl Steps {
    fn note(&self, label: &str, input: &str, cx: &Context) {
        self.calls.record(format!("{}\t{label}({input})\t{}", self.job, idempotency_key(cx).unwrap()));
    }

    /// Appends its label to the text. It is not durable.
    fn call(&self, label: &'static str) -> impl Node<String, String> + use<> {
        compose("call", (self.clone(), label), async |(steps, label), text: String, cx| {
            steps.note(label, &text, cx);
            Ok(text + label)
        })
    }

    /// A durable call. Digits are no part of its name, so `p1` and `p2` are namesakes.
    fn step(&self, label: &'static str) -> impl Node<String, String> + use<> {
        durable(label.trim_end_matches(char::is_numeric), self.call(label))
    }

    fn resolving<N: Node<String, String>>(&self, node: N) -> impl Node<String, String> + use<N> {
        let steps = self.clone();
        node.with_resolve(move |text, cx| {
            steps.note("resolve", text, cx);
            Ok(())
        })
    }

    fn settling<N: Node<String, String>>(&self, node: N) -> impl Node<String, String> + use<N> {
        let steps = self.clone();
        node.with_settle(move |text, cx| {
            let text = text?;
            steps.note("settle", &text, cx);
            Ok(Settled::Done(text))
        })
    }

    /// Appends what comes back from a durable step that returns `value`.
    fn value<T: Payload + Clone + Debug + Sync>(&self, name: &'static str, value: T) -> BoxNode<String, String> {
        let step = durable(name, self.call(name).then(node(move |_: String| value.clone())).named("make"));
        compose("show", step, async |step, text: String, cx| {
            Ok(format!("{text}{:?} ", cx.run(step, String::new()).await?))
        })
        .boxed()
    }
}

/// Namesakes in, between and after two wrapped chains.
macro_rules! wrapped_chains {
    ($s:ident, $chain:ident => $wrapped:expr) => {{
        let $chain = $s.step("p1").then($s.step("p2"));
        let first = $wrapped;
        let $chain = $s.step("p4").then($s.step("p5")).then($s.step("p6"));
        first.then($s.step("p3")).then($wrapped).then($s.step("p7")).boxed()
    }};
}

/// Namesakes under each hook, under both, and under none.
macro_rules! hooked_steps {
    ($s:ident, $step:ident => $inner:expr) => {{
        let inner = |$step| $inner;
        let both = |label| $s.settling($s.resolving(inner($s.step(label))));
        let (first, second) = ($s.resolving(inner($s.step("p1"))), $s.settling(inner($s.step("p2"))));
        first.then(second).then(both("p3")).then(both("p4")).then($s.step("p5")).boxed()
    }};
}

fn wait(signal: &'static str) -> impl Node<String, String> {
    Signal::new(signal).wait().then(node(|(text, answer): (String, String)| text + &answer).named("answer"))
}

fn wait_at_most(timeout: std::time::Duration) -> impl Node<String, String> {
    let answer = node(|(text, answer): (String, Option<String>)| text + answer.as_deref().unwrap_or("-"));
    Signal::new("ok").wait_at_most(timeout).then(answer.named("answer"))
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(String::from).collect()
}

fn each(list: &'static str, step: impl Node<String, String>, concurrency: usize) -> impl Node<String, String> {
    let joined = node(|all: Vec<String>| all.join(" ")).named("join");
    pipeline("each", (node(move |_: String| words(list)).named("list"), map(step, concurrency), joined))
}

fn two_pools(step: BoxNode<String, String>) -> impl Node<String, String> {
    compose("pools", step, async |step, _: String, cx| {
        let mut all = Vec::new();
        for list in ["x y x z", "y x y w"] {
            let items = cx.envelope(words(list)).into_items();
            let results = collect(pool(step.clone(), items, 2)).await.map_err(Failure::from)?;
            all.extend(results.into_iter().map(|result| cx.replay(result)));
        }
        Ok(all.join(" "))
    })
}

fn both(left: impl Node<String, String>, right: impl Node<String, String>) -> impl Node<String, String> {
    fork_join((left, right), |(left, right): (String, String)| format!("[{left}|{right}]"))
}

fn thrice(step: impl Node<String, String>) -> impl Node<String, String> {
    repeat(step, 3, |_, _: &String| false).then(node(|done: Repeated<String>| done.value).named("value"))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Payment {
    Cash,
    Card(u64),
    Split(i8, Option<bool>),
    Wire { fee: f64 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Refund { cents: u64 },
}

/// A job's graph, and the value that it must end with.
fn case(s: &Steps) -> (BoxNode<String, String>, &'static str) {
    const FIVE: &str = "p1p2p3p4p5";
    const SEVEN: &str = "p1p2p3p4p5p6p7";
    let (a, b, c, d) = (s.step("a"), s.step("b"), s.step("c"), s.step("d"));
    match s.job {
        "chain" | "chain-dead" => (a.then(b).then(c).then(d).boxed(), "abcd"),
        "boxed" => (a.then(b).boxed().then(c).then(d).boxed(), "abcd"),
        "boxed-paused" => (a.then(s.call("n")).boxed().then(wait("ok")).then(b.then(c).boxed()).boxed(), "an!bc"),
        "boxed-twice" => (a.then(b.then(s.step("a2").then(c).boxed()).boxed()).then(d).boxed(), "aba2cd"),
        "namesakes" => (wrapped_chains!(s, chain => chain), SEVEN),
        "namesakes-boxed" => (wrapped_chains!(s, chain => chain.boxed()), SEVEN),
        "timeout" => (wrapped_chains!(s, chain => chain.timeout(HOUR)), SEVEN),
        "arc" => (wrapped_chains!(s, chain => Arc::new(chain)), SEVEN),
        "keep-input" => (wrapped_chains!(s, chain => chain.keep_input()), SEVEN),
        "options" => (wrapped_chains!(s, chain => chain.with_options(|_| RunOptions::new())), SEVEN),
        "retry" => (wrapped_chains!(s, chain => with_retry(chain, 2)), SEVEN),
        "hooks" => (hooked_steps!(s, step => step), FIVE),
        "hooks-boxed" => (hooked_steps!(s, step => NodeExt::boxed(step)), FIVE),
        "hooks-retry" => (hooked_steps!(s, step => with_retry(step, 2)), FIVE),
        "hooks-chain" => (wrapped_chains!(s, chain => s.settling(s.resolving(chain))), SEVEN),
        "hooks-boxed-chain" => (wrapped_chains!(s, chain => s.settling(s.resolving(chain.boxed()))), SEVEN),
        "hooks-paused" => (a.then(s.settling(s.resolving(b.then(wait("ok")).then(c)).boxed())).boxed(), "ab!c"),
        "refused" => {
            let judged = b.then(c).with_settle(|text, _| {
                Ok(Some(text?).filter(|text| text != "bad").map_or(Settled::Retry, Settled::Done))
            });
            (a.then(with_retry(judged, 2)).then(d).boxed(), "abcd")
        }
        "fork" => (both(both(s.step("p1"), s.step("p2")).then(a), b.then(c)).then(d).boxed(), "[[p1|p2]a|bc]d"),
        "fork-paused" => (both(s.call("n").then(wait("ok")).then(a), b.then(c)).then(d).boxed(), "[n!a|bc]d"),
        "dag" => {
            let diamond = dag("diamond", |steps, input| {
                let top = steps.add(a, input);
                let sides = (steps.add(s.step("p1"), top), steps.add(s.step("p2"), top));
                let joined = steps.add(node(|(left, right): (String, String)| left + &right).named("join"), sides);
                steps.add(s.step("p3"), joined)
            });
            (diamond.boxed(), "ap1ap2p3")
        }
        "map" => (each("x y z z y x w x", a, 2).then(b).boxed(), "xa ya za za ya xa wa xab"),
        "map-of-chains" => (each("x y x z", a.then(b).boxed().then(c), 1).boxed(), "xabc yabc xabc zabc"),
        "map-paused" => (each("x y x", a.then(s.call("n")).then(wait("ok")).then(b), 1).boxed(), "xan!b yan!b xan!b"),
        "repeat" => (thrice(a.then(b)).then(c).boxed(), "abababc"),
        "repeat-paused" => (thrice(a.then(s.call("n")).then(wait("ok"))).then(b).boxed(), "an1an!an!b"),
        "compose" => {
            let calls = compose("calls", (a, b), async |(a, b), text: String, cx| {
                let mut all = Vec::new();
                for _ in 0..3 {
                    let first = cx.run(a, text.clone()).await?;
                    all.push(cx.run(b, first).await?);
                }
                Ok(all.join(" "))
            });
            (calls.boxed(), "ab ab ab")
        }
        "nested" => (durable("done", a.then(b)).then(durable("open", c.then(d))).boxed(), "abcd"),
        "pools-first" | "pools-second" => (two_pools(a.boxed()).then(b).boxed(), "xa ya xa za ya xa ya wab"),
        "race-paused" => (a.then(s.call("n")).then(race([wait("no"), wait("ok")])).then(b).boxed(), "an!b"),
        "race-won" => (a.then(race([wait("no"), wait("ok")])).then(b).then(c).boxed(), "a1bc"),
        "signal-taken" => (a.then(wait("ok")).then(b).then(c).boxed(), "a1bc"),
        "signals-queued" => (a.then(b).then(wait("ok")).then(wait("ok")).then(c).boxed(), "ab12c"),
        "wait-in-step" => (a.then(durable("asks", s.call("n").then(wait("ok")).then(b))).boxed(), "an!b"),
        "wait-pending" => (a.then(s.call("n")).then(wait_at_most(500_000 * HOUR)).then(b).boxed(), "an!b"),
        // Each has a signal that came too late. Only the first had seen its time run out.
        "wait-timed-out" => (a.then(wait_at_most(SECOND)).then(b).then(c).boxed(), "a-bc"),
        "wait-overdue" => (a.then(s.call("n")).then(wait_at_most(SECOND)).then(b).boxed(), "an-b"),
        "values" => {
            use Payment::*;
            let steps = vec![
                s.value("unit", ()),
                s.value("none", None::<u8>),
                s.value("some", Some(vec![Some(1), None])),
                s.value("max", u64::MAX),
                s.value("integers", (i64::MIN, u128::MAX)),
                s.value("floats", (0.1 + 0.2, -0.0, 1.0, 5e-324, f64::MAX, 0.1_f32)),
                s.value("text", "\0é'\\".to_string()),
                s.value("map", BTreeMap::from([("k".to_string(), BTreeMap::from([(2, 'b'), (10, 'a')]))])),
                s.value("enums", [Cash, Card(u64::MAX), Split(-1, None), Wire { fee: 2.5 }]),
                s.value("tagged", Tagged::Refund { cents: 5 }),
                a.boxed(),
            ];
            let shown = "() None Some([Some(1), None]) 18446744073709551615 \
                (-9223372036854775808, 340282366920938463463374607431768211455) \
                (0.30000000000000004, -0.0, 1.0, 5e-324, 1.7976931348623157e308, 0.1) \
                \"\\0é'\\\\\" {\"k\": {2: 'b', 10: 'a'}} \
                [Cash, Card(18446744073709551615), Split(-1, None), Wire { fee: 2.5 }] Refund { cents: 5 } a";
            (pipeline("values", steps).boxed(), shown)
        }
        job => panic!("no graph for {job}"),
    }
}

fn kind(job: &'static str) -> Kind<String, String> {
    Kind::new(job)
}

/// Does what the job's owner would. The rest need only a worker.
async fn release(db: &Db, job: &Job) {
    let answers = match &*job.kind {
        "chain-dead" => return db.resend(job.id).await.unwrap(),
        "map-paused" | "repeat-paused" => 2,
        "boxed-paused" | "hooks-paused" | "fork-paused" | "race-paused" | "wait-in-step" | "wait-pending" => 1,
        _ => return,
    };
    assert!(job.status == Status::Paused && job.waiting_for.contains(&"ok".into()), "{job:?}");
    for _ in 0..answers {
        db.signal(job.id, &Signal::new("ok"), "!".to_string()).await.unwrap();
    }
}

/// Waits until the job goes no further by itself.
async fn at_rest(db: &Db, job: &Job) -> Job {
    loop {
        let job = db.job(job.id).await.unwrap();
        if job.status.is_finished() || job.status == Status::Paused {
            return job;
        }
        tokio::time::sleep(SECOND / 50).await;
    }
}

/// Restores the dump into an empty database, opens that, and returns it with its ledger.
async fn restore(db: &Db) -> (Db, &'static str) {
    let url = db.another().await;
    let ledger = match db.pool() {
        Pool::Sqlite(_) => {
            let mut file = SqliteConnection::connect(&format!("sqlite:{url}?mode=rwc")).await.unwrap();
            sqlx::raw_sql(include_str!("../fixtures/release-0.1/sqlite.sql")).execute(&mut file).await.unwrap();
            sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&mut file).await.unwrap();
            file.close().await.unwrap();
            include_str!("../fixtures/release-0.1/sqlite.tsv")
        }
        Pool::Postgres(_) => {
            let mut server = PgConnection::connect(&url).await.unwrap();
            sqlx::raw_sql(include_str!("../fixtures/release-0.1/postgres.sql")).execute(&mut server).await.unwrap();
            include_str!("../fixtures/release-0.1/postgres.tsv")
        }
    };
    (Db::at(url, tempfile::tempdir().unwrap()).await, ledger)
}

async fn jobs_of_release_0_1_resume_with_their_steps_and_keys(db: Db) {
    let (db, ledger) = restore(&db).await;
    let mut jobs = BTreeMap::<_, Vec<_>>::new();
    for line in ledger.lines().filter(|line| !line.starts_with('#')) {
        let [job, state, call, key, _path] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        jobs.entry(job).or_default().push((state, format!("{job}\t{call}\t{key}")));
    }
    let stored = db.all().await;
    assert_eq!((stored.len(), jobs.len()), (40, 40));
    for job in &stored {
        release(&db, job).await;
    }

    // Every difference is listed, since one cause may show in many jobs.
    let mut faults = Vec::new();
    let cases = Vec::from_iter(jobs.keys().map(|job| Steps { job, calls: Calls::default() }));
    let router = cases.iter().fold(Router::new(), |router, steps| router.route(kind(steps.job), case(steps).0));
    let _worker = db.worker(router.backoff(Default::default(), Default::default())).start().await.unwrap();
    for steps in &cases {
        let name = steps.job;
        let job = at_rest(&db, stored.iter().find(|job| job.kind == name).unwrap()).await;
        let value = job.output(kind(name)).map(|output| output.value);
        if value.as_deref().ok() != Some(case(steps).1) {
            faults.push(format!("{name} is {} with {value:?}: {:?}", job.status, job.cause()));
        }

        let of = |state| jobs[name].iter().filter(move |line| line.0 == state).map(|line| line.1.clone());
        let (mut calls, mut resumed) = (steps.calls.all(), Vec::from_iter(of("resumed")));
        assert!(of("finished").count() > 0 && of("begun").count() > 0, "{name}");
        faults.extend(of("finished").filter(|call| calls.contains(call)).map(|call| format!("ran again: {call}")));
        faults.extend(of("begun").filter(|call| !calls.contains(call)).map(|call| format!("lost its key: {call}")));
        calls.sort();
        resumed.sort();
        if calls != resumed {
            faults.push(format!("0.1 called\n  {}\nand this version\n  {}", resumed.join("\n  "), calls.join("\n  ")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

on_both!(jobs_of_release_0_1_resume_with_their_steps_and_keys);
