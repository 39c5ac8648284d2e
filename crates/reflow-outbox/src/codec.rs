//! Values as they are stored: JSON text that the database never looks into, because Postgres
//! would refuse `\u0000` and both databases would respell numbers.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use reflow_core::Envelope;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::error::{OutboxError, Result};

/// For inputs and signals, whose sender can be told.
pub(crate) const PAYLOAD_LIMIT: usize = 8 << 20;
/// For outputs and checkpoints, where a refusal wastes work that is done.
pub(crate) const RESULT_LIMIT: usize = 64 << 20;
const NAME_LIMIT: usize = 200;
const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);

/// A value that the outbox can store: any type that serde can write and read back.
pub trait Payload: Serialize + DeserializeOwned + Send + 'static {}
impl<T: Serialize + DeserializeOwned + Send + 'static> Payload for T {}

/// Refuses now what would not come back later, such as nesting past serde's limit.
pub(crate) fn encode<T: Payload>(envelope: &Envelope<T>, what: impl Display, limit: usize) -> Result<String> {
    let refuse = |cause| OutboxError::Encoding { what: format!("{what} cannot be stored as JSON"), cause };
    let text = envelope.to_json().map_err(refuse)?;
    check_size(&text, what, limit).map(|()| text)
}

pub(crate) fn check_size(text: &str, what: impl Display, limit: usize) -> Result<()> {
    if text.len() > limit {
        Err(OutboxError::TooLarge { what: what.to_string(), size: text.len(), limit })
    } else {
        Ok(())
    }
}

/// Reads what [`encode`] wrote.
pub(crate) fn open<T: Payload>(text: &str, what: impl Display) -> Result<Envelope<T>> {
    Envelope::from_json(text).map_err(|cause| unreadable(what, cause))
}

pub(crate) fn decode<T: DeserializeOwned>(text: &str, what: impl Display) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| unreadable(what, cause))
}

fn unreadable(what: impl Display, cause: serde_json::Error) -> OutboxError {
    OutboxError::Encoding { what: format!("{what} does not decode"), cause }
}

/// Wraps the JSON of an envelope.
pub(crate) fn raw(json: String) -> Box<RawValue> {
    RawValue::from_string(json).expect("an envelope was written as JSON")
}

/// Names are stored in columns of their own, where they are indexed and compared.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > NAME_LIMIT || name.contains(char::is_control) {
        let start: String = name.chars().take(NAME_LIMIT).collect();
        return Err(OutboxError::invalid(format!(
            "{start:?} cannot name {what}: use 1 to {NAME_LIMIT} bytes and no control characters"
        )));
    }
    Ok(())
}

/// Saturates at a century, so that sums and timestamps stay in range.
pub(crate) fn millis(duration: Duration) -> i64 {
    duration.min(CENTURY).as_millis() as i64
}

/// This machine's clock, in milliseconds since 1970.
pub(crate) fn now() -> i64 {
    riverqueue::jiff::Timestamp::now().as_millisecond()
}

pub(crate) fn duration(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0).unsigned_abs())
}

pub(crate) fn time(millis: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + duration(millis)
}
