//! Writes checkpoints and logs, in order for each job, and whether or not their step still waits for them.
//! Writes that arrive together share a commit.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use tokio::sync::{mpsc, oneshot};

use crate::batch::{Desk, SMALL};
use crate::entry::Sent;
use crate::lease::Lease;
use crate::link::Link;
use crate::pool::{Pool, Tx};
use crate::sql::{On, Sql, sql};

/// No row for an attempt that has lost its job. Otherwise it holds off a rescue until the commit.
pub(crate) const HELD: &str =
    "FROM river_job {by_lease} WHERE id = $1 AND state = 'running' AND {millis attempted_at} = $2 {for_share}";
const UPSERT: &str =
    "ON CONFLICT (job, slot) DO UPDATE SET turn = excluded.turn, entry = excluded.entry, signal = excluded.signal,
        saved_at = CASE reflow_checkpoint.turn WHEN excluded.turn THEN reflow_checkpoint.saved_at ELSE excluded.saved_at END";
/// How long a write outlasts a database that is down. Giving up means running the step again.
const PATIENCE: Duration = Duration::from_secs(60);

/// One atomic change to what a job has stored. An empty one only marks a place in the line.
#[derive(Default)]
pub(crate) struct Write {
    pub entries: Vec<Stored>,
    /// The slots to empty along with the entries.
    pub voids: Vec<String>,
    /// The signal that a wait consumes.
    pub takes: Option<i64>,
    /// The name, row and payload of the one that it gives back.
    pub returns: Option<(String, Sent, String)>,
    /// The slot of a wait whose signals are for any other, unless they were addressed.
    pub frees: Option<String>,
    /// The length of the log with these lines, and the lines as JSON.
    pub lines: Option<(i64, String)>,
    /// Statements that commit with the entries, of which there must be one.
    pub also: Vec<Sql<'static>>,
}

impl Write {
    /// Whether it can share a statement with others.
    fn is_plain(&self) -> bool {
        let Self { entries, voids, also, takes: None, returns: None, frees: None, lines: None } = self else {
            return false;
        };
        voids.is_empty() && also.is_empty() && entries.iter().map(|entry| entry.json.len()).sum::<usize>() <= SMALL
    }
}

pub(crate) struct Stored {
    pub slot: String,
    pub turn: i64,
    /// That of an open wait; otherwise empty.
    pub signal: String,
    pub json: String,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unsaved {
    #[error("the job is no longer this worker's")]
    Lost,
    #[error("a checkpoint could not be saved: {0}")]
    Database(Arc<sqlx::Error>),
}

struct Order {
    lease: Lease,
    write: Write,
    done: oneshot::Sender<Result<(), Unsaved>>,
}

/// Its tasks end when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Scribe {
    pub pool: Pool,
    lanes: Arc<[mpsc::UnboundedSender<Order>]>,
}

impl Scribe {
    pub(crate) fn start(pool: &Pool, lanes: u32) -> Self {
        let lane = |_| {
            let (sender, orders) = mpsc::unbounded_channel();
            tokio::spawn(serve(pool.clone(), orders));
            sender
        };
        Self { pool: pool.clone(), lanes: (0..lanes.max(1)).map(lane).collect() }
    }

    /// Queues the write at once. The future ends when it and the job's earlier writes are done.
    pub(crate) fn send(&self, lease: Lease, write: Write) -> impl Future<Output = Result<(), Unsaved>> + use<> {
        let (done, outcome) = oneshot::channel();
        // A lane closes only with the runtime, which `outcome` then reports.
        let _ = self.lanes[lease.job.unsigned_abs() as usize % self.lanes.len()].send(Order { lease, write, done });
        async { outcome.await.unwrap_or(Err(Unsaved::Lost)) }
    }
}

async fn serve(pool: Pool, mut orders: mpsc::UnboundedReceiver<Order>) {
    let mut desk = Desk::new(pool);
    while let Some(batch) = desk.next(&mut orders).await {
        // Plain writes go first, but not past another write of their job.
        let mut tokens = HashMap::new();
        let (plain, rest): (Vec<_>, Vec<_>) = batch.into_iter().partition(|Order { lease, write, .. }| {
            let token = tokens.entry(lease.job).or_insert(Some(lease.token));
            *token = token.filter(|token| *token == lease.token && write.is_plain());
            token.is_some()
        });
        let entries = plain.iter().flat_map(|order| order.write.entries.iter().map(|entry| (order.lease, entry)));
        let entries = Vec::from_iter(entries);
        let held = if entries.is_empty() { Ok(HashSet::new()) } else { persist(|| save(&desk, &entries)).await };
        let held = held.map_err(Arc::new);
        for Order { lease, write, done } in plain {
            let _ = done.send(verdict(&held, |held| write.entries.is_empty() || held.contains(&lease.job)));
        }

        if !rest.is_empty() {
            desk.clear();
            let held = persist(|| write_all(&desk.pool, &rest)).await.map_err(Arc::new);
            for (place, order) in rest.into_iter().enumerate() {
                let _ = order.done.send(verdict(&held, |held| held[place]));
            }
        }
    }
}

/// Stores entries, in order, and returns the jobs whose leases held. No job may come with two leases.
async fn save(desk: &Desk, entries: &[(Lease, &Stored)]) -> sqlx::Result<HashSet<i64>> {
    // A statement cannot write the same row twice, so the latest stays.
    let mut rows = Vec::from_iter(entries.iter().rev());
    rows.sort_by_key(|(lease, entry)| (lease.job, &entry.slot));
    rows.dedup_by_key(|(lease, entry)| (lease.job, &entry.slot));
    let save = sql(format!(
        "INSERT INTO reflow_checkpoint (job, slot, turn, saved_at, entry, signal)
         SELECT job, slot, turn, {{now}}, entry, signal FROM {{given}}
         WHERE EXISTS (SELECT 1 FROM river_job {{by_lease}}
            WHERE id = job AND {{millis attempted_at}} = token AND {{is running}} {{for_share}})
         {UPSERT} RETURNING job"
    ))
    .column("job", rows.iter().map(|(lease, _)| lease.job))
    .column("token", rows.iter().map(|(lease, _)| lease.token))
    .column("slot", rows.iter().map(|(_, entry)| &*entry.slot))
    .column("turn", rows.iter().map(|(_, entry)| entry.turn))
    .column("entry", rows.iter().map(|(_, entry)| &*entry.json))
    .column("signal", rows.iter().map(|(_, entry)| &*entry.signal));
    Ok(desk.run(save).await?.into_iter().map(|(job,)| job).collect())
}

fn verdict<T>(written: &Result<T, Arc<sqlx::Error>>, held: impl Fn(&T) -> bool) -> Result<(), Unsaved> {
    match written {
        Ok(written) => held(written).then_some(()).ok_or(Unsaved::Lost),
        Err(error) => Err(Unsaved::Database(error.clone())),
    }
}

/// Repeats a write until the database is back.
pub(crate) async fn persist<T, F: Future<Output = sqlx::Result<T>>>(write: impl Fn() -> F) -> sqlx::Result<T> {
    let started = Instant::now();
    loop {
        match write().await {
            Err(error) if started.elapsed() < PATIENCE && !matches!(error, sqlx::Error::PoolClosed) => {
                tracing::warn!(%error, "a job's progress could not be saved; trying again");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            written => return written,
        }
    }
}

/// Returns, for each order, whether its lease held.
async fn write_all(pool: &Pool, batch: &[Order]) -> sqlx::Result<Vec<bool>> {
    let statements = batch.iter().map(|Order { write, .. }| {
        let signals = write.takes.iter().len() + write.returns.iter().len() + write.frees.iter().len();
        write.entries.len() + write.voids.len() + write.lines.iter().len() + write.also.len() + signals
    });
    // One statement needs no transaction, which saves two round trips.
    let mut link = if statements.sum::<usize>() > 1 { Some(pool.link().await?) } else { None };
    let mut tx = OptionFuture::from(link.as_mut().map(Link::begin)).await.transpose()?;
    let mut leases_held = Vec::with_capacity(batch.len());
    for Order { lease, write, .. } in batch {
        let fenced = |text: String| sql(text).int(lease.job).int(lease.token);
        let mut held = true;
        if let Some((total, lines)) = &write.lines {
            let append = fenced(format!(
                "INSERT INTO reflow_log (job, total, lines) SELECT id, $3, $4 {HELD} ON CONFLICT DO NOTHING"
            ));
            append.int(*total).text(&**lines).execute(on(pool, &mut tx)).await?;
        }
        for Stored { slot, turn, signal, json } in &write.entries {
            let put = fenced(format!(
                "INSERT INTO reflow_checkpoint (job, slot, turn, saved_at, entry, signal) SELECT id, $3, $4, {{now}}, $5, $6 {HELD} {UPSERT}"
            ));
            held = put.text(&**slot).int(*turn).text(&**json).text(&**signal).execute(on(pool, &mut tx)).await?;
        }
        for slot in write.voids.iter().filter(|_| held) {
            let void = sql("DELETE FROM reflow_checkpoint WHERE job = $1 AND slot = $2");
            void.int(lease.job).text(&**slot).execute(on(pool, &mut tx)).await?;
        }
        if let Some(serial) = write.takes.filter(|_| held) {
            sql("DELETE FROM reflow_signal WHERE serial = $1").int(serial).execute(on(pool, &mut tx)).await?;
        }
        if let Some((name, sent, payload)) = write.returns.as_ref().filter(|_| held) {
            let back = sql("INSERT INTO reflow_signal (serial, job, name, sent_at, wait, addressed, payload)
                 VALUES ($1, $2, $3, $4, $5, $6 = 1, $7) ON CONFLICT DO NOTHING");
            let back = back.int(sent.serial).int(lease.job).text(&**name).int(sent.sent_at).text(&*sent.wait);
            back.int(sent.addressed.into()).text(&**payload).execute(on(pool, &mut tx)).await?;
        }
        if let Some(slot) = write.frees.as_ref().filter(|_| held) {
            let free = sql("UPDATE reflow_signal SET wait = '' WHERE job = $1 AND wait = $2 AND NOT addressed");
            free.int(lease.job).text(&**slot).execute(on(pool, &mut tx)).await?;
        }
        for statement in write.also.iter().filter(|_| held) {
            statement.clone().execute(on(pool, &mut tx)).await?;
        }
        leases_held.push(held);
    }
    if let Some(tx) = tx {
        tx.commit().await?;
    }
    Ok(leases_held)
}

fn on<'a>(pool: &'a Pool, tx: &'a mut Option<Tx<'_>>) -> On<'a> {
    tx.as_mut().map_or(pool.into(), On::from)
}
