//! The real-time clock that steps are timed with.

use std::num::NonZeroU64;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{SystemTime, UNIX_EPOCH};

/// Times the steps of one context, in Unix nanoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Clock {
    /// Turns a reading into Unix time. A run keeps one, so that its steps stay in line.
    offset: Option<NonZeroU64>,
    /// When the latest step started or ended, if it was timed.
    latest: Option<NonZeroU64>,
    pub is_off: bool,
}

impl Clock {
    /// The start of the next step. If it `follows` the latest at once, that saves a reading.
    #[inline(always)]
    pub fn start(&mut self, follows: bool) -> Option<NonZeroU64> {
        self.latest = if self.is_off { None } else { self.latest.filter(|_| follows).or_else(|| self.read()) };
        self.latest
    }

    /// The reading at which a step has just started or ended, or the present one if that is untimed.
    #[inline(always)]
    pub fn last_reading(&self) -> u64 {
        self.latest.zip(self.offset).map_or_else(now, |(time, offset)| time.get().wrapping_sub(offset.get()))
    }

    /// Ends a step's time, and returns how long that was. If an observer has `seen` it end, and
    /// nothing has ended since, that time stands.
    #[inline(always)]
    pub fn stop(&mut self, start: Option<NonZeroU64>, seen: u64) -> u64 {
        let Some(start) = start else {
            self.latest = None;
            return 0;
        };
        let since = |end: Option<NonZeroU64>| end.map_or(0, NonZeroU64::get).saturating_sub(start.get());
        if seen == 0 || seen != since(self.latest) {
            self.latest = self.read();
        }
        since(self.latest)
    }

    #[inline(always)]
    fn read(&mut self) -> Option<NonZeroU64> {
        let reading = now();
        if self.offset.is_none() {
            self.offset = NonZeroU64::new(unix_offset(reading));
        }
        NonZeroU64::new(reading.wrapping_add(self.offset.map_or(0, NonZeroU64::get)))
    }
}

/// Monotonic nanoseconds since the process first asked; never zero.
#[cfg(feature = "fast-clock")]
#[inline(always)]
pub(crate) fn now() -> u64 {
    static CLOCK: LazyLock<(quanta::Clock, u64)> = LazyLock::new(|| {
        let clock = quanta::Clock::new();
        let origin = clock.raw();
        (clock, origin)
    });
    let (clock, origin) = &*CLOCK;
    clock.delta_as_nanos(*origin, clock.raw()) + 1
}

/// Monotonic nanoseconds since the process first asked; never zero.
#[cfg(not(feature = "fast-clock"))]
pub(crate) fn now() -> u64 {
    static ORIGIN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    ORIGIN.elapsed().as_nanos() as u64 + 1
}

/// What to add to a reading to get Unix time. It is measured again each second, so that drift
/// and a suspended machine do not add up.
fn unix_offset(reading: u64) -> u64 {
    static OFFSET: AtomicU64 = AtomicU64::new(0);
    static STALE_AT: AtomicU64 = AtomicU64::new(0);
    let known = OFFSET.load(Relaxed);
    if known != 0 && reading < STALE_AT.load(Relaxed) {
        return known;
    }
    let unix = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let offset = (unix.as_nanos() as u64).wrapping_sub(now());
    OFFSET.store(offset, Relaxed);
    STALE_AT.store(reading + 1_000_000_000, Relaxed);
    offset
}
