#![doc = include_str!("../README.md")]
//!
//! ## Start with these
//!
//! `use reflow_core::prelude::*` brings in all twelve.
//!
//! | Name | What it is for |
//! |---|---|
//! | [`node`] | Makes a step from a function |
//! | [`try_node`] | Makes a step from a function that can fail |
//! | [`async_node`] | Makes a step from an async function |
//! | [`pipeline`] | Runs steps one after another |
//! | [`fork`] | Runs steps side by side |
//! | [`NodeExt`] | Adds `.retry(3)`, `.timeout(..)`, `.named(..)` and more to any step |
//! | [`run`] | Runs a graph on one input |
//! | [`pool`] | Runs a graph on each item of a stream, several at a time |
//! | [`Envelope`] | What a run returns: the output, with a trace of the steps |
//! | [`Failure`] | What a failed run returns: the error, with the step where it arose |
//! | [`Context`] | Lets a step leave hints for later steps, and read theirs |
//! | [`Node`] | The trait behind every step and graph. Implement it for a step that checks its own result |
//!
//! ## When you need more
//!
//! | To | Use |
//! |---|---|
//! | Make a step that has the context | [`context_node`], [`async_context_node`] |
//! | Trace a call to the outside | [`Tool`], [`tool_node`] |
//! | Branch and loop | [`compose`], [`repeat`], [`converged`] |
//! | Run side by side | [`fork_join`], [`race`], [`map`], [`dag`], [`NamedDag`] |
//! | Fail and recover | [`Error`], [`ErrorKind`], [`Settled`], [`Retry`], [`fallback`] |
//! | Start and end a stream | [`from_iter`], [`from_stream`], [`stream`], [`collect`], [`gather`] |
//! | Route a stream | [`pool_by_key`], [`split`], [`merge`], [`halving`] |
//! | Set a deadline, or cancel | [`RunOptions`] |
//! | See what happened | [`Trace`], [`Step`], [`Hint`], [`Cost`], [`events`], [`Shape`] |
//! | Write middleware | [`Wrapper`] |
//!
//! ## For authors of adapters
//!
//! A program that only builds and runs graphs needs none of these.
//!
//! | To | Use |
//! |---|---|
//! | Export steps as they run | [`Observer`], [`Path`], [`Segment`] |
//! | Store the results of steps | [`Journal`], [`Question`], [`Fingerprint`], [`Recalled`], [`Fate`] |
//! | Write a type that stands for another node | [`Role`] |
//!
//! ## Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `tokio` | yes | Deadlines, timeouts, `batch`, `blocking_node`, and pools that use every thread |
//! | `fast-clock` | yes | Step timing from the processor's counter |
//! | `http` | yes | `Error::http`: the right error for a status and its `Retry-After` |
//! | `limit` | no | `Limit`: rate and concurrency limits that steps share, fixed or adaptive |
//! | `serde` | no | `Serialize` and `Deserialize` for outputs, traces, hints and errors |
//! | `journal` | no | `Cache`, and the means to save a step's result |
//! | `html` | no | `Trace::to_html`: a trace as a page to open in a browser |
//! | `tower` | no | `service_node` and `into_service`: a tower `Service` as a step, and a graph as a `Service` |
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
