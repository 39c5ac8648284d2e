//! Finds a service's rate and concurrency from how its calls end. Times are in seconds.
//!
//! Only a success raises a bound, and only one that held the call back. Only a refusal or a run of
//! timeouts lowers one. Latency is never compared with a best case, which one lucky reply would
//! set, and which says nothing where it follows the length of the reply.

use super::bound::Bound;
use super::pacer::{Pacer, TIMER_SLACK};

const FIRST_CALLS_A_SECOND: f64 = 10.0;
const FIRST_CONCURRENCY: f64 = 8.0;

/// Up to this many at once, one more is a large step.
const FEW: f64 = 8.0;

/// What each success adds to a rate with no known edge, in calls a second.
const RATE_STEP: f64 = 2.6;
/// The same for concurrency, which so triples in each round trip.
const CONCURRENCY_STEP: f64 = 2.0;
const DEEPEST_CUT: f64 = 0.44;
const LONGEST_GAP: f64 = 60.0;

/// The pauses between single calls to a service that takes none.
const FIRST_HOLD: f64 = 0.28;
const LONGEST_HOLD: f64 = 10.0;
const HOLD_WHEN_DOWN: f64 = 0.1;

/// A service that has pushed back this long with no success is down. Quotas by the minute renew sooner.
const DOWN_AFTER: f64 = 90.0;

/// A bound on rate, in weight a second, and one on concurrency.
pub(super) struct Tuner {
    rate: Bound,
    concurrency: Bound,
    pacer: Pacer,
    running: usize,
    round: Round,
    /// Whether the next call has waited for the rate, and for room.
    is_paced: bool,
    is_crowded: bool,
    /// The end and the length of the pause for a service that takes no call.
    held_until: f64,
    hold: f64,
    mean_latency: f64,
    /// How long a refusal takes to come back.
    refusal_latency: f64,
    /// The level of the last refused call, and the highest level of recent rounds.
    refused_level: f64,
    usual_level: usize,
    /// How many refusals may yet be taken for noise.
    tolerance: f64,
    /// The share of recent calls that timed out, and how long the one took that last led to a cut.
    timeout_share: f64,
    timeout: f64,
    has_succeeded: bool,
    troubled_since: Option<f64>,
}

/// The calls that have started since the last cut. Earlier ones say nothing of the present bounds.
#[derive(Default)]
struct Round {
    number: u64,
    start: f64,
    last_call: f64,
    calls: f64,
    weight: f64,
    top_level: usize,
}

/// How things stood when a call started.
#[derive(Clone, Copy)]
pub(super) struct Call {
    round: u64,
    start: f64,
    weight: f64,
    weight_before: f64,
    /// How many ran, itself included.
    level: usize,
    is_first: bool,
    is_top_level: bool,
    was_paced: bool,
    was_crowded: bool,
}

impl Tuner {
    pub fn new() -> Self {
        Self {
            rate: Bound::new(FIRST_CALLS_A_SECOND),
            concurrency: Bound::new(FIRST_CONCURRENCY),
            pacer: Pacer::default(),
            running: 0,
            round: Round::default(),
            is_paced: false,
            is_crowded: false,
            held_until: 0.0,
            hold: 0.0,
            mean_latency: 0.0,
            refusal_latency: 0.0,
            refused_level: 0.0,
            usual_level: 0,
            tolerance: 0.0,
            timeout_share: 0.0,
            timeout: f64::INFINITY,
            has_succeeded: false,
            troubled_since: None,
        }
    }

    pub fn has_room(&mut self) -> bool {
        let has_room = (self.running as f64) < self.concurrency.value;
        self.is_crowded |= !has_room;
        has_room
    }

    /// When the next call may start, which other rules allow at `earliest`.
    pub fn due(&mut self, now: f64, earliest: f64) -> f64 {
        let due = self.pacer.due(self.rate.value);
        self.is_paced |= due >= earliest.max(now - TIMER_SLACK);
        let due = due.max(earliest).max(self.held_until);
        // One more beside a few is a leap in rate too. Spaced as usual, it tests concurrency alone.
        let (round, running) = (&self.round, self.running);
        let is_past_edge = self.concurrency.edge.is_some_and(|edge| edge <= FEW && running as f64 >= edge);
        if is_past_edge && running >= round.top_level && round.calls > 0.0 {
            let usual_gap = ((round.last_call - round.start) / round.calls).min(self.mean_latency);
            return due.max(round.last_call + 0.85 * usual_gap);
        }
        due
    }

    /// Starts a call. One that `takes_room` must [`leave`](Self::leave) it.
    pub fn start(&mut self, now: f64, weight: f64, takes_room: bool) -> Call {
        let round = &mut self.round;
        if round.number == 0 {
            self.rate.value = self.rate.value.max(FIRST_CALLS_A_SECOND * weight);
        }
        if round.calls == 0.0 {
            // If the service takes none, one refusal is enough to learn it.
            self.held_until = now + 1.5 * self.refusal_latency;
        }
        self.pacer.start(now, weight, self.rate.value);
        self.running += usize::from(takes_room);
        let call = Call {
            round: round.number,
            start: now,
            weight,
            weight_before: round.weight,
            level: self.running,
            is_first: round.calls == 0.0,
            is_top_level: self.running > round.top_level,
            was_paced: std::mem::take(&mut self.is_paced),
            was_crowded: std::mem::take(&mut self.is_crowded) || self.running as f64 >= self.concurrency.value,
        };
        (round.calls, round.weight) = (round.calls + 1.0, round.weight + weight);
        (round.last_call, round.top_level) = (now, round.top_level.max(self.running));
        call
    }

    pub fn leave(&mut self) {
        self.running -= 1;
    }

    /// Whether the service gets work done, or may be doing its first. Ask before the refused call leaves.
    pub fn is_progressing(&self, now: f64) -> bool {
        (self.has_succeeded || self.running > 1) && !self.is_down(now)
    }

    fn is_down(&self, now: f64) -> bool {
        self.troubled_since.is_some_and(|since| now - since > DOWN_AFTER)
    }

    pub fn succeeded(&mut self, now: f64, call: Call) {
        (self.has_succeeded, self.troubled_since) = (true, None);
        self.timeout_share *= 0.95;
        // A busy limit can afford to overlook one refusal in a hundred.
        if self.rate.value > 20.0 * call.weight {
            self.tolerance = (self.tolerance + 0.01).min(4.0);
        }
        self.mean_latency += (now - call.start - self.mean_latency) / 8.0;
        let is_current = call.round == self.round.number;
        let is_past_edge = self.concurrency.edge.is_some_and(|edge| edge <= FEW && call.level as f64 > edge);
        if is_current && is_past_edge && !self.concurrency.is_sure && self.timeout.is_infinite() {
            // The guess was wrong: those refusals were for the rate.
            self.concurrency.edge = None;
        }
        // Slow replies would otherwise stall its first growth after each cut of the rate.
        let counts = is_current || self.concurrency.edge.is_none();
        if counts && call.was_crowded && self.mean_latency < 0.8 * self.timeout {
            self.concurrency.grow(now, CONCURRENCY_STEP);
        }
        if !is_current {
            return;
        }
        self.hold = 0.0;
        // A rate far above what the running calls can carry would take many cuts to matter again.
        if call.was_paced && self.rate.value * self.mean_latency < 3.0 * call.level as f64 * call.weight {
            self.rate.grow(now, RATE_STEP * call.weight);
        }
    }

    /// A few calls time out at any load, so only a run of them counts.
    pub fn timed_out(&mut self, now: f64, call: Call) {
        self.troubled_since.get_or_insert(now);
        self.timeout_share += (1.0 - self.timeout_share) * 0.05;
        if call.round == self.round.number && self.timeout_share > 0.2 {
            self.timeout = now - call.start;
            self.concurrency.cut(now, ((call.level as f64).min(self.concurrency.value) / 2.0).max(1.0));
            self.next_round(now);
        }
    }

    pub fn refused(&mut self, now: f64, call: Call, carries_wait: bool) {
        self.troubled_since.get_or_insert(now);
        if call.round != self.round.number {
            return;
        }
        if !carries_wait && self.tolerance >= 1.0 {
            self.tolerance -= 1.0;
            if call.is_top_level {
                self.round.top_level = self.round.top_level.min(call.level - 1);
            }
            return;
        }
        self.refusal_latency = (now - call.start).min(1.0);
        if call.is_first {
            return self.hold_back(now, call);
        }
        self.hold = 0.0;
        if !self.blames_concurrency(call) {
            self.cut_rate(now, call);
            self.concurrency.edge = None;
        } else if self.concurrency.cut(now, (call.level - 1) as f64) {
            self.rate.edge = None;
        }
        self.usual_level = self.round.top_level.max(self.usual_level / 2);
        self.next_round(now);
    }

    /// A spent quota or an outage says nothing of capacity: keep the bounds, and try again later.
    fn hold_back(&mut self, now: f64, call: Call) {
        let longer = (self.hold * 2.8).max(call.weight / self.rate.value).clamp(FIRST_HOLD, LONGEST_HOLD);
        self.hold = if self.is_down(now) { HOLD_WHEN_DOWN } else { longer };
        self.held_until = now + self.hold;
        self.next_round(self.round.start);
    }

    /// A refusal does not name its reason. It is concurrency if the service has not just taken as
    /// many at once, and either that bound alone was at work or the last refusal came at this level too.
    fn blames_concurrency(&mut self, call: Call) -> bool {
        let level = call.level as f64;
        let is_repeat = (std::mem::replace(&mut self.refused_level, level) / level - 1.0).abs() < 0.1;
        let is_suspect = is_repeat || (call.was_crowded && !call.was_paced);
        is_suspect && call.is_top_level && call.level > 1 && call.level * 6 >= self.usual_level
    }

    /// Capacity lies between the round's mean rate and the present one: nearer the present one
    /// after a whole climb, during which capacity may have grown.
    fn cut_rate(&mut self, now: f64, call: Call) {
        let rate = self.rate.value;
        let mean = call.weight_before / (call.start - self.round.start).max(0.001);
        let trust_in_mean = if self.rate.climbed >= 1.0 && self.rate.edge.is_some() { 0.22 } else { 0.42 };
        let edge = rate * (mean / rate).powf(trust_in_mean).clamp(DEEPEST_CUT, 1.0);
        self.rate.cut(now, edge.max(call.weight.max(1.0) / LONGEST_GAP).min(rate.max(1.0 / LONGEST_GAP)));
    }

    fn next_round(&mut self, start: f64) {
        self.round = Round { number: self.round.number + 1, start, ..Round::default() };
    }
}
