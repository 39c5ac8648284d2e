//! Tokens across attempts: a saved answer keeps what it cost, and a budget can hear of that.

use std::any::Any;
use std::sync::Arc;

use super::OfRun;
use crate::executor::Open;
use crate::sync::lock;
use crate::{Context, Cost, Segment, Step, StepKind, Trace};

/// Steps with tokens that came from the journal, and the extensions in force where they did.
pub(super) struct Replayed {
    extensions: Vec<Arc<dyn Any + Send + Sync>>,
    steps: Vec<Step>,
}

impl Context {
    /// Hands over the steps with tokens that the run's journal has given back since the last call,
    /// each with every [extension](Self::extensions) of type `T` that was in force there. So a budget
    /// can count what earlier attempts spent.
    #[doc(hidden)]
    pub fn take_replayed<T: Any>(&self, mut count: impl FnMut(&T, &Step)) {
        let Some(run) = self.resource::<OfRun>() else { return };
        // Held to the end, so that no other branch finds the list empty and the count still short.
        let mut replayed = lock(&run.replayed);
        for Replayed { extensions, steps } in replayed.drain(..) {
            for extension in extensions.iter().filter_map(|extension| extension.downcast_ref()) {
                steps.iter().for_each(|step| count(extension, step));
            }
        }
    }

    pub(super) fn note_replayed(&self, trace: &Trace) {
        let steps = Vec::from_iter(trace.steps().filter(|step| step.cost() != Cost::default()).cloned());
        let Some(run) = self.resource::<OfRun>().filter(|_| !steps.is_empty()) else { return };
        let extensions = self.scope.controls.iter().flat_map(|controls| &controls.extensions);
        // With the journal's own, it would hold itself for ever.
        let extensions = extensions.filter(|extension| !extension.is::<OfRun>()).cloned().collect();
        lock(&run.replayed).push(Replayed { extensions, steps });
    }

    pub(super) fn own_cost(&self) -> Cost {
        self.trace.current().map_or_else(Cost::default, Step::cost)
    }

    /// Adds to what is `saved` a step with the tokens that the current one has used since `before`.
    pub(super) fn save_own_cost(&self, before: Cost, saved: &mut Self) {
        let cost = self.own_cost().since(before);
        let Some(own) = self.trace.current().filter(|_| cost != Cost::default()) else { return };
        let mut step = Open::step(saved, &Segment::new("saved".into(), 1), StepKind::Tool, false);
        step.cx.trace.detail().attributes = own.attributes().into();
        step.cx.cost(cost);
        _ = step.close(Ok(()));
    }
}
