//! A gate is a wait for an outbox signal.

use std::sync::Arc;

use reflow_core::{Context, Error, ErrorKind, Name, Node, Result};
use reflow_workflow::Gate;

use super::Recorder;
use crate::history::{Event, expiry, signal};

pub(super) struct Gatekeeper(pub Arc<Recorder>);

impl Node<Gate, ()> for Gatekeeper {
    async fn act(&self, gate: Gate, cx: &mut Context) -> Result<()> {
        let signal = signal(&gate);
        let heard = match gate.timeout {
            Some(timeout) => cx.run(&signal.wait_at_most(timeout), ()).await.map(|((), decision)| decision),
            None => cx.run(&signal.wait(), ()).await.map(|((), decision)| Some(decision)),
        };
        if heard.as_ref().is_err_and(|error| error.kind() == ErrorKind::Paused) {
            self.0.record(Some(&gate.stage), Event::Waiting(gate.clone()));
        }
        let Some(decision) = heard? else {
            self.0.record(Some(&gate.stage), Event::Expired(gate.id.clone()));
            return Err(Error::permanent(expiry(&gate.id)));
        };
        let outcome = if decision.approved { Ok(()) } else { Err(Error::permanent(decision.describe(&gate.id))) };
        self.0.record(Some(&gate.stage), Event::Decided { gate: gate.id, decision });
        outcome
    }

    fn name(&self) -> Name {
        "gate".into()
    }
}
