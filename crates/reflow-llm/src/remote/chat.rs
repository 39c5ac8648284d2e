//! The one [`Provider`] for all three chat protocols.

use std::sync::Arc;

use futures::StreamExt;
use reflow_core::{Context, Usage};
use rig_core::{
    DynModel, ProviderError,
    catalog::Catalog,
    completion::{self, CompletionRequest, CompletionResponse, FinishReason, ReplayTarget},
    operation::Completion,
    streaming::{Item, StreamEvent},
};
use serde_json::{Value, json};

use super::{
    connection::Connection,
    history::{history, tool_name},
    reframe::{LONGEST_REPLY, TooLong},
    spec::{Spec, SpecError},
    strict::strict,
    vendor::Protocol,
};
use crate::{ErrorClass, Finish, ModelError, Provider, Reply, Request, ToolCall};

/// Anthropic requires a cap. This one is for models whose own limit rig does not know.
const FALLBACK_MAX_TOKENS: u64 = 4096;

pub(crate) struct Chat {
    connection: Connection,
    model: DynModel<Completion>,
    target: Box<dyn ReplayTarget + Send>,
}

impl Chat {
    pub fn connect(mut spec: Spec) -> Result<Self, SpecError> {
        if spec.vendor.protocol == Protocol::Ollama {
            // Left to itself, Ollama silently drops whatever does not fit the context.
            spec.params.entry("truncate").or_insert(false.into());
            spec.params.entry("shift").or_insert(false.into());
        }
        let connection = Connection::new(spec)?;
        let name = connection.spec.model.as_str();
        let (model, target): (_, Box<dyn ReplayTarget + Send>) = match connection.spec.vendor.protocol {
            Protocol::Ollama => {
                let model = connection.ollama().native_completion(name);
                (model.clone().erase(), Box::new(model.wire))
            }
            Protocol::OpenAi(dialect) => {
                let model = connection.openai(dialect).chat(name);
                (model.clone().erase(), Box::new(model.wire))
            }
            Protocol::Anthropic => {
                let mut model = connection.anthropic().completion(name);
                model.wire.default_max_tokens.get_or_insert(FALLBACK_MAX_TOKENS);
                (model.clone().erase(), Box::new(model.wire))
            }
        };
        Ok(Self { connection, model, target })
    }

    fn encode(&self, request: Request) -> Result<CompletionRequest, ModelError> {
        let spec = &self.connection.spec;
        let mut encoded = CompletionRequest::new("");
        encoded.chat_history = history(request.system, request.messages, &*self.target)?;
        for mut tool in request.tools {
            // MCP and schemars leave this out when there are no arguments, and OpenAI requires it.
            if let Some(schema) = tool.schema.as_object_mut() {
                schema.entry("type").or_insert("object".into());
                schema.entry("properties").or_insert(json!({}));
            }
            let name = tool_name(tool.name)?;
            encoded.tools.push(completion::ToolDefinition::new(name, tool.description, tool.schema));
        }
        let schema = match spec.vendor.protocol {
            Protocol::Ollama => request.schema,
            protocol => request.schema.filter(|_| takes_schemas(spec)).and_then(|schema| strict(&schema, protocol)),
        };
        encoded.output_schema = schema.and_then(|schema| schema.try_into().ok());
        encoded.max_tokens = spec.max_tokens;
        encoded.options.reasoning = spec.reasoning;
        encoded.additional_params = (!spec.params.is_empty()).then(|| spec.params.clone().into());
        Ok(encoded)
    }

    async fn stream(&self, request: CompletionRequest, cx: &mut Context) -> Result<Reply, ModelError> {
        let connection = &self.connection;
        let mut stream = connection.open(&self.model, request)?;
        let mut received = 0;
        while let Some(item) = stream.next().await {
            match item {
                Ok(Item::Event(StreamEvent::Text { text, .. })) => {
                    received += text.len();
                    cx.delta(&text);
                }
                Ok(Item::Event(StreamEvent::Reasoning { text, .. } | StreamEvent::Arguments { json: text, .. })) => {
                    received += text.len();
                }
                Ok(_) => {}
                Err(error) => {
                    let usage = usage_so_far(&stream.partial().raw["usage"]);
                    return Err(connection.failed(&error, received > 0).with_usage(usage));
                }
            }
            if received > LONGEST_REPLY {
                return Err(connection.error(ErrorClass::TokenCap, &TooLong.to_string()));
            }
        }
        let response = stream.finish().await.map_err(|error| connection.failed(&error, true))?;
        self.decode(response)
    }

    fn decode(&self, mut response: CompletionResponse) -> Result<Reply, ModelError> {
        // A reply that gets here has ended, so it is whole even if it does not say why, which rig holds against it.
        if response.finish_reason().is_none() {
            response.error = None;
        }
        let usage = usage(&response.usage);
        let fail = |class, detail: &str| Err(self.connection.error(class, detail).with_usage(usage));
        // rig passes over an error that comes beside a choice, as OpenRouter's do.
        if response.raw["error"].is_object() {
            let error = ProviderError::from_provider_body(json!({"error": response.raw["error"]}).to_string());
            return Err(self.connection.failed(&error, true).with_usage(usage));
        }
        // It gives OpenAI's refusal, and a turn that Anthropic paused, as a whole answer.
        let refusal = response.raw["choices"][0]["message"]["refusal"].as_str();
        if response.raw["stop_reason"] == "pause_turn" {
            return fail(ErrorClass::Truncated, "it stopped with `pause_turn`");
        }
        let finish = match (response.finish_reason(), &response.error) {
            (Some(FinishReason::ContentFilter), _) => Finish::ContentFilter,
            _ if refusal.is_some_and(|words| !words.is_empty()) => Finish::ContentFilter,
            (Some(FinishReason::Length), _) => Finish::Length,
            (_, Some(error)) => return fail(ErrorClass::Unavailable, error),
            // Such as DeepSeek's `insufficient_system_resource`.
            (Some(FinishReason::Other(reason)), _) => {
                return fail(ErrorClass::Unavailable, &format!("it stopped with `{reason}`"));
            }
            _ if response.tool_calls().next().is_some() => Finish::ToolCalls,
            (Some(FinishReason::ToolCalls), _) => {
                return fail(ErrorClass::Malformed, "it stopped to call a tool, but named none");
            }
            _ => Finish::Stop,
        };
        let calls = response.tool_calls().map(|call| ToolCall {
            id: call.id.wire().into_owned(),
            name: call.function.name.to_string(),
            arguments: match &call.function.invalid_arguments {
                Some(text) => text.as_str().into(),
                None => call.function.arguments_value(),
            },
        });
        Ok(Reply {
            text: response.text(),
            calls: calls.collect(),
            finish,
            cost: usage.into(),
            model: response.model().map(str::to_owned),
            original: Some(Arc::new(response.head().with_content(response.choice))),
        })
    }
}

impl Provider for Chat {
    fn name(&self) -> &str {
        self.connection.spec.provider()
    }

    fn model(&self) -> &str {
        self.connection.spec.model()
    }

    async fn complete(&self, request: Request, cx: &mut Context) -> Result<Reply, ModelError> {
        let request = self.encode(request)?;
        self.connection.in_time(self.stream(request, cx)).await
    }
}

/// A model that cannot enforce a schema refuses a request that has one. An unknown model is tried.
fn takes_schemas(spec: &Spec) -> bool {
    Catalog::builtin().resolve(&spec.to_string()).is_none_or(|model| model.structured_output)
}

pub(super) fn usage(usage: &completion::Usage) -> Usage {
    Usage { input_tokens: usage.input_tokens.unwrap_or(0), output_tokens: usage.output_tokens.unwrap_or(0) }
}

/// What a broken stream had reported, in Anthropic's or OpenAI's words.
fn usage_so_far(usage: &Value) -> Usage {
    let sum = |keys: &[&str]| keys.iter().filter_map(|key| usage[key].as_u64()).fold(0, u64::saturating_add);
    Usage {
        input_tokens: sum(&["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "prompt_tokens"]),
        output_tokens: sum(&["output_tokens", "completion_tokens"]),
    }
}
