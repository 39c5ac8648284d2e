//! Opening an outbox, and enqueuing.

use std::fmt;
use std::sync::Arc;

use crate::batch::SMALL;
use crate::bells::Bells;
use crate::error::{OutboxError, Result};
use crate::heartbeat::OnDemand;
use crate::intake::Intake;
use crate::job::JobId;
use crate::kind::{CheckedJob, NewJob};
use crate::location::{self, Location};
use crate::migrate::migrate;
use crate::pool::{InTransaction, Pool};

/// Jobs in a database. Cheap to clone.
#[derive(Clone)]
pub struct Outbox {
    pub(crate) pool: Pool,
    pub(crate) river: riverqueue::Client,
    pub(crate) bells: Arc<Bells>,
    pub(crate) intake: Arc<Intake>,
    pub(crate) heartbeat: Arc<OnDemand>,
}

impl Outbox {
    /// Opens a `postgres://` URL, a `sqlite:` URL or the path of a SQLite file. A missing file is
    /// created, for its owner alone to read. Then does as [`new`](Self::new).
    pub async fn open(location: impl Location) -> Result<Self> {
        location::open("an outbox", location.spelling(), Self::new).await
    }

    /// Uses your `SqlitePool` or `PgPool`, and creates or upgrades the outbox's tables. Any number
    /// of processes may do so at once. A SQLite file is put in WAL mode.
    pub async fn new(pool: impl Into<Pool>) -> Result<Self> {
        let pool = pool.into();
        migrate(&pool).await?;
        let bells = Bells::of(&pool).await?;
        Ok(Self {
            river: pool.river().build().map_err(OutboxError::river)?,
            bells,
            intake: Arc::default(),
            heartbeat: Arc::default(),
            pool,
        })
    }

    /// The pool, for transactions and tables of your own.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// Enqueues a job at once.
    pub async fn enqueue(&self, job: NewJob) -> Result<JobId> {
        let job = job.check()?.issue();
        // One with a key may have to wait for somebody's transaction, and would hold up the others.
        if job.args.key.is_none() && job.args.input.len() <= SMALL {
            return self.enqueue_in_company(job).await;
        }
        Ok(self.insert_now(&[job]).await?[0].id)
    }

    /// Enqueues all of the jobs or none, and returns their ids in order.
    pub async fn enqueue_all(&self, jobs: impl IntoIterator<Item = NewJob>) -> Result<Vec<JobId>> {
        let jobs = Vec::from_iter(check_all(jobs)?.into_iter().map(CheckedJob::issue));
        Ok(self.insert_now(&jobs).await?.iter().map(|stored| stored.id).collect())
    }

    /// Enqueues a job when your transaction commits. A rollback leaves nothing.
    ///
    /// The transaction must be on the outbox's database. After [`OutboxError::Database`], roll it back;
    /// after any other error, nothing was written.
    pub async fn enqueue_in<'a, 'c: 'a>(&self, tx: impl Into<InTransaction<'a, 'c>>, job: NewJob) -> Result<JobId> {
        Ok(self.enqueue_all_in(tx, [job]).await?[0])
    }

    /// As [`enqueue_in`](Self::enqueue_in), for many jobs.
    pub async fn enqueue_all_in<'a, 'c: 'a>(
        &self,
        tx: impl Into<InTransaction<'a, 'c>>,
        jobs: impl IntoIterator<Item = NewJob>,
    ) -> Result<Vec<JobId>> {
        let jobs = check_all(jobs)?;
        self.insert(tx.into(), jobs).await
    }
}

fn check_all(jobs: impl IntoIterator<Item = NewJob>) -> Result<Vec<CheckedJob>> {
    jobs.into_iter().map(NewJob::check).collect()
}

impl fmt::Debug for Outbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").finish_non_exhaustive()
    }
}
