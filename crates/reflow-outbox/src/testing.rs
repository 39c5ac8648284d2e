//! What `reflow-test` needs of the outbox. It is no part of the public API.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use reflow_core::{Choice, Envelope, Error, Journal, RunOptions};
use serde_json::value::RawValue;

use crate::book::path_version;
use crate::codec::{decode, now, raw};
use crate::entry::{Entry, slot};
use crate::error::{OutboxError, Result};
use crate::family::Family;
use crate::job::{Job, JobId};
use crate::kind::NewJob;
use crate::outbox::Outbox;
use crate::query::Glance;
use crate::router::Router;
use crate::sql::sql;
use crate::waiting::wake;

/// Stands between each attempt and its journal.
pub trait Tap: Send + Sync {
    /// The options of an attempt, with a journal that passes on to this one.
    fn options(self: Arc<Self>, job: JobId, journal: Arc<dyn Journal>) -> RunOptions;

    /// Awaited once the graph has ended, and before that is stored.
    fn ended(&self) -> BoxFuture<'_, ()>;
}

pub fn tapped(mut router: Router, tap: Arc<dyn Tap>) -> Router {
    router.tap = Some(tap);
    router
}

/// Runs a route with no job, from the JSON of one envelope to that of another.
pub async fn rehearse(router: &Router, kind: &str, input: &str, options: RunOptions) -> Result<Result<String, Error>> {
    let (ran, outcome) = (router.find(kind)?.run)(input, options)?.await;
    Ok(ran.map(|()| outcome.envelope.map(|json| json.get().into()).unwrap_or_default()))
}

/// The JSON of a job's input, and of the envelope that its latest attempt left.
pub fn envelopes(job: &Job) -> (&str, Option<&RawValue>) {
    (&job.input, job.outcome.envelope.as_deref())
}

pub async fn enqueue_as(outbox: &Outbox, id: JobId, job: NewJob) -> Result<()> {
    let mut job = job.check()?;
    job.args.uuid = id;
    outbox.insert_now(&[job]).await.map(drop)
}

pub fn new_id() -> JobId {
    JobId::random()
}

/// Does what the lapse of their leases would to the jobs that are running.
pub async fn revive(outbox: &Outbox) -> Result<()> {
    let lapse = sql("UPDATE river_job SET state = 'available', attempt = attempt - 1 WHERE state = 'running'");
    Ok(lapse.execute(&outbox.pool).await.map(drop)?)
}

pub async fn delete_all(outbox: &Outbox) -> Result<()> {
    Ok(sql("DELETE FROM river_job").execute(&outbox.pool).await.map(drop)?)
}

/// Skips the time until the first sleep or timeout of these paused jobs ends. Returns whether they have one.
pub async fn hurry(outbox: &Outbox, paused: &[Job]) -> Result<bool> {
    let mut link = outbox.pool.link().await?;
    let mut tx = link.begin().await?;
    let mut timed = Vec::new();
    for job in paused {
        let job = Glance::lock(job.id, &mut tx).await?.job;
        let entries = Entry::read(&mut tx, job).await?.into_iter();
        let is_running = |entry: &Entry| !entry.is_finished() && !entry.is_spare;
        timed.extend(entries.filter(is_running).filter_map(|entry| Some((job, entry.until?, entry))));
    }
    let Some(first) = timed.iter().map(|(_, until, _)| *until).min() else { return Ok(false) };
    let skipped = (first - now()).max(0);
    for (job, until, entry) in timed {
        Entry { until: Some(until - skipped), ..entry }.update(job, &mut tx).await?;
        wake(job).execute(&mut tx).await?;
    }
    tx.commit().await?;
    Ok(true)
}

/// A question of a job that is inside no other.
#[derive(Debug)]
pub struct Saved {
    pub path: String,
    pub place: String,
    /// `None` in a job that 0.1 began.
    pub fingerprint: Option<String>,
    pub about: Option<Box<RawValue>>,
    pub answer: Option<Box<RawValue>>,
    pub timed_out: bool,
    pub choice: Option<Choice>,
    pub is_spare: bool,
}

/// A job's questions in the order of their answers, and the version of its paths.
pub async fn saved(outbox: &Outbox, id: JobId) -> Result<(Vec<Saved>, u32)> {
    let job = Glance::read(id, &outbox.pool).await?.job;
    let entries = Entry::read(&outbox.pool, job).await?;
    let paths = sql("SELECT paths = 1 FROM reflow_job WHERE job = $1").int(job).first(&outbox.pool).await?;
    let mut children: HashMap<_, _> = Family::read(&outbox.pool, job).await?.outputs(&entries)?;
    let saved = |entry: &Entry| {
        let answer = match children.remove(&slot(entry.id())) {
            // A child's hints and steps stay with it.
            Some(Some(output)) => {
                let value = decode::<Envelope<Box<RawValue>>>(output.get(), "the output of a child")?.into_parts().0;
                Some(raw(serde_json::to_string(&Envelope::new(value)).map_err(OutboxError::database)?))
            }
            Some(None) => None,
            None => entry.output.clone(),
        };
        Ok(Saved {
            path: entry.path.clone(),
            place: entry.place().into(),
            fingerprint: entry.input.as_ref().map(ToString::to_string),
            about: entry.wait.as_ref().filter(|wait| !wait.signal.is_empty()).map(|wait| wait.about.clone()),
            answer,
            timed_out: entry.timed_out,
            choice: entry.choice.clone(),
            is_spare: entry.is_spare,
        })
    };
    let saved = Entry::outermost(&entries, |_| true).map(saved).collect::<Result<_>>()?;
    Ok((saved, path_version(paths == Some((true,)), &entries)))
}
