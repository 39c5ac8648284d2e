//! Signals that are on their way.

use crate::codec::{Payload, open};
use crate::error::Result;
use crate::job::JobId;
use crate::outbox::Outbox;
use crate::query::Glance;
use crate::signal::Signal;
use crate::sql::sql;

impl Outbox {
    /// The values of this signal that a job has been sent and has not taken yet, oldest first.
    pub async fn unread<T: Payload>(&self, id: JobId, signal: &Signal<T>) -> Result<Vec<T>> {
        let (job, name) = (Glance::read(id, &self.pool).await?.job, signal.name());
        let select = sql("SELECT payload FROM reflow_signal WHERE job = $1 AND name = $2 ORDER BY serial");
        let rows: Vec<(String,)> = select.int(job).text(name).all(&self.pool).await?;
        rows.iter().map(|(payload,)| Ok(open(payload, format_args!("the signal {name:?}"))?.value)).collect()
    }
}
