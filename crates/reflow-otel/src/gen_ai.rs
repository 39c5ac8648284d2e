//! The GenAI semantic conventions, version 1.41, for steps that carry their attributes.

use std::borrow::Cow;

use opentelemetry::{Array, Value};
use reflow_core::{Attribute, Step};

pub(crate) const OPERATION: &str = "gen_ai.operation.name";
pub(crate) const PROVIDER: &str = "gen_ai.provider.name";
pub(crate) const MODEL: &str = "gen_ai.request.model";
pub(crate) const FIRST_CHUNK: &str = "gen_ai.response.time_to_first_chunk";
pub(crate) const ERROR_TYPE: &str = "error.type";

/// Whether an attribute holds a prompt or a payload.
pub(crate) fn is_content(key: &str) -> bool {
    key.starts_with("content.")
        || matches!(
            key,
            "gen_ai.input.messages"
                | "gen_ai.output.messages"
                | "gen_ai.system_instructions"
                | "gen_ai.tool.definitions"
                | "gen_ai.tool.call.arguments"
                | "gen_ai.tool.call.result"
                | "gen_ai.retrieval.query.text"
                | "gen_ai.retrieval.documents"
        )
}

/// The operation and what it acts on, such as `chat gpt-5` or `execute_tool search`.
pub(crate) fn span_name(step: &Step) -> Option<String> {
    let Attribute::Text(operation) = step.attribute(OPERATION)? else { return None };
    let subject = match &**operation {
        "invoke_agent" => "gen_ai.agent.name",
        "execute_tool" => "gen_ai.tool.name",
        "retrieval" => "gen_ai.data_source.id",
        _ => MODEL,
    };
    Some(step.attribute(subject).map_or_else(|| operation.to_string(), |subject| format!("{operation} {subject}")))
}

/// An attribute's value, in the type that the conventions give its key.
pub(crate) fn value(key: &str, attribute: &Attribute) -> Value {
    match attribute {
        Attribute::Text(text) if key == "gen_ai.response.finish_reasons" => {
            Value::Array(Array::String(vec![text.to_string().into()]))
        }
        Attribute::Text(text) if key == PROVIDER && *text == "mistral" => "mistral_ai".into(),
        Attribute::Text(text) if key == PROVIDER && *text == "gemini" => "gcp.gemini".into(),
        Attribute::Text(text) if key == PROVIDER && *text == "azure" => "azure.ai.openai".into(),
        Attribute::Text(text) => Cow::from(text.clone()).into(),
        Attribute::Bool(flag) => (*flag).into(),
        Attribute::Int(number) => (*number).into(),
        Attribute::Float(number) => (*number).into(),
    }
}
