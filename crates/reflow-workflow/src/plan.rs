//! A workflow's structure, read without running it.

use std::collections::{HashMap, HashSet};

use reflow_core::{Plan, PlanError, Shape};

use crate::diagnostic::Problems;
use crate::field::Text;
use crate::model::{Definition, Stage};
use crate::{Gate, Generator};

/// Each search reads the whole graph.
const MAX_CYCLES: usize = 10;
const MAX_NAMES_SHOWN: usize = 20;

/// What a stage would do.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct PlannedStage {
    /// The stage's name.
    pub name: String,
    /// Its agent's name.
    pub agent: String,
    /// `provider/model` with no parameters, or `replay`. A registered node has none.
    pub model: Option<String>,
    /// The stages that it waits for.
    pub depends_on: Vec<String>,
    /// Its condition, as written.
    pub condition: Option<String>,
    /// The gates before and after it.
    pub gates: Vec<Gate>,
}

impl Definition {
    /// Every stage, in file order. `generator` replaces each model, as [`Options::generator`](crate::Options::generator) does.
    pub fn plan(&self, generator: Option<&Generator>) -> Vec<PlannedStage> {
        let plan = |stage: &Stage| PlannedStage {
            name: stage.name.clone(),
            agent: stage.agent.clone(),
            model: self
                .agents
                .get(&stage.agent)
                .and_then(|agent| Some(Generator::of(agent.generator.as_ref(), generator).ok()?.name().to_owned())),
            depends_on: stage.depends_on.clone(),
            condition: stage.condition.as_ref().map(|condition| condition.source.trim().to_owned()),
            gates: stage.gates().cloned().collect(),
        };
        self.stages.iter().map(|stage| plan(stage)).collect()
    }

    /// The stages, grouped by the longest line of dependencies that leads to them.
    ///
    /// Layers only describe the graph: a stage starts as soon as its own dependencies have ended.
    pub fn layers(&self) -> Vec<Vec<String>> {
        let plan = Plan::new(self.stages.iter().map(|stage| (&stage.name, &stage.depends_on)));
        let layers = plan.iter().flat_map(Plan::layers);
        layers.map(|layer| layer.into_iter().map(str::to_owned).collect()).collect()
    }

    /// The stages and their dependencies, which [`Shape::mermaid`] draws.
    pub fn shape(&self) -> Shape {
        let positions = self.positions();
        let edges = self.stages.iter().enumerate().flat_map(|(to, stage)| {
            let sources = stage.depends_on.iter().filter_map(|name| positions.get(name.as_str()));
            sources.map(move |&from| (from, to))
        });
        let mut shape = Shape::parallel(&self.name, self.stages.iter().map(|stage| stage.shape()).collect());
        shape.edges = edges.collect();
        shape
    }

    pub(crate) fn positions(&self) -> HashMap<&str, usize> {
        self.stages().zip(0..).collect()
    }
}

impl Stage {
    fn shape(&self) -> Shape {
        let notes = [
            (self.agent != self.name).then(|| self.agent.clone()),
            self.condition.as_ref().map(|condition| format!("if {}", condition.source)),
        ];
        let gates = self.gates().map(|gate| format!("{}gate {}", if gate.after { "then " } else { "" }, gate.id));
        notes.into_iter().flatten().chain(gates).fold(Shape::new(&self.name), Shape::note)
    }
}

/// Reports cycles that share no stage, each at its first edge. The names are unique and known.
pub(crate) fn report_cycles(mut stages: Vec<(&str, Vec<&Text>)>, problems: &Problems) {
    for _ in 0..MAX_CYCLES {
        let graph = stages.iter().map(|(name, edges)| ((*name).to_owned(), edges.iter().map(|edge| &edge.value)));
        let Err(PlanError::Cycle(path)) = Plan::new(graph) else {
            return;
        };
        let mut names: Vec<&str> = path.iter().map(|name| &**name).collect();
        let members: HashSet<_> = names.iter().copied().collect();
        let first = stages
            .iter()
            .filter(|(name, _)| *name == names[0])
            .flat_map(|(_, edges)| edges)
            .find(|edge| edge.value == names[1]);
        if names.len() > MAX_NAMES_SHOWN {
            names.splice(MAX_NAMES_SHOWN - 2..names.len() - 2, ["…"]);
        }
        if let Some(edge) = first {
            problems.error(&edge.at, format!("stages depend on each other in a cycle: {}", names.join(" -> ")));
        }
        stages.iter_mut().filter(|(name, _)| members.contains(name)).for_each(|(_, edges)| edges.clear());
    }
}
