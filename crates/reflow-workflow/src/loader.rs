//! Finds, reads and checks workflow files.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use reflow_core::{Node, NodeExt};
use reflow_llm::AgentTool;

use crate::apex::{self, Project};
use crate::diagnostic::{Diagnostic, Invalid, Location, Problems};
use crate::locate::{HOME, Kind, folder_of, kind, locate, main_file};
use crate::model::{Definition, StageInput, StageOutput};
use crate::nerve::Reader;
use crate::registry::Registry;
use crate::run::{Options, Workflow};
use crate::yaml::{self, Document};

const MAX_FOLDER_DEPTH: usize = 8;
const OUR_KEYS: [&str; 7] = ["stages:", "actors:", "flow:", "agent:", "task:", "using:", "system_prompt:"];

/// Loads workflow files, and holds the Rust nodes and tools that they may name.
#[derive(Clone, Default)]
pub struct Loader {
    registry: Registry,
}

impl Loader {
    /// A loader with nothing registered.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets a stage or an actor name `node` as its agent. It wins over an agent file of that name.
    #[must_use]
    pub fn agent(mut self, name: impl Into<String>, node: impl Node<StageInput, StageOutput> + 'static) -> Self {
        let name: String = name.into();
        self.registry.agents.insert(name.clone(), node.named(name).boxed());
        self
    }

    /// Lets an agent list `tool`, under `tools` in APEX or `using` in Nerve. It wins over a built-in of its name.
    #[must_use]
    pub fn tool(mut self, tool: AgentTool) -> Self {
        self.registry.tools.insert(tool.name().to_owned(), tool);
        self
    }

    /// Loads a workflow file, a Nerve agent, a folder with either, or an APEX project's default workflow.
    ///
    /// The extension may be left out. A relative path that is not there is also tried under `~/.nerve/agents`.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Definition, Invalid> {
        let problems = Problems::default();
        let definition = locate(path.as_ref(), &problems).and_then(|path| match main_file(&path) {
            Some(file) if apex::is_agent(&file) => {
                problems.error(&Location::start_of(&file), "an APEX agent runs only as the agent of a stage");
                None
            }
            Some(file) => self.read(&Document::read(&file, &problems)?, &problems),
            None => Project::open(&project_in(&path).or_else(|| nothing_in(&path, &problems))?, &self.registry)
                .find(None, &problems),
        });
        finish(definition, problems)
    }

    /// Loads a workflow by name from the APEX project at or above `folder`. With no name, it loads the default.
    pub fn find(&self, folder: impl AsRef<Path>, name: Option<&str>) -> Result<Definition, Invalid> {
        let problems = Problems::default();
        let definition =
            self.project_above(folder.as_ref(), &problems).and_then(|project| project.find(name, &problems));
        finish(definition, problems)
    }

    /// Every workflow of the APEX project at or above `folder`, by name. A broken one does not hide the rest.
    pub fn list(&self, folder: impl AsRef<Path>) -> Result<BTreeMap<String, Result<Definition, Invalid>>, Invalid> {
        let problems = Problems::default();
        let workflows = self.project_above(folder.as_ref(), &problems).map(|project| project.workflows());
        let (workflows, _) = problems.finish(workflows)?;
        Ok(workflows.into_iter().map(|(name, definition, problems)| (name, finish(definition, problems))).collect())
    }

    /// Every problem in a workflow, an agent, a config or a folder of them, in file order.
    pub fn validate(&self, path: impl AsRef<Path>) -> Vec<Diagnostic> {
        let problems = Problems::default();
        if let Some(path) = locate(path.as_ref(), &problems)
            && !self.validate_path(&path, 0, &problems)
        {
            nothing_in(&path, &problems);
        }
        problems.into_sorted()
    }

    /// Connects a definition to its models, tools and registered nodes.
    ///
    /// It calls no model, and reports every missing key and every gate that nothing could open.
    pub fn compile(&self, definition: &Definition, options: Options) -> Result<Workflow, Invalid> {
        Workflow::compile(&self.registry, definition, options)
    }

    /// True if there was anything to check.
    fn validate_path(&self, path: &Path, depth: usize, problems: &Problems) -> bool {
        let home = project_in(path);
        if let Some(home) = &home {
            Project::open(home, &self.registry).validate(problems);
        }
        if let Some(file) = main_file(path) {
            return self.validate_file(&file, depth == 0 || file != path, problems) || home.is_some();
        }
        if home.is_some() || depth == MAX_FOLDER_DEPTH {
            return home.is_some();
        }
        let is_searched =
            |path: &PathBuf| !path.is_symlink() && !path.ends_with("target") && !path.ends_with("node_modules");
        let is_agent = |file: &PathBuf| path.ends_with("agents") && apex::is_agent(file);
        let entries = yaml::entries(path)
            .into_iter()
            .filter(|path| if path.is_dir() { is_searched(path) } else { yaml::is_yaml(path) || is_agent(path) });
        entries.filter(|path| self.validate_path(path, depth + 1, problems)).count() > 0
    }

    /// A file met in passing may be another program's, so it counts only if it looks like ours.
    fn validate_file(&self, file: &Path, is_asked_for: bool, problems: &Problems) -> bool {
        if apex::is_agent(file) {
            Project::open(&apex::home_of(file), &self.registry).validate_agent(file, problems);
            return true;
        }
        let has_our_key = |text: String| {
            OUR_KEYS.iter().any(|key| text.lines().any(|line| line.trim_start_matches('\u{feff}').starts_with(key)))
        };
        if !is_asked_for
            && !folder_of(file).ends_with(".apex/workflows")
            && !yaml::read_bounded(file).is_ok_and(has_our_key)
        {
            return false;
        }
        match Document::read(file, problems).map(|document| (kind(&document), document)) {
            Some((Kind::ApexConfig, _)) => Project::open(folder_of(file), &self.registry).validate_config(problems),
            Some((_, document)) => drop(self.read(&document, problems)),
            None => {}
        }
        true
    }

    fn read(&self, document: &Document, problems: &Problems) -> Option<Definition> {
        match kind(document) {
            Kind::ApexWorkflow => {
                Some(Project::open(&apex::home_of(&document.start.file), &self.registry).workflow(document, problems))
            }
            Kind::NerveWorkflow => Some(Reader::new(&self.registry, problems).workflow(document)),
            Kind::NerveAgent => Some(Reader::new(&self.registry, problems).lone_agent(document)),
            Kind::ApexConfig | Kind::Other => {
                problems.error(
                    &document.start,
                    "this is not a workflow or an agent: it has no `stages`, `actors`, `agent` or `task`",
                );
                None
            }
        }
    }

    fn project_above(&self, folder: &Path, problems: &Problems) -> Option<Project<'_>> {
        let home = apex::home_above(folder);
        if home.is_none() {
            problems
                .error(&Location::start_of(folder), "there is no .apex folder here or above: `reflow init` makes one");
        }
        Some(Project::open(&home?, &self.registry))
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("agents", &self.registry.agents.keys())
            .field("tools", &self.registry.tools.keys())
            .finish()
    }
}

fn finish(definition: Option<Definition>, problems: Problems) -> Result<Definition, Invalid> {
    problems.finish(definition).map(|(definition, warnings)| Definition { warnings, ..definition })
}

fn project_in(folder: &Path) -> Option<PathBuf> {
    [folder.to_owned(), folder.join(HOME)].into_iter().find(|home| home.ends_with(HOME) && home.is_dir())
}

fn nothing_in(folder: &Path, problems: &Problems) -> Option<PathBuf> {
    problems.error(&Location::start_of(folder), "this folder has no .apex project, workflow.yml or agent.yml");
    None
}
