//! What is said to a model, and what it says back.

use std::sync::Arc;

use reflow_core::{Cost, Usage};
use rig_core::message::AssistantMessage;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::Attachment;

/// One call to a model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// The system prompt, or nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub system: String,
    /// The conversation, oldest first.
    pub messages: Vec<Message>,
    /// The tools that the model may ask for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: Vec<ToolDefinition>,
    /// Whether it must ask for one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tool_choice: ToolChoice,
    /// A JSON schema for the reply's text, enforced by providers that can.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schema: Option<Value>,
}

impl Request {
    /// A conversation of one user message.
    pub fn new(text: impl Into<String>) -> Self {
        Self { messages: vec![Message::User(text.into())], ..Self::default() }
    }

    /// Sets the system prompt.
    #[must_use]
    pub fn system(mut self, text: impl Into<String>) -> Self {
        self.system = text.into();
        self
    }

    /// Adds an image or a PDF to the last message.
    #[must_use]
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.messages.push(Message::Attachment(attachment));
        self
    }

    /// Bytes of text in the prompt and the conversation.
    pub(crate) fn size(&self) -> usize {
        self.system.len() + self.messages.iter().map(|message| message.text().len()).sum::<usize>()
    }
}

/// One turn of a conversation.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Message {
    /// Text for the model.
    User(String),
    /// An earlier reply.
    Assistant(Reply),
    /// The answer to one tool call of the reply before it.
    Tool {
        /// The [`ToolCall::id`] that this answers.
        id: String,
        /// What the tool returned, or why it failed.
        output: Result<String, String>,
    },
    /// An image or a PDF. It is part of the tool's result that it follows, or else of what the user says.
    Attachment(Attachment),
}

impl Message {
    /// The text of this turn, whoever wrote it. An attachment has none.
    pub fn text(&self) -> &str {
        match self {
            Self::User(text) | Self::Tool { output: Ok(text) | Err(text), .. } => text,
            Self::Assistant(reply) => reply.text(),
            Self::Attachment(_) => "",
        }
    }
}

/// A tool as a model sees it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolDefinition {
    /// The name to call it by.
    pub name: String,
    /// What it does, and when to use it.
    pub description: String,
    /// The JSON schema of its arguments.
    pub schema: Value,
}

/// Whether a model must call a tool.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolChoice {
    /// It decides.
    #[default]
    Auto,
    /// It must call none.
    None,
    /// It must call at least one.
    Required,
    /// It must call the one of this name.
    Named(String),
}

/// A model's request to run a tool.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// Pairs the call with its [`Message::Tool`].
    pub id: String,
    /// The tool's name.
    pub name: String,
    /// A JSON object or, if the model wrote something else, that text as a string.
    pub arguments: Value,
}

/// Why a model stopped writing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finish {
    /// It had finished.
    #[default]
    Stop,
    /// It is waiting for the results of its tool calls.
    ToolCalls,
    /// It reached the token cap. A [`Model`](crate::Model) reports this as an error.
    Length,
    /// The provider withheld the reply. A [`Model`](crate::Model) reports this as an error.
    ContentFilter,
}

impl Finish {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Stop => "stop",
            Self::ToolCalls => "tool_calls",
            Self::Length => "length",
            Self::ContentFilter => "content_filter",
        }
    }
}

/// A model's whole answer.
///
/// Its serial form keeps what its provider wants back in later turns, such as signed reasoning.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub(crate) text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) finish: Finish,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) cost: Cost,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) model: Option<String>,
    /// The turn as it arrived. Providers want their signed reasoning back with a tool's result.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "if_readable")]
    pub(crate) original: Option<Arc<AssistantMessage>>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// This part is in rig's format, which may change. Without it, a reply goes back as its text and calls.
fn if_readable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Arc<AssistantMessage>>, D::Error> {
    Ok(serde_json::from_value(Value::deserialize(deserializer)?).ok())
}

impl Reply {
    /// A reply of plain text.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// A reply that calls one tool.
    pub fn call(name: impl Into<String>, arguments: Value) -> Self {
        Self::default().and_call(name, arguments)
    }

    /// Adds a tool call, with an id made from its position.
    #[must_use]
    pub fn and_call(self, name: impl Into<String>, arguments: Value) -> Self {
        let id = format!("call_{}", self.calls.len());
        self.with_call(ToolCall { id, name: name.into(), arguments })
    }

    /// Adds a tool call that has the provider's own id.
    #[must_use]
    pub fn with_call(mut self, call: ToolCall) -> Self {
        self.calls.push(call);
        self.original = None;
        if self.finish == Finish::Stop {
            self.finish = Finish::ToolCalls;
        }
        self
    }

    /// Sets why the model stopped.
    #[must_use]
    pub fn with_finish(mut self, finish: Finish) -> Self {
        self.finish = finish;
        self
    }

    /// Sets the tokens that the call used.
    #[must_use]
    pub fn with_usage(self, usage: Usage) -> Self {
        self.with_cost(usage.into())
    }

    /// Sets those tokens by kind, and their price.
    #[must_use]
    pub fn with_cost(mut self, cost: Cost) -> Self {
        self.cost = cost;
        self
    }

    /// What the model wrote, without its reasoning.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Takes the text.
    pub fn into_text(self) -> String {
        self.text
    }

    /// The tools that the model asks for, in its order.
    pub fn calls(&self) -> &[ToolCall] {
        &self.calls
    }

    /// Why the model stopped.
    pub fn finish(&self) -> Finish {
        self.finish
    }

    /// The tokens that the call used, as the provider counted them.
    pub fn usage(&self) -> Usage {
        self.cost.usage()
    }

    /// Those tokens by kind, and their price.
    pub fn cost(&self) -> Cost {
        self.cost
    }
}

impl From<&str> for Reply {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Reply {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}
