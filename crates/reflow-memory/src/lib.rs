#![doc = include_str!("../README.md")]

mod backend;
mod embedder;
mod error;
mod memory;
#[cfg(feature = "minilm")]
mod minilm;
#[cfg(feature = "postgres")]
mod postgres;
mod rows;
mod shared;
mod sqlite;
mod store;

pub use error::MemoryError;
pub use memory::{Match, Memory, Query, Record};
#[cfg(feature = "minilm")]
pub use minilm::MiniLm;
pub use shared::{Memorable, RECALLED, Shared};
pub use store::Store;
