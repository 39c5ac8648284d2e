//! Decisions at gates, and where a run's gates stand.

use anyhow::Result;
use jiff::Timestamp;
use reflow_outbox::{JobId, Outbox, Signal};
use reflow_workflow::Gate;
use serde::{Deserialize, Serialize};

use super::log::{self, Entry, Event};

#[derive(Clone, Serialize, Deserialize)]
pub struct Decision {
    pub approved: bool,
    /// The account that ran the command.
    by: Option<String>,
    reason: Option<String>,
}

impl Decision {
    pub fn new(approved: bool, reason: Option<String>) -> Self {
        Self { approved, by: whoami::username().ok(), reason }
    }

    pub fn describe(&self, gate: &str) -> String {
        let by = self.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        let reason = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        format!("the gate `{gate}` was {}{by}{reason}", if self.approved { "approved" } else { "rejected" })
    }
}

/// Each stage has its own, so that one approval never opens a later stage's gate.
pub fn signal(gate: &Gate) -> Signal<Decision> {
    Signal::named(format!("{} {} {}", gate.id, if gate.after { "after" } else { "before" }, gate.stage))
}

pub fn expiry(gate: &str) -> String {
    format!("nobody decided on the gate `{gate}` in time")
}

/// The gates that a run reached in its latest attempt. No process need have seen what became of them.
#[derive(Default)]
pub(super) struct Gates {
    /// Those that can still be decided.
    pub open: Vec<Gate>,
    /// Why the run can only fail, if a gate was rejected or its time ran out.
    pub shut: Option<String>,
}

impl Gates {
    pub async fn read(outbox: &Outbox, id: JobId, log: &[Entry]) -> Result<Self> {
        let mut gates = Self::default();
        for entry in log::attempts(log).next_back().unwrap_or_default() {
            let Event::Waiting(gate) = &entry.event else { continue };
            let why = match outbox.unread(id, &signal(gate)).await?.first() {
                Some(decision) if decision.approved => continue,
                Some(decision) => decision.describe(&gate.id),
                None if has_expired(gate, log) => expiry(&gate.id),
                None => {
                    gates.open.push(gate.clone());
                    continue;
                }
            };
            gates.shut.get_or_insert(format!("stage `{}` failed: {why}", gate.stage));
        }
        Ok(gates)
    }
}

/// The time counts from when the stage first came to the gate.
fn has_expired(gate: &Gate, log: &[Entry]) -> bool {
    let arrival = log
        .iter()
        .find(|entry| matches!(&entry.event, Event::Waiting(seen) if signal(seen).name() == signal(gate).name()));
    let deadline = arrival.zip(gate.timeout).and_then(|(arrival, timeout)| arrival.at.checked_add(timeout).ok());
    deadline.is_some_and(|deadline| deadline <= Timestamp::now())
}
