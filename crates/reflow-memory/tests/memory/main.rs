//! reflow-memory through its public API.

mod agents;
mod embedded;
mod graphs;
#[cfg(feature = "minilm")]
mod minilm;
mod stored;
mod suite;
mod support;
