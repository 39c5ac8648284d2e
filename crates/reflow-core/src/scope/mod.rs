//! What is in force where a step runs, and how that reaches what starts inside it.

mod alarm;
mod ambient;
mod anchor;
mod audience;
mod calm;
mod controls;
mod options;
mod watch;

use std::sync::Arc;

pub(crate) use alarm::Alarm;
pub(crate) use ambient::{Around, Birthplace, Caller};
pub(crate) use anchor::{Anchor, Spread};
pub(crate) use controls::Controls;
#[cfg(feature = "tokio")]
pub(crate) use controls::Deadline;
pub use options::RunOptions;
pub(crate) use watch::{Watch, catching};

use crate::Error;

/// Empty in a run with no options, which then pays nothing for it.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub controls: Option<Arc<Controls>>,
    /// The current step, if the controls are [tracked](Controls::is_tracked).
    pub anchor: Option<Arc<Anchor>>,
}

impl Scope {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.controls.is_none()
    }

    pub fn is_tracked(&self) -> bool {
        self.controls.as_ref().is_some_and(|controls| controls.is_tracked)
    }

    #[inline]
    pub fn interruption(&self) -> Option<Error> {
        self.controls.as_ref()?.interruption()
    }

    /// Whether both have the same options, from the same step if any. A stream's observer is also an extension.
    #[cfg(feature = "tokio")]
    pub fn same_as(&self, other: &Self) -> bool {
        let step =
            |scope: &Self| scope.anchor.as_ref()?.lineage().find(|anchor| anchor.is_step).map(std::ptr::from_ref);
        match (&self.controls, &other.controls) {
            (Some(own), Some(others)) => own.same_as(others) && step(self) == step(other),
            (own, others) => own.is_none() && others.is_none(),
        }
    }

    /// Puts the controls of `inner` on top of its own.
    pub fn control(&mut self, inner: Option<Arc<Controls>>) {
        let Some(inner) = inner else { return };
        match &mut self.controls {
            Some(outer) if Arc::ptr_eq(outer, &inner) => {}
            Some(outer) if !inner.is_detached => Arc::make_mut(outer).add(&inner),
            outer => {
                let mut inner = inner;
                if outer.as_ref().is_some_and(|outer| outer.is_tracked) {
                    Arc::make_mut(&mut inner).is_tracked = true;
                }
                *outer = Some(inner);
            }
        }
    }

    /// The scope of a run or an item that has `inner`, and starts where this one is in force.
    #[inline]
    pub fn around(&self, inner: Self) -> Self {
        if self.is_empty() || inner.controls.as_ref().is_some_and(|controls| controls.is_detached) {
            return inner;
        }
        let anchor = match (&self.anchor, inner.anchor) {
            (Some(outer), Some(inner)) if !inner.is_in_a_step() => Some(outer.beside(None, inner.shared_observer())),
            (outer, inner) => inner.or_else(|| outer.clone()),
        };
        let mut scope = Self { controls: self.controls.clone(), anchor };
        scope.control(inner.controls);
        scope
    }
}
