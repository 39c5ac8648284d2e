//! Cron schedules. Every worker that has one watches the clock, and the one that moves the
//! schedule's stored tick enqueues the job, in the same transaction. River's own periodic jobs run
//! on its leader alone, which may not have the schedule, and skip ticks while it changes.

use std::time::Duration;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::codec::{check_name, duration, now};
use crate::error::{OutboxError, Result};
use crate::kind::{CheckedJob, NewJob};
use crate::outbox::Outbox;
use crate::pool::Tx;
use crate::sql::sql;

/// Clocks are set, and machines sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub(crate) struct Schedule {
    name: String,
    expression: String,
    ticks: Ticks,
    job: CheckedJob,
    /// A tick is dropped while a job with this limit key waits in the queue.
    unless_waiting: Option<String>,
}

struct Ticks {
    cron: Cron,
    zone: TimeZone,
}

impl Ticks {
    fn parse(expression: &str) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        let (zone, expression) = match expression.trim().strip_prefix("CRON_TZ=") {
            Some(rest) => {
                let (zone, expression) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
                (TimeZone::get(zone)?, expression)
            }
            // Workers in different zones must agree.
            None => (TimeZone::UTC, expression),
        };
        Ok(Self { cron: expression.trim().parse()?, zone })
    }

    fn after(&self, millis: i64) -> i64 {
        let next = Timestamp::from_second(millis / 1000)
            .ok()
            .and_then(|time| self.cron.find_next_occurrence(&time.to_zoned_datetime(self.zone.clone()), false).ok());
        next.map_or(i64::MAX, |next| next.timestamp().as_millisecond())
    }
}

impl Schedule {
    pub(crate) fn new(name: String, expression: &str, job: NewJob) -> Result<Self> {
        check_name("a schedule", &name)?;
        let invalid = |cause: &dyn std::fmt::Display| OutboxError::invalid(format!("schedule {name:?}: {cause}"));
        let ticks = Ticks::parse(expression).map_err(|cause| invalid(&cause))?;
        let schedule =
            Self { name: name.clone(), expression: expression.into(), ticks, job: job.check()?, unless_waiting: None };
        if schedule.ticks.after(now()) == i64::MAX {
            return Err(invalid(&format_args!("{expression:?} names no date that is still to come")));
        }
        if schedule.job.args.key.is_some() {
            return Err(invalid(&"its job cannot have a key, which would let only the first tick run"));
        }
        Ok(schedule)
    }

    pub(crate) fn unless_waiting(self) -> Result<Self> {
        let fault = || format!("schedule {:?}: its job needs a `concurrency` or a `rate` to wait for", self.name);
        let key = self.job.limits.key().ok_or_else(|| OutboxError::invalid(fault()))?.to_owned();
        Ok(Self { unless_waiting: Some(key), ..self })
    }

    async fn is_dropped(&self, tx: &mut Tx<'_>) -> Result<bool> {
        let Some(key) = &self.unless_waiting else { return Ok(false) };
        let waiting =
            sql("SELECT id FROM river_job WHERE state = 'available' AND queue = $1 AND limit_key = $2 LIMIT 1");
        Ok(waiting.text(self.job.queue()).text(&**key).first::<(i64,)>(tx).await?.is_some())
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Ticks count from the moment at which the database first hears of the schedule, or of a change
    /// to it. Only a worker that starts looks for a change: if running ones did, two that disagree
    /// would keep putting off each other's ticks.
    pub(crate) async fn register(&self, outbox: &Outbox) -> Result<()> {
        let insert =
            sql("INSERT INTO reflow_schedule (name, cron, last_tick) VALUES ($1, $2, {now}) ON CONFLICT DO NOTHING");
        insert.text(&*self.name).text(&*self.expression).execute(&outbox.pool).await?;
        let select = sql("SELECT cron, last_tick FROM reflow_schedule WHERE name = $1").text(&*self.name);
        if let Some((stored, last)) = select.first::<(String, i64)>(&outbox.pool).await?
            && stored != self.expression
        {
            let from = if self.continues(&stored, last) { "last_tick" } else { "{now}" };
            let change =
                format!("UPDATE reflow_schedule SET cron = $2, last_tick = {from} WHERE name = $1 AND cron = $3");
            sql(change).text(&*self.name).text(&*self.expression).text(stored).execute(&outbox.pool).await?;
        }
        Ok(())
    }

    /// Whether the stored schedule would have had the same next tick, however it was spelt.
    fn continues(&self, stored: &str, last: i64) -> bool {
        match Ticks::parse(stored) {
            Ok(stored) => stored.after(last) == self.ticks.after(last),
            // Schema 1 kept no expression. A whole second there was a tick, and should be one of ours.
            Err(_) => last % 1000 != 0 || self.ticks.after(last - 1000) == last,
        }
    }

    pub(crate) async fn follow(self, outbox: Outbox) {
        loop {
            let sleep = self.tick(&outbox).await.unwrap_or_else(|error| {
                tracing::warn!(%error, schedule = self.name, "a scheduled job could not be enqueued");
                Duration::from_secs(1)
            });
            tokio::time::sleep(sleep.min(LONGEST_SLEEP)).await;
        }
    }

    /// Enqueues the job if it is due. Returns how long to sleep.
    async fn tick(&self, outbox: &Outbox) -> Result<Duration> {
        let select = sql("SELECT last_tick, {now} FROM reflow_schedule WHERE name = $1").text(&*self.name);
        let Some((last, now)) = select.first::<(i64, i64)>(&outbox.pool).await? else {
            return self.register(outbox).await.map(|()| Duration::ZERO);
        };
        let due = self.ticks.after(last);
        if due > now {
            return Ok(duration(due - now));
        }
        // All the ticks that an outage missed make one job.
        let tick = if self.ticks.after(due) > now { due } else { now };
        let mut link = outbox.pool.link().await?;
        let mut tx = link.begin().await?;
        let advance = sql("UPDATE reflow_schedule SET last_tick = $3, cron = $4 WHERE name = $1 AND last_tick = $2");
        if advance.text(&*self.name).int(last).int(tick).text(&*self.expression).execute(&mut tx).await?
            && !self.is_dropped(&mut tx).await?
        {
            outbox.insert((&mut tx).into(), vec![self.job.clone()]).await?;
        }
        tx.commit().await?;
        Ok(Duration::ZERO)
    }
}
