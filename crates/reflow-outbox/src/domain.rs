//! A job's own error, stored so that its caller gets it back typed.

use std::error::Error as StdError;

use reflow_core::{Envelope, Error};

use crate::codec::{PAYLOAD_LIMIT, Payload, open};
use crate::error::Result;
use crate::job::Job;
use crate::kind::Kind;

pub(crate) type Cause = Box<dyn StdError + Send + Sync>;

/// Stores and reads the errors of one type.
#[derive(Clone, Copy)]
pub(crate) struct Domain {
    pub save: fn(&Error) -> Option<String>,
    pub load: fn(&str) -> Option<Cause>,
}

impl<I, O> Kind<I, O> {
    /// Names the error type that callers want back. When an attempt fails with an `E` among its causes,
    /// that is stored for [`Job::error`], and a parent finds it with `downcast_ref`.
    #[must_use]
    pub const fn fails_with<E: StdError + Payload + Clone + Sync>(mut self) -> Self {
        self.domain = Some(Domain {
            save: |error| {
                let json = Envelope::new(error.downcast_ref::<E>()?.clone()).to_json().ok()?;
                (json.len() <= PAYLOAD_LIMIT).then_some(json)
            },
            load: |json| Some(Box::new(Envelope::<E>::from_json(json).ok()?.into_parts().0)),
        });
        self
    }
}

impl Job {
    /// The error of its latest attempt to end, if that was of the type that its kind
    /// [fails with](Kind::fails_with). [`cause`](Self::cause) has every error as text.
    pub fn error<E: Payload>(&self) -> Result<Option<E>> {
        let read = |json| Ok(open::<E>(json, format_args!("the error of job {}", self.id))?.into_parts().0);
        self.outcome.error.as_deref().map(read).transpose()
    }
}
