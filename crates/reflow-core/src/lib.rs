//! Typed workflow graphs. Each [`Node`] resolves (reads hints), acts, and settles a prepared
//! hand-off for the next.
//!
//! ```
//! use reflow_core::prelude::*;
//!
//! # #[tokio::main] async fn main() -> Result<(), Failure> {
//! let parse = try_node(|text: &str| Ok(text.parse::<u32>()?)).named("parse");
//! let double = node(|n: u32| n * 2).named("double");
//! let output = run(&pipeline("answer", (parse, double)), "21").await?;
//! assert_eq!(output.value, 42);
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Write a node | [`Node`], [`node`], [`try_node`], [`context_node`], [`async_node`], [`async_context_node`], [`Tool`] |
//! | Add to a node | The methods of [`NodeExt`], and a [`Wrapper`] of your own |
//! | Run in sequence | [`chain`], [`pipeline`], [`compose`], [`repeat`] |
//! | Run side by side | [`fork`], [`fork_join`], [`race`], [`map`], [`dag`], [`NamedDag`] |
//! | Recover | [`with_retry`], [`fallback`], [`halving`] |
//! | Stream | [`from_iter`], [`stream`], [`pool`], [`pool_by_key`], [`split`], [`merge`], [`collect`], [`gather`] |
//! | Control and watch a run | [`RunOptions`], [`events`], [`Observer`], [`Trace`], [`Shape`] |
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `tokio` | yes | Deadlines, timeouts, `batch`, `blocking_node`, and pools that use every thread |
//! | `fast-clock` | yes | Step timing from the processor's counter |
//! | `http` | yes | `Error::http`: the right error for a status and its `Retry-After` |
//! | `limit` | no | `Limit`: rate and concurrency limits that nodes share, fixed or adaptive |
//! | `serde` | no | `Serialize` and `Deserialize` for envelopes, traces, hints and errors |
//! | `journal` | no | `Cache`, and steps that are done once: what checkpoints and waits stand on |
//! | `html` | no | `Trace::to_html`: a trace as a page to open in a browser |
//! | `tower` | no | `service_node` and `into_service`: a tower `Service` as a node, and a graph as one |
//! | `tracing` | no | A `tracing` span for every step |

mod boxed;
mod clock;
mod closure;
mod combinators;
mod context;
mod dag;
mod envelope;
mod error;
mod executor;
mod ext;
mod failure;
mod hint;
#[cfg(feature = "html")]
mod html;
#[cfg(feature = "http")]
mod http;
mod journal;
mod mermaid;
mod name;
mod node;
mod notes;
mod observe;
mod path;
mod rare;
mod ring;
mod run;
mod running;
mod scope;
#[cfg(feature = "serde")]
mod serial;
#[cfg(feature = "tower")]
mod service;
mod shape;
mod stream;
mod sync;
mod tool;
mod trace;
mod wait;
mod wrapper;

pub use boxed::BoxNode;
#[cfg(feature = "tokio")]
pub use closure::blocking_node;
pub use closure::{async_context_node, async_node, context_node, node, try_node};
#[cfg(feature = "limit")]
pub use combinators::Limit;
pub use combinators::{
    Branches, Exit, KeepInput, Repeated, Retry, Skip, Steps, chain, compose, converged, fallback, fork, fork_join, map,
    pipeline, race, repeat, with_retry,
};
pub use context::{Context, Fork};
pub use dag::{Dag, DagReport, DagSteps, Dependencies, Handle, Inputs, NamedDag, Plan, PlanError, dag};
pub use envelope::Envelope;
pub use error::{Error, ErrorKind, Phase, Result};
pub use executor::MAX_DEPTH;
pub use ext::NodeExt;
pub use failure::Failure;
pub use hint::Hint;
#[cfg(feature = "html")]
pub use html::TracePage;
#[cfg(feature = "journal")]
pub use journal::Cache;
pub use journal::{Choice, Fate, Fingerprint, Journal, Question, Recalled, Setback, Wait};
pub use name::Name;
pub use node::{Node, Role, Settled};
pub use observe::{Event, Events, Observer, events};
pub use path::{Path, Segment};
pub use ring::Ring;
pub use run::run;
pub use scope::RunOptions;
#[cfg(feature = "tower")]
pub use service::{NodeService, service_node};
pub use shape::Shape;
pub use stream::{
    Item, Lane, Partial, Pool, StreamNode, collect, from_iter, from_stream, gather, halving, merge, pool, pool_by_key,
    split, split_by, stream, stream_node, try_from_stream,
};
#[cfg(feature = "tokio")]
pub use stream::{batch, try_unbatch, unbatch};
pub use tool::{Tool, tool_node};
pub use trace::{Attribute, Cost, Status, Step, StepKind, Trace, Usage};
pub use wrapper::Wrapper;

/// What most graphs need: `use reflow_core::prelude::*;`.
///
/// Its `Result` takes a second type as the standard one does, so it can stand in for it.
pub mod prelude {
    #[cfg(feature = "journal")]
    pub use crate::Cache;
    #[cfg(feature = "limit")]
    pub use crate::Limit;
    #[cfg(feature = "tower")]
    pub use crate::service_node;
    pub use crate::{
        BoxNode, Context, Envelope, Error, ErrorKind, Failure, Node, NodeExt, Result, Retry, RunOptions, Settled,
        StreamNode, Tool, Wrapper, async_context_node, async_node, chain, collect, compose, context_node, dag,
        fallback, fork, fork_join, from_iter, from_stream, gather, halving, map, merge, node, pipeline, pool,
        pool_by_key, race, repeat, run, split, split_by, stream, stream_node, tool_node, try_from_stream, try_node,
        with_retry,
    };
    #[cfg(feature = "tokio")]
    pub use crate::{batch, blocking_node, try_unbatch, unbatch};
}
