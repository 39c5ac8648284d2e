//! Putting options in force: for a whole run, or for one node.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use super::Open;
use crate::path::Counted;
use crate::scope::{Alarm, Anchor, Scope};
use crate::{Context, Error, Node, Observer, Result, RunOptions, Segment, Status, observe};

/// Options in force. Dropping it puts the outer ones back.
struct Scoped<'a> {
    cx: &'a mut Context,
    alarm: Alarm,
    was_untimed: bool,
    outer: Option<Box<Outer>>,
}

/// What is to be undone, unless there were no options anywhere.
struct Outer {
    scope: Scope,
    hidden_depth: u8,
    /// The options' own observer, and whether it has joined those of the current step.
    observer: Option<(Arc<dyn Observer>, bool)>,
}

impl<'a> Scoped<'a> {
    #[inline(always)]
    fn new(cx: &'a mut Context, untimed: bool) -> Self {
        let was_untimed = cx.clock.is_off;
        cx.clock.is_off |= untimed;
        Self { cx, alarm: Alarm::default(), was_untimed, outer: None }
    }

    fn replace(&mut self, scope: Scope, observer: Option<(Arc<dyn Observer>, bool)>) {
        self.alarm = Alarm::new(&scope);
        let scope = std::mem::replace(&mut self.cx.scope, scope);
        self.outer = Some(Box::new(Outer { scope, hidden_depth: self.cx.frame.hidden_depth, observer }));
    }

    /// The options of a run, on top of those of its envelope and of the step `around` it.
    #[inline(never)]
    fn begin_run(&mut self, mut options: RunOptions, around: &Scope) {
        if observe::spans().is_some() && !self.cx.scope.is_tracked() {
            options = options.control(|controls| controls.is_tracked = true);
        }
        let observer = options.observer.clone();
        let mut scope = around.around(&self.cx.scope.around(&options.into_scope()));
        if scope.is_tracked() && !scope.anchor.as_ref().is_some_and(|anchor| anchor.is_in_a_step()) {
            let path = self.cx.trace.path();
            if scope.anchor.is_none() || !path.is_empty() {
                scope.anchor = Some(Anchor::at(path, scope.anchor.and_then(|anchor| anchor.observer())));
            }
        }
        let depth = scope.anchor.as_ref().map_or(0, |anchor| anchor.depth.try_into().unwrap_or(u8::MAX));
        self.replace(scope, observer.map(|observer| (observer, false)));
        self.cx.frame.hidden_depth = self.cx.frame.hidden_depth.max(depth);
    }

    /// The options of the node that is performing.
    fn begin_node(&mut self, mut options: RunOptions) {
        let (observer, has_own_step) = (options.observer.take(), self.cx.has_own_step());
        let mut scope = self.cx.scope.clone();
        scope.control(options.start());
        if scope.is_tracked() {
            let anchor = scope.anchor.get_or_insert_with(|| Anchor::at(self.cx.trace.path(), None));
            match observer.clone() {
                Some(observer) if has_own_step => anchor.audience.add(observer),
                Some(observer) => {
                    self.cx.announce();
                    *anchor = anchor.beside(None, Some(observer));
                }
                None => {}
            }
        }
        self.replace(scope, observer.map(|observer| (observer, has_own_step)));
    }

    #[inline(always)]
    fn close<O>(mut self, outcome: Result<O>) -> Result<O> {
        if self.outer.is_some() {
            self.end(outcome.as_ref().err(), None);
        }
        outcome
    }

    #[inline(never)]
    fn end(&mut self, error: Option<&Error>, cut_short: Option<Status>) {
        let Some(outer) = self.outer.take() else { return };
        if let Some((observer, has_joined)) = &outer.observer {
            if *has_joined {
                self.leave_step(error, cut_short);
            }
            observer.end(error);
        }
        (self.cx.scope, self.cx.frame.hidden_depth) = (outer.scope, outer.hidden_depth);
    }

    /// Wrappers further out may still work on the step. This observer sees it end as it stands.
    fn leave_step(&mut self, error: Option<&Error>, cut_short: Option<Status>) {
        self.cx.announce();
        let own = self.cx.scope.anchor.as_ref().and_then(|anchor| anchor.audience.remove());
        let (Some(own), Some(mut step)) = (own, self.cx.trace.current().cloned()) else { return };
        if let (Some(error), None) = (error, cut_short) {
            step.fail(error, !error.0.is_local);
        }
        step.end(self.cx.clock.stop(step.start, 0), cut_short);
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
    /// Runs the outermost step of a run or of a stream's item, inside the step that is `around` it.
    /// There, it is the `nth` stream of its name, or else takes the next number of a call.
    #[inline]
    pub(crate) async fn outermost<I: Send, O: Send>(
        &mut self,
        options: RunOptions,
        around: &Scope,
        nth: Option<u32>,
        node: &impl Node<I, O>,
        input: I,
        place: &Segment,
    ) -> Result<O> {
        let mut scoped = Scoped::new(self, options.untimed);
        let mut number = None;
        if !(options.is_empty() && around.is_empty() && scoped.cx.scope.is_empty() && observe::spans().is_none()) {
            let is_envelope = scoped.cx.scope.anchor.as_ref().is_some_and(|anchor| anchor.is_in_a_step());
            scoped.begin_run(options, around);
            number = scoped.cx.scope.anchor.as_ref().and_then(|anchor| match place.position {
                None if nth.is_none() => Some(anchor.number(Counted::Calls(place.name.clone()), place.number)),
                _ => nth.filter(|_| !is_envelope),
            });
        }
        let outcome = {
            let cx = &mut *scoped.cx;
            let mut work = pin!(async {
                let step = Open::unchecked(cx, place, node.role().kind, false);
                number.into_iter().for_each(|number| step.cx.renumber(number));
                let step = step.admitted()?;
                let outcome = node.perform(input, step.cx).await;
                step.close(outcome)
            });
            poll_fn(|task| scoped.alarm.poll(work.as_mut(), task)).await
        };
        // Only an observer's panic arises outside any step.
        let outcome = outcome.map_err(|error| error.arose_in(|| crate::Path(vec![place.clone()]).text()));
        scoped.close(outcome)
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
                poll_fn(|task| scoped.alarm.poll(work.as_mut(), task)).await
            }
        };
        let outcome = outcome.map_err(|error| scoped.cx.locate(error, scoped.cx.frame.phase));
        scoped.close(outcome)
    }
}
