//! A worker's future, which its task polls, and at times the consumer.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{self, Poll, Waker};

use super::Work;
use super::host::{AtomicBool, Mutex};
use crate::scope::catching;

pub(super) struct Body {
    work: Mutex<Option<Work>>,
    /// Set by a task that finds the consumer at work, and which then tries again. The consumer lets
    /// go and then clears this, so one of the two sees the other.
    is_wanted: AtomicBool,
}

impl Body {
    pub fn new(work: Work) -> Arc<Self> {
        Arc::new(Self { work: Mutex::new(Some(work)), is_wanted: AtomicBool::new(false) })
    }

    /// What its task does.
    pub fn drive(self: Arc<Self>) -> impl Future<Output = ()> {
        poll_fn(move |task| {
            let poll = self.poll(task).or_else(|| {
                self.is_wanted.swap(true, SeqCst);
                self.poll(task)
            });
            poll.unwrap_or(Poll::Pending)
        })
    }

    /// Polls it in place of the task that has this waker, and wakes that if it has anything left to do.
    pub fn stand_in(&self, waker: Waker) {
        let poll = self.poll(&mut task::Context::from_waker(&waker));
        if self.is_wanted.swap(false, SeqCst) || poll != Some(Poll::Pending) {
            waker.wake();
        }
    }

    /// `None` if another thread is polling it. A panic ends it.
    fn poll(&self, task: &mut task::Context<'_>) -> Option<Poll<()>> {
        let mut work = self.work.try_lock().ok()?;
        if work.as_mut().is_some_and(|work| matches!(catching(|| work.as_mut().poll(task)), Ok(Poll::Pending))) {
            return Some(Poll::Pending);
        }
        *work = None;
        Some(Poll::Ready(()))
    }
}
