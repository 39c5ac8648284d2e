//! Which stored steps follow from a chosen one, as far as today's graph tells.

use std::collections::{HashMap, HashSet};

use reflow_core::{Name, Segment, Shape};

use crate::entry::Entry;
use crate::outline::{Fit, Outline};
use crate::router::Route;

/// How a step stands to the chosen one.
pub(crate) enum Order {
    /// It is that step, is inside or around it, or comes after it.
    Follows,
    Independent,
    /// They part ways in a body that decides at run time, or one of them has moved.
    Unknown {
        is_concurrent: bool,
    },
}

pub(crate) struct Chosen<'a> {
    path: &'a [Segment],
    outline: &'a Outline,
    /// For each step of the path that the graph shows, the parts beside it.
    siblings: Vec<Option<Siblings<'a>>>,
}

/// The parts of one node, by their indexes.
struct Siblings<'a> {
    outer: &'a Shape,
    by_name: HashMap<&'a Name, Vec<usize>>,
    chosen: usize,
    /// Those that edges lead to from the chosen one.
    fed: HashSet<usize>,
}

impl<'a> Chosen<'a> {
    pub fn new(path: &'a [Segment], route: &'a Route) -> Self {
        let siblings = (0..path.len()).map(|at| Siblings::new(route.shape.find(&path[..at])?, &path[at])).collect();
        Self { path, outline: &route.outline, siblings }
    }

    pub fn order(&self, entry: &Entry) -> Order {
        let path = entry.location();
        let Some(at) = path.iter().zip(self.path).position(|(own, chosen)| own != chosen) else {
            return Order::Follows;
        };
        let (own, chosen, is_concurrent) = (&path[at], &self.path[at], entry.branches.contains(&at));
        let is_in_place = matches!(self.outline.fit(&path, &entry.fit), Fit::Found | Fit::Hidden);
        let siblings = self.siblings[at].as_ref().filter(|_| is_in_place);
        let is_same_node = (own.name(), own.number()) == (chosen.name(), chosen.number());
        let follows = match siblings.and_then(|siblings| Some((siblings, siblings.index(own)?))) {
            Some((Siblings { outer, chosen, fed, .. }, own)) if own != *chosen => {
                // As the ways of a fallback are. An entry from 0.1 does not say what ran side by side.
                let are_tried_in_turn = outer.edges.is_empty() && !is_concurrent && entry.input.is_some();
                fed.contains(&own) || are_tried_in_turn && own > *chosen
            }
            _ if is_same_node && own.position().is_some() && chosen.position().is_some() => {
                !is_concurrent && own > chosen
            }
            _ => return Order::Unknown { is_concurrent },
        };
        if follows { Order::Follows } else { Order::Independent }
    }
}

impl<'a> Siblings<'a> {
    fn new(outer: &'a Shape, chosen: &Segment) -> Option<Self> {
        let mut siblings = Self { outer, by_name: HashMap::new(), chosen: 0, fed: HashSet::new() };
        for (index, part) in outer.parts.iter().enumerate() {
            siblings.by_name.entry(&part.name).or_default().push(index);
        }
        siblings.chosen = siblings.index(chosen)?;

        let mut targets = HashMap::<_, Vec<_>>::new();
        outer.edges.iter().for_each(|&(source, target)| targets.entry(source).or_default().push(target));
        let mut reached = vec![siblings.chosen];
        while let Some(source) = reached.pop() {
            reached.extend(targets.remove(&source).into_iter().flatten().filter(|&target| siblings.fed.insert(target)));
        }
        Some(siblings)
    }

    /// That of [`Shape::part`], without a search.
    fn index(&self, step: &Segment) -> Option<usize> {
        match step.position() {
            Some(position) => self.outer.part(step).map(|_| (position as usize).min(self.outer.parts.len() - 1)),
            None => self.by_name.get(step.name())?.get((step.number() as usize).checked_sub(1)?).copied(),
        }
    }
}
