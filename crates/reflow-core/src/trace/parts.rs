//! Traces that share their beginning: those of branches, and of the items of a stream.

use std::iter::successors;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Trace;
use crate::{Path, Segment};

/// A trace that others go on from.
pub(crate) struct Frozen {
    trace: Trace,
    /// For an envelope made inside a step, that step's path.
    base: Path,
    room: Room,
}

enum Room {
    /// The branches of a fork take it from one store, as they need it.
    Shared(AtomicU32),
    /// Each item of a stream has what is left.
    Each(u32),
}

/// A stream's items inherit this many parts as they are, at no cost.
const FEW_PARTS: usize = 8;

impl Frozen {
    #[inline]
    pub fn for_branches(trace: Trace) -> Arc<Self> {
        // A branch takes twice the room that it needs.
        let room = Room::Shared(AtomicU32::new(2 * Trace::MAX_STEPS as u32));
        Arc::new(Self { trace, base: Path::default(), room })
    }

    pub fn for_items(mut trace: Trace, base: Path) -> Arc<Self> {
        let base = if base.is_empty() { trace.base().iter().cloned().collect() } else { base };
        // Takes over the parts that are not much larger, so that a long line of them stays short.
        if trace.parts().nth(FEW_PARTS).is_some() {
            while let Some(earlier) = trace.earlier.take_if(|part| part.trace.steps.len() <= 2 * trace.steps.len()) {
                let mut later = std::mem::replace(&mut trace, earlier.thaw());
                trace.append(&mut later);
            }
        }
        let room = Room::Each(Trace::MAX_STEPS.saturating_sub(trace.len()) as u32);
        Arc::new(Self { trace, base, room })
    }

    /// A trace that goes on from this one, and has added nothing yet.
    #[inline]
    pub fn go_on(self: &Arc<Self>) -> Trace {
        let room = match self.room {
            Room::Shared(_) => 1,
            Room::Each(room) => room,
        };
        Trace { earlier: Some(self.clone()), depth: self.trace.depth, room, ..Trace::default() }
    }

    #[inline]
    pub fn thaw(self: Arc<Self>) -> Trace {
        Arc::try_unwrap(self).map_or_else(|shared| shared.trace.clone(), |frozen| frozen.trace)
    }

    fn store(&self) -> Option<&AtomicU32> {
        if let Room::Shared(store) = &self.room { Some(store) } else { None }
    }
}

impl Trace {
    fn frozen(&self) -> impl Iterator<Item = &Frozen> {
        successors(self.earlier.as_deref(), |part| part.trace.earlier.as_deref())
    }

    /// This trace, then each that it goes on from.
    pub(super) fn parts(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.frozen().map(|part| &part.trace))
    }

    pub(super) fn base(&self) -> &[Segment] {
        self.frozen().find(|part| part.store().is_none()).map_or(&[], |part| &part.base)
    }

    /// Forgets what it goes on from.
    #[inline]
    pub(crate) fn detach(&mut self) {
        self.earlier = None;
    }

    /// Whether all its steps may stay. A branch asks the outermost fork around it.
    #[cold]
    pub(super) fn make_room(&mut self) -> bool {
        let Some(store) = self.frozen().map_while(Frozen::store).last() else { return false };
        let more = (2 * self.steps.len() as u32).saturating_sub(self.room);
        let is_granted = store.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(more)).is_ok();
        self.room += if is_granted { more } else { 0 };
        is_granted
    }

    /// Appends what a branch added, with the room that it took for that.
    #[inline]
    pub(crate) fn join(&mut self, branch: &mut Self) {
        let taken = std::mem::replace(&mut branch.room, 1) - 1;
        if taken > 0 && self.earlier.as_ref().is_some_and(|part| part.store().is_some()) {
            self.room += taken;
        }
        self.append(branch);
    }

    /// Appends steps that ran elsewhere, inside the current one.
    pub(crate) fn adopt(&mut self, mut added: Self) {
        added.rebase(self.depth as u16);
        self.append(&mut added);
    }

    #[inline]
    fn append(&mut self, later: &mut Self) {
        let kept = self.steps.len().max(self.room as usize);
        if later.steps.len() > self.steps.capacity() && later.steps.spare_capacity_mut().len() >= self.steps.len() {
            // Those of a wide graph stay where they are, which spares as much memory again.
            later.steps.splice(..0, self.steps.drain(..));
            std::mem::swap(&mut self.steps, &mut later.steps);
        } else {
            self.steps.append(&mut later.steps);
        }
        if self.steps.len() > kept && !self.make_room() {
            self.omit(kept, |_| true);
        }
        if let Some(omitted) = later.omitted.take() {
            self.omitted.get_or_insert_default().add(*omitted);
        }
        if let Some(loose) = later.loose.take() {
            self.recording().merge(*loose);
        }
    }

    /// A copy of its own steps from index `start` that are inside the current one, as a trace by itself.
    pub(crate) fn excerpt(&self, start: usize) -> Self {
        let steps = self.steps[start.max(self.current.map_or(0, |current| current.get() + 1))..].to_vec();
        let mut excerpt = Self { steps, omitted: self.omitted.clone().filter(|_| start == 0), ..Self::default() };
        excerpt.rebase(0);
        excerpt
    }

    /// Moves the steps so that the outermost stand at `depth`.
    fn rebase(&mut self, depth: u16) {
        let base = self.steps.first().map_or(0, |step| step.depth);
        for step in &mut self.steps {
            step.depth = step.depth.saturating_sub(base).saturating_add(depth);
        }
        if depth > base {
            self.omit(0, |step| step.depth() >= Self::MAX_DEPTH);
        }
    }
}
