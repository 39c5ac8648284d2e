//! Finds, reads and checks workflow files.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use reflow_core::{Node, NodeExt};
use reflow_llm::AgentTool;

use crate::apex::{self, Project};
use crate::diagnostic::{Diagnostic, Invalid, Location, Problems, Severity, nearest};
use crate::model::Definition;
use crate::nerve::{self, Reader};
use crate::run::{StageInput, StageNode, StageOutput};
use crate::yaml::{self, Document};

const MAX_FOLDER_DEPTH: usize = 8;
const OUR_KEYS: [&str; 7] = ["stages:", "actors:", "flow:", "agent:", "task:", "using:", "system_prompt:"];

/// Loads workflow files, and holds the Rust nodes and tools that they may name.
#[derive(Clone, Default)]
pub struct Loader {
    pub(crate) agents: BTreeMap<String, StageNode>,
    pub(crate) tools: BTreeMap<String, AgentTool>,
}

/// What a YAML file is, going by its keys.
#[derive(PartialEq)]
pub(crate) enum Kind {
    ApexWorkflow,
    ApexConfig,
    NerveWorkflow,
    NerveAgent,
    Other,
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
        self.agents.insert(name.clone(), node.named(name).boxed());
        self
    }

    /// Lets an agent list `tool`, under `tools` in APEX or `using` in Nerve. It wins over a built-in of its name.
    #[must_use]
    pub fn tool(mut self, tool: AgentTool) -> Self {
        self.tools.insert(tool.name().to_owned(), tool);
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
            None => {
                Project::open(&project_in(&path).or_else(|| nothing_in(&path, &problems))?, self).find(None, &problems)
            }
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

    /// True if there was anything to check.
    fn validate_path(&self, path: &Path, depth: usize, problems: &Problems) -> bool {
        let home = project_in(path);
        if let Some(home) = &home {
            Project::open(home, self).validate(problems);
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
            Project::open(&apex::home_of(file), self).validate_agent(file, problems);
            return true;
        }
        let has_our_key = |text: String| {
            OUR_KEYS.iter().any(|key| text.lines().any(|line| line.trim_start_matches('\u{feff}').starts_with(key)))
        };
        if !is_asked_for
            && !nerve::folder_of(file).ends_with(".apex/workflows")
            && !yaml::read_bounded(file).is_ok_and(has_our_key)
        {
            return false;
        }
        match Document::read(file, problems).map(|document| (kind(&document), document)) {
            Some((Kind::ApexConfig, _)) => Project::open(nerve::folder_of(file), self).validate_config(problems),
            Some((_, document)) => drop(self.read(&document, problems)),
            None => {}
        }
        true
    }

    fn read(&self, document: &Document, problems: &Problems) -> Option<Definition> {
        match kind(document) {
            Kind::ApexWorkflow => {
                Some(Project::open(&apex::home_of(&document.start.file), self).workflow(document, problems))
            }
            Kind::NerveWorkflow => Some(Reader::new(self, problems).workflow(document)),
            Kind::NerveAgent => Some(Reader::new(self, problems).lone_agent(document)),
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
        Some(Project::open(&home?, self))
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader").field("agents", &self.agents.keys()).field("tools", &self.tools.keys()).finish()
    }
}

fn finish(definition: Option<Definition>, problems: Problems) -> Result<Definition, Invalid> {
    problems.finish(definition).map(|(definition, warnings)| Definition { warnings, ..definition })
}

pub(crate) fn locate(path: &Path, problems: &Problems) -> Option<PathBuf> {
    let installed = std::env::home_dir().map(|home| home.join(".nerve/agents").join(path));
    let mut candidates = std::iter::once(path.to_owned()).chain(installed).filter(|_| !path.as_os_str().is_empty());
    let found = candidates.find_map(|path| if path.exists() { Some(path) } else { yaml::with_extension(&path) });
    if found.is_none() {
        let beside = yaml::entries(nerve::folder_of(path));
        let names = beside
            .iter()
            .flat_map(|path| [path.file_name(), path.file_stem()])
            .flatten()
            .map(|name| name.to_string_lossy());
        let near = nearest(&path.file_name().unwrap_or_default().to_string_lossy(), names);
        let suggestion = near.map(|name| path.with_file_name(name).display().to_string());
        problems.add(
            Severity::Error,
            &Location::start_of(path),
            "there is no such file or folder".to_owned(),
            suggestion,
        );
    }
    found
}

/// The path itself, or the file that stands for a Nerve folder.
pub(crate) fn main_file(path: &Path) -> Option<PathBuf> {
    if !path.is_dir() {
        return Some(path.to_owned());
    }
    let nerve_file = || yaml::with_extension(&path.join("workflow")).or_else(|| nerve::agent_in(path));
    nerve_file().filter(|_| !path.ends_with(".apex/workflows"))
}

fn project_in(folder: &Path) -> Option<PathBuf> {
    [folder.to_owned(), folder.join(apex::HOME)].into_iter().find(|home| home.ends_with(apex::HOME) && home.is_dir())
}

fn nothing_in(folder: &Path, problems: &Problems) -> Option<PathBuf> {
    problems.error(&Location::start_of(folder), "this folder has no .apex project, workflow.yml or agent.yml");
    None
}

pub(crate) fn kind(document: &Document) -> Kind {
    let file = &document.start.file;
    let folder = nerve::folder_of(file).canonicalize().unwrap_or_default();
    let stem = file.file_stem().unwrap_or_default();
    let has = |keys: &[&str]| document.keys().any(|key| keys.contains(&key));
    let nearly_has = |keys: &[&str]| document.keys().any(|key| nearest(key, keys).is_some());
    if folder.ends_with(apex::HOME) && stem == "config" {
        Kind::ApexConfig
    } else if has(&["stages"]) {
        Kind::ApexWorkflow
    } else if has(&["actors", "flow"]) || has(&["tasks"]) && has(&["name"]) {
        Kind::NerveWorkflow
    } else if folder.ends_with(".apex/workflows") || nearly_has(&["stages"]) {
        Kind::ApexWorkflow
    } else if stem == "workflow" || nearly_has(&["actors"]) {
        Kind::NerveWorkflow
    } else if stem == "agent"
        || stem == "task"
        || has(&["system_prompt"])
        || nearly_has(&["agent", "task", "using"])
        || has(&["tools", "mcp"])
    {
        Kind::NerveAgent
    } else {
        Kind::Other
    }
}
