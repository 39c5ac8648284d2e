//! `reflow-core` as a user meets it, one module per topic.

#[cfg(feature = "full")]
mod adaptive;
mod batches;
mod control;
mod dags;
mod drops;
mod errors;
mod events;
mod executors;
mod fan_out;
#[cfg(feature = "full")]
mod fingerprints;
mod halving;
mod keyed;
mod laws;
#[cfg(feature = "full")]
mod limits;
mod mermaid;
mod nesting;
mod nodes;
mod pools;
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
