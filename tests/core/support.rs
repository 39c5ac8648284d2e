//! A scriptable node, and short ways to read what a run left.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::Stream;
use proptest::test_runner::{Config, RngSeed};
use reflow_core::prelude::*;
use reflow_core::{Hint, Item, Name, Trace};
use tokio::time::{Instant, sleep};

pub const ALWAYS: usize = usize::MAX;

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The cause with which a [`Probe`] fails, holding the number of the call.
#[derive(Debug, PartialEq)]
pub struct Broken(pub usize);

impl std::fmt::Display for Broken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "broken on call {}", self.0)
    }
}

impl std::error::Error for Broken {}

/// A node that adds one, does what it was told to, and records its calls. Clones share the record.
#[derive(Clone)]
pub struct Probe {
    name: Name,
    wait: Duration,
    hint: Option<Name>,
    tag: Option<(&'static str, &'static str)>,
    failures: usize,
    error: fn(Error) -> Error,
    refusals: usize,
    calls: Arc<Mutex<Vec<Call>>>,
    pub running: Gauge,
}

struct Call {
    at: Instant,
    hints: Vec<String>,
}

pub fn probe(name: impl Into<Name>) -> Probe {
    Probe {
        name: name.into(),
        wait: Duration::ZERO,
        hint: None,
        tag: None,
        failures: 0,
        error: |error| error,
        refusals: 0,
        calls: Arc::default(),
        running: Gauge::default(),
    }
}

impl Probe {
    pub fn waits(self, millis: u64) -> Self {
        Self { wait: ms(millis), ..self }
    }

    /// Leaves a hint, whose code is the node's name, as soon as it starts.
    pub fn hints(self) -> Self {
        Self { hint: Some(self.name.clone()), ..self }
    }

    pub fn tags(self, key: &'static str, value: &'static str) -> Self {
        Self { tag: Some((key, value)), ..self }
    }

    /// Fails this many calls with [`Broken`].
    pub fn fails(self, failures: usize) -> Self {
        Self { failures, ..self }
    }

    /// Fails this many calls with what `error` makes of [`Broken`].
    pub fn fails_with(self, failures: usize, error: fn(Error) -> Error) -> Self {
        Self { failures, error, ..self }
    }

    pub fn panics(self) -> Self {
        self.fails_with(ALWAYS, |_| panic!("boom"))
    }

    pub fn pauses(self) -> Self {
        self.fails_with(ALWAYS, |_| Error::paused("needs approval"))
    }

    /// Refuses this many calls, each with the hint `refused`.
    pub fn refuses(self, refusals: usize) -> Self {
        Self { refusals, ..self }
    }

    pub fn calls(&self) -> usize {
        self.calls.lock().unwrap().len()
    }

    /// When each call started, in milliseconds after `origin`.
    pub fn starts(&self, origin: Instant) -> Vec<u128> {
        self.calls.lock().unwrap().iter().map(|call| (call.at - origin).as_millis()).collect()
    }

    /// The codes of the hints that each call saw, joined by spaces.
    pub fn saw(&self) -> Vec<String> {
        self.calls.lock().unwrap().iter().map(|call| call.hints.join(" ")).collect()
    }
}

impl Node<u32, u32> for Probe {
    async fn act(&self, input: u32, cx: &mut Context) -> Result<u32> {
        let _running = self.running.enter();
        let hints = cx.hints().map(|hint| hint.code().into()).collect();
        self.calls.lock().unwrap().push(Call { at: Instant::now(), hints });
        let call = self.calls();
        if let Some(code) = &self.hint {
            cx.hint(code.clone(), "noted");
        }
        if let Some((key, value)) = self.tag {
            cx.set_tag(key, value);
        }
        if !self.wait.is_zero() {
            sleep(self.wait).await;
        }
        if call <= self.failures { Err((self.error)(Broken(call).into())) } else { Ok(input + 1) }
    }

    async fn settle(&self, outcome: Result<u32>, cx: &mut Context) -> Result<Settled<u32>> {
        let output = outcome?;
        if self.calls() > self.refusals {
            return Ok(Settled::Done(output));
        }
        cx.hint("refused", format!("call {}", self.calls()));
        Ok(Settled::Retry)
    }

    fn name(&self) -> Name {
        self.name.clone()
    }
}

/// Counts how many [`Token`]s are alive, and how many ever were at once.
#[derive(Clone, Debug, Default)]
pub struct Gauge(Arc<[AtomicUsize; 2]>);

#[derive(Debug)]
pub struct Token(Gauge);

impl Gauge {
    pub fn enter(&self) -> Token {
        self.0[1].fetch_max(self.0[0].fetch_add(1, SeqCst) + 1, SeqCst);
        Token(self.clone())
    }

    pub fn now(&self) -> usize {
        self.0[0].load(SeqCst)
    }

    pub fn peak(&self) -> usize {
        self.0[1].load(SeqCst)
    }
}

impl Clone for Token {
    fn clone(&self) -> Self {
        self.0.enter()
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.0.0[0].fetch_sub(1, SeqCst);
    }
}

/// What has become of a [`watched_source`].
#[derive(Debug)]
pub struct Source(Arc<AtomicUsize>);

impl Source {
    pub fn pulled(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub fn is_dropped(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

/// The numbers below `length`.
pub fn watched_source(length: u32) -> (impl Stream<Item = Item<u32>> + Send + Unpin, Source) {
    let pulled = Arc::<AtomicUsize>::default();
    let source = Source(pulled.clone());
    (from_iter((0..length).inspect(move |_| _ = pulled.fetch_add(1, SeqCst))), source)
}

/// A node that waits as many milliseconds as its input says, and returns it.
pub fn nap() -> impl Node<u32, u32> {
    async_node(|millis: u32| async move {
        sleep(ms(millis.into())).await;
        Ok(millis)
    })
    .named("nap")
}

/// On a paused clock, returns once every other task is waiting.
pub async fn until_idle() {
    sleep(ms(1)).await;
}

pub fn live_tasks() -> usize {
    tokio::runtime::Handle::current().metrics().num_alive_tasks()
}

/// On a paused clock, turns a hang into a failure at once.
pub async fn without_hanging<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(3600), work).await.expect("it hangs")
}

pub fn on_paused_clock<T>(work: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(without_hanging(work))
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(20), failure_persistence: None, ..Config::default() }
}

pub fn paths(trace: &Trace) -> Vec<String> {
    trace.paths().map(|(path, _)| path).collect()
}

/// Each step as `path status`.
pub fn outline(trace: &Trace) -> Vec<String> {
    trace.paths().map(|(path, step)| format!("{path} {}", step.status().as_str())).collect()
}

pub fn codes<'a>(hints: impl Iterator<Item = &'a Hint>) -> Vec<&'a str> {
    hints.map(Hint::code).collect()
}

pub fn values<T: Clone>(items: &[Envelope<T>]) -> Vec<T> {
    items.iter().map(|item| item.value.clone()).collect()
}

#[track_caller]
pub fn assert_says(subject: impl std::fmt::Display, words: &str) {
    let text = subject.to_string();
    assert!(text.contains(words), "expected {words:?} in:\n{text}");
}

/// A user's wrapper that only passes the call on.
pub struct Forward;

impl<I: Send, O: Send> Wrapper<I, O> for Forward {
    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        node.perform(input, cx).await
    }
}

/// Panics without printing, for tests that do so hundreds of times.
pub fn quiet_panic() -> ! {
    std::panic::resume_unwind(Box::new("boom"))
}
