//! Logs of release 0.1, whose steps name no role. The layout and the words here are that release's, and so are fixed.

use reflow_core::Step;
use reflow_workflow::Status;

use super::{Entry, Event, Role};

pub(super) fn upgrade(mut entry: Entry) -> Entry {
    if let Event::Started { step, role, .. } | Event::Finished { step, role, .. } = &mut entry.event {
        role.get_or_insert_with(|| role_of(step));
    }
    entry
}

fn role_of(step: &Step) -> Role {
    match (step.depth(), step.skip_reason()) {
        (1, _) => Role::Workflow,
        (2, Some(reason)) if reason.ends_with("` is false") => Role::Stage(Status::Skipped),
        (2, _) => Role::Stage(Status::of(step)),
        (3, _) if step.name() == "checkpoint" => Role::Work,
        _ => Role::Inner,
    }
}
