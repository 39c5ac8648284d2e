//! Prompts and replies in the trace, for runs that ask for them.

use std::fmt::Display;

use reflow_core::Context;
use serde_json::{Value, json};

use crate::{Finish, Message, Reply, Request};

/// Puts prompts, replies, and tools' arguments and results on their steps, in the JSON of
/// OpenTelemetry's GenAI conventions. Without it, the trace holds none of them.
///
/// Give it to [`RunOptions::extension`](reflow_core::RunOptions::extension).
#[derive(Debug, Clone, Copy)]
pub struct RecordContent;

pub(crate) fn record<T: Display>(cx: &mut Context, key: &'static str, content: impl FnOnce() -> T) {
    if cx.resource::<RecordContent>().is_some() {
        cx.attribute(key, content().to_string());
    }
}

pub(crate) fn record_request(cx: &mut Context, request: &Request) {
    if !request.system.is_empty() {
        record(cx, "gen_ai.system_instructions", || json!([text(&request.system)]));
    }
    let turn = |message: &Message| match message {
        Message::User(said) => json!({"role": "user", "parts": [text(said)]}),
        Message::Assistant(reply) => json!({"role": "assistant", "parts": parts(reply)}),
        Message::Attachment(file) => {
            let modality = if file.media_type().starts_with("image/") { "image" } else { "document" };
            let part =
                json!({"type": "blob", "modality": modality, "mime_type": file.media_type(), "content": file.base64()});
            json!({"role": "user", "parts": [part]})
        }
        Message::Tool { id, .. } => {
            json!({"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": message.text()}]})
        }
    };
    record(cx, "gen_ai.input.messages", || request.messages.iter().map(turn).collect::<Value>());
}

pub(crate) fn record_reply(cx: &mut Context, reply: &Reply) {
    // The conventions' schema for messages has its own word for this one.
    let finish = if reply.finish == Finish::ToolCalls { "tool_call" } else { reply.finish.as_str() };
    let messages = || json!([{"role": "assistant", "parts": parts(reply), "finish_reason": finish}]);
    record(cx, "gen_ai.output.messages", messages);
}

fn text(text: &str) -> Value {
    json!({"type": "text", "content": text})
}

fn parts(reply: &Reply) -> Value {
    let calls = reply.calls.iter();
    let calls =
        calls.map(|call| json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}));
    (!reply.text.is_empty()).then(|| text(&reply.text)).into_iter().chain(calls).collect()
}
