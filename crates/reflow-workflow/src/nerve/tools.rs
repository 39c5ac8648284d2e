//! A Nerve agent's `using`, `tools` and `mcp`.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use crate::field::{Field, Text};
use crate::model::{Declared, Server, Tool, Transport};
use crate::registry::Registry;
use crate::shell;
use crate::tools::Builtin;

pub(super) const NO_PYTHON: &str =
    "Python tools are not supported: use a shell `tool`, an MCP server, or a tool registered from Rust";

/// The agent's tools, and each shell template with the names of its arguments.
pub(super) fn read(root: Field<'_>, registry: &Registry) -> (Vec<Tool>, Vec<(Text, Vec<String>)>) {
    let (mut tools, mut commands, problems) = (Vec::new(), Vec::new(), root.problems);
    for Text { value: name, at } in root.get("using").names() {
        match (name.as_str(), Builtin::NAMESPACES.iter().find(|(namespace, _)| *namespace == name)) {
            _ if registry.tools.contains_key(&name) => tools.push(Tool::Registered(name)),
            (_, Some((_, members))) => tools.extend(members.iter().copied().map(Tool::Builtin)),
            ("computer", _) => problems.error(&at, "the `computer` namespace is not supported: it needs a desktop"),
            ("anytool", _) => problems.error(&at, format!("`anytool` runs Python. {NO_PYTHON}")),
            _ => {
                let namespaces = Builtin::NAMESPACES.iter().map(|(name, _)| *name);
                problems.unknown(
                    &at,
                    "namespace or tool",
                    &name,
                    namespaces.chain(registry.tools.keys().map(String::as_str)),
                );
            }
        }
    }
    let mut names = HashSet::new();
    tools.retain(|tool| names.insert(tool.name().to_owned()));
    for field in root.get("tools").items() {
        let Some((declared, command)) = read_declared(field) else {
            continue;
        };
        if !names.insert(declared.name.clone()) {
            field.get("name").error(format!("the agent already has a tool named `{}`", declared.name));
        }
        commands.extend(
            command.map(|command| (command, declared.arguments.iter().map(|(name, _)| name.clone()).collect())),
        );
        tools.push(Tool::Declared(declared));
    }
    (tools, commands)
}

fn read_declared(field: Field<'_>) -> Option<(Declared, Option<Text>)> {
    let field =
        field.with_keys(&["name", "description", "arguments", "tool", "complete_task", "print", "mime", "path"]);
    if field.get("path").is_set() {
        field.get("path").error(NO_PYTHON);
        return None;
    }
    if field.get("mime").is_set() {
        field.get("mime").error("tools that return images are not supported");
    }
    let command = field.get("tool").text();
    if let Some(command) = &command
        && let Err(message) = shell::check(&command.value, false)
    {
        match shell::check(&command.value, true) {
            Ok(()) => field.problems.warn(&command.at, message),
            Err(message) => field.problems.error(&command.at, message),
        }
    }
    let name = field.get("name").required().name()?;
    if name.value.len() > 64 || !name.value.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        field.problems.error(&name.at, "providers take only tool names of up to 64 letters, digits, `_` and `-`");
    }
    let declared = Declared {
        name: name.value,
        description: field.get("description").string().unwrap_or_default(),
        arguments: field.get("arguments").items().filter_map(read_argument).collect(),
        command: command.as_ref().map(|command| command.value.clone()),
        completes: field.get("complete_task").flag().unwrap_or(false),
        prints: field.get("print").flag().unwrap_or(false),
    };
    Some((declared, command))
}

fn read_argument(field: Field<'_>) -> Option<(String, String)> {
    if !field.is_map() {
        return Some((field.name()?.value, String::new()));
    }
    let field = field.with_keys(&["name", "description", "example"]);
    let example = Some(field.get("example").json()).filter(|example| !example.is_null());
    let example = example.map(|example| format!("For example: {}", crate::tools::as_text(&example)));
    let parts: Vec<_> = [field.get("description").string(), example].into_iter().flatten().collect();
    Some((field.get("name").required().name()?.value, parts.join("\n").trim().to_owned()))
}

pub(super) fn read_server(entry: Field<'_>, folder: &Path) -> Option<Server> {
    let field =
        entry.with_keys(&["command", "args", "env", "session_timeout", "url", "headers", "timeout", "read_timeout"]);
    let pairs = |key| -> BTreeMap<_, _> {
        field.get(key).entries().map(|pair| (pair.key.to_owned(), pair.string().unwrap_or_default())).collect()
    };
    for value in ["headers", "env"].into_iter().flat_map(|key| field.get(key).entries()).chain([field.get("url")]) {
        if value.string().is_some_and(|text| crate::model::placeholders::fill(&text, |_| String::new()).contains("{{"))
        {
            value.error("only the name of an environment variable can stand between `{{` and `}}` here");
        }
    }
    let transport = match field.get("url").string() {
        None => Transport::Command {
            program: field.get("command").string().unwrap_or_else(|| "python".to_owned()),
            arguments: field.get("args").strings(),
            folder: folder.canonicalize().unwrap_or_else(|_| folder.to_owned()),
            environment: pairs("env"),
        },
        Some(url) => {
            let Some(address) = url.strip_prefix("stream://") else {
                field
                    .get("url")
                    .error("MCP over SSE is not supported: for streamable HTTP, start the address with `stream://`");
                return None;
            };
            let url = if address.contains("://") { address.to_owned() } else { format!("http://{address}") };
            Transport::Http { url, headers: pairs("headers") }
        }
    };
    let timeouts = ["session_timeout", "timeout", "read_timeout"].map(|key| field.get(key).duration("seconds", 1.0));
    Some(Server {
        name: entry.key.to_owned(),
        at: entry.key_at(),
        timeout: timeouts.into_iter().flatten().max(),
        transport,
    })
}
