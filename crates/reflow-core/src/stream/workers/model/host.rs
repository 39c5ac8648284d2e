//! [`super::host`] on shuttle's threads, with a clock that jumps at random.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use shuttle::rand::{Rng, thread_rng};
pub(super) use shuttle::sync::atomic::{AtomicBool, AtomicU64};
pub(super) use shuttle::sync::{Mutex, MutexGuard};
use shuttle::thread::JoinHandle;

use super::{SLICE_NANOS, Threads, Work};
use crate::Context;

pub(super) const SAMPLE: u64 = 2;
pub(super) const SHIFT: u64 = 2;

// Shuttle runs all its threads on the test's own, so they share this.
thread_local!(static WORLD: RefCell<Option<Host>> = const { RefCell::new(None) });

#[derive(Clone)]
pub(super) struct Host(Arc<World>);

struct World {
    /// `None` is an executor on which nothing can be spawned.
    threads: Option<Threads>,
    /// Held by the task that is being polled, if there is only one thread.
    thread: Mutex<()>,
    /// A lookout sleeps for as long as this is held.
    night: Arc<Mutex<()>>,
    spawned: std::sync::Mutex<Vec<JoinHandle<()>>>,
}

thread_local!(static TIME: Cell<u64> = const { Cell::new(0) });

impl Host {
    /// Becomes the current one.
    pub fn new(threads: Option<Threads>, night: Arc<Mutex<()>>) -> Self {
        let host = Self(Arc::new(World { threads, thread: Mutex::default(), night, spawned: Default::default() }));
        WORLD.set(Some(host.clone()));
        TIME.set(0);
        host
    }

    /// Waits until every task and thread has ended.
    pub fn join(self) {
        while let Some(thread) = { self.0.spawned.lock().unwrap().pop() } {
            thread.join().unwrap();
        }
        WORLD.take();
    }

    pub fn current() -> Self {
        WORLD.with_borrow(Clone::clone).expect("in core's unit tests, pools run only in the model")
    }

    pub fn threads(&self) -> Threads {
        self.0.threads.unwrap_or(Threads::One)
    }

    pub fn spawn(&self, mut work: Work) -> Option<Work> {
        let Some(threads) = self.0.threads else { return Some(work) };
        let world = self.0.clone();
        self.spawn_thread(move || {
            shuttle::future::block_on(poll_fn(|task| {
                let _alone = (threads == Threads::One).then(|| lock(&world.thread));
                work.as_mut().poll(task)
            }));
        });
        None
    }

    pub fn spawn_thread(&self, work: impl FnOnce() + Send + 'static) {
        let thread = shuttle::thread::spawn(work);
        self.0.spawned.lock().unwrap().push(thread);
    }

    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        work()
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap()
}

pub(super) fn sleep(_: Duration) {
    drop(lock(&Host::current().0.night));
}

pub(super) fn now() -> u64 {
    TIME.set(TIME.get() + if thread_rng().gen_ratio(1, 30) { SLICE_NANOS + 1 } else { 1 });
    TIME.get()
}

pub(super) fn end_of(_: &Context) -> u64 {
    now()
}
