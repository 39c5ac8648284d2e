//! APEX projects: a config, agents and workflows under `.apex/`.

mod agent;
mod config;
mod triggers;
mod workflow;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use config::Config;

use crate::diagnostic::{Location, Problems};
use crate::field::Text;
use crate::locate::HOME;
use crate::model::{Agent, Definition};
use crate::registry::Registry;
use crate::yaml::{self, Document};

const DEFAULT_WORKFLOW: &str = "feature";

/// The nearest `.apex` folder at or above `folder`.
pub(crate) fn home_above(folder: &Path) -> Option<PathBuf> {
    let real = Path::new(".").join(folder).canonicalize().ok()?;
    let levels = real.ancestors().position(|ancestor| ancestor.join(HOME).is_dir())?;
    // Diagnostics repeat the path as it was given where they can.
    let root = if levels == 0 { folder.strip_prefix(".").unwrap_or(folder) } else { real.ancestors().nth(levels)? };
    Some(root.join(HOME))
}

/// The folder with the config and agents that go with a workflow or agent file.
pub(crate) fn home_of(file: &Path) -> PathBuf {
    let folder = file.parent().unwrap_or(Path::new(""));
    let has_agents = |home: &&Path| home.ends_with(HOME) || home.join("agents").is_dir();
    let beside = folder.ancestors().take(2).find(has_agents).map(Path::to_owned);
    beside.or_else(|| home_above(folder)).unwrap_or_else(|| folder.to_owned())
}

pub(crate) fn is_agent(file: &Path) -> bool {
    file.extension().is_some_and(|found| found.eq_ignore_ascii_case("md")) && !file.ends_with("README.md")
}

/// An agent file's problems count only against the workflows that use it.
struct AgentFile {
    agent: Option<Arc<Agent>>,
    path: PathBuf,
    problems: Problems,
}

pub(crate) struct Project<'a> {
    registry: &'a Registry,
    home: PathBuf,
    root: PathBuf,
    config: Config,
    config_problems: Problems,
    agents: BTreeMap<String, AgentFile>,
}

impl<'a> Project<'a> {
    pub fn open(home: &Path, registry: &'a Registry) -> Self {
        let config_problems = Problems::default();
        let config = Config::read(home, &config_problems);
        let mut agents = BTreeMap::<_, AgentFile>::new();
        for path in yaml::entries(&home.join("agents")).into_iter().filter(|path| is_agent(path)) {
            let problems = Problems::default();
            let (name, agent) = agent::read(&path, home, &config, registry, &problems).unzip();
            let stem = || Text {
                value: path.file_stem().unwrap_or_default().display().to_string(),
                at: Location::start_of(&path),
            };
            let name = name.unwrap_or_else(stem);
            match agents.get(&name.value) {
                Some(first) => {
                    first.problems.extend(&problems);
                    first
                        .problems
                        .error(&name.at, format!("{} also defines the agent `{}`", first.path.display(), name.value));
                }
                None => drop(agents.insert(name.value, AgentFile { agent: agent.map(Arc::new), path, problems })),
            }
        }
        let real = Path::new(".").join(home).canonicalize().unwrap_or_else(|_| home.to_owned());
        let root = real.parent().filter(|_| real.ends_with(HOME)).unwrap_or(&real).to_owned();
        Self { registry, home: home.to_owned(), root, config, config_problems, agents }
    }

    /// Every workflow file, with the name that it goes by even if it is broken.
    pub fn workflows(&self) -> Vec<(String, Option<Definition>, Problems)> {
        let files = yaml::entries(&self.home.join("workflows")).into_iter().filter(|path| yaml::is_yaml(path));
        let (mut workflows, mut seen) = (Vec::<(_, _, Problems)>::new(), BTreeMap::<_, (usize, PathBuf)>::new());
        for path in files {
            let problems = Problems::default();
            let definition = Document::read(&path, &problems).map(|document| self.workflow(&document, &problems));
            let (name, at) = match &definition {
                Some(definition) => (definition.name.clone(), definition.at.clone()),
                None => (path.file_stem().unwrap_or_default().display().to_string(), Location::start_of(&path)),
            };
            if let Some((position, first)) = seen.insert(name.clone(), (workflows.len(), path)) {
                for problems in [&problems, &workflows[position].2] {
                    problems.error(&at, format!("{} also defines the workflow `{name}`", first.display()));
                }
            }
            workflows.push((name, definition, problems));
        }
        workflows
    }

    /// The workflow of this name, or the default one.
    pub fn find(&self, name: Option<&str>, problems: &Problems) -> Option<Definition> {
        let folder = Location::start_of(&self.home.join("workflows"));
        let (wanted, at) = match (name, &self.config.default_workflow) {
            (None, Some(default)) => (default.value.as_str(), &default.at),
            (name, _) => (name.unwrap_or(DEFAULT_WORKFLOW), &folder),
        };
        let mut workflows = self.workflows();
        let is_only_choice = name.is_none() && self.config.default_workflow.is_none() && workflows.len() == 1;
        let Some(position) = workflows.iter().position(|(name, ..)| name == wanted || is_only_choice) else {
            problems.extend(&self.config_problems);
            problems.unknown(at, "workflow", wanted, workflows.iter().map(|(name, ..)| name));
            return None;
        };
        let (_, definition, found) = workflows.swap_remove(position);
        problems.extend(&found);
        definition
    }

    pub fn validate(&self, problems: &Problems) {
        self.validate_config(problems);
        self.agents.values().for_each(|file| problems.extend(&file.problems));
        let workflows = self.workflows();
        workflows.iter().for_each(|(.., found)| problems.extend(found));
        if let Some(default) = &self.config.default_workflow
            && workflows.iter().all(|(name, ..)| *name != default.value)
        {
            problems.unknown(&default.at, "workflow", &default.value, workflows.iter().map(|(name, ..)| name));
        }
    }

    pub fn validate_config(&self, problems: &Problems) {
        problems.extend(&self.config_problems);
    }

    pub fn validate_agent(&self, path: &Path, problems: &Problems) {
        agent::read(path, &self.home, &self.config, self.registry, problems);
    }
}
