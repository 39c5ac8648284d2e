//! The numbers that tell namesakes apart.

use std::collections::HashMap;

use super::Segment;
use crate::Name;

/// Numbers steps that are known when the graph is built.
#[derive(Default)]
pub(crate) struct Numbering {
    counts: HashMap<Name, u32>,
    /// Large graphs are built in loops, so a name often comes again at once. Its count is here meanwhile.
    latest: Option<(Name, u32)>,
}

impl Numbering {
    #[inline]
    pub fn place(&mut self, name: Name) -> Segment {
        if let Some((other, count)) = self.latest.take_if(|(latest, _)| *latest != name) {
            self.counts.insert(other, count);
        }
        let (_, count) =
            self.latest.get_or_insert_with(|| (name.clone(), self.counts.get(&name).copied().unwrap_or(0)));
        *count += 1;
        Segment::new(name, *count)
    }
}

/// How often each running step has done something, innermost step last.
#[derive(Clone, Default)]
#[expect(clippy::box_collection, reason = "most contexts count nothing, and are moved often")]
pub(crate) struct Tallies(Option<Box<Vec<Tally>>>);

#[derive(Clone)]
struct Tally {
    depth: u32,
    of: Counted,
    count: u64,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Counted {
    Calls(Name),
    Streams(Name),
    /// Calls of all names past the first [`Tallies::NAMES`], which keeps a call's cost constant.
    OtherCalls,
    Branches,
    Envelopes,
    #[cfg(feature = "journal")]
    Questions,
}

impl Tallies {
    pub const NAMES: usize = 64;

    /// The count of the step at `depth`.
    #[inline]
    pub fn of(&mut self, depth: u32, mut of: Counted) -> &mut u64 {
        let tallies = self.0.get_or_insert_default();
        let own = || tallies.iter().rev().take_while(|tally| tally.depth == depth);
        let mut from_end = own().position(|tally| tally.of == of);
        if from_end.is_none() && matches!(of, Counted::Calls(_)) && own().count() >= Self::NAMES {
            of = Counted::OtherCalls;
            from_end = own().position(|tally| tally.of == of);
        }
        if from_end.is_none() {
            tallies.push(Tally { depth, of, count: 0 });
        }
        let index = tallies.len() - 1 - from_end.unwrap_or(0);
        &mut tallies[index].count
    }

    /// Counts one more, and returns its number from 1.
    #[inline]
    pub fn next(&mut self, depth: u32, of: Counted) -> u32 {
        let count = self.of(depth, of);
        *count += 1;
        *count as u32
    }

    /// Forgets the steps that have ended.
    #[inline]
    pub fn truncate(&mut self, depth: u32) {
        if let Some(tallies) = &mut self.0 {
            while tallies.pop_if(|tally| tally.depth > depth).is_some() {}
        }
    }

    /// A copy of the counts of the step at `depth`.
    #[inline]
    pub fn save(&self, depth: u32) -> Self {
        let own = self.0.iter().flat_map(|tallies| tallies.iter().rev()).take_while(|tally| tally.depth == depth);
        Self(Some(Vec::from_iter(own.cloned())).filter(|own| !own.is_empty()).map(Box::new))
    }

    /// Adds what [`save`](Self::save) returned, once that step's counts are forgotten.
    pub fn restore(&mut self, saved: &Self) {
        if let Some(saved) = &saved.0 {
            self.0.get_or_insert_default().extend_from_slice(saved);
        }
    }
}
