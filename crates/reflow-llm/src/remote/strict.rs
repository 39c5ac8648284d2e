//! The part of JSON Schema that hosted providers enforce. They refuse a request that asks for more.

use serde_json::{Map, Value, json};

use crate::{
    schema::{admits, list},
    vendor::Protocol,
};

/// Keywords that change which shapes fit, so that a schema would be wrong without them.
const BEYOND: [&str; 4] = ["$ref", "allOf", "prefixItems", "patternProperties"];

// OpenAI's limits. Anthropic does not publish its own for size.
const DEEPEST: usize = 10;
const MOST_PROPERTIES: usize = 5000;
const MOST_CHOICES: usize = 1000;
/// The lowest of its limits on the text of choices.
const MOST_CHOICE_BYTES: usize = 15_000;
/// Anthropic's limit. Every `Option` is a union.
const MOST_UNIONS: usize = 16;

/// The schema without bounds and patterns, or nothing if the rest cannot be enforced.
pub(super) fn strict(schema: &Value, protocol: Protocol) -> Option<Value> {
    let mut tally = Tally::default();
    let strict = tally.cut(schema, 0).filter(|schema| schema["type"] == "object")?;
    let fits = tally.properties <= MOST_PROPERTIES
        && tally.choices <= MOST_CHOICES
        && tally.choice_bytes <= MOST_CHOICE_BYTES
        && (tally.unions <= MOST_UNIONS || protocol != Protocol::Anthropic);
    fits.then_some(strict)
}

#[derive(Default)]
struct Tally {
    properties: usize,
    choices: usize,
    choice_bytes: usize,
    unions: usize,
}

impl Tally {
    fn cut(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        if depth > DEEPEST || BEYOND.iter().any(|keyword| schema.get(keyword).is_some()) {
            return None;
        }
        let mut cut = match (schema.get("anyOf").or(schema.get("oneOf")), schema.get("type")) {
            (Some(variants), None) if schema.get("properties").is_none() => {
                self.unions += 1;
                let variants = variants.as_array()?.iter().map(|variant| self.cut(variant, depth));
                json!({"anyOf": variants.collect::<Option<Vec<_>>>()?})
            }
            (None, Some(kind)) => self.typed(schema, kind, depth)?,
            _ => return None,
        };
        if let Some(description) = schema.get("description") {
            cut["description"] = description.clone();
        }
        Some(cut)
    }

    fn typed(&mut self, schema: &Value, kind: &Value, depth: usize) -> Option<Value> {
        self.unions += usize::from(kind.is_array());
        let mut cut = json!({"type": kind});
        if admits(schema, "object") {
            let properties = self.properties(schema, depth + 1)?;
            (cut["required"], cut["additionalProperties"]) = (properties.keys().cloned().collect(), false.into());
            cut["properties"] = properties.into();
        }
        if admits(schema, "array") {
            cut["items"] = self.cut(schema.get("items")?, depth + 1)?;
        }
        let Some(choices) = schema.get("const").map(std::slice::from_ref).or(list(schema, "enum")) else {
            return Some(cut);
        };
        self.choices += choices.len();
        self.choice_bytes += choices.iter().filter_map(Value::as_str).map(str::len).sum::<usize>();
        if choices.iter().any(|choice| choice.is_object() || choice.is_array()) {
            return None;
        }
        match kind.as_array().map(Vec::as_slice) {
            None => Some(json!({"type": kind, "enum": choices})),
            // Anthropic refuses `enum` beside a list of types, which is how an optional enum comes.
            Some([kind, null]) if null == "null" && choices.contains(&Value::Null) => {
                let choices: Vec<_> = choices.iter().filter(|choice| !choice.is_null()).collect();
                Some(json!({"anyOf": [{"type": kind, "enum": choices}, {"type": "null"}]}))
            }
            Some(_) => None,
        }
    }

    /// Providers want the object closed, and every property required.
    fn properties(&mut self, schema: &Value, depth: usize) -> Option<Map<String, Value>> {
        let is_closed = schema.get("additionalProperties").is_none_or(|more| more == false);
        let properties = schema.get("properties")?.as_object().filter(|fields| is_closed && !fields.is_empty())?;
        self.properties += properties.len();
        let required = list(schema, "required").unwrap_or_default();
        let cut = |(name, property): (&String, &Value)| {
            // Otherwise the model would have to make up a value that it may leave out.
            let has_a_value = required.iter().any(|required| required == name)
                || property.get("default").is_some()
                || admits(property, "null");
            Some((name.clone(), self.cut(property, depth).filter(|_| has_a_value)?))
        };
        properties.iter().map(cut).collect()
    }
}
