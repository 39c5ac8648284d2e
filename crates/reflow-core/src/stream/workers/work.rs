//! One worker's loop: read an item, run it, and hand in the result.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;

use super::{Job, Keys, Source, State, Workers};
use crate::error::KeptInput;
use crate::running::zero_concurrency;
use crate::sync::lock;
use crate::wait::yield_now;
use crate::{Context, Envelope, Error, Item, Node, RunOptions, Segment, clock};

/// A worker whose items never wait lets other tasks run after this long.
const SLICE_NANOS: u64 = 500_000;

#[derive(Default)]
struct Slice {
    start: u64,
    has_ended: bool,
}

impl<N: Node<I, O> + 'static, K: Keys<I>, I: Send + 'static, O: Send + 'static> Workers<N, K, I, O> {
    pub(super) async fn work(&self, id: usize) {
        let mut slice = Slice::default();
        let mut turn = self.turn(id, true).await;
        while let Some(mut source) = turn.take() {
            let (mut next, mut summoned) = match source.next().await {
                None => return self.end(),
                Some(Ok(item)) => self.admit(id, source, item),
                Some(Err(failure)) => {
                    let mut state = lock(&self.state);
                    let index = self.took(&mut state, source);
                    self.store(&mut state, index, Err(failure));
                    (None, false)
                }
            };
            if next.is_none() {
                self.spend(&mut slice, clock::now());
            }
            while let Some(Job { index, item: Envelope { value, mut context }, hash, refusal }) = next {
                // Tokio keeps a task that was just woken on this thread, where only a yield lets it run.
                if std::mem::take(&mut summoned) || slice.has_ended {
                    yield_now().await;
                }
                let place = context.outermost_place(self.name.clone());
                let outcome = match refusal {
                    Some(error) if K::ARE_USED => Err(refuse(error, value, &place, &mut context)),
                    _ if self.bounds.concurrency == 0 => Err(context.fail_unstarted(&place, zero_concurrency())),
                    _ if context.is_plain() && self.around.scope.is_empty() => {
                        context.run_at(&place, &self.node, value).await
                    }
                    _ => context.outermost(RunOptions::new(), &self.around, &place, &self.node, value).await,
                };
                // The step around is over, and every further item would fail as this one did.
                if outcome.as_ref().is_err_and(Error::is_interruption) && self.around.scope.interruption().is_some() {
                    self.end();
                }
                let now = context.clock.last_reading();
                (next, turn) = self.hand_in(id, index, hash, context.seal(outcome));
                self.spend(&mut slice, now);
            }
            if turn.is_none() {
                turn = self.turn(id, false).await;
            }
        }
    }

    #[inline(always)]
    fn spend(&self, slice: &mut Slice, now: u64) {
        slice.has_ended = now > slice.start + SLICE_NANOS;
        if slice.has_ended {
            slice.start = now;
            self.wake_consumer();
        }
    }

    /// Makes a job of an item, unless it must wait for its key. Says whether it summoned a worker.
    #[inline(always)]
    fn admit(&self, id: usize, source: Source<I>, item: Envelope<I>) -> (Option<Job<I>>, bool) {
        let key = K::ARE_USED.then(|| self.keys.of(&item));
        let mut state = lock(&self.state);
        let job = Job { index: self.took(&mut state, source), item, hash: None, refusal: None };
        let job = match (key, &mut state.turns) {
            (Some(key), Some(turns)) => turns.begin(id, key, job),
            _ => Some(job),
        };
        let summoned = job.is_some() && self.has_threads && self.summon(state);
        (job, summoned)
    }

    /// Stores a result. Takes the next job of its key; or else the source, if it is free and there is room.
    #[inline(always)]
    fn hand_in(
        &self,
        id: usize,
        index: u64,
        hash: Option<u64>,
        result: Item<O>,
    ) -> (Option<Job<I>>, Option<Source<I>>) {
        let mut state = lock(&self.state);
        let next = match (hash, &mut state.turns) {
            (Some(hash), Some(turns)) if K::ARE_USED => turns.finish(id, hash, result.as_ref().err()),
            _ => None,
        };
        self.store(&mut state, index, result);
        let source = if next.is_none() && self.has_room(&state) { state.source.take() } else { None };
        (next, source)
    }

    #[inline(always)]
    fn store(&self, state: &mut State<K::Key, I, O>, index: u64, result: Item<O>) {
        let slot = if self.bounds.ordered { (index - state.given) as usize } else { state.results.len() };
        if slot == state.results.len() {
            state.results.push_back(None);
        }
        state.results[slot] = Some(result);
    }

    /// Returns the source after reading an item, and numbers that item.
    #[inline]
    fn took(&self, state: &mut State<K::Key, I, O>, source: Source<I>) -> u64 {
        let index = state.taken;
        state.taken += 1;
        if self.bounds.ordered {
            state.results.push_back(None);
        }
        state.source = Some(source);
        index
    }
}

/// Fails an item that is not to run. No node has taken its value, so the failure keeps it.
#[cold]
fn refuse(error: Error, value: impl Send + 'static, place: &Segment, context: &mut Context) -> Error {
    let input = KeptInput { value: Arc::new(Mutex::new(value)), member: None };
    context.fail_unstarted(place, error).edit(|error| error.input = Some(input))
}
