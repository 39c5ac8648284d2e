//! Branches that our own nodes start by number. Each has a context only while it must, so the
//! cost of a wide graph depends on what runs at once.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use super::Context;
use super::fork::Parting;
use crate::notes::Notes;
use crate::scope::Scope;
use crate::sync::lock;
use crate::{Node, Result, Segment};

type Numbered = (usize, Box<Context>);

/// Dropping it joins the branches in the order of their numbers, finished or not.
pub(crate) struct Junction<'a> {
    ended: Ended<'a>,
    /// The branches whose work was dropped.
    dropped: Mutex<Vec<Numbered>>,
}

struct Ended<'a> {
    cx: &'a mut Context,
    parting: Parting,
    /// The steps of the branches before `next`. That one runs in this very context, if it starts after they end.
    joined: Option<Box<Context>>,
    /// Their hints and tags, which it must not see.
    notes: Notes,
    next: usize,
    /// The branches from `next` on, if they have ended.
    early: VecDeque<Option<Box<Context>>>,
    #[expect(clippy::vec_box, reason = "they come and go as boxes")]
    spare: Vec<Box<Context>>,
    steps: usize,
}

/// Opens and closes the branches of a [`Junction`].
#[expect(missing_debug_implementations, reason = "public in name only, for `Branches`")]
pub struct Lanes<'j, 'a> {
    ended: &'j mut Ended<'a>,
    dropped: &'j Mutex<Vec<Numbered>>,
}

/// A branch that has not ended.
pub(crate) struct Lane<'j> {
    pub number: usize,
    /// Until it is closed.
    cx: Option<Box<Context>>,
    dropped: &'j Mutex<Vec<Numbered>>,
}

impl Context {
    /// Branches the context, for about this many `steps`.
    #[inline]
    pub(crate) fn junction(&mut self, steps: usize) -> Junction<'_> {
        let (parting, notes, early, spare) = (Parting::new(self), Notes::default(), VecDeque::new(), Vec::new());
        Junction {
            ended: Ended { cx: self, parting, joined: None, notes, next: 0, early, spare, steps },
            dropped: Mutex::default(),
        }
    }
}

impl<'a> Junction<'a> {
    #[inline]
    pub fn lanes(&mut self) -> Lanes<'_, 'a> {
        Lanes { ended: &mut self.ended, dropped: &self.dropped }
    }

    /// Records as cancelled the branches that never got to start.
    #[cold]
    pub fn cancel_unstarted(&mut self, places: &[Segment]) {
        self.end_dropped();
        let mut lanes = self.lanes();
        for (number, place) in places.iter().enumerate() {
            if !lanes.ended.has(number) {
                lanes.pass_over(number, place, None);
            }
        }
    }

    #[inline]
    fn end_dropped(&mut self) {
        let dropped = std::mem::take(self.dropped.get_mut().unwrap_or_else(PoisonError::into_inner));
        dropped.into_iter().for_each(|(number, branch)| self.ended.add(number, branch));
    }
}

impl Drop for Junction<'_> {
    fn drop(&mut self) {
        self.end_dropped();
        while let Some(early) = self.ended.early.pop_front() {
            early.into_iter().for_each(|branch| self.ended.join(branch));
        }
        let Ended { cx, parting, joined, notes, spare, .. } = &mut self.ended;
        spare.clear();
        parting.join(cx, joined.as_deref_mut().map(std::slice::from_mut).unwrap_or_default());
        cx.notes.append(std::mem::take(notes), cx.is_marked);
    }
}

impl Ended<'_> {
    fn has(&self, number: usize) -> bool {
        number.checked_sub(self.next).is_none_or(|ahead| self.early.get(ahead).is_some_and(Option::is_some))
    }

    #[inline]
    fn add(&mut self, number: usize, branch: Box<Context>) {
        if number > self.next || !self.early.is_empty() {
            return self.add_out_of_turn(number - self.next, branch);
        }
        self.join(branch);
        self.next += 1;
    }

    fn add_out_of_turn(&mut self, ahead: usize, branch: Box<Context>) {
        self.early.resize_with(self.early.len().max(ahead + 1), || None);
        self.early[ahead] = Some(branch);
        while let Some(Some(branch)) = self.early.pop_front_if(|early| early.is_some()) {
            self.join(branch);
            self.next += 1;
        }
    }

    #[inline]
    fn join(&mut self, mut branch: Box<Context>) {
        if !branch.notes.is_blank() {
            self.notes.append(branch.notes.take_own(), false);
        }
        let Some(joined) = &mut self.joined else { return self.joined = Some(branch) };
        joined.trace.join(&mut branch.trace);
        joined.asked.append(&mut branch.asked);
        self.spare.push(branch);
    }

    fn branch(&mut self, number: usize) -> Box<Context> {
        let mut branch = self.spare.pop().unwrap_or_else(|| Box::new(self.parting.branch(self.cx)));
        if number == 0 {
            branch.trace.make_space(self.steps);
        }
        branch
    }
}

impl<'j> Lanes<'j, '_> {
    pub(crate) fn scope(&self) -> Scope {
        self.ended.cx.scope.clone()
    }

    /// Each number is opened once at most.
    #[inline]
    pub(crate) fn open(&mut self, number: usize) -> Lane<'j> {
        let joined = self.ended.joined.take_if(|_| number == self.ended.next);
        let branch = joined.unwrap_or_else(|| self.ended.branch(number));
        Lane { number, cx: Some(branch), dropped: self.dropped }
    }

    #[inline]
    pub(crate) fn close(&mut self, mut lane: Lane<'_>) {
        lane.cx.take().into_iter().for_each(|branch| self.ended.add(lane.number, branch));
    }

    /// See [`Context::pass_over`].
    pub(crate) fn pass_over(&mut self, number: usize, place: &Segment, reason: Option<String>) {
        let mut lane = self.open(number);
        lane.cx().pass_over(place, reason);
        self.close(lane);
    }
}

impl Lane<'_> {
    #[inline]
    pub fn cx(&mut self) -> &mut Context {
        self.cx.as_mut().expect("closing a lane consumes it")
    }

    /// Runs the branch's step, and comes back to be closed.
    #[inline]
    pub async fn run<I: Send, O: Send>(
        mut self,
        place: &Segment,
        node: &impl Node<I, O>,
        input: I,
    ) -> (Self, Result<O>) {
        let outcome = self.cx().run_at(place, node, input).await;
        (self, outcome)
    }
}

impl Drop for Lane<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(branch) = self.cx.take() {
            lock(self.dropped).push((self.number, branch));
        }
    }
}
