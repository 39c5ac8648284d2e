//! A Nerve agent file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use super::{Reader, builtins, tools};
use crate::diagnostic::Location;
use crate::field::{Field, Text};
use crate::generator::{Generator, variable};
use crate::locate::folder_of;
use crate::model::{Actor, Agent, CostLimit, Declared, Definition, JailPath, Tool};
use crate::template::{Templates, Uses};
use crate::tools::Builtin;
use crate::yaml::Document;

const KEYS: &[&str] = &[
    "agent",
    "task",
    "generator",
    "reasoning",
    "description",
    "version",
    "requires",
    "defaults",
    "using",
    "jail",
    "mcp",
    "limits",
    "tools",
];
const DEFAULT_STEPS: u32 = 100;

/// What an agent's templates take from outside.
struct Needs<'a> {
    templates: Templates<'a>,
    required: BTreeMap<String, Location>,
    mentioned: BTreeSet<String>,
}

impl Needs<'_> {
    fn add(&mut self, template: &Text, is_provided: impl Fn(&str) -> bool) -> Uses {
        let uses = self.templates.check(template);
        for name in uses.required.iter().filter(|name| !is_provided(name)) {
            self.required.entry(name.clone()).or_insert_with(|| template.at.clone());
        }
        self.mentioned.extend(uses.required.iter().chain(&uses.optional).cloned());
        uses
    }
}

impl Reader<'_> {
    /// The agent and its time limit.
    pub(super) fn agent(&mut self, document: &Document) -> Option<(Agent, Option<Duration>)> {
        let (problems, folder) = (self.problems, folder_of(&document.start.file));
        let root = document.root(problems);
        if let Some(old) =
            ["system_prompt", "functions"].map(|key| root.get(key)).into_iter().find(|field| field.is_set())
        {
            let message = format!(
                "Nerve 0.x agents are not supported: in place of `{}`, Nerve 1.x has `agent`, `task` and `tools`",
                old.key
            );
            problems.error(&old.key_at(), message);
            return None;
        }
        if !root.with_keys(KEYS).is_map() {
            root.error("an agent needs at least a `task`, or a tool to finish with");
            return None;
        }
        if folder.join("tools.py").is_file() {
            problems.error(&Location::start_of(&folder.join("tools.py")), tools::NO_PYTHON);
        }
        let (tools, commands) = tools::read(root, self.registry);
        let stores = tools.iter().filter_map(|tool| match tool {
            Tool::Declared(declared @ Declared { command: None, .. }) => Some(&declared.arguments),
            _ => None,
        });
        let stores: BTreeSet<_> = stores.flatten().map(|(name, _)| name.clone()).collect();

        let mut needs = Needs {
            templates: Templates::new(folder, problems),
            required: BTreeMap::new(),
            mentioned: BTreeSet::new(),
        };
        let written = |key, otherwise: &str| {
            root.get(key).text().unwrap_or_else(|| Text { value: otherwise.to_owned(), at: document.start.clone() })
        };
        let (system, task) = (written("agent", ""), written("task", "{{ task }}"));
        let system_uses = needs.add(&system, |_| false);
        for (command, arguments) in &commands {
            for name in needs
                .add(command, |name| arguments.iter().any(|argument| argument == name) || stores.contains(name))
                .called
            {
                problems.error(&command.at, format!("a command cannot call `{name}`"));
            }
        }
        let is_chosen =
            |name: &str| self.stored.contains(name) || self.callers.are_there() && Definition::is_argument(name);
        let [read_jail, write_jail] = read_jails(root.get("jail"), &tools, is_chosen, &mut needs);

        let needed_elsewhere: BTreeSet<_> = needs.required.keys().cloned().collect();
        let task_uses = needs.add(&task, |_| false);
        let callable = || tools.iter().filter(|tool| !matches!(tool, Tool::Registered(_))).map(Tool::name);
        for (prompt, uses) in [(&system, &system_uses), (&task, &task_uses)] {
            for name in uses.called.iter().filter(|name| callable().all(|known| known != *name)) {
                problems.unknown(&prompt.at, "function or tool", name, callable());
            }
        }

        let mut actor = Actor {
            task: task.value,
            task_has_placeholder: task_uses.required.contains("task") || task_uses.optional.contains("task"),
            only_for_task: &task_uses.required - &needed_elsewhere,
            called: &task_uses.called | &system_uses.called,
            read_jail,
            write_jail,
            servers: root
                .get("mcp")
                .entries()
                .filter_map(|entry| self.serve(tools::read_server(entry, folder)?, entry))
                .collect(),
            defaults: root.get("defaults").entries().map(|entry| (entry.key.to_owned(), entry.json())).collect(),
            ..Actor::default()
        };
        self.settle_variables(&mut actor, needs);
        self.stored.extend(stores);

        let limits = root.get("limits").with_keys(&["max_steps", "max_cost", "timeout", "runs"]);
        let steps = inherited(limits.get("max_steps"), "NERVE_MAX_STEPS", Some);
        let dollars = inherited(limits.get("max_cost"), "NERVE_MAX_COST", |dollars: f64| {
            (dollars.is_finite() && dollars >= 0.0).then_some(dollars)
        });
        let time =
            inherited(limits.get("timeout"), "NERVE_TIMEOUT", |seconds| Duration::try_from_secs_f64(seconds).ok());
        let agent = Agent {
            at: root.get("generator").at(),
            system: system.value,
            generator: root.get("generator").text().and_then(|text| Generator::read(&text, folder, problems)),
            reasoning: root.get("reasoning").one_of(&["low", "medium", "high"]),
            tools,
            allowed: Default::default(),
            max_steps: Some(limits.get("max_steps").count(0, u32::MAX).or(steps).unwrap_or(DEFAULT_STEPS))
                .filter(|&steps| steps > 0),
            cost: match dollars {
                Some(dollars) => (dollars > 0.0).then(|| CostLimit { dollars, at: limits.at(), is_default: false }),
                None => CostLimit::or_default(limits.get("max_cost")),
            },
            actor: Some(actor),
        };
        let timeout = Some(limits.get("timeout")).filter(|field| field.json() != 0);
        Some((agent, timeout.and_then(|field| field.duration("seconds", 1.0)).or(time.filter(|time| !time.is_zero()))))
    }

    /// Works out which variables the run itself must supply.
    fn settle_variables(&mut self, actor: &mut Actor, needs: Needs<'_>) {
        for name in &needs.mentioned {
            if let Some(value) = self.inherited.get(name).or(actor.defaults.get(name)).cloned() {
                actor.defaults.insert(name.clone(), value.clone());
                self.inherited.insert(name.clone(), value);
            }
        }
        for (name, at) in needs.required {
            if actor.defaults.contains_key(&name)
                || self.stored.contains(&name)
                || builtins::builtin(&name, Path::new("")).is_some()
            {
                continue;
            } else if builtins::UNSUPPORTED.contains(&name.as_str()) {
                self.problems
                    .warn(&at, format!("the built-in `{name}` is not supported: the run must supply it as a variable"));
            }
            if !self.follows_node {
                actor.needs.insert(name, at);
            }
        }
        self.mentioned = needs.mentioned;
        actor.includes = needs.templates.includes;
    }
}

/// The limit in one of Nerve's environment variables, unless the file sets its own.
fn inherited<N: FromStr, T>(own: Field<'_>, name: &str, accept: impl Fn(N) -> Option<T>) -> Option<T> {
    let text = variable(name).filter(|_| !own.is_set())?;
    let limit = text.trim().parse().ok().and_then(accept);
    if limit.is_none() {
        own.error(format!("{name} is `{text}`, and must be a number that `{}` takes", own.key));
    }
    limit
}

/// The folders for reading and for writing.
fn read_jails(
    jail: Field<'_>,
    tools: &[Tool],
    is_chosen: impl Fn(&str) -> bool,
    needs: &mut Needs<'_>,
) -> [Vec<JailPath>; 2] {
    let namespaces = [("filesystem", Builtin::ReadFile), ("filesystem_w", Builtin::CreateFile)];
    for entry in jail.entries().filter(|entry| namespaces.iter().all(|(name, _)| *name != entry.key)) {
        let suggestion = jail.problems.suggest(entry.key, namespaces.map(|(name, _)| name));
        let message = format!("`{}` cannot be jailed: only `filesystem` and `filesystem_w` can", entry.key);
        jail.problems.add(crate::Severity::Error, &entry.key_at(), message, suggestion);
    }
    let has = |wanted: Builtin| tools.iter().any(|tool| matches!(tool, Tool::Builtin(builtin) if *builtin == wanted));
    if jail.is_set() && has(Builtin::Shell) {
        jail.warn("`jail` confines file tools only, not the commands of `shell`");
    }
    // Without folders of its own, writing keeps to those for reading.
    let borrows = has(Builtin::CreateFile) && jail.get("filesystem_w").items().next().is_none();
    namespaces.map(|(name, tool)| {
        let paths = jail.get(name).items().filter(|_| has(tool) || borrows).filter_map(Field::text);
        let read = |path: Text| {
            let uses = needs.add(&path, |_| false);
            let fixed = path.value.split('{').next().unwrap_or_default().trim_end_matches(|c| c != '/').to_owned();
            let is_chosen = uses.required.iter().chain(&uses.optional).any(|name| is_chosen(name));
            JailPath { within: is_chosen.then_some(fixed), template: path.value }
        };
        paths.map(read).collect()
    })
}
