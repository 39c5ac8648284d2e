//! A gate is a wait for an outbox signal.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use reflow_core::{
    Context, Error, ErrorKind, Fate, Journal, Name, Node, NodeExt, Question, Recalled, Result, RunOptions,
};
use reflow_workflow::Gate;

use super::Recorder;
use crate::history::{Event, expiry, signal};

/// How often a gate looks for its decision while other stages work.
const POLL: Duration = Duration::from_millis(200);

pub(super) struct Gatekeeper(pub Arc<Recorder>);

impl Node<Gate, ()> for Gatekeeper {
    async fn act(&self, gate: Gate, cx: &mut Context) -> Result<()> {
        let (signal, journal) = (signal(&gate), cx.journal().ok_or("a run must be an outbox job")?.clone());
        let patient = Arc::new(Patient { journal, gate: gate.clone(), recorder: self.0.clone() });
        let options = |_: &Context| RunOptions::new().journal(patient.clone());
        let heard = match gate.timeout {
            Some(timeout) => {
                cx.run(&signal.wait_at_most(timeout).with_options(options), ()).await.map(|((), decision)| decision)
            }
            None => cx.run(&signal.wait().with_options(options), ()).await.map(|((), decision)| Some(decision)),
        };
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

/// Puts off a gate's pause while other stages work, so that a decision takes effect at once.
struct Patient {
    journal: Arc<dyn Journal>,
    gate: Gate,
    recorder: Arc<Recorder>,
}

impl Journal for Patient {
    fn recall<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Result<Recalled>> {
        let is_paused = |heard: &Result<_>| heard.as_ref().is_err_and(|error| error.kind() == ErrorKind::Paused);
        Box::pin(async move {
            let mut heard = self.journal.recall(question).await;
            if is_paused(&heard) {
                self.recorder.record(Some(&self.gate.stage), Event::Waiting(self.gate.clone()));
                let resting = self.recorder.activity.rest();
                while is_paused(&heard) && resting.others_go_on(POLL).await {
                    heard = self.journal.recall(question).await;
                }
            }
            heard
        })
    }

    fn save<'a>(&'a self, question: &'a Question, answer: String) -> BoxFuture<'a, Result<()>> {
        self.journal.save(question, answer)
    }

    fn hear(&self, question: &Question, fate: Fate<'_>) {
        self.journal.hear(question, fate);
    }
}
