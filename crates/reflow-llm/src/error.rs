//! Why a model call failed, and whether another attempt can help.

use std::time::Duration;

use reflow_core::{Context, Cost, Error, Usage};

/// No run sleeps longer than this for a provider. Limits by the minute end within it.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// The class of a [`ModelError`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorClass {
    /// Too many requests or tokens for now. Retried.
    #[error("rate limited")]
    RateLimited,
    /// The provider is overloaded or had a fault of its own. Retried.
    #[error("the provider is unavailable")]
    Unavailable,
    /// No answer in time. Retried.
    #[error("timed out")]
    TimedOut,
    /// The connection could not be made, or was lost before the reply began. Retried.
    #[error("the connection failed")]
    Connection,
    /// The stream ended before the provider's final event. Retried.
    #[error("the reply was cut off")]
    Truncated,
    /// The answer does not follow the protocol. Retried.
    #[error("the reply is malformed")]
    Malformed,
    /// The key is wrong, or may not do this.
    #[error("not authorised")]
    Auth,
    /// The account has no credit left.
    #[error("out of credit")]
    Quota,
    /// The request, model name or address is wrong.
    #[error("bad request")]
    BadRequest,
    /// The prompt does not fit the model's context.
    #[error("the prompt is too long")]
    ContextTooLong,
    /// The reply stopped at the token cap.
    #[error("the reply stopped at the token cap")]
    TokenCap,
    /// The provider withheld the reply for its content.
    #[error("the provider withheld the reply")]
    ContentFilter,
    /// The run's [`Budget`](crate::Budget) is used up.
    #[error("the budget is spent")]
    Budget,
}

impl ErrorClass {
    const ALL: [Self; 13] = {
        use ErrorClass::*;
        [
            RateLimited,
            Unavailable,
            TimedOut,
            Connection,
            Truncated,
            Malformed,
            Auth,
            Quota,
            BadRequest,
            ContextTooLong,
            TokenCap,
            ContentFilter,
            Budget,
        ]
    };

    /// Whether the same request may succeed later.
    pub fn is_transient(self) -> bool {
        use ErrorClass::*;
        matches!(self, RateLimited | Unavailable | TimedOut | Connection | Truncated | Malformed)
    }

    /// Its name in a step's `error.type`, such as `rate_limited`.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::RateLimited => "rate_limited",
            Self::Unavailable => "unavailable",
            Self::TimedOut => "timed_out",
            Self::Connection => "connection",
            Self::Truncated => "truncated",
            Self::Malformed => "malformed",
            Self::Auth => "auth",
            Self::Quota => "quota",
            Self::BadRequest => "bad_request",
            Self::ContextTooLong => "context_too_long",
            Self::TokenCap => "token_cap",
            Self::ContentFilter => "content_filter",
            Self::Budget => "budget",
        }
    }
}

/// A failed model call. It is the cause of the run's failure.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{class}: {detail}")]
pub struct ModelError {
    class: ErrorClass,
    detail: String,
    wait: Option<Duration>,
    /// The provider's own word on whether to retry.
    pub(crate) should_retry: Option<bool>,
    /// Whether the provider has too much to do, which says nothing against the request.
    pub(crate) is_overload: bool,
    cost: Box<Cost>,
}

impl ModelError {
    /// An error of this class, with the provider's own words.
    pub fn new(class: ErrorClass, detail: impl Into<String>) -> Self {
        let is_overload = matches!(class, ErrorClass::RateLimited | ErrorClass::Unavailable);
        Self { class, detail: detail.into(), wait: None, should_retry: None, is_overload, cost: Box::default() }
    }

    /// Sets how long the provider asks us to wait.
    #[must_use]
    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.wait = Some(wait);
        self
    }

    /// Sets the tokens that the call used before it failed.
    #[must_use]
    pub fn with_usage(self, usage: Usage) -> Self {
        self.with_cost(usage.into())
    }

    /// Sets those tokens by kind, and their price.
    #[must_use]
    pub fn with_cost(mut self, cost: Cost) -> Self {
        *self.cost = cost;
        self
    }

    /// What the call cost before it failed.
    pub fn cost(&self) -> Cost {
        *self.cost
    }

    /// The error's class.
    pub fn class(&self) -> ErrorClass {
        self.class
    }

    /// How long the provider asks us to wait.
    pub fn wait(&self) -> Option<Duration> {
        self.wait
    }

    /// Names this error on the step of its call, and classes it.
    pub(crate) fn recorded(self, cx: &mut Context) -> Error {
        cx.attribute("error.type", self.class.as_str());
        self.classed()
    }

    /// Gives an error that comes from a recording the cause that it had.
    pub(crate) fn restore(error: Error) -> Error {
        let class = ErrorClass::ALL.into_iter().find(|class| Some(class.as_str()) == error.class());
        let Some(class) = class.filter(|_| error.downcast_ref::<Self>().is_none()) else { return error };
        let message = error.to_string();
        let detail = message.split_once(&format!("{class}: ")).map_or(&*message, |(_, detail)| detail);
        let cause = Self { wait: error.wait(), is_overload: error.is_overload(), ..Self::new(class, detail) };
        error.caused_by(cause)
    }

    /// This error as retry reads it.
    pub(crate) fn classed(self) -> Error {
        let (is_retried, wait) = (self.should_retry.unwrap_or(self.class.is_transient()), self.wait);
        let class = self.class.as_str();
        let error = if self.is_overload { Error::overloaded(self) } else { self.into() }.with_class(class);
        match (is_retried, wait) {
            (false, _) => Error::permanent(error),
            (true, Some(wait)) if wait > LONGEST_WAIT => error.retry_later(wait),
            (true, Some(wait)) => error.retry_after(wait),
            (true, None) => error,
        }
    }
}
