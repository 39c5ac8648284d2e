//! Hints and tags: what a context has added, and how it finds what it inherits.

mod hints;
mod tags;
mod upstream;

use std::collections::BTreeMap;
use std::iter::{once, successors};
use std::sync::Arc;

use hints::Hints;
pub(crate) use hints::Moment;
use tags::Tags;
pub(crate) use upstream::{Board, Upstream};

use crate::{Hint, Name};

/// A stream's items inherit this many layers as they are, at no cost.
const FEW_LAYERS: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Notes {
    inherited: Option<Arc<Notes>>,
    own: Option<Box<Layer>>,
}

/// What one context has added.
#[derive(Clone, Default)]
struct Layer {
    hints: Hints,
    tags: Tags,
    /// For a step of a DAG, what the steps that it depends on added before that.
    upstream: Option<Upstream>,
}

/// What can be looked up.
#[derive(Clone, Copy)]
enum Key<'a> {
    Hint(&'a str),
    Tag(&'a str),
}

impl Layer {
    fn len(&self) -> usize {
        self.hints.len() + self.tags.len()
    }

    fn holds(&self, key: Key<'_>) -> bool {
        match key {
            Key::Hint(code) => self.hints.with(code).next().is_some(),
            Key::Tag(key) => self.tags.get(key).is_some(),
        }
    }

    fn append(&mut self, later: Self) {
        self.hints.append(later.hints);
        self.tags.append(later.tags);
    }
}

/// The hints and tags as they stood before an attempt.
#[derive(Clone)]
pub(crate) struct Mark {
    pub hints: usize,
    /// Tags cannot be counted, so changes to them are logged while there is a mark.
    tags: usize,
}

impl Notes {
    /// Notes that belong to no step.
    pub fn from_parts(hints: impl IntoIterator<Item = Hint>, tags: impl IntoIterator<Item = (Name, String)>) -> Self {
        let mut notes = Self::default();
        hints.into_iter().for_each(|hint| _ = notes.leave(hint, None));
        tags.into_iter().for_each(|(key, value)| notes.set_tag(key, value, false));
        notes
    }

    /// Every hint, oldest first.
    pub fn hints(&self) -> impl DoubleEndedIterator<Item = &Hint> {
        let layers = Vec::from_iter(self.layers(|_| true).filter(|layer| layer.hints.len() > 0));
        layers.into_iter().rev().flat_map(|layer| layer.hints.iter())
    }

    pub fn hints_with<'a>(&'a self, code: &'a str) -> impl DoubleEndedIterator<Item = &'a Hint> {
        let key = Key::Hint(code);
        let layers = self.layers(move |upstream| upstream.latest(key).is_some()).filter(move |layer| layer.holds(key));
        Vec::from_iter(layers).into_iter().rev().flat_map(move |layer| layer.hints.with(code))
    }

    pub fn last_hint(&self, code: &str) -> Option<&Hint> {
        self.latest(Key::Hint(code))?.hints.last(code)
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.latest(Key::Tag(key))?.tags.get(key)
    }

    pub fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut latest = BTreeMap::new();
        for (key, value) in self.layers(Upstream::has_tags).flat_map(|layer| layer.tags.iter()) {
            latest.entry(&**key).or_insert(value);
        }
        latest.into_iter()
    }

    /// Its own layer, then that of each context that it branched from.
    fn lineage(&self) -> impl Iterator<Item = &Layer> {
        successors(Some(self), |notes| notes.inherited.as_deref()).filter_map(|notes| notes.own.as_deref())
    }

    /// Every layer that it sees, latest first, without the DAG steps that are not `wanted`.
    fn layers(&self, wanted: impl Fn(&Upstream) -> bool) -> impl Iterator<Item = &Layer> {
        self.lineage().flat_map(move |layer| {
            let upstream = layer.upstream.as_ref().filter(|upstream| wanted(upstream));
            once(layer).chain(upstream.into_iter().flat_map(Upstream::layers))
        })
    }

    fn latest(&self, key: Key<'_>) -> Option<&Layer> {
        self.lineage()
            .find_map(|layer| if layer.holds(key) { Some(layer) } else { layer.upstream.as_ref()?.latest(key) })
    }

    #[inline(always)]
    pub fn leave(&mut self, hint: Hint, at: Option<Moment>) -> &Hint {
        self.own.get_or_insert_default().hints.push(hint, at)
    }

    pub fn set_tag(&mut self, key: Name, value: String, is_marked: bool) {
        self.own.get_or_insert_default().tags.set(key, value, is_marked);
    }

    /// How many hints it has added itself.
    #[inline]
    pub fn own_hints(&self) -> usize {
        self.own.as_ref().map_or(0, |own| own.hints.len())
    }

    /// How many of its latest hints were left at this moment.
    pub fn hints_left_at(&self, now: Moment) -> usize {
        self.own.as_ref().map_or(0, |own| own.hints.left_at(now))
    }

    /// See [`Hints::explain_failure`].
    pub fn explain_failure(&mut self, since: usize, now: Moment, passed_on: bool) {
        self.own.iter_mut().for_each(|own| own.hints.explain_failure(since, now, passed_on));
    }

    /// See [`Hints::feedback`].
    #[cfg(feature = "journal")]
    pub fn feedback(&mut self, since: usize) -> impl Iterator<Item = &mut bool> {
        self.own.iter_mut().flat_map(move |own| own.hints.feedback(since))
    }

    /// No step that fails later can claim the hints from index `since` as its own.
    pub fn disown(&mut self, since: usize) {
        self.own.iter_mut().for_each(|own| own.hints.disown(since));
    }

    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { hints: self.own_hints(), tags: self.own.as_ref().map_or(0, |own| own.tags.changes()) }
    }

    /// Undoes a failed attempt's tags and hints, except the hints that say why it failed.
    pub fn rewind(&mut self, mark: &mut Mark) {
        let Some(own) = &mut self.own else { return };
        own.hints.keep_feedback(mark.hints);
        own.tags.undo(mark.tags);
        mark.hints = own.hints.len();
    }

    /// A copy of what has been added since `mark`, as [`excerpt`](Self::excerpt) makes one.
    pub fn since(&self, mark: &Mark) -> Self {
        let copy = |own: &Layer| Self::from_parts(own.hints.since(mark.hints).cloned(), own.tags.since(mark.tags));
        self.own.as_deref().map(copy).unwrap_or_default()
    }

    /// There is no mark left to rewind to.
    #[inline]
    pub fn unmark(&mut self) {
        self.own.iter_mut().for_each(|own| own.tags.forget_changes());
    }

    /// Makes these notes read-only. Clones of what it returns see them, and cost nothing.
    #[inline]
    pub fn freeze(self) -> Self {
        if self.own.is_none() { self } else { Self { inherited: Some(Arc::new(self)), own: None } }
    }

    /// Undoes a [`freeze`](Self::freeze) of notes that [were not blank](Self::is_blank).
    #[inline]
    pub fn thaw(self) -> Self {
        self.inherited.map(Arc::unwrap_or_clone).unwrap_or_default()
    }

    #[inline]
    pub fn is_blank(&self) -> bool {
        self.own.is_none()
    }

    /// Takes over the inherited layers that are not much larger, so that a long line of them stays short.
    pub fn compact(&mut self) {
        if self.lineage().nth(FEW_LAYERS).is_none() {
            return;
        }
        let size = |own: &Option<Box<Layer>>| own.as_ref().map_or(0, |own| own.len());
        while let Some(earlier) = self.inherited.take_if(|earlier| size(&earlier.own) <= 2 * size(&self.own)) {
            let later = std::mem::replace(self, Arc::unwrap_or_clone(earlier));
            self.append(later, false);
        }
    }

    /// Forgets what it inherits.
    #[inline]
    pub fn detach(&mut self) {
        self.inherited = None;
    }

    /// What it has added, which it then has no more.
    #[inline]
    pub fn take_own(&mut self) -> Self {
        Self { inherited: None, own: self.own.take() }
    }

    /// Adds what a branch added.
    #[inline]
    pub fn append(&mut self, later: Self, is_marked: bool) {
        let Some(mut later) = later.own.filter(|later| later.len() > 0) else { return };
        let own = self.own.get_or_insert_default();
        if is_marked {
            std::mem::take(&mut later.tags).into_iter().for_each(|(key, value)| own.tags.set(key, value, true));
        }
        own.append(*later);
    }

    /// A copy of what it has added, as plain hints and tags that no retry takes for feedback.
    pub fn excerpt(&self) -> Self {
        let copy = |own: &Layer| Self::from_parts(own.hints.iter().cloned(), own.tags.clone().into_iter());
        self.own.as_deref().map(copy).unwrap_or_default()
    }
}
