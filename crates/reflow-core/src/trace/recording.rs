//! A trace while its steps run.

use std::iter::successors;
use std::num::NonZeroU64;

use super::{Detail, Index, Status, Step, StepKind, Trace};
use crate::clock::Clock;
use crate::path::{Position, Tallies};
use crate::{Name, Path, Segment};

impl Trace {
    /// Room for a small graph, within the size that allocators serve fastest.
    #[inline]
    pub(crate) fn reserve_for_run(&mut self) {
        if self.steps.capacity() == 0 {
            self.steps = Vec::with_capacity(1024 / size_of::<Step>());
        }
    }

    #[inline]
    pub(crate) fn reserve(&mut self, steps: usize) {
        self.steps.reserve(steps.min((self.room as usize).saturating_sub(self.steps.len())));
    }

    /// For a branch that others will join, and if it is wide, the few steps before them.
    pub(crate) fn make_space(&mut self, steps: usize) {
        self.steps.reserve_exact((steps + steps / 16).min(Self::MAX_STEPS));
    }

    /// Starts a step inside the current one.
    #[inline(always)]
    pub(crate) fn open(&mut self, place: &Segment, kind: StepKind, start: Option<NonZeroU64>) {
        // Most branches and stream items have one step, where a `Vec` would start with room for four.
        if self.steps.capacity() == 0 {
            self.steps = Vec::with_capacity(1);
        }
        let (depth, outer) = (self.depth as u16, self.current.replace(Index::new(self.steps.len())));
        // Unlike `Vec::push`, this builds the step in its place, which saves a stall on copying it.
        self.steps.extend(std::iter::once_with(|| Step { outer, ..Step::running(place, kind, start, depth) }));
        self.depth += 1;
    }

    /// Goes back to the step around the current one, which stays only if there is room for it.
    #[inline(always)]
    pub(crate) fn close(&mut self, clock: &mut Clock, cut_short: Option<Status>) {
        let Some(index) = self.current.map(Index::get) else { return };
        let step = &mut self.steps[index];
        self.current = step.outer;
        self.depth -= 1;
        step.end(clock, cut_short);
        if index >= self.room as usize && !self.make_room() {
            self.omit(index, |_| true);
        }
    }

    /// How many steps are running around the next one.
    #[inline(always)]
    pub(crate) fn depth(&self) -> u32 {
        self.depth
    }

    /// How many steps it has of its own.
    #[inline]
    pub(crate) fn own_len(&self) -> usize {
        self.steps.len()
    }

    /// The innermost running step, if that is one of its own.
    #[inline(always)]
    pub(crate) fn current(&self) -> Option<&Step> {
        self.steps.get(self.current?.get())
    }

    #[inline(always)]
    pub(crate) fn current_mut(&mut self) -> Option<&mut Step> {
        self.steps.get_mut(self.current?.get())
    }

    /// The current step, if no other has started inside it.
    pub(crate) fn childless(&mut self) -> Option<&mut Step> {
        self.steps[self.current?.get()..].split_first_mut().and_then(|(step, inner)| inner.is_empty().then_some(step))
    }

    /// Where to record something about the current step.
    #[inline]
    pub(crate) fn recording(&mut self) -> &mut Step {
        let blank = || Box::new(Step::running(&Segment::new("".into(), 1), StepKind::Node, None, 0));
        match self.current {
            Some(index) => &mut self.steps[index.get()],
            None => self.loose.get_or_insert_with(blank),
        }
    }

    pub(crate) fn detail(&mut self) -> &mut Detail {
        self.recording().detail.get_or_insert_default()
    }

    /// The steps that are running, innermost first.
    pub(crate) fn running(&self) -> impl Iterator<Item = &Step> {
        self.parts().flat_map(|part| successors(part.current(), |step| part.steps.get(step.outer?.get())))
    }

    /// The path of the innermost running step.
    pub(crate) fn path(&self) -> Path {
        let mut segments = Vec::from_iter(self.running().filter_map(Step::segment));
        segments.extend(self.base().iter().rev().cloned());
        segments.reverse();
        Path(segments)
    }

    /// The place of a run's own step, after those of the envelope's earlier runs.
    #[inline]
    pub(crate) fn outermost_place(&self, name: Name, position: Option<Position>) -> Segment {
        let mut earlier = self.steps.iter().rev().filter(|step| step.depth == 0).take(Tallies::NAMES);
        let latest = earlier.find(|step| step.name == name).and_then(|step| step.number);
        Segment { name, position, number: latest.map_or(1, |number| number.get().saturating_add(1)) }
    }

    /// How the latest of its own outermost steps ended.
    pub(crate) fn last_status(&self) -> Option<Status> {
        let outermost = self.steps.first()?.depth;
        self.steps.iter().rfind(|step| step.depth == outermost).map(|step| step.status)
    }
}
