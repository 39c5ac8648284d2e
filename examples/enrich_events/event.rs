//! What is read and what is printed.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// A line of the input. It is posted as it was written, so no number in it is rounded.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct Event {
    #[serde(skip)]
    pub id: Box<RawValue>,
    /// The number 7 and the text "7" are one customer.
    #[serde(skip)]
    pub customer: String,
    pub line: String,
}

#[derive(Deserialize)]
struct Fields {
    id: Box<RawValue>,
    customer: Box<RawValue>,
}

impl TryFrom<Box<RawValue>> for Event {
    type Error = String;

    fn try_from(line: Box<RawValue>) -> Result<Self, String> {
        if !line.get().starts_with('{') {
            return Err("expected one JSON object per line, with an `id` and a `customer`".into());
        }
        let Fields { id, customer } = serde_json::from_str(line.get()).map_err(|error| error.to_string())?;
        for (name, value) in [("id", &id), ("customer", &customer)] {
            if !matches!(value.get().as_bytes(), [b'"' | b'-' | b'0'..=b'9', ..]) {
                return Err(format!("`{name}` must be a string or a number"));
            }
        }
        let customer = serde_json::from_str(customer.get()).unwrap_or_else(|_| customer.get().into());
        Ok(Self { id, customer, line: line.get().into() })
    }
}

/// A line of the output.
#[derive(Serialize, Deserialize)]
pub struct Enriched {
    pub id: Box<RawValue>,
    /// The service's reply: as it is if it is JSON, or else as a string.
    pub result: Box<RawValue>,
}

impl Enriched {
    pub fn new(id: Box<RawValue>, reply: &str) -> serde_json::Result<Self> {
        let result = match serde_json::from_str::<&RawValue>(reply) {
            // In valid JSON, a line break can only be spacing.
            Ok(json) => RawValue::from_string(json.get().replace(['\r', '\n'], ""))?,
            Err(_) => serde_json::value::to_raw_value(reply)?,
        };
        Ok(Self { id, result })
    }
}
