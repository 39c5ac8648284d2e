//! A long backlog, and checkpoints. `benches/durable` has the comparisons with other engines.
//!
//! `SERVICES=postgres scripts/test-services cargo bench -p reflow-outbox`. Arguments narrow it:
//! `sqlite` or `postgres`, and any of `backlog`, `children` and `checkpoints`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use reflow_core::prelude::*;
use reflow_outbox::{Filter, Kind, Outbox, Pool, Router, Status, durable};
use sqlx::AssertSqlSafe;

const JOBS: usize = 20_000;
const NUMBER: Kind<usize, usize> = Kind::new("number");
const TEXT: Kind<String, String> = Kind::new("text");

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
        for part in chosen(&["backlog", "children", "checkpoints"]) {
            match part {
                "backlog" => {
                    let (usual, long) = (bench.ours(JOBS).await, bench.ours(10 * JOBS).await);
                    println!("  = {:.2} times the rate with ten times the backlog", long / usual);
                }
                "children" => {
                    let (few, many) = (bench.children(1000).await, bench.children(10_000).await);
                    println!("  = {:.1} times the time for ten times the children", many / few);
                }
                _ => bench.checkpoints().await,
            }
        }
    }
}
