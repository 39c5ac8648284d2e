//! An attempt's right to a job, and the ways in which it ends.
//!
//! The moment at which an attempt claimed its job is its token; the attempt's number would not do,
//! since pauses and shutdowns wind it back. Whoever ends an attempt writes that token as
//! `ended_by` in the job's metadata, and the trigger `reflow_fence` drops the write unless it is
//! the token of the running attempt. That fences River's batched writes, which check nothing of
//! the kind. [`Lease::end`] writes the token negated, so that a late write by River on behalf of
//! the same attempt is told apart, and dropped too.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::OptionFuture;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sqlx::Result;
use uuid::Uuid;

use crate::bells::{Bells, FILE};
use crate::codec::{millis, now};
use crate::ending::{self, ENDING, Rest};
use crate::pool::{Pool, Tx};
use crate::quarantine::Blame;
use crate::scribe::HELD;
use crate::sql::{On, sql};
use crate::ties::{self, Awaited, TIED};

pub(crate) const ENDED_BY: &str = "ended_by";
pub(crate) const OUTCOME: &str = "outcome";
/// How many attempts in a row ended with their process.
pub(crate) const CRASHES: &str = "crashes";
/// When a worker first left the job, and the marks of all that have since.
pub(crate) const LEFT_AT: &str = "left_at";
pub(crate) const LEFT_BY: &str = "left_by";
/// Whether the job was first left `$1` milliseconds ago, or more.
pub(crate) const OVERDUE: &str = "CAST(metadata ->> 'left_at' AS BIGINT) + $1 <= {now}";
/// River's mark on a job that was asked to stop.
pub(crate) const CANCEL_ASKED: &str = "(metadata ->> 'cancel_attempted_at' IS NOT NULL)";
/// Whether a running job has been silent for longer than its lease.
pub(crate) const LAPSED: &str = "(beat_at + lease_ms < {now} AND {millis attempted_at} + lease_ms < {now})";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lease {
    /// River's id.
    pub job: i64,
    pub token: i64,
}

/// What an attempt leaves behind.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The output's envelope, or the context at the point where the attempt stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub envelope: Option<Box<RawValue>>,
    /// The envelope of the job's own error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Outcome {
    pub(crate) fn because(cause: impl ToString) -> Self {
        Self { cause: Some(cause.to_string()), ..Self::default() }
    }

    pub(crate) fn to_json(&self) -> Value {
        serde_json::to_string(self).expect("text and JSON always serialise").into()
    }
}

/// What a paused job waits for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wait {
    /// With each, the serial up to which its waits have seen those that were sent.
    pub signals: BTreeMap<String, i64>,
    /// The earliest timeout.
    pub until: Option<i64>,
    pub children: Option<Awaited>,
}

/// A worker, as one that leaves jobs to others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Leaver {
    id: Uuid,
    /// How long it gives them.
    pub patience: Duration,
}

impl Leaver {
    pub(crate) fn new(patience: Duration) -> Self {
        Self { id: Uuid::new_v4(), patience }
    }

    pub(crate) fn mark(self) -> String {
        format!("<{:x}>", self.id.as_u64_pair().1)
    }
}

/// What becomes of a job when an attempt ends.
#[derive(Debug)]
pub(crate) enum Next {
    Complete,
    Dead,
    /// Another attempt after this long, if one is left.
    Retry(Duration),
    Pause(Wait),
    /// Back to its place in the queue, at no cost in attempts.
    Requeue,
    /// This worker cannot run the job. As `Requeue`, for the other workers only. It means `Dead` once
    /// they have had their time, and for an attempt that is not a worker's.
    Leave,
    /// Back to its place in the queue, after a crash.
    Rescue(Blame),
    /// Nothing more until someone asks.
    Hold,
    /// A job that is winding down has done what it can for now.
    WindDown,
}

#[derive(sqlx::FromRow)]
struct Held {
    is_last: bool,
    cancelled: bool,
    queue: String,
    crashes: i64,
    left_at: i64,
    left_by: String,
    overdue: bool,
    is_tied: bool,
    ending: Option<String>,
}

impl Lease {
    /// Ends the attempt, unless it has lost its job.
    pub(crate) async fn end(self, pool: &Pool, next: &Next, outcome: &Outcome, by: Option<Leaver>) -> Result<()> {
        let mut link = pool.link().await?;
        let mut tx = link.begin().await?;
        self.end_in(&mut tx, next, outcome, by).await?;
        tx.commit().await
    }

    /// The patch for the metadata of a job that this attempt completes.
    pub(crate) fn completion(self, outcome: &Outcome) -> Value {
        json!({ ENDED_BY: -self.token, OUTCOME: outcome.to_json(), "waiting": null, CRASHES: 0, LEFT_AT: null, LEFT_BY: null })
    }

    async fn end_in(self, tx: &mut Tx<'_>, next: &Next, outcome: &Outcome, by: Option<Leaver>) -> Result<()> {
        let held = sql(format!(
            "SELECT attempt >= max_attempts AS is_last, {CANCEL_ASKED} AS cancelled, queue,
                coalesce(CAST(metadata ->> '{CRASHES}' AS BIGINT), 0) AS crashes,
                coalesce(CAST(metadata ->> '{LEFT_AT}' AS BIGINT), {{now}}) AS left_at,
                coalesce(metadata ->> '{LEFT_BY}', '') AS left_by, coalesce({OVERDUE}, FALSE) AS overdue,
                {TIED} AS is_tied, metadata ->> '{ENDING}' AS ending
             FROM river_job WHERE id = $2 AND state = 'running' AND {{millis attempted_at}} = $3 {{for_update}}"
        ));
        let held = held.int(by.map_or(0, |by| millis(by.patience))).int(self.job).int(self.token);
        let Some(Held { is_last, cancelled, queue, crashes, left_at, left_by, overdue, is_tied, ending }) =
            held.first(&mut *tx).await?
        else {
            return Ok(());
        };

        const FINAL: &str = "finalized_at = {timestamp}";
        const NOW: &str = "scheduled_at = {timestamp}";
        // A job that was run by hand may not have been due.
        const IN_PLACE: &str =
            "scheduled_at = CASE WHEN scheduled_at < attempted_at THEN scheduled_at ELSE attempted_at END";
        let (mut waiting, mut linger) = (None, None);
        let (state, time, refund) = match next {
            _ if ending.is_some() => {
                (if ending.as_deref() == Some("cancelled") { "cancelled" } else { "discarded" }, FINAL.into(), 1)
            }
            Next::Complete => ("completed", FINAL.into(), 0),
            _ if cancelled => ("cancelled", FINAL.into(), 0),
            Next::Retry(delay) if !is_last && delay.is_zero() => ("available", NOW.into(), 0),
            Next::Retry(delay) if !is_last => {
                let due = now() + millis(*delay);
                ("retryable", scheduled_at(due), 0)
            }
            Next::Leave if by.is_some() && !overdue => ("available", IN_PLACE.into(), 1),
            Next::Rescue(Blame::Shared | Blame::Sole) if !is_last => ("available", IN_PLACE.into(), 0),
            Next::Retry(_) | Next::Dead | Next::Leave | Next::Rescue(Blame::Sole) => ("discarded", FINAL.into(), 0),
            Next::Pause(wait) if !self.has_signal(tx, wait).await? => {
                waiting = Some(json!(Vec::from_iter(wait.signals.keys())).to_string());
                linger = wait.children.as_ref().map(|children| children.linger);
                let due_in = OptionFuture::from(wait.children.as_ref().map(|children| children.due_in(tx, self.job)));
                let due_in = due_in.await.transpose()?.flatten();
                match due_in.map(|delay| now() + delay).into_iter().chain(wait.until).min() {
                    _ if due_in == Some(0) => ("available", NOW.into(), 1),
                    Some(until) => ("scheduled", scheduled_at(until), 1),
                    None => ("pending", NOW.into(), 1),
                }
            }
            Next::Pause(_) => ("available", NOW.into(), 1),
            Next::Requeue | Next::Rescue(_) | Next::WindDown => ("available", IN_PLACE.into(), 1),
            Next::Hold => ("pending", NOW.into(), 1),
        };
        let is_failing = is_tied && matches!(state, "discarded" | "cancelled");
        let rest = if is_failing { ending::rest(tx, self.job).await? } else { Rest::Nothing };
        let outcome = match is_failing {
            true => ending::outcome(tx, self.job, ending.is_none().then_some(outcome), rest)
                .await
                .map_err(std::io::Error::other)?
                .to_json(),
            false => outcome.to_json(),
        };
        let ending = (rest != Rest::Nothing).then_some(state);
        let (state, time) = match (rest, next) {
            (Rest::Nothing, _) => (state, time),
            (Rest::Jobs, Next::WindDown) => {
                linger = Some(millis(Duration::MAX));
                ("pending", NOW.into())
            }
            (_, Next::Retry(delay)) if refund == 1 => ("available", scheduled_at(now() + millis(*delay))),
            _ => ("available", IN_PLACE.into()),
        };
        let crashes = match next {
            Next::Requeue | Next::Leave | Next::Rescue(Blame::Waiting) => crashes,
            Next::Rescue(_) => crashes + 1,
            _ => 0,
        };
        let (left_at, left_by) = by
            .filter(|_| matches!(next, Next::Leave) && ending.is_none())
            .map(|by| (left_at, left_by + &by.mark()))
            .unzip();
        let metadata = json!({
            ENDED_BY: -self.token, OUTCOME: outcome, "waiting": waiting,
            CRASHES: crashes, LEFT_AT: left_at, LEFT_BY: left_by, ENDING: ending,
        });
        sql(format!(
            "UPDATE river_job SET state = '{state}', {time}, attempt = attempt - $2, metadata = {{patch metadata $3}}
             WHERE id = $1"
        ))
        .int(self.job)
        .int(refund)
        .text(metadata.to_string())
        .execute(&mut *tx)
        .await?;
        if state == "available" {
            announce((&mut *tx).into(), &queue).await?;
        }
        match ending::final_status(state) {
            _ if !is_tied => Ok(()),
            Some(status) => ties::report(tx, &[self.job], &status.to_string()).await,
            None => ties::set_linger(tx, self.job, linger).await,
        }
    }

    /// Whether the attempt still has its job, which it then keeps until the transaction ends.
    pub(crate) async fn holds(self, tx: &mut Tx<'_>) -> Result<bool> {
        Ok(sql(format!("SELECT id {HELD}")).int(self.job).int(self.token).first::<(i64,)>(tx).await?.is_some())
    }

    /// A signal that arrived since the graph looked. Senders lock the job's row, as we have.
    async fn has_signal(self, tx: &mut Tx<'_>, wait: &Wait) -> Result<bool> {
        let latest = sql("SELECT name, max(serial) FROM reflow_signal WHERE job = $1 GROUP BY name");
        let latest: Vec<(String, i64)> = latest.int(self.job).all(tx).await?;
        Ok(latest.iter().any(|(name, serial)| wait.signals.get(name).is_some_and(|seen| serial > seen)))
    }
}

fn scheduled_at(millis: i64) -> String {
    format!("scheduled_at = {{timestamp_of {millis}}}")
}

/// Takes a job from a worker whose lease has lapsed. Does nothing to any other job, or to one that
/// is locked: waiting for it would hold up the rest.
pub(crate) async fn reclaim(pool: &Pool, job: i64) -> Result<()> {
    let mut link = pool.link().await?;
    let mut tx = link.begin().await?;
    let lapsed = sql(format!(
        "SELECT {{millis attempted_at}}, restart, coalesce(CAST(metadata ->> '{CRASHES}' AS BIGINT), 0), trial
         FROM river_job JOIN reflow_job ON job = id WHERE id = $1 AND state = 'running' AND {LAPSED} {{for_update}} {{or_skip}}"
    ));
    if let Some((token, restart, crashes, trial)) = lapsed.int(job).first(&mut tx).await? {
        let lease = Lease { job, token };
        let next = if restart { Next::Rescue(Blame::of(lease, crashes, trial)) } else { Next::Hold };
        let outcome = Outcome::because("the process that ran the job stopped responding");
        lease.end_in(&mut tx, &next, &outcome, None).await?;
    }
    tx.commit().await
}

/// Tells the workers of a queue, in River's protocol, to look for work when the transaction commits.
pub(crate) async fn announce(tx: On<'_>, queue: &str) -> Result<()> {
    let (topic, notice) = (riverqueue::protocol::NOTIFICATION_TOPIC_INSERT, json!({ "queue": queue }).to_string());
    if let On::Postgres(_) | On::PgPool(_) = tx {
        let notify = sql("SELECT pg_notify(concat(current_schema(), '.', $1), $2)");
        return notify.text(topic).text(notice).execute(tx).await.map(drop);
    }
    let insert = sql(format!("INSERT INTO river_notification (topic, payload) VALUES ($1, $2) RETURNING ({FILE})"));
    let (file,): (String,) = insert.text(topic).text(notice).first(tx).await?.unwrap_or_default();
    // Not too early: a worker looks with a write, which waits until this transaction ends.
    Bells::of_file(&file).inspect(|bells| bells.ring(queue));
    Ok(())
}
