//! An APEX agent: Markdown with YAML front matter.

use std::path::Path;

use super::config::Config;
use crate::allowed::{Allowed, Rule};
use crate::diagnostic::{Location, Problems, nearest};
use crate::field::{Field, Text};
use crate::model::{Agent, Tool};
use crate::registry::Registry;
use crate::tools::Builtin;
use crate::yaml::{self, Document};

/// Tools of APEX's own runtime. An agent that lists one can still do its stage without it.
const UNSUPPORTED_TOOLS: [&str; 8] =
    ["WebFetch", "WebSearch", "Browser", "Task", "TodoWrite", "NotebookEdit", "NotebookRead", "LS"];

/// The agent and its name.
pub(super) fn read(
    path: &Path,
    home: &Path,
    config: &Config,
    registry: &Registry,
    problems: &Problems,
) -> Option<(Text, Agent)> {
    let text = yaml::read_text(path, problems)?;
    let at = Location::start_of(path);
    let Some((front_matter, prompt)) = split(&text) else {
        problems.error(&at, "an agent file starts with `name` and its other keys between two `---` lines");
        return None;
    };
    let document = Document::parse(path, front_matter.to_owned(), problems)?;
    let root = document.root(problems).with_keys(&["name", "description", "model", "tools", "skills"]);
    let name = root.get("name").required().name();
    let model = root.get("model").name().unwrap_or(Text { value: "sonnet".to_owned(), at: at.clone() });
    let skills: Vec<_> = root.get("skills").names().into_iter().map(|skill| skill.value).collect();
    let sections = [
        prompt.to_owned(),
        root.get("description").string().map(|role| format!("Your role: {role}")).unwrap_or_default(),
        if skills.is_empty() { String::new() } else { format!("Your skills: {}", skills.join(", ")) },
        config.facts.clone(),
    ];
    let sections: Vec<_> =
        sections.iter().map(|section| section.trim()).filter(|section| !section.is_empty()).collect();
    let (tools, allowed) = read_tools(root, config, registry);
    let agent = Agent {
        at: root.get("model").at(),
        system: sections.join("\n\n"),
        generator: config.generator(&model, home, problems),
        reasoning: None,
        tools,
        allowed,
        max_steps: Some(config.max_turns),
        cost: None,
        actor: None,
    };
    Some((name?, agent))
}

/// The front matter keeps its opening line, so that line numbers in it are the file's.
fn split(text: &str) -> Option<(&str, &str)> {
    let mut end = 0;
    let lines = text.split_inclusive('\n').map(|line| {
        end += line.len();
        (line.trim_end(), end - line.len(), end)
    });
    let mut lines = lines.skip_while(|(line, ..)| line.is_empty());
    lines.next().filter(|(line, ..)| *line == "---")?;
    let (_, start, end) = lines.find(|(line, ..)| *line == "---")?;
    Some((&text[..start], &text[end..]))
}

fn read_tools(root: Field<'_>, config: &Config, registry: &Registry) -> (Vec<Tool>, Allowed) {
    let (list, mut tools, mut own) = (root.get("tools"), Vec::<Tool>::new(), Vec::new());
    let mut names = list.names();
    let keys = Vec::from_iter(root.entries().filter(|entry| entry.key.to_lowercase().contains("tool")));
    if keys.is_empty() {
        names.extend(Builtin::APEX.iter().map(|builtin| Text { value: builtin.name().to_owned(), at: list.at() }));
    }
    // To pass over `disallowedTools` would give the agent what its author meant to keep from it.
    for other in keys.iter().filter(|entry| nearest(entry.key, ["tools"]).is_none() && entry.key != "tools") {
        list.problems.error(
            &other.key_at(),
            format!("`{}` is not supported: list what the agent may use under `tools`", other.key),
        );
    }
    let has_whole_shell = names.iter().any(|name| name.value == "Bash");
    for mut entry in names {
        if entry.value.starts_with("Bash(") {
            own.extend(Rule::read(&entry, list.problems));
            entry.value = "Bash".to_owned();
        }
        let Text { value: name, at } = entry;
        if tools.iter().any(|tool| tool.name() == name) {
            continue;
        } else if registry.tools.contains_key(&name) {
            tools.push(Tool::Registered(name));
        } else if let Some(&builtin) = Builtin::APEX.iter().find(|builtin| builtin.name() == name) {
            tools.push(Tool::Builtin(builtin));
        } else if UNSUPPORTED_TOOLS.contains(&name.as_str()) {
            list.problems.warn(&at, format!("the tool `{name}` is not supported, so the agent works without it"));
        } else {
            let known =
                Builtin::APEX.iter().map(|builtin| builtin.name()).chain(registry.tools.keys().map(String::as_str));
            list.problems.unknown(&at, "tool", &name, known);
        }
    }
    if !tools.is_empty() {
        tools.push(Tool::Builtin(Builtin::FailStage));
    }
    let only = if has_whole_shell { Vec::new() } else { own.clone() };
    (tools, Allowed { rules: [own, config.allowed.clone()].concat(), only })
}
