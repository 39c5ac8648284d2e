//! Storing new jobs, thousands to a statement. River would send one for each.

use std::collections::{BTreeSet, HashMap};

use serde_json::json;

use crate::codec::millis;
use crate::error::{OutboxError, Result};
use crate::job::JobId;
use crate::kind::CheckedJob;
use crate::lease::{Lease, announce};
use crate::outbox::Outbox;
use crate::pool::{InTransaction, Pool};
use crate::sql::{On, sql};

/// The most jobs and bytes in one statement, so that Postgres is not silent for long.
const BATCH: usize = 5000;
const BYTES: usize = 16 << 20;

/// Followed by where River's new rows are.
const REFLOW_JOB: &str = "INSERT INTO reflow_job (job, uuid, job_kind, lease_ms, restart, keep)
    SELECT id, args ->> 'uuid', args ->> 'kind', CAST(args ->> 'lease_ms' AS BIGINT),
        CAST(args ->> 'restart' AS BOOLEAN), CAST(args ->> 'keep' AS BOOLEAN)";
const STORED: &str = "id, coalesce({millis attempted_at}, 0), args ->> 'uuid', args ->> 'kind', args ->> 'key'";

/// A job that was new, or that had the key of a new one.
#[derive(Clone, Copy)]
pub(crate) struct Stored {
    pub id: JobId,
    pub lease: Lease,
}

/// What makes two jobs the same.
#[derive(PartialEq, Eq, Hash, Clone)]
enum Identity {
    Id(JobId),
    Key(String, String),
}

impl Identity {
    fn of(id: JobId, kind: &str, key: Option<&str>) -> Self {
        key.map_or(Self::Id(id), |key| Self::Key(kind.into(), key.into()))
    }
}

impl Outbox {
    pub(crate) async fn insert(&self, mut tx: InTransaction<'_, '_>, jobs: Vec<CheckedJob>) -> Result<Vec<JobId>> {
        let jobs = Vec::from_iter(jobs.into_iter().map(CheckedJob::issue));
        Ok(store((&mut tx).into(), &jobs).await?.iter().map(|stored| stored.id).collect())
    }

    /// Stores jobs that have their ids, and commits.
    pub(crate) async fn insert_now(&self, jobs: &[CheckedJob]) -> Result<Vec<Stored>> {
        let mut link = self.pool.link().await?;
        // One statement needs no transaction.
        let stored = if matches!(self.pool, Pool::Postgres(_)) && fitting(jobs) == jobs.len() {
            store((&mut link).into(), jobs).await?
        } else {
            let mut tx = link.begin().await?;
            let stored = store((&mut tx).into(), jobs).await?;
            tx.commit().await?;
            stored
        };
        if let Pool::Postgres(_) = self.pool {
            queues(jobs).into_iter().for_each(|queue| self.bells.ring(queue));
        }
        Ok(stored)
    }
}

/// How many of the first jobs go in one statement.
fn fitting<'a>(jobs: impl IntoIterator<Item = &'a CheckedJob>) -> usize {
    let mut bytes = 0;
    let has_room = |job: &&CheckedJob| {
        let has_room = bytes < BYTES;
        bytes += job.args.input.len();
        has_room
    };
    jobs.into_iter().take(BATCH).take_while(has_room).count()
}

/// Those that have work because of these jobs.
fn queues<'a>(jobs: impl IntoIterator<Item = &'a CheckedJob>) -> BTreeSet<&'a str> {
    jobs.into_iter().filter(|job| job.state() == "available").map(CheckedJob::queue).collect()
}

async fn store(mut on: On<'_>, jobs: &[CheckedJob]) -> Result<Vec<Stored>> {
    let identity = |job: &CheckedJob| Identity::of(job.args.uuid, &job.args.kind, job.args.key.as_deref());
    // A statement cannot meet the same key twice.
    let mut stored = HashMap::new();
    let distinct = Vec::from_iter(jobs.iter().filter(|job| stored.insert(identity(job), None).is_none()));
    let mut rest = &distinct[..];
    while !rest.is_empty() {
        let (batch, later) = rest.split_at(fitting(rest.iter().copied()));
        for (job, token, id, kind, key) in store_batch(on.again(), batch).await? {
            let id = id.parse()?;
            stored.insert(Identity::of(id, &kind, key.as_deref()), Some(Stored { id, lease: Lease { job, token } }));
        }
        rest = later;
    }
    let found = jobs.iter().map(|job| stored[&identity(job)]).collect::<Option<_>>();
    found.ok_or_else(|| OutboxError::database("a job was not stored"))
}

type Row = (i64, i64, String, String, Option<String>);

async fn store_batch(mut on: On<'_>, jobs: &[&CheckedJob]) -> Result<Vec<Row>> {
    let mut rows = Vec::with_capacity(jobs.len());
    for job in jobs {
        let CheckedJob { args, options, delay, limits, .. } = job;
        let at_once = limits.concurrency.as_ref().map(|(_, at_once)| at_once);
        let (starts, period) = limits.rate.as_ref().map(|(_, starts, period)| (starts, millis(*period))).unzip();
        let (attempts, priority, delay) = (options.max_attempts(), options.priority(), millis(*delay));
        let (key, limit) = (job.unique_key()?, limits.key().unwrap_or_default());
        rows.push((args, attempts, priority, job.queue(), job.state(), delay, key, limit, at_once, starts, period));
    }
    // The idle update returns the job that has the key, even one that was committed a moment ago.
    let river_job = "INSERT INTO river_job (kind, args, max_attempts, priority, queue, state, created_at, scheduled_at,
            attempt, attempted_at, unique_key, unique_states, limit_key, at_once, starts, period_ms)
         SELECT 'reflow', {json 0}, {int 1}, {int 2}, r ->> 3, {state 4}, {timestamp}, {in_millis 5},
            CASE r ->> 4 WHEN 'running' THEN 1 ELSE 0 END, CASE r ->> 4 WHEN 'running' THEN {timestamp} END,
            {bytes 6}, CASE WHEN r ->> 6 IS NOT NULL THEN {every_state} END, r ->> 7, {int 8}, {int 9}, {int 10}
         FROM {rows $1} WHERE TRUE ON CONFLICT {unique_key} DO UPDATE SET kind = river_job.kind";
    let queues = queues(jobs.iter().copied());

    if let On::Postgres(_) | On::PgPool(_) = on {
        let insert = sql(format!(
            "WITH stored AS ({river_job} RETURNING id, attempted_at, args),
                ours AS ({REFLOW_JOB} FROM stored ON CONFLICT (job) DO NOTHING),
                told AS (SELECT count(pg_notify(concat(current_schema(), '.', $2), r ->> 0)) FROM {{rows $3}})
             SELECT {STORED} FROM stored, told"
        ));
        let notices = queues.iter().map(|queue| [json!({ "queue": queue }).to_string()]);
        let insert = insert.rows(rows).text(riverqueue::protocol::NOTIFICATION_TOPIC_INSERT).rows(notices);
        return Ok(insert.all(on).await?);
    }
    let stored: Vec<Row> = sql(format!("{river_job} RETURNING {STORED}")).rows(rows).all(on.again()).await?;
    let ours = sql(format!("{REFLOW_JOB} FROM river_job WHERE id {{in $1}} ON CONFLICT (job) DO NOTHING"));
    ours.ints(stored.iter().map(|row| row.0)).execute(on.again()).await?;
    for queue in queues {
        announce(on.again(), queue).await?;
    }
    Ok(stored)
}
