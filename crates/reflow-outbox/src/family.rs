//! What one attempt knows of its job's children, and the task that starts and cancels them.

use std::collections::HashMap;
use std::io;

use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::child::ticket;
use crate::codec::decode;
use crate::entry::{Entry, slot};
use crate::error::Result;
use crate::journal::{Journal, State};
use crate::lease::{Lease, Outcome};
use crate::outbox::Outbox;
use crate::pool::Pool;
use crate::scribe::persist;
use crate::sql::sql;
use crate::ties::{Awaited, Tie};

const BATCH: usize = 500;
/// A replay costs some for each entry. Lingering far longer keeps replays a small part of the whole.
const LINGER_MS_PER_ENTRY: i64 = 10;

#[derive(Default)]
pub(crate) struct Family {
    /// By ticket, as they were when the attempt began.
    pub children: HashMap<String, Known>,
    /// The ticket of the child that has not ended, for each slot.
    open: HashMap<String, String>,
    /// The same, for the steps that have paused.
    pub awaited: HashMap<String, String>,
    errands: Option<(mpsc::UnboundedSender<Errand>, JoinHandle<sqlx::Result<()>>)>,
}

#[derive(Clone, Default, sqlx::FromRow)]
pub(crate) struct Known {
    ticket: String,
    slot: String,
    pub child: String,
    pub status: String,
    outcome: Option<String>,
    pub again: bool,
}

impl Known {
    /// The child's output if it has completed, and otherwise what it has left behind.
    pub(crate) fn end(&self) -> Result<Result<Box<RawValue>, Outcome>> {
        let mut outcome: Outcome = decode(self.outcome.as_deref().unwrap_or("{}"), "the end of a child")?;
        Ok(outcome.envelope.take_if(|_| self.status == "completed").ok_or(outcome))
    }
}

enum Errand {
    Start(Box<Tie>),
    Cancel(String),
}

impl Family {
    pub(crate) async fn read(pool: &Pool, job: i64) -> Result<Self> {
        let select = sql(
            "SELECT ticket, slot, child, status, outcome, again FROM reflow_child WHERE parent = $1 AND slot <> ''",
        );
        let mut family = Self::default();
        for known in select.int(job).all::<Known>(pool).await? {
            if known.status.is_empty() {
                family.open.insert(known.slot.clone(), known.ticket.clone());
            }
            family.children.insert(known.ticket.clone(), known);
        }
        Ok(family)
    }

    /// For the slot of each of these entries that has a child, that child's output if it has completed.
    pub(crate) fn outputs(self, entries: &[Entry]) -> Result<HashMap<String, Option<Box<RawValue>>>> {
        let slots: HashMap<_, _> =
            entries.iter().filter_map(|entry| Some((slot(entry.id()), entry.output.as_ref()?))).collect();
        let is_current = |known: &Known| {
            slots.get(&known.slot).is_some_and(|saved| ticket(saved.get()).is_ok_and(|ticket| ticket == known.ticket))
        };
        let output = |known: Known| {
            let output = known.end()?.ok();
            Ok((known.slot, output))
        };
        self.children.into_values().filter(is_current).map(output).collect()
    }

    /// Notes a child that has been started or sent again.
    pub(crate) fn expect(&mut self, slot: &str, ticket: &str) {
        self.children.insert(ticket.into(), Known::default());
        self.open.insert(slot.into(), ticket.into());
    }

    pub(crate) fn wait(&self, entries: usize) -> Option<Awaited> {
        let linger = LINGER_MS_PER_ENTRY * entries as i64;
        (!self.awaited.is_empty()).then(|| Awaited { tickets: self.awaited.values().cloned().collect(), linger })
    }
}

impl Journal {
    pub(crate) fn start_child(&self, state: &mut State, tie: Tie) {
        state.family.expect(&tie.slot, &tie.ticket);
        self.order(state, Errand::Start(Box::new(tie)));
    }

    /// The step `id` waits for its child no longer, and `is_dropped` unless it is going to ask again.
    pub(crate) fn leave_child(&self, state: &mut State, id: &str, is_dropped: bool) {
        if state.family.children.is_empty() {
            return;
        }
        let slot = slot(id);
        state.family.awaited.remove(&slot);
        if let Some(ticket) = is_dropped.then(|| state.family.open.remove(&slot)).flatten() {
            self.order(state, Errand::Cancel(ticket));
        }
    }

    fn order(&self, state: &mut State, errand: Errand) {
        let (errands, _) = state.family.errands.get_or_insert_with(|| {
            let (sender, errands) = mpsc::unbounded_channel();
            (sender, self.runtime.spawn(serve(self.outbox.clone(), self.lease, errands)))
        });
        // A task that has failed says so when it is joined.
        let _ = errands.send(errand);
    }

    /// Waits for the errands. A job that has succeeded leaves no child running.
    pub(crate) async fn close_family(&self, has_succeeded: bool) -> sqlx::Result<()> {
        let (task, has_children) = {
            let family = &mut self.state().family;
            (family.errands.take().map(|(_, task)| task), !family.children.is_empty())
        };
        if let Some(task) = task {
            task.await.map_err(io::Error::from)??;
        }
        if has_succeeded && has_children {
            insist(|| self.outbox.cancel_children(self.lease.job)).await?;
        }
        Ok(())
    }
}

async fn insist<F: Future<Output = Result<()>>>(work: impl Fn() -> F) -> sqlx::Result<()> {
    persist(|| futures::TryFutureExt::map_err(work(), |error| io::Error::other(error).into())).await
}

async fn serve(outbox: Outbox, lease: Lease, mut errands: mpsc::UnboundedReceiver<Errand>) -> sqlx::Result<()> {
    let mut batch = Vec::new();
    while errands.recv_many(&mut batch, BATCH).await > 0 {
        let (mut starts, mut cancels) = (Vec::new(), Vec::new());
        for errand in batch.drain(..) {
            match errand {
                Errand::Start(tie) => starts.push(*tie),
                Errand::Cancel(ticket) => cancels.push(ticket),
            }
        }
        insist(|| start(&outbox, lease, &starts)).await?;
        for ticket in cancels {
            insist(|| cancel(&outbox, lease, &ticket)).await?;
        }
    }
    Ok(())
}

async fn start(outbox: &Outbox, lease: Lease, ties: &[Tie]) -> Result<()> {
    let Some(first) = ties.first() else { return Ok(()) };
    let mut link = outbox.pool.link().await?;
    let mut tx = link.begin().await?;
    // A commit that got no answer may have gone through.
    let started =
        sql("SELECT child FROM reflow_child WHERE parent = $1 AND ticket = $2").int(lease.job).text(&*first.ticket);
    if lease.holds(&mut tx).await? && started.first::<(String,)>(&mut tx).await?.is_none() {
        outbox.start_tied(&mut tx, lease.job, ties).await?;
    }
    Ok(tx.commit().await?)
}

/// A way that was given up may be opened again, and then its child is sent again.
async fn cancel(outbox: &Outbox, lease: Lease, ticket: &str) -> Result<()> {
    let mark =
        sql("UPDATE reflow_child SET again = TRUE WHERE parent = $1 AND ticket = $2 AND status = '' RETURNING child");
    outbox.cancel_each(mark.int(lease.job).text(ticket).all(&outbox.pool).await?).await
}
