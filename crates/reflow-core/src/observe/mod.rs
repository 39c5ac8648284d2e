//! Watching a run while it goes on.

mod events;
#[cfg(feature = "tracing")]
mod spans;

use std::sync::Arc;
use std::time::Duration;

pub use events::{Event, Events, events};

use crate::{Context, Error, Hint, Step};

/// Told of every step of a run as it happens, synchronously and without loss.
///
/// Observers form the same tree as the steps. The one given to
/// [`RunOptions::observe`](crate::RunOptions::observe) stands for the run. For each step directly
/// inside, its [`start`](Self::start) returns the observer that stands for that step, and so on
/// down, across forks, pools and nested runs. Methods run on the graph's own tasks, so keep them short.
///
/// ```
/// # use reflow_core::prelude::*;
/// # use reflow_core::{Observer, Step};
/// # use std::sync::Arc;
/// struct Log;
///
/// impl Observer for Log {
///     fn start(&self, _: &Step, _: &Context) -> Option<Arc<dyn Observer>> {
///         Some(Arc::new(Log))
///     }
///
///     fn finish(&self, step: &Step, cx: &Context) {
///         println!("{} {} in {:?}", cx.path(), step.status(), step.duration());
///     }
/// }
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// RunOptions::new().observe(Log).run(&node(|n: u32| n + 1), 1).await?;
/// # Ok(()) }
/// ```
#[allow(unused_variables)]
pub trait Observer: Send + Sync + 'static {
    /// A step starts directly inside this one; `cx` is already the new step's. Returns the
    /// observer for it, or `None` to hear nothing more of it and the steps inside it.
    fn start(&self, step: &Step, cx: &Context) -> Option<Arc<dyn Observer>>;

    /// Wraps each poll of this step, and must call `poll` once. The place for a thread-local guard.
    fn poll(&self, poll: &mut dyn FnMut()) {
        poll();
    }

    /// Answer `false` if [`poll`](Self::poll) does nothing of its own, and it may be left out.
    #[doc(hidden)]
    fn wraps_polls(&self) -> bool {
        true
    }

    /// This step left a hint.
    fn hint(&self, hint: &Hint, cx: &Context) {}

    /// This step streamed a piece of text.
    fn delta(&self, text: &str, cx: &Context) {}

    /// The step at `path`, directly inside this one, failed and starts its next `attempt` after `wait`.
    fn retry(&self, path: &str, attempt: u32, error: &Error, wait: Duration) {}

    /// This step ended, also if it was dropped. `step` is what the trace holds.
    fn finish(&self, step: &Step, cx: &Context) {}

    /// The run that this observer stands for ended, also if it was dropped. That of a stream
    /// ends once the stream has, and its items are dropped or [collected](crate::collect).
    fn end(&self, error: Option<&Error>) {}

    /// Whether this observer makes spans itself, so that the `tracing` feature should make none.
    fn replaces_tracing(&self) -> bool {
        false
    }
}

/// The methods that only pass their news on to `$others`.
macro_rules! tell {
    ($this:ident => $others:expr) => {
        fn hint(&$this, hint: &Hint, cx: &Context) {
            $others.iter().for_each(|other| other.hint(hint, cx));
        }

        fn delta(&$this, text: &str, cx: &Context) {
            $others.iter().for_each(|other| other.delta(text, cx));
        }

        fn retry(&$this, path: &str, attempt: u32, error: &Error, wait: Duration) {
            $others.iter().for_each(|other| other.retry(path, attempt, error, wait));
        }

        fn finish(&$this, step: &Step, cx: &Context) {
            $others.iter().for_each(|other| other.finish(step, cx));
        }

        fn end(&$this, error: Option<&Error>) {
            $others.iter().for_each(|other| other.end(error));
        }

        fn replaces_tracing(&$this) -> bool {
            $others.iter().any(|other| other.replaces_tracing())
        }
    };
}

impl<T: Observer + ?Sized> Observer for Arc<T> {
    fn start(&self, step: &Step, cx: &Context) -> Option<Arc<dyn Observer>> {
        (**self).start(step, cx)
    }

    fn poll(&self, poll: &mut dyn FnMut()) {
        (**self).poll(poll);
    }

    tell!(self => [&**self]);
}

/// What makes a `tracing` span of a step, if a subscriber wants one.
#[inline]
pub(crate) fn spans() -> Option<Arc<dyn Observer>> {
    #[cfg(feature = "tracing")]
    return spans::wanted();
    #[cfg(not(feature = "tracing"))]
    None
}

struct Both([Arc<dyn Observer>; 2]);

impl Observer for Both {
    fn start(&self, step: &Step, cx: &Context) -> Option<Arc<dyn Observer>> {
        both(self.0[0].start(step, cx), self.0[1].start(step, cx))
    }

    fn poll(&self, poll: &mut dyn FnMut()) {
        self.0[0].poll(&mut || self.0[1].poll(poll));
    }

    tell!(self => self.0);
}

#[inline]
pub(crate) fn both(first: Option<Arc<dyn Observer>>, second: Option<Arc<dyn Observer>>) -> Option<Arc<dyn Observer>> {
    match (first, second) {
        (Some(first), Some(second)) => Some(Arc::new(Both([first, second]))),
        (first, second) => first.or(second),
    }
}
