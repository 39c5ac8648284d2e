//! The JSON schema of a Rust type, and reading a model's JSON back into it.

mod check;
mod find;

use std::{marker::PhantomData, sync::OnceLock};

use jsonschema::Validator;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Providers take only objects, so any other type travels as the one field of an object.
#[derive(JsonSchema)]
#[schemars(rename = "Value", description = "")]
struct Wrapped<T> {
    #[expect(dead_code, reason = "only its schema is used")]
    value: T,
}

/// How a `T` is asked of a model.
pub(crate) struct Shape<T> {
    pub schema: Value,
    /// Whether a reply need not fit the schema.
    pub is_lenient: bool,
    pub wrapped: bool,
    validator: OnceLock<Result<Validator, String>>,
    of: PhantomData<fn() -> T>,
}

impl<T: JsonSchema> Shape<T> {
    pub fn new() -> Self {
        let schema = schema_of::<T>();
        let wrapped = schema["type"] != "object" || schema.get("oneOf").is_some();
        let schema = match wrapped {
            false => schema,
            // `()`, the input of a tool that takes no arguments.
            true if schema["type"] == "null" => json!({"type": "object", "properties": {}}),
            true => schema_of::<Wrapped<T>>(),
        };
        Self { schema, wrapped, is_lenient: false, validator: OnceLock::new(), of: PhantomData }
    }
}

impl Shape<Value> {
    /// JSON that fits this schema.
    pub fn described_by(schema: Value) -> Self {
        Self { schema, wrapped: false, is_lenient: false, validator: OnceLock::new(), of: PhantomData }
    }
}

impl<T: DeserializeOwned> Shape<T> {
    /// Only a schema given at run time can ask for anything else.
    pub fn wants_an_object(&self) -> bool {
        self.schema.get("type").is_none_or(|kind| kind == "object")
    }

    /// For the system prompt: even a provider that enforces a schema may not show it to the model.
    pub fn instruction(&self) -> String {
        let kind = if self.wants_an_object() { "object" } else { "value" };
        format!("Reply with one JSON {kind} that fits this schema, and nothing else:\n{}", self.schema)
    }

    /// Reads by serde alone. The error is written for the model, and names the field at fault.
    pub fn read(&self, json: &Value) -> Result<T, String> {
        let read = |json| serde_path_to_error::deserialize(json).map_err(|error| error.to_string());
        match json.as_object() {
            Some(fields) if self.wrapped && inside(json).is_some() => read(&fields["value"]),
            // Serde reads a struct from an array too, which would let a stray list pass for one.
            None if !self.wrapped && self.wants_an_object() => Err("expected a JSON object".into()),
            Some(fields) if self.wrapped && fields.is_empty() => read(json).or_else(|_| read(&Value::Null)),
            _ => read(json),
        }
    }
}

/// What a model is told of JSON that was refused.
pub(crate) fn correction(reason: &str) -> String {
    format!("That reply was refused: {reason}\nReply again with the corrected JSON alone.")
}

/// The value in an object that wraps one.
fn inside(json: &Value) -> Option<&Value> {
    json.as_object().filter(|fields| fields.len() == 1)?.get("value")
}

pub(crate) fn list<'a>(schema: &'a Value, keyword: &str) -> Option<&'a [Value]> {
    schema.get(keyword)?.as_array().map(Vec::as_slice)
}

/// Whether a schema names this type, itself or in a variant.
pub(crate) fn admits(schema: &Value, kind: &str) -> bool {
    let any = |keyword| list(schema, keyword).unwrap_or_default().iter();
    schema["type"] == kind
        || any("type").any(|listed| listed == kind)
        || any("anyOf").chain(any("oneOf")).any(|variant| admits(variant, kind))
}

fn schema_of<T: JsonSchema>() -> Value {
    // Small models, and Ollama's tool templates, do not follow references.
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<T>().to_value()
}
