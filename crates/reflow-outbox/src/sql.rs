//! One way to run a statement on either database.

use std::borrow::Cow;

use riverqueue::database::{PostgresDatabase, PostgresReindexConfig};
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, FromRow, PgPool, Postgres, Sqlite, SqlitePool, Transaction};

use crate::link::{Borrowed, Link, bounded};

/// What the dialects spell differently: name, SQLite, Postgres. A statement writes `{name a b}`.
/// Times cross the boundary as milliseconds since 1970.
const MACROS: &[(&str, &str, &str)] = &[
    // SQL's own empty braces.
    ("", "{}", "{}"),
    (
        "now",
        "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
        "CAST(floor(extract(epoch FROM statement_timestamp()) * 1000) AS BIGINT)",
    ),
    (
        "millis",
        "CAST(round(unixepoch(#0, 'subsec') * 1000) AS INTEGER)",
        "CAST(floor(extract(epoch FROM #0) * 1000) AS BIGINT)",
    ),
    ("timestamp", "datetime('now', 'subsec')", "now()"),
    ("timestamp_of", "datetime(#0 / 1000.0, 'unixepoch', 'subsec')", "to_timestamp(#0 / 1000.0)"),
    ("patch", "jsonb_patch(#0, #1)", "#0 || CAST(#1 AS jsonb)"),
    ("text", "json(#0)", "CAST(#0 AS TEXT)"),
    ("without", "jsonb_remove(#0, '$.' || #1)", "#0 - #1"),
    (
        "in",
        "IN (SELECT value FROM json_each(#0))",
        "IN (SELECT CAST(value AS BIGINT) FROM json_array_elements_text(CAST(#0 AS json)))",
    ),
    ("among", "IN (SELECT id FROM #0)", "= ANY(ARRAY(SELECT id FROM #0))"),
    // Followed by a query and `))`.
    ("one_of", "IN (SELECT * FROM (", "= ANY(ARRAY("),
    ("list", "jsonb_array(#0)", "ARRAY[#0]"),
    // A SQLite transaction of ours holds the database's only write lock from its start.
    ("for_update", "", "FOR NO KEY UPDATE OF river_job"),
    ("by_lease", "INDEXED BY reflow_held", ""),
    ("or_skip", "", "SKIP LOCKED"),
    ("for_share", "", "FOR SHARE OF river_job"),
    // These two keep a statement to one of our partial indexes.
    ("by", "INDEXED BY #0", ""),
    ("is", "state = '#0'", "(state = '#0') IS TRUE"),
    // No later than the `{timestamp}` of any statement that follows in the transaction.
    (
        "began",
        "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
        "CAST(floor(extract(epoch FROM now()) * 1000) AS BIGINT)",
    ),
    // A table whose one column `r` is a JSON array, and ways to read its elements.
    ("rows", "(SELECT value AS r FROM json_each(#0)) AS given", "jsonb_array_elements(CAST(#0 AS jsonb)) AS given (r)"),
    ("int", "(r ->> #0)", "CAST(r ->> #0 AS BIGINT)"),
    ("json", "jsonb(r -> #0)", "r -> #0"),
    ("bytes", "unhex(r ->> #0)", "decode(r ->> #0, 'hex')"),
    ("state", "r ->> #0", "CAST(r ->> #0 AS river_job_state)"),
    (
        "in_millis",
        "datetime(unixepoch('subsec') + (r ->> #0) / 1000.0, 'unixepoch', 'subsec')",
        "CASE r ->> #0 WHEN '0' THEN now() ELSE statement_timestamp() + CAST(r ->> #0 AS BIGINT) * INTERVAL '1 ms' END",
    ),
    // River's unique index, and the states in which a key counts.
    (
        "unique_key",
        "",
        "(unique_key) WHERE unique_key IS NOT NULL AND unique_states IS NOT NULL
            AND river_job_state_in_bitmask(unique_states, state)",
    ),
    ("every_state", "255", "B'11111111'"),
];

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
    let dropped = ["river_job_args_index", "river_job_metadata_index"];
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

/// Where a statement runs.
pub(crate) enum On<'a> {
    SqlitePool(&'a SqlitePool),
    PgPool(&'a PgPool),
    Sqlite(&'a mut sqlx::SqliteConnection),
    Postgres(&'a mut sqlx::PgConnection),
}

impl On<'_> {
    /// Lends it to one statement.
    pub(crate) fn again(&mut self) -> On<'_> {
        match self {
            Self::SqlitePool(pool) => On::SqlitePool(pool),
            Self::PgPool(pool) => On::PgPool(pool),
            Self::Sqlite(connection) => On::Sqlite(connection),
            Self::Postgres(connection) => On::Postgres(connection),
        }
    }
}

impl<'a> From<&'a Pool> for On<'a> {
    fn from(pool: &'a Pool) -> Self {
        match pool {
            Pool::Sqlite(pool) => Self::SqlitePool(pool),
            Pool::Postgres(pool) => Self::PgPool(pool),
        }
    }
}

impl<'a> From<&'a mut Link> for On<'a> {
    fn from(link: &'a mut Link) -> Self {
        match link {
            Link::Sqlite(pool) => Self::SqlitePool(pool),
            Link::Postgres(borrowed) => Self::Postgres(&mut borrowed.connection),
        }
    }
}

impl<'a> From<&'a mut Tx<'_>> for On<'a> {
    fn from(tx: &'a mut Tx<'_>) -> Self {
        match tx {
            Tx::Sqlite(tx) => Self::Sqlite(tx),
            Tx::Postgres(tx) => Self::Postgres(tx),
        }
    }
}

impl<'a> From<&'a mut InTransaction<'_, '_>> for On<'a> {
    fn from(tx: &'a mut InTransaction<'_, '_>) -> Self {
        match tx {
            InTransaction::Sqlite(tx) => Self::Sqlite(tx),
            InTransaction::Postgres(tx) => Self::Postgres(tx),
        }
    }
}

#[derive(Clone)]
enum Arg<'a> {
    Int(i64),
    Text(Cow<'a, str>),
}

/// A statement with `$1`-style parameters and [`MACROS`]. Values are only ever bound.
#[derive(Clone)]
pub(crate) struct Sql<'a> {
    template: Cow<'static, str>,
    args: Vec<Arg<'a>>,
}

pub(crate) fn sql<'a>(template: impl Into<Cow<'static, str>>) -> Sql<'a> {
    Sql { template: template.into(), args: Vec::new() }
}

/// Builds `$statement` with `$build` for the database of `$on`, and awaits its `$method`.
macro_rules! run {
    ($statement:ident, $on:ident, $build:path, $method:ident, $then:expr) => {
        match $on.into() {
            On::SqlitePool(pool) => run!(@ $statement, true, $build).$method(pool).await.map($then),
            On::Sqlite(connection) => run!(@ $statement, true, $build).$method(connection).await.map($then),
            On::Postgres(connection) => bounded(run!(@ $statement, false, $build).$method(connection)).await?.map($then),
            On::PgPool(pool) => {
                // A read that got no answer can safely be asked again, on another connection.
                let mut may_repeat = $statement.template.starts_with("SELECT");
                loop {
                    let mut borrowed = Borrowed::from(pool).await?;
                    match bounded(run!(@ $statement, false, $build).$method(&mut *borrowed.connection)).await {
                        Err(_) if may_repeat => may_repeat = false,
                        answer => break answer?.map($then),
                    }
                }
            }
        }
    };
    (@ $statement:ident, $sqlite:literal, $build:path) => {{
        let query = $build(AssertSqlSafe(expand(&$statement.template, $sqlite)));
        $statement.args.iter().fold(query, |query, arg| match arg {
            Arg::Int(number) => query.bind(number),
            Arg::Text(text) => query.bind(&**text),
        })
    }};
}

pub(crate) trait Row: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin {}
impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin> Row for T {}

impl<'a> Sql<'a> {
    pub(crate) fn int(mut self, number: i64) -> Self {
        self.args.push(Arg::Int(number));
        self
    }

    pub(crate) fn text(mut self, text: impl Into<Cow<'a, str>>) -> Self {
        self.args.push(Arg::Text(text.into()));
        self
    }

    /// Binds the list that `{in $n}` reads.
    pub(crate) fn ints(self, numbers: impl IntoIterator<Item = i64>) -> Self {
        self.text(serde_json::Value::from_iter(numbers).to_string())
    }

    /// Binds the table that `{rows $n}` reads. Each row is a tuple or an array.
    pub(crate) fn rows(self, rows: impl IntoIterator<Item: serde::Serialize>) -> Self {
        self.text(serde_json::to_string(&Vec::from_iter(rows)).expect("text, numbers and JSON always serialise"))
    }

    /// Returns whether any row changed.
    pub(crate) async fn execute(self, on: impl Into<On<'_>>) -> sqlx::Result<bool> {
        run!(self, on, sqlx::query, execute, |done| done.rows_affected() > 0)
    }

    pub(crate) async fn all<T: Row>(self, on: impl Into<On<'_>>) -> sqlx::Result<Vec<T>> {
        run!(self, on, sqlx::query_as, fetch_all, |rows| rows)
    }

    pub(crate) async fn first<T: Row>(self, on: impl Into<On<'_>>) -> sqlx::Result<Option<T>> {
        Ok(self.all(on).await?.into_iter().next())
    }
}

fn expand(template: &str, sqlite: bool) -> String {
    let mut parts = template.split(['{', '}']);
    let mut text = String::with_capacity(2 * template.len());
    while let Some(plain) = parts.next() {
        text.push_str(plain);
        let Some(call) = parts.next() else { break };
        let mut words = call.split(' ');
        let name = words.next();
        let (_, for_sqlite, for_postgres) = (MACROS.iter())
            .find(|(known, ..)| name == Some(known))
            .expect("statements are ours, and use only known macros");
        let body = if sqlite { for_sqlite } else { for_postgres }.to_string();
        let holes = ["#0", "#1"].into_iter().zip(words);
        text.push_str(&holes.fold(body, |body, (hole, word)| body.replace(hole, word)));
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn river_rebuilds_no_index_that_the_schema_drops() {
        let schema = include_str!("../migrations/postgres/001.sql");
        let dropped = schema.lines().find(|line| line.starts_with("DROP INDEX")).unwrap();
        let config = super::reindex();
        assert!(config.index_names().iter().any(|name| name == "river_job_prioritized_fetching_index"));
        assert!(config.index_names().iter().all(|name| !dropped.contains(name)), "{config:?}");
    }
}
