//! Options of `reflow run` that set variables, as in `--food pizza`.

use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::{Args, Command};
use reflow_workflow::{Definition, Input};

use crate::args::Run;

/// Options that someone may expect to limit a run.
const LIMITS: [&str; 4] = ["max-steps", "max-cost", "max-tokens", "timeout"];

fn run_command() -> Command {
    let mut command = Run::augment_args(Command::new("run"));
    command.build();
    command
}

/// Takes out the options that `run` does not know and that have a value. The rest is for clap.
pub fn split(arguments: impl Iterator<Item = OsString>) -> (Vec<OsString>, Vec<(String, String)>) {
    let mut arguments = arguments.peekable();
    let (mut known, mut variables) = (Vec::from_iter(arguments.by_ref().take(2)), Vec::new());
    let command = known.get(1).is_some_and(|name| name == "run").then(run_command);
    while let Some((command, argument)) =
        command.as_ref().and_then(|run| Some((run, arguments.next_if(|next| next != "--")?)))
    {
        let Some(option) = argument.to_str().and_then(|text| text.strip_prefix("--")) else {
            known.push(argument);
            continue;
        };
        let (name, attached) = option.split_once('=').map_or((option, None), |(name, value)| (name, Some(value)));
        if let Some(own) = command.get_arguments().find(|own| own.get_long() == Some(name)) {
            let value = arguments.next_if(|_| attached.is_none() && own.get_action().takes_values());
            known.extend([argument].into_iter().chain(value));
            continue;
        }
        let is_value = |next: &OsString| next.to_str().is_some_and(|next| !next.starts_with("--"));
        let value = || attached.map(str::to_owned).or_else(|| arguments.next_if(is_value)?.into_string().ok());
        match is_name(name).then(value).flatten() {
            Some(value) => variables.push((name.to_owned(), value)),
            None => known.push(argument),
        }
    }
    known.extend(arguments);
    (known, variables)
}

fn is_name(text: &str) -> bool {
    text.starts_with(char::is_alphabetic) && text.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_')
}

/// Adds the variables to `input`. One that nothing reads is a mistake.
pub fn set(mut input: Input, args: &Run, definition: &Definition, has_path: bool) -> Result<Input> {
    for (name, value) in args.start_state.iter().flatten() {
        ensure!(definition.reads_variable(name), "--start-state: nothing reads `{name}`: {}", known(definition));
        input.variables.insert(name.clone(), value.clone());
    }
    for (option, value) in &args.variables {
        if definition.names_variable(&variable(option)) {
            input.variables.insert(variable(option), value.as_str().into());
            continue;
        }
        let doubt = match near_option(option) {
            Some(own) => format!("did you mean `--{own}`?"),
            None if LIMITS.contains(&&*option.replace('_', "-")) => {
                "limits are set in the workflow's files.".to_owned()
            }
            None if !has_path => "other options set variables only after a PATH.".to_owned(),
            None => format!("nothing reads `{}`: {}.", variable(option), known(definition)),
        };
        let shown = if definition.reads_variable(option) {
            " To show agents a variable of this name, use --start-state"
        } else {
            ""
        };
        bail!("unknown option `--{option}`: {doubt}{shown}");
    }
    Ok(input)
}

fn known(definition: &Definition) -> String {
    let names = definition.variables().into_iter().map(|variable| variable.name).filter(|name| name != "task");
    match Vec::from_iter(names.map(|name| format!("`{name}`"))).join(", ") {
        names if names.is_empty() => "the workflow names no variable".to_owned(),
        names => format!("the workflow's variables are {names}"),
    }
}

fn variable(option: &str) -> String {
    option.replace('-', "_")
}

fn near_option(typed: &str) -> Option<String> {
    let typed = typed.to_lowercase().replace('_', "-");
    let is_near = |own: &&str| strsim::osa_distance(&typed, own) <= if own.len() > 6 { 2 } else { 1 };
    run_command().get_arguments().filter_map(|own| own.get_long()).find(is_near).map(str::to_owned)
}
