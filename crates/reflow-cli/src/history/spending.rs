//! What all runs have spent today. It has a table of its own, so that it is quick to read and outlasts pruning.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Context, Result};
use jiff::Timestamp;
use reflow_outbox::{Pool, sqlx};

const NANOS: f64 = 1e9;
const CREATE: &str = "CREATE TABLE IF NOT EXISTS reflow_spending (day TEXT PRIMARY KEY, nanodollars BIGINT NOT NULL)";
const READ: &str = "SELECT nanodollars + $2 FROM reflow_spending WHERE day = $1";
const ADD: &str = "INSERT INTO reflow_spending (day, nanodollars) VALUES ($1, $2) ON CONFLICT (day)
    DO UPDATE SET nanodollars = reflow_spending.nanodollars + $2 RETURNING nanodollars";

#[derive(Default)]
pub struct Spending {
    pub(super) pool: OnceLock<Pool>,
    sums: Mutex<Sums>,
    /// Held for the whole of a [`sync`](Self::sync).
    has_table: tokio::sync::Mutex<bool>,
}

/// In nanodollars.
#[derive(Default)]
struct Sums {
    /// The database's, when it was last read.
    stored: i64,
    unsaved: i64,
}

impl Spending {
    fn sums(&self) -> MutexGuard<'_, Sums> {
        self.sums.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// In dollars. Other processes' calls count up to the last [`sync`](Self::sync).
    pub fn today(&self) -> f64 {
        let sums = self.sums();
        sums.stored.saturating_add(sums.unsaved) as f64 / NANOS
    }

    /// Counts at once, and saves in the background. What cannot be saved now goes with the next.
    pub fn add(self: &Arc<Self>, dollars: f64) {
        if dollars > 0.0 {
            // A price that a server makes up must not overflow the sum.
            self.sums().unsaved += (dollars.min(1e6) * NANOS).round() as i64;
            let spending = self.clone();
            tokio::spawn(async move { spending.save().await });
        }
    }

    pub async fn save(&self) -> Result<()> {
        let is_saved = self.sums().unsaved == 0;
        if is_saved { Ok(()) } else { self.sync().await }
    }

    /// Saves this process's spending, and learns that of the others.
    pub async fn sync(&self) -> Result<()> {
        let Some(pool) = self.pool.get() else { return Ok(()) };
        let mut has_table = self.has_table.lock().await;
        if !*has_table {
            // On Postgres, one of two processes that make it at once fails. Any other fault shows below.
            *has_table = match pool {
                Pool::Sqlite(pool) => sqlx::query(CREATE).execute(pool).await.is_ok(),
                Pool::Postgres(pool) => sqlx::query(CREATE).execute(pool).await.is_ok(),
            };
        }
        let (day, unsaved) = (Timestamp::now().strftime("%F").to_string(), self.sums().unsaved);
        let statement = if unsaved > 0 { ADD } else { READ };
        let sum: Option<i64> = match pool {
            Pool::Sqlite(pool) => sqlx::query_scalar(statement).bind(day).bind(unsaved).fetch_optional(pool).await,
            Pool::Postgres(pool) => sqlx::query_scalar(statement).bind(day).bind(unsaved).fetch_optional(pool).await,
        }
        .context("cannot count today's spending")?;
        let mut sums = self.sums();
        *sums = Sums { stored: sum.unwrap_or(0), unsaved: sums.unsaved - unsaved };
        Ok(())
    }
}
