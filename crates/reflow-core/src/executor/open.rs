//! A step from its start to its end.

use std::convert::Infallible;
use std::num::NonZeroU32;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use crate::error::Site;
use crate::path::Tallies;
use crate::scope::{Anchor, Spread, Watch, calm};
use crate::sync::lock;
use crate::{Context, Error, ErrorKind, Node, Phase, Result, Segment, Status, StepKind, observe};

/// How deep steps may nest. A deeper one fails with [`ErrorKind::TooDeep`], so that endless
/// recursion is an error and not a stack overflow.
pub const MAX_DEPTH: usize = 128;

/// A step that has started, or a chain that runs as a link of one. Dropping it cuts it short.
pub(crate) struct Open<'a> {
    pub cx: &'a mut Context,
    outer: Outer,
    is_closed: bool,
}

/// The context as it was before. Whole words, since reading fresh bytes together stalls the processor.
#[derive(Clone, Copy)]
struct Outer {
    hints: u32,
    asked: u32,
    /// Twice the hidden depth, and one more in a link.
    link: u32,
    phase: Phase,
}

impl Outer {
    #[inline(always)]
    fn of(cx: &mut Context) -> Self {
        Self {
            hints: cx.notes.own_hints() as u32,
            asked: cx.asked.enter(),
            link: cx.hidden_depth << 1 | u32::from(cx.is_link),
            phase: cx.phase,
        }
    }
}

// Its methods take `&mut self`, since moving it right after it is made stalls the processor too.
impl<'a> Open<'a> {
    /// Starts a step. It `follows` the latest one if nothing but the hand-over ran in between.
    #[inline(always)]
    pub fn step(cx: &'a mut Context, place: &Segment, kind: StepKind, follows: bool) -> Self {
        let outer = Outer::of(cx);
        cx.open(place, kind, follows);
        Self { cx, outer, is_closed: false }
    }

    /// Starts a link of the current step, a chain. A link that is itself a chain needs no step.
    #[inline(always)]
    pub fn link<I: Send, O: Send>(cx: &'a mut Context, node: &impl Node<I, O>, follows: bool) -> Self {
        let (role, outer) = (node.role(), Outer::of(cx));
        if role.is_chain && !(role.is_wrapped && cx.path_version() == 1) {
            (cx.is_link, cx.hidden_depth) = (true, cx.hidden_depth + u32::from(role.is_wrapped));
        } else {
            let place = cx.place(node.name());
            cx.open(&place, role.kind, follows);
        }
        Self { cx, outer, is_closed: false }
    }

    /// Fails the step if none may start.
    #[inline(always)]
    pub fn admit(&mut self) -> Result<()> {
        if self.cx.trace.depth() + self.cx.hidden_depth > MAX_DEPTH as u32 {
            return Err(self.fail(too_deep()));
        }
        let interruption = if self.cx.scope.is_empty() { None } else { self.cx.admit() };
        interruption.map_or(Ok(()), |error| Err(self.fail(error)))
    }

    #[inline(always)]
    pub fn close<O>(&mut self, outcome: Result<O>) -> Result<O> {
        match outcome {
            Ok(output) => {
                self.end(None);
                Ok(output)
            }
            Err(error) => Err(self.fail(error)),
        }
    }

    #[inline(always)]
    fn fail(&mut self, error: Error) -> Error {
        self.is_closed = true;
        self.cx.close_failed(error, self.outer)
    }

    #[inline(always)]
    fn end(&mut self, cut_short: Option<Status>) {
        self.is_closed = true;
        self.cx.close(cut_short, self.outer);
    }
}

impl Drop for Open<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_closed {
            self.cx.close_dropped(self.outer);
        }
    }
}

#[cold]
fn too_deep() -> Error {
    let why = format!("steps nest more than {MAX_DEPTH} deep; does a graph call itself without end?");
    Error::of(ErrorKind::TooDeep, why)
}

/// What the steps inside a step had counted when its first attempt began.
pub(crate) struct Counts(Tallies, Tallies, usize);

impl Context {
    #[inline(always)]
    fn open(&mut self, place: &Segment, kind: StepKind, follows: bool) {
        if self.scope.anchor.is_some() {
            self.drop_anchor(place);
        }
        self.trace.open(place, kind, self.clock.start(follows));
        (self.phase, self.is_link) = (Phase::Resolve, false);
    }

    #[inline(always)]
    fn close(&mut self, cut_short: Option<Status>, outer: Outer) {
        self.phase = outer.phase;
        self.asked.leave(outer.asked);
        if std::mem::replace(&mut self.is_link, outer.link & 1 != 0) {
            self.hidden_depth = outer.link >> 1;
            return self.notes.disown(outer.hints as usize);
        }
        if self.scope.anchor.is_some() {
            self.close_anchored(cut_short);
        } else {
            self.trace.close(&mut self.clock, cut_short);
        }
        self.tallies.truncate(self.trace.depth());
    }

    #[cold]
    fn close_failed(&mut self, error: Error, outer: Outer) -> Error {
        let hints = outer.hints as usize;
        let error = if self.is_link { self.fail_link(error, hints) } else { self.fail(error, hints) };
        self.close(None, outer);
        error
    }

    #[cold]
    fn close_dropped(&mut self, outer: Outer) {
        self.close(Some(self.why_cut_short()), outer);
    }

    #[inline(never)]
    fn drop_anchor(&mut self, place: &Segment) {
        self.announce();
        let Some(outer) = self.scope.anchor.take() else { return };
        let spread = match (self.trace.current(), self.trace.depth(), place.position) {
            (Some(_), ..) => Spread::InTurn,
            _ if self.batch.is_some() => Spread::Batch,
            (_, depth, Some(_)) if depth == 0 || self.is_element => Spread::Element,
            _ => Spread::Branch,
        };
        let anchor = self.scope.anchor.insert(outer.step(place.clone(), spread));
        observe::spans().into_iter().for_each(|spans| anchor.add_observer(spans));
    }

    /// Why the current step may not start. In a link, its first step will fail, and say more.
    #[inline(always)]
    fn admit(&mut self) -> Option<Error> {
        let controls = self.scope.controls.as_ref().filter(|_| !self.is_link)?;
        let interruption = controls.interruption_at_start(&self.clock);
        self.is_just_admitted = interruption.is_none();
        interruption
    }

    /// The watch over a node or a wrapper, which may `start` the step's work.
    #[inline(always)]
    pub(crate) fn enter(&mut self, start: bool) -> Watch {
        if self.scope.is_empty() {
            return Watch::default();
        }
        if start {
            self.announce();
        }
        self.scope.to_watch(std::mem::take(&mut self.is_just_admitted))
    }

    /// Whether the current step is that of the node which is performing.
    #[inline]
    pub(crate) fn has_own_step(&self) -> bool {
        !self.is_link && self.trace.current().is_some()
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
        let error = self.locate(error, self.phase);
        self.notes.explain_failure(since, self.moment(), !error.0.is_local);
        if error.0.skips_settle { error.edit(|error| error.skips_settle = false) } else { error }
    }

    /// Ends the current attempt's record, and tells its observers.
    #[inline]
    fn conclude(&mut self, cut_short: Option<Status>) {
        self.announce();
        self.trace.current_mut().into_iter().for_each(|step| step.end(&mut self.clock, cut_short));
        let (Some(anchor), Some(step)) = (&self.scope.anchor, self.trace.current()) else { return };
        if let Some(observer) = anchor.observer() {
            observer.finish(step, self);
            // That took time, which the next step's start does not show.
            calm::end();
        }
    }

    #[inline(never)]
    fn close_anchored(&mut self, cut_short: Option<Status>) {
        self.gather_asked();
        let told = catch_unwind(AssertUnwindSafe(|| self.conclude(cut_short)));
        self.trace.close(&mut self.clock, None);
        self.scope.anchor = self.scope.anchor.take().and_then(Anchor::leave);
        if let Some(panic) = told.err().filter(|_| !std::thread::panicking()) {
            resume_unwind(panic);
        }
    }

    pub(super) fn why_cut_short(&self) -> Status {
        self.scope.interruption().map_or(Status::Cancelled, |error| Status::of(&error))
    }

    #[inline]
    pub(crate) fn counts(&self) -> Counts {
        let shared = self.scope.anchor.as_ref().map(|anchor| lock(&anchor.tallies).clone());
        Counts(self.tallies.save(self.trace.depth()), shared.unwrap_or_default(), self.asked.len())
    }

    /// Ends the current step's record with `error`, though the step stays open for another attempt.
    pub(crate) fn end_attempt(&mut self, error: Error, since: usize) -> Error {
        let error = self.fail(error, since);
        self.conclude(None);
        self.scope.anchor.iter().for_each(|anchor| _ = anchor.dismiss());
        error
    }

    /// Starts that attempt.
    pub(crate) fn reopen(&mut self, counts: &Counts) {
        let last = self.trace.current().map(|step| (step.segment(), step.kind, step.attempt()));
        let Some((Some(place), kind, attempt)) = last else { return };
        self.trace.close(&mut self.clock, None);
        self.tallies.truncate(self.trace.depth());
        self.tallies.restore(&counts.0);
        self.ask_again(counts.2);
        if let Some(anchor) = &self.scope.anchor {
            lock(&anchor.tallies).clone_from(&counts.1);
        }
        self.trace.open(&place, kind, self.clock.start(false));
        self.trace.current_mut().into_iter().for_each(|step| step.attempt = NonZeroU32::new(attempt.saturating_add(1)));
        self.phase = Phase::Resolve;
    }

    /// Has the current step's time count from now, unless it has begun its work.
    pub(crate) fn restart_clock(&mut self) {
        if !self.is_link {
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
        let mut step = Open::step(self, place, StepKind::Node, false);
        let cut_short = reason.is_none().then_some(Status::Cancelled);
        reason.into_iter().for_each(|reason| step.cx.skip(reason));
        step.end(cut_short);
    }

    /// Records a step that failed before its node could start.
    pub(crate) fn fail_unstarted(&mut self, place: &Segment, error: Error) -> Error {
        let Err(error) = Open::step(self, place, StepKind::Node, false).close::<Infallible>(Err(error));
        error
    }
}
