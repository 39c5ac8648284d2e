//! The outputs that an APEX stage declares.

use reflow_core::{Context, Name, Result, Tool};
use serde_json::{Map, Value};

use crate::condition::{Kind, Reference};
use crate::literal;
use crate::tools::object_schema;

pub(super) const SUBMIT: &str = "submit_outputs";

/// Enough to show a model the values that matter, however many stages read the output.
const MAX_CONDITIONS_SHOWN: usize = 8;

/// What conditions expect of one output.
#[derive(Clone, Default)]
pub(super) struct Expected {
    kind: Kind,
    conditions: Vec<String>,
    literals: Vec<String>,
}

impl Expected {
    pub fn add(&mut self, reference: &Reference, condition: &str) {
        self.kind = self.kind.max(reference.kind);
        self.literals.extend(reference.literals.iter().cloned());
        if self.conditions.len() < MAX_CONDITIONS_SHOWN && self.conditions.iter().all(|known| known != condition) {
            self.conditions.push(condition.to_owned());
        }
    }

    /// A model that is not told of `== 'high'` answers "High" or "severe", and the stage is skipped.
    fn schema(&self) -> Value {
        let mut schema = self.kind.schema();
        if !self.conditions.is_empty() {
            schema["description"] = format!("Later stages test it exactly so: {}", self.conditions.join("; ")).into();
        }
        schema
    }
}

#[derive(Clone)]
pub(super) struct Wanted(pub Vec<(String, Expected)>);

impl Wanted {
    /// For outputs that are taken as they are, however near a condition's text.
    pub fn without_literals(mut self) -> Self {
        self.0.iter_mut().for_each(|(_, expected)| expected.literals.clear());
        self
    }

    pub fn names(&self) -> String {
        self.0.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
    }

    pub fn schema(&self) -> Value {
        object_schema(self.0.iter().map(|(name, expected)| (name, expected.schema())))
    }

    /// The declared outputs, each of the type that conditions expect, or all that is wrong with them.
    pub fn take(&self, given: &Value) -> Result<Map<String, Value>, String> {
        let (mut outputs, mut faults) = (Map::new(), Vec::new());
        for (name, Expected { kind, literals, .. }) in &self.0 {
            if let Some(near) = given[name].as_str().and_then(|text| literal::in_doubt(text, literals)) {
                faults.push(format!("the output `{name}` is too near `{near}`: give exactly `{near}` if you mean that, or else a plainly different word"));
            }
            match (&given[name], kind.convert(&given[name])) {
                (_, Some(value)) => drop(outputs.insert(name.clone(), value)),
                (Value::Null, None) => faults.push(format!("the output `{name}` is missing")),
                (_, None) => faults.push(format!("the output `{name}` must be {}", kind.described())),
            }
        }
        if faults.is_empty() { Ok(outputs) } else { Err(faults.join("; ")) }
    }
}

impl Tool<Value, Value> for Wanted {
    async fn call(&self, given: Value, _: &mut Context) -> Result<Value> {
        Ok(self.take(&given)?.into())
    }

    fn name(&self) -> Name {
        SUBMIT.into()
    }
}
