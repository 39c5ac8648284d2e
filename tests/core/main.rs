//! `reflow-core` as a user meets it, one module per topic.

// Some imports and helpers serve only the tests that need the feature.
#![cfg_attr(not(feature = "tokio"), allow(unused_imports, dead_code))]

#[cfg(feature = "full")]
mod adaptive;
mod any_graph;
#[cfg(feature = "tokio")]
mod batches;
#[cfg(feature = "full")]
mod cache;
mod control;
mod dags;
mod drops;
mod errors;
mod events;
mod executors;
mod fan_out;
#[cfg(feature = "full")]
mod fingerprints;
#[cfg(feature = "tokio")]
mod halving;
mod inheritance;
#[cfg(feature = "tokio")]
mod keyed;
mod laws;
#[cfg(feature = "full")]
mod limits;
mod mermaid;
mod nesting;
mod nodes;
mod panics;
mod paths;
mod pools;
mod random;
mod retry;
mod seams;
mod sequences;
#[cfg(feature = "full")]
mod spans;
mod splits;
mod stored;
mod streams;
mod support;
mod tools;
#[cfg(feature = "full")]
mod tower;
mod traces;
mod wrappers;
