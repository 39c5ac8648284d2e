use crate::job::{JobId, Status};

pub(crate) type Result<T, E = OutboxError> = std::result::Result<T, E>;
type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call to the outbox failed. A job's own failure is in [`Job::cause`](crate::Job::cause).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OutboxError {
    /// The database could not be reached, or refused a statement.
    #[error("outbox database: {0}")]
    Database(Cause),
    /// A later version of Reflow has migrated the database.
    #[error("the outbox has schema version {found}, and this program knows versions up to {supported}")]
    NewerSchema {
        /// The database's version.
        found: i64,
        /// The latest version that this program can use.
        supported: i64,
    },
    /// An option, name or schedule that cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// A value that is past its size limit.
    #[error("{what} takes {size} bytes as JSON, and the limit is {limit}")]
    TooLarge {
        /// Which value.
        what: String,
        /// Its size in bytes.
        size: usize,
        /// The most bytes allowed.
        limit: usize,
    },
    /// A value that JSON cannot carry, or stored JSON that no longer fits its type.
    #[error("{what}: {cause}")]
    Encoding {
        /// Which value, and what was being done with it.
        what: String,
        /// What serde found.
        cause: serde_json::Error,
    },
    /// No job has this id, or an id that starts like this.
    #[error("no job has the id {0:?}")]
    NotFound(String),
    /// Several ids start with this prefix.
    #[error("more than one job has an id that starts with {0:?}")]
    Ambiguous(String),
    /// The job's status does not allow the call.
    #[error("job {id} is {status}, so it cannot {action}")]
    WrongStatus {
        /// The job.
        id: JobId,
        /// Its status.
        status: Status,
        /// What was asked of it.
        action: &'static str,
    },
    /// The output of a job that has not completed was asked for.
    #[error("job {id} is {status} and has no output{}", cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default())]
    NoOutput {
        /// The job.
        id: JobId,
        /// Its status.
        status: Status,
        /// Why its last attempt failed, if it did.
        cause: Option<String>,
    },
}

impl OutboxError {
    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }

    pub(crate) fn database(cause: impl Into<Cause>) -> Self {
        Self::Database(cause.into())
    }

    // Not `From`, which would put River in the public API.
    pub(crate) fn river(error: riverqueue::Error) -> Self {
        use riverqueue::Error::{Configuration, Database, DatabaseMismatch, InvalidJob};
        match error {
            Configuration(_) | DatabaseMismatch(_) | InvalidJob(_) => Self::Invalid(error.to_string()),
            Database(error) => error.into(),
            error => Self::database(error),
        }
    }
}

impl From<sqlx::Error> for OutboxError {
    fn from(error: sqlx::Error) -> Self {
        Self::database(error)
    }
}
