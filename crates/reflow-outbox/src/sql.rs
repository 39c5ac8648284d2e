//! One way to run a statement on either database.

use std::borrow::Cow;

use serde::ser::{Serialize, Serializer};
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, FromRow, PgPool, SqlitePool};

use crate::dialect::{expand, given};
use crate::link::{Borrowed, Link, bounded};
use crate::pool::{InTransaction, Pool, Tx};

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

#[derive(Clone, serde::Serialize)]
#[serde(untagged)]
enum Arg<'a> {
    Int(i64),
    Text(Cow<'a, str>),
}

#[derive(Clone)]
pub(crate) enum Column<'a> {
    Ints(Vec<i64>),
    Texts(Vec<&'a str>),
}

impl FromIterator<i64> for Column<'_> {
    fn from_iter<I: IntoIterator<Item = i64>>(numbers: I) -> Self {
        Self::Ints(Vec::from_iter(numbers))
    }
}

impl<'a> FromIterator<&'a str> for Column<'a> {
    fn from_iter<I: IntoIterator<Item = &'a str>>(texts: I) -> Self {
        Self::Texts(Vec::from_iter(texts))
    }
}

/// One row of a table.
struct Across<'a>(&'a [(&'static str, Column<'a>)], usize);

impl Serialize for Across<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|(_, column)| match column {
            Column::Ints(numbers) => Arg::Int(numbers[self.1]),
            Column::Texts(texts) => Arg::Text(texts[self.1].into()),
        }))
    }
}

/// A statement with `$1`-style parameters and the macros of dialect.rs. Values are only ever bound.
#[derive(Clone)]
pub(crate) struct Sql<'a> {
    template: Cow<'static, str>,
    args: Vec<Arg<'a>>,
    table: Vec<(&'static str, Column<'a>)>,
}

pub(crate) fn sql<'a>(template: impl Into<Cow<'static, str>>) -> Sql<'a> {
    Sql { template: template.into(), args: Vec::new(), table: Vec::new() }
}

/// Builds `$statement` with `$build` for the database of `$on`, and awaits its `$method`.
macro_rules! run {
    ($statement:ident, $on:ident, $build:path, $method:ident, $then:expr) => {
        match $on.into() {
            On::SqlitePool(pool) => run!(sqlite $statement, $build).$method(pool).await.map($then),
            On::Sqlite(connection) => run!(sqlite $statement, $build).$method(connection).await.map($then),
            On::Postgres(connection) => bounded(run!(postgres $statement, $build).$method(connection)).await?.map($then),
            On::PgPool(pool) => {
                // A read that got no answer can safely be asked again, on another connection.
                let mut may_repeat = $statement.template.starts_with("SELECT");
                loop {
                    let mut borrowed = Borrowed::from(pool).await?;
                    match bounded(run!(postgres $statement, $build).$method(&mut *borrowed.connection)).await {
                        Err(_) if may_repeat => may_repeat = false,
                        answer => break answer?.map($then),
                    }
                }
            }
        }
    };
    (sqlite $statement:ident, $build:path) => {
        $statement.table_as_json().into_iter().fold(run!(@ $statement, true, $build), |query, rows| query.bind(rows))
    };
    (postgres $statement:ident, $build:path) => {
        $statement.table.iter().fold(run!(@ $statement, false, $build), |query, (_, column)| match column {
            Column::Ints(numbers) => query.bind(numbers),
            Column::Texts(texts) => query.bind(texts),
        })
    };
    (@ $statement:ident, $sqlite:literal, $build:path) => {{
        let query = $build(AssertSqlSafe($statement.spell($sqlite)));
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
    pub(crate) fn rows(self, rows: impl IntoIterator<Item: Serialize>) -> Self {
        self.text(json_array(rows))
    }

    /// Adds a column to the table that `{given}` reads. Unlike `rows`, it has Postgres parse no JSON.
    pub(crate) fn column<T>(mut self, name: &'static str, values: impl IntoIterator<Item = T>) -> Self
    where
        Column<'a>: FromIterator<T>,
    {
        self.table.push((name, values.into_iter().collect()));
        self
    }

    fn table_as_json(&self) -> Option<String> {
        let rows = match &self.table.first()?.1 {
            Column::Ints(numbers) => numbers.len(),
            Column::Texts(texts) => texts.len(),
        };
        Some(json_array((0..rows).map(|row| Across(&self.table, row))))
    }

    fn spell(&self, sqlite: bool) -> String {
        if self.table.is_empty() {
            return expand(&self.template, sqlite);
        }
        let table = given(self.table.iter().map(|(name, _)| *name), self.args.len() + 1, sqlite);
        expand(&self.template.replace("{given}", &table), sqlite)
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

fn json_array(items: impl IntoIterator<Item: Serialize>) -> String {
    serde_json::to_string(&Vec::from_iter(items)).expect("text, numbers and JSON always serialise")
}
