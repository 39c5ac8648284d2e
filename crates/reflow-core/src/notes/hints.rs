use std::collections::HashMap;

use crate::{Hint, Name};

/// Up to this many hints are searched faster than they are indexed.
const FEW: usize = 16;

/// Hints in the order in which they were left.
#[derive(Clone, Default)]
pub(super) struct Hints {
    list: Vec<Left>,
    /// Where each code is in the list, once that is longer than [`FEW`].
    #[expect(clippy::box_collection, reason = "most lists never need it")]
    index: Option<Box<HashMap<Name, Vec<usize>>>>,
}

#[derive(Clone)]
struct Left {
    hint: Hint,
    /// While the step that left it may still fail.
    at: Option<Moment>,
    /// Whether that step went on to refuse or fail, so that the next attempt should see it.
    is_feedback: bool,
}

/// How deep a context was in its steps, and how many it had started.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Moment {
    pub depth: u32,
    pub steps: u32,
}

impl Hints {
    #[inline]
    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Hint> {
        self.list.iter().map(|left| &left.hint)
    }

    pub fn since(&self, start: usize) -> impl Iterator<Item = &Hint> {
        self.list.get(start..).unwrap_or_default().iter().map(|left| &left.hint)
    }

    pub fn with<'a>(&'a self, code: &'a str) -> impl DoubleEndedIterator<Item = &'a Hint> {
        self.places(code).map(|place| &self.list[place].hint)
    }

    pub fn last(&self, code: &str) -> Option<&Hint> {
        Some(&self.list[self.places(code).next_back()?].hint)
    }

    fn places<'a>(&'a self, code: &'a str) -> impl DoubleEndedIterator<Item = usize> + 'a {
        let (indexed, searched) = match &self.index {
            Some(index) => (index.get(code), 0..0),
            None => (None, 0..self.list.len()),
        };
        indexed
            .into_iter()
            .flatten()
            .copied()
            .chain(searched.filter(move |&place| self.list[place].hint.code() == code))
    }

    #[inline(always)]
    pub fn push(&mut self, hint: Hint, at: Option<Moment>) -> &Hint {
        self.add(Left { hint, at, is_feedback: false });
        &self.list[self.list.len() - 1].hint
    }

    pub fn append(&mut self, later: Self) {
        later.list.into_iter().for_each(|left| self.add(left));
    }

    #[inline(always)]
    fn add(&mut self, left: Left) {
        // Hints are large to move, and most contexts have one, or many.
        if self.list.len() == self.list.capacity() && self.list.len() < 2 {
            self.list.reserve_exact(if self.list.is_empty() { 1 } else { FEW - 1 });
        }
        self.list.push(left);
        if self.index.is_some() || self.list.len() > FEW {
            self.index_latest();
        }
    }

    fn index_latest(&mut self) {
        let unindexed = if self.index.is_some() { self.list.len() - 1 } else { 0 };
        let index = self.index.get_or_insert_default();
        for (place, left) in self.list.iter().enumerate().skip(unindexed) {
            index.entry(left.hint.code.clone()).or_default().push(place);
        }
    }

    /// Keeps the failing step's hints, from index `since`, for the next attempt. A step that
    /// passes on another's error will leave again what it left before running that other step.
    pub fn explain_failure(&mut self, since: usize, now: Moment, passed_on: bool) {
        for left in self.list.iter_mut().skip(since) {
            left.is_feedback |= left.at.is_some_and(|at| if passed_on { at == now } else { at.depth == now.depth });
        }
    }

    /// Whether each hint from index `since` explains a failure.
    #[cfg(feature = "journal")]
    pub fn feedback(&mut self, since: usize) -> impl Iterator<Item = &mut bool> {
        self.list.iter_mut().skip(since).map(|left| &mut left.is_feedback)
    }

    pub fn left_at(&self, now: Moment) -> usize {
        self.list.iter().rev().take_while(|left| left.at == Some(now)).count()
    }

    pub fn disown(&mut self, since: usize) {
        self.list.iter_mut().skip(since).for_each(|left| left.at = None);
    }

    /// Takes back the hints from index `since`, but for those that explain a failure.
    pub fn keep_feedback(&mut self, since: usize) {
        let attempt = self.list.split_off(since.min(self.list.len()));
        for left in &attempt {
            self.index.as_mut().and_then(|index| index.get_mut(left.hint.code())?.pop());
        }
        attempt.into_iter().filter(|left| left.is_feedback).for_each(|left| self.add(left));
    }
}
