#![doc = include_str!("../README.md")]

mod admin;
mod attempt;
mod batch;
mod bells;
mod book;
mod branch;
mod cache;
mod child;
mod codec;
mod deploy;
mod domain;
mod durable;
mod ending;
mod entry;
mod error;
mod family;
mod fetch;
mod heartbeat;
mod inbox;
mod insert;
mod intake;
mod job;
mod journal;
mod key;
mod kind;
mod lease;
mod limits;
mod link;
mod log;
mod migrate;
mod order;
mod outbox;
mod outline;
mod quarantine;
mod query;
mod receive;
mod router;
mod schedule;
mod scribe;
mod signal;
mod sleep;
mod sql;
mod strays;
#[doc(hidden)]
pub mod testing;
mod ties;
mod transaction;
mod turns;
mod undo;
mod undone;
mod unread;
mod waiting;
mod watch;
mod worker;

/// So that the samples of this page of the manual run.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/sagas.md")]
mod sagas {}

pub use admin::Resend;
pub use cache::{cache_on, open_cache};
pub use child::{Child, ChildFailed};
pub use codec::Payload;
pub use deploy::Unfit;
pub use durable::{Checkpoint, Durable, durable, idempotency_key, job_attempt, job_id};
pub use error::OutboxError;
pub use job::{Job, JobId, Status};
pub use kind::{Kind, NewJob};
pub use log::Log;
pub use outbox::Outbox;
pub use query::Filter;
pub use router::Router;
pub use signal::{Signal, Wait};
pub use sleep::{Sleep, sleep, sleep_until};
pub use sql::{InTransaction, Pool};
pub use sqlx;
pub use transaction::{Backend, Transaction, transaction};
pub use undone::{Undo, UndoStatus};
pub use waiting::{WaitId, Waiting};
pub use worker::{Worker, WorkerOptions};
