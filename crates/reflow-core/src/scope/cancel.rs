//! A cancel signal that is cheap enough to ask at every step.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::task::{self, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, FusedFuture, Shared};

type Signal = Shared<BoxFuture<'static, ()>>;

pub(crate) struct Cancel {
    pub signal: Signal,
    /// Polled only when it has woken since the last time.
    probe: Mutex<Signal>,
    wakes: Arc<Wakes>,
    wakes_seen: AtomicU64,
}

struct Wakes(AtomicU64);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Release);
    }
}

impl Cancel {
    pub fn on(signal: impl Future + Send + 'static) -> Arc<Self> {
        // Or a task that has spent its budget would take it for pending, on behalf of every run.
        #[cfg(feature = "tokio")]
        let signal = tokio::task::coop::unconstrained(signal);
        let signal = signal.map(drop).boxed().shared();
        let (probe, wakes) = (Mutex::new(signal.clone()), Arc::new(Wakes(1.into())));
        Arc::new(Self { signal, probe, wakes, wakes_seen: 0.into() })
    }

    pub fn has_come(&self) -> bool {
        let wakes = self.wakes.0.load(Acquire);
        // Whoever holds the lock is polling it now, and may be this very thread.
        if wakes != self.wakes_seen.load(Acquire)
            && let Ok(mut probe) = self.probe.try_lock()
            && !probe.is_terminated()
        {
            let _ = probe.poll_unpin(&mut task::Context::from_waker(&Waker::from(self.wakes.clone())));
            self.wakes_seen.store(wakes, Release);
        }
        self.signal.peek().is_some()
    }
}
