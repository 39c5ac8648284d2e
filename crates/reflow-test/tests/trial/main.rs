//! Recordings, replays and sweeps, as a user writes them.

mod files;
mod jobs;
mod models;
mod replays;
mod support;
mod sweeps;
