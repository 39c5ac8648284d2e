//! What keeps an output out of a cache: it may depend on something that the key does not hold.

use std::any::{Any, type_name};
use std::sync::{Arc, OnceLock};

use crate::Context;

/// The extension that marks what runs inside a miss.
#[derive(Clone)]
pub(super) struct Miss {
    pub key: u128,
    /// The first thing of the run's own that the node used.
    pub used: Arc<OnceLock<&'static str>>,
}

impl Context {
    /// The step uses `what`, which belongs to this run, so no cache around it may keep its output.
    pub(crate) fn keep_from_caches(&self, what: &'static str) {
        self.resources().for_each(|miss: &Miss| _ = miss.used.set(what));
    }

    /// As that, for the caches that are nearer than the nearest `T`. Finding none counts too: another run may have one.
    pub(crate) fn note_extension<T: Any>(&self) {
        let all = self.scope.controls.iter().flat_map(|controls| &controls.extensions);
        let nearer = all.rev().take_while(|value| !value.is::<T>());
        nearer.filter_map(|value| value.downcast_ref()).for_each(|miss: &Miss| _ = miss.used.set(type_name::<T>()));
    }
}
