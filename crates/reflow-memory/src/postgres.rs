//! The server back end: pgvector with an HNSW index.

use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Connection, PgConnection, PgPool};

use crate::{
    MemoryError,
    rows::{Hit, Identity, Row, SCHEMA_VERSION, Search, check_version, inserts},
};

type Result<T> = std::result::Result<T, MemoryError>;

/// The most dimensions pgvector can index, at half precision.
const MAX_INDEXED: usize = 4000;
/// Up to this many rows, to read a whole namespace is about as quick as the index.
const MAX_SCANNED: i64 = 2000;
/// The fewest rows that an HNSW search keeps in view, and the most that it can.
const MIN_EF_SEARCH: usize = 200;
const MAX_EF_SEARCH: usize = 1000;
/// The advisory lock under which the tables are made: "reflowme" in ASCII.
const SETUP_LOCK: i64 = 0x7265_666c_6f77_6d65;

pub(crate) struct Postgres {
    pool: PgPool,
}

impl Postgres {
    /// Connects, makes the tables if they are missing, and returns the embedder they belong to.
    pub async fn connect(url: &str, fresh: &Identity) -> Result<(Self, Identity)> {
        // PgBouncer refuses this setting of sqlx's, which changes nothing since Postgres 12.
        let options = url.parse::<PgConnectOptions>()?.extra_float_digits(None);
        // A pool would retry a refused connection until its timeout, and then not name the cause.
        let mut connection = PgConnection::connect_with(&options).await?;
        let mut tx = connection.begin().await?;
        sqlx::query("SELECT pg_advisory_xact_lock($1)").bind(SETUP_LOCK).execute(&mut *tx).await?;
        let exists = "SELECT 1 FROM pg_tables
                      WHERE schemaname = current_schema() AND tablename = 'reflow_memory_meta'";
        if sqlx::query(exists).fetch_optional(&mut *tx).await?.is_none() {
            create(&mut tx, fresh).await?;
        }
        let version = "SELECT version FROM reflow_memory_meta";
        check_version(sqlx::query_scalar(version).fetch_one(&mut *tx).await?)?;
        let (name, probe) =
            sqlx::query_as("SELECT embedder, probe FROM reflow_memory_meta").fetch_one(&mut *tx).await?;
        tx.commit().await?;
        connection.close().await?;
        Ok((Self { pool: PgPool::connect_lazy_with(options) }, Identity { name, probe }))
    }

    pub async fn insert(&self, namespace: &str, mut rows: Vec<Row>) -> Result<()> {
        // Writers that share rows take their locks in one order, and so cannot deadlock.
        rows.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let mut tx = self.pool.begin().await?;
        for mut insert in
            inserts(namespace, &rows, |values, vector| _ = values.push_bind(vector).push_unseparated("::vector"))
        {
            insert.build().execute(&mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }

    /// The best rows, with some that are not, in no order.
    pub async fn search(&self, namespace: &str, search: Search) -> Result<Vec<Hit>> {
        let dimension = search.embedding.len();
        // The index ranks at half precision, so take spare rows for the exact scores to rank.
        let (wanted, in_view) = (search.limit * 2, (search.limit * 10).clamp(MIN_EF_SEARCH, MAX_EF_SEARCH));
        // Namespaces differ too much in size for one plan to be reused. Nothing is written, so the
        // transaction is left to roll back, which the caller need not wait for.
        let begin = format!(
            "BEGIN READ ONLY; SET LOCAL hnsw.ef_search = {in_view};
             SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL enable_seqscan = off"
        );
        let mut tx = self.pool.begin_with(AssertSqlSafe(begin)).await?;
        if dimension <= MAX_INDEXED && wanted <= in_view && is_large(&mut tx, namespace).await? {
            // The index holds every namespace, and is accurate only close to the query: to follow it
            // further, as `hnsw.iterative_scan` does, can miss half of a namespace's best rows.
            let closest = format!(
                "(SELECT *, embedding::halfvec({dimension}) <#> $2::halfvec({dimension}) AS distance
                  FROM reflow_memory ORDER BY distance LIMIT {in_view}) AS closest"
            );
            let hits = nearest(&mut tx, namespace, &search, &closest, "distance", wanted).await?;
            if hits.len() == wanted {
                return Ok(hits);
            }
        }
        nearest(&mut tx, namespace, &search, "reflow_memory", "embedding <#> $2::vector, id", wanted).await
    }

    /// Deletes the rows with these ids, or all of the namespace.
    pub async fn delete(&self, namespace: &str, ids: Option<&[String]>) -> Result<u64> {
        let query = match ids {
            Some(ids) => {
                sqlx::query("DELETE FROM reflow_memory WHERE namespace = $1 AND id = ANY($2)").bind(namespace).bind(ids)
            }
            None => sqlx::query("DELETE FROM reflow_memory WHERE namespace = $1").bind(namespace),
        };
        Ok(query.execute(&self.pool).await?.rows_affected())
    }
}

async fn create(connection: &mut PgConnection, identity: &Identity) -> Result<()> {
    let dimension = identity.probe.len();
    let mut schema = format!(
        "CREATE EXTENSION IF NOT EXISTS vector;
         CREATE TABLE reflow_memory_meta (version integer NOT NULL, embedder text NOT NULL, probe real[] NOT NULL);
         CREATE TABLE reflow_memory (
             id text COLLATE \"C\" PRIMARY KEY,
             namespace text NOT NULL,
             record text NOT NULL,
             embedding vector({dimension}) NOT NULL
         );
         CREATE INDEX reflow_memory_namespace ON reflow_memory (namespace);"
    );
    if dimension <= MAX_INDEXED {
        schema += &format!(
            "CREATE INDEX reflow_memory_embedding ON reflow_memory
             USING hnsw ((embedding::halfvec({dimension})) halfvec_ip_ops);"
        );
    }
    sqlx::raw_sql(AssertSqlSafe(schema)).execute(&mut *connection).await?;
    sqlx::query("INSERT INTO reflow_memory_meta VALUES ($1, $2, $3)")
        .bind(SCHEMA_VERSION)
        .bind(&identity.name)
        .bind(&identity.probe)
        .execute(connection)
        .await?;
    Ok(())
}

async fn is_large(connection: &mut PgConnection, namespace: &str) -> Result<bool> {
    let beyond = sqlx::query("SELECT FROM reflow_memory WHERE namespace = $1 OFFSET $2 LIMIT 1");
    Ok(beyond.bind(namespace).bind(MAX_SCANNED).fetch_optional(connection).await?.is_some())
}

async fn nearest(
    connection: &mut PgConnection,
    namespace: &str,
    search: &Search,
    among: &str,
    order: &str,
    limit: usize,
) -> Result<Vec<Hit>> {
    // In one SELECT, every row's vector would be converted, and not only those of the best.
    let sql = format!(
        "SELECT id, record, embedding::real[] FROM (
             SELECT id, record, embedding FROM {among} WHERE namespace = $1 ORDER BY {order} LIMIT $3
         ) AS best"
    );
    let rows: Vec<(String, String, Vec<f32>)> = sqlx::query_as(AssertSqlSafe(sql))
        .bind(namespace)
        .bind(&search.embedding)
        .bind(limit as i64)
        .fetch_all(connection)
        .await?;
    let hit = |(id, record, stored)| Hit { id, record, score: search.score(stored) };
    Ok(rows.into_iter().map(hit).collect())
}
