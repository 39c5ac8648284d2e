//! Whether items are worth several threads. To hand a quick item to another thread costs more than
//! to run it. So a pool of them turns narrow: no worker is woken, and the consumer polls one itself.
//!
//! But the consumer may not come back, and the next item may block it. So a pool is narrow only while
//! a lookout, on a thread of its own, sees quick items flow. A timer would not do: the blocked thread
//! may be the one that drives it.

use std::time::Duration;

use super::SLICE_NANOS;
use super::host::SAMPLE;

/// Items that take less than this on average, waits included, are quick.
const QUICK_NANOS: u64 = 1_000;
/// How often the lookout looks.
pub(super) const TICK: Duration = Duration::from_millis(1);
/// A watch of fewer ticks was a mistake, so the next sample is twice as long.
const LASTING_TICKS: u32 = 10;
const MOST_DOUBLINGS: u32 = 8;

#[derive(Default)]
pub(super) struct Pace {
    /// Never while the consumer waits.
    pub is_narrow: bool,
    /// The worker that the consumer is polling, and the number of the item at which it stops.
    pub helped: Option<(usize, u64)>,
    /// When the consumer last let other tasks run.
    yielded_at: u64,
    /// How often the lookout has looked, if there is one.
    ticks: Option<u32>,
    doublings: u32,
    /// The items of this sample or tick, and how long they took.
    items: u64,
    nanos: u64,
}

impl Pace {
    /// Whether a worker may read the item of this number.
    #[inline(always)]
    pub fn allows(&self, worker: usize, item: u64) -> bool {
        match self.helped {
            Some((helped, until)) if helped == worker => self.is_narrow && item < until,
            _ => !self.is_narrow,
        }
    }

    /// For a consumer that is back for more.
    pub fn narrow_if_watched(&mut self) {
        self.is_narrow = self.ticks.is_some_and(|ticks| ticks > 0);
    }

    /// Whether the consumer has had its thread for a whole slice.
    pub fn must_yield(&mut self, now: u64) -> bool {
        let must = now > self.yielded_at + SLICE_NANOS;
        self.yielded_at = if must { now } else { self.yielded_at };
        must
    }

    /// Counts items that took so long.
    #[inline]
    pub fn count(&mut self, items: u64, nanos: u64) {
        (self.items, self.nanos) = (self.items + items, self.nanos + nanos);
    }

    /// True once a whole sample has been quick. The caller must then post a lookout.
    #[inline]
    pub fn needs_lookout(&mut self) -> bool {
        if self.ticks.is_some() {
            return false;
        }
        let sample = SAMPLE << self.doublings;
        if self.nanos > sample * QUICK_NANOS {
            (self.items, self.nanos) = (0, 0);
        }
        self.ticks = (self.items >= sample).then_some(0);
        self.ticks.is_some()
    }

    /// One look of the lookout's. False if it is to leave: items were slow, or few.
    pub fn look(&mut self) -> bool {
        let (items, nanos) = (std::mem::take(&mut self.items), std::mem::take(&mut self.nanos));
        let ticks = self.ticks.take().unwrap_or(0);
        if items >= SAMPLE && nanos <= items * QUICK_NANOS {
            self.ticks = Some(ticks.saturating_add(1));
        } else {
            self.is_narrow = false;
            self.doublings = if ticks < LASTING_TICKS { MOST_DOUBLINGS.min(self.doublings + 1) } else { 0 };
        }
        self.ticks.is_some()
    }
}
