//! Steps whose SQL commits with their checkpoint.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use futures::{FutureExt, TryFutureExt};
use reflow_core::{Context, Error, Name, Node, Result, Shape};
use sqlx::{Postgres, Sqlite};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::codec::Payload;
use crate::durable::{Durable, answering, durable};
use crate::entry::{Commit, Entry};
use crate::error::OutboxError;
use crate::job::JobId;
use crate::journal::{Journal, State};
use crate::kind::NewJob;
use crate::outbox::Outbox;
use crate::pool::{Pool, Tx};
use crate::scribe::{Unsaved, Write};
use crate::sql::sql;

/// A [`durable`] step whose node gets a [`Transaction`] on the outbox's database beside its input.
/// The checkpoint commits in that transaction, so the node's SQL takes effect exactly once. If the
/// node fails or is cut short, it is rolled back. Outside a job the step fails.
///
/// ```
/// # use reflow_core::prelude::*;
/// use reflow_outbox::{Transaction, sqlx, transaction};
///
/// let debit = async_node(|(cents, mut tx): (i64, Transaction<sqlx::Postgres>)| async move {
///     sqlx::query("UPDATE account SET cents = cents - $1").bind(cents).execute(&mut *tx).await?;
///     Ok(cents)
/// });
/// let step = transaction("debit", debit);
/// ```
pub fn transaction<DB: Backend, I: Send, O: Payload>(
    name: impl Into<Name>,
    node: impl Node<(I, Transaction<DB>), O>,
) -> Durable<I, O, impl Node<I, O>> {
    let mut step = durable(name, Atomic { node, database: PhantomData });
    step.undo.is_atomic = true;
    step
}

/// The open transaction of a [`transaction`] step. Pass `&mut *tx` to sqlx.
pub struct Transaction<DB: Backend> {
    tx: OwnedMutexGuard<Open>,
    outbox: Outbox,
    database: PhantomData<fn() -> DB>,
}

impl<DB: Backend> Transaction<DB> {
    /// Enqueues a job when the step commits.
    pub async fn enqueue(&mut self, job: NewJob) -> Result<JobId, OutboxError> {
        self.outbox.enqueue_in(&mut self.tx.0, job).await
    }

    /// As [`enqueue`](Self::enqueue), for many jobs.
    pub async fn enqueue_all(&mut self, jobs: impl IntoIterator<Item = NewJob>) -> Result<Vec<JobId>, OutboxError> {
        self.outbox.enqueue_all_in(&mut self.tx.0, jobs).await
    }
}

impl<DB: Backend> Deref for Transaction<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        DB::connection(&self.tx).expect("checked when the transaction began")
    }
}

impl<DB: Backend> DerefMut for Transaction<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        DB::connection_mut(&mut self.tx).expect("checked when the transaction began")
    }
}

impl<DB: Backend> fmt::Debug for Transaction<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(&DB::NAME).finish()
    }
}

#[expect(missing_debug_implementations, reason = "no user can name it")]
pub struct Open(Tx<'static>);

/// `sqlx::Sqlite` or `sqlx::Postgres`.
pub trait Backend: sqlx::Database {
    #[doc(hidden)]
    fn connection(tx: &Open) -> Option<&Self::Connection>;
    #[doc(hidden)]
    fn connection_mut(tx: &mut Open) -> Option<&mut Self::Connection>;
}

macro_rules! backends {
    ($($name:ident),*) => {$(
        impl Backend for $name {
            fn connection(tx: &Open) -> Option<&Self::Connection> {
                if let Tx::$name(tx) = &tx.0 { Some(&**tx) } else { None }
            }

            fn connection_mut(tx: &mut Open) -> Option<&mut Self::Connection> {
                if let Tx::$name(tx) = &mut tx.0 { Some(&mut **tx) } else { None }
            }
        }
    )*};
}
backends!(Sqlite, Postgres);

struct Atomic<DB, N> {
    node: N,
    database: PhantomData<fn() -> DB>,
}

impl<DB: Backend, I: Send, O: Send, N: Node<(I, Transaction<DB>), O>> Node<I, O> for Atomic<DB, N> {
    async fn act(&self, input: I, cx: &mut Context) -> Result<O> {
        let (journal, id) =
            answering(cx).ok_or_else(|| Error::permanent("only an outbox job can run a transaction step"))?;
        let _turn = journal.transactions.acquire().await?;
        // What led here is committed first. Later would be too late: on SQLite the transaction shuts out the scribe.
        let earlier = journal.send(&mut journal.state(), Write::default());
        journal.committed(earlier).await?;
        let open = Open(journal.outbox.pool.begin().await?);
        if DB::connection(&open).is_none() {
            return Err(Error::permanent(format!("its transaction is for {}, and the outbox is not", DB::NAME)));
        }
        journal.state().staged.entry(id.clone()).or_default().is_in_transaction = true;

        let shared = Arc::new(Mutex::new(open));
        let (tx, outbox) = (shared.clone().lock_owned().await, journal.outbox.clone());
        let output = self.node.perform((input, Transaction { tx, outbox, database: PhantomData }), cx).await?;
        let open = Arc::into_inner(shared).ok_or_else(|| Error::permanent("its node has kept the transaction"))?;
        journal.state().staged.entry(id).or_default().tx = Some(open.into_inner().0);
        Ok(output)
    }

    fn name(&self) -> Name {
        self.node.name()
    }

    fn shape(&self) -> Shape {
        self.node.shape()
    }
}

impl Outbox {
    /// The outbox as a worker's steps use it. On SQLite they queue for the worker's one connection.
    /// On Postgres they leave the worker's connections to its checkpoints.
    pub(crate) fn for_steps(&self, workers: &Pool) -> Self {
        let mut outbox = self.clone();
        if let Pool::Sqlite(_) = workers {
            (outbox.pool, outbox.intake) = (workers.clone(), Default::default());
        }
        outbox
    }
}

impl Journal {
    /// As [`put`](Self::put), in a step's own transaction. It goes on if the step is dropped.
    pub(crate) fn put_in(
        &self,
        mut tx: Tx<'static>,
        state: &mut State,
        id: &str,
        write: Write,
        change: impl FnOnce(&mut Entry),
    ) -> Commit {
        let (lease, turn) = (self.lease, state.next_turn());
        let row = state.book.edit(id).map(|entry| {
            change(entry);
            (entry.turn, entry.stored_as_spare) = (turn, Some(entry.is_spare));
            entry.to_row()
        });
        let commit = async move {
            let Some(row) = row else { return Ok(false) };
            if !lease.holds(&mut tx).await? {
                return Ok(false);
            }
            let put =
                sql("INSERT INTO reflow_checkpoint (job, slot, turn, saved_at, entry) VALUES ($1, $2, $3, {now}, $4)
                 ON CONFLICT (job, slot) DO UPDATE SET turn = $3, saved_at = excluded.saved_at, entry = $4");
            put.int(lease.job).text(row.slot).int(row.turn).text(row.json).execute(&mut tx).await?;
            for statement in write.also {
                statement.execute(&mut tx).await?;
            }
            tx.commit().await.map(|()| true)
        };
        let before = state.barrier.take();
        let commit = self.spawn(async move {
            let held = commit.map_err(|error| Unsaved::Database(Arc::new(error))).await?;
            futures::future::OptionFuture::from(before).await.transpose()?;
            held.then_some(()).ok_or(Unsaved::Lost)
        });
        let commit = commit.boxed().shared();
        (state.barrier, state.written) = (Some(commit.clone()), true);
        state.book.touch(id).into_iter().for_each(|entry| entry.commit = Some(commit.clone()));
        commit
    }

    /// Hands a write to the scribe, but only after the transactions before it have committed: it may
    /// repeat or replace their entries. After one that failed, nothing more is written.
    pub(crate) fn dispatch(
        &self,
        state: &mut State,
        write: Write,
    ) -> impl Future<Output = Result<(), Unsaved>> + use<> {
        let Some(barrier) =
            state.barrier.take().filter(|barrier| !matches!(barrier.clone().now_or_never(), Some(Ok(()))))
        else {
            return self.scribe.send(self.lease, write).left_future();
        };
        let (scribe, lease) = (self.scribe.clone(), self.lease);
        let sent = self.spawn(barrier.map_ok(move |()| scribe.send(lease, write).boxed().shared())).boxed().shared();
        state.barrier = Some(sent.clone().map_ok(drop).boxed().shared());
        async { sent.await?.await }.right_future()
    }

    fn spawn<T: Send + 'static, F: Future<Output = Result<T, Unsaved>> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T, Unsaved>> + use<T, F> {
        self.runtime.spawn(work).map(|ended| ended.unwrap_or(Err(Unsaved::Lost)))
    }
}
