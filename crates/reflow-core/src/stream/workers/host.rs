//! All that the workers ask of threads and time. The model check puts its own in this module's place.

pub(super) use std::sync::atomic::{AtomicBool, AtomicU64};
pub(super) use std::sync::{Mutex, MutexGuard};
pub(super) use std::thread::sleep;

#[cfg(feature = "tokio")]
use tokio::runtime::{Handle, RuntimeFlavor};

use super::{Threads, Work};
use crate::Context;
pub(super) use crate::clock::now;
pub(super) use crate::sync::lock;

/// How many quick items make a pool narrow, and how many in each tick keep it so.
pub(super) const SAMPLE: u64 = 64;
/// How many items a consumer runs in one go: so few that their memory stays in the allocator's cache.
pub(super) const SHIFT: u64 = 7;

/// The time at which an item ended, which its clock has just read.
#[inline(always)]
pub(super) fn end_of(item: &Context) -> u64 {
    item.clock.last_reading()
}

/// The runtime that a pool started on, if any.
pub(super) struct Host(#[cfg(feature = "tokio")] Option<Handle>);

#[cfg(feature = "tokio")]
impl Host {
    pub fn current() -> Self {
        Self(Handle::try_current().ok())
    }

    pub fn threads(&self) -> Threads {
        match self.0.as_ref().filter(|runtime| runtime.runtime_flavor() != RuntimeFlavor::CurrentThread) {
            Some(runtime) if runtime.metrics().num_workers() > 1 => Threads::Several,
            Some(_) => Threads::OneAtATime,
            None => Threads::One,
        }
    }

    /// Gives the work back if there is no runtime.
    pub fn spawn(&self, work: Work) -> Option<Work> {
        let Some(runtime) = &self.0 else { return Some(work) };
        runtime.spawn(work);
        None
    }

    /// Not one of tokio's blocking threads, which items may need. If there is none to be had, `work` is not done.
    pub fn spawn_thread(&self, work: impl FnOnce() + Send + 'static) {
        let _ = std::thread::Builder::new().name("reflow-pool".into()).spawn(work);
    }

    /// Lets `work` use the runtime's timers and tasks, whichever thread this is.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        let _entered = self.0.as_ref().map(Handle::enter);
        work()
    }
}

#[cfg(not(feature = "tokio"))]
impl Host {
    pub fn current() -> Self {
        Self()
    }

    pub fn threads(&self) -> Threads {
        Threads::One
    }

    pub fn spawn(&self, work: Work) -> Option<Work> {
        Some(work)
    }

    pub fn spawn_thread(&self, _: impl FnOnce() + Send + 'static) {}

    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        work()
    }
}
