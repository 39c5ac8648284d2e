//! Decisions at gates, and where a run's gates stand.

use anyhow::Result;
use jiff::Timestamp;
use reflow_llm::mask_secrets;
use reflow_outbox::{Job, Outbox, Signal, Status};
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
        Self { approved, by: whoami::username().ok(), reason: reason.map(mask_secrets) }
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
    pub async fn read(outbox: &Outbox, job: &Job, log: &[Entry]) -> Result<Self> {
        let (mut gates, mut reached) = (Self::default(), Vec::new());
        for entry in log::attempts(log).next_back().unwrap_or_default() {
            match &entry.event {
                Event::Waiting(gate) => reached.push(gate),
                // A stage waits at one gate at a time.
                Event::Decided { .. } => reached.retain(|gate| Some(&gate.stage) != entry.stage.as_ref()),
                _ => {}
            }
        }
        // A running process takes a decision a moment before its log says so.
        let waits = if job.status == Status::Running { Some(outbox.waits(job.id).await?) } else { None };
        let is_taken = |gate| waits.iter().any(|waits| waits.iter().all(|wait| wait.signal != signal(gate).name()));
        for gate in reached {
            let why = match outbox.unread(job.id, &signal(gate)).await?.first() {
                Some(decision) if decision.approved => continue,
                Some(decision) => decision.describe(&gate.id),
                None if is_taken(gate) => continue,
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
