//! Finding the steps whose effects repeat.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use reflow_core::{Context, Fingerprint, Observer, Status, Step, StepKind};
use reflow_outbox::idempotency_key;

use crate::lock;
use crate::trial::Probe;

/// The effects of one life of a job, and of the jobs that it starts.
pub(crate) struct Effects {
    probe: Option<Probe>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    world: Option<Fingerprint>,
    /// For the idempotency key of each step with an effect, the attempt in which it first had one.
    first: HashMap<String, usize>,
    attempts: usize,
    repeated: BTreeSet<String>,
}

impl Effects {
    pub fn new(probe: Option<Probe>) -> Arc<Self> {
        let world = probe.as_ref().and_then(|probe| probe());
        Arc::new(Self { probe, state: Mutex::new(State { world, ..State::default() }) })
    }

    /// The observer for another attempt.
    pub fn attempt(self: &Arc<Self>) -> impl Observer + use<> {
        let mut state = lock(&self.state);
        state.attempts += 1;
        Watcher { effects: self.clone(), attempt: state.attempts, step: None }
    }

    /// The paths of the steps that had an effect in two attempts.
    pub fn repeated(&self) -> BTreeSet<String> {
        lock(&self.state).repeated.clone()
    }
}

struct Watcher {
    effects: Arc<Effects>,
    attempt: usize,
    /// Its path and its idempotency key.
    step: Option<(String, String)>,
}

impl Watcher {
    fn note_effect(&self, state: &mut State) {
        if let Some((path, key)) = &self.step
            && *state.first.entry(key.clone()).or_insert(self.attempt) != self.attempt
        {
            state.repeated.insert(path.clone());
        }
    }

    /// What has changed since the last look is this step's doing, since it ran last.
    fn look(&self) {
        let Some(probe) = &self.effects.probe else { return };
        let mut state = lock(&self.effects.state);
        let world = probe();
        if std::mem::replace(&mut state.world, world) != state.world {
            self.note_effect(&mut state);
        }
    }
}

impl Observer for Watcher {
    fn start(&self, _: &Step, cx: &Context) -> Option<Arc<dyn Observer>> {
        self.look();
        let step = idempotency_key(cx).map(|key| (cx.path(), key));
        Some(Arc::new(Self { effects: self.effects.clone(), attempt: self.attempt, step }))
    }

    fn poll(&self, poll: &mut dyn FnMut()) {
        poll();
        self.look();
    }

    fn finish(&self, step: &Step, cx: &Context) {
        self.look();
        // Inside a durable step, a call that a crash cuts short is bound to repeat.
        let is_unsaved = cx.question().is_none() && step.attribute("checkpoint.reused").is_none();
        if step.kind() == StepKind::Tool && step.status() == Status::Done && is_unsaved {
            self.note_effect(&mut lock(&self.effects.state));
        }
    }
}
