//! What a graph's [`Shape`] says of the paths that were stored under it, or under another.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;

use reflow_core::{Name, Segment, Shape};

use crate::durable::DURABLE;
use crate::entry::digest;
use crate::signal::WAITS;

pub(crate) struct Outline {
    root: Part,
    /// How many durable steps and waits have each name.
    namesakes: HashMap<Name, usize>,
    /// The same for graphs with the same steps.
    pub hash: u32,
    /// Whether a wrapper has left a note, as on a chain that had a step of its own in paths of version 1.
    pub has_wrappers: bool,
}

/// The names inside a node, with namesakes merged.
#[derive(Default)]
struct Part {
    namesakes: usize,
    positions: HashSet<usize>,
    parts: BTreeMap<Name, Part>,
}

/// Where a stored path leads in today's graph.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fit {
    /// To a step, as it did.
    Found,
    /// Into a body that decides at run time, as it did.
    Hidden,
    /// Nowhere any more.
    Moved,
    /// Past a step that has gained or lost a namesake, which may have taken its number.
    Ambiguous,
}

impl Outline {
    pub fn of(graph: &Shape) -> Self {
        let mut outline = Self { root: Part::default(), namesakes: HashMap::new(), hash: 0, has_wrappers: false };
        let mut root = Part::default();
        outline.add(&mut root, 0, graph);
        Self { root, ..outline }
    }

    fn add(&mut self, outer: &mut Part, position: usize, shape: &Shape) {
        let is_ours = |note: &String| note == DURABLE || note.starts_with(WAITS);
        if shape.notes.iter().any(is_ours) {
            *self.namesakes.entry(shape.name.clone()).or_default() += 1;
        }
        self.has_wrappers |= !shape.notes.iter().all(is_ours);
        self.hash = digest(&format!("{} {} {}", self.hash, shape.parts.len(), shape.name)).as_u128() as u32;
        let part = outer.parts.entry(shape.name.clone()).or_default();
        part.namesakes += 1;
        part.positions.insert(position);
        for (position, inner) in shape.parts.iter().enumerate() {
            self.add(part, position, inner);
        }
    }

    pub fn namesakes(&self, name: &str) -> usize {
        self.namesakes.get(name).copied().unwrap_or(0)
    }

    /// For each step along `path` that the shape shows, how many namesakes it has and whether one
    /// is at its position. Steps that are added or removed elsewhere leave it alone.
    pub fn describe(&self, path: &[Segment]) -> String {
        let mut text = String::new();
        for (step, part) in self.follow(path) {
            let is_placed = step.position().is_some_and(|position| part.positions.contains(&(position as usize)));
            let _ = write!(text, "{}{}", part.namesakes, if is_placed { '+' } else { '.' });
        }
        text
    }

    pub fn shows(&self, path: &[Segment]) -> bool {
        self.follow(path).count() == path.len()
    }

    /// Compares today's graph with what [`describe`](Self::describe) gave when `path` was stored.
    pub fn fit(&self, path: &[Segment], stored: &str) -> Fit {
        let today = self.describe(path);
        let counts = |text| str::split_terminator(text, ['+', '.']);
        if today.starts_with(stored) {
            if self.shows(path) { Fit::Found } else { Fit::Hidden }
        } else if counts(&today).count() < counts(stored).count()
            || counts(&today).zip(counts(stored)).all(|(now, then)| now == then)
        {
            Fit::Moved
        } else {
            Fit::Ambiguous
        }
    }

    fn follow<'a>(&'a self, path: &'a [Segment]) -> impl Iterator<Item = (&'a Segment, &'a Part)> {
        path.iter().scan(&self.root, |part, step| {
            *part = part.parts.get(step.name())?;
            Some((step, *part))
        })
    }
}
