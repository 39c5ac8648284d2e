//! A tool's schema in the form that providers take. The tool still checks its own arguments.

use serde_json::{Map, Value, json};

use crate::vendor::Protocol;

const COMBINED: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// References can multiply a small schema without end.
const MOST_INLINED: usize = 1000;
const DEEPEST: usize = 64;

pub(super) fn adapt(schema: Value, protocol: Protocol) -> Value {
    let is_plain = COMBINED.iter().chain(&["$ref"]).all(|keyword| schema.get(keyword).is_none());
    let mut schema = match schema {
        Value::Object(schema) if is_plain && protocol != Protocol::Ollama => schema,
        schema => {
            let mut root = Simplifier { root: &schema, open: vec!["#"], inlined: 0 }.simplify(&schema, 0);
            fold_variants(&mut root);
            // For the others, keywords such as `not` may still refer to these.
            if protocol == Protocol::Ollama {
                root.retain(|keyword, _| keyword != "$defs" && keyword != "definitions");
            }
            root
        }
    };
    // MCP and schemars leave these out when there are no arguments, and OpenAI requires them.
    schema.insert("type".into(), "object".into());
    schema.entry("properties").or_insert(json!({}));
    schema.into()
}

/// Rewrites `$ref`, `allOf`, `oneOf`, `const` and `true`, which Ollama drops or cannot read.
struct Simplifier<'a> {
    root: &'a Value,
    /// The references that are being inlined.
    open: Vec<&'a str>,
    inlined: usize,
}

impl<'a> Simplifier<'a> {
    fn simplify(&mut self, schema: &'a Value, depth: usize) -> Map<String, Value> {
        let (mut simple, mut parts) = (Map::new(), Vec::new());
        for (keyword, value) in schema.as_object().filter(|_| depth < DEEPEST).into_iter().flatten() {
            let mut inner = |schema| self.simplify(schema, depth + 1);
            match (keyword.as_str(), value) {
                ("$ref", Value::String(reference)) => parts.push(self.inline(reference, depth + 1)),
                ("allOf", Value::Array(all)) => parts.extend(all.iter().map(inner)),
                ("anyOf" | "oneOf", Value::Array(variants)) => {
                    simple.insert("anyOf".into(), variants.iter().map(inner).collect());
                }
                ("const", _) => _ = simple.insert("enum".into(), json!([value])),
                ("properties", Value::Object(fields)) => {
                    let allowed = fields.iter().filter(|(_, field)| **field != false);
                    simple.insert(keyword.clone(), allowed.map(|(name, field)| (name, inner(field))).collect());
                }
                ("items" | "additionalProperties", Value::Object(_)) => {
                    simple.insert(keyword.clone(), inner(value).into());
                }
                _ => _ = simple.insert(keyword.clone(), value.clone()),
            }
        }
        parts.into_iter().for_each(|part| merge(&mut simple, part));
        simple
    }

    /// A recursive reference keeps only its type.
    fn inline(&mut self, reference: &'a str, depth: usize) -> Map<String, Value> {
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer)).unwrap_or(&Value::Null);
        self.inlined += 1;
        if self.open.contains(&reference) || self.inlined > MOST_INLINED {
            return target.get("type").map(|kind| ("type".to_owned(), kind.clone())).into_iter().collect();
        }
        self.open.push(reference);
        let simple = self.simplify(target, depth);
        self.open.pop();
        simple
    }
}

/// Adds a schema that must hold as well.
fn merge(schema: &mut Map<String, Value>, part: Map<String, Value>) {
    for (keyword, more) in part {
        match (schema.get_mut(&keyword), more) {
            (Some(Value::Object(known)), Value::Object(more)) => merge(known, more),
            (Some(Value::Array(known)), Value::Array(mut more)) if keyword == "required" => {
                more.retain(|name| !known.contains(name));
                known.extend(more);
            }
            (Some(_), _) => {}
            (None, more) => _ = schema.insert(keyword, more),
        }
    }
}

/// Turns variants at the root, which providers refuse, into one object that has the fields of them all.
fn fold_variants(root: &mut Map<String, Value>) {
    let Some(Value::Array(variants)) = root.shift_remove("anyOf") else { return };
    let mut forms = Map::new();
    let mut required: Option<Vec<Value>> = None;
    for variant in variants {
        let Value::Object(mut variant) = variant else { continue };
        fold_variants(&mut variant);
        let own = variant.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
        required.get_or_insert_with(|| own.clone()).retain(|name| own.contains(name));
        for (name, field) in variant.get("properties").and_then(Value::as_object).into_iter().flatten() {
            let known = forms.entry(name).or_insert(json!([])).as_array_mut();
            known.filter(|known| !known.contains(field)).into_iter().for_each(|known| known.push(field.clone()));
        }
    }
    for field in forms.values_mut() {
        *field = if field.get(1).is_some() { json!({"anyOf": field}) } else { field[0].take() };
    }
    let required = required.unwrap_or_default();
    merge(root, Map::from_iter([("properties".into(), forms.into()), ("required".into(), required.into())]));
}
