//! What the consumer and the lookout do in a [narrow](super::pace) pool.

use std::sync::Weak;
use std::sync::atomic::Ordering::SeqCst;

use super::host::{SHIFT, lock, now, sleep};
use super::pace::TICK;
use super::{Keys, Locked, Workers};
use crate::Node;

impl<N: Node<I, O> + 'static, K: Keys<I>, I: Send + 'static, O: Send + 'static> Workers<N, K, I, O> {
    /// Runs some items on an idle worker, on this thread. That has its own task's waker, so if it
    /// must wait for something, it goes on in that task.
    pub(super) fn help<'a>(&'a self, mut state: Locked<'a, K, I, O>, start: u64) -> Locked<'a, K, I, O> {
        let Some(id) = state.idle.pop() else { return state };
        let (first, seat) = (state.flow.taken, &mut state.workers[id]);
        let (Some(waker), Some(body)) = (seat.waker.take(), seat.body.upgrade()) else { return state };
        // If the last of them blocks, the other workers still find room.
        let most = self.bounds.window.saturating_sub(self.bounds.concurrency).saturating_add(1) as u64;
        state.pace.helped = Some((id, (first + SHIFT).min(self.signals.given.load(SeqCst).saturating_add(most))));
        drop(state);

        self.host.enter(move || body.stand_in(waker));

        let mut state = lock(&self.state);
        let items = state.flow.taken - first;
        state.pace.helped = None;
        state.pace.count(items, now().saturating_sub(start));
        if state.workers[id].waker.is_some() && state.pace.is_narrow {
            return state;
        }
        // It waits, or the lookout has left. Either way the next items need other workers.
        state.pace.is_narrow = false;
        self.summon(state);
        lock(&self.state)
    }

    /// Counts an item that took so long, and posts a lookout if items have been quick.
    #[inline]
    pub(super) fn record(&self, mut state: Locked<'_, K, I, O>, nanos: u64) {
        state.pace.count(1, nanos);
        if state.pace.needs_lookout() {
            drop(state);
            let this = self.this.clone();
            self.host.spawn_thread(move || Self::look_out(&this));
        }
    }

    /// Stays for as long as quick items flow. It does not keep the pool alive.
    fn look_out(this: &Weak<Self>) {
        while let Some(this) = this.upgrade() {
            let mut state = lock(&this.state);
            if !state.pace.look() {
                return this.pass_on(state);
            }
            drop(state);
            drop(this);
            sleep(TICK);
        }
    }
}
