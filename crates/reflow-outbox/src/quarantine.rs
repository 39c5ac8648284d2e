//! Finds out which job kills its process.
//!
//! A crash says nothing of whose fault it was. So a job that has been through two in a row becomes a
//! suspect, and a worker runs its suspects one at a time. Each notes in `reflow_job.trial` that it has
//! started: its token while no other suspect has run beside it, and the token negated after that.

use std::collections::HashSet;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout_at};

use crate::lease::Lease;
use crate::pool::Pool;
use crate::scribe::persist;
use crate::sql::sql;

const SUSPECT_AFTER: i64 = 2;

/// What a crash shows about a job that the process held.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Blame {
    /// It was not a suspect. That costs an attempt, but never the last.
    Shared,
    /// It was a suspect that had not started. That does not count at all.
    Waiting,
    /// It was one of several suspects. That costs no attempt.
    Unclear,
    /// It was the only suspect. That costs an attempt, even the last.
    Sole,
}

impl Blame {
    pub(crate) fn of(lease: Lease, crashes: i64, trial: i64) -> Self {
        match trial {
            _ if crashes < SUSPECT_AFTER => Self::Shared,
            _ if trial == lease.token => Self::Sole,
            _ if trial == -lease.token => Self::Unclear,
            _ => Self::Waiting,
        }
    }
}

/// How long a job waits to be the only suspect, if it is one. The limit keeps long jobs from running
/// in single file. It doubles with each crash, so that in the end the culprit runs alone.
pub(crate) fn patience(crashes: i64, lease: Duration) -> Option<Duration> {
    (crashes >= SUSPECT_AFTER).then(|| lease.saturating_mul(1 << (crashes - SUSPECT_AFTER).min(16)))
}

#[derive(Default)]
pub(crate) struct Quarantine {
    door: Mutex<()>,
    inside: watch::Sender<HashSet<Lease>>,
}

/// Counts a suspect as running until it is dropped.
pub(crate) struct Trial<'a> {
    quarantine: &'a Quarantine,
    lease: Lease,
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.quarantine.inside.send_modify(|inside| _ = inside.remove(&self.lease));
    }
}

impl Quarantine {
    pub(crate) async fn enter(&self, pool: &Pool, lease: Lease, patience: Duration) -> sqlx::Result<Trial<'_>> {
        let deadline = Instant::now() + patience;
        let _door = self.door.lock().await;
        let _ = timeout_at(deadline, self.inside.subscribe().wait_for(HashSet::is_empty)).await;
        self.inside.send_modify(|inside| _ = inside.insert(lease));
        let trial = Trial { quarantine: self, lease };

        let jobs: Vec<_> = self.inside.borrow().iter().map(|lease| lease.job).collect();
        let mark = if jobs.len() == 1 { lease.token } else { -lease.token };
        let note = "UPDATE reflow_job SET trial = CASE WHEN job = $1 THEN $2 ELSE -abs(trial) END WHERE job {in $3}";
        persist(|| sql(note).int(lease.job).int(mark).ints(jobs.iter().copied()).execute(pool)).await?;
        Ok(trial)
    }
}
