use std::collections::HashMap;
use std::fmt;

use crate::{Name, Segment};

/// The steps of a [`Dag`](crate::Dag) and what each depends on.
///
/// ```
/// let plan = reflow_core::Plan::new([("test", vec!["build"]), ("lint", vec![]), ("build", vec![])])?;
/// assert_eq!(plan.layers(), [vec!["lint", "build"], vec!["test"]]);
/// # Ok::<(), reflow_core::PlanError>(())
/// ```
pub struct Plan {
    /// In an order in which every step comes after those that it depends on.
    pub(super) places: Vec<Segment>,
    pub(super) needs: Edges,
    pub(super) feeds: Edges,
}

/// A list of steps for each step, in one allocation.
#[derive(Default)]
pub(super) struct Edges {
    pub steps: Vec<usize>,
    pub ends: Vec<usize>,
}

impl Edges {
    #[inline]
    pub fn of(&self, step: usize) -> &[usize] {
        &self.steps[step.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[step]]
    }

    /// Ends the list of the next step.
    pub fn close(&mut self) {
        self.ends.push(self.steps.len());
    }

    fn reversed(&self) -> Self {
        let mut ends = vec![0; self.ends.len()];
        self.steps.iter().for_each(|&to| ends[to] += 1);
        let mut start = 0;
        ends.iter_mut().for_each(|count| start += std::mem::replace(count, start));
        let mut steps = vec![0; self.steps.len()];
        for from in 0..ends.len() {
            for &to in self.of(from) {
                steps[ends[to]] = from;
                ends[to] += 1;
            }
        }
        Self { steps, ends }
    }
}

/// Why steps and their dependencies do not form a DAG.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// Two steps have this name.
    #[error("two steps are named `{0}`")]
    Duplicate(Name),
    /// A step depends on a name that no step has.
    #[error("step `{step}` depends on `{dependency}`, but no step has that name")]
    Unknown {
        /// The step that names it.
        step: Name,
        /// The unknown name.
        dependency: Name,
    },
    /// Each of these steps depends on the next, and the last is the first again.
    #[error("steps depend on each other in a cycle: {}", .0.join(" -> "))]
    Cycle(Vec<Name>),
}

impl Plan {
    /// Checks steps, each a name and the names that it depends on, given in any order.
    pub fn new<Needs: IntoIterator<Item: Into<Name>>>(
        steps: impl IntoIterator<Item = (impl Into<Name>, Needs)>,
    ) -> Result<Self, PlanError> {
        let steps = steps.into_iter().map(|(name, needs)| (name.into(), needs.into_iter().map(Into::into).collect()));
        Ok(Self::sort(&Vec::from_iter(steps))?.0)
    }

    /// Each step's name with the names that it depends on, dependencies first.
    pub fn steps(&self) -> impl Iterator<Item = (&str, Vec<&str>)> {
        (0..self.places.len())
            .map(|step| (self.name(step), self.needs.of(step).iter().map(|&need| self.name(need)).collect()))
    }

    /// The names, grouped by the longest line of dependencies that leads to them. Layers only
    /// describe the graph: no step waits for the rest of the layer before it.
    pub fn layers(&self) -> Vec<Vec<&str>> {
        let (mut levels, mut layers) = (Vec::new(), Vec::new());
        for step in 0..self.places.len() {
            let level = self.needs.of(step).iter().map(|&need| levels[need] + 1).max().unwrap_or(0);
            levels.push(level);
            layers.resize_with(layers.len().max(level + 1), Vec::new);
            layers[level].push(self.name(step));
        }
        layers
    }

    pub(super) fn name(&self, step: usize) -> &str {
        &self.places[step].name
    }

    pub(super) fn ordered(places: Vec<Segment>, needs: Edges) -> Self {
        Self { places, feeds: needs.reversed(), needs }
    }

    /// The plan, and for each declared step its index in the plan.
    pub(super) fn sort(steps: &[(Name, Vec<Name>)]) -> Result<(Self, Vec<usize>), PlanError> {
        let declared = resolve(steps)?;
        let feeds = declared.reversed();
        let mut unmet: Vec<_> = (0..steps.len()).map(|step| declared.of(step).len()).collect();
        let mut order: Vec<_> = (0..steps.len()).filter(|&step| unmet[step] == 0).collect();
        let mut layer = 0..order.len();
        while !layer.is_empty() {
            for at in layer.clone() {
                for &next in feeds.of(order[at]) {
                    unmet[next] -= 1;
                    order.extend((unmet[next] == 0).then_some(next));
                }
            }
            layer = layer.end..order.len();
            order[layer.clone()].sort_unstable();
        }
        if order.len() < steps.len() {
            return Err(PlanError::Cycle(cycle(&declared, &unmet).map(|step| steps[step].0.clone()).collect()));
        }
        let mut index = vec![0; steps.len()];
        let mut needs = Edges::default();
        for (at, &step) in order.iter().enumerate() {
            index[step] = at;
            needs.steps.extend(declared.of(step).iter().map(|&need| index[need]));
            needs.close();
        }
        let places = order.iter().map(|&step| Segment::new(steps[step].0.clone(), 1)).collect();
        Ok((Self::ordered(places, needs), index))
    }
}

fn resolve(steps: &[(Name, Vec<Name>)]) -> Result<Edges, PlanError> {
    let mut by_name = HashMap::with_capacity(steps.len());
    for (step, (name, _)) in steps.iter().enumerate() {
        if by_name.insert(name, step).is_some() {
            return Err(PlanError::Duplicate(name.clone()));
        }
    }
    let mut edges = Edges::default();
    for (name, needs) in steps {
        for need in needs {
            let unknown = || PlanError::Unknown { step: name.clone(), dependency: need.clone() };
            edges.steps.push(*by_name.get(need).ok_or_else(unknown)?);
        }
        edges.close();
    }
    Ok(edges)
}

/// Every step with an unmet dependency leads to another such, so following them comes full circle.
fn cycle(needs: &Edges, unmet: &[usize]) -> impl Iterator<Item = usize> {
    let mut seen_at = vec![None; unmet.len()];
    let (mut walk, mut start) = (Vec::new(), 0);
    let mut next = unmet.iter().position(|&count| count > 0);
    while let Some(step) = next {
        walk.push(step);
        if let Some(earlier) = seen_at[step].replace(walk.len() - 1) {
            start = earlier;
            break;
        }
        next = needs.of(step).iter().copied().find(|&need| unmet[need] > 0);
    }
    walk.into_iter().skip(start)
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.steps()).finish()
    }
}
