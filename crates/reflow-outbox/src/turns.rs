//! Which of a queue's jobs a worker claims.
//!
//! The jobs of each limit's key form a lane, and those with no limit form one more, whose key is empty.
//! An index leads from the head of one lane to the next, so a lane at its limit costs the same to pass
//! however long it is. Lanes whose heads have the same priority take turns.

use std::time::Duration;

use serde_json::json;
use sqlx::Result;

use crate::codec::{duration, millis};
use crate::fetch::Claimed;
use crate::lease::{Leaver, OVERDUE};
use crate::limits;
use crate::link::Link;
use crate::sql::{On, Sql, sql};

/// How many lanes one statement looks at, and the most that one claim locks.
const LANES: usize = 64;
const WAITING: &str = "{by reflow_due} WHERE {is available} AND queue = $2";
const IN_ORDER: &str = "ORDER BY priority, scheduled_at, id";

/// One worker's look at one queue.
pub(crate) struct Turn<'a> {
    pub queue: &'a str,
    pub me: Leaver,
    pub client: &'a str,
    /// Those that River reads from a claimed row.
    pub columns: &'a str,
    pub slots: usize,
}

pub(crate) struct Taken {
    pub jobs: Vec<Claimed>,
    /// When another look may find more, even if nothing else happens.
    pub again_in: Option<Duration>,
}

/// A key, and its head's priority and [delay](limits::delay). It has no head if none of its jobs is due.
type Lane = (String, Option<i64>, Option<i64>);

/// The rows of the lane `key` that this worker could run now, were it not for limits.
fn due(key: &str) -> String {
    format!(
        "{WAITING} AND limit_key = {key} AND scheduled_at <= {{timestamp}}
         AND (coalesce(metadata ->> 'left_by', '') NOT LIKE $3 OR {OVERDUE})"
    )
}

impl<'a> Turn<'a> {
    /// `next` is the key whose turn it is.
    pub(crate) async fn take(&self, link: &mut Link, next: &mut String) -> Result<Taken> {
        // Most queues have no limits, and need only this statement.
        let no_keys = format!("AND NOT EXISTS (SELECT 1 FROM river_job {WAITING} AND limit_key > '')");
        let jobs = self.claim_unlimited(link.into(), self.slots, &no_keys).await?;
        if !jobs.is_empty() {
            return Ok(Taken { jobs, again_in: None });
        }

        let lanes = self.lanes(link, next).await?;
        if lanes.is_empty() {
            next.clear();
        }
        let mut ready = Vec::from_iter(lanes.iter().filter(|lane| is_ready(lane)));
        ready.sort_by_key(|(_, priority, _)| *priority);
        for turn in ready.chunk_by(|a, b| a.1 == b.1).flat_map(|equals| equals.chunks(self.slots.min(LANES))) {
            let jobs = self.take_from(link, turn).await?;
            if let Some((last, ..)) = turn.last().filter(|_| !jobs.is_empty()) {
                *next = after(last);
                return Ok(Taken { jobs, again_in: Some(Duration::ZERO) });
            }
        }
        // If any was ready, someone else had its key or its rows locked.
        let soonest = lanes.iter().filter_map(|(_, _, delay)| *delay).map(|delay| if delay > 0 { delay } else { 10 });
        Ok(Taken { jobs, again_in: soonest.min().map(duration) })
    }

    /// Shares the slots among lanes of one priority.
    async fn take_from(&self, link: &mut Link, lanes: &[&Lane]) -> Result<Vec<Claimed>> {
        let (share, priority) = (self.slots / lanes.len(), lanes[0].1.unwrap_or_default());
        let keys = Vec::from_iter(lanes.iter().map(|(key, ..)| key.clone()).filter(|key| !key.is_empty()));
        let mut tx = link.begin().await?;
        let mut jobs = Vec::new();
        if keys.len() < lanes.len() {
            jobs = self.claim_unlimited((&mut tx).into(), share, &format!("AND priority <= {priority}")).await?;
        }
        let keys = limits::lock(&mut tx, keys).await?;
        let allowed = self.allowed((&mut tx).into(), &keys, priority, share).await?;
        if !allowed.is_empty() {
            let claim = self.claim("WHERE id {in $5} AND {is available}").ints(allowed.iter().map(|(job, _)| *job));
            let claimed: Vec<Claimed> = claim.all(&mut tx).await?;
            if allowed.iter().any(|(_, has_rate)| *has_rate) {
                limits::count_starts(&mut tx, claimed.iter().filter_map(|job| Some(job.lease()?.job))).await?;
            }
            jobs.extend(claimed);
        }
        tx.commit().await?;
        Ok(jobs)
    }

    /// The lanes from `next` round to it again, or as far as it takes to find enough that are ready.
    async fn lanes(&self, link: &mut Link, next: &str) -> Result<Vec<Lane>> {
        let key = |test| {
            format!("(SELECT limit_key FROM river_job {WAITING} AND limit_key {test} ORDER BY limit_key LIMIT 1)")
        };
        let head = |what: &str| format!("(SELECT {what} FROM river_job AS job {} {IN_ORDER} LIMIT 1)", due("name"));
        let select = format!(
            "WITH RECURSIVE lane (name, n) AS (
                SELECT {}, 1 UNION ALL SELECT {}, n + 1 FROM lane WHERE name IS NOT NULL AND n < {LANES}
             )
             SELECT name, {}, {} FROM lane WHERE name IS NOT NULL ORDER BY n",
            key(">= $4"),
            key("> name"),
            head("CAST(priority AS BIGINT)"),
            head(&limits::delay("1")),
        );
        let (mut lanes, mut ready) = (Vec::new(), 0);
        for (from, until) in [(next, None), ("", Some(next))] {
            let mut from = Some(from.to_owned());
            while let Some(key) = from.filter(|from| ready < LANES && until.is_none_or(|until| **from < *until)) {
                let mut page: Vec<Lane> = self.sql(select.clone()).text(key).all(&mut *link).await?;
                from = page.get(LANES - 1).map(|(key, ..)| after(key));
                page.retain(|(key, ..)| until.is_none_or(|until| **key < *until));
                ready += page.iter().filter(|lane| is_ready(lane)).count();
                lanes.extend(page);
            }
        }
        Ok(lanes)
    }

    /// Up to `share` jobs of each locked key that its limits allow, and whether each has a rate.
    async fn allowed(&self, on: On<'_>, keys: &[String], priority: i64, share: usize) -> Result<Vec<(i64, bool)>> {
        let select = self.sql(format!(
            "SELECT id, starts IS NOT NULL FROM (
                SELECT id, limit_key, at_once, starts, row_number() OVER (PARTITION BY limit_key {IN_ORDER}) AS place
                FROM {{rows $4}} CROSS JOIN river_job
                WHERE id {{one_of}} SELECT id FROM river_job {} AND priority <= $5 {IN_ORDER} LIMIT $6))
             ) AS job WHERE {} <= 0",
            due("r ->> 0"),
            limits::delay("place"),
        ));
        select.rows(keys.iter().map(|key| json!([key]))).int(priority).int(share as i64).all(on).await
    }

    async fn claim_unlimited(&self, on: On<'_>, most: usize, and: &str) -> Result<Vec<Claimed>> {
        self.claim(&format!("{} {and} {IN_ORDER} LIMIT $5", due("''"))).int(most as i64).all(on).await
    }

    fn claim(&self, which: &str) -> Sql<'a> {
        let claim = self.sql(format!(
            "WITH due AS (SELECT id FROM river_job {which} {{for_update}} {{or_skip}})
             UPDATE river_job
             SET state = 'running', attempt = attempt + 1, attempted_at = {{timestamp}}, attempted_by = {{list $4}}
             WHERE id {{among due}} RETURNING {}",
            self.columns
        ));
        claim.text(self.client)
    }

    /// Binds what [`due`] reads.
    fn sql(&self, statement: String) -> Sql<'a> {
        sql(statement).int(millis(self.me.patience)).text(self.queue).text(format!("%{}%", self.me.mark()))
    }
}

fn is_ready((_, _, delay): &Lane) -> bool {
    delay.is_some_and(|delay| delay <= 0)
}

/// Sorts before any later key, since keys have no control characters.
fn after(key: &str) -> String {
    format!("{key}\u{1}")
}
