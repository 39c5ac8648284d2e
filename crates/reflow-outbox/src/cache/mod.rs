//! A [`Cache`] in a database.

mod clerk;
mod table;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

use futures::future::BoxFuture;
use reflow_core::{Cache, Error, Fate, Journal, Question, Recalled};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use crate::error::{OutboxError, Result};
use crate::location::{self, Location};
use crate::pool::Pool;
use clerk::{Reply, Request};
use table::{Key, Row};

/// Keeps a batch well within what either database takes in one statement.
const MAX_ANSWER_BYTES: usize = 64 << 20;

/// Opens a [`Cache`] at a `postgres://` URL, a `sqlite:` URL or the path of a SQLite file, which is
/// created, for its owner alone to read, if it is missing. Then does as [`cache_on`].
pub async fn open_cache(location: impl Location) -> Result<Cache> {
    location::open("a cache", location.spelling(), cache_on).await
}

/// A [`Cache`] in the database of your `SqlitePool` or `PgPool`, in a table that this creates.
///
/// It needs no outbox and no worker, and any number of processes may share it. It has a thread and a
/// connection of its own, so open it once and clone it. A SQLite file is put in WAL mode.
pub async fn cache_on(pool: impl Into<Pool>) -> Result<Cache> {
    let pool = pool.into();
    table::create(&pool).await?;
    let (requests, inbox) = unbounded_channel();
    let clerk = clerk::start(pool, inbox).await.map_err(OutboxError::database)?;
    Ok(Cache::new(Store { requests, clerk: Some(clerk), has_forgotten: AtomicBool::new(false) }))
}

struct Store {
    /// Unbounded, since `hear` cannot wait. Every other request has a caller who waits for it.
    requests: UnboundedSender<Request>,
    clerk: Option<JoinHandle<()>>,
    has_forgotten: AtomicBool,
}

impl Store {
    async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> reflow_core::Result<T> {
        let (reply, replied) = oneshot::channel();
        let _ = self.requests.send(request(reply));
        replied.await.map_err(|_| Error::permanent("the cache's thread has stopped"))?
    }
}

impl Journal for Store {
    fn recall<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, reflow_core::Result<Recalled>> {
        Box::pin(async move {
            let found = self.ask(|reply| Request::Read(Key::of(question), reply)).await?;
            let fresh = found.filter(|found| question.lifetime().is_none_or(|lifetime| found.age < lifetime));
            Ok(fresh.map_or(Recalled::Nothing, |found| Recalled::Repeat(found.answer)))
        })
    }

    fn save<'a>(&'a self, question: &'a Question, answer: String) -> BoxFuture<'a, reflow_core::Result<()>> {
        Box::pin(async move {
            if answer.len() > MAX_ANSWER_BYTES {
                let (what, size) = ("the answer to cache".into(), answer.len());
                return Err(Error::permanent(OutboxError::TooLarge { what, size, limit: MAX_ANSWER_BYTES }));
            }
            let row = Row { key: Key::of(question), lifetime: question.lifetime(), answer };
            self.ask(|reply| Request::Write(row, reply)).await
        })
    }

    fn hear(&self, question: &Question, fate: Fate<'_>) {
        if let Fate::Refused = fate {
            self.has_forgotten.store(true, Relaxed);
            let _ = self.requests.send(Request::Forget(Key::of(question)));
        }
    }
}

/// A program that ends on a refusal must not leave that answer for its next run.
impl Drop for Store {
    fn drop(&mut self) {
        // Closing the channel ends the thread, once it has done what is in there.
        self.requests = unbounded_channel().0;
        if let Some(clerk) = self.clerk.take().filter(|_| *self.has_forgotten.get_mut()) {
            let _ = clerk.join();
        }
    }
}
