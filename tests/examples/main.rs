//! Runs each example as a user would, and checks what it prints.

#[cfg(all(feature = "http", feature = "full"))]
mod batch_ingest;
mod built;
#[cfg(all(feature = "outbox", unix))]
mod enrich_events;
#[cfg(feature = "http")]
mod intake_service;
mod stories;
mod stream_router;
