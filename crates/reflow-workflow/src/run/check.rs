//! What can be known to be wrong before the first model call.

use std::collections::BTreeSet;

use super::{Input, Options};
use crate::diagnostic::{Invalid, Problems, Severity};
use crate::model::{Declared, Definition, Tool, Transport};

impl Definition {
    /// Reports each variable that a template needs and that neither `input`, the environment, a
    /// default nor an earlier actor supplies. Every run starts with this check.
    pub fn check(&self, input: &Input) -> Result<(), Invalid> {
        let problems = Problems::default();
        let mut reported = BTreeSet::new();
        for actor in self.stages.iter().filter_map(|stage| self.agents.get(&stage.agent)?.actor.as_ref()) {
            let is_replaced = |name: &String| !actor.task_has_placeholder && actor.only_for_task.contains(name);
            for (name, at) in &actor.needs {
                let comes_with_task = input.task.is_some() && (name == "task" || is_replaced(name));
                if comes_with_task
                    || input.variables.contains_key(name)
                    || std::env::var(name).is_ok()
                    || !reported.insert(name)
                {
                    continue;
                }
                let message = match problems.suggest(name, input.variables.keys()) {
                    _ if name == "task" => "the agent needs a task, and the run was given none".to_owned(),
                    Some(given) => format!("the variable `{name}` is not set (`{given}` is set)"),
                    None => format!("the variable `{name}` is not set"),
                };
                problems.error(at, message);
            }
        }
        problems.finish(Some(())).map(drop)
    }

    pub(super) fn check_options(&self, options: &Options, problems: &Problems) {
        for warning in &self.warnings {
            problems.add(Severity::Warning, &warning.location, warning.message.clone(), warning.suggestion.clone());
        }
        match (&self.limits.daily, options.spent_today) {
            (Some(daily), None) => {
                problems.error(&daily.at, "`dailyBudget` cannot hold: nothing here knows what was spent today")
            }
            (Some(daily), Some(spent)) if spent >= daily.dollars => {
                problems.error(
                    &daily.at,
                    format!("the daily budget of ${} is used up, with ${spent:.4} spent today", daily.dollars),
                );
            }
            _ => {}
        }
        for gate in self.stages.iter().flat_map(|stage| stage.gates()).filter(|_| options.gate.is_none()) {
            problems.error(
                &self.at,
                format!("the stage `{}` waits at the gate `{}`, and nothing here can approve it", gate.stage, gate.id),
            );
        }
        for agent in self.agents.values().filter(|_| !options.allow_shell) {
            for tool in &agent.tools {
                if let Tool::Declared(Declared { name, command: Some(command), .. }) = tool
                    && let Err(message) = crate::shell::check(command, false)
                {
                    problems.error(&agent.at, format!("the tool `{name}` cannot run: {message}"));
                }
            }
        }
        for server in self.agents.values().flat_map(|agent| &agent.actor).flat_map(|actor| &actor.servers) {
            let Transport::Command { environment, .. } = &server.transport else {
                continue;
            };
            for (name, _) in environment
                .iter()
                .filter(|(name, value)| value.is_empty() && std::env::var(name).unwrap_or_default().is_empty())
            {
                problems.error(
                    &server.at,
                    format!("the MCP server `{}` needs the environment variable {name}", server.name),
                );
            }
        }
        let directory = options.directory.as_ref().unwrap_or(&self.directory);
        if !directory.is_dir() {
            problems.error(&self.at, format!("the workflow works in {}, which is not a folder", directory.display()));
        }
    }
}
