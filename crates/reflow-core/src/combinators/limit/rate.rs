//! The rate that the user has set.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::pacer::Pacer;
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Rate {
    /// In weight a second. A key that has none follows its parent.
    own: Mutex<Option<f64>>,
    parent: Option<Arc<Rate>>,
    pub pacer: Mutex<Pacer>,
    /// Shared with all its keys.
    pub changed: Arc<Notify>,
}

impl Rate {
    pub fn for_key(self: &Arc<Self>) -> Self {
        Self { parent: Some(self.clone()), changed: self.changed.clone(), ..Self::default() }
    }

    pub fn set(&self, calls: u32, period: Duration) {
        *lock(&self.own) = Some(if calls == 0 { 0.0 } else { f64::from(calls) / period.as_secs_f64() });
        self.changed.notify_waiters();
    }

    pub fn get(&self) -> f64 {
        let own = *lock(&self.own);
        own.or_else(|| Some(self.parent.as_ref()?.get())).unwrap_or(f64::INFINITY)
    }

    /// Whether a new one would do the same.
    pub fn is_at_rest(&self, now: f64) -> bool {
        let rate = self.get();
        lock(&self.own).is_none() && (rate == 0.0 || lock(&self.pacer).due(rate) <= now)
    }
}
