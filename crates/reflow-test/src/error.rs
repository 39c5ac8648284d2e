use std::fmt;

use reflow_outbox::OutboxError;

pub(crate) type Result<T, E = TestError> = std::result::Result<T, E>;

/// Why a test failed. `Debug` gives the message too, so that `?` and `unwrap` print it well.
pub struct TestError(pub(crate) String);

impl fmt::Display for TestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for TestError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for TestError {}

impl From<OutboxError> for TestError {
    fn from(error: OutboxError) -> Self {
        Self::of(reflow_core::Error::from(error))
    }
}

impl TestError {
    pub(crate) fn of(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}
