use std::fmt;
use std::num::NonZeroU32;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::select;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::sync::lock;
use crate::{Context, Error, Node, Result, RunOptions, Shape, Wrapper, wait};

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
#[derive(Clone, Default)]
#[must_use]
pub struct Limit {
    rate: Option<Arc<Rate>>,
    slots: Option<Arc<Semaphore>>,
    is_zero: bool,
    gate: Arc<Gate>,
}

type Rate = RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Duration>>;

#[derive(Default)]
struct Gate {
    /// Held by the call at the head of the queue, so that only one sleeps on a timer.
    turn: tokio::sync::Mutex<()>,
    paused_until: Mutex<Option<Instant>>,
}

/// One call's place among those that run at once. It lends it to one call inside it at a time.
struct Slot {
    of: Arc<Semaphore>,
    lent: Arc<Semaphore>,
    _permit: OwnedSemaphorePermit,
    _outer: Option<Arc<Slot>>,
}

impl Slot {
    /// The slot of the nearest call around the current step.
    fn around(slots: &Arc<Semaphore>, cx: &Context) -> Option<Arc<Self>> {
        let held = cx.scope.controls.as_ref()?.permits.iter().rev();
        held.filter_map(|permit| permit.upgrade()?.downcast::<Self>().ok()).find(|slot| Arc::ptr_eq(&slot.of, slots))
    }

    async fn take(slots: &Arc<Semaphore>, outer: Option<Arc<Self>>) -> Result<Arc<Self>> {
        let free = slots.clone().acquire_owned();
        let permit = match &outer {
            Some(outer) => select(pin!(outer.lent.clone().acquire_owned()), pin!(free)).await.factor_first().0,
            None => free.await,
        };
        Ok(Arc::new(Self { of: slots.clone(), lent: Arc::new(Semaphore::new(1)), _permit: permit?, _outer: outer }))
    }
}

struct TokioClock(Instant);

impl governor::clock::Clock for TokioClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

/// Timers round up to a millisecond; fast rates make up for it with bursts about this long.
const TIMER_SLACK: Duration = Duration::from_millis(4);

/// Keeps the limiter's arithmetic in range.
const LONGEST_GAP: Duration = Duration::from_secs(365 * 86_400);

impl Limit {
    /// A limit that so far only shares the waits that errors carry.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts `calls` in each `period`, evenly spaced. Above 500 a second, up to 4 ms worth start together.
    pub fn rate(mut self, calls: u32, period: Duration) -> Self {
        self.is_zero |= calls == 0;
        let gap = period.checked_div(calls).unwrap_or_default().min(LONGEST_GAP);
        self.rate = Quota::with_period(gap).map(|quota| {
            let burst = NonZeroU32::new((TIMER_SLACK.as_nanos() / gap.as_nanos()) as u32).unwrap_or(NonZeroU32::MIN);
            Arc::new(RateLimiter::direct_with_clock(quota.allow_burst(burst), TokioClock(Instant::now())))
        });
        self
    }

    /// Runs at most `calls` at once.
    pub fn concurrency(mut self, calls: usize) -> Self {
        self.is_zero |= calls == 0;
        self.slots = Some(Arc::new(Semaphore::new(calls.min(Semaphore::MAX_PERMITS))));
        self
    }

    async fn admit(&self, outer: Option<Arc<Slot>>) -> Result<Option<Arc<Slot>>> {
        if self.is_zero {
            return Err(Error::permanent("a limit of 0 calls lets nothing run"));
        }
        let slot = match &self.slots {
            Some(slots) => Some(Slot::take(slots, outer).await?),
            None => None,
        };
        let _turn = self.gate.turn.lock().await;
        loop {
            let pause = lock(&self.gate.paused_until).filter(|&until| until > Instant::now());
            if let Some(until) = pause {
                wait::until(until).await;
            } else if let Some(rate) = &self.rate
                && let Err(early) = rate.check()
            {
                wait::sleep(early.wait_time_from(rate.clock().0.elapsed())).await;
            } else {
                return Ok(slot);
            }
        }
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit").field("slots", &self.slots).finish_non_exhaustive()
    }
}

pub(crate) struct Limited(pub Limit);

impl<I: Send, O: Send> Wrapper<I, O> for Limited {
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let outer = self.0.slots.as_ref().and_then(|slots| Slot::around(slots, cx));
        let slot = self.0.admit(outer).await?;
        cx.restart_clock();
        let options = slot.iter().fold(RunOptions::new(), |options, slot| {
            options.control(|controls| controls.permits.push(Arc::downgrade(slot) as _))
        });
        let outcome = super::unnested(cx.perform_with(options, node, input)).await;
        if let Some(wait) = outcome.as_ref().err().and_then(Error::wait) {
            let mut paused_until = lock(&self.0.gate.paused_until);
            *paused_until = paused_until.max(Some(wait::after(wait)));
        }
        outcome
    }

    fn shape(&self, node: Shape) -> Shape {
        node.note("limited")
    }
}
