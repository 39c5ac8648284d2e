//! Models behind an HTTP API, reached through rig.

mod chat;
mod chunks;
mod classify;
mod connection;
mod decode;
mod embedder;
mod encode;
mod environment;
mod events;
mod history;
mod outgoing;
mod price;
mod reframe;
mod spec;
mod strict;
mod tool_schema;

#[cfg(feature = "mcp")]
pub(crate) use connection::redact;
pub use embedder::Embedder;
pub use spec::{Spec, SpecError};
