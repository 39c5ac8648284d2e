//! What all runs have spent today. It has a table of its own, so that it is quick to read and outlasts pruning.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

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
    /// In nanodollars.
    unsaved: AtomicI64,
    /// Held for the whole of a [`sync`](Self::sync).
    has_table: tokio::sync::Mutex<bool>,
}

impl Spending {
    /// In dollars, with all that this process has counted and that others have saved.
    pub async fn today(self: Arc<Self>) -> Result<f64> {
        // In a task, since a write that is dropped halfway could be made twice.
        Ok(tokio::spawn(async move { self.sync().await }).await?? as f64 / NANOS)
    }

    /// Counts at once, and saves in the background. What cannot be saved now goes with the next.
    pub fn add(self: &Arc<Self>, dollars: f64) {
        if dollars > 0.0 {
            // A price that a server makes up must not overflow the sum.
            self.unsaved.fetch_add((dollars.min(1e6) * NANOS).round() as i64, SeqCst);
            let spending = self.clone();
            tokio::spawn(async move { spending.save().await });
        }
    }

    pub async fn save(&self) -> Result<()> {
        if self.unsaved.load(SeqCst) == 0 { Ok(()) } else { self.sync().await.map(drop) }
    }

    /// Saves this process's spending, and returns the day's nanodollars.
    async fn sync(&self) -> Result<i64> {
        let Some(pool) = self.pool.get() else { return Ok(0) };
        let mut has_table = self.has_table.lock().await;
        if !*has_table {
            // On Postgres, one of two processes that make it at once fails. Any other fault shows below.
            *has_table = match pool {
                Pool::Sqlite(pool) => sqlx::query(CREATE).execute(pool).await.is_ok(),
                Pool::Postgres(pool) => sqlx::query(CREATE).execute(pool).await.is_ok(),
            };
        }
        let (day, unsaved) = (Timestamp::now().strftime("%F").to_string(), self.unsaved.load(SeqCst));
        let statement = if unsaved > 0 { ADD } else { READ };
        let sum: Option<i64> = match pool {
            Pool::Sqlite(pool) => sqlx::query_scalar(statement).bind(day).bind(unsaved).fetch_optional(pool).await,
            Pool::Postgres(pool) => sqlx::query_scalar(statement).bind(day).bind(unsaved).fetch_optional(pool).await,
        }
        .context("cannot count today's spending")?;
        // A call of this process may have ended meanwhile.
        let newer = self.unsaved.fetch_sub(unsaved, SeqCst) - unsaved;
        Ok(sum.unwrap_or(0).saturating_add(newer))
    }
}
