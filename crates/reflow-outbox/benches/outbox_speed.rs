//! The outbox beside the engine that it stands on.
//!
//! `SERVICES=postgres scripts/test-services cargo bench -p reflow-outbox`. Arguments narrow it:
//! `sqlite` or `postgres`, and any of `throughput`, `backlog`, `children` and `latency`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use reflow_core::prelude::*;
use reflow_outbox::{Filter, Kind, Outbox, Pool, Router, Status, durable};
use riverqueue::{Client, JobArgs, QueueConfig, WorkOutcome, Workers};
use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions};

const JOBS: usize = 20_000;
const NUMBER: Kind<usize, usize> = Kind::new("number");
const TEXT: Kind<String, String> = Kind::new("text");

#[derive(Serialize, Deserialize, JobArgs)]
#[river(kind = "number")]
struct Number {
    value: usize,
}

macro_rules! with_pool {
    ($either:expr, $pool:ident => $body:expr) => {
        match $either {
            Pool::Sqlite($pool) => $body,
            Pool::Postgres($pool) => $body,
        }
    };
}

struct Bench {
    postgres: Option<String>,
    folder: tempfile::TempDir,
}

impl Bench {
    async fn new_database(&self) -> String {
        let name = format!("bench_{}", uuid::Uuid::new_v4().simple());
        let Some(server) = &self.postgres else { return self.folder.path().join(name).display().to_string() };
        let pool = sqlx::PgPool::connect(server).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&pool).await.unwrap();
        format!("{server}{}dbname={name}", if server.contains('?') { '&' } else { '?' })
    }

    async fn outbox(&self) -> Outbox {
        Outbox::open(&self.new_database().await).await.unwrap()
    }

    /// The seconds from enqueuing a parent to its result.
    async fn children(&self, children: usize) -> f64 {
        const PARENT: Kind<usize, usize> = Kind::new("parent");
        static REPLAYS: AtomicUsize = AtomicUsize::new(0);
        let list = node(|children: usize| {
            REPLAYS.fetch_add(1, Relaxed);
            Vec::from_iter(0..children)
        });
        let parent = list.then(map(NUMBER.child(), 100)).then(node(|all: Vec<usize>| all.len()));
        let (outbox, router) = (self.outbox().await, Router::new().route(PARENT, parent).route(NUMBER, node(|n| n)));
        let (worker, start) = (outbox.worker(router).start().await.unwrap(), Instant::now());
        let job = outbox.wait(outbox.enqueue(PARENT.job(children)).await.unwrap()).await.unwrap();
        let seconds = start.elapsed().as_secs_f64();
        assert_eq!(job.output(PARENT).unwrap().value, children);
        println!("  a parent of {children} children: {seconds:.2} s, {} runs of its graph", REPLAYS.swap(0, Relaxed));
        worker.shutdown().await.unwrap();
        seconds
    }

    /// River in a database that has only its own tables, 100 jobs at once.
    async fn river(&self, tuned: bool) -> f64 {
        let url = self.new_database().await;
        let pool: Pool = if self.postgres.is_some() {
            let pool = sqlx::PgPool::connect(&url).await.unwrap();
            riverqueue::migrate::PostgresMigrator::new(pool.clone()).migrate_up().await.unwrap();
            pool.into()
        } else {
            let file =
                SqliteConnectOptions::new().filename(url).create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
            let pool = SqlitePoolOptions::new().max_connections(if tuned { 1 } else { 5 }).test_before_acquire(!tuned);
            let pool = pool.connect_with(file).await.unwrap();
            riverqueue::migrate::SqliteMigrator::new(pool.clone()).migrate_up().await.unwrap();
            pool.into()
        };
        let (ran, mut workers) = (Arc::new(AtomicUsize::new(0)), Workers::new());
        let count = ran.clone();
        let work = move |_, _: riverqueue::Job<Number>| {
            count.fetch_add(1, Relaxed);
            async { Ok::<_, riverqueue::BoxError>(WorkOutcome::Complete) }
        };
        workers.add_fn(work).unwrap();
        let mut queue = QueueConfig::new(100);
        if tuned {
            queue = queue
                .with_fetch_cooldown(Duration::from_millis(1))
                .with_fetch_poll_interval(Duration::from_millis(250));
        }
        let client =
            with_pool!(&pool, pool => Client::builder(pool)).workers(workers).queue("default", queue).build().unwrap();
        let began = Instant::now();
        client.insert_many((0..JOBS).map(|value| Number { value })).await.unwrap();
        let enqueued = JOBS as f64 / began.elapsed().as_secs_f64();

        analyse(&pool).await;
        let began = Instant::now();
        let mut running = client.start().unwrap();
        let rate = completion_rate(&pool, &ran, began).await;
        running.stop().await.unwrap();
        println!(
            "  riverqueue, {:8} {rate:8.0} jobs/s; enqueues {enqueued:.0}/s",
            if tuned { "tuned" } else { "defaults" }
        );
        rate
    }

    /// The rate of the first `JOBS` of `backlog` jobs.
    async fn ours(&self, backlog: usize) -> f64 {
        let (outbox, began) = (self.outbox().await, Instant::now());
        for _ in 0..backlog / JOBS {
            outbox.enqueue_all((0..JOBS).map(|value| NUMBER.job(value))).await.unwrap();
        }
        let enqueued = backlog as f64 / began.elapsed().as_secs_f64();
        let ran = Arc::new(AtomicUsize::new(0));
        let count = ran.clone();
        let router = Router::new().route(NUMBER, node(move |_| count.fetch_add(1, Relaxed)).named("count"));

        analyse(outbox.pool()).await;
        let began = Instant::now();
        let worker = outbox.worker(router).start().await.unwrap();
        let rate = completion_rate(outbox.pool(), &ran, began).await;
        worker.shutdown().await.unwrap();
        println!("  outbox, {backlog:6} jobs  {rate:8.0} jobs/s; enqueues {enqueued:.0}/s");

        let list = median(20, async || outbox.list(Filter::newest(50)).await.unwrap()).await;
        let done = median(20, async || outbox.list(Filter::newest(50).status(Status::Completed)).await.unwrap()).await;
        let prefix = outbox.list(Filter::newest(1)).await.unwrap()[0].id.to_string()[..13].to_owned();
        let find = median(20, async || outbox.job(outbox.find(&prefix).await.unwrap()).await.unwrap()).await;
        println!("    newest 50 in {list:.1?}; newest 50 completed in {done:.1?}; one by prefix in {find:.1?}");
        rate
    }

    async fn commit_to_start(&self) {
        let outbox = self.outbox().await;
        let (started, mut starts) = tokio::sync::mpsc::unbounded_channel();
        let note = node(move |value| started.send(Instant::now()).map_or(0, |()| value));
        let worker = outbox.worker(Router::new().route(NUMBER, note)).start().await.unwrap();
        let mut times = Vec::new();
        for value in 0..100 {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(15..45))).await;
            let committing = with_pool!(outbox.pool(), pool => {
                let mut tx = pool.begin().await.unwrap();
                outbox.enqueue_in(&mut tx, NUMBER.job(value)).await.unwrap();
                let committing = Instant::now();
                tx.commit().await.unwrap();
                committing
            });
            times.push(starts.recv().await.unwrap() - committing);
        }
        worker.shutdown().await.unwrap();
        times.sort();
        println!("  commit to start: median {:.1?}, 95th percentile {:.1?}", times[50], times[95]);
    }

    async fn checkpoints(&self) {
        let outbox = self.outbox().await;
        let graph = |steps| {
            let steps = repeat(durable("save", node(|text: String| text)), steps, |_, _: &String| false);
            Router::new().route(TEXT, steps.then(node(|_| String::new())))
        };
        let run = async |size, steps| {
            let id = outbox.enqueue(TEXT.job("x".repeat(size))).await.unwrap();
            outbox.run(id, &graph(steps), std::future::pending::<()>()).await.unwrap().output(TEXT).unwrap()
        };
        println!("  enqueue and run one empty job: {:.1?}", median(50, async || run(100, 0).await).await);
        for (size, steps) in [(100, 500), (100_000, 100)] {
            let each = median(3, async || run(size, steps).await).await / steps as u32;
            println!("  one checkpoint of {size} bytes: {each:.2?}");
        }
        let ids = outbox.enqueue_all((0..1000).map(|_| TEXT.job("x".repeat(100)))).await.unwrap();
        let began = Instant::now();
        let worker = outbox.worker(graph(10)).start().await.unwrap();
        for id in ids.into_iter().rev().take(100) {
            outbox.wait(id).await.unwrap();
        }
        println!("  checkpoints of 100 jobs at once: {:.0}/s", 10_000.0 / began.elapsed().as_secs_f64());
        worker.shutdown().await.unwrap();
    }
}

/// Gives Postgres the statistics that autovacuum would have gathered on a live table.
async fn analyse(pool: &Pool) {
    if let Pool::Postgres(pool) = pool {
        sqlx::raw_sql("ANALYZE").execute(pool).await.unwrap();
    }
}

/// Counts until the results are committed, and leaves the database alone until they may be.
async fn completion_rate(pool: &Pool, ran: &AtomicUsize, began: Instant) -> f64 {
    loop {
        tokio::time::sleep(Duration::from_millis(10)).await;
        if ran.load(Relaxed) >= JOBS {
            let count = "SELECT count(*) FROM river_job WHERE state = 'completed'";
            let completed: i64 = with_pool!(pool, pool => sqlx::query_scalar(count).fetch_one(pool).await.unwrap());
            if completed as usize >= JOBS {
                return completed as f64 / began.elapsed().as_secs_f64();
            }
        }
    }
}

async fn median<T>(runs: usize, work: impl AsyncFn() -> T) -> Duration {
    let mut times = Vec::new();
    for _ in 0..runs {
        let began = Instant::now();
        std::hint::black_box(work().await);
        times.push(began.elapsed());
    }
    times.sort();
    times[runs / 2]
}

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    let chosen = |options: &[&'static str]| {
        let named: Vec<_> =
            options.iter().copied().filter(|option| arguments.iter().any(|given| given == option)).collect();
        if named.is_empty() { options.to_vec() } else { named }
    };
    for database in chosen(&["sqlite", "postgres"]) {
        let server = || std::env::var("REFLOW_TEST_POSTGRES_URL").expect("run this through scripts/test-services");
        let bench = Bench { postgres: (database == "postgres").then(server), folder: tempfile::tempdir().unwrap() };
        println!("{database}");
        for part in chosen(&["throughput", "backlog", "children", "latency"]) {
            match part {
                "throughput" => {
                    let (defaults, tuned, ours) =
                        (bench.river(false).await, bench.river(true).await, bench.ours(JOBS).await);
                    println!("  = {:.1} times its defaults, {:.2} times tuned", ours / defaults, ours / tuned);
                }
                "backlog" => {
                    let (usual, long) = (bench.ours(JOBS).await, bench.ours(10 * JOBS).await);
                    println!("  = {:.2} times the rate with ten times the backlog", long / usual);
                }
                "children" => {
                    let (few, many) = (bench.children(1000).await, bench.children(10_000).await);
                    println!("  = {:.1} times the time for ten times the children", many / few);
                }
                _ => {
                    bench.commit_to_start().await;
                    bench.checkpoints().await;
                }
            }
        }
    }
}
