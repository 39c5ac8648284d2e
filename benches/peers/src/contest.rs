//! Times entries in interleaved rounds, and checks every answer.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::LocalBoxFuture;
use tokio::runtime::{Builder, Runtime};

/// How long an entry runs in each round, how many rounds there are at most, and the time after
/// which a row starts no more of them once it has had three.
const SAMPLE: Duration = Duration::from_millis(10);
const ROUNDS: usize = 41;
const PATIENCE: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Reflow,
    Peer,
    /// Does less than the row asks. Shown for scale, in the second table only.
    Reference,
}

pub struct Entry {
    pub name: &'static str,
    pub role: Role,
    /// Runs the work so many times, and compares each answer with the one given.
    repeat: Box<dyn Fn(u32, u64) -> LocalBoxFuture<'static, ()>>,
}

impl Entry {
    pub fn peer(name: &'static str, once: impl AsyncFn() -> u64 + 'static) -> Self {
        let once = Rc::new(once);
        let repeat = move |times, answer| {
            let once = once.clone();
            Box::pin(async move {
                for _ in 0..times {
                    assert_eq!(once().await, answer, "{name} gave a wrong answer");
                }
            }) as _
        };
        Self { name, role: Role::Peer, repeat: Box::new(repeat) }
    }

    pub fn role(self, role: Role) -> Self {
        Self { role, ..self }
    }
}

pub struct Row {
    pub id: &'static str,
    pub title: &'static str,
    /// How many times as fast as the fastest peer Reflow is meant to be.
    pub target: Option<f64>,
    pub answer: u64,
    pub entries: Vec<Entry>,
    pub threads: usize,
    /// Figures are for one of these: a run, or an item.
    pub units: u64,
}

impl Row {
    /// The median of each entry, in nanoseconds.
    pub fn medians(&self) -> Vec<f64> {
        let (started, runtime) = (Instant::now(), self.runtime());
        let sized = |entry| (sample_size(|times| self.time(&runtime, entry, times)), Vec::new());
        let mut samples = Vec::from_iter(self.entries.iter().map(sized));
        for round in (0..ROUNDS).take_while(|&round| round < 3 || started.elapsed() < PATIENCE) {
            // Each goes first in its turn.
            for at in (0..samples.len()).map(|at| (at + round) % self.entries.len()) {
                let (times, nanos) = &mut samples[at];
                nanos.push(self.each(self.time(&runtime, &self.entries[at], *times), *times));
            }
        }
        let median = |(_, mut nanos): (_, Vec<f64>)| {
            nanos.sort_by(f64::total_cmp);
            nanos[nanos.len() / 2]
        };
        samples.into_iter().map(median).collect()
    }

    /// Runs one entry so many times and nothing else, for a profiler. Returns the mean.
    pub fn repeat(&self, entry: &Entry, times: u32) -> f64 {
        self.each(self.time(&self.runtime(), entry, times), times)
    }

    fn time(&self, runtime: &Runtime, entry: &Entry, times: u32) -> Duration {
        let start = Instant::now();
        runtime.block_on((entry.repeat)(times, self.answer));
        start.elapsed()
    }

    fn each(&self, all: Duration, times: u32) -> f64 {
        all.as_nanos() as f64 / f64::from(times) / self.units as f64
    }

    fn runtime(&self) -> Runtime {
        let mut builder = if self.threads == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
        builder.worker_threads(self.threads).enable_time().build().expect("a runtime")
    }
}

/// How many runs fill a sample. Finding out also warms the entry up.
fn sample_size(time: impl Fn(u32) -> Duration) -> u32 {
    let mut times = 1;
    while time(times) < SAMPLE / 2 || (times == 1 && time(1) < SAMPLE / 2) {
        times *= 2;
    }
    times
}
