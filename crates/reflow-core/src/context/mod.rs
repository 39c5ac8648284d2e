//! The context that the executor owns and lends to each phase.

mod fork;
mod lanes;
mod replay;

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

pub use fork::Fork;
pub(crate) use lanes::{Lane, Lanes};
pub(crate) use replay::Origin;

use crate::clock::Clock;
use crate::error::KeptInput;
use crate::hint::Text;
use crate::journal::Asked;
use crate::notes::{Moment, Notes};
use crate::path::{Counted, Position, Tallies};
use crate::scope::Scope;
use crate::{Attribute, Cost, Envelope, Hint, Name, Observer, Path, Phase, Segment, Trace, Usage};

/// What a phase is lent: the hints and tags so far, the run's settings, and its step of the trace.
///
/// The executor owns it, so nothing left here is lost to a `?`, a panic or a dropped future.
pub struct Context {
    pub(crate) trace: Trace,
    pub(crate) notes: Notes,
    pub(crate) scope: Scope,
    pub(crate) clock: Clock,
    pub(crate) tallies: Tallies,
    pub(crate) asked: Asked,
    /// Of this branch or stream item.
    pub(crate) position: Option<Position>,
    /// Whether this branch is an element of a `map`.
    pub(crate) is_element: bool,
    pub(crate) batch: Option<Box<Batch>>,
    /// That of the nearest retry, if there is one.
    pub(crate) attempt: Option<NonZeroU32>,
    /// How deep it is beyond what the trace shows: in wrapped links, and in other runs.
    pub(crate) hidden_depth: u32,
    pub(crate) phase: Phase,
    /// Whether a chain is running as a link of the current step, which is then not that chain's own.
    pub(crate) is_link: bool,
    /// Whether the current step has yet to be entered, which it is in the same poll. Set only if there are options.
    pub(crate) is_just_admitted: bool,
    /// Whether a retry or a fallback may yet take back the tags that are set.
    pub(crate) is_marked: bool,
}

/// What a batch carries until it is taken apart.
#[derive(Clone)]
pub(crate) struct Batch {
    #[cfg_attr(not(feature = "tokio"), expect(dead_code, reason = "only `unbatch` reads it"))]
    pub members: Vec<Envelope<()>>,
    /// The input that `keep_input` kept of a batch that has succeeded: its items may yet fail.
    pub kept: Option<KeptInput>,
}

impl Context {
    #[inline]
    pub(crate) fn root() -> Self {
        Self {
            trace: Trace::default(),
            notes: Notes::default(),
            scope: Scope::default(),
            clock: Clock::default(),
            tallies: Tallies::default(),
            asked: Asked::default(),
            position: None,
            is_element: false,
            batch: None,
            attempt: None,
            hidden_depth: 0,
            phase: Phase::Resolve,
            is_link: false,
            is_just_admitted: false,
            is_marked: false,
        }
    }

    /// Not `Clone`, so that no node can double its context.
    pub(crate) fn duplicate(&self) -> Self {
        let (trace, notes, scope) = (self.trace.clone(), self.notes.clone(), self.scope.clone());
        Self {
            trace,
            notes,
            scope,
            tallies: Tallies::default(),
            asked: Asked::default(),
            batch: self.batch.clone(),
            ..*self
        }
    }

    /// Leaves a hint for later nodes, or for the next attempt.
    #[inline]
    pub fn hint(&mut self, code: impl Into<Name>, message: impl Into<String>) {
        self.leave(code.into(), Text::new(message.into(), None));
    }

    /// Leaves a hint about one part of the value.
    pub fn hint_at(&mut self, code: impl Into<Name>, message: impl Into<String>, span: Range<usize>) {
        self.leave(code.into(), Text::new(message.into(), Some(span)));
    }

    fn leave(&mut self, code: Name, text: Text) {
        let node = self.trace.current().map_or_else(|| self.nearest_name(), |step| step.name.clone());
        // Observers hear of the step before its hint.
        self.announce();
        let at = (self.trace.depth() > 0).then(|| self.moment());
        let hint = self.notes.leave(Hint { code, text, node }, at);
        if at.is_some() {
            self.trace.recording().hints.push(hint);
        }
        if self.scope.anchor.is_some() {
            let hint = hint.clone();
            self.observer().into_iter().for_each(|observer| observer.hint(&hint, self));
        }
    }

    #[cold]
    fn nearest_name(&self) -> Name {
        self.trace.running().next().map_or("".into(), |step| step.name.clone())
    }

    pub(crate) fn moment(&self) -> Moment {
        Moment { depth: self.trace.depth(), steps: self.trace.own_len() as u32 }
    }

    /// Sets a tag for later nodes and for the output.
    pub fn set_tag(&mut self, key: impl Into<Name>, value: impl Into<String>) {
        self.notes.set_tag(key.into(), value.into(), self.is_marked);
    }

    crate::envelope::note_readers!(self => self.notes);

    /// Records a fact about the current step in the trace, replacing one with the same key.
    pub fn attribute(&mut self, key: impl Into<Name>, value: impl Into<Attribute>) {
        self.trace.detail().set(key.into(), value.into());
    }

    /// Adds to the tokens that the current step has used. They count even if it then fails.
    pub fn usage(&mut self, usage: Usage) {
        self.cost(usage.into());
    }

    /// As [`usage`](Self::usage), with the kinds of token and their price.
    pub fn cost(&mut self, cost: Cost) {
        self.trace.detail().cost += cost;
    }

    /// Shows the current step as skipped, for this reason, once it returns its value.
    pub fn skip(&mut self, reason: impl Into<String>) {
        self.trace.detail().skipped = Some(reason.into());
    }

    /// Sends a piece of streamed text to whoever watches the run. It is not kept.
    pub fn delta(&self, text: &str) {
        if let Some(observer) = self.observer() {
            observer.delta(text, self);
        }
    }

    /// Which attempt this is, counted from 1 by the nearest retry around the step.
    pub fn attempt(&self) -> u32 {
        self.attempt.map_or(1, NonZeroU32::get)
    }

    /// Where the current step stands in the graph, such as `intake[3]/enrich/account[0]`.
    ///
    /// It joins the names of the running steps with `/`. A branch, an iteration or a stream item
    /// adds its position from 0 as `[n]`, and a repeated call its number from 2 as `#n`. It
    /// depends on the graph and the data alone, never on timing, so a retry's attempts share it.
    pub fn path(&self) -> String {
        self.location().text()
    }

    /// The [path](Self::path) as data.
    pub fn location(&self) -> Path {
        self.scope.anchor.as_ref().map_or_else(|| self.trace.path(), |anchor| anchor.path())
    }

    /// Which rules the run's paths follow: 2, unless [`RunOptions::path_version`](crate::RunOptions::path_version)
    /// asked for 1. In version 1 a wrapped chain is a step of its own inside a chain, and the node
    /// inside `remember` or `Extract` repeats its name.
    #[doc(hidden)]
    pub fn path_version(&self) -> u32 {
        if self.scope.controls.as_ref().is_some_and(|controls| controls.has_first_paths) { 1 } else { 2 }
    }

    /// When the run's deadline or the nearest timeout passes, whichever comes first.
    #[cfg(feature = "tokio")]
    pub fn deadline(&self) -> Option<tokio::time::Instant> {
        Some(self.scope.controls.as_ref()?.deadline?.at)
    }

    /// The value of this type that [`RunOptions::extension`](crate::RunOptions::extension) added last.
    ///
    /// A cache cannot compare extensions, so it does not keep the output of a node that asks for one
    /// from outside. If the output does not depend on the value, use [`resource`](Self::resource).
    pub fn extension<T: Any>(&self) -> Option<&T> {
        #[cfg(feature = "journal")]
        self.note_extension::<T>();
        self.resource()
    }

    /// As [`extension`](Self::extension), for a value that makes no difference to the node's output,
    /// such as a connection pool. The output can still be cached.
    pub fn resource<T: Any>(&self) -> Option<&T> {
        self.resources().next_back()
    }

    /// Every value of this type, from the run's own to the one that the nearest node added.
    pub fn extensions<T: Any>(&self) -> impl DoubleEndedIterator<Item = &T> {
        #[cfg(feature = "journal")]
        self.keep_from_caches(std::any::type_name::<T>());
        self.resources()
    }

    /// As [`extensions`](Self::extensions), for [resources](Self::resource).
    #[doc(hidden)]
    pub fn resources<T: Any>(&self) -> impl DoubleEndedIterator<Item = &T> {
        self.scope.controls.iter().flat_map(|controls| &controls.extensions).filter_map(|value| value.downcast_ref())
    }

    /// The place of the next call of this name inside the current step.
    #[inline]
    pub(crate) fn place(&mut self, name: Name) -> Segment {
        let number = self.tallies.next(self.trace.depth(), Counted::Calls(name.clone()));
        match (self.trace.current(), &self.scope.anchor) {
            (None, _) => Segment { name, position: self.position, number },
            (_, None) => Segment::new(name, number),
            (_, Some(anchor)) => Segment::new(name.clone(), anchor.number(Counted::Calls(name), number)),
        }
    }

    #[inline]
    pub(crate) fn outermost_place(&self, name: Name) -> Segment {
        self.trace.outermost_place(name, self.position)
    }

    /// Tells the observers that have not heard of the current step.
    #[inline(always)]
    pub(crate) fn announce(&self) {
        if let Some(anchor) = &self.scope.anchor
            && let Some(step) = self.trace.current().filter(|step| step.status == crate::Status::Running)
        {
            anchor.announce(|observer| observer.start(step, self));
        }
    }

    #[inline]
    fn observer(&self) -> Option<Cow<'_, Arc<dyn Observer>>> {
        let anchor = self.scope.anchor.as_ref()?;
        self.announce();
        anchor.observer()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("hints", &self.hints().collect::<Vec<_>>())
            .field("tags", &self.tags().collect::<Vec<_>>())
            .field("steps", &self.trace.len())
            .finish_non_exhaustive()
    }
}
