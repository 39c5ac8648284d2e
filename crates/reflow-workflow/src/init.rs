//! The files that a new project starts with.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::locate::HOME;
use crate::yaml;

macro_rules! starter {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../starter/", $path)))),*] };
}

const FILES: &[(&str, &str)] = starter![
    "config.yaml",
    "agents/architect.md",
    "agents/developer.md",
    "agents/planner.md",
    "agents/reviewer.md",
    "agents/tester.md",
    "workflows/bugfix.yaml",
    "workflows/feature.yaml",
    "workflows/refactor.yaml",
];

/// Writes a config, the feature, bugfix and refactor workflows and their agents into `folder/.apex`.
///
/// Returns the files that it wrote. A file that is already there is left as it is.
pub fn init(folder: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
    let home = folder.as_ref().join(HOME);
    let project = std::path::absolute(&home)?.parent().and_then(Path::file_name).map(|name| name.display().to_string());
    let quoted = serde_json::to_string(project.as_deref().unwrap_or("project"))?;
    let mut written = Vec::new();
    for (name, text) in FILES {
        let path = home.join(name);
        if path.symlink_metadata().is_ok()
            || yaml::is_yaml(&path) && yaml::with_extension(&path.with_extension("")).is_some()
        {
            continue;
        }
        fs::create_dir_all(path.parent().unwrap_or(&home))
            .and_then(|()| File::create_new(&path)?.write_all(text.replace("PROJECT_NAME", &quoted).as_bytes()))
            .map_err(|error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display())))?;
        written.push(path);
    }
    Ok(written)
}
