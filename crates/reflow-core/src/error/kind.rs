//! What went wrong, and in which phase.

use std::fmt;

/// The kind of an [`Error`](crate::Error) or a [`Failure`](crate::Failure).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum ErrorKind {
    /// A node returned an error.
    Failed,
    /// Settle asked for another attempt, and none was left.
    Refused,
    /// A node panicked. Permanent.
    Panicked,
    /// A node ran past its own timeout.
    TimedOut,
    /// Steps nested deeper than [`MAX_DEPTH`](crate::MAX_DEPTH). Permanent.
    TooDeep,
    /// The run's deadline passed. An interruption.
    Deadline,
    /// The run was cancelled or dropped. An interruption.
    Cancelled,
    /// The run waits for something outside, and is to be started again. An interruption.
    Paused,
}

impl ErrorKind {
    /// The kind in `snake_case`, as it is serialised.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Refused => "refused",
            Self::Panicked => "panicked",
            Self::TimedOut => "timed_out",
            Self::TooDeep => "too_deep",
            Self::Deadline => "deadline",
            Self::Cancelled => "cancelled",
            Self::Paused => "paused",
        }
    }
}

/// One of a node's three phases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
pub enum Phase {
    /// Reading hints and adjusting the input.
    Resolve,
    /// Doing the work.
    Act,
    /// Judging the outcome.
    Settle,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Resolve => "resolve",
            Self::Act => "act",
            Self::Settle => "settle",
        })
    }
}
