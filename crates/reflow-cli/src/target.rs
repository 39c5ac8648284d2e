//! Which workflow a command means, and whether `run` was given a task or a path.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use reflow_workflow::{Definition, Input, Loader, Trigger};

use crate::args::Run;
use crate::{terminal, variables};

/// In place of a task.
const STANDARD_INPUT: &str = "-";
/// With its workflow, a task must fit in a job.
const MAX_TASK_BYTES: u64 = 4 << 20;

/// The workflow at `path`, or the one of this name in the project at `path` or here.
pub fn load(path: Option<&Path>, workflow: Option<&str>) -> Result<Definition> {
    let folder = path.unwrap_or(Path::new("."));
    match (path, workflow) {
        (Some(path), None) => Ok(Loader::new().load(path)?),
        _ if !folder.is_dir() => bail!("--workflow picks from a project, and {} is not a folder", folder.display()),
        (_, Some(trigger)) if trigger.starts_with("apex:") => match &triggered(folder, trigger)?[..] {
            [only] => Ok(only.clone()),
            several => bail!("{} workflows have the trigger `{trigger}`: name one", several.len()),
        },
        _ => Ok(Loader::new().find(folder, workflow)?),
    }
}

/// Every workflow of a project. A broken one is an error, since it may be the one with the trigger.
pub fn all(folder: &Path) -> Result<Vec<Definition>> {
    Ok(Loader::new().list(folder)?.into_values().collect::<Result<_, _>>()?)
}

/// The workflows that list an `apex:NAME` trigger: at least one.
pub fn triggered(folder: &Path, trigger: &str) -> Result<Vec<Definition>> {
    let commands = |definition: &Definition| -> Vec<String> {
        definition.triggers().iter().filter(|own| matches!(own, Trigger::Command(_))).map(Trigger::to_string).collect()
    };
    let (found, others): (Vec<_>, Vec<_>) =
        all(folder)?.into_iter().partition(|own| commands(own).contains(&trigger.to_owned()));
    if found.is_empty() {
        let known: Vec<_> = ["manual".to_owned()].into_iter().chain(others.iter().flat_map(commands)).collect();
        bail!("no workflow has the trigger `{trigger}`; from the command line there are: {}", known.join(", "));
    }
    Ok(found)
}

/// What `run` was asked to run, and on what.
pub fn resolve(args: &Run) -> Result<(Definition, Input)> {
    let (path, task) = match (args.target.as_deref(), args.task.as_deref()) {
        (Some(target), None) if is_task(target, args.workflow.is_some()) => (None, Some(target)),
        (None, None) if args.workflow.is_none() && !args.dry_run && args.variables.is_empty() => {
            bail!("give a task or a path, as in: reflow run \"Add a login page\"")
        }
        given => given,
    };
    let definition = load(path.map(Path::new), args.workflow.as_deref()).inspect_err(|_| {
        if let Some(path) = path.filter(|path| task.is_none() && !Path::new(path).exists()) {
            terminal::note(format_args!("`{path}` is taken as a path. If it is the task, put --task before it"));
        }
    })?;
    let input = variables::set(input(task)?, args, &definition, path.is_some())?;
    Ok((definition, input))
}

pub fn input(task: Option<&str>) -> Result<Input> {
    let Some(task) = task else { return Ok(Input::new()) };
    let task = if task == STANDARD_INPUT { piped_task()? } else { task.to_owned() };
    ensure!(!task.trim().is_empty(), "the task is empty");
    Ok(Input::new().task(task))
}

fn piped_task() -> Result<String> {
    let mut bytes = Vec::new();
    let count = std::io::stdin().take(MAX_TASK_BYTES + 1).read_to_end(&mut bytes).context("cannot read the task")?;
    ensure!(count as u64 <= MAX_TASK_BYTES, "the task on standard input has over {} MiB", MAX_TASK_BYTES >> 20);
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "the task on standard input is not UTF-8");
    Ok(text.trim_end().to_owned())
}

/// In doubt it is a path: a wrong guess then costs a message, and not a run.
fn is_task(target: &str, names_workflow: bool) -> bool {
    let path = Path::new(target);
    let is_yaml =
        path.extension().is_some_and(|end| end.eq_ignore_ascii_case("yml") || end.eq_ignore_ascii_case("yaml"));
    let is_in_a_folder = path.ancestors().skip(1).any(Path::is_dir) || target.starts_with("~/");
    match (target.trim().contains(char::is_whitespace), names_workflow) {
        _ if target.trim().is_empty() || target == STANDARD_INPUT => true,
        (true, true) => true,
        (true, false) => !(is_yaml || is_in_a_folder || path.exists()),
        (false, true) => !(is_yaml || target.contains('/') || path.join(".apex").is_dir()),
        (false, false) => false,
    }
}
