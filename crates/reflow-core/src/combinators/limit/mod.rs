//! Rate and concurrency limits that nodes share.

mod bound;
mod gate;
mod keys;
mod pacer;
mod rate;
mod slot;
mod tuner;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;

use self::gate::Gate;
use self::keys::Keys;
use self::rate::Rate;
use self::slot::Slot;
use crate::sync::lock;
use crate::{Context, Error, Node, Result, RunOptions, Shape, Wrapper};

/// A bound on how often, and how many at once, the nodes that share it may run.
///
/// Hand a clone to [`limited`](crate::NodeExt::limited) for each node that calls the same
/// service. Calls take turns in the order in which they came. When one fails with a
/// [wait](Error::retry_after), no other starts until that has passed. A limit of zero fails every
/// call and says so. A call inside another under the same limit may use that one's place, so
/// none waits for itself.
///
/// ```
/// # use reflow_core::prelude::*;
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let api = reflow_core::Limit::new().rate(100, Duration::from_secs(1)).concurrency(8);
/// let search = node(|query: &str| query.len()).limited(api.clone());
/// let fetch = node(|id: usize| format!("page {id}")).limited(api);
/// assert_eq!(run(&search.then(with_retry(fetch, 3)), "rust").await?.value, "page 4");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Limit {
    rate: Arc<Rate>,
    /// With their number.
    slots: Option<(Arc<Semaphore>, usize)>,
    gate: Arc<Gate>,
    keys: Arc<Mutex<Keys>>,
    weight: u64,
}

impl Limit {
    /// A limit that so far only shares the waits that errors carry.
    pub fn new() -> Self {
        Self::with_gate(Gate::new(false))
    }

    /// A limit that finds the service's rate and concurrency, and follows them up and down.
    ///
    /// It learns from successes, [overload](Error::overloaded) errors, errors that carry a
    /// [wait](Error::retry_after), and [timeouts](crate::NodeExt::timeout) inside it. While the
    /// service makes progress, a call that it turns away uses up no attempt of the
    /// [retry](crate::with_retry) around. A [`rate`](Self::rate) or a
    /// [`concurrency`](Self::concurrency) is a ceiling for it.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let call = context_node(|n: u32, cx| match (n, cx.attempt()) {
    ///     (2, 1) => Err(Error::overloaded("too many requests")),
    ///     _ => Ok(n),
    /// });
    /// let calls = map(call.limited(Limit::adaptive()).retry(1), 64);
    /// assert_eq!(run(&calls, vec![1, 2, 3]).await?.value, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    pub fn adaptive() -> Self {
        Self::with_gate(Gate::new(true))
    }

    /// Starts `calls` in each `period`, evenly spaced; or calls of that much [`weight`](Self::weight).
    /// Above 100 a second, a call may start up to 4 ms early.
    pub fn rate(self, calls: u32, period: Duration) -> Self {
        let limit = Self { rate: Arc::default(), keys: Arc::default(), ..self };
        limit.set_rate(calls, period);
        limit
    }

    /// Runs at most `calls` at once.
    pub fn concurrency(self, calls: usize) -> Self {
        let slots = Arc::new(Semaphore::new(calls.min(Semaphore::MAX_PERMITS)));
        Self { slots: Some((slots, calls)), keys: Arc::default(), ..self }
    }

    /// Changes the [`rate`](Self::rate) of this limit and its clones, also for calls that are
    /// waiting, and that of each of its [keys](Self::for_key) that was not given its own.
    pub fn set_rate(&self, calls: u32, period: Duration) {
        self.rate.set(calls, period);
    }

    /// The limit of one key, such as a tenant or a host: it has the same settings, and its own
    /// counts, waits and findings. See [`limited_by`](crate::NodeExt::limited_by).
    ///
    /// Memory depends on the keys in use. Of those that have no call, wait or rate of their own, all but
    /// the latest few thousand are forgotten.
    pub fn for_key(&self, key: impl fmt::Display) -> Self {
        let new = || {
            let limit =
                Self { rate: Arc::new(self.rate.for_key()), ..Self::with_gate(Gate::new(self.gate.is_adaptive())) };
            self.slots.iter().fold(limit, |limit, &(_, calls)| limit.concurrency(calls))
        };
        let key = key.to_string();
        Self { weight: self.weight, ..lock(&self.keys).get(key, new) }
    }

    /// The same limit, for calls that each count `weight` times towards its rate: their tokens,
    /// say. The next call waits that much longer. See [`limited_by`](crate::NodeExt::limited_by).
    pub fn weight(&self, weight: u64) -> Self {
        Self { weight, ..self.clone() }
    }

    fn with_gate(gate: Gate) -> Self {
        Self { rate: Arc::default(), slots: None, gate: Arc::new(gate), keys: Arc::default(), weight: 1 }
    }

    /// Whether nothing else holds it, and a new one would break no promise of its.
    fn is_at_rest(&self) -> bool {
        Arc::strong_count(&self.gate) == 1
            && self.slots.iter().all(|(slots, _)| Arc::strong_count(slots) == 1)
            && !self.gate.is_paused()
            && self.rate.is_at_rest(self.gate.now())
            && lock(&self.keys).are_at_rest()
    }

    async fn perform<I: Send, O: Send>(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let slot = match &self.slots {
            Some((_, 0)) => return Err(zero()),
            Some((slots, _)) => {
                let free = async { Ok((slots.clone().acquire_owned().await?, ())) };
                Some(Slot::take(slots.clone(), Slot::around(slots, cx), free).await?.0)
            }
            None => None,
        };
        let outer = Slot::around(&self.gate, cx);
        let (room, call) = self.gate.admit(&self.rate, self.weight as f64, outer).await?.unzip();
        cx.restart_clock();
        let options = slot.iter().chain(&room).fold(RunOptions::new(), |options, slot| {
            options.control(|controls| controls.permits.push(Arc::downgrade(slot) as _))
        });
        self.gate.report(call, cx.perform_with(options, node, input).await)
    }
}

impl Default for Limit {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut limit = f.debug_struct("Limit");
        limit.field("adaptive", &self.gate.is_adaptive()).field("per_second", &self.rate.get());
        limit.field("concurrency", &self.slots.as_ref().map(|(_, calls)| calls)).finish_non_exhaustive()
    }
}

fn zero() -> Error {
    Error::permanent("a limit of 0 calls lets nothing run")
}

/// Holds what chooses each call's limit.
pub(crate) struct Limited<F>(pub F);

impl<I: Send, O: Send, F: Fn(&I, &Context) -> Limit + Send + Sync> Wrapper<I, O> for Limited<F> {
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let limit = (self.0)(&input, cx);
        super::unnested(limit.perform(node, input, cx)).await
    }

    fn shape(&self, node: Shape) -> Shape {
        node.note("limited")
    }
}
