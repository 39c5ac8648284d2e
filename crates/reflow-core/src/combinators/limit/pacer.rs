//! Even spacing. Times are seconds since the limit was made.

/// Timers round up to a millisecond; fast rates make up for it by starting calls this early.
pub(super) const TIMER_SLACK: f64 = 0.004;

/// Longer gaps than this lose little to the rounding.
const SHORT_GAP: f64 = 0.01;

/// Keeps the last start and not the next, so that a new rate also holds for the gap under way.
#[derive(Default)]
pub(super) struct Pacer {
    last_start: f64,
    last_weight: Option<f64>,
}

impl Pacer {
    /// When the next call may start, at `rate` units of weight a second.
    pub fn due(&self, rate: f64) -> f64 {
        self.last_weight.map_or(f64::MIN, |weight| self.last_start + weight / rate)
    }

    pub fn start(&mut self, now: f64, weight: f64, rate: f64) {
        let slack = if weight / rate < SHORT_GAP { TIMER_SLACK } else { 0.0 };
        (self.last_start, self.last_weight) = (self.due(rate).max(now - slack).min(now), Some(weight));
    }
}
