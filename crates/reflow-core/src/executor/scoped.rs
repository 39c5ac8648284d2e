//! Putting options in force: for a whole run, or for one node.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;

use super::Open;
use crate::path::Counted;
use crate::scope::{Alarm, Anchor, Around, Scope, Spread, catching};
use crate::{Context, Error, Node, Observer, Path, Result, RunOptions, Segment, Status, observe};

/// Options in force. Dropping it puts the outer ones back.
struct Scoped<'a> {
    cx: &'a mut Context,
    was_untimed: bool,
    is_run: bool,
    outer: Option<Outer>,
}

/// What is to be undone, unless there were no options anywhere.
struct Outer {
    scope: Scope,
    hidden_depth: u32,
    alarm: Alarm,
    /// The options' own observer, and whether it has joined those of the current step.
    observer: Option<(Arc<dyn Observer>, bool)>,
}

impl<'a> Scoped<'a> {
    #[inline(always)]
    fn new(cx: &'a mut Context, untimed: bool) -> Self {
        let was_untimed = cx.clock.is_off;
        cx.clock.is_off |= untimed;
        Self { cx, was_untimed, is_run: false, outer: None }
    }

    fn replace(&mut self, alarm: Alarm, scope: Scope, observer: Option<(Arc<dyn Observer>, bool)>) {
        let scope = std::mem::replace(&mut self.cx.scope, scope);
        self.outer = Some(Outer { scope, hidden_depth: self.cx.hidden_depth, alarm, observer });
    }

    /// The options of a run, on top of those of its envelope and of the step `around` it.
    /// Returns the number that the run has within that step.
    #[inline(never)]
    fn begin_run(&mut self, mut options: RunOptions, around: &Around, place: &Segment) -> Option<u32> {
        let is_envelope = self.cx.scope.anchor.as_ref().is_some_and(|anchor| anchor.is_in_a_step());
        if observe::spans().is_some() && !self.cx.scope.is_tracked() {
            options = options.control(|controls| controls.is_tracked = true);
        }
        self.is_run = true;
        let observer = options.observer.clone();
        let mut scope = around.scope.around(self.cx.scope.around(options.into_scope()));
        if scope.is_tracked() && !scope.anchor.as_ref().is_some_and(|anchor| anchor.is_in_a_step()) {
            let path = self.cx.trace.path();
            if scope.anchor.is_none() || !path.is_empty() {
                scope.anchor = Some(Anchor::at(path, scope.anchor.and_then(|anchor| anchor.shared_observer())));
            }
        }
        let depth = scope.anchor.as_ref().map_or(0, |anchor| anchor.depth);
        self.replace(Alarm::new(&scope), scope, observer.map(|observer| (observer, false)));
        self.cx.hidden_depth = self.cx.hidden_depth.max(depth);
        match (place.position, around.stream) {
            (None, None) => {
                Some(self.cx.scope.anchor.as_ref()?.number(Counted::Calls(place.name.clone()), place.number))
            }
            (_, stream) => stream.filter(|_| !is_envelope),
        }
    }

    /// The options of the node that is performing.
    fn begin_node(&mut self, mut options: RunOptions) {
        let (observer, has_own_step) = (options.observer.take(), self.cx.has_own_step());
        let (mut scope, own) = (self.cx.scope.clone(), options.into_scope());
        // The outer options have an alarm already. A second would have this branch fail before its siblings.
        let alarm = Alarm::new(&own);
        scope.control(own.controls);
        if scope.is_tracked() {
            let anchor = scope.anchor.get_or_insert_with(|| {
                let mut path = self.cx.trace.path();
                let own = path.0.pop_if(|_| self.cx.trace.current().is_some());
                own.into_iter().fold(Anchor::at(path, None), |outer, own| outer.step(own, Spread::InTurn))
            });
            match observer.clone() {
                Some(observer) if has_own_step => anchor.add_observer(observer),
                Some(observer) => {
                    self.cx.announce();
                    *anchor = anchor.beside(None, Some(observer));
                }
                None => {}
            }
        }
        self.replace(alarm, scope, observer.map(|observer| (observer, has_own_step)));
    }

    #[inline(always)]
    fn close<O>(&mut self, outcome: Result<O>) -> Result<O> {
        if self.outer.is_some() {
            self.end(outcome.as_ref().err(), None);
        }
        outcome
    }

    #[inline(never)]
    fn end(&mut self, error: Option<&Error>, cut_short: Option<Status>) {
        let Some(outer) = self.outer.take() else { return };
        if self.is_run {
            self.cx.hand_in_asked();
        }
        if let Some((observer, has_joined)) = &outer.observer {
            if *has_joined {
                self.leave_step(error, cut_short);
            }
            observer.end(error);
        }
        (self.cx.scope, self.cx.hidden_depth) = (outer.scope, outer.hidden_depth);
    }

    /// Wrappers further out may still work on the step. This observer sees it end as it stands.
    fn leave_step(&mut self, error: Option<&Error>, cut_short: Option<Status>) {
        self.cx.announce();
        let own = self.cx.scope.anchor.as_ref().and_then(|anchor| anchor.remove_observer());
        let (Some(own), Some(mut step)) = (own, self.cx.trace.current().cloned()) else { return };
        if let (Some(error), None) = (error, cut_short) {
            step.fail(error, !error.0.is_local);
        }
        step.end(&mut self.cx.clock, cut_short);
        self.cx.trace.current_mut().into_iter().for_each(|record| record.nanos = step.nanos);
        own.finish(&step, self.cx);
    }
}

impl Drop for Scoped<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.outer.is_some() {
            self.end(Some(&Error::cancelled()), Some(self.cx.why_cut_short()));
        }
        self.cx.clock.is_off = self.was_untimed;
    }
}

impl Context {
    /// Whether it brings no options to a run. With none from elsewhere, the outermost step is a plain one.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.scope.is_empty() && observe::spans().is_none()
    }

    /// Runs the outermost step of a run or an item, with `options`, inside the step `around` it.
    /// Boxed, so that the future of a run that is [plain](Self::is_plain) stays small.
    pub(crate) fn outermost<'a, I: Send + 'a, O: Send + 'a>(
        &'a mut self,
        options: RunOptions,
        around: &'a Around,
        place: &'a Segment,
        node: &'a impl Node<I, O>,
        input: I,
    ) -> BoxFuture<'a, Result<O>> {
        Box::pin(async move {
            let mut scoped = Scoped::new(self, options.untimed);
            let number = scoped.begin_run(options, around, place);
            let outcome = {
                let mut work = pin!(async {
                    let mut step = Open::step(scoped.cx, place, node.role().kind, false);
                    number.into_iter().for_each(|number| step.cx.renumber(number));
                    step.admit()?;
                    let outcome = node.perform(input, step.cx).await;
                    step.close(outcome)
                });
                poll_fn(|task| poll(&mut scoped.outer, work.as_mut(), task)).await
            };
            // Only an observer's panic arises outside any step.
            scoped.close(outcome.map_err(|error| error.arose_in(|| Path(vec![place.clone()]).text())))
        })
    }

    /// Has a node [perform](Node::perform) with more options in force.
    pub(crate) async fn perform_with<I: Send, O: Send>(
        &mut self,
        options: RunOptions,
        node: &impl Node<I, O>,
        input: I,
    ) -> Result<O> {
        let mut scoped = Scoped::new(self, options.untimed);
        if options.untimed {
            scoped.cx.restart_clock();
        }
        if !options.is_empty() {
            scoped.begin_node(options);
        }
        let outcome = match scoped.outer.as_ref().and_then(|_| scoped.cx.scope.interruption()) {
            Some(error) => Err(error),
            None => {
                let mut work = pin!(node.perform(input, scoped.cx));
                poll_fn(|task| poll(&mut scoped.outer, work.as_mut(), task)).await
            }
        };
        let outcome = outcome.map_err(|error| scoped.cx.locate(error, scoped.cx.phase));
        scoped.close(outcome)
    }
}

/// Makes a panic in `work` an error, and polls it once more if the alarm rings.
#[inline(always)]
fn poll<O>(
    outer: &mut Option<Outer>,
    mut work: Pin<&mut impl Future<Output = Result<O>>>,
    task: &mut task::Context<'_>,
) -> Poll<Result<O>> {
    loop {
        let poll = catching(|| work.as_mut().poll(task))?;
        if poll.is_ready() || !outer.as_mut().is_some_and(|outer| outer.alarm.rings(task)) {
            return poll;
        }
    }
}
