use std::any::Any;
use std::borrow::Cow;
use std::iter::successors;
use std::sync::{Arc, Mutex, OnceLock};

use super::audience::Audience;
use crate::observe::both;
use crate::path::{Counted, Tallies};
use crate::sync::lock;
use crate::{Observer, Path, Segment};

/// A running step, as what starts inside it needs it: its path, its observers, and its numbering.
/// Unlike the step's `Context`, it can be shared.
pub(crate) struct Anchor {
    pub outer: Option<Arc<Anchor>>,
    /// `None` if it only brings observers.
    pub segment: Option<Segment>,
    /// How many segments its path has.
    pub depth: u32,
    pub is_step: bool,
    pub(super) audience: Audience,
    /// Shared with the runs that start inside the step, so that no two get one path.
    pub tallies: Mutex<Tallies>,
    #[cfg_attr(not(feature = "journal"), expect(dead_code))]
    pub spread: Spread,
    /// What the journal hangs on it.
    pub pegs: OnceLock<Box<dyn Any + Send + Sync>>,
}

/// How a step stands to its siblings.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spread {
    InTurn,
    /// It may run at the same time as they do. So may the two below.
    Branch,
    /// One of a `map` or a stream, whose position says nothing of what it is.
    Element,
    Batch,
}

impl Anchor {
    /// One with a `standing` audience is no step.
    #[inline]
    fn new(
        outer: Option<Arc<Self>>,
        segment: Option<Segment>,
        spread: Spread,
        standing: Option<Audience>,
    ) -> Arc<Self> {
        let (is_step, audience) = (standing.is_none(), standing.unwrap_or_default());
        let depth = outer.as_ref().map_or(0, |outer| outer.depth) + u32::from(segment.is_some());
        Arc::new(Self {
            outer,
            segment,
            depth,
            is_step,
            audience,
            tallies: Mutex::default(),
            spread,
            pegs: OnceLock::new(),
        })
    }

    /// An anchor at `path`, for which `observer` stands.
    pub fn at(path: Path, observer: Option<Arc<dyn Observer>>) -> Arc<Self> {
        let root = Self::new(None, None, Spread::InTurn, Some(Audience::standing(observer)));
        path.0.into_iter().fold(root, |outer, segment| outer.beside(Some(segment), None))
    }

    /// The anchor of a step inside this one. Its observers have yet to hear of that.
    #[inline]
    pub fn step(self: Arc<Self>, segment: Segment, spread: Spread) -> Arc<Self> {
        Self::new(Some(self), Some(segment), spread, None)
    }

    /// Its step has ended. Returns the anchor around it.
    #[inline]
    pub fn leave(self: Arc<Self>) -> Option<Arc<Self>> {
        Arc::try_unwrap(self).map(|anchor| anchor.outer).unwrap_or_else(|kept| {
            // What outlives the step is not part of it.
            kept.dismiss();
            kept.outer.clone()
        })
    }

    /// An anchor that is no step: this one's observers, and one more, hear of the steps inside it.
    pub fn beside(self: &Arc<Self>, segment: Option<Segment>, observer: Option<Arc<dyn Observer>>) -> Arc<Self> {
        let audience = Audience::standing(both(self.shared_observer(), observer));
        Self::new(Some(self.clone()), segment, Spread::Branch, Some(audience))
    }

    pub fn is_in_a_step(&self) -> bool {
        self.depth > 0
    }

    /// This anchor, then each around it.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |anchor| anchor.outer.as_deref())
    }

    pub fn path(&self) -> Path {
        let mut segments = Vec::with_capacity(self.depth as usize);
        segments.extend(self.lineage().filter_map(|anchor| anchor.segment.clone()));
        segments.reverse();
        Path(segments)
    }

    pub fn shared_observer(&self) -> Option<Arc<dyn Observer>> {
        self.observer().map(Cow::into_owned)
    }

    /// The observer of the innermost step that has one.
    pub fn nearest_observer(&self) -> Option<Arc<dyn Observer>> {
        self.lineage().take_while(|anchor| anchor.is_in_a_step()).find_map(Self::shared_observer)
    }

    /// Counts one more inside the step, and returns its number, which is `at_least`.
    pub fn number(&self, of: Counted, at_least: u32) -> u32 {
        let Some(step) = self.lineage().find(|anchor| anchor.segment.is_some()) else { return at_least };
        let mut tallies = lock(&step.tallies);
        let count = tallies.of(0, of);
        *count = (*count + 1).max(at_least.into());
        *count as u32
    }
}
