use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Context;
use crate::executor::Open;
use crate::path::{Counted, Position};
use crate::trace::Frozen;
use crate::{Segment, StepKind};

/// Branches of a [`Context`], as a slice of contexts. Dropping it joins them.
///
/// Made by [`Context::fork`].
pub struct Fork<'a> {
    caller: Caller<'a>,
    parting: Parting,
    branches: Vec<Context>,
}

/// What a context has given up for its branches to read.
pub(super) struct Parting {
    /// Until the join moves it back.
    trace: Option<Arc<Frozen>>,
    has_notes: bool,
}

enum Caller<'a> {
    InStep(&'a mut Context),
    /// A branch that has no step: this one gives paths to its own branches.
    OwnStep(Open<'a>),
}

impl Context {
    /// Branches the context, to run nodes concurrently by hand.
    ///
    /// Each branch sees the hints and tags as they stand now, at a cost that does not depend on
    /// how many there are. When the [`Fork`] is dropped, what the branches added is appended in
    /// their order, finished or not. A tag set by two takes the later one's value.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let squares = compose("squares", node(|n: u32| n * n), async |square, count: u32, cx| {
    ///     let mut fork = cx.fork(count as usize);
    ///     let runs = fork.iter_mut().zip(1..).map(|(branch, n)| branch.run(square, n));
    ///     futures::future::try_join_all(runs).await
    /// });
    /// assert_eq!(run(&squares, 3).await?.value, [1, 4, 9]);
    /// # Ok(()) }
    /// ```
    pub fn fork(&mut self, branches: usize) -> Fork<'_> {
        let mut caller = match self.trace.current() {
            Some(_) => Caller::InStep(self),
            None => {
                let place = self.place("fork".into());
                Caller::OwnStep(Open::step(self, &place, StepKind::Node, false))
            }
        };
        let cx = caller.cx();
        let opened = cx.tallies.of(cx.trace.depth(), Counted::Branches);
        let first = std::mem::replace(opened, *opened + branches as u64);
        let mut fork = Fork::new(caller, branches);
        for (branch, position) in fork.iter_mut().zip(first..) {
            branch.position = Some(Position::new(position));
        }
        fork
    }

    /// A fork for a caller that gives each step its place itself.
    #[inline]
    pub(crate) fn branch(&mut self, branches: usize) -> Fork<'_> {
        Fork::new(Caller::InStep(self), branches)
    }
}

impl Caller<'_> {
    #[inline]
    fn cx(&mut self) -> &mut Context {
        match self {
            Self::InStep(cx) => cx,
            Self::OwnStep(step) => step.cx,
        }
    }
}

impl Parting {
    #[inline]
    pub fn new(cx: &mut Context) -> Self {
        cx.announce();
        let has_notes = !cx.notes.is_blank();
        cx.notes = std::mem::take(&mut cx.notes).freeze();
        Self { trace: Some(Frozen::for_branches(std::mem::take(&mut cx.trace))), has_notes }
    }

    #[inline]
    pub fn branch(&self, cx: &Context) -> Context {
        Context {
            trace: self.trace.as_ref().map(Frozen::go_on).unwrap_or_default(),
            notes: cx.notes.clone(),
            scope: cx.scope.clone(),
            clock: cx.clock,
            attempt: cx.attempt,
            hidden_depth: cx.hidden_depth,
            ..Context::root()
        }
    }

    pub fn join(&mut self, cx: &mut Context, branches: &mut [Context]) {
        let Some(trace) = self.trace.take() else { return };
        let mut steps = 0;
        for branch in &mut *branches {
            branch.trace.detach();
            branch.notes.detach();
            steps += branch.trace.own_len();
        }
        cx.trace = trace.thaw();
        if self.has_notes {
            cx.notes = std::mem::take(&mut cx.notes).thaw();
        }
        if branches.len() > 1 {
            cx.trace.reserve(steps);
        }
        for branch in branches {
            cx.trace.join(&mut branch.trace);
            cx.asked.append(&mut branch.asked);
            cx.notes.append(branch.notes.take_own(), cx.is_marked);
        }
    }
}

impl<'a> Fork<'a> {
    #[inline]
    fn new(mut caller: Caller<'a>, branches: usize) -> Self {
        let (parting, cx) = (Parting::new(caller.cx()), caller.cx());
        let branches = (0..branches).map(|_| parting.branch(cx)).collect();
        Self { caller, parting, branches }
    }

    /// Records as cancelled the branches that never got to start.
    pub(crate) fn cancel_unstarted(&mut self, places: &[Segment]) {
        for (branch, place) in self.branches.iter_mut().zip(places).filter(|(branch, _)| branch.trace.own_len() == 0) {
            branch.pass_over(place, None);
        }
    }
}

impl Drop for Fork<'_> {
    fn drop(&mut self) {
        self.parting.join(self.caller.cx(), &mut self.branches);
        if let Caller::OwnStep(step) = &mut self.caller {
            let _ = step.close(Ok(()));
        }
    }
}

impl Deref for Fork<'_> {
    type Target = [Context];

    fn deref(&self) -> &[Context] {
        &self.branches
    }
}

impl DerefMut for Fork<'_> {
    fn deref_mut(&mut self) -> &mut [Context] {
        &mut self.branches
    }
}

impl fmt::Debug for Fork<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(&self.branches).finish()
    }
}
