//! Errors from HTTP replies.

use std::time::{Duration, SystemTime};

use crate::Error;

/// Keeps an absurd header from overflowing a clock.
const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

impl Error {
    /// The error for an HTTP reply with this status and `Retry-After` header, in seconds or as a date.
    ///
    /// | Status | Error |
    /// |---|---|
    /// | 429, 503, 529; 403 and 413 with a `Retry-After` | [Overload](Self::overloaded) |
    /// | 408, 425, and other 5xx but 501 and 505 | Worth retrying |
    /// | Any other | [Permanent](Self::permanent) |
    ///
    /// All but a permanent one carry the header's [wait](Self::wait), of a year at most. A header
    /// that cannot be read counts as absent.
    ///
    /// ```
    /// # use reflow_core::Error;
    /// let error = Error::http(429, Some("2"), "slow down");
    /// assert!(error.is_overload() && error.wait() == Some(std::time::Duration::from_secs(2)));
    /// assert_eq!(error.to_string(), "HTTP status 429: slow down");
    /// assert!(Error::http(404, None, "no such page").is_permanent());
    /// ```
    pub fn http(status: u16, retry_after: Option<&str>, cause: impl Into<Self>) -> Self {
        let error = cause.into().edit(|error| {
            let said = error.summary.take().map(|summary| format!(": {summary}"));
            error.summary = Some(format!("HTTP status {status}{}", said.unwrap_or_default()));
        });
        let wait = retry_after.and_then(wait_in);
        let error = match (status, wait) {
            (429 | 503 | 529, _) | (403 | 413, Some(_)) => Self::overloaded(error),
            (408 | 425 | 500 | 502 | 504 | 506..=599, _) => error,
            _ => return Self::permanent(error),
        };
        wait.into_iter().fold(error, Self::retry_after)
    }
}

fn wait_in(header: &str) -> Option<Duration> {
    let header = header.trim();
    let wait = if header.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        Duration::try_from_secs_f64(header.parse().ok()?).unwrap_or(LONGEST_WAIT)
    } else {
        httpdate::parse_http_date(header).ok()?.duration_since(SystemTime::now()).unwrap_or_default()
    };
    Some(wait.min(LONGEST_WAIT))
}
