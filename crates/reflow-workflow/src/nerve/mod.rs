//! Nerve files: actors in sequence that share variables, or one agent alone.

mod agent;
pub(crate) mod builtins;
mod served;
mod tools;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::diagnostic::{Location, Problems};
use crate::generator::Generator;
use crate::locate::{agent_in, folder_of};
use crate::model::{Definition, Format, Stage};
use crate::registry::Registry;
use crate::yaml::{self, Document};

/// Reads actors in order, keeping track of the variables that earlier ones leave behind.
pub(crate) struct Reader<'a> {
    registry: &'a Registry,
    problems: &'a Problems,
    /// Variables that a tool of an earlier actor can set.
    stored: BTreeSet<String>,
    /// Defaults that earlier actors used. As in Nerve, they win over a later actor's own.
    inherited: Map<String, Value>,
    /// The names that the latest actor's templates read.
    mentioned: BTreeSet<String>,
    /// A registered node may set any variable.
    follows_node: bool,
    callers: Rc<served::Callers>,
}

impl<'a> Reader<'a> {
    pub fn new(registry: &'a Registry, problems: &'a Problems) -> Self {
        Self {
            registry,
            problems,
            stored: BTreeSet::new(),
            inherited: Map::new(),
            mentioned: BTreeSet::new(),
            follows_node: false,
            callers: Rc::default(),
        }
    }

    pub fn lone_agent(mut self, document: &Document) -> Definition {
        let file = &*document.start.file;
        let stem = file.file_stem().unwrap_or_default();
        let folder = folder_of(file).canonicalize().unwrap_or_default();
        let name =
            folder.file_name().filter(|_| stem == "agent" || stem == "task").unwrap_or(stem).display().to_string();
        let mut definition = definition(name.clone(), document.start.clone());
        definition.description = document.root(self.problems).get("description").string().unwrap_or_default();
        self.add_actor(&mut definition, &name, document, None);
        definition
    }

    pub fn workflow(mut self, document: &Document) -> Definition {
        let (root, folder) = (document.root(self.problems), folder_of(&document.start.file));
        let name = root.get("name").required().name().map(|name| name.value).unwrap_or_default();
        let mut definition = definition(name, root.get("name").at());
        let actors = root.either("actors", "flow");
        if root.get("tasks").is_set() && !actors.is_set() {
            root.get("tasks").error(
                "Nerve 0.x workflows are not supported: Nerve 1.x calls this map `actors`, and its agent files differ",
            );
            return definition;
        }
        definition.description =
            root.with_keys(&["name", "description", "actors", "flow"]).get("description").string().unwrap_or_default();
        if !actors.is_map() || actors.entries().next().is_none() {
            actors.error("a workflow needs `actors`: a map from each agent's name to its `generator`");
            return definition;
        }
        for actor in actors.entries() {
            let written = actor.with_keys(&["generator"]).get("generator").text();
            let generator = written.and_then(|text| Some((Generator::read(&text, folder, self.problems)?, text.at)));
            if self.registry.agents.contains_key(actor.key) {
                self.follows_node = true;
                push_stage(&mut definition, actor.key, None);
                continue;
            }
            let base = folder.join(actor.key);
            let path =
                yaml::with_extension(&base).or_else(|| agent_in(&base)).or_else(|| base.is_file().then_some(base));
            let Some(path) = path else {
                let beside = self.problems.suggest(actor.key, yaml::stems_in(folder));
                let message = format!("unknown agent `{0}`: there is no {0}.yml beside the workflow", actor.key);
                self.problems.add(crate::Severity::Error, &actor.key_at(), message, beside);
                continue;
            };
            if let Some(document) = Document::read(&path, self.problems) {
                self.add_actor(&mut definition, actor.key, &document, generator);
            }
        }
        definition
    }

    fn add_actor(
        &mut self,
        definition: &mut Definition,
        name: &str,
        document: &Document,
        generator: Option<(Generator, Location)>,
    ) {
        let Some((mut agent, timeout)) = self.agent(document) else {
            return;
        };
        if let (None, Some((generator, at))) = (&agent.generator, generator) {
            (agent.generator, agent.at) = (Some(generator), at);
        }
        definition.agents.insert(name.to_owned(), Arc::new(agent));
        definition.variables.append(&mut self.mentioned);
        push_stage(definition, name, timeout);
    }
}

fn definition(name: String, at: Location) -> Definition {
    Definition::new(Format::Nerve, name, at, std::env::current_dir().unwrap_or_else(|_| ".".into()))
}

fn push_stage(definition: &mut Definition, name: &str, timeout: Option<std::time::Duration>) {
    let depends_on = definition.stages.last().map(|previous| previous.name.clone()).into_iter().collect();
    definition.stages.push(Arc::new(Stage {
        name: name.to_owned(),
        agent: name.to_owned(),
        depends_on,
        timeout,
        ..Stage::default()
    }));
}
