//! A simulated service, and a batch that knows nothing of its capacity.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use reflow_core::prelude::*;
use tokio::time::{Instant, sleep};

use crate::support::{Gauge, ms};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cap {
    /// A token bucket that holds this many seconds' worth of calls, and at least one.
    Bucket(f64),
    /// A count that starts again every second.
    Window,
    Concurrency,
    /// A bucket of a second's worth of tokens. Calls take 10 to 190, and 100 on average.
    Tokens,
    /// It refuses nothing, and keeps callers waiting.
    Queue,
}

#[derive(Clone, Copy, Debug)]
pub struct Service {
    pub cap: Cap,
    /// Calls a second.
    pub capacity: f64,
    pub says_wait: bool,
    /// The mean, in seconds. A reply takes from a tenth of it to nearly twice.
    pub latency: f64,
    /// The share of the capacity that it has at each second.
    pub share: fn(f64) -> f64,
    /// The share of calls that it turns away at any load.
    pub noise: f64,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub calls: usize,
    pub refused: usize,
    pub lost: usize,
    /// When each item ended well, in seconds.
    pub done: Vec<f64>,
}

impl Tally {
    pub fn rate(&self, from: f64, to: f64) -> f64 {
        self.done.iter().filter(|at| (from..to).contains(at)).count() as f64 / (to - from)
    }
}

struct State {
    random: fastrand::Rng,
    used: f64,
    used_at: f64,
    running: Gauge,
    tally: Tally,
}

fn tokens(item: u32) -> u64 {
    10 + u64::from(item) * 7919 % 181
}

impl Service {
    pub fn new(cap: Cap, capacity: f64, says_wait: bool) -> Self {
        // Room for two at least, so that half of it is some.
        let latency = if cap == Cap::Concurrency { (2.0 / capacity).max(0.1) } else { 0.1 };
        Self { cap, capacity, says_wait, latency, share: |_| 1.0, noise: 0.0 }
    }

    /// How many seconds the call takes, unless it is refused.
    fn take(&self, state: &mut State, now: f64, item: u32) -> Option<f64> {
        let capacity = self.capacity * (self.share)(now);
        let latency = self.latency * (0.1 + 1.8 * state.random.f64());
        state.used = match self.cap {
            Cap::Window if now.floor() > state.used_at.floor() => 0.0,
            Cap::Window => state.used,
            _ => (state.used - (now - state.used_at) * capacity).max(0.0),
        };
        state.used_at = now;
        let cost = if self.cap == Cap::Tokens { tokens(item) as f64 / 100.0 } else { 1.0 };
        let has_room = match self.cap {
            Cap::Bucket(seconds) => state.used + cost <= (capacity * seconds).max(1.0) + 1e-9,
            Cap::Window | Cap::Tokens => state.used + cost <= capacity.max(2.0),
            Cap::Concurrency => (state.running.now() as f64) < (capacity * self.latency).round(),
            Cap::Queue => true,
        };
        let queued = if self.cap == Cap::Queue { state.used / capacity } else { 0.0 };
        (has_room && capacity > 0.0 && state.random.f64() >= self.noise).then(|| {
            state.used += cost;
            queued + latency
        })
    }

    /// Sends it `items`, for `seconds` at most.
    pub async fn batch(self, items: u32, seconds: f64) -> Tally {
        let (random, running, tally) = (fastrand::Rng::with_seed(7), Gauge::default(), Tally::default());
        let state = Arc::new(Mutex::new(State { random, used: 0.0, used_at: 0.0, running, tally }));
        let (shared, origin, limit) = (state.clone(), Instant::now(), Limit::adaptive());
        let call = async_node(move |item: u32| {
            let mut state = shared.lock().unwrap();
            let taken = self.take(&mut state, origin.elapsed().as_secs_f64(), item);
            let taken = taken.map(|latency| (latency, state.running.enter()));
            state.tally.calls += 1;
            state.tally.refused += usize::from(taken.is_none());
            async move {
                let Some((latency, _running)) = taken else {
                    sleep(ms(5)).await;
                    return Err(Error::http(429, self.says_wait.then_some("1"), "slow down"));
                };
                sleep(ms((latency * 1000.0).round() as u64)).await;
                Ok(())
            }
        });
        let weight = move |item| if self.cap == Cap::Tokens { tokens(item) } else { 1 };
        let call = call.timeout(Duration::from_secs_f64(20.0 * self.latency));
        let call =
            call.limited_by(move |&item, _| limit.weight(weight(item))).retry(Retry::attempts(3).without_jitter());
        let window = (self.capacity * self.latency * if self.cap == Cap::Queue { 200.0 } else { 3.0 }).max(64.0);
        let results = pool(call, from_iter(0..items), window as usize).unordered();
        let tallied = results.take_until(sleep(Duration::from_secs_f64(seconds))).for_each(async |item| {
            let tally = &mut state.lock().unwrap().tally;
            match item {
                Ok(_) => tally.done.push(origin.elapsed().as_secs_f64()),
                Err(_) => tally.lost += 1,
            }
        });
        tallied.await;
        std::mem::take(&mut state.lock().unwrap().tally)
    }
}
