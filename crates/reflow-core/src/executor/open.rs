//! A step from its start to its end.

use std::convert::Infallible;
use std::sync::Arc;

use crate::context::Frame;
use crate::error::Site;
use crate::path::Tallies;
use crate::scope::{Scope, Watch};
use crate::sync::lock;
use crate::{Context, Error, ErrorKind, Node, Phase, Result, Role, Segment, Status, StepKind, observe};

/// How deep steps may nest. A deeper one fails with [`ErrorKind::TooDeep`], so that endless
/// recursion is an error and not a stack overflow.
pub const MAX_DEPTH: usize = 128;

/// A step that has started, or a chain that runs as a link of one. Dropping it cuts it short.
pub(crate) struct Open<'a> {
    pub cx: &'a mut Context,
    /// How many hints the context had before.
    hints: usize,
    outer: Frame,
}

impl<'a> Open<'a> {
    /// Starts a step, which fails at once if none may start. It `follows` the latest step if
    /// nothing but the hand-over ran in between.
    #[inline(always)]
    pub fn step(cx: &'a mut Context, place: &Segment, role: Role, follows: bool) -> Result<Self> {
        Self::unchecked(cx, place, role.kind, follows).admitted()
    }

    #[inline(always)]
    pub fn unchecked(cx: &'a mut Context, place: &Segment, kind: StepKind, follows: bool) -> Self {
        if cx.scope.anchor.is_some() {
            cx.drop_anchor(place);
        }
        cx.trace.open(place, kind, cx.clock.start(follows));
        let outer = cx.frame;
        (cx.frame.phase, cx.frame.is_link) = (Phase::Resolve, false);
        Self { hints: cx.notes.own_hints(), outer, cx }
    }

    /// Starts a link of the current step, a chain. A link that is itself a chain needs no step.
    #[inline(always)]
    pub fn link<I: Send, O: Send>(cx: &'a mut Context, node: &impl Node<I, O>, follows: bool) -> Result<Self> {
        let role = node.role();
        if !role.is_chain || (role.is_wrapped && cx.path_version() == 1) {
            let place = cx.place(node.name());
            return Self::step(cx, &place, role, follows);
        }
        let outer = cx.frame;
        (cx.frame.is_link, cx.frame.hidden_depth) = (true, outer.hidden_depth.saturating_add(role.is_wrapped.into()));
        let link = Self { hints: cx.notes.own_hints(), outer, cx };
        if link.cx.is_too_deep() { link.admitted() } else { Ok(link) }
    }

    #[inline(always)]
    pub fn admitted(self) -> Result<Self> {
        let obstacle = if self.cx.is_too_deep() { Some(too_deep()) } else { self.cx.scope.interruption() };
        match obstacle {
            None => Ok(self),
            Some(error) => Err(self.fail(error)),
        }
    }

    #[inline(always)]
    pub fn close<O>(mut self, outcome: Result<O>) -> Result<O> {
        match outcome {
            Ok(output) => {
                self.end(None);
                std::mem::forget(self);
                Ok(output)
            }
            Err(error) => Err(self.fail(error)),
        }
    }

    #[cold]
    fn fail(self, error: Error) -> Error {
        // An observer's panic must not end the step twice.
        let mut this = std::mem::ManuallyDrop::new(self);
        let since = this.hints;
        let error = if this.cx.frame.is_link { this.cx.fail_link(error, since) } else { this.cx.fail(error, since) };
        this.end(None);
        error
    }

    #[inline(always)]
    fn end(&mut self, cut_short: Option<Status>) {
        if self.cx.frame.is_link {
            self.cx.notes.disown(self.hints);
        } else {
            self.cx.conclude(cut_short);
            self.cx.trace.close();
            self.cx.tallies.truncate(self.cx.trace.depth());
            if let Some(anchor) = &mut self.cx.scope.anchor {
                *anchor = anchor.outer.clone().unwrap_or_else(|| anchor.clone());
            }
        }
        self.cx.frame = self.outer;
    }
}

impl Drop for Open<'_> {
    #[cold]
    fn drop(&mut self) {
        self.end(Some(self.cx.why_cut_short()));
    }
}

#[cold]
fn too_deep() -> Error {
    let why = format!("steps nest more than {MAX_DEPTH} deep; does a graph call itself without end?");
    Error::of(ErrorKind::TooDeep, why)
}

/// What the steps inside a step had counted when its first attempt began.
pub(crate) struct Counts(Tallies, Tallies);

impl Context {
    #[inline(always)]
    fn is_too_deep(&self) -> bool {
        self.trace.depth() as usize + usize::from(self.frame.hidden_depth) > MAX_DEPTH
    }

    #[inline(never)]
    fn drop_anchor(&mut self, place: &Segment) {
        self.announce();
        let Some(outer) = self.scope.anchor.take() else { return };
        let anchor = self.scope.anchor.insert(outer.step(place.clone()));
        observe::spans().into_iter().for_each(|spans| anchor.audience.add(spans));
    }

    /// What to put around the code of a node or a wrapper. If it `is_observed`, the step's work begins.
    #[inline(always)]
    pub(crate) fn watch(&self, is_observed: bool) -> Watch {
        if self.scope.is_empty() {
            return Watch { scope: Scope::default(), is_observed };
        }
        if is_observed {
            self.announce();
        }
        Watch { scope: self.scope.clone(), is_observed }
    }

    /// Whether the current step is that of the node which is performing.
    #[inline]
    pub(crate) fn has_own_step(&self) -> bool {
        !self.frame.is_link && self.trace.current().is_some()
    }

    /// Says where an error arose, unless a deeper step or an earlier phase already has.
    #[cold]
    pub(crate) fn locate(&self, error: Error, phase: Phase) -> Error {
        if error.0.site.is_some() {
            return error;
        }
        let site = Site { path: self.trace.path().text(), phase, attempt: self.attempt() };
        error.edit(|error| (error.site, error.is_local) = (Some(site), true))
    }

    /// Notes that the current step ends with `error`, which its hints from index `since` explain.
    #[cold]
    pub(crate) fn fail(&mut self, error: Error, since: usize) -> Error {
        let error = self.fail_link(error, since);
        let passed_on = !error.0.is_local;
        let error = if passed_on { error } else { error.edit(|error| error.is_local = false) };
        self.trace
            .current_mut()
            .filter(|step| step.status == Status::Running)
            .into_iter()
            .for_each(|step| step.fail(&error, passed_on));
        error
    }

    #[cold]
    pub(crate) fn fail_link(&mut self, error: Error, since: usize) -> Error {
        let error = self.locate(error, self.frame.phase);
        self.notes.explain_failure(since, self.moment(), !error.0.is_local);
        if error.0.skips_settle { error.edit(|error| error.skips_settle = false) } else { error }
    }

    /// Ends the current attempt's record, and tells its observers. A retry may have done so already.
    #[inline(always)]
    fn conclude(&mut self, cut_short: Option<Status>) {
        self.announce();
        let Some(step) = self.trace.current_mut().filter(|step| step.status == Status::Running) else { return };
        step.end(self.clock.stop(step.start, step.nanos), cut_short);
        if self.scope.anchor.is_some() {
            self.dismiss();
        }
    }

    #[inline(never)]
    fn dismiss(&self) {
        let (Some(anchor), Some(step)) = (&self.scope.anchor, self.trace.current()) else { return };
        anchor.audience.dismiss().for_each(|observer| observer.finish(step, self));
    }

    pub(super) fn why_cut_short(&self) -> Status {
        self.scope.interruption().map_or(Status::Cancelled, |error| Status::of(&error))
    }

    #[inline]
    pub(crate) fn counts(&self) -> Counts {
        let shared = self.scope.anchor.as_ref().map(|anchor| lock(&anchor.tallies).clone());
        Counts(self.tallies.save(self.trace.depth()), shared.unwrap_or_default())
    }

    /// Ends the current step's record with `error`, though the step stays open for another attempt.
    pub(crate) fn end_attempt(&mut self, error: Error, since: usize) -> Error {
        let error = self.fail(error, since);
        self.conclude(None);
        error
    }

    /// Starts that attempt.
    pub(crate) fn reopen(&mut self, counts: &Counts) {
        let Some((Some(place), kind)) = self.trace.current().map(|step| (step.segment(), step.kind)) else { return };
        self.trace.close();
        self.tallies.truncate(self.trace.depth());
        self.tallies.restore(&counts.0);
        if let Some(anchor) = &self.scope.anchor {
            lock(&anchor.tallies).clone_from(&counts.1);
        }
        self.trace.open(&place, kind, self.clock.start(false));
        self.frame.phase = Phase::Resolve;
    }

    /// Has the current step's time count from now, unless it has begun its work.
    pub(crate) fn restart_clock(&mut self) {
        if !self.frame.is_link {
            self.trace.childless().into_iter().for_each(|step| step.start = self.clock.start(false));
        }
    }

    /// Gives the step that has just opened another number in [paths](Self::path) than in its own trace.
    pub(super) fn renumber(&mut self, number: u32) {
        let segment = self.scope.anchor.as_mut().and_then(Arc::get_mut).and_then(|anchor| anchor.segment.as_mut());
        segment.into_iter().for_each(|segment| segment.number = number);
    }

    /// Records a step that will never start: as skipped if there is a reason, or else as cancelled.
    pub(crate) fn pass_over(&mut self, place: &Segment, reason: Option<String>) {
        let mut step = std::mem::ManuallyDrop::new(Open::unchecked(self, place, StepKind::Node, false));
        let cut_short = reason.is_none().then_some(Status::Cancelled);
        reason.into_iter().for_each(|reason| step.cx.skip(reason));
        step.end(cut_short);
    }

    /// Records a step that failed before its node could start.
    pub(crate) fn fail_unstarted(&mut self, place: &Segment, error: Error) -> Error {
        let Err(error) = Open::unchecked(self, place, StepKind::Node, false).close::<Infallible>(Err(error));
        error
    }
}
