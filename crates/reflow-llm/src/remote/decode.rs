//! A whole reply from rig, or the reason why it is none.

use std::sync::Arc;

use rig_core::{
    ProviderError,
    completion::{CompletionResponse, FinishReason},
    message::StopReason,
};
use serde_json::Value;

use super::{connection::Connection, encode::allows, events::error_in};
use crate::{ErrorClass, Finish, ModelError, Reply, ToolCall, ToolChoice, vendor::Protocol};

pub(super) fn decode(
    response: CompletionResponse,
    choice: &ToolChoice,
    connection: &Connection,
) -> Result<Reply, ModelError> {
    let cost = connection.cost(&response.usage, response.model());
    // rig may pass over an error that comes beside a reply. Only Ollama's frames have not been searched.
    if let Some(error) = response.raw.get("error").and_then(|_| error_in(&response.raw, false)) {
        return Err(connection.failed(&ProviderError::from_provider_body(error.to_string()), true).with_cost(cost));
    }
    let fail = |(class, detail): (_, String)| connection.error(class, &detail).with_cost(cost);
    let calls = response.tool_calls().map(|call| ToolCall {
        id: call.id.wire().into_owned(),
        name: call.function.name.to_string(),
        arguments: match &call.function.invalid_arguments {
            Some(text) => text.as_str().into(),
            None => call.function.arguments_value(),
        },
    });
    let calls: Vec<_> = calls.collect();
    // Ollama's Responses API calls a reply `completed` even if the cap cut it short.
    let is_at_cap =
        connection.uses_responses && connection.spec.max_tokens.is_some_and(|cap| cost.output_tokens >= cap);
    let finish = match finish(&response, connection.spec.vendor.protocol).map_err(fail)? {
        Finish::Stop | Finish::ToolCalls if is_at_cap => Ok(Finish::Length),
        Finish::ToolCalls if calls.is_empty() => Err("it stopped to call a tool, but named none"),
        Finish::Stop | Finish::ToolCalls if !obeys(choice, &calls) => Err("the model did not follow `tool_choice`"),
        Finish::Stop if !calls.is_empty() => Ok(Finish::ToolCalls),
        finish => Ok(finish),
    };
    let finish = finish.map_err(|detail| fail((ErrorClass::Malformed, detail.into())))?;
    // rig leaves a turn out of later requests if it did not know its finish reason.
    let head = response.head().with_stop(if calls.is_empty() { StopReason::Stop } else { StopReason::ToolUse });
    Ok(Reply {
        text: response.text(),
        calls,
        finish,
        cost,
        model: response.model().map(str::to_owned),
        original: Some(Arc::new(head.with_content(response.choice))),
    })
}

fn obeys(choice: &ToolChoice, calls: &[ToolCall]) -> bool {
    let must_call = matches!(choice, ToolChoice::Required | ToolChoice::Named(_));
    !(must_call && calls.is_empty()) && calls.iter().all(|call| allows(choice, &call.name))
}

fn finish(response: &CompletionResponse, protocol: Protocol) -> Result<Finish, (ErrorClass, String)> {
    let stopped = |class, reason: &str| {
        let cause = response.raw["candidates"][0]["finishMessage"].as_str().map(|words| format!(": {words}"));
        Err((class, format!("it stopped with `{reason}`{}", cause.unwrap_or_default())))
    };
    match protocol {
        // rig takes the first of these for a whole answer, and the second for the token cap.
        Protocol::Anthropic => match response.raw["stop_reason"].as_str() {
            Some(reason @ "pause_turn") => return stopped(ErrorClass::Truncated, reason),
            Some(reason @ "model_context_window_exceeded") => return stopped(ErrorClass::ContextTooLong, reason),
            _ => {}
        },
        Protocol::OpenAi(_) if is_refusal(&response.raw) => return Ok(Finish::ContentFilter),
        _ => {}
    }
    match (response.finish_reason(), &response.error) {
        // A reply that gets here has ended, so it is whole even if it does not say why.
        (None, _) => Ok(Finish::Stop),
        (Some(FinishReason::ContentFilter), _) => Ok(Finish::ContentFilter),
        (Some(FinishReason::Length), _) => Ok(Finish::Length),
        (Some(FinishReason::Other(reason)), _) => match reason.to_ascii_lowercase().as_str() {
            "stop" | "eos" | "eos_token" | "stop_token" | "stop_sequence" | "end" | "end_turn" | "endoftext"
            | "complete" | "completed" | "finished" => Ok(Finish::Stop),
            "tool_call" | "tool_calls" | "tool_use" | "function_call" => Ok(Finish::ToolCalls),
            "length" | "max_length" | "max_tokens" | "max_output_tokens" => Ok(Finish::Length),
            "safety" | "recitation" | "language" | "sensitive" | "refusal" | "content_filtered" => {
                Ok(Finish::ContentFilter)
            }
            "model_context_window_exceeded" => stopped(ErrorClass::ContextTooLong, &reason),
            "malformed_function_call" | "unexpected_tool_call" => stopped(ErrorClass::Malformed, &reason),
            // Such as DeepSeek's `insufficient_system_resource`.
            _ => stopped(ErrorClass::Unavailable, &reason),
        },
        (_, Some(error)) => Err((ErrorClass::Unavailable, error.clone())),
        (Some(FinishReason::ToolCalls), _) => Ok(Finish::ToolCalls),
        _ => Ok(Finish::Stop),
    }
}

/// rig gives OpenAI's refusals as text.
fn is_refusal(raw: &Value) -> bool {
    let items = raw["output"].as_array().into_iter().flatten();
    let parts = items.filter_map(|item| item["content"].as_array()).flatten();
    parts
        .chain([&raw["choices"][0]["message"]])
        .any(|part| part["refusal"].as_str().is_some_and(|words| !words.is_empty()))
}
