//! Gathering the orders that can share a statement and a commit.

use std::pin::Pin;
use std::time::Duration;

use sqlx::Result;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, Sleep, sleep};

use crate::link::Link;
use crate::pool::Pool;
use crate::sql::{Row, Sql};

/// The most orders that share a commit.
const BATCH: usize = 256;
/// A value of more bytes gains nothing from company, and is quicker to bind than to escape.
pub(crate) const SMALL: usize = 32 << 10;

/// Lets the tasks that are ready run, for as long as they add to those `waiting`. Jobs that one commit has
/// woken then share their next one too, and a job that is alone does not wait at all.
pub(crate) async fn gather(waiting: impl Fn() -> usize) {
    let mut seen = 1;
    while let count @ ..BATCH = waiting()
        && std::mem::replace(&mut seen, count) < count
    {
        tokio::task::yield_now().await;
    }
}

/// Adds the orders that have come since.
pub(crate) fn top_up<T>(batch: &mut Vec<T>, orders: &mut UnboundedReceiver<T>) {
    batch.extend((batch.len()..BATCH).map_while(|_| orders.try_recv().ok()));
}

/// Keeps a connection while orders follow each other closely, since the pool pings it on the way out and in.
pub(crate) struct Desk {
    pub pool: Pool,
    kept: tokio::sync::Mutex<Option<(Link, Instant)>>,
    /// Putting off a timer is cheap, where a new one wakes the runtime's driver.
    lull: Pin<Box<Sleep>>,
}

impl Desk {
    const LULL: Duration = Duration::from_millis(5);
    /// Then anyone who waits for the pool has a turn.
    const LONGEST: Duration = Duration::from_millis(100);

    pub(crate) fn new(pool: Pool) -> Self {
        Self { pool, kept: None.into(), lull: Box::pin(sleep(Duration::ZERO)) }
    }

    /// The orders that are waiting, once there are any. `None` when no more can come.
    pub(crate) async fn next<T>(&mut self, orders: &mut UnboundedReceiver<T>) -> Option<Vec<T>> {
        let (kept, mut batch) = (self.kept.get_mut(), Vec::new());
        kept.take_if(|(link, since)| matches!(link, Link::Sqlite(_)) || since.elapsed() > Self::LONGEST);
        if kept.is_some() {
            self.lull.as_mut().reset(Instant::now() + Self::LULL);
            tokio::select! {
                biased;
                _ = orders.recv_many(&mut batch, BATCH) => {}
                () = &mut self.lull => *kept = None,
            }
        }
        if batch.is_empty() {
            orders.recv_many(&mut batch, BATCH).await;
        }
        if batch.is_empty() {
            return None;
        }
        let (taken, line) = (batch.len(), &*orders);
        gather(|| taken + line.len()).await;
        top_up(&mut batch, orders);
        Some(batch)
    }

    /// Before anything else is asked of the pool, which may have no other connection.
    pub(crate) fn clear(&mut self) {
        *self.kept.get_mut() = None;
    }

    pub(crate) async fn run<T: Row>(&self, statement: Sql<'_>) -> Result<Vec<T>> {
        let mut kept = self.kept.lock().await;
        let (mut link, since) = match kept.take() {
            Some(kept) => kept,
            None => (self.pool.link().await?, Instant::now()),
        };
        let rows = statement.all(&mut link).await?;
        *kept = Some((link, since));
        Ok(rows)
    }
}
