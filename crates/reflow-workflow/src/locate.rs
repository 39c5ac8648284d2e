//! Which file a path stands for, and what kind of file that is.

use std::path::{Path, PathBuf};

use crate::diagnostic::{Location, Problems, Severity, nearest};
use crate::yaml::{self, Document};

pub(crate) const HOME: &str = ".apex";

/// What a YAML file is, going by its keys.
#[derive(PartialEq)]
pub(crate) enum Kind {
    ApexWorkflow,
    ApexConfig,
    NerveWorkflow,
    NerveAgent,
    Other,
}

pub(crate) fn locate(path: &Path, problems: &Problems) -> Option<PathBuf> {
    let installed = std::env::home_dir().map(|home| home.join(".nerve/agents").join(path));
    let mut candidates = std::iter::once(path.to_owned()).chain(installed).filter(|_| !path.as_os_str().is_empty());
    let found = candidates.find_map(|path| if path.exists() { Some(path) } else { yaml::with_extension(&path) });
    if found.is_none() {
        let beside = yaml::entries(folder_of(path));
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
    let nerve_file = || yaml::with_extension(&path.join("workflow")).or_else(|| agent_in(path));
    nerve_file().filter(|_| !path.ends_with(".apex/workflows"))
}

/// The file that makes a folder an agent.
pub(crate) fn agent_in(folder: &Path) -> Option<PathBuf> {
    ["task", "agent"].iter().find_map(|stem| yaml::with_extension(&folder.join(stem)))
}

pub(crate) fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(crate) fn kind(document: &Document) -> Kind {
    let file = &document.start.file;
    let folder = folder_of(file).canonicalize().unwrap_or_default();
    let stem = file.file_stem().unwrap_or_default();
    let has = |keys: &[&str]| document.keys().any(|key| keys.contains(&key));
    let nearly_has = |keys: &[&str]| document.keys().any(|key| nearest(key, keys).is_some());
    if folder.ends_with(HOME) && stem == "config" {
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
