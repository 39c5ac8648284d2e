//! Borrowing a connection, so that no wait for Postgres is endless.
//!
//! sqlx limits only the wait for a free connection. One that stays open and stops answering holds up
//! its statement for ever, and then keeps its place in the pool. SQLite has its busy timeout.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sqlx::pool::PoolConnection;
use sqlx::{Connection, PgPool, Postgres, SqlitePool};
use tokio::time::{Instant, timeout, timeout_at};

use crate::pool::{Pool, Tx, either};

/// How long Postgres may be silent in a statement.
pub(crate) const SILENCE: Duration = Duration::from_secs(15);
/// How long it may take to greet us, or to take its leave.
const COURTESY: Duration = Duration::from_secs(5);
/// Else a machine that vanishes in a transaction keeps its job locked until TCP gives up.
/// The level is named, since what is read under a lock must not come from an earlier snapshot.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '20s'";

/// Gives up once `work` has not been woken for [`SILENCE`]. Bytes that move wake it, so a large value
/// on a slow line takes as long as it needs.
pub(crate) async fn bounded<T>(work: impl Future<Output = T>) -> sqlx::Result<T> {
    let (start, woken) = (Instant::now(), AtomicU64::new(0));
    let deadline = || start + Duration::from_millis(woken.load(Relaxed)) + SILENCE;
    let mut work = pin!(work);
    // This polls `work` only when `work` is woken, and not whenever its task is.
    let mut work = FuturesUnordered::from_iter([poll_fn(|cx| {
        let poll = work.as_mut().poll(cx);
        woken.store(start.elapsed().as_millis() as u64, Relaxed);
        poll
    })]);
    loop {
        match timeout_at(deadline(), work.next()).await {
            Ok(Some(done)) => return Ok(done),
            _ if Instant::now() < deadline() => {}
            _ => return Err(no_answer(SILENCE)),
        }
    }
}

pub(crate) fn no_answer(waited: Duration) -> sqlx::Error {
    io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {waited:?}")).into()
}

/// The use of a connection, until this is dropped.
pub(crate) enum Link {
    Sqlite(SqlitePool),
    Postgres(Borrowed),
}

pub(crate) struct Borrowed {
    pub connection: PoolConnection<Postgres>,
    pool: PgPool,
    since: Instant,
}

impl Borrowed {
    pub(crate) async fn from(pool: &PgPool) -> sqlx::Result<Self> {
        // The pool pings an idle connection first, and would spend all its time on a silent one.
        let connection = match timeout(COURTESY, pool.acquire()).await {
            Ok(acquired) => acquired?,
            Err(_) => {
                close_idle(pool);
                pool.acquire().await?
            }
        };
        Ok(Self { connection, pool: pool.clone(), since: Instant::now() })
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        // This pings the server before it gives the connection back. Dropping it closes the socket.
        let giving_back = self.connection.return_to_pool();
        // Any connection that timed out has been away for longer.
        if self.since.elapsed() < SILENCE {
            tokio::spawn(timeout(COURTESY, giving_back));
        } else {
            close_idle(&self.pool);
        }
    }
}

/// Connections tend to fall silent together, and finding that out for each in turn is slow.
fn close_idle(pool: &PgPool) {
    (0..pool.num_idle()).map_while(|_| pool.try_acquire()).for_each(|idle| drop(idle.detach()));
}

impl Link {
    pub(crate) async fn begin(&mut self) -> sqlx::Result<Tx<'_>> {
        match self {
            Self::Sqlite(pool) => Pool::Sqlite(pool.clone()).begin().await,
            Self::Postgres(borrowed) => bounded(borrowed.connection.begin_with(BEGIN)).await?.map(Tx::Postgres),
        }
    }
}

impl Pool {
    pub(crate) async fn link(&self) -> sqlx::Result<Link> {
        match self {
            Self::Sqlite(pool) => Ok(Link::Sqlite(pool.clone())),
            Self::Postgres(pool) => Borrowed::from(pool).await.map(Link::Postgres),
        }
    }

    /// Prefer [`Link::begin`]: here a silent connection to Postgres keeps its place in the pool.
    pub(crate) async fn begin(&self) -> sqlx::Result<Tx<'static>> {
        let pool = self.clone();
        // In a task, since a `begin` that is dropped can return its connection in a transaction.
        let begin = tokio::spawn(async move {
            match pool {
                Self::Sqlite(pool) => pool.begin_with("BEGIN IMMEDIATE").await.map(Tx::Sqlite),
                Self::Postgres(pool) => bounded(pool.begin_with(BEGIN)).await?.map(Tx::Postgres),
            }
        });
        begin.await.map_err(io::Error::from)?
    }

    /// Does not wait long for connections that are still out.
    pub(crate) async fn close(&self) {
        let _ = either!(Self, self, pool => timeout(COURTESY, pool.close()).await);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_work_goes_on_while_it_moves() {
        let trickle = async {
            for _ in 0..10 {
                tokio::time::sleep(SILENCE / 2).await;
            }
        };
        assert!(bounded(trickle).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn silent_work_is_given_up_in_a_busy_task() {
        let mut silent = pin!(bounded(std::future::pending::<()>()));
        for _ in 0..3 {
            if let Ok(outcome) = timeout(SILENCE / 2, &mut silent).await {
                return assert!(outcome.unwrap_err().to_string().contains("no answer"));
            }
        }
        panic!("the wait went on");
    }
}
