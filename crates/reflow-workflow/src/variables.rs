//! What a workflow takes from its caller.

use std::path::Path;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::Input;
use crate::model::{Definition, Format};
use crate::nerve::builtins::builtin;
use crate::tools::as_text;

/// A variable that a run can set.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// Whether no run starts without it.
    pub required: bool,
    /// Its value under `defaults`.
    pub default: Option<Value>,
}

impl Definition {
    /// Whether a Nerve template has this variable, or an APEX stage lists it under `inputs`.
    #[doc(hidden)]
    pub fn names_variable(&self, name: &str) -> bool {
        self.variables.contains(name)
    }

    /// Whether anything gets to see this variable. APEX agents and registered nodes see them all.
    #[doc(hidden)]
    pub fn reads_variable(&self, name: &str) -> bool {
        let has_node = self.stages.iter().any(|stage| !self.agents.contains_key(&stage.agent));
        self.format == Format::Apex || self.version.is_first() || has_node || self.names_variable(name)
    }

    /// The variables that it names, with `task` first, and without built-ins and those that the environment sets.
    pub fn variables(&self) -> Vec<Variable> {
        let actors = || self.stages.iter().filter_map(|stage| self.agents.get(&stage.agent)?.actor.as_ref());
        let is_open = |name: &&str| *name != "task" && Self::is_argument(name);
        let variable = |name: &str| Variable {
            name: name.to_owned(),
            required: actors().any(|actor| actor.needs.contains_key(name)),
            default: actors().find_map(|actor| actor.defaults.get(name).cloned()),
        };
        ["task"].into_iter().chain(self.variables.iter().map(String::as_str).filter(is_open)).map(variable).collect()
    }

    /// A caller does not get to replace a built-in or a value of the environment.
    pub(crate) fn is_argument(name: &str) -> bool {
        std::env::var_os(name).is_none() && builtin(name, Path::new("")).is_none()
    }

    /// Its name as providers take that of a tool: up to 64 letters, digits, `-` and `_`.
    pub fn tool_name(&self) -> String {
        self.name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).take(64).collect()
    }

    /// The JSON schema of its [`variables`](Self::variables), for offering it as a tool.
    pub fn input_schema(&self) -> Value {
        let variables = self.variables();
        let property = |Variable { name, default, .. }: &Variable| match default {
            Some(value) => json!({ "type": "string", "description": format!("By default: {}", as_text(value)) }),
            None if name == "task" => json!({ "type": "string", "description": "What to do, in words" }),
            None => json!({ "type": "string" }),
        };
        let properties: Map<_, _> = variables.iter().map(|one| (one.name.clone(), property(one))).collect();
        let required = Vec::from_iter(variables.iter().filter(|one| one.required).map(|one| &one.name));
        json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
    }

    /// The input for a call with these arguments. One that the [schema](Self::input_schema) lacks is an error.
    pub fn input(&self, arguments: &Value) -> Result<Input, String> {
        let (known, mut input) = (Vec::from_iter(self.variables().into_iter().map(|one| one.name)), Input::new());
        for (name, value) in arguments.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            input = match name.as_str() {
                "task" if as_text(value).trim().is_empty() => input,
                "task" => input.task(as_text(value)),
                _ if known.contains(name) => input.variable(name, value.clone()),
                _ => return Err(format!("there is no argument `{name}`; there are: {}", known.join(", "))),
            };
        }
        Ok(input)
    }
}
