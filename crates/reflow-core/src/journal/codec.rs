//! Envelopes as text that gives back exactly what went in.

use serde::de::DeserializeOwned;
use serde::ser::Error as _;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Error, Result};

use crate::{Envelope, Fingerprint};

/// A value that JSON cannot hold, written in RON.
#[derive(Serialize, Deserialize)]
struct Escaped {
    #[serde(rename = "$ron")]
    text: String,
}

const ESCAPE: &str = r#"{"$ron":"#;

fn read<T: DeserializeOwned>(json: &str) -> Result<T> {
    if !json.starts_with(ESCAPE) {
        return serde_json::from_str(json);
    }
    ron::from_str(&serde_json::from_str::<Escaped>(json)?.text).map_err(Error::custom)
}

/// The JSON of an envelope for a value that is only to be shown.
pub(super) fn show(value: &(impl Serialize + ?Sized)) -> String {
    let escaped =
        |_| serde_json::to_string(&Envelope::new(Escaped { text: ron::to_string(value).unwrap_or_default() }));
    serde_json::to_string(&Envelope::new(value)).or_else(escaped).unwrap_or_default()
}

/// The JSON of a value, and what reading that gives.
fn write<T: Serialize + DeserializeOwned>(value: &T) -> Result<(Box<RawValue>, T)> {
    let with_copy = |json: Box<RawValue>| read(json.get()).map(|copy: T| (json, copy));
    let is_exact = |copy: &T| Fingerprint::of(copy).ok() == Fingerprint::of(value).ok();
    let plain = serde_json::value::to_raw_value(value).and_then(with_copy);
    // Whatever JSON loses, it writes as null.
    if plain
        .as_ref()
        .is_ok_and(|(json, copy)| !json.get().starts_with(ESCAPE) && (!json.get().contains("null") || is_exact(copy)))
    {
        return plain;
    }
    let escaped = ron::to_string(value)
        .map_err(Error::custom)
        .and_then(|text| serde_json::value::to_raw_value(&Escaped { text }));
    escaped.and_then(with_copy).ok().filter(|(_, copy)| is_exact(copy)).map_or(plain, Ok)
}

impl<T: Serialize + DeserializeOwned> Envelope<T> {
    /// The envelope as JSON, which [`from_json`](Self::from_json) is known to read back.
    ///
    /// A value that JSON would change or refuse, such as `Some(None)`, a NaN or a map with tuples
    /// for keys, is written as `{"$ron": ".."}`, in Rusty Object Notation.
    pub fn to_json(&self) -> Result<String> {
        Ok(self.with_copy()?.0)
    }

    /// Reads what [`to_json`](Self::to_json) or serde wrote.
    pub fn from_json(json: &str) -> Result<Self> {
        let (value, context) = serde_json::from_str::<Envelope<&RawValue>>(json)?.into_parts();
        read(value.get()).map(|value| context.map(|()| value))
    }

    pub(crate) fn check(json: &str) -> std::result::Result<(), String> {
        Self::from_json(json).map(drop).map_err(|cause| cause.to_string())
    }

    /// Its JSON, and its value as that reads back.
    pub(super) fn with_copy(&self) -> Result<(String, T)> {
        let (value, copy) = write(&self.value)?;
        Ok((serde_json::to_string(&self.form(&value))?, copy))
    }
}
