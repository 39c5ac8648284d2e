#![doc = include_str!("../README.md")]

mod difference;
mod error;
mod export;
mod life;
mod player;
mod recorder;
mod recording;
mod replay;
mod sweep;
mod trial;
mod watch;

pub use error::TestError;
pub use export::export;
pub use trial::Trial;

/// How a graph ended: with its output, or with the error that it failed or paused with.
pub type Ending<O> = Result<reflow_core::Envelope<O>, reflow_core::Error>;

fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
