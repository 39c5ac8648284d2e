//! The cache's table. Its name holds its version, so that programs of two versions can share a database.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use reflow_core::Question;
use sqlx::sqlite::SqliteSynchronous;

use crate::error::Result;
use crate::migrate::use_wal;
use crate::pool::Pool;
use crate::sql::sql;

/// Keeps a sum of times within 64 bits.
const LONGEST_LIFETIME: Duration = Duration::from_hours(1000 * 365 * 24);

/// A fingerprint in two halves. The first is SQLite's rowid, so no index is needed. Two answers
/// that share it take each other's place, and the second half tells whose is there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    id: i64,
    rest: i64,
}

impl Key {
    pub fn of(question: &Question) -> Self {
        let bits = question.fingerprint().bits();
        Self { id: (bits >> 64) as i64, rest: bits as i64 }
    }
}

pub(super) struct Row {
    pub key: Key,
    pub lifetime: Option<Duration>,
    pub answer: String,
}

#[derive(Clone)]
pub(super) struct Found {
    pub age: Duration,
    pub answer: String,
}

pub(super) async fn create(pool: &Pool) -> Result<()> {
    let id = match pool {
        Pool::Sqlite(sqlite) => {
            use_wal(sqlite, "this cache needs a file: for one in memory, use `Cache::in_memory`").await?;
            "INTEGER"
        }
        Pool::Postgres(_) => "BIGINT",
    };
    // Whoever finds the table needs no right to create one.
    if sql("SELECT id FROM reflow_cache_v1 LIMIT 1").first::<(i64,)>(pool).await.is_ok() {
        return Ok(());
    }
    let mut link = pool.link().await?;
    let mut tx = link.begin().await?;
    if let Pool::Postgres(_) = pool {
        sql("SELECT pg_advisory_xact_lock(hashtext('reflow_cache'))").execute(&mut tx).await?;
    }
    let columns = "rest BIGINT NOT NULL, saved_at BIGINT NOT NULL, expires_at BIGINT, answer TEXT NOT NULL";
    sql(format!("CREATE TABLE IF NOT EXISTS reflow_cache_v1 (id {id} PRIMARY KEY, {columns})"))
        .execute(&mut tx)
        .await?;
    sql("CREATE INDEX IF NOT EXISTS reflow_cache_v1_expiry ON reflow_cache_v1 (expires_at) WHERE expires_at IS NOT NULL")
        .execute(&mut tx)
        .await?;
    Ok(tx.commit().await?)
}

pub(super) struct Table(Pool);

impl Table {
    /// The table in the database of `pool`, on a connection of its own.
    pub fn beside(pool: Pool) -> Self {
        let own = pool.sibling(1);
        if let Pool::Sqlite(own) = &own {
            // A commit survives a crash of the process. A power cut may lose the latest, which are then misses.
            let file = (*own.connect_options()).clone().synchronous(SqliteSynchronous::Normal);
            // Each row lands on a page of its own, so the default would sync every thousand rows.
            own.set_connect_options(file.pragma("wal_autocheckpoint", "16384"));
        }
        Self(own)
    }

    pub async fn read(&self, keys: impl Iterator<Item = Key>) -> sqlx::Result<HashMap<Key, Found>> {
        let rows: Vec<(i64, i64, i64, String)> = sql("SELECT id, rest, {now} - saved_at, answer FROM reflow_cache_v1
             WHERE id {in $1} AND (expires_at IS NULL OR expires_at > {now})")
        .ints(keys.map(|key| key.id))
        .all(&self.0)
        .await?;
        let found = rows.into_iter().map(|(id, rest, age, answer)| {
            (Key { id, rest }, Found { age: Duration::from_millis(age.max(0) as u64), answer })
        });
        Ok(found.collect())
    }

    pub async fn write(&self, rows: impl Iterator<Item = &Row>) -> sqlx::Result<()> {
        // Postgres refuses an id that comes twice, and writers that lock rows in one order cannot deadlock.
        let rows = BTreeMap::from_iter(rows.map(|Row { key, lifetime, answer }| {
            let millis = lifetime.map(|lifetime| lifetime.min(LONGEST_LIFETIME).as_millis() as i64);
            (key.id, (key.id, key.rest, millis, answer))
        }));
        let rows = serde_json::to_string(&Vec::from_iter(rows.values())).map_err(std::io::Error::from)?;
        let each = match self.0 {
            Pool::Sqlite(_) => "json_each($1)",
            Pool::Postgres(_) => "json_array_elements(CAST($1 AS json))",
        };
        let statement = "INSERT INTO reflow_cache_v1 (id, rest, saved_at, expires_at, answer)
             SELECT CAST(value ->> 0 AS BIGINT), CAST(value ->> 1 AS BIGINT), {now},
                 {now} + CAST(value ->> 2 AS BIGINT), value ->> 3
             FROM EACH WHERE true
             ON CONFLICT (id) DO UPDATE SET rest = excluded.rest, saved_at = excluded.saved_at,
                 expires_at = excluded.expires_at, answer = excluded.answer";
        sql(statement.replace("EACH", each)).text(rows).execute(&self.0).await.map(drop)
    }

    pub async fn remove(&self, keys: &[Key]) -> sqlx::Result<()> {
        let ids = keys.iter().map(|key| key.id);
        sql("DELETE FROM reflow_cache_v1 WHERE id {in $1}").ints(ids).execute(&self.0).await.map(drop)
    }

    /// Removes some expired rows, few enough to hold no caller up. Returns whether it found any.
    pub async fn sweep(&self) -> sqlx::Result<bool> {
        // Looking first takes no write lock.
        let expired = "SELECT id FROM reflow_cache_v1 WHERE expires_at <= {now} LIMIT 1000";
        if sql(expired).first::<(i64,)>(&self.0).await?.is_none() {
            return Ok(false);
        }
        let lock = if let Pool::Postgres(_) = self.0 { "FOR UPDATE SKIP LOCKED" } else { "" };
        sql(format!("WITH old AS ({expired} {lock}) DELETE FROM reflow_cache_v1 WHERE id {{among old}}"))
            .execute(&self.0)
            .await
    }

    pub async fn close(&self) {
        self.0.close().await;
    }
}
