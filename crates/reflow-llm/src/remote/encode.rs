//! A request and a spec's settings, as each protocol wants them.

use rig_core::{
    completion::{self, CacheRetention, CompletionRequest, Effort, Reasoning, ReplayTarget},
    message,
};
use serde_json::{Map, Value, json};

use super::{
    history::{history, tool_name},
    spec::Spec,
    strict::strict,
    tool_schema,
};
use crate::{ErrorClass, Message, ModelError, Request, ToolChoice, vendor::Protocol};

pub(super) fn encode(
    mut request: Request,
    spec: &Spec,
    target: &dyn ReplayTarget,
) -> Result<CompletionRequest, ModelError> {
    let protocol = spec.vendor.protocol;
    let mut encoded = CompletionRequest::new("");
    encoded.options.cache = cache(&request, spec);
    encoded.tool_choice = tool_choice(&mut request, protocol)?;
    encoded.chat_history = history(request.system, request.messages, target)?;
    for tool in request.tools {
        let schema = tool_schema::adapt(tool.schema, protocol);
        encoded.tools.push(completion::ToolDefinition::new(tool_name(tool.name)?, tool.description, schema));
    }
    // A model that cannot enforce a schema refuses a request that has one. An unknown model is tried.
    let takes_schemas = || spec.listing().is_none_or(|model| model.structured_output);
    let schema = match protocol {
        Protocol::Ollama => request.schema,
        // Before Gemini 3, a schema and tools exclude each other.
        Protocol::Gemini if !encoded.tools.is_empty() => None,
        _ => request.schema.filter(|_| takes_schemas()).and_then(|schema| strict(&schema, protocol)),
    };
    encoded.output_schema = schema.and_then(|schema| schema.try_into().ok());
    encoded.max_tokens = spec.max_tokens;
    encoded.options.reasoning = spec.reasoning.map(|reasoning| as_the_model_takes_it(reasoning, spec));
    encoded.additional_params = (!spec.params.is_empty()).then(|| spec.params.clone().into());
    Ok(encoded)
}

/// Claude caches only when asked, and a write costs extra. So it is asked when more turns are likely.
fn cache(request: &Request, spec: &Spec) -> Option<CacheRetention> {
    let is_claude = spec.vendor.protocol == Protocol::Anthropic
        || (spec.vendor.name == "openrouter" && spec.model.starts_with("anthropic/"));
    let is_conversation = || request.messages.iter().any(|message| matches!(message, Message::Assistant(_)));
    let goes_on = !request.tools.is_empty() || (request.schema.is_none() && is_conversation());
    (is_claude && spec.prompt_cache.unwrap_or(goes_on)).then_some(CacheRetention::Short)
}

fn tool_choice(request: &mut Request, protocol: Protocol) -> Result<Option<message::ToolChoice>, ModelError> {
    let refuse = |detail: String| Err(ModelError::new(ErrorClass::BadRequest, detail));
    let choice = match &request.tool_choice {
        ToolChoice::Named(name) if request.tools.iter().all(|tool| tool.name != *name) => {
            return refuse(format!("`tool_choice` names `{name}`, which is not among the tools"));
        }
        ToolChoice::Required if request.tools.is_empty() => {
            return refuse("a tool is required, and none is offered".into());
        }
        ToolChoice::Auto => return Ok(None),
        ToolChoice::None => message::ToolChoice::None,
        ToolChoice::Required => message::ToolChoice::Required,
        ToolChoice::Named(name) => message::ToolChoice::Specific { function_names: vec![tool_name(name.clone())?] },
    };
    // Ollama has no such setting, so it is shown only the tools that it may call.
    if protocol == Protocol::Ollama {
        request.tools.retain(|tool| allows(&request.tool_choice, &tool.name));
        return Ok(None);
    }
    Ok(Some(choice).filter(|_| !request.tools.is_empty()))
}

pub(super) fn allows(choice: &ToolChoice, tool: &str) -> bool {
    match choice {
        ToolChoice::Auto | ToolChoice::Required => true,
        ToolChoice::None => false,
        ToolChoice::Named(name) => name == tool,
    }
}

/// Some models take a number of tokens and no level.
fn as_the_model_takes_it(reasoning: Reasoning, spec: &Spec) -> Reasoning {
    let support = spec.listing().map(|model| &model.reasoning).filter(|support| support.levels.is_empty());
    let range = support.and_then(|support| support.budget.as_ref());
    let (Reasoning::Effort(effort), Some(range), Protocol::Anthropic | Protocol::Gemini) =
        (reasoning, range, spec.vendor.protocol)
    else {
        return reasoning;
    };
    let tokens: u32 = match effort {
        Effort::Minimal => 1024,
        Effort::Low => 2048,
        Effort::Medium => 8192,
        Effort::High => 16_384,
        Effort::XHigh => 24_576,
        _ => 32_768,
    };
    // The answer needs room under the same cap.
    let cap = spec.max_tokens.or(spec.listing().and_then(|model| model.max_output_tokens).map(u64::from));
    let room = cap.and_then(|cap| u32::try_from(cap / 2).ok()).unwrap_or(u32::MAX);
    Reasoning::Budget { tokens: tokens.min(room).min(*range.end()).max(*range.start()) }
}

/// Gemini wants `temperature` and its like inside `generationConfig`.
pub(super) fn nest_for_gemini(params: Map<String, Value>) -> Map<String, Value> {
    let (mut outer, mut config) = (Map::new(), Map::new());
    for (name, value) in params {
        match (name.to_ascii_lowercase().replace('_', "").as_str(), value) {
            ("generationconfig", Value::Object(more)) => config.extend(more),
            ("safetysettings" | "cachedcontent" | "tools" | "toolconfig" | "servicetier" | "store", value) => {
                outer.insert(name, value);
            }
            ("stop", value) => _ = config.insert("stopSequences".into(), value),
            (_, value) => _ = config.insert(name, value),
        }
    }
    outer.extend((!config.is_empty()).then(|| ("generationConfig".to_owned(), json!(config))));
    outer
}
