//! Waiting for jobs to end.
//!
//! A caller holds no connection and sends no statement while it waits. It is woken by the attempt, if
//! that is in this process, or else by Postgres. One task asks after all awaited jobs at once, for
//! the ends that nobody tells of.

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sqlx::postgres::PgListener;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::bells::{Bells, lock};
use crate::error::Result;
use crate::job::{Job, JobId};
use crate::link::{SILENCE, bounded};
use crate::outbox::Outbox;
use crate::pool::Pool;
use crate::query::{JOBS, status};
use crate::sql::sql;

/// The task rests for this many times as long as it took to ask, up to [`LONGEST_REST`].
const REST: u32 = 50;
const LONGEST_REST: Duration = Duration::from_secs(5);
const AFTER_FAULT: Duration = Duration::from_millis(250);
/// The most jobs in one statement.
const BATCH: usize = 5000;

#[derive(Default)]
pub(crate) struct Waiters {
    state: Mutex<State>,
    /// There are jobs to ask after at once.
    nudge: Notify,
}

#[derive(Default)]
struct State {
    /// Dropping a sender has the job's callers read it for themselves.
    jobs: HashMap<JobId, watch::Sender<Option<Job>>>,
    /// Those that may have ended.
    unread: HashSet<JobId>,
    unasked: Vec<JobId>,
    /// While Postgres tells of every end: the jobs that were enqueued here in this round, and have not ended.
    fresh: Option<HashSet<JobId>>,
    /// Whether anyone has begun to wait in this round.
    is_used: bool,
    is_watched: bool,
}

impl Waiters {
    pub(crate) fn has(&self, id: JobId) -> bool {
        lock(&self.state).jobs.contains_key(&id)
    }

    /// A job is about to be stored, so a caller that soon waits for it need not ask whether it has ended.
    pub(crate) fn expect(&self, id: JobId) {
        lock(&self.state).fresh.iter_mut().for_each(|fresh| _ = fresh.insert(id));
    }

    /// The job's callers so far, for whoever is about to know how it has ended.
    pub(crate) fn take(&self, id: JobId) -> Option<watch::Sender<Option<Job>>> {
        lock(&self.state).jobs.remove(&id)
    }

    /// Has the job read for its callers.
    pub(crate) fn wake(&self, id: JobId) {
        let mut state = lock(&self.state);
        state.fresh.iter_mut().for_each(|fresh| _ = fresh.remove(&id));
        if state.jobs.contains_key(&id) && state.unread.insert(id) {
            self.nudge.notify_one();
        }
    }

    /// Hands the jobs that have ended to their callers.
    async fn read(&self, pool: &Pool) -> Result<()> {
        let unread = Vec::from_iter(std::mem::take(&mut lock(&self.state).unread));
        for ids in unread.chunks(100) {
            // Taken first, so that one who comes later is not given what was read before it came.
            let mut callers = HashMap::new();
            callers.extend(ids.iter().filter_map(|id| Some((*id, self.take(*id)?))));
            for job in Outbox::jobs(pool, ids).await? {
                if let Some(callers) = callers.remove(&job.id) {
                    callers.send_replace(Some(job));
                }
            }
        }
        Ok(())
    }

    /// Forgets the jobs whose callers have all given up, and returns the rest.
    fn awaited(&self) -> Vec<JobId> {
        let mut state = lock(&self.state);
        state.jobs.retain(|_, callers| !callers.is_closed());
        state.unasked.clear();
        state.fresh.iter_mut().for_each(HashSet::clear);
        state.jobs.keys().copied().collect()
    }

    /// Wakes the callers of those that have ended or are gone.
    async fn ask(&self, pool: &Pool, ids: &[JobId]) -> Result<()> {
        for ids in ids.chunks(BATCH) {
            let over = sql(format!(
                "SELECT r ->> 0 FROM {{rows $1}} WHERE coalesce(
                    (SELECT {} IN ('completed', 'dead', 'cancelled') FROM {JOBS} WHERE uuid = r ->> 0), TRUE)",
                status()
            ));
            for (id,) in over.rows(ids.iter().map(|id| [id])).all::<(String,)>(pool).await? {
                self.wake(id.parse()?);
            }
        }
        Ok(())
    }
}

/// The one task that watches. However it ends, any callers that are left read their jobs, and start another.
struct Watcher {
    bells: Arc<Bells>,
    pool: Pool,
}

impl Drop for Watcher {
    fn drop(&mut self) {
        *lock(&self.bells.waiters.state) = State::default();
    }
}

impl Watcher {
    async fn watch(self) {
        let listen = async {
            loop {
                if let Err(error) = self.listen().await {
                    tracing::warn!(%error, "the ends of jobs could not be listened for");
                }
                lock(&self.bells.waiters.state).fresh = None;
                sleep(LONGEST_REST).await;
            }
        };
        let swept = tokio::select! {
            swept = self.sweep() => swept,
            never = listen => never,
        };
        if let Err(error) = swept {
            tracing::warn!(%error, "awaited jobs could not be read");
            sleep(AFTER_FAULT).await;
        }
    }

    /// Returns once nobody has waited for a whole round.
    async fn sweep(&self) -> Result<()> {
        let waiters = &self.bells.waiters;
        let shortest = Duration::from_millis(if let Pool::Sqlite(_) = self.pool { 25 } else { 1000 });
        let mut rest = shortest;
        loop {
            let due = Instant::now() + rest;
            while Instant::now() < due && timeout_at(due, waiters.nudge.notified()).await.is_ok() {
                waiters.read(&self.pool).await?;
                let unasked = std::mem::take(&mut lock(&waiters.state).unasked);
                waiters.ask(&self.pool, &unasked).await?;
            }
            let (all, began) = (waiters.awaited(), Instant::now());
            if !std::mem::take(&mut lock(&waiters.state).is_used) && all.is_empty() {
                return Ok(());
            }
            waiters.ask(&self.pool, &all).await?;
            rest = (began.elapsed() * REST).clamp(shortest, LONGEST_REST);
        }
    }

    async fn listen(&self) -> Result<()> {
        let Pool::Postgres(own) = self.pool.sibling(1) else { return pending().await };
        let waiters = &self.bells.waiters;
        let mut listener = bounded(PgListener::connect_with(&own)).await??;
        bounded(listener.listen("reflow_ended")).await??;
        loop {
            bounded(sqlx::query("SELECT pg_advisory_lock_shared(hashtext('reflow_ended'))").execute(&mut listener))
                .await??;
            // Nobody was listening until now.
            lock(&waiters.state).fresh = Some(HashSet::new());
            waiters.ask(&self.pool, &waiters.awaited()).await?;
            loop {
                match timeout(SILENCE, listener.try_recv()).await {
                    Ok(heard) => match heard? {
                        Some(end) => end.payload().parse().into_iter().for_each(|id| waiters.wake(id)),
                        None => break,
                    },
                    Err(_) => _ = bounded(sqlx::query("SELECT 1").execute(&mut listener)).await??,
                }
            }
        }
    }
}

impl Outbox {
    /// Waits until a job is completed, dead or cancelled, wherever it runs. Any number of callers may wait.
    pub async fn wait(&self, id: JobId) -> Result<Job> {
        loop {
            let told = self.watch(id).wait_for(Option::is_some).await.ok().and_then(|job| job.clone());
            let job = match told {
                Some(job) => job,
                None => self.job(id).await?,
            };
            // It may just have been sent again.
            if job.status.is_finished() {
                return Ok(job);
            }
        }
    }

    fn watch(&self, id: JobId) -> watch::Receiver<Option<Job>> {
        let waiters = &self.bells.waiters;
        let (end, is_watched) = {
            let mut state = lock(&waiters.state);
            if !state.fresh.as_mut().is_some_and(|fresh| fresh.remove(&id)) {
                state.unasked.push(id);
                waiters.nudge.notify_one();
            }
            state.is_used = true;
            (state.jobs.entry(id).or_default().subscribe(), std::mem::replace(&mut state.is_watched, true))
        };
        if !is_watched {
            tokio::spawn(Watcher { bells: self.bells.clone(), pool: self.pool.clone() }.watch());
        }
        end
    }
}
