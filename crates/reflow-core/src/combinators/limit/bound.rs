//! One number that an adaptive limit searches for: its rate, or its concurrency.

/// The share of the edge at which a climb starts.
const BACK_OFF: f64 = 0.93;

/// A climb back to a known edge takes this many calls and this many seconds, at least. Each ends in
/// a refusal, so the first bounds the share of refused calls, and the second the time lost to waits.
const CLIMB_CALLS: f64 = 140.0;
const CLIMB_SECONDS: f64 = 16.0;

/// How many times quicker the climb is to an edge that is only a guess.
const HASTE: f64 = 5.0;

/// At a crawl, a climb to a guess ends after this many calls, so that a collapse does not last.
const FEWEST_CALLS: f64 = 5.0;

/// Two edges within this factor are the same one.
const SAME_EDGE: f64 = 2.4;

/// It grows quickly until the service pushes back. From then on it steps back from that edge,
/// climbs to it slowly, and past it ever faster, in case the edge has moved.
pub(super) struct Bound {
    pub value: f64,
    pub edge: Option<f64>,
    /// 0 after a cut, and 1 back at the edge.
    pub climbed: f64,
    /// The time up to which the climb has been credited, and that of its last step.
    climbed_at: f64,
    grown_at: f64,
    successes: f64,
    /// The edge that later ones are compared with, so that many small cuts count as a large one.
    landmark: f64,
    /// Whether the edge has been met twice, and is no mere guess.
    pub is_sure: bool,
}

impl Bound {
    pub fn new(value: f64) -> Self {
        Self {
            value,
            edge: None,
            climbed: 0.0,
            climbed_at: 0.0,
            grown_at: 0.0,
            successes: 0.0,
            landmark: 0.0,
            is_sure: false,
        }
    }

    /// Grows by `most` at most, for one success of a call that this bound held back.
    pub fn grow(&mut self, now: f64, most: f64) {
        let Some(edge) = self.edge else {
            self.value += most;
            return;
        };
        let by_time = (now - self.climbed_at) / CLIMB_SECONDS;
        let mut step = by_time.min(1.0 / CLIMB_CALLS);
        // Unused time is kept a little while, since replies come in bunches.
        self.climbed_at = (self.climbed_at + step * CLIMB_SECONDS).max(now - CLIMB_SECONDS / 10.0);
        if !self.is_sure {
            step = (step * HASTE).max((2.0 * (now - self.grown_at) / CLIMB_SECONDS).min(1.0 / FEWEST_CALLS));
        }
        let climbed = self.climbed + step;
        let aim = edge * (BACK_OFF + (1.0 - BACK_OFF) * climbed) * (climbed - 1.0).max(0.0).powi(2).exp();
        if aim <= self.value + most {
            self.climbed = climbed;
        }
        self.value = aim.clamp(self.value, self.value + most);
        (self.grown_at, self.successes) = (now, self.successes + 1.0);
    }

    /// Steps back from `edge`, and tells whether it was met before.
    pub fn cut(&mut self, now: f64, edge: f64) -> bool {
        let is_same = self.edge.is_some() && (1.0 / SAME_EDGE..SAME_EDGE).contains(&(edge / self.landmark));
        let has_held = self.climbed >= 0.1 && self.successes >= FEWEST_CALLS;
        if has_held || !is_same {
            (self.landmark, self.is_sure) = (edge, is_same);
        }
        (self.value, self.edge) = (edge * BACK_OFF, Some(edge));
        (self.climbed, self.climbed_at, self.grown_at, self.successes) = (0.0, now, now, 0.0);
        is_same
    }
}
