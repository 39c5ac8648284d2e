//! The embedded back end: `f32` blobs in SQLite, searched exactly.

mod cache;
mod index;

use std::{
    path::Path,
    sync::{Arc, MutexGuard, PoisonError, atomic::Ordering},
    time::Duration,
};

use futures::TryStreamExt;
use serde_json::json;
use sqlx::{
    Connection, Row as _, SqliteConnection,
    sqlite::{SqliteConnectOptions, SqliteRow},
};
use tokio::sync::Mutex;

use crate::{
    MemoryError,
    rows::{Hit, Identity, Row, SCHEMA_VERSION, Search, check_version, from_bytes, inserts, to_bytes},
};
use cache::{Cache, Namespace};
use index::Index;

type Result<T> = std::result::Result<T, MemoryError>;

// AUTOINCREMENT never reuses a number, so "rows after the last one seen" finds every new row.
const SCHEMA: &str = "
    CREATE TABLE reflow_memory_meta (version INTEGER NOT NULL, embedder TEXT NOT NULL, probe BLOB NOT NULL);
    CREATE TABLE reflow_memory (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        namespace TEXT NOT NULL,
        record TEXT NOT NULL,
        embedding BLOB NOT NULL
    );
    CREATE INDEX reflow_memory_namespace ON reflow_memory (namespace, seq);";

pub(crate) struct Sqlite {
    // Not a pool, which may replace a connection and so lose an in-memory database.
    connection: Mutex<SqliteConnection>,
    cache: std::sync::Mutex<Cache>,
}

impl Sqlite {
    /// Opens a file, or a database in memory, and returns the embedder it belongs to.
    pub async fn open(path: Option<&Path>, fresh: &Identity) -> Result<(Self, Identity)> {
        let options = match path {
            // An absolute path is never one of SQLite's special names, such as "" or ":memory:".
            Some(path) => {
                SqliteConnectOptions::new().filename(std::path::absolute(path).map_err(MemoryError::database)?)
            }
            None => SqliteConnectOptions::new().filename(":memory:"),
        };
        let options = options.create_if_missing(true).busy_timeout(Duration::from_secs(30));
        #[cfg(unix)]
        let new_file = path.filter(|path| !path.exists());
        let mut connection = SqliteConnection::connect_with(&options).await?;
        // SQLite lets everyone read it. It is still empty, and its side files will get the same mode.
        #[cfg(unix)]
        if let Some(file) = new_file {
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o600);
            std::fs::set_permissions(file, private).map_err(MemoryError::database)?;
        }

        let mut tx = connection.begin_with("BEGIN IMMEDIATE").await?;
        let exists = "SELECT 1 FROM sqlite_schema WHERE name = 'reflow_memory_meta'";
        if sqlx::query(exists).fetch_optional(&mut *tx).await?.is_none() {
            sqlx::raw_sql(SCHEMA).execute(&mut *tx).await?;
            sqlx::query("INSERT INTO reflow_memory_meta VALUES (?, ?, ?)")
                .bind(SCHEMA_VERSION)
                .bind(&fresh.name)
                .bind(to_bytes(&fresh.probe))
                .execute(&mut *tx)
                .await?;
        }
        let version = "SELECT version FROM reflow_memory_meta";
        check_version(sqlx::query_scalar(version).fetch_one(&mut *tx).await?)?;
        let (name, probe): (String, Vec<u8>) =
            sqlx::query_as("SELECT embedder, probe FROM reflow_memory_meta").fetch_one(&mut *tx).await?;
        tx.commit().await?;
        use_write_ahead_log(&mut connection).await?;

        let store = Self { connection: Mutex::new(connection), cache: Cache::new().into() };
        Ok((store, Identity { name, probe: from_bytes(&probe).collect() }))
    }

    pub fn limit_cache(&self, bytes: usize) {
        self.cache().limit(bytes);
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn insert(&self, namespace: &str, rows: &[Row]) -> Result<()> {
        let mut connection = self.connection.lock().await;
        let mut tx = connection.begin_with("BEGIN IMMEDIATE").await?;
        for mut insert in inserts(namespace, rows, |values, vector| _ = values.push_bind(to_bytes(vector))) {
            insert.build().execute(&mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }

    /// The best rows, with some that are not, in no order.
    pub async fn search(&self, name: &str, search: Search) -> Result<Vec<Hit>> {
        let search = Arc::new(search);
        loop {
            let namespace = self.refresh(name, search.embedding.len()).await?;
            let candidates = tokio::task::spawn_blocking({
                let (namespace, search) = (namespace.clone(), search.clone());
                move || {
                    let index = namespace.index.blocking_read();
                    index.candidates(&search.embedding, search.limit, search.threshold)
                }
            })
            .await?;

            let hits: Vec<Hit> = sqlx::query(
                "SELECT id, record, embedding FROM reflow_memory
                 WHERE seq IN (SELECT value FROM json_each(?))",
            )
            .bind(json!(candidates).to_string())
            .try_map(|row: SqliteRow| {
                let score = search.score(from_bytes(row.try_get(2)?));
                Ok(Hit { id: row.try_get(0)?, record: row.try_get(1)?, score })
            })
            .fetch_all(&mut *self.connection.lock().await)
            .await?;
            if hits.len() == candidates.len() {
                return Ok(hits);
            }
            // A deleted row may have crowded out a live one.
            namespace.stale.store(true, Ordering::Relaxed);
        }
    }

    /// Brings a namespace's index up to date with the file, whichever process wrote to it.
    async fn refresh(&self, name: &str, dimension: usize) -> Result<Arc<Namespace>> {
        let mut connection = self.connection.lock().await;
        let namespace = self.cache().get(name).unwrap_or_default();

        if namespace.stale.swap(false, Ordering::Relaxed) {
            let live: String =
                sqlx::query_scalar("SELECT json_group_array(seq) FROM reflow_memory WHERE namespace = ?")
                    .bind(name)
                    .fetch_one(&mut *connection)
                    .await?;
            let mut live: Vec<i64> = serde_json::from_str(&live).map_err(MemoryError::database)?;
            live.sort_unstable();
            namespace.index.write().await.retain(&live);
        }

        let mut last = namespace.index.read().await.last();
        let mut rows =
            sqlx::query("SELECT seq, embedding FROM reflow_memory WHERE namespace = ? AND seq > ? ORDER BY seq")
                .bind(name)
                .bind(last)
                .fetch(&mut *connection);
        let mut vector = Vec::new();
        while let Some(row) = rows.try_next().await? {
            last = row.try_get(0)?;
            vector.clear();
            vector.extend(from_bytes(row.try_get(1)?));
            if vector.len() != dimension {
                return Err(MemoryError::database(format!("the vector of row {last} is damaged")));
            }
            namespace.index.write().await.push(last, &vector);
        }

        let bytes = namespace.index.read().await.bytes();
        match last {
            0 => self.cache().remove(name),
            _ => self.cache().keep(name, namespace.clone(), bytes),
        }
        Ok(namespace)
    }

    /// Deletes the rows with these ids, or all of the namespace.
    pub async fn delete(&self, name: &str, ids: Option<&[String]>) -> Result<u64> {
        let query = match ids {
            // `+` keeps the planner on the id index, off a scan of the namespace.
            Some(ids) => {
                sqlx::query("DELETE FROM reflow_memory WHERE id IN (SELECT value FROM json_each(?)) AND +namespace = ?")
                    .bind(json!(ids).to_string())
            }
            None => sqlx::query("DELETE FROM reflow_memory WHERE namespace = ?"),
        };
        let mut connection = self.connection.lock().await;
        let deleted = query.bind(name).execute(&mut *connection).await?.rows_affected();

        if ids.is_none() {
            self.cache().remove(name);
        } else if let Some(namespace) = self.cache().get(name).filter(|_| deleted > 0) {
            namespace.stale.store(true, Ordering::Relaxed);
        }
        Ok(deleted)
    }
}

/// Lets other processes read during a write.
///
/// SQLite does not apply the busy timeout to this switch. The mode is a property of the file and
/// only a matter of speed, so when another opener is in the way it is left to that one.
async fn use_write_ahead_log(connection: &mut SqliteConnection) -> Result<()> {
    const BUSY: &str = "5";
    match sqlx::query("PRAGMA journal_mode = WAL").execute(connection).await {
        Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(BUSY) => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}
