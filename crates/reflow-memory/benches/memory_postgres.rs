//! The speed and recall of `Memory::query` on pgvector, beside exact search and SQL by hand.
//!
//! `SERVICES=postgres scripts/test-services cargo bench -p reflow-memory --features postgres --bench memory_postgres [-- SIZE...]`
//!
//! Each table is a database of its own, which a later run on the same server uses again.

mod support;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use reflow_core::Result;
use reflow_memory::{Memory, Query, Record, Store};
use sqlx::{AssertSqlSafe, Connection, PgConnection, raw_sql};

use support::{FIELDS, QUERIES, STRAY, Seeded, percentile, sizes, vector};

const LIMIT: usize = 5;
/// No table holds a text from this number on.
const UNSEEN: u64 = 1_000_000_000;
const EXACT: &str = "SELECT id FROM reflow_memory WHERE namespace = $1 ORDER BY embedding <#> $2::vector LIMIT 5";
/// As pgvector's README has it, for the index that the store makes.
const BY_HAND: &str = "SELECT id, record FROM reflow_memory WHERE namespace = $1
                       ORDER BY embedding::halfvec(384) <#> $2::halfvec(384) LIMIT 5";
/// What that README advises for recall under a filter.
const TUNED: &str = "SET hnsw.ef_search = 200; SET hnsw.iterative_scan = relaxed_order;
                     SET plan_cache_mode = force_custom_plan";

/// Says which namespace a text is stored in.
type Layout = fn(u64) -> &'static str;

/// Most namespaces have some of every topic. One has four fields to itself, so that for most
/// queries all its records are further off than thousands of others.
fn shared(text: u64) -> &'static str {
    match fastrand::Rng::with_seed(!text).u32(..800) {
        _ if text % FIELDS < 4 => "20%, apart",
        0 => "0.1%",
        1..=10 => "1%",
        11..=110 => "10%",
        _ => "69%",
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let server = std::env::var("REFLOW_TEST_POSTGRES_URL").map_err(|_| "run through scripts/test-services")?;
    println!("Median ms, 99th percentile ms, and the share of the true best five that were found.\n");
    println!("| Table | Namespace | Store | Exact | By hand | By hand, tuned |\n|---|---|---|---|---|---|");
    let layouts: [(_, Layout); 2] = [("alone", |_| "all"), ("shared", shared)];
    for size in sizes(&[1000, 50_000]) {
        for (name, layout) in layouts {
            let url = database(&server, &format!("bench_{name}_{size}")).await?;
            let store = Store::postgres(&url, Seeded).await?;
            fill(&store, &url, size, layout).await?;
            for namespace in grouped(0..size, layout).into_keys() {
                println!("| {size} | {namespace} | {} |", compare(&store, &url, namespace, UNSEEN).await?.join(" | "));
            }
            if name == "alone" {
                println!("| {size} | all, off topic | {} |", compare(&store, &url, "all", STRAY).await?.join(" | "));
            }
        }
    }
    Ok(())
}

async fn database(server: &str, name: &str) -> Result<String> {
    let mut connection = PgConnection::connect(server).await?;
    let exists = sqlx::query("SELECT FROM pg_database WHERE datname = $1").bind(name);
    if exists.fetch_optional(&mut connection).await?.is_none() {
        raw_sql(AssertSqlSafe(format!("CREATE DATABASE {name}"))).execute(&mut connection).await?;
    }
    Ok(format!("{}/{name}", server.rsplit_once('/').ok_or("the URL names no database")?.0))
}

fn grouped(texts: impl Iterator<Item = u64>, layout: Layout) -> BTreeMap<&'static str, Vec<Record>> {
    let mut namespaces = BTreeMap::<_, Vec<_>>::new();
    texts.for_each(|text| namespaces.entry(layout(text)).or_default().push(Record::new(text.to_string())));
    namespaces
}

/// Indexes all but the last records in one go, which is many times quicker, and times those.
async fn fill(store: &Store, url: &str, size: u64, layout: Layout) -> Result<()> {
    let mut connection = PgConnection::connect(url).await?;
    if sqlx::query("SELECT FROM reflow_memory LIMIT 1").fetch_optional(&mut connection).await?.is_some() {
        return Ok(());
    }
    let put = async |texts: std::ops::Range<u64>| {
        for from in texts.clone().step_by(1000) {
            for (namespace, records) in grouped(from..texts.end.min(from + 1000), layout) {
                store.store(namespace, records, None).await?;
            }
        }
        Result::<_>::Ok(())
    };
    let index = "SELECT pg_get_indexdef('reflow_memory_embedding'::regclass)";
    let index: String = sqlx::query_scalar(index).fetch_one(&mut connection).await?;
    raw_sql("DROP INDEX reflow_memory_embedding").execute(&mut connection).await?;
    let bulk = size.saturating_sub(500);
    put(0..bulk).await?;
    raw_sql(AssertSqlSafe(format!("SET maintenance_work_mem = '2GB'; {index}"))).execute(&mut connection).await?;
    let started = Instant::now();
    put(bulk..size).await?;
    eprintln!("at {size} records, {:.0} are stored a second", (size - bulk) as f64 / started.elapsed().as_secs_f64());
    raw_sql("VACUUM ANALYZE").execute(&mut connection).await?;
    Ok(())
}

async fn compare(store: &Store, url: &str, namespace: &str, first: u64) -> Result<[String; 4]> {
    let in_sql = async |settings: &'static str, sql: &'static str| {
        let mut connection = PgConnection::connect(url).await?;
        raw_sql(settings).execute(&mut connection).await?;
        answers(first, async |text| {
            Ok(sqlx::query_scalar(sql).bind(namespace).bind(vector(text)).fetch_all(&mut connection).await?)
        })
        .await
    };
    let ours = answers(first, async |text| {
        let matches = store.query(namespace, Query::new(text.to_string()).limit(LIMIT), None).await?;
        Ok(matches.into_iter().map(|found| found.id).collect())
    });
    let all = [ours.await?, in_sql("", EXACT).await?, in_sql("", BY_HAND).await?, in_sql(TUNED, BY_HAND).await?];
    let truth = all[1].1.clone();
    Ok(all.map(|(mut times, found)| {
        let right = found.iter().zip(&truth).flat_map(|(found, truth)| found.iter().filter(|id| truth.contains(id)));
        let recall = right.count() as f64 / truth.iter().flatten().count() as f64;
        format!("{:.2}, {:.2}, {:.1}%", percentile(&mut times, 50), percentile(&mut times, 99), recall * 100.0)
    }))
}

/// The time and the ids for each query.
async fn answers(
    first: u64,
    mut ask: impl AsyncFnMut(u64) -> Result<Vec<String>>,
) -> Result<(Vec<Duration>, Vec<Vec<String>>)> {
    let (mut times, mut found) = (Vec::new(), Vec::new());
    ask(u64::from(u32::MAX)).await?;
    for query in 0..QUERIES {
        let started = Instant::now();
        found.push(ask(first + query * 7).await?);
        times.push(started.elapsed());
    }
    Ok((times, found))
}
