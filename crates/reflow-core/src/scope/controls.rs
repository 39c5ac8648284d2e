use std::any::Any;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use crate::Error;

/// The options in force, but for observers.
#[derive(Clone, Default)]
pub(crate) struct Controls {
    #[cfg(feature = "tokio")]
    pub deadline: Option<Deadline>,
    pub cancels: Vec<Shared<BoxFuture<'static, ()>>>,
    pub extensions: Vec<Arc<dyn Any + Send + Sync>>,
    /// The permits that the steps around hold. Weak, since an envelope may carry these anywhere.
    pub permits: Vec<Weak<dyn Any + Send + Sync>>,
    /// Whether an observer or an extension may ask where a step stands, so that each has an anchor.
    pub is_tracked: bool,
    pub is_detached: bool,
    pub replaces_tracing: bool,
    pub has_first_paths: bool,
}

#[cfg(feature = "tokio")]
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Deadline {
    pub at: tokio::time::Instant,
    /// Set if this is one node's timeout and not the deadline of the run.
    pub timeout: Option<Duration>,
}

impl Controls {
    #[cfg(feature = "tokio")]
    pub fn shorten(&mut self, deadline: Deadline) {
        if self.deadline.is_none_or(|earlier| deadline.at < earlier.at) {
            self.deadline = Some(deadline);
        }
    }

    /// An envelope brings back what it took from a step, so nothing is added twice.
    pub fn add(&mut self, inner: &Self) {
        fn join<T: Clone>(outer: &mut Vec<T>, inner: &[T], same: fn(&T, &T) -> bool) {
            let new = Vec::from_iter(inner.iter().filter(|new| !outer.iter().any(|old| same(old, new))).cloned());
            outer.extend(new);
        }
        #[cfg(feature = "tokio")]
        if let Some(deadline) = inner.deadline {
            self.shorten(deadline);
        }
        join(&mut self.cancels, &inner.cancels, Shared::ptr_eq);
        join(&mut self.extensions, &inner.extensions, Arc::ptr_eq);
        join(&mut self.permits, &inner.permits, Weak::ptr_eq);
        self.is_tracked |= inner.is_tracked;
        self.replaces_tracing |= inner.replaces_tracing;
        self.has_first_paths |= inner.has_first_paths;
    }

    #[cfg(feature = "tokio")]
    pub fn same_as(&self, other: &Self) -> bool {
        fn alike<T>(own: &[T], others: &[T], same: fn(&T, &T) -> bool) -> bool {
            own.len() == others.len() && own.iter().zip(others).all(|(own, other)| same(own, other))
        }
        (self.deadline, self.is_detached, self.has_first_paths)
            == (other.deadline, other.is_detached, other.has_first_paths)
            && alike(&self.cancels, &other.cancels, Shared::ptr_eq)
            && alike(&self.extensions, &other.extensions, Arc::ptr_eq)
            && alike(&self.permits, &other.permits, Weak::ptr_eq)
    }

    pub fn can_interrupt(&self) -> bool {
        #[cfg(feature = "tokio")]
        if self.deadline.is_some() {
            return true;
        }
        !self.cancels.is_empty()
    }

    pub fn time_left(&self) -> Option<Duration> {
        #[cfg(feature = "tokio")]
        return self.deadline.map(|deadline| deadline.at.saturating_duration_since(tokio::time::Instant::now()));
        #[cfg(not(feature = "tokio"))]
        None
    }

    pub fn interruption(&self) -> Option<Error> {
        if self.cancels.iter().any(|signal| signal.clone().now_or_never().is_some()) {
            return Some(Error::cancelled());
        }
        #[cfg(feature = "tokio")]
        if let Some(passed) = self.deadline.filter(|deadline| deadline.at <= tokio::time::Instant::now()) {
            use crate::ErrorKind;
            let error = match passed.timeout {
                Some(timeout) => Error::of(ErrorKind::TimedOut, format!("timed out after {timeout:?}")),
                None => Error::of(ErrorKind::Deadline, "the run's deadline passed"),
            };
            return Some(error.edit(|error| error.interrupts = true));
        }
        None
    }
}
