//! An error in words.

use std::fmt;

use super::{Error, Site};

/// The message, followed by each source that it does not already quote.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut message = self.0.summary.clone().unwrap_or_default();
        for cause in self.causes().map(ToString::to_string) {
            if message.is_empty() {
                message = cause;
            } else if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        f.pad(&message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.site {
            Some(site) => write!(f, "{site}: {self}"),
            None => write!(f, "{self}"),
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` stopped in {}", self.path, self.phase)?;
        if self.attempt > 1 {
            write!(f, " on attempt {}", self.attempt)?;
        }
        Ok(())
    }
}
