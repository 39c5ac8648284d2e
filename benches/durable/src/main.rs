//! The outbox beside `dbos` and River on Postgres, and beside `duroxide` and River on SQLite.
//!
//! `SERVICES=postgres scripts/test-services cargo run --release --manifest-path benches/durable/Cargo.toml`.
//! Arguments narrow it: `sqlite` or `postgres`, and any of [`PARTS`].

mod peers;
mod queues;
mod river;
mod scale;
mod steps;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use reflow_outbox::Outbox;
use reflow_outbox::sqlx::{AssertSqlSafe, Connection, PgConnection, raw_sql};

const PARTS: [&str; 10] =
    ["steps", "no-op", "start", "workers", "keys", "waiters", "signals", "children", "backlog", "checkpoints"];

/// Makes a new database for each measurement.
pub struct Server {
    postgres: Option<String>,
    folder: tempfile::TempDir,
}

impl Server {
    async fn database(&self) -> String {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("bench_{}_{}", std::process::id(), MADE.fetch_add(1, Relaxed));
        let Some(server) = &self.postgres else { return self.folder.path().join(name).display().to_string() };
        let mut connection = PgConnection::connect(server).await.unwrap();
        raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await.unwrap();
        format!("{}/{name}", server.rsplit_once('/').unwrap().0)
    }

    async fn outbox(&self) -> Outbox {
        Outbox::open(self.database().await).await.unwrap()
    }
}

fn report(what: &str, figures: String) {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    println!("  {what}: {figures} [load {}]", load.split(' ').next().unwrap_or_default());
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

#[tokio::main]
async fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let [role, url] = &arguments[..]
        && role == "--serve"
    {
        return queues::serve(url).await;
    }
    let chosen = |options: &[&'static str]| {
        let named =
            Vec::from_iter(options.iter().copied().filter(|option| arguments.iter().any(|given| given == option)));
        if named.is_empty() { options.to_vec() } else { named }
    };
    for database in chosen(&["postgres", "sqlite"]) {
        let url = || std::env::var("REFLOW_TEST_POSTGRES_URL").expect("run this through scripts/test-services");
        let server = Server { postgres: (database == "postgres").then(url), folder: tempfile::tempdir().unwrap() };
        println!("{database}");
        for part in chosen(&PARTS) {
            match part {
                "steps" => steps::compare(&server).await,
                "no-op" => river::compare(&server).await,
                "start" => queues::commit_to_start(&server).await,
                "workers" => queues::three_workers(&server).await,
                "keys" => queues::behind_another_key(&server).await,
                "waiters" => queues::waiters(&server).await,
                "signals" => queues::signals(&server).await,
                "children" => scale::children(&server).await,
                "backlog" => scale::backlog(&server).await,
                _ => scale::checkpoints(&server).await,
            }
        }
    }
}
