#![doc = include_str!("../README.md")]

mod agent;
mod attachment;
mod budget;
mod content;
mod error;
mod extract;
mod message;
mod model;
mod prompt;
mod reasoning;
mod remote;
mod schema;
mod scripted;
mod secrets;
#[cfg(feature = "tools")]
mod tools;

#[cfg(feature = "mcp")]
pub use agent::McpServer;
#[cfg(feature = "mcp-server")]
pub use agent::McpService;
pub use agent::{Agent, AgentTool, Conversation, Decision, StepLimit, Update, updates};
pub use attachment::Attachment;
pub use budget::Budget;
pub use content::RecordContent;
pub use error::{ErrorClass, ModelError};
pub use extract::{Extract, REFUSED};
pub use message::{Finish, Message, Reply, Request, ToolCall, ToolChoice, ToolDefinition};
pub use model::{Model, Provider};
pub use prompt::Prompt;
pub use remote::{Embedder, Spec, SpecError, key_variables};
pub use scripted::Scripted;
pub use secrets::{is_secret_variable, keep_secret, mask_secrets};
#[cfg(feature = "tools")]
pub use tools::{FileEdit, Files, Shell};
