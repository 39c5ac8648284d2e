//! An APEX workflow file: stages in a DAG.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::config::{DeclaredGate, MAX_RETRIES, read_gates};
use super::{Project, triggers};
use crate::condition::Condition;
use crate::diagnostic::{Problems, Severity};
use crate::field::{Field, Text};
use crate::model::{Definition, Format, Stage};
use crate::plan;
use crate::trigger::Trigger;
use crate::yaml::Document;

const STAGE_KEYS: &[&str] = &[
    "name",
    "agent",
    "description",
    "dependsOn",
    "outputs",
    "condition",
    "timeout",
    "retries",
    "maxRetries",
    "gate",
    "inputs",
    "actions",
    "parallel",
];

/// A stage, with the places of the names that can be checked only once all stages are read.
struct Draft<'a> {
    stage: Stage,
    field: Field<'a>,
    depends_on: Vec<Text>,
    inputs: Vec<Text>,
}

impl Project<'_> {
    pub fn workflow(&self, document: &Document, problems: &Problems) -> Definition {
        problems.extend(&self.config_problems);
        let root =
            document.root(problems).with_keys(&["name", "description", "trigger", "stages", "gates", "isolation"]);
        let stem = || document.start.file.file_stem().unwrap_or_default().display().to_string();
        let name = root.get("name").required().name().map_or_else(stem, |name| name.value);
        let mut definition = Definition::new(Format::Apex, name, root.get("name").at(), self.root.clone());
        definition.description = root.get("description").string().unwrap_or_default();
        definition.triggers = root.get("trigger").items().filter_map(Trigger::read).collect();
        definition.limits = self.config.limits.clone();
        check_isolation(root.get("isolation"));

        let own_gates = read_gates(root.get("gates"));
        let gates =
            self.config.gates.iter().chain(&own_gates).map(|declared| (declared.gate.id.as_str(), declared)).collect();
        let list = root.get("stages");
        if list.items().next().is_none() {
            list.error("a workflow needs `stages`, with at least one stage");
        }
        let is_keyed = list.is_map() && list.entries().all(Field::is_map);
        if is_keyed {
            list.error("`stages` is a list: start each stage with `- name:`");
        }
        let items = list.items().filter(|_| !is_keyed);
        let mut drafts: Vec<_> = items.filter_map(|field| self.stage(field, &gates)).collect();
        let mut used = HashSet::new();
        for draft in drafts.iter().filter(|draft| !self.registry.agents.contains_key(&draft.stage.agent)) {
            if let Some(file) = self.agents.get(&draft.stage.agent).filter(|_| used.insert(&draft.stage.agent)) {
                problems.extend(&file.problems);
                definition.agents.extend(file.agent.clone().map(|agent| (draft.stage.agent.clone(), agent)));
            }
        }
        link(&mut drafts, problems);
        let mut stages = Vec::from_iter(drafts.iter_mut().map(|draft| &mut draft.stage));
        triggers::attach(&gates, &own_gates, &mut stages, problems);
        let outputs: HashSet<_> = drafts.iter().flat_map(|draft| &draft.stage.outputs).collect();
        let inputs = drafts.iter().flat_map(|draft| &draft.inputs).map(|input| &input.value);
        definition.variables = inputs
            .filter(|name| !outputs.contains(name) && name.chars().all(|c| c.is_alphanumeric() || c == '_'))
            .cloned()
            .collect();
        definition.stages = drafts.into_iter().map(|draft| Arc::new(draft.stage)).collect();
        definition
    }

    fn stage<'a>(&self, field: Field<'a>, gates: &HashMap<&str, &DeclaredGate>) -> Option<Draft<'a>> {
        if !field.is_map() {
            field.error("a stage needs a `name` and an `agent`");
            return None;
        }
        let (field, problems) = (field.with_keys(STAGE_KEYS), field.problems);
        let name = field.get("name").required().name().map(|name| name.value);
        let agent = field.get("agent").required().name().inspect(|agent| self.check_agent(agent, problems));
        let condition =
            field.get("condition").text().filter(|text| !text.value.trim().is_empty()).and_then(|text| {
                Condition::try_from(text.value).map_err(|message| problems.error(&text.at, message)).ok()
            });
        let gate = field.get("gate").name().and_then(|id| {
            let Some(declared) = gates.get(id.value.as_str()) else {
                problems.unknown(&id.at, "gate", &id.value, gates.keys());
                return None;
            };
            let gate = crate::Gate { stage: name.clone()?, ..declared.gate.clone() };
            declared.waits.then_some(gate)
        });
        let inputs = field.get("inputs").names();
        let mut description = field.get("description").string().unwrap_or_default();
        let input_names = inputs.iter().map(|input| input.value.clone()).collect();
        for (label, items) in [("Work from", input_names), ("Actions", field.get("actions").strings())] {
            if !items.is_empty() {
                description += &format!("\n{label}: {}", items.join(", "));
            }
        }
        let mut seen = HashSet::new();
        let outputs = field
            .get("outputs")
            .names()
            .into_iter()
            .map(|output| output.value)
            .filter(|name| seen.insert(name.clone()));
        let stage = Stage {
            name: String::new(),
            agent: agent.map(|agent| agent.value).unwrap_or_default(),
            description,
            depends_on: Vec::new(),
            outputs: outputs.collect(),
            condition,
            timeout: field.get("timeout").duration("seconds", 1.0),
            retries: field.either("retries", "maxRetries").count(0, MAX_RETRIES).unwrap_or(self.config.retries),
            gate,
            triggered: Vec::new(),
        };
        let depends_on = field.get("dependsOn").names();
        Some(Draft { stage: Stage { name: name?, ..stage }, field, depends_on, inputs })
    }

    fn check_agent(&self, agent: &Text, problems: &Problems) {
        if self.config.disabled_agents.contains(&agent.value) {
            problems.error(&agent.at, format!("the config disables the agent `{}`", agent.value));
        } else if !self.agents.contains_key(&agent.value) && !self.registry.agents.contains_key(&agent.value) {
            problems.unknown(&agent.at, "agent", &agent.value, self.agents.keys().chain(self.registry.agents.keys()));
        }
    }
}

fn check_isolation(isolation: Field<'_>) {
    let keys = ["mode", "container", "cleanupOnComplete", "preserveOnFailure"];
    let mode = if isolation.is_map() { isolation.with_keys(&keys).get("mode").required() } else { isolation };
    if let Some(name) = mode.one_of(&["full", "worktree", "shared"]).filter(|name| name != "shared") {
        let kind = if name == "full" { "container" } else { "worktree" };
        mode.error(format!("{kind} isolation is not supported: stages work in the project itself, as with `shared`"));
    }
}

/// Checks the names by which stages refer to each other, and fills in `depends_on`.
fn link(drafts: &mut [Draft<'_>], problems: &Problems) {
    let mut positions = HashMap::with_capacity(drafts.len());
    for (position, draft) in drafts.iter().enumerate() {
        let first = *positions.entry(draft.stage.name.as_str()).or_insert(position);
        if first != position {
            let line = drafts[first].field.get("name").at().line;
            draft
                .field
                .get("name")
                .error(format!("the stage `{}` is already defined on line {line}", draft.stage.name));
        }
    }
    let declared: HashSet<_> =
        drafts.iter().flat_map(|draft| draft.stage.outputs.iter().map(|output| (&draft.stage.name, output))).collect();
    let outputs: HashSet<_> = declared.iter().map(|(_, output)| *output).collect();
    let edges_of = |draft: &Draft<'_>| {
        let references = draft.stage.condition.iter().flat_map(|condition| &condition.references);
        let read = references.map(|reference| {
            let at = draft.field.get("condition").at();
            if let Some(&source) = positions.get(reference.stage.as_str())
                && !declared.contains(&(&reference.stage, &reference.output))
            {
                let suggestion = problems.suggest(&reference.output, &drafts[source].stage.outputs);
                let message = format!("unknown output `{}` of the stage `{}`", reference.output, reference.stage);
                problems.add(Severity::Error, &at, message, suggestion);
            }
            Text { value: reference.stage.clone(), at }
        });
        // An input may be anything, such as a file, so only a near miss is a mistake.
        for input in draft.inputs.iter().filter(|input| !outputs.contains(&input.value)) {
            if let near @ Some(_) = problems.suggest(&input.value, &outputs) {
                problems.add(Severity::Warning, &input.at, format!("no stage has the output `{}`", input.value), near);
            }
        }
        let mut seen = HashSet::new();
        let mut edges: Vec<_> = draft.depends_on.iter().cloned().chain(read).collect();
        edges.retain(|edge| match positions.get(edge.value.as_str()) {
            Some(position) => seen.insert(position),
            None => {
                problems.unknown(&edge.at, "stage", &edge.value, positions.keys());
                false
            }
        });
        edges
    };
    let edges: Vec<_> = drafts.iter().map(edges_of).collect();
    let unique =
        drafts.iter().enumerate().filter(|(position, draft)| positions[draft.stage.name.as_str()] == *position);
    plan::report_cycles(
        unique.map(|(position, draft)| (draft.stage.name.as_str(), edges[position].iter().collect())).collect(),
        problems,
    );
    for (draft, edges) in drafts.iter_mut().zip(edges) {
        draft.stage.depends_on = edges.into_iter().map(|edge| edge.value).collect();
    }
}
