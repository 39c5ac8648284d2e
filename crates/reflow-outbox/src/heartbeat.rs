//! Keeps the leases of running jobs alive, and reclaims the jobs of workers that fell silent.
//!
//! It has a thread and connections of its own, so that a node that blocks the runtime or drains
//! the pool does not lose its job.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::bells::lock;
use crate::codec::millis;
use crate::error::{OutboxError, Result};
use crate::lease::{CANCEL_ASKED, LAPSED, Lease, reclaim};
use crate::pool::Pool;
use crate::sql::sql;

const TICK: Duration = Duration::from_millis(100);
const RESCUE_EVERY: Duration = Duration::from_millis(500);
const BEATS_PER_LEASE: u32 = 6;
/// A round that takes longer counts as a break in contact with the database.
const PATIENCE: Duration = Duration::from_secs(5);

struct Running {
    every: Duration,
    due: Instant,
    /// Past this, the attempt has ignored its timeout, and its lease is left to lapse.
    given_up: Instant,
    revoked: CancellationToken,
}

#[derive(Default)]
struct Register(Mutex<HashMap<Lease, Running>>);

impl Register {
    fn lock(&self) -> MutexGuard<'_, HashMap<Lease, Running>> {
        lock(&self.0)
    }
}

/// Its thread ends when it is dropped.
pub(crate) struct Heartbeat {
    register: Arc<Register>,
    _stop: DropGuard,
}

/// One heartbeat for the attempts that an outbox makes outside a worker, for as long as there are any.
#[derive(Default)]
pub(crate) struct OnDemand(Mutex<Weak<Heartbeat>>);

impl OnDemand {
    pub(crate) fn get(&self, pool: &Pool) -> Result<Arc<Heartbeat>> {
        let mut latest = lock(&self.0);
        let heartbeat = latest.upgrade().map_or_else(|| Heartbeat::start(pool, false), Ok)?;
        *latest = Arc::downgrade(&heartbeat);
        Ok(heartbeat)
    }
}

/// Keeps one lease alive until it is dropped.
pub(crate) struct Beating<'a> {
    register: &'a Register,
    lease: Lease,
}

impl Drop for Beating<'_> {
    fn drop(&mut self) {
        self.register.lock().remove(&self.lease);
    }
}

impl Heartbeat {
    pub(crate) fn start(pool: &Pool, rescues: bool) -> Result<Arc<Self>> {
        let (register, stop) = (Arc::<Register>::default(), CancellationToken::new());
        let heartbeat = Arc::new(Self { register: register.clone(), _stop: stop.clone().drop_guard() });
        let (pool, kept) = (pool.clone(), (!rescues).then(|| heartbeat.clone()));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(OutboxError::database)?;
        let run = async move {
            // Short attempts that follow each other would each pay for a thread.
            tokio::spawn(tokio::time::sleep(TICK).map(|()| drop(kept)));
            let pool = pool.sibling(3);
            stop.run_until_cancelled(keep_beating(&pool, &register, rescues)).await;
            pool.close().await;
        };
        let thread = std::thread::Builder::new().name("reflow-heartbeat".into());
        thread.spawn(move || runtime.block_on(run)).map_err(OutboxError::database)?;
        Ok(heartbeat)
    }

    /// How many attempts it keeps alive.
    pub(crate) fn attempts(&self) -> usize {
        self.register.lock().len()
    }

    /// Cancels `revoked` if the job is cancelled, or turns out to be someone else's.
    pub(crate) fn keep(
        &self,
        lease: Lease,
        length: Duration,
        timeout: Duration,
        revoked: CancellationToken,
    ) -> Beating<'_> {
        let (now, every) = (Instant::now(), length / BEATS_PER_LEASE);
        self.register
            .lock()
            .insert(lease, Running { every, due: now + every, given_up: now + timeout + length, revoked });
        Beating { register: &self.register, lease }
    }
}

async fn keep_beating(pool: &Pool, register: &Register, rescues: bool) {
    let (mut contact, mut rescued) = (None, Instant::now());
    loop {
        let started = Instant::now();
        tokio::time::sleep(TICK).await;
        let round = async {
            beat(pool, register).await?;
            if rescues && rescued.elapsed() >= RESCUE_EVERY && started.elapsed() < PATIENCE {
                rescued = Instant::now();
                rescue(pool, contact.map_or(Duration::ZERO, |since: Instant| since.elapsed())).await?;
                contact.get_or_insert_with(Instant::now);
            }
            Ok::<_, OutboxError>(())
        };
        match tokio::time::timeout(PATIENCE, round).await {
            Ok(Ok(())) if started.elapsed() < PATIENCE => continue,
            Ok(Err(error)) => tracing::warn!(%error, "the outbox's heartbeat failed"),
            _ => tracing::warn!("the outbox's heartbeat was held up"),
        }
        contact = None;
    }
}

async fn beat(pool: &Pool, register: &Register) -> Result<()> {
    let now = Instant::now();
    let is_due = |running: &Running| running.due <= now && now < running.given_up;
    let due: Vec<Lease> =
        register.lock().iter().filter(|(_, running)| is_due(running)).map(|(lease, _)| *lease).collect();
    if due.is_empty() {
        return Ok(());
    }
    let rows: Vec<(i64, i64, bool)> = sql(format!(
        "SELECT id, {{millis attempted_at}}, {CANCEL_ASKED} FROM river_job WHERE id {{in $1}} AND state = 'running'"
    ))
    .ints(due.iter().map(|lease| lease.job))
    .all(pool)
    .await?;
    let cancelled: HashMap<_, _> = rows.into_iter().map(|(job, token, asked)| (Lease { job, token }, asked)).collect();
    let held = due.iter().filter(|lease| cancelled.contains_key(lease)).map(|lease| lease.job);
    // A process that froze with one row locked must not cost the other jobs their leases.
    let renew = sql("UPDATE reflow_job SET beat_at = {now}
         WHERE job {one_of} SELECT job FROM reflow_job WHERE job {in $1} {unless_locked}))");
    renew.ints(held).execute(pool).await?;

    let mut register = register.lock();
    for lease in &due {
        if let Some(running) = register.get_mut(lease) {
            running.due = now + running.every;
            if cancelled.get(lease) != Some(&false) {
                running.revoked.cancel();
            }
        }
    }
    Ok(())
}

/// After an outage every lease looks lapsed. So a job is reclaimed only once the database has been
/// within reach for a third of its lease, in which a live worker beats twice.
async fn rescue(pool: &Pool, contact: Duration) -> Result<()> {
    let lapsed = sql(format!(
        "SELECT id FROM river_job JOIN reflow_job ON job = id
         WHERE state = 'running' AND {LAPSED} AND lease_ms <= 3 * $1 LIMIT 1000"
    ));
    let started = Instant::now();
    for (job,) in lapsed.int(millis(contact)).all(pool).await? {
        tracing::warn!(job, "reclaiming a job whose worker stopped responding");
        reclaim(pool, job).await?;
        // Our own beats are waiting. The rest is for the next round.
        if started.elapsed() > RESCUE_EVERY {
            break;
        }
    }
    Ok(())
}
