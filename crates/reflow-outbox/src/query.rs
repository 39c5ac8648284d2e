//! Reading jobs.

use serde::Deserialize;
use serde::de::IntoDeserializer;

use crate::codec::{check_name, decode, time};
use crate::ending::ENDING;
use crate::error::{OutboxError, Result};
use crate::job::{Job, JobId, Status};
use crate::lease::{CANCEL_ASKED, LAPSED};
use crate::outbox::Outbox;
use crate::pool::Pool;
use crate::sql::{On, Sql, sql};
use crate::ties::TIED;

pub(crate) const JOBS: &str = "river_job JOIN reflow_job ON job = id";

/// A [`Status`] from River's state and our marks. A lapsed lease counts before anyone has reclaimed
/// the job, since there may be no worker to do so.
pub(crate) fn status() -> String {
    format!(
        "CASE WHEN state = 'discarded' THEN 'dead'
            WHEN state IN ('completed', 'cancelled') THEN CAST(state AS TEXT)
            WHEN metadata ->> '{ENDING}' IS NOT NULL THEN 'undoing'
            WHEN state = 'running' THEN CASE
                WHEN NOT {LAPSED} THEN 'running'
                WHEN {CANCEL_ASKED} AND NOT {TIED} THEN 'cancelled'
                WHEN restart THEN 'running'
                ELSE 'interrupted' END
            WHEN metadata ->> 'waiting' IS NOT NULL AND (state = 'pending' OR scheduled_at > {{timestamp}}) THEN 'paused'
            WHEN state = 'pending' THEN 'interrupted'
            ELSE 'queued' END"
    )
}

/// The states that a status can stand for, which lets a search use River's index.
fn states(status: Status) -> &'static str {
    match status {
        Status::Queued => "'available', 'retryable', 'scheduled'",
        Status::Running => "'running'",
        Status::Paused => "'available', 'pending', 'scheduled'",
        Status::Interrupted => "'pending', 'running'",
        Status::Undoing => "'available', 'pending', 'running'",
        Status::Completed => "'completed'",
        Status::Dead => "'discarded'",
        Status::Cancelled => "'cancelled', 'running'",
    }
}

fn parse_status(name: &str) -> Result<Status> {
    Status::deserialize(name.into_deserializer()).map_err(|error: serde::de::value::Error| OutboxError::database(error))
}

fn awaited(status: Status, stored: Option<String>) -> Result<Vec<String>> {
    let stored = stored.filter(|_| status == Status::Paused);
    stored.map_or(Ok(Vec::new()), |names| decode(&names, "the list of awaited signals"))
}

/// Which jobs [`Outbox::list`] returns.
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter {
    status: Option<Status>,
    kind: Option<String>,
    before: Option<JobId>,
    limit: u32,
}

impl Filter {
    /// The newest `limit` jobs.
    pub fn newest(limit: u32) -> Self {
        Self { status: None, kind: None, before: None, limit }
    }

    /// Only jobs with this status.
    pub fn status(mut self, status: Status) -> Self {
        self.status = Some(status);
        self
    }

    /// Only jobs of the kind with this name.
    pub fn kind(mut self, name: impl Into<String>) -> Self {
        self.kind = Some(name.into());
        self
    }

    /// Only jobs enqueued before this one. Pass the last id of a page to get the next page.
    pub fn before(mut self, id: JobId) -> Self {
        self.before = Some(id);
        self
    }
}

#[derive(sqlx::FromRow)]
struct Row {
    uuid: String,
    job_kind: String,
    queue: String,
    status: String,
    attempts: i64,
    created: i64,
    due: i64,
    started: Option<i64>,
    finished: Option<i64>,
    waiting: Option<String>,
    input: String,
    outcome: Option<String>,
}

impl Row {
    fn select(rest: &str) -> Sql<'static> {
        sql(format!(
            "SELECT uuid, job_kind, queue, {} AS status, CAST(attempt AS BIGINT) AS attempts,
                {{millis created_at}} AS created, {{millis scheduled_at}} AS due,
                {{millis attempted_at}} AS started, {{millis finalized_at}} AS finished,
                metadata ->> 'waiting' AS waiting, args ->> 'input' AS input, metadata ->> 'outcome' AS outcome
             FROM {JOBS} {rest}",
            status()
        ))
    }

    fn into_job(self) -> Result<Job> {
        let status = parse_status(&self.status)?;
        let what = format_args!("the record of job {}", self.uuid);
        Ok(Job {
            id: self.uuid.parse()?,
            kind: self.job_kind,
            queue: self.queue,
            status,
            attempts: self.attempts.try_into().unwrap_or_default(),
            created_at: time(self.created),
            due_at: (status == Status::Queued).then(|| time(self.due)),
            started_at: self.started.map(time),
            finished_at: self.finished.map(time),
            waiting_for: awaited(status, self.waiting)?,
            input: self.input,
            outcome: decode(self.outcome.as_deref().unwrap_or("{}"), what)?,
        })
    }
}

/// Enough of a job to decide what may be done with it.
pub(crate) struct Glance {
    /// River's id.
    pub job: i64,
    pub status: Status,
    pub kind: String,
    pub queue: String,
    /// The signals that it waits for, if it is paused.
    pub waiting: Vec<String>,
    /// Whether an attempt has the job, be its lease alive or lapsed.
    pub held: bool,
    /// Changes whenever the process that runs the job shows life.
    pub pulse: (Option<i64>, i64),
    /// Whether it has children or undos, or is a child.
    pub is_tied: bool,
}

impl Glance {
    pub(crate) async fn read(id: JobId, on: impl Into<On<'_>>) -> Result<Self> {
        Self::select(id, "", on.into()).await
    }

    /// Also keeps others from changing the job until the transaction ends.
    pub(crate) async fn lock(id: JobId, tx: impl Into<On<'_>>) -> Result<Self> {
        Self::select(id, "{for_update}", tx.into()).await
    }

    async fn select(id: JobId, lock: &str, on: On<'_>) -> Result<Self> {
        let select = format!(
            "SELECT id, {}, job_kind, queue, metadata ->> 'waiting', state = 'running', {{millis attempted_at}}, beat_at,
                {TIED}
             FROM {JOBS} WHERE uuid = $1 {lock}",
            status()
        );
        let row: Option<(_, String, _, _, _, _, _, _, _)> = sql(select).text(id.to_string()).first(on).await?;
        let (job, status, kind, queue, waiting, held, claimed, beat, is_tied) =
            row.ok_or_else(|| OutboxError::NotFound(id.to_string()))?;
        let status = parse_status(&status)?;
        Ok(Self { job, status, kind, queue, waiting: awaited(status, waiting)?, held, pulse: (claimed, beat), is_tied })
    }
}

impl Outbox {
    /// Reads a job.
    pub async fn job(&self, id: JobId) -> Result<Job> {
        let row: Option<Row> = Row::select("WHERE uuid = $1").text(id.to_string()).first(&self.pool).await?;
        row.ok_or_else(|| OutboxError::NotFound(id.to_string()))?.into_job()
    }

    /// Reads those of the jobs that are stored, and whose records decode.
    pub(crate) async fn jobs(pool: &Pool, ids: &[JobId]) -> Result<Vec<Job>> {
        let select = Row::select("WHERE uuid {one_of} SELECT r ->> 0 FROM {rows $1}))");
        let rows: Vec<Row> = select.rows(ids.iter().map(|id| [id])).all(pool).await?;
        Ok(rows.into_iter().filter_map(|row| row.into_job().ok()).collect())
    }

    /// The id of the one job whose id starts with `prefix`.
    pub async fn find(&self, prefix: &str) -> Result<JobId> {
        let prefix = prefix.trim().to_ascii_lowercase();
        if prefix.is_empty() || !prefix.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
            return Err(OutboxError::NotFound(prefix));
        }
        let select = sql("SELECT uuid FROM reflow_job WHERE uuid >= $1 AND uuid < $1 || 'g' LIMIT 2");
        let found: Vec<(String,)> = select.text(&*prefix).all(&self.pool).await?;
        match &found[..] {
            [] => Err(OutboxError::NotFound(prefix)),
            [(id,)] => id.parse(),
            _ => Err(OutboxError::Ambiguous(prefix)),
        }
    }

    /// Lists jobs, newest first.
    pub async fn list(&self, filter: Filter) -> Result<Vec<Job>> {
        let before = match filter.before {
            Some(id) => Glance::read(id, &self.pool).await?.job,
            None => i64::MAX,
        };
        let mut rest = String::from("WHERE job < $1");
        if let Some(wanted) = filter.status {
            rest += &format!(" AND state IN ({})", states(wanted));
            // These two are the most numerous, and their state says all.
            if !matches!(wanted, Status::Completed | Status::Dead) {
                rest += &format!(" AND {} = '{wanted}'", status());
            }
        }
        if let Some(kind) = &filter.kind {
            check_name("a kind of job", kind)?;
            rest += " AND job_kind = $3";
        }
        // Picking ids first keeps inputs and traces out of the sort.
        let page = format!("WHERE id IN (SELECT job FROM {JOBS} {rest} ORDER BY job DESC LIMIT $2) ORDER BY id DESC");
        let select = Row::select(&page).int(before).int(filter.limit.into());
        let rows = filter.kind.into_iter().fold(select, Sql::text).all(&self.pool).await?;
        rows.into_iter().map(Row::into_job).collect()
    }
}
