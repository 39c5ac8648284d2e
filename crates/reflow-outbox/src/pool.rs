//! Pools and transactions on either database.

use riverqueue::database::{PostgresDatabase, PostgresReindexConfig};
use sqlx::{PgPool, Postgres, Sqlite, SqlitePool, Transaction};

use crate::link::bounded;

/// A pool of connections to either database.
#[derive(Clone, Debug)]
pub enum Pool {
    /// A SQLite file.
    Sqlite(SqlitePool),
    /// A Postgres server.
    Postgres(PgPool),
}

impl From<SqlitePool> for Pool {
    fn from(pool: SqlitePool) -> Self {
        Self::Sqlite(pool)
    }
}

impl From<PgPool> for Pool {
    fn from(pool: PgPool) -> Self {
        Self::Postgres(pool)
    }
}

/// Evaluates `$body` with `$inner` bound to the content of either variant of `$type`.
macro_rules! either {
    ($type:ident, $value:expr, $inner:ident => $body:expr) => {
        match $value {
            $type::Sqlite($inner) => $body,
            $type::Postgres($inner) => $body,
        }
    };
}
pub(crate) use either;

impl Pool {
    /// A pool with the same settings and hooks, which this one's users cannot exhaust.
    pub(crate) fn sibling(&self, size: u32) -> Self {
        match self {
            Self::Sqlite(pool) => {
                // River's statements each open several small temporary tables.
                let file = (*pool.connect_options()).clone().pragma("temp_store", "MEMORY");
                let options = pool.options().clone().test_before_acquire(false);
                options.min_connections(0).max_connections(size).connect_lazy_with(file).into()
            }
            Self::Postgres(pool) => {
                let server = (*pool.connect_options()).clone();
                pool.options().clone().min_connections(0).max_connections(size).connect_lazy_with(server).into()
            }
        }
    }

    /// How many writers can make progress at once.
    pub(crate) fn writers(&self) -> u32 {
        match self {
            Self::Sqlite(_) => 1,
            Self::Postgres(pool) => pool.options().get_max_connections().max(4),
        }
    }

    pub(crate) fn river(&self) -> riverqueue::ClientBuilder {
        let river = match self {
            Self::Sqlite(pool) => riverqueue::Client::builder(pool),
            Self::Postgres(pool) => {
                riverqueue::Client::builder(PostgresDatabase::new(pool.clone()).with_reindex(reindex()))
            }
        };
        river.fetch_cooldown(riverqueue::FETCH_COOLDOWN_MIN)
    }
}

/// River's daily rebuild, without the indexes that our schema drops.
fn reindex() -> PostgresReindexConfig {
    let all = PostgresReindexConfig::default();
    let dropped = ["river_job_args_index", "river_job_metadata_index", "river_job_kind"];
    all.clone().with_index_names(all.index_names().iter().filter(|name| !dropped.contains(&name.as_str())))
}

/// A transaction of our own.
pub(crate) enum Tx<'c> {
    Sqlite(Transaction<'c, Sqlite>),
    Postgres(Transaction<'c, Postgres>),
}

impl Tx<'_> {
    pub(crate) async fn commit(self) -> sqlx::Result<()> {
        match self {
            Self::Sqlite(tx) => tx.commit().await,
            Self::Postgres(tx) => bounded(tx.commit()).await?,
        }
    }
}

/// A borrowed sqlx transaction on either database. Pass `&mut tx` wherever one is asked for.
#[derive(Debug)]
pub enum InTransaction<'a, 'c> {
    /// A transaction on SQLite.
    Sqlite(&'a mut Transaction<'c, Sqlite>),
    /// A transaction on Postgres.
    Postgres(&'a mut Transaction<'c, Postgres>),
}

impl<'a, 'c> From<&'a mut Transaction<'c, Sqlite>> for InTransaction<'a, 'c> {
    fn from(tx: &'a mut Transaction<'c, Sqlite>) -> Self {
        Self::Sqlite(tx)
    }
}

impl<'a, 'c> From<&'a mut Transaction<'c, Postgres>> for InTransaction<'a, 'c> {
    fn from(tx: &'a mut Transaction<'c, Postgres>) -> Self {
        Self::Postgres(tx)
    }
}

impl<'a, 'c> From<&'a mut Tx<'c>> for InTransaction<'a, 'c> {
    fn from(tx: &'a mut Tx<'c>) -> Self {
        either!(Tx, tx, tx => tx.into())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn river_rebuilds_no_index_that_the_schema_drops() {
        let schema =
            concat!(include_str!("../migrations/postgres/001.sql"), include_str!("../migrations/postgres/002.sql"));
        let dropped = String::from_iter(schema.lines().filter(|line| line.starts_with("DROP INDEX")));
        let config = super::reindex();
        assert!(config.index_names().iter().any(|name| name == "river_job_prioritized_fetching_index"));
        assert!(config.index_names().iter().all(|name| !dropped.contains(name)), "{config:?}");
    }
}
