use std::fmt;

use crate::{Context, Failure, Name, Result};

/// A value with the hints, tags and trace that it has gathered.
///
/// Runs take a plain value or an envelope, and return an envelope.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let input = Envelope::new(21).with_tag("tenant", "acme");
/// let output = run(&node(|n: u32| n * 2), input).await?;
/// assert_eq!((output.value, output.tag("tenant")), (42, Some("acme")));
/// # Ok(()) }
/// ```
pub struct Envelope<T> {
    /// The value itself.
    pub value: T,
    /// Boxed, since an envelope moves often.
    pub(crate) context: Box<Context>,
}

/// How a context, an envelope and a failure show their hints and tags.
macro_rules! note_readers {
    ($this:ident => $notes:expr) => {
        /// Every hint, oldest first.
        pub fn hints(&$this) -> impl DoubleEndedIterator<Item = &$crate::Hint> {
            $notes.hints()
        }

        /// The hints with this code, oldest first.
        pub fn hints_with<'a>(&'a $this, code: &'a str) -> impl DoubleEndedIterator<Item = &'a $crate::Hint> {
            $notes.hints_with(code)
        }

        /// The latest hint with this code.
        pub fn last_hint(&$this, code: &str) -> Option<&$crate::Hint> {
            $notes.last_hint(code)
        }

        /// The value of a tag.
        pub fn tag(&$this, key: &str) -> Option<&str> {
            $notes.tag(key)
        }

        /// Every tag, in order of key.
        pub fn tags(&$this) -> impl Iterator<Item = (&str, &str)> {
            $notes.tags()
        }
    };
}
pub(crate) use note_readers;

/// What [`Envelope`] and [`Failure`](crate::Failure) both show of their context.
macro_rules! context_readers {
    ($this:ident => $context:expr) => {
        $crate::envelope::note_readers!($this => $context.notes);

        /// The steps so far.
        pub fn trace(&$this) -> &$crate::Trace {
            &$context.trace
        }

        /// For an item of a stream, its place at the source, counted from 0.
        pub fn position(&$this) -> Option<u64> {
            $context.position.map($crate::path::Position::index)
        }
    };
}
pub(crate) use context_readers;

impl<T> Envelope<T> {
    /// An envelope with no hints, tags or steps.
    #[inline]
    pub fn new(value: T) -> Self {
        Self { value, context: Box::new(Context::root()) }
    }

    /// Adds a hint.
    #[must_use]
    pub fn with_hint(mut self, code: impl Into<Name>, message: impl Into<String>) -> Self {
        self.context.hint(code, message);
        self
    }

    /// Sets a tag.
    #[must_use]
    pub fn with_tag(mut self, key: impl Into<Name>, value: impl Into<String>) -> Self {
        self.context.set_tag(key, value);
        self
    }

    /// Carries the hints, tags and trace over to another value.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Envelope<U> {
        Envelope { value: change(self.value), context: self.context }
    }

    /// Parts the value from its context, which [`map`](Self::map) can give a new one.
    pub fn into_parts(self) -> (T, Envelope<()>) {
        (self.value, Envelope { value: (), context: self.context })
    }

    context_readers!(self => self.context);
}

impl Context {
    /// What a run that ends with `outcome` returns.
    #[inline(always)]
    pub(crate) fn seal<T>(self: Box<Self>, outcome: Result<T>) -> Result<Envelope<T>, Failure> {
        match outcome {
            Ok(value) => Ok(Envelope { value, context: self }),
            Err(error) => Err(Failure::new(error.at_end_of_run(), self)),
        }
    }
}

impl<T> From<T> for Envelope<T> {
    #[inline]
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: Clone> Clone for Envelope<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), context: Box::new(self.context.duplicate()) }
    }
}

impl<T: fmt::Debug> fmt::Debug for Envelope<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope").field("value", &self.value).field("context", &self.context).finish()
    }
}
