//! The record of what ran.

mod cost;
mod display;
mod few;
mod parts;
mod recording;
mod step;
mod values;

use std::sync::Arc;

pub use cost::Cost;
pub(crate) use few::Few;
pub(crate) use parts::Frozen;
pub(crate) use step::{Detail, Index};
pub use step::{Status, Step, StepKind};
pub use values::{Attribute, Usage};

/// The tree of steps that a value has been through.
///
/// [`steps`](Self::steps) lists it depth first, each step before those inside it. It prints as
/// a tree (`{:#}` adds the attributes of steps that have more than three), and with the `serde` feature has a versioned serial form. It holds names, times,
/// errors, hints and attributes, and never a node's input or output.
///
/// ```text
/// support                1.2ms
/// ├─ triage              14µs
/// └─ draft               1.1ms
///    ├─ model (tool)     0.5ms  failed: overloaded
///    └─ model (tool)     0.6ms  attempt 2, 412 tokens
/// ```
#[derive(Clone)]
pub struct Trace {
    /// The steps that come before these, shared with other branches or items.
    earlier: Option<Arc<Frozen>>,
    steps: Vec<Step>,
    omitted: Option<Box<Omitted>>,
    /// What a branch records while it has no step of its own, until the join.
    loose: Option<Box<Step>>,
    /// The innermost of `steps` that is running.
    current: Option<Index>,
    /// How many steps are running around the next one. A `u16` here stalls the processor at every step.
    depth: u32,
    /// How many `steps` may stay.
    room: u32,
}

impl Default for Trace {
    #[inline]
    fn default() -> Self {
        let room = Self::MAX_STEPS as u32;
        Self { earlier: None, steps: Vec::new(), omitted: None, loose: None, current: None, depth: 0, room }
    }
}

#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Omitted {
    steps: u64,
    #[cfg_attr(feature = "serde", serde(rename = "usage"))]
    cost: Cost,
}

impl Trace {
    /// How many steps a run keeps. Later ones are only [counted](Self::omitted), and their tokens
    /// still add up.
    pub const MAX_STEPS: usize = 250_000;

    /// How deep a trace may be. Only [replays](crate::Context::replay) nest past
    /// [`MAX_DEPTH`](crate::MAX_DEPTH); steps past this are counted, and a stored trace is refused.
    pub(crate) const MAX_DEPTH: usize = 1024;

    /// The steps, depth first. Branches come in the order in which they were declared.
    pub fn steps(&self) -> impl DoubleEndedIterator<Item = &Step> + Clone {
        let parts: Vec<_> = self.parts().collect();
        parts.into_iter().rev().flat_map(|part| &part.steps)
    }

    /// The steps with their [paths](crate::Context::path), depth first.
    pub fn paths(&self) -> impl Iterator<Item = (String, &Step)> {
        let (mut path, mut ends) = (String::new(), Vec::new());
        self.steps().map(move |step| {
            ends.truncate(step.depth());
            path.truncate(ends.last().copied().unwrap_or(0));
            step.extend_path(&mut path);
            ends.push(path.len());
            (path.clone(), step)
        })
    }

    /// The step at this path; of several attempts, the last.
    pub fn find(&self, path: &str) -> Option<&Step> {
        self.paths().filter(|(found, _)| found == path).last().map(|(_, step)| step)
    }

    /// How many steps it holds.
    pub fn len(&self) -> usize {
        self.parts().map(|part| part.steps.len()).sum()
    }

    /// Whether nothing has run.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many steps ran past [`MAX_STEPS`](Self::MAX_STEPS) and were left out.
    pub fn omitted(&self) -> u64 {
        self.all_omitted().steps
    }

    /// The tokens of all steps, failed and refused attempts included.
    pub fn usage(&self) -> Usage {
        self.cost().usage()
    }

    /// The same tokens by kind, and their price.
    pub fn cost(&self) -> Cost {
        self.steps().map(Step::cost).sum::<Cost>() + self.all_omitted().cost
    }

    pub(crate) fn all_omitted(&self) -> Omitted {
        let mut all = Omitted::default();
        self.parts().filter_map(|part| part.omitted.as_deref()).for_each(|omitted| all.add(*omitted));
        all
    }

    #[cfg(feature = "serde")]
    pub(crate) fn stored(steps: Vec<Step>, omitted: Option<Omitted>) -> Self {
        Self { steps, omitted: omitted.map(Box::new), ..Self::default() }
    }

    #[cold]
    fn omit(&mut self, from: usize, is_omitted: impl Fn(&Step) -> bool) {
        for step in self.steps.extract_if(from.., |step| is_omitted(step)) {
            self.omitted.get_or_insert_default().add(Omitted { steps: 1, cost: step.cost() });
        }
    }

    /// Keeps one of `shares` equal parts of each step's cost. The parts add up to the whole.
    #[cfg(feature = "tokio")]
    pub(crate) fn keep_share(&mut self, share: u64, shares: u64) {
        let recorded = self.steps.iter_mut().filter_map(|step| Some(&mut step.detail.get_mut()?.cost));
        for cost in recorded.chain(self.omitted.as_mut().map(|omitted| &mut omitted.cost)) {
            *cost = cost.share(share, shares);
        }
    }
}

impl Omitted {
    fn add(&mut self, more: Self) {
        self.steps = self.steps.saturating_add(more.steps);
        self.cost += more.cost;
    }
}
