//! Brings a database to the schema of this version, beside other processes doing the same.

use std::time::{Duration, Instant};

use riverqueue::migrate::{PostgresMigrator, SqliteMigrator};
use sqlx::{PgPool, SqlitePool};
use tokio::time::timeout;

use crate::bells::FILE;
use crate::error::{OutboxError, Result};
use crate::link::no_answer;
use crate::pool::{Pool, Tx};
use crate::sql::sql;

/// For SQLite and for Postgres. A schema's version is the number of these that it has had.
///
/// River's SQLite migrations rebuild `river_job` and so drop our triggers, indexes and columns: an upgrade of River
/// needs an entry here that makes them again.
const MIGRATIONS: [(&str, &str); 2] = [
    (include_str!("../migrations/sqlite/001.sql"), include_str!("../migrations/postgres/001.sql")),
    (include_str!("../migrations/sqlite/002.sql"), include_str!("../migrations/postgres/002.sql")),
];
/// For a whole migration, which may wait for another process's, or rewrite a large table.
const PATIENCE: Duration = Duration::from_secs(600);
const VERSION: i64 = MIGRATIONS.len() as i64;
const READ_VERSION: &str = "SELECT coalesce(max(version), 0) FROM reflow_migration";

pub(crate) async fn migrate(pool: &Pool) -> Result<()> {
    // A new database has no such table. Any other cause of an error shows again below.
    if let Ok(Some((found,))) = sql(READ_VERSION).first(pool).await
        && is_current(found)?
    {
        return Ok(());
    }
    match pool {
        Pool::Sqlite(sqlite) => {
            prepare_sqlite(sqlite).await?;
            apply(pool.begin().await?).await
        }
        Pool::Postgres(postgres) => {
            timeout(PATIENCE, migrate_postgres(pool, postgres)).await.map_err(|_| no_answer(PATIENCE))?
        }
    }
}

async fn migrate_postgres(pool: &Pool, postgres: &PgPool) -> Result<()> {
    let mut link = pool.sibling(1).link().await?;
    let mut tx = link.begin().await?;
    sql("SET LOCAL idle_in_transaction_session_timeout = '10min'").execute(&mut tx).await?;
    // Asking again and again tells a lock that is taken from a connection that is silent.
    while sql("SELECT pg_try_advisory_xact_lock(hashtext('reflow_migration'))").first(&mut tx).await? != Some((true,)) {
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    PostgresMigrator::new(postgres.clone()).migrate_up().await.map_err(OutboxError::database)?;
    apply(tx).await
}

fn is_current(found: i64) -> Result<bool> {
    if found > VERSION {
        return Err(OutboxError::NewerSchema { found, supported: VERSION });
    }
    Ok(found == VERSION)
}

/// SQLite has no lock that spans River's transactions. Of two processes that race to make a
/// change, one is rolled back, and goes on from where the other has got to.
async fn prepare_sqlite(pool: &SqlitePool) -> Result<()> {
    use_wal(pool, "an outbox needs a file: a database in memory would lose its jobs").await?;
    let migrator = SqliteMigrator::new(pool.clone());
    // Each lost race is a version that someone else applied, so there can be only so many.
    for _ in SqliteMigrator::all_versions() {
        if migrator.migrate_up().await.is_ok() {
            return Ok(());
        }
    }
    migrator.migrate_up().await.map(drop).map_err(OutboxError::database)
}

/// Puts a file in WAL mode. A database that has no file is refused in these words.
pub(crate) async fn use_wal(pool: &SqlitePool, if_in_memory: &str) -> Result<()> {
    if sqlx::query_scalar::<_, String>(FILE).fetch_one(pool).await?.is_empty() {
        return Err(OutboxError::invalid(if_in_memory));
    }
    let started = Instant::now();
    // Changing the journal mode ignores the busy timeout.
    while let Err(error) = sqlx::query("PRAGMA journal_mode = WAL").execute(pool).await {
        let busy = error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == "5");
        if !busy || started.elapsed() > Duration::from_secs(30) {
            return Err(error.into());
        }
        tokio::time::sleep(Duration::from_millis(fastrand::u64(5..25))).await;
    }
    Ok(())
}

async fn apply(mut tx: Tx<'_>) -> Result<()> {
    sql("CREATE TABLE IF NOT EXISTS reflow_migration (version BIGINT PRIMARY KEY)").execute(&mut tx).await?;
    let (found,) = sql(READ_VERSION).first(&mut tx).await?.unwrap_or((0,));
    is_current(found)?;
    for (version, (sqlite, postgres)) in (1..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
        match &mut tx {
            Tx::Sqlite(tx) => _ = sqlx::raw_sql(sqlite).execute(&mut **tx).await?,
            Tx::Postgres(tx) => _ = sqlx::raw_sql(postgres).execute(&mut **tx).await?,
        }
        sql("INSERT INTO reflow_migration (version) VALUES ($1)").int(version).execute(&mut tx).await?;
    }
    Ok(tx.commit().await?)
}
