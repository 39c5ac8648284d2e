//! An `mcp` entry that runs `nerve serve AGENT --mcp`: the way that Nerve's agents call each other.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Reader;
use crate::field::{Field, Text};
use crate::generator::Generator;
use crate::locate::{Kind, kind, locate, main_file};
use crate::model::{Offer, Server, Transport};
use crate::yaml::Document;

const MAX_DEPTH: usize = 8;
const MAX_SERVED: usize = 100;

/// The agents that are being read for their callers. All are read at load, so calls cannot go on without end.
#[derive(Default)]
pub(super) struct Callers {
    files: RefCell<Vec<PathBuf>>,
    count: Cell<usize>,
}

impl Callers {
    /// Whether the agent at hand gets its variables from another's model.
    pub fn are_there(&self) -> bool {
        !self.files.borrow().is_empty()
    }
}

impl Reader<'_> {
    /// Puts the agent itself in place of a server that would serve it.
    pub(super) fn serve(&self, server: Server, entry: Field<'_>) -> Option<Server> {
        let Transport::Command { program, arguments, folder, environment } = &server.transport else {
            return Some(server);
        };
        if !Path::new(program).ends_with("nerve") || arguments.first().is_none_or(|first| first != "serve") {
            return Some(server);
        }
        let refuse = |message: String| {
            entry.get("args").error(message);
            None
        };
        let (mut name, mut generator, mut offer, mut words) = (None, None, Offer::Agent, arguments[1..].iter());
        while let Some(word) = words.next() {
            let (option, attached) =
                word.split_once('=').map_or((&**word, None), |(option, value)| (option, Some(value)));
            match option {
                "--mcp" | "--quiet" | "-q" => {}
                "--tools" | "-t" => offer = offer.max(Offer::Both),
                "--tools-only" => offer = Offer::Tools,
                "--generator" | "-g" => {
                    let value = attached.or_else(|| words.next().map(String::as_str)).unwrap_or_default().to_owned();
                    generator = Generator::read(&Text { value, at: server.at.clone() }, folder, self.problems);
                }
                _ if name.is_none() && !word.starts_with('-') => name = Some(word),
                _ => {
                    return refuse(format!(
                        "`{option}` is not supported: write `serve AGENT --mcp`, with any `--generator`, `--tools` or `--tools-only`"
                    ));
                }
            }
        }
        let mut variables = BTreeMap::new();
        for (key, value) in environment.iter().filter(|(_, value)| !value.is_empty()) {
            if reflow_llm::is_secret_variable(key) || key.starts_with("NERVE_") || value.contains("{{") {
                return refuse(format!("a served agent shares this process's environment: set {key} there"));
            }
            variables.insert(key.clone(), value.clone());
        }
        let Some(name) = name else { return refuse("`serve` needs the name of an agent".to_owned()) };
        let find = |path: &Path| main_file(&locate(path, &Default::default())?)?.canonicalize().ok();
        let Some(file) = find(&folder.join(name)).or_else(|| find(Path::new(name))) else {
            return refuse(format!("there is no agent `{name}` beside this file, here, or in ~/.nerve/agents"));
        };
        let Callers { files, count } = &*self.callers;
        if files.borrow().contains(&file) {
            return refuse(format!("agents would call each other without end: `{name}` leads back to itself"));
        }
        if files.borrow().len() == MAX_DEPTH || count.replace(count.get() + 1) >= MAX_SERVED {
            return refuse(format!(
                "agents serve each other more than {MAX_DEPTH} deep, or more than {MAX_SERVED} times"
            ));
        }
        let document = Document::read(&file, self.problems)?;
        let read = match kind(&document) {
            Kind::NerveAgent => {
                if ["agent", "task"].iter().all(|key| !document.root(self.problems).get(key).is_set()) {
                    offer = Offer::Tools;
                }
                Reader::lone_agent
            }
            Kind::NerveWorkflow if offer != Offer::Agent => {
                return refuse(format!("`{name}` is a workflow, and only an agent has tools to serve"));
            }
            Kind::NerveWorkflow => Reader::workflow,
            _ => return refuse(format!("`{name}` is not a Nerve agent or workflow")),
        };
        files.borrow_mut().push(file);
        let definition =
            read(Reader { callers: self.callers.clone(), ..Reader::new(self.registry, self.problems) }, &document);
        files.borrow_mut().pop();
        Some(Server {
            transport: Transport::Agent { definition: Arc::new(definition), generator, variables, offer },
            ..server
        })
    }
}
