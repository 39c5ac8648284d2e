use std::error::Error as StdError;
use std::fmt;

use crate::envelope::context_readers;
use crate::sync::lock;
use crate::{Context, DagReport, Envelope, Error, ErrorKind, Phase};

/// A run, or one item of a stream, that failed: what went wrong, where, and all context so far.
///
/// `{}` prints one line, which ends in the cause. `{:?}` adds the hints and the trace, so a `main`
/// that returns it or an `unwrap` explains itself. It has no `source`, which reporters such as
/// anyhow would print again: get the cause from [`Error::downcast_ref`] or [`Error::causes`].
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() {
/// let parse = try_node(|text: &str| Ok(text.parse::<u32>()?)).named("parse");
/// let failure = run(&parse, "12x").await.unwrap_err();
/// assert_eq!(failure.to_string(), "`parse` stopped in act: invalid digit found in string");
/// # }
/// ```
pub struct Failure(Box<Parts>);

#[derive(Debug)]
pub(crate) struct Parts {
    error: Error,
    context: Box<Context>,
}

impl Failure {
    pub(crate) fn new(error: Error, context: Box<Context>) -> Self {
        Self(Box::new(Parts { error, context }))
    }

    /// A failure of a stream operation itself, which belongs to no item.
    pub(crate) fn of_stream(operation: &str, error: Error) -> Self {
        Self::at(operation, error, Box::new(Context::root()))
    }

    /// Names the operation as the place of an error that arose in no step.
    pub(crate) fn at(operation: &str, error: Error, context: Box<Context>) -> Self {
        Self::new(error.arose_in(|| operation.into()), context)
    }

    /// The source of a [`Partial`](crate::Partial), whose message quotes this failure already.
    pub(crate) fn as_source(&self) -> &(dyn StdError + 'static) {
        &*self.0
    }

    /// The error of the failure that `cause` is, or is the source for.
    pub(crate) fn error_in<'a>(cause: &'a (dyn StdError + 'static)) -> Option<&'a Error> {
        Some(&cause.downcast_ref().map(|Self(parts)| &**parts).or_else(|| cause.downcast_ref::<Parts>())?.error)
    }

    pub(crate) fn context_mut(&mut self) -> &mut Context {
        &mut self.0.context
    }

    /// The error, which tells whether it is permanent, carries a wait, or holds a given cause.
    pub fn error(&self) -> &Error {
        &self.0.error
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.0.error.kind()
    }

    /// The [path](Context::path) of the step that failed.
    pub fn path(&self) -> &str {
        self.0.error.path().unwrap_or_default()
    }

    /// The phase that failed.
    pub fn phase(&self) -> Phase {
        self.0.error.phase().unwrap_or(Phase::Act)
    }

    /// The attempt that failed, counted from 1 by the nearest retry around the step.
    pub fn attempt(&self) -> u32 {
        self.0.error.0.site.as_ref().map_or(1, |site| site.attempt)
    }

    /// A copy of the input that [`keep_input`](crate::NodeExt::keep_input) kept, if it is an `I`.
    /// An item of a failed batch gets its own element of the batch.
    pub fn input<I: Clone + 'static>(&self) -> Option<I> {
        let kept = self.0.error.0.input.as_ref()?;
        let value = lock(&kept.value);
        match kept.member {
            Some(member) => value.downcast_ref::<Vec<I>>()?.get(member).cloned(),
            None => value.downcast_ref().cloned(),
        }
    }

    /// How far the outermost [`Dag`](crate::Dag) around the failed step came.
    pub fn dag_report(&self) -> Option<&DagReport> {
        self.0.error.0.report.as_deref()
    }

    /// The error in an envelope with the hints, tags and trace, to store or to run a node on.
    pub fn into_envelope(self) -> Envelope<Error> {
        Envelope { value: self.0.error, context: self.0.context }
    }

    context_readers!(self => self.0.context);
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0.error)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{self}")?;
        for hint in self.hints() {
            writeln!(f, "hint from {}: {hint}", hint.node())?;
        }
        write!(f, "{}", self.trace())
    }
}

impl StdError for Failure {}

impl fmt::Display for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("so the stream is incomplete")
    }
}

impl StdError for Parts {}
