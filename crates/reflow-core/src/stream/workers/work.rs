//! One worker's loop: read an item, run it, and hand in the result.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};

use futures_util::{FutureExt, StreamExt};

use super::flow::{Done, Flow};
use super::host::{end_of, lock, now};
use super::{Job, Keys, SLICE_NANOS, Source, Threads, Workers};
use crate::error::KeptInput;
use crate::running::zero_concurrency;
use crate::wait::yield_now;
use crate::{Context, Envelope, Error, Node, RunOptions, Segment};

/// What a worker keeps from item to item.
struct Worker<'a, N, K: Keys<I>, I, O> {
    pool: &'a Workers<N, K, I, O>,
    id: usize,
    /// Where no two workers run at once, one keeps the flow until it waits, and so takes no lock.
    lent: Option<Flow<K::Key, I, O>>,
    slice_start: u64,
    must_yield: bool,
    /// Whether the pool wants to know how long the next item takes.
    is_timing: bool,
}

impl<N: Node<I, O> + 'static, K: Keys<I>, I: Send + 'static, O: Send + 'static> Workers<N, K, I, O> {
    pub(super) async fn work(&self, id: usize) {
        let mut worker = Worker { pool: self, id, lent: None, slice_start: 0, must_yield: false, is_timing: false };
        let mut turn = worker.turn(true).await;
        while let Some(mut source) = turn.take() {
            let mut next = match worker.wait(pin!(source.next())).await {
                None => return worker.end(),
                Some(Ok(item)) => worker.admit(source, item),
                Some(Err(failure)) => {
                    worker.give_back();
                    lock(&self.state).flow.pass(&self.bounds, source, failure);
                    None
                }
            };
            if next.is_none() {
                worker.spend(now());
            }
            while let Some(Job { index, item: Envelope { value, mut context }, hash, refusal }) = next {
                if worker.must_yield {
                    worker.wait(pin!(yield_now())).await;
                }
                let start = worker.is_timing.then(now);
                let place = context.outermost_place(self.name.clone());
                let outcome = match refusal {
                    Some(error) if K::ARE_USED => Err(refuse(error, value, &place, &mut context)),
                    _ if self.bounds.concurrency == 0 => Err(context.fail_unstarted(&place, zero_concurrency())),
                    _ if context.is_plain() && self.around.scope.is_empty() => {
                        worker.wait(pin!(context.run_at(&place, &self.node, value))).await
                    }
                    _ => {
                        let step = context.outermost(RunOptions::new(), &self.around, &place, &self.node, value);
                        worker.wait(pin!(step)).await
                    }
                };
                // The step around is over, and every further item would fail as this one did.
                if outcome.as_ref().is_err_and(Error::is_interruption) && self.around.scope.interruption().is_some() {
                    worker.end();
                }
                let end = end_of(&context);
                let done =
                    Done { worker: id, index, hash: hash.filter(|_| K::ARE_USED), result: context.seal(outcome) };
                (next, turn) = worker.hand_in(done, start.map(|start| end.saturating_sub(start)));
                worker.spend(end);
            }
            if turn.is_none() {
                turn = worker.turn(false).await;
            }
        }
    }
}

impl<N: Node<I, O> + 'static, K: Keys<I>, I: Send + 'static, O: Send + 'static> Worker<'_, N, K, I, O> {
    /// Waits for the source, idle until summoned if need be. `None` once the source has ended.
    fn turn(&mut self, mut summoned: bool) -> impl Future<Output = Option<Source<I>>> {
        self.give_back();
        poll_fn(move |task| {
            if summoned {
                (self.slice_start, self.must_yield) = (now(), false);
            }
            self.pool.poll_turn(self.id, std::mem::replace(&mut summoned, true), task)
        })
    }

    /// Gives the flow back if `work` is not ready.
    #[inline(always)]
    fn wait<Work: Future>(&mut self, mut work: Pin<&mut Work>) -> impl Future<Output = Work::Output> {
        poll_fn(
            #[inline(always)]
            move |task| {
                let poll = work.as_mut().poll(task);
                if poll.is_pending() {
                    self.give_back();
                }
                poll
            },
        )
    }

    #[inline(never)]
    fn give_back(&mut self) {
        if let Some(flow) = self.lent.take() {
            lock(&self.pool.state).flow = flow;
        }
    }

    fn end(&mut self) {
        self.give_back();
        self.pool.end();
    }

    #[inline(always)]
    fn spend(&mut self, now: u64) {
        self.must_yield = now > self.slice_start + SLICE_NANOS;
        if self.must_yield {
            self.slice_start = now;
            self.give_back();
            self.pool.wake_consumer(lock(&self.pool.state));
        }
    }

    #[inline(always)]
    fn admit(&mut self, source: Source<I>, item: Envelope<I>) -> Option<Job<I>> {
        let pool = self.pool;
        let key = K::ARE_USED.then(|| pool.keys.of(&item));
        if let Some(flow) = &mut self.lent {
            return flow.admit(self.id, source, item, key);
        }
        let mut state = lock(&pool.state);
        let job = state.flow.admit(self.id, source, item, key);
        if job.is_some() && pool.threads == Threads::Several {
            self.is_timing = state.pace.helped.is_none();
            // Tokio keeps a task that was just woken on this thread, where only a yield lets it run.
            self.must_yield |= pool.summon(state);
        }
        job
    }

    /// Takes the next job of its key; or else the source, if it is free and there is room.
    #[inline(always)]
    fn hand_in(&mut self, done: Done<O>, nanos: Option<u64>) -> (Option<Job<I>>, Option<Source<I>>) {
        let pool = self.pool;
        if let Some(flow) = &mut self.lent {
            let next = flow.hand_in(&pool.bounds, done);
            let may_read = next.is_none() && flow.has_room(&pool.bounds, &pool.signals);
            return (next, flow.source.take_if(|_| may_read));
        }
        let mut state = lock(&pool.state);
        let next = state.flow.hand_in(&pool.bounds, done);
        let mut source = if next.is_none() { pool.take_source(self.id, &mut state) } else { None };
        let is_alone = state.pace.helped.is_some() && state.idle.len() + 1 == state.workers.len();
        if let Some(source) = source.take_if(|_| is_alone) {
            return self.read_locked(&mut state.flow, source);
        }
        if source.is_some() && pool.threads == Threads::One {
            self.lent = Some(std::mem::take(&mut state.flow));
        } else if let Some(nanos) = nanos {
            pool.record(state, nanos);
        }
        (next, source)
    }

    /// Reads the next item without a second lock, which only a worker that holds up no other may do.
    /// Gives the source back if it has no item now, to be asked again.
    #[inline(always)]
    fn read_locked(&self, flow: &mut Flow<K::Key, I, O>, mut source: Source<I>) -> (Option<Job<I>>, Option<Source<I>>) {
        match source.next().now_or_never().flatten() {
            Some(Ok(item)) => {
                let key = K::ARE_USED.then(|| self.pool.keys.of(&item));
                (flow.admit(self.id, source, item, key), None)
            }
            Some(Err(failure)) => {
                flow.pass(&self.pool.bounds, source, failure);
                (None, None)
            }
            None => (None, Some(source)),
        }
    }
}

/// Fails an item that is not to run. No node has taken its value, so the failure keeps it.
#[cold]
fn refuse(error: Error, value: impl Send + 'static, place: &Segment, context: &mut Context) -> Error {
    let input = KeptInput { value: Arc::new(Mutex::new(value)), member: None };
    context.fail_unstarted(place, error).edit(|error| error.input = Some(input))
}
