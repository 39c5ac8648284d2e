//! A stage's status, for a host that observes its steps.

use reflow_core::Step;

use super::Status;

/// Marks a stage that its own condition skipped, and not another stage's failure.
pub(super) const CONDITION: &str = "reflow.condition";

impl Status {
    /// How the stage stands whose step this is.
    pub fn of(step: &Step) -> Self {
        use reflow_core::Status::*;
        match step.status() {
            Running => Self::Running,
            Done => Self::Succeeded,
            Skipped if step.attribute(CONDITION).is_some() => Self::Skipped,
            Skipped => Self::Pending,
            Paused => Self::Paused,
            Cancelled => Self::Cancelled,
            _ => Self::Failed,
        }
    }
}
