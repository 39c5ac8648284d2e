//! Jobs that do nothing, 100 at once, beside the engine that the outbox stands on.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use reflow_core::prelude::*;
use reflow_outbox::sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions};
use reflow_outbox::{Kind, Outbox, Pool, Router, sqlx};
use riverqueue::migrate::{PostgresMigrator, SqliteMigrator};
use riverqueue::{Client, JobArgs, QueueConfig, WorkOutcome, Workers};
use serde::{Deserialize, Serialize};

use crate::{Server, report};

pub const JOBS: usize = 20_000;
pub const NUMBER: Kind<usize, usize> = Kind::new("number");

#[derive(Serialize, Deserialize, JobArgs)]
#[river(kind = "number")]
struct Number {
    value: usize,
}

/// Evaluates `$body` with the pool of either database.
macro_rules! with_pool {
    ($either:expr, $pool:ident => $body:expr) => {
        match $either {
            reflow_outbox::Pool::Sqlite($pool) => $body,
            reflow_outbox::Pool::Postgres($pool) => $body,
        }
    };
}
pub(crate) use with_pool;

pub async fn compare(server: &Server) {
    let (theirs, ours) = (tuned_river(server).await, no_op_jobs(&server.outbox().await, JOBS).await);
    for (what, theirs, ours) in [("enqueue_all", theirs.0, ours.0), ("no-op jobs", theirs.1, ours.1)] {
        report(what, format!("{ours:.0}/s to {theirs:.0}/s for tuned River, {:.2} times", ours / theirs));
    }
}

/// Jobs enqueued a second, and jobs completed.
async fn tuned_river(server: &Server) -> (f64, f64) {
    let url = server.database().await;
    let pool: Pool = if server.postgres.is_some() {
        let pool = sqlx::PgPool::connect(&url).await.unwrap();
        PostgresMigrator::new(pool.clone()).migrate_up().await.unwrap();
        pool.into()
    } else {
        let file =
            SqliteConnectOptions::new().filename(url).create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
        let pool = SqlitePoolOptions::new().max_connections(1).test_before_acquire(false);
        let pool = pool.connect_with(file).await.unwrap();
        SqliteMigrator::new(pool.clone()).migrate_up().await.unwrap();
        pool.into()
    };
    let (ran, mut workers) = (Arc::new(AtomicUsize::new(0)), Workers::new());
    let count = ran.clone();
    let work = move |_, _: riverqueue::Job<Number>| {
        count.fetch_add(1, Relaxed);
        async { Ok::<_, riverqueue::BoxError>(WorkOutcome::Complete) }
    };
    workers.add_fn(work).unwrap();
    let queue = QueueConfig::new(100).with_fetch_cooldown(Duration::from_millis(1));
    let queue = queue.with_fetch_poll_interval(Duration::from_millis(250));
    let client = with_pool!(&pool, pool => Client::builder(pool)).workers(workers).queue("default", queue);
    let (client, began) = (client.build().unwrap(), Instant::now());
    client.insert_many((0..JOBS).map(|value| Number { value })).await.unwrap();
    let enqueued = JOBS as f64 / began.elapsed().as_secs_f64();

    analyse(&pool).await;
    let began = Instant::now();
    let mut running = client.start().unwrap();
    let completed = completion_rate(&pool, &ran, began).await;
    running.stop().await.unwrap();
    (enqueued, completed)
}

/// The same for the outbox, and the first [`JOBS`] of a backlog.
pub async fn no_op_jobs(outbox: &Outbox, backlog: usize) -> (f64, f64) {
    let began = Instant::now();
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
    let completed = completion_rate(outbox.pool(), &ran, began).await;
    worker.shutdown().await.unwrap();
    (enqueued, completed)
}

/// Gives Postgres the statistics that autovacuum would have gathered on a live table.
async fn analyse(pool: &Pool) {
    if let Pool::Postgres(pool) = pool {
        sqlx::raw_sql("ANALYZE").execute(pool).await.unwrap();
    }
}

/// Counts until the results are committed, and leaves the database alone until they may be.
async fn completion_rate(pool: &Pool, ran: &AtomicUsize, began: Instant) -> f64 {
    let count = "SELECT count(*) FROM river_job WHERE state = 'completed'";
    loop {
        tokio::time::sleep(Duration::from_millis(10)).await;
        if ran.load(Relaxed) >= JOBS {
            let completed: i64 = with_pool!(pool, pool => sqlx::query_scalar(count).fetch_one(pool).await.unwrap());
            if completed as usize >= JOBS {
                return completed as f64 / began.elapsed().as_secs_f64();
            }
        }
    }
}
