//! Pausing a job until something outside it happens: the sender's side.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use reflow_core::Envelope;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::codec::{Payload, decode, open, time};
use crate::entry::{Entry, digest};
use crate::error::{OutboxError, Result};
use crate::job::{JobId, Status};
use crate::key::Keyed;
use crate::lease::announce;
use crate::outbox::Outbox;
use crate::pool::InTransaction;
use crate::query::Glance;
use crate::signal::Signal;
use crate::sql::{Sql, sql};

/// A wait of a job that no signal has been sent to yet. From [`Outbox::waits`].
#[derive(Clone)]
#[non_exhaustive]
pub struct Waiting {
    /// To [answer](Outbox::answer) this very wait.
    pub id: WaitId,
    /// The name of its signal.
    pub signal: String,
    /// Its step's path, as it was when it first asked.
    pub path: String,
    /// When it times out.
    pub until: Option<SystemTime>,
    about: Box<RawValue>,
}

impl Waiting {
    /// What it was asked about: its input, or its [key](crate::Wait::key). A `serde_json::Value` holds any.
    pub fn about<T: Payload>(&self) -> Result<T> {
        let what = format_args!("what `{}` asks about", self.path);
        let key =
            decode::<Envelope<Keyed<Box<RawValue>>>>(self.about.get(), what).ok().and_then(|keyed| keyed.value.key);
        match key {
            Some(key) => decode(key.get(), what),
            None => Ok(open(self.about.get(), what)?.value),
        }
    }
}

impl fmt::Debug for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiting")
            .field("id", &self.id)
            .field("signal", &self.signal)
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}

/// Stands for one wait of one job, about one input. It prints as text that it parses from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct WaitId {
    job: JobId,
    slot: Uuid,
    /// A step whose answer was refused asks again, perhaps about something else.
    turn: i64,
}

impl fmt::Display for WaitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.job, self.slot.simple(), self.turn)
    }
}

impl FromStr for WaitId {
    type Err = OutboxError;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let [job, slot, turn] = Vec::from_iter(text.trim().split('.'))[..] else { return None };
            Some(Self { job: job.parse().ok()?, slot: slot.parse().ok()?, turn: turn.parse().ok()? })
        };
        parse().ok_or_else(|| OutboxError::invalid(format!("{text:?} is not the id of a wait")))
    }
}

impl From<WaitId> for String {
    fn from(id: WaitId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for WaitId {
    type Error = OutboxError;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl Outbox {
    /// The waits of a job that no signal has been sent to yet, oldest first.
    pub async fn waits(&self, id: JobId) -> Result<Vec<Waiting>> {
        let Glance { job, status, .. } = Glance::read(id, &self.pool).await?;
        let select = sql(
            "SELECT turn, saved_at, TRUE, entry FROM reflow_checkpoint WHERE job = $1 AND signal <> '' ORDER BY turn",
        );
        let rows = if is_over(status) || status == Status::Undoing {
            Vec::new()
        } else {
            select.int(job).all(&self.pool).await?
        };
        let waiting = |entry: Entry| {
            let (id, wait) = (WaitId { job: id, slot: digest(entry.id()), turn: entry.turn }, entry.wait?);
            Some(Waiting { id, signal: wait.signal, path: entry.path, until: entry.until.map(time), about: wait.about })
        };
        rows.into_iter().filter_map(|row| Entry::from_row(row).map(waiting).transpose()).collect()
    }

    /// Sends a signal to a job's oldest [wait](Self::waits) for it, and wakes the job. One that comes
    /// early is kept until the job waits for it. Hints and tags on an envelope join the job's.
    ///
    /// It refuses a completed or cancelled job. A dead letter keeps the signal for when it is sent again.
    pub async fn signal<T: Payload>(&self, id: JobId, signal: &Signal<T>, value: impl Into<Envelope<T>>) -> Result<()> {
        self.deliver_now(id, None, signal.name(), signal.encode(value.into())?).await
    }

    /// As [`signal`](Self::signal), when your transaction commits.
    pub async fn signal_in<'a, 'c: 'a, T: Payload>(
        &self,
        tx: impl Into<InTransaction<'a, 'c>>,
        id: JobId,
        signal: &Signal<T>,
        value: impl Into<Envelope<T>>,
    ) -> Result<()> {
        deliver(tx.into(), id, None, signal.name(), signal.encode(value.into())?).await
    }

    /// As [`signal`](Self::signal), to this wait and no other. It refuses one that is no longer open.
    pub async fn answer<T: Payload>(
        &self,
        wait: WaitId,
        signal: &Signal<T>,
        value: impl Into<Envelope<T>>,
    ) -> Result<()> {
        self.deliver_now(wait.job, Some(wait), signal.name(), signal.encode(value.into())?).await
    }

    /// As [`answer`](Self::answer), when your transaction commits.
    pub async fn answer_in<'a, 'c: 'a, T: Payload>(
        &self,
        tx: impl Into<InTransaction<'a, 'c>>,
        wait: WaitId,
        signal: &Signal<T>,
        value: impl Into<Envelope<T>>,
    ) -> Result<()> {
        deliver(tx.into(), wait.job, Some(wait), signal.name(), signal.encode(value.into())?).await
    }

    async fn deliver_now(&self, id: JobId, to: Option<WaitId>, name: &str, payload: String) -> Result<()> {
        let mut link = self.pool.link().await?;
        let mut tx = link.begin().await?;
        deliver((&mut tx).into(), id, to, name, payload).await?;
        Ok(tx.commit().await?)
    }
}

/// Makes a paused job due now.
pub(crate) fn wake(job: i64) -> Sql<'static> {
    let wake = sql("UPDATE river_job SET state = 'available', scheduled_at = {timestamp},
         metadata = {without metadata 'waiting'} WHERE id = $1");
    wake.int(job)
}

fn is_over(status: Status) -> bool {
    matches!(status, Status::Completed | Status::Cancelled)
}

async fn deliver(
    mut tx: InTransaction<'_, '_>,
    id: JobId,
    to: Option<WaitId>,
    name: &str,
    payload: String,
) -> Result<()> {
    // Locks the job against an attempt that is about to pause. It is a write, since a SQLite
    // transaction that begins with a read fails if anyone else writes in between.
    let lock = sql("UPDATE river_job SET priority = priority WHERE id = (SELECT job FROM reflow_job WHERE uuid = $1)");
    lock.text(id.to_string()).execute(&mut tx).await?;
    let Glance { job, status, queue, waiting, .. } = Glance::read(id, &mut tx).await?;
    if is_over(status) {
        return Err(OutboxError::WrongStatus { id, status, action: "take a signal" });
    }
    let which = match to {
        Some(_) => "signal = $2 AND slot = $3 AND turn = $4",
        None => {
            "slot = (SELECT slot FROM reflow_checkpoint WHERE job = $1 AND signal = $2 AND signal <> '' ORDER BY turn LIMIT 1)"
        }
    };
    let close = sql(format!("UPDATE reflow_checkpoint SET signal = '' WHERE job = $1 AND {which} RETURNING entry"))
        .int(job)
        .text(name);
    let close = to.iter().fold(close, |close, to| close.text(to.slot.to_string()).int(to.turn));
    let wait = match (close.first::<(String,)>(&mut tx).await?, to) {
        (None, Some(to)) => {
            let why = "it has been answered, has timed out or been given up, or waits for another";
            return Err(OutboxError::invalid(format!("the wait {to} is not open for the signal {name:?}: {why}")));
        }
        (None, None) => String::new(),
        (Some((entry,)), _) => decode::<Entry>(&entry, "a checkpoint")?.address(),
    };
    let insert = sql(
        "INSERT INTO reflow_signal (job, name, sent_at, payload, wait, addressed) VALUES ($1, $2, {now}, $3, $4, $5 = 1)",
    );
    insert.int(job).text(name).text(payload).text(wait).int(to.is_some().into()).execute(&mut tx).await?;
    if waiting.iter().any(|awaited| awaited == name) {
        wake(job).execute(&mut tx).await?;
        announce((&mut tx).into(), &queue).await?;
    }
    Ok(())
}
