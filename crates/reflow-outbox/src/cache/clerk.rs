//! The thread that serves a cache's requests, many to a statement.
//!
//! It is no task, so that it can still forget an answer while the caller's runtime is ending.

use std::io;
use std::thread::JoinHandle;
use std::time::Duration;

use reflow_core::{Error, Result};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;
use tokio::time::{MissedTickBehavior, interval};

use super::table::{Found, Key, Row, Table};
use crate::pool::Pool;

const BATCH_REQUESTS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;
const SWEEP_EVERY: Duration = Duration::from_secs(60);

pub(super) type Reply<T> = oneshot::Sender<Result<T>>;

pub(super) enum Request {
    Read(Key, Reply<Option<Found>>),
    Write(Row, Reply<()>),
    Forget(Key),
}

pub(super) async fn start(pool: Pool, inbox: UnboundedReceiver<Request>) -> io::Result<JoinHandle<()>> {
    let (tell, started) = oneshot::channel();
    let thread = std::thread::Builder::new().name("reflow-cache".into()).spawn(move || {
        match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(async move {
                let clerk = Clerk { table: Table::beside(pool), refused: Vec::new() };
                let _ = tell.send(Ok(()));
                clerk.serve(inbox).await;
            }),
            Err(error) => _ = tell.send(Err(error)),
        }
    })?;
    started.await.map_err(io::Error::other)?.map(|()| thread)
}

struct Clerk {
    table: Table,
    /// Nothing is read or written until these are gone.
    refused: Vec<Key>,
}

impl Clerk {
    async fn serve(mut self, mut inbox: UnboundedReceiver<Request>) {
        let mut sweeps = interval(SWEEP_EVERY);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                request = inbox.recv() => match request {
                    Some(first) => self.serve_batch(first, &mut inbox).await,
                    None => break,
                },
                _ = sweeps.tick() => match self.table.sweep().await {
                    Ok(true) => sweeps.reset_immediately(),
                    Ok(false) => {}
                    Err(error) => tracing::warn!(%error, "cannot remove the cache's expired answers"),
                },
            }
        }
        if let Err(error) = self.forget().await {
            tracing::warn!(%error, "cannot remove refused answers from the cache");
        }
        self.table.close().await;
    }

    /// No caller of a batch has had its reply, so only the refusals among them have an order: first.
    async fn serve_batch(&mut self, first: Request, inbox: &mut UnboundedReceiver<Request>) {
        let (mut reads, mut writes, mut bytes) = (Vec::new(), Vec::new(), 0);
        let waiting = std::iter::from_fn(|| inbox.try_recv().ok());
        for request in std::iter::once(first).chain(waiting).take(BATCH_REQUESTS) {
            match request {
                Request::Read(_, reply) if reply.is_closed() => {}
                Request::Read(key, reply) => reads.push((key, reply)),
                Request::Write(row, reply) => {
                    bytes += row.answer.len();
                    writes.push((row, reply));
                }
                Request::Forget(key) => self.refused.push(key),
            }
            if bytes > BATCH_BYTES {
                break;
            }
        }

        let forgotten = self.forget().await;
        if !writes.is_empty() {
            let rows = writes.iter().map(|(row, _)| row);
            let written = after(&forgotten, self.table.write(rows)).await;
            writes.into_iter().for_each(|(_, reply)| _ = reply.send(written.clone()));
        }
        if !reads.is_empty() {
            let found = after(&forgotten, self.table.read(reads.iter().map(|(key, _)| *key))).await;
            for (key, reply) in reads {
                let _ = reply.send(found.as_ref().map(|found| found.get(&key).cloned()).map_err(Error::clone));
            }
        }
    }

    async fn forget(&mut self) -> Result<()> {
        if !self.refused.is_empty() {
            self.table.remove(&self.refused).await.map_err(failed)?;
            self.refused.clear();
        }
        Ok(())
    }
}

/// Runs a statement unless the one before it failed.
async fn after<T>(before: &Result<()>, statement: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    before.clone()?;
    statement.await.map_err(failed)
}

fn failed(cause: sqlx::Error) -> Error {
    format!("cache database: {cause}").into()
}
