mod display;
mod kind;

use std::any::Any;
use std::error::Error as StdError;
use std::fmt;
use std::iter::successors;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::{DagReport, Failure, Name};
pub use kind::{ErrorKind, Phase};

type BoxError = Box<dyn StdError + Send + Sync>;

/// What a node's phases return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a node failed. Any error, or a message, becomes one through `?` or `.into()`.
///
/// An error is worth retrying unless it is [permanent](Self::permanent) or an
/// [interruption](Self::is_interruption). Because it takes every standard error it cannot be one
/// itself: a run returns the [`Failure`] that is.
///
/// ```
/// # use std::time::Duration;
/// use reflow_core::{Error, Result};
///
/// fn check(status: u16, body: &str) -> Result<u32> {
///     match status {
///         401 | 404 => Err(Error::permanent(format!("status {status}"))),
///         429 => Err(Error::overloaded("rate limited").retry_after(Duration::from_secs(2))),
///         _ => Ok(body.parse()?),
///     }
/// }
/// assert!(check(404, "").unwrap_err().is_permanent());
/// ```
#[derive(Clone)]
pub struct Error(pub(crate) Arc<Inner>);

#[derive(Clone)]
pub(crate) struct Inner {
    pub kind: ErrorKind,
    /// Reflow's own words, shown before the cause.
    pub summary: Option<String>,
    pub cause: Option<Arc<dyn StdError + Send + Sync>>,
    pub class: Option<Name>,
    pub permanent: bool,
    /// Set on a timeout too, until it reaches the node that it belongs to.
    pub interrupts: bool,
    /// False for the refusal of an output, which is retried at once.
    pub backs_off: bool,
    /// Whether its wait is too long for a retry inside the run.
    pub is_for_later: bool,
    /// Set on a refusal until it reaches a retry.
    pub wants_retry: bool,
    /// Set on a refusal, a panic or an error from resolve, until it leaves its step.
    pub skips_settle: bool,
    /// Whether it arose in the step that is running.
    pub is_local: bool,
    pub wait: Option<Duration>,
    pub load: Load,
    pub site: Option<Site>,
    pub input: Option<KeptInput>,
    pub report: Option<Arc<DagReport>>,
}

/// What an error says of the load on a service.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub is_overload: bool,
    /// Whether it is a settle's refusal of a timeout.
    pub refuses_timeout: bool,
    /// Whether the attempt is free of charge to a retry, once an adaptive limit has judged that.
    pub is_free: Option<bool>,
}

/// The step in which an error arose.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Site {
    pub path: String,
    pub phase: Phase,
    pub attempt: u32,
}

#[derive(Clone)]
pub(crate) struct KeptInput {
    pub value: Arc<Mutex<dyn Any + Send>>,
    /// Which element of a failed batch's input belongs to this item.
    pub member: Option<usize>,
}

impl Error {
    /// An error that no retry can mend.
    pub fn permanent(cause: impl Into<Self>) -> Self {
        cause.into().edit(|error| error.permanent = true)
    }

    /// An error that says that the service has too much to do, and nothing against the input. An
    /// adaptive `Limit` slows down for it, and spares the attempt while the service makes progress.
    pub fn overloaded(cause: impl Into<Self>) -> Self {
        cause.into().edit(|error| error.load.is_overload = true)
    }

    /// The interruption that ends a run which is to be started again later.
    pub fn paused(reason: impl fmt::Display) -> Self {
        Self::of(ErrorKind::Paused, format!("paused: {reason}"))
    }

    /// Asks for at least `wait` before the next attempt, as a `Retry-After` header does.
    #[must_use]
    pub fn retry_after(self, wait: Duration) -> Self {
        self.edit(|error| error.wait = Some(wait))
    }

    /// As [`retry_after`](Self::retry_after), for a wait too long to sleep through. A retry gives up
    /// at once, and a job is scheduled for after the wait.
    #[must_use]
    pub fn retry_later(self, wait: Duration) -> Self {
        self.retry_after(wait).edit(|error| error.is_for_later = true)
    }

    /// Names its class, such as `rate_limited`. Unlike the type of its cause, that is kept when it is stored.
    #[must_use]
    pub fn with_class(self, class: impl Into<Name>) -> Self {
        self.edit(|error| error.class = Some(class.into()))
    }

    /// Gives an error that was stored its cause again, for [`downcast_ref`](Self::downcast_ref) to find.
    #[must_use]
    #[doc(hidden)]
    pub fn caused_by(self, cause: impl Into<BoxError>) -> Self {
        self.edit(|error| error.cause = Some(cause.into().into()))
    }

    /// What [`with_class`](Self::with_class) has named.
    pub fn class(&self) -> Option<&str> {
        self.0.class.as_deref()
    }

    /// What kind of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether retrying is pointless.
    pub fn is_permanent(&self) -> bool {
        self.0.permanent
    }

    /// Whether the call was turned away for [overload](Self::overloaded).
    pub fn is_overload(&self) -> bool {
        self.0.load.is_overload
    }

    /// Whether the run is being stopped: by a cancel, a deadline or a pause. Retry, fallback and
    /// settle never see such an error; a `compose` body that matches on errors should pass it on.
    pub fn is_interruption(&self) -> bool {
        self.0.interrupts
    }

    /// The wait that [`retry_after`](Self::retry_after) asked for.
    pub fn wait(&self) -> Option<Duration> {
        self.0.wait
    }

    /// The path of the step in which the error arose, once it has left that step.
    pub fn path(&self) -> Option<&str> {
        self.0.site.as_ref().map(|site| &*site.path)
    }

    /// The phase in which the error arose, once it has left that phase.
    pub fn phase(&self) -> Option<Phase> {
        self.0.site.as_ref().map(|site| site.phase)
    }

    /// The first error of type `E` among the cause and its sources.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    pub(crate) fn of(kind: ErrorKind, summary: impl Into<String>) -> Self {
        Self::new(kind, Some(summary.into()), None)
    }

    pub(crate) fn cancelled() -> Self {
        Self::of(ErrorKind::Cancelled, "the run was cancelled")
    }

    pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(|text| &**text);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Self::of(ErrorKind::Panicked, format!("panicked: {}", text.unwrap_or("no message")))
    }

    fn new(kind: ErrorKind, summary: Option<String>, cause: Option<BoxError>) -> Self {
        use ErrorKind::*;
        Self(Arc::new(Inner {
            kind,
            summary,
            cause: cause.map(Arc::from),
            class: None,
            permanent: matches!(kind, Panicked | TooDeep),
            interrupts: matches!(kind, Deadline | Cancelled | Paused),
            backs_off: kind != Refused,
            is_for_later: false,
            wants_retry: false,
            skips_settle: false,
            is_local: false,
            wait: None,
            load: Load::default(),
            site: None,
            input: None,
            report: None,
        }))
    }

    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Inner)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Gives an error that arose in no step a place.
    pub(crate) fn arose_in(self, path: impl FnOnce() -> String) -> Self {
        if self.0.site.is_some() {
            return self;
        }
        self.edit(|error| error.site = Some(Site { path: path(), phase: Phase::Act, attempt: 1 }))
    }

    /// Explains a refusal that has met no retry.
    #[cold]
    pub(crate) fn at_end_of_run(self) -> Self {
        if !self.0.wants_retry {
            return self;
        }
        self.edit(|error| {
            error.wants_retry = false;
            error.summary.get_or_insert_default().push_str(", and no retry surrounds this settle");
        })
    }

    /// Gives one of Reflow's own errors the cause of the error that led to it.
    /// A refusal also says of the service's load what that error said.
    pub(crate) fn after(self, earlier: &Self) -> Self {
        let cause = earlier.0.cause.clone().unwrap_or_else(|| BoxError::from(earlier.to_string()).into());
        self.edit(|error| {
            error.cause.get_or_insert(cause);
            if error.kind == ErrorKind::Refused {
                error.load = earlier.0.load;
                error.load.refuses_timeout |= earlier.kind() == ErrorKind::TimedOut;
            }
        })
    }

    /// A copy for the trace, which holds no payloads.
    pub(crate) fn without_values(&self) -> Self {
        if self.0.input.is_none() && self.0.report.is_none() {
            return self.clone();
        }
        self.clone().edit(|error| (error.input, error.report) = (None, None))
    }

    /// The original cause, then each of its sources.
    pub fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        self.chain().filter(|cause| !cause.is::<crate::failure::Parts>())
    }

    /// Goes on through the failures of nested runs.
    fn chain(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        fn cause_of(error: &Error) -> Option<&(dyn StdError + 'static)> {
            Some(error.0.cause.as_deref()?)
        }
        successors(cause_of(self), |&cause| Failure::error_in(cause).map_or_else(|| cause.source(), cause_of))
    }
}

impl<E: Into<BoxError>> From<E> for Error {
    fn from(cause: E) -> Self {
        let error = Self::new(ErrorKind::Failed, None, Some(cause.into()));
        // A failure of a nested run keeps its standing with retry.
        let Some(nested) = error.chain().find_map(Failure::error_in).map(|nested| nested.0.clone()) else {
            return error;
        };
        error.edit(|error| {
            (error.kind, error.wait, error.backs_off) = (nested.kind, nested.wait, nested.backs_off);
            (error.is_for_later, error.class) = (nested.is_for_later, nested.class.clone());
            (error.permanent, error.interrupts, error.load) = (nested.permanent, nested.interrupts, nested.load);
        })
    }
}
