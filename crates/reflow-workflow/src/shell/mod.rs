//! Shell commands: templates whose values stay text.

mod command;
mod script;

use std::process::Command;

use minijinja::machinery::Token;
use minijinja::{Environment, OutputSpanKind};

use script::{Atom, Role};

use crate::template;

/// Stands for an empty value while rendering, which would otherwise leave no trace in the output.
/// Unicode reserves this noncharacter for such use.
const EMPTY: &str = "\u{fdd0}";

/// A script and the values that it reads. The shell never parses a value: it gets them from its
/// environment, which other users cannot read as they can arguments.
#[derive(Debug)]
pub(crate) struct Script {
    pub text: String,
    pub values: Vec<String>,
}

impl Script {
    pub fn command(&self, shell: &str, is_named: impl Fn(&str) -> bool) -> Command {
        let mut command = command(shell, is_named);
        command.args(["-c", "--", &self.text, "sh"]);
        command.envs(self.values.iter().enumerate().map(|(position, value)| (carrier(position), value)));
        command
    }
}

/// The environment variable that brings a value. The script unsets it, so that no program inherits it.
fn carrier(position: usize) -> String {
    format!("REFLOW_VALUE_{position}")
}

/// A command that gets the secrets that the file names. It would inherit none.
pub(crate) fn command(program: &str, is_named: impl Fn(&str) -> bool) -> Command {
    let is_claimed = |name: &str| reflow_llm::is_secret_variable(name) && is_named(name);
    let mut command = Command::new(program);
    command.envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_claimed)));
    command
}

/// Refuses a template that is malformed or, unless `may_run_values`, puts a value where it would run.
pub(crate) fn check(source: &str, may_run_values: bool) -> Result<(), String> {
    let mut atoms = Vec::new();
    // Only the first branch of each `if` is read here. `render` checks whichever was taken.
    let (mut depth, mut skipping_at) = (0_usize, None);
    let tokens = template::tokens(source, false);
    for position in 0..tokens.len() {
        match (&tokens[position..], skipping_at) {
            ([Token::BlockStart, Token::Ident("if" | "for" | "macro"), ..], _) => depth += 1,
            ([Token::BlockStart, Token::Ident("else" | "elif"), ..], None) => skipping_at = Some(depth),
            ([Token::BlockStart, Token::Ident("endif" | "endfor" | "endmacro"), ..], _) => {
                skipping_at = skipping_at.filter(|&at| at != depth);
                depth = depth.saturating_sub(1);
            }
            ([Token::TemplateData(text), ..], None) => atoms.extend(text.chars().map(Atom::Char)),
            ([Token::VariableStart, ..], None) => atoms.push(Atom::Value),
            _ => {}
        }
    }
    script::rewrite(&atoms, may_run_values).map(drop)
}

/// Whether `text` has this variable's whole name.
pub(crate) fn names(text: &str, variable: &str) -> bool {
    text.split(|c| !command::is_in_name(c)).any(|word| word == variable)
}

/// Makes `environment` fit for [`render`].
pub(crate) fn prepare(environment: &mut Environment<'_>) {
    environment.set_formatter(|out, state, value| match value.as_str() {
        Some("") => Ok(out.write_str(EMPTY)?),
        _ => minijinja::escape_formatter(out, state, value),
    });
}

/// Turns rendered text into a script, given which parts of it came from expressions.
pub(crate) fn render(rendered: &str, spans: &[minijinja::OutputSpan], may_run_values: bool) -> Result<Script, String> {
    let (mut atoms, mut values) = (Vec::new(), Vec::new());
    for span in spans {
        let text = &rendered[span.output_range()];
        if span.kind() == OutputSpanKind::Raw {
            atoms.extend(text.chars().map(Atom::Char));
        } else {
            atoms.push(Atom::Value);
            values.push(text.replace(EMPTY, ""));
        }
    }
    let (body, roles) = script::rewrite(&atoms, may_run_values)?;
    let mut text = String::new();
    for (position, role) in roles.into_iter().enumerate() {
        // An empty value hands the start of its word to the next one.
        let value = &values[position];
        match role {
            Role::Integer if value.parse::<i64>().is_err() => return Err(format!("`{value}` is not a whole number")),
            Role::WordStart { through } if is_option(&values[position..through].concat()) => {
                return Err(format!(
                    "`{}` would be read as an option of the command",
                    values[position..through].concat()
                ));
            }
            _ => {}
        }
        text += &format!("{}=${1}; unset {1}; ", script::variable(position), carrier(position));
    }
    Ok(Script { text: text + &body, values })
}

fn is_option(word: &str) -> bool {
    word.starts_with('-') && word.trim_start_matches('-').starts_with(char::is_alphabetic)
}
