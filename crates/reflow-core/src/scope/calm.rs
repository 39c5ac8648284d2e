//! How a step that starts can tell that nothing interrupts it, without asking tokio's clock.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::Controls;
use crate::Error;
use crate::clock::Clock;

/// Tokio's clock is read at least this often, so that the two clocks need not agree.
const LONGEST: Duration = Duration::from_millis(1);

thread_local! {
    /// The address of some controls, and the reading of the steps' clock until which they cannot
    /// interrupt. That holds within one poll only: between two, a paused clock may jump.
    static CALM: Cell<(usize, u64)> = const { Cell::new((0, 0)) };
}

impl Controls {
    /// [`interruption`](Self::interruption) for a step that has just started on `clock`, and is polled at once.
    #[inline(always)]
    pub fn interruption_at_start(self: &Arc<Self>, clock: &Clock) -> Option<Error> {
        let (address, until) = CALM.get();
        let is_calm = address == Arc::as_ptr(self).addr() && (until == u64::MAX || clock.last_reading() < until);
        if is_calm { None } else { self.look(clock) }
    }

    #[inline(never)]
    fn look(self: &Arc<Self>, clock: &Clock) -> Option<Error> {
        let left = self.time_left();
        if !self.cancels.is_empty() || left.is_some_and(|left| left.is_zero()) {
            return self.interruption();
        }
        let until = left.map_or(u64::MAX, |left| clock.last_reading() + left.min(2 * LONGEST).as_nanos() as u64 / 2);
        CALM.set((Arc::as_ptr(self).addr(), until));
        None
    }
}

#[inline(always)]
pub(super) fn end() {
    CALM.set((0, 0));
}
