use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reflow_core::prelude::*;
use reflow_outbox::{Filter, Job, JobId, Kind, Outbox, Pool, Router, Status, Worker};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;
use tokio::sync::Semaphore;

pub const TEXT: Kind<String, String> = Kind::new("text");
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_hours(1);

/// Evaluates `$body` with the pool of either database.
macro_rules! with_pool {
    ($outbox:expr, $pool:ident => $body:expr) => {
        match $outbox.pool() {
            reflow_outbox::Pool::Sqlite($pool) => $body,
            reflow_outbox::Pool::Postgres($pool) => $body,
        }
    };
}
pub(crate) use with_pool;

/// An outbox in a database of its own.
pub struct Db {
    outbox: Outbox,
    pub url: String,
    pub folder: TempDir,
}

impl Deref for Db {
    type Target = Outbox;

    fn deref(&self) -> &Outbox {
        &self.outbox
    }
}

impl Db {
    pub async fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self::at(folder.path().join("jobs.db").display().to_string(), folder).await
    }

    pub async fn postgres() -> Self {
        Self::at(new_postgres_database().await, tempfile::tempdir().unwrap()).await
    }

    pub async fn at(url: String, folder: TempDir) -> Self {
        Self { outbox: Outbox::open(&url).await.unwrap(), url, folder }
    }

    /// The location of an empty database of the same sort.
    pub async fn another(&self) -> String {
        match self.pool() {
            Pool::Sqlite(_) => self.folder.path().join(format!("{}.db", fastrand::u64(..))).display().to_string(),
            Pool::Postgres(_) => new_postgres_database().await,
        }
    }

    pub async fn execute(&self, sql: &str) {
        with_pool!(self, pool => drop(sqlx::raw_sql(AssertSqlSafe(sql)).execute(pool).await.unwrap()));
    }

    pub async fn count(&self, table: &str) -> i64 {
        let sql = AssertSqlSafe(format!("SELECT count(*) FROM {table}"));
        with_pool!(self, pool => sqlx::query_scalar(sql).fetch_one(pool).await.unwrap())
    }

    pub async fn all(&self) -> Vec<Job> {
        self.list(Filter::newest(10_000)).await.unwrap()
    }

    pub async fn send(&self, text: &str) -> JobId {
        self.enqueue(TEXT.job(text.to_string())).await.unwrap()
    }

    pub async fn serve(&self, graph: impl Node<String, String> + 'static) -> Worker {
        self.worker(router(graph)).start().await.unwrap()
    }

    /// One attempt, in this task.
    pub async fn attempt(&self, id: JobId, router: &Router) -> Job {
        self.run(id, router, std::future::pending::<()>()).await.unwrap()
    }

    /// Begins an attempt, and abandons it without a word once `moment` has come.
    pub async fn crash(&self, id: JobId, router: &Router, moment: impl Future) {
        tokio::select! {
            job = self.attempt(id, router) => panic!("the attempt ended before the crash: {job:?}"),
            _ = moment => {}
        }
    }

    /// The newest job that has an attempt to be made, a queued one before one that is undoing.
    pub async fn next(&self) -> Option<JobId> {
        for status in [Status::Queued, Status::Undoing] {
            if let Some(job) = self.list(Filter::newest(1).status(status)).await.unwrap().pop() {
                return Some(job.id);
            }
        }
        None
    }

    /// Makes attempts, one at a time, until every job is paused or finished. Returns the job `id`.
    pub async fn drain(&self, id: JobId, router: &Router) -> Job {
        while let Some(next) = self.next().await {
            self.attempt(next, router).await;
        }
        self.job(id).await.unwrap()
    }

    pub async fn until(&self, id: JobId, status: Status) -> Job {
        loop {
            let job = self.job(id).await.unwrap();
            if job.status == status {
                return job;
            }
            assert!(!job.status.is_finished(), "expected {status}: {job:?}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub async fn text(&self, id: JobId) -> String {
        self.wait(id).await.unwrap().output(TEXT).unwrap().value
    }
}

pub async fn new_postgres_database() -> String {
    let server = std::env::var("REFLOW_TEST_POSTGRES_URL").expect("REFLOW_TEST_POSTGRES_URL is not set");
    let name = format!("outbox_{}", uuid::Uuid::new_v4().simple());
    let mut connection = PgConnection::connect(&server).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await.unwrap();
    format!("{server}{}dbname={name}", if server.contains('?') { '&' } else { '?' })
}

/// Turns a hang into a failure.
pub async fn patiently(test: impl Future<Output = ()>) {
    tokio::time::timeout(Duration::from_secs(600), test).await.expect("the test hung");
}

pub async fn eventually(holds: impl AsyncFn() -> bool) {
    while !holds().await {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub fn router(graph: impl Node<String, String> + 'static) -> Router {
    Router::new().route(TEXT, graph).backoff(Duration::ZERO, Duration::ZERO)
}

pub fn echo() -> impl Node<String, String> {
    node(|text: String| text).named("echo")
}

/// Fails for good on its first `times` calls.
pub fn fatal<T: Send>(times: usize) -> impl Node<T, T> {
    flaky(times).with_settle(|outcome, _| outcome.map(Settled::Done).map_err(Error::permanent))
}

/// Fails its first `times` calls.
pub fn flaky<T: Send>(times: usize) -> impl Node<T, T> {
    let calls = AtomicUsize::new(0);
    try_node(move |value| if calls.fetch_add(1, SeqCst) < times { Err("out of order".into()) } else { Ok(value) })
        .named("flaky")
}

/// The names of the steps that have run.
#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<String>>>);

impl Calls {
    pub fn record(&self, name: impl Into<String>) -> usize {
        let (name, mut calls) = (name.into(), self.0.lock().unwrap());
        calls.push(name.clone());
        calls.iter().filter(|call| **call == name).count()
    }

    /// Appends its name to the text, with the number of this call: `a1`, then `a2`.
    pub fn node(&self, name: &'static str) -> impl Node<String, String> + use<> {
        let calls = self.clone();
        node(move |text: String| format!("{text}{name}{}", calls.record(name))).named(name)
    }

    pub fn step(&self, name: &'static str) -> impl Node<String, String> + use<> {
        reflow_outbox::durable(name, self.node(name))
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

/// Holds steps until it is opened.
#[derive(Clone)]
pub struct Gate {
    arrived: Arc<Semaphore>,
    open: Arc<Semaphore>,
}

impl Gate {
    pub fn new() -> Self {
        Self { arrived: Arc::new(Semaphore::new(0)), open: Arc::new(Semaphore::new(0)) }
    }

    pub fn node(&self) -> impl Node<String, String> + use<> {
        compose("gate", self.clone(), async |gate, text: String, _| {
            gate.arrived.add_permits(1);
            drop(gate.open.acquire().await);
            Ok(text)
        })
    }

    /// Waits for one more step to arrive.
    pub async fn reached(&self) {
        self.arrived.acquire().await.unwrap().forget();
    }

    pub fn open(&self) {
        self.open.add_permits(1);
    }
}

/// A service that pays each idempotency key once, and answers in capitals.
#[derive(Clone, Default)]
pub struct Bank(Arc<Mutex<Accounts>>);

#[derive(Default)]
struct Accounts {
    paid: std::collections::HashMap<String, String>,
    calls: usize,
    to_fail: Vec<String>,
}

impl Bank {
    /// The next call for `who` pays, and then loses its reply.
    pub fn fail_once(&self, who: &str) {
        self.0.lock().unwrap().to_fail.push(who.into());
    }

    pub fn call(&self) -> impl Node<String, String> + use<> {
        compose("call", self.clone(), async |bank, who: String, cx| {
            let mut accounts = bank.0.lock().unwrap();
            accounts.calls += 1;
            let paid =
                accounts.paid.entry(reflow_outbox::idempotency_key(cx).unwrap()).or_insert(who.clone()).to_uppercase();
            if accounts.to_fail.pop_if(|next| *next == who).is_some() { Err("no reply".into()) } else { Ok(paid) }
        })
    }

    pub fn pay(&self, name: &'static str) -> impl Node<String, String> + use<> {
        reflow_outbox::durable(name, self.call())
    }

    /// Who has been paid, in the order of the alphabet.
    pub fn paid(&self) -> Vec<String> {
        let mut paid = Vec::from_iter(self.0.lock().unwrap().paid.values().cloned());
        paid.sort();
        paid
    }

    pub fn calls(&self) -> usize {
        self.0.lock().unwrap().calls
    }
}
