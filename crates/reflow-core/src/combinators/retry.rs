use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use crate::executor::Counts;
use crate::executor::Tries;
use crate::{Context, Error, Node, NodeExt, Result, Shape, Wrapper, wait};

/// Makes up to a number of attempts at a node, or as many as a [`Retry`] policy allows.
///
/// It retries a [refused](crate::Settled::Retry) output at once, and after a backoff any error that is
/// neither permanent nor an interruption, also one that settle answered with `Retry`. Each attempt gets a copy of the original input, the
/// original tags, and the hints left by the steps that refused or failed. Every attempt is in the
/// trace, and giving up reports the last cause. Nested retries multiply.
///
/// An attempt that an adaptive `Limit` inside saw turned away for [overload](Error::overloaded) is
/// not counted, while the service makes progress, up to 50 times.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let draft = node(|text: String| text)
///     .with_resolve(|text, cx| {
///         text.extend(cx.hints_with("draft.missing").map(|hint| hint.message()));
///         Ok(())
///     })
///     .with_settle(|text, cx| match text? {
///         text if text.ends_with('.') => Ok(Settled::Done(text)),
///         _ => {
///             cx.hint("draft.missing", ".");
///             Ok(Settled::Retry)
///         }
///     });
/// assert_eq!(run(&with_retry(draft, 3), "Done".to_string()).await?.value, "Done.");
/// # Ok(()) }
/// ```
pub fn with_retry<I: Clone + Send, O: Send>(node: impl Node<I, O>, policy: impl Into<Retry>) -> impl Node<I, O> {
    node.wrap(WithRetry(policy.into()))
}

/// How often [`with_retry`] tries, and how long it waits in between. A number converts into one.
///
/// ```
/// # use std::time::Duration;
/// let policy = reflow_core::Retry::attempts(5)
///     .backoff(Duration::from_millis(250), Duration::from_secs(10))
///     .permanent_if(|error| error.downcast_ref::<std::num::ParseIntError>().is_some());
/// ```
#[derive(Clone)]
#[must_use]
pub struct Retry {
    attempts: u32,
    first: Duration,
    longest: Duration,
    factor: f64,
    jitter: bool,
    permanent_if: Option<Arc<Predicate>>,
}

type Predicate = dyn Fn(&Error) -> bool + Send + Sync;

impl Retry {
    /// At most this many attempts, the first included. With zero, every run fails and says so.
    pub fn attempts(attempts: u32) -> Self {
        let (first, longest) = (Duration::from_millis(100), Duration::from_secs(30));
        Self { attempts, first, longest, factor: 2.0, jitter: true, permanent_if: None }
    }

    /// Waits `first` after the first error, and longer after each next, up to `longest`.
    /// The default is 100 ms up to 30 s. A longer [wait](Error::retry_after) on the error wins.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first, longest, ..self }
    }

    /// How many times longer each wait is than the one before. The default is 2; less than 1 counts as 1.
    pub fn factor(self, factor: f64) -> Self {
        Self { factor: factor.max(1.0), ..self }
    }

    /// Waits exactly the backoff. By default each wait is a random 50 to 100% of it, so that
    /// callers that failed together do not return together.
    pub fn without_jitter(self) -> Self {
        Self { jitter: false, ..self }
    }

    /// Also treats these errors as [permanent](Error::permanent).
    pub fn permanent_if(self, is_permanent: impl Fn(&Error) -> bool + Send + Sync + 'static) -> Self {
        Self { permanent_if: Some(Arc::new(is_permanent)), ..self }
    }

    /// How long to wait after `error`, which is the `nth` (from 1) that was not a refused output.
    pub fn wait(&self, error: &Error, nth: u32) -> Duration {
        let mut backoff = Duration::ZERO;
        if error.0.backs_off && !self.first.is_zero() {
            let seconds = self.first.as_secs_f64() * self.factor.powf(nth.saturating_sub(1).into());
            backoff = Duration::try_from_secs_f64(seconds).map_or(self.longest, |grown| grown.min(self.longest));
        }
        if self.jitter && !backoff.is_zero() {
            backoff -= backoff / 2048 * (RandomState::new().hash_one(nth) % 1024) as u32;
        }
        backoff.max(error.wait().unwrap_or_default())
    }
}

impl From<u32> for Retry {
    fn from(attempts: u32) -> Self {
        Self::attempts(attempts)
    }
}

impl fmt::Debug for Retry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut policy = f.debug_struct("Retry");
        policy.field("attempts", &self.attempts).field("backoff", &(self.first..=self.longest)).finish_non_exhaustive()
    }
}

/// Ends an item that a service turns away for ever, while it takes all others.
const MOST_FREE_ATTEMPTS: u32 = 50;

struct WithRetry(Retry);

impl<I: Clone + Send, O: Send> Wrapper<I, O> for WithRetry {
    const NEEDS_OWN_STEP: bool = true;
    const STARTS_STEP: bool = false;

    #[inline]
    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        if self.0.attempts == 0 {
            return Err(Error::permanent("a retry needs at least one attempt, and was given 0"));
        }
        let mut attempts = Attempts::new(&self.0, cx);
        loop {
            // Even the last attempt gets a copy, since it may turn out not to count.
            let copy = input.clone();
            let error = match node.perform(copy, attempts.begin()).await {
                Ok(output) => return Ok(output),
                Err(error) => error,
            };
            // Boxed, so that the rare wait does not enlarge every run's future.
            Box::pin(attempts.prepare_next(error)).await?;
        }
    }

    fn shape(&self, node: Shape) -> Shape {
        node.note(format!("up to {} attempts", self.0.attempts))
    }
}

/// One run's state between its attempts.
struct Attempts<'a> {
    policy: &'a Retry,
    tries: Tries<'a>,
    /// `None` if it performs in another node's step, which then holds all the attempts.
    counts: Option<Counts>,
    /// How many questions the journal had been asked before.
    asked: usize,
    begun: u32,
    /// How many of those did not count.
    free: u32,
    /// How many attempts ended in an error that backs off.
    errors: u32,
    previous: Option<Error>,
}

impl<'a> Attempts<'a> {
    #[inline]
    fn new(policy: &'a Retry, cx: &'a mut Context) -> Self {
        Self {
            policy,
            counts: cx.has_own_step().then(|| cx.counts()),
            asked: cx.asked.len(),
            tries: Tries::new(cx),
            begun: 0,
            free: 0,
            errors: 0,
            previous: None,
        }
    }

    #[inline]
    fn begin(&mut self) -> &mut Context {
        let cx = &mut *self.tries.cx;
        self.begun = self.begun.saturating_add(1);
        cx.attempt = NonZeroU32::new(self.begun);
        if let (Some(step), Some(_)) = (cx.trace.current_mut(), &self.counts) {
            step.attempt.get_or_insert(NonZeroU32::MIN);
        }
        cx
    }

    /// Waits and rewinds the context for another attempt, or returns the error to give up with.
    async fn prepare_next(&mut self, error: Error) -> Result<()> {
        let (cx, since) = (&mut *self.tries.cx, self.tries.mark.hints);
        // A settle around the retry judges how all the attempts ended.
        let error = cx.fail_link(error, since).edit(|error| {
            error.wants_retry = false;
            // Only the nearest retry spares the attempt.
            if let Some(is_free) = &mut error.load.is_free {
                self.free += u32::from(std::mem::take(is_free) && self.free < MOST_FREE_ATTEMPTS);
            }
        });
        if error.is_interruption() {
            return Err(self.previous.iter().fold(error, Error::after));
        }
        if self.policy.permanent_if.as_ref().is_some_and(|is_permanent| is_permanent(&error)) {
            return Err(Error::permanent(error));
        }
        let next = cx.attempt().saturating_add(1);
        if error.is_permanent() || error.0.is_for_later || self.begun - self.free >= self.policy.attempts {
            return Err(error);
        }
        self.errors += u32::from(error.0.backs_off);
        let wait = self.policy.wait(&error, self.errors);
        let error = if self.counts.is_some() { cx.end_attempt(error, since) } else { error };
        if let Some(observer) = cx.scope.anchor.as_ref().and_then(|anchor| anchor.outer_observer()) {
            observer.retry(&cx.path(), next, &error, wait);
            // Leaves the poll that the last attempt's observers wrap.
            wait::yield_now().await;
        }
        let (scope, mut rest) = (cx.scope.clone(), std::pin::pin!(wait::sleep(wait)));
        let interruption = std::future::poll_fn(|task| match scope.interruption() {
            None if !wait.is_zero() => rest.as_mut().poll(task).map(|()| None),
            interruption => std::task::Poll::Ready(interruption),
        });
        if let Some(interruption) = interruption.await {
            return Err(interruption.after(&error).edit(|stop| stop.site.clone_from(&error.0.site)));
        }
        if !error.0.backs_off {
            cx.refuse_drafts(self.asked);
        }
        self.counts.iter().for_each(|counts| cx.reopen(counts));
        self.tries.rewind();
        self.previous = Some(error);
        Ok(())
    }
}
