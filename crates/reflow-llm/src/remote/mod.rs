//! Models behind an HTTP API, reached through rig.

mod chat;
mod classify;
mod connection;
mod embedder;
mod history;
mod reframe;
mod spec;
mod strict;
mod vendor;

pub(crate) use chat::Chat;
#[cfg(feature = "mcp")]
pub(crate) use connection::redact;
pub use embedder::Embedder;
pub use spec::{Spec, SpecError};
pub use vendor::key_variables;
