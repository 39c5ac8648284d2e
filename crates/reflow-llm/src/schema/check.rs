//! Whether a model's JSON is an answer: all that the schema asks, and more than its form.

use jsonschema::Validator;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Shape;

/// How many faults of one reply the model is told.
const MOST_FAULTS: usize = 5;

impl<T> Shape<T> {
    /// The error is the schema's own fault, so look for it before asking a model.
    pub fn validator(&self) -> Result<&Validator, String> {
        let build = || {
            let options = jsonschema::options().offline().should_validate_formats(true);
            options.build(&self.schema).map_err(|error| format!("the schema cannot be used: {error}"))
        };
        self.validator.get_or_init(build).as_ref().map_err(String::clone)
    }

    /// The fields that the schema names, or nothing if it names none.
    fn fields(&self) -> Option<&Map<String, Value>> {
        self.schema["properties"].as_object().filter(|fields| !fields.is_empty())
    }

    /// Whether this is the schema, a part of it, or the schema with its blanks filled in.
    pub(super) fn is_echo(&self, json: &Value) -> bool {
        let Some(given) = json.as_object().filter(|given| !given.is_empty()) else { return false };
        let field = |name: &str| self.fields().and_then(|fields| fields.get(name));
        let has_its_fields = field("properties").is_none()
            && json["properties"].as_object().is_some_and(|named| named.keys().any(|name| field(name).is_some()));
        // A title or a type alone may well be the answer too.
        let repeats_its_head = given.iter().all(|(key, value)| self.schema.get(key) == Some(value))
            && given.keys().any(|key| !matches!(key.as_str(), "title" | "type"));
        let repeats_its_field = |(name, value): (&String, &Value)| {
            field(name).is_some_and(|field| field == value || field.get("description") == Some(value))
                && !value.is_boolean()
                && *value != json!({})
        };
        has_its_fields || repeats_its_head || given.iter().all(repeats_its_field)
    }

    /// Whether this fits only because every field is optional, and gives none of them.
    fn is_shell(&self, json: &Value) -> bool {
        let (Some(given), Some(fields)) = (json.as_object(), self.fields()) else { return false };
        if given.is_empty() {
            // Unless `{}` is the only way to say that there is nothing.
            return fields.values().any(can_be_blank);
        }
        let more =
            ["additionalProperties", "unevaluatedProperties", "patternProperties", "oneOf", "anyOf", "allOf", "$ref"];
        !given.keys().any(|name| fields.contains_key(name))
            && more.iter().all(|keyword| self.schema.get(keyword).is_none())
    }
}

impl<T: DeserializeOwned> Shape<T> {
    /// Reads JSON that is meant as the answer. The error is written for the model.
    pub fn check(&self, json: &Value) -> Result<T, String> {
        if self.is_echo(json) {
            return Err("that repeats the schema; give data that fits it".into());
        }
        let value = self.read(json)?;
        if self.is_lenient {
            return Ok(value);
        }
        let wrapped = (self.wrapped && super::inside(json).is_none()).then(|| json!({"value": json}));
        let json = wrapped.as_ref().unwrap_or(json);
        // Masked, since the reason goes into the trace and replies do not.
        let faults = self.validator()?.iter_errors(json).take(MOST_FAULTS).map(|fault| {
            match fault.instance_path().as_str().trim_start_matches('/') {
                "" => fault.masked().to_string(),
                path => format!("{path}: {}", fault.masked()),
            }
        });
        match faults.collect::<Vec<_>>().join("; ") {
            faults if !faults.is_empty() => Err(faults),
            _ if self.is_shell(json) => Err("it has none of the schema's fields; give each one, even if empty".into()),
            _ => Ok(value),
        }
    }
}

fn can_be_blank(field: &Value) -> bool {
    field.get("default").is_some() || super::admits(field, "null") || super::admits(field, "array")
}
