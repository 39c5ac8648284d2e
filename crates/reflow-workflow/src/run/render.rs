//! Renders a Nerve agent's templates from the variables as they stand.

use std::fmt;
use std::sync::{Arc, Mutex};

use minijinja::value::{Kwargs, Object, Rest, Serde, ValueOrKwargs, from_args};
use minijinja::{Environment, ErrorKind, Value as Jinja};
use reflow_core::{Context, Error, Result};
use reflow_llm::Files;
use serde_json::{Map, Value};

use super::Session;
use super::report::lock;
use crate::model::JailPath;
use crate::nerve::builtins::builtin;
use crate::shell::{self, Script};
use crate::template::{environment_for, explain};

const MAX_CALLS: usize = 100;

/// The tool calls of one prompt. Jinja cannot wait, so the first call without a result stops the
/// rendering, which starts again once the tool has run.
#[derive(Default)]
struct Calls {
    results: Vec<String>,
    served: usize,
    wanted: Option<(usize, Value)>,
}

/// Looks a name up as Nerve does.
struct Scope {
    session: Arc<Session>,
    arguments: Map<String, Value>,
    calls: Option<Arc<Mutex<Calls>>>,
}

impl Object for Scope {
    fn get_value(self: &Arc<Self>, key: &Jinja) -> Option<Jinja> {
        let (name, session) = (key.as_str()?, &self.session);
        let convert = |value: &Value| Jinja::from(Serde(value));
        let default = || session.work.agent.actor.as_ref()?.defaults.get(name).map(convert);
        (self.arguments.get(name).map(convert))
            .or_else(|| lock(&session.output).outputs.get(name).map(convert))
            .or_else(|| session.input.task.as_deref().filter(|_| name == "task").map(Jinja::from))
            .or_else(|| session.input.variables.get(name).map(convert))
            .or_else(|| builtin(name, &session.work.directory).map(Jinja::from))
            .or_else(|| std::env::var(name).ok().map(Jinja::from))
            .or_else(default)
            .or_else(|| self.tool(name))
    }
}

impl Scope {
    fn tool(&self, name: &str) -> Option<Jinja> {
        let agent = &self.session.work.agent;
        let calls =
            self.calls.clone().filter(|_| agent.actor.as_ref().is_some_and(|actor| actor.called.contains(name)))?;
        let position = agent.tools.iter().position(|tool| tool.name() == name)?;
        let schema = agent.tools[position].schema();
        Some(Jinja::from_function(move |given: Rest<ValueOrKwargs>| -> Result<String, minijinja::Error> {
            let mut calls = lock(&calls);
            calls.served += 1;
            if let Some(result) = calls.results.get(calls.served - 1) {
                return Ok(result.clone());
            }
            let given: Vec<Jinja> = given.0.into_iter().map(Into::into).collect();
            let (positional, named): (&[Jinja], Kwargs) = from_args(&given)?;
            let parameters = schema["properties"].as_object().into_iter().flat_map(Map::keys);
            let values = parameters.enumerate().filter_map(|(position, name)| {
                let value = positional.get(position).cloned().or_else(|| named.get(name).ok())?;
                Some((name, serde_json::to_value(value).ok()?))
            });
            calls.wanted = Some((position, values.collect()));
            Err(ErrorKind::InvalidOperation.into())
        }))
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("variables")
    }
}

impl Session {
    fn environment(&self, template: &str) -> Environment<'static> {
        let agent = self.work.agent.clone();
        let includes = agent.actor.iter().flat_map(|actor| actor.includes.values().map(String::as_str));
        let mut environment = environment_for(includes.chain([template]));
        environment
            .set_loader(move |name| Ok(agent.actor.as_ref().and_then(|actor| actor.includes.get(name).cloned())));
        environment
    }

    fn scope(self: &Arc<Self>, arguments: Map<String, Value>, calls: Option<Arc<Mutex<Calls>>>) -> Jinja {
        Jinja::from_object(Scope { session: self.clone(), arguments, calls })
    }

    pub(super) async fn render_prompt(self: &Arc<Self>, template: &str, cx: &mut Context) -> Result<String> {
        let calls = Arc::<Mutex<Calls>>::default();
        for _ in 0..=MAX_CALLS {
            let rendered = self.environment(template).render_str(template, self.scope(Map::new(), Some(calls.clone())));
            let Some((position, arguments)) = lock(&calls).wanted.take() else {
                return rendered.map_err(|error| failure(&error));
            };
            let tool = &self.work.agent.tools[position];
            self.announce(tool, &arguments);
            let result = match cx.invoke(tool.name().to_owned(), self.call(tool, &arguments)).await {
                Err(error) if error.is_interruption() => return Err(error),
                result => reflow_llm::mask_secrets(result.unwrap_or_else(|error| error.to_string())),
            };
            let mut calls = lock(&calls);
            calls.results.push(result);
            calls.served = 0;
        }
        Err(Error::permanent(format!("a prompt calls tools more than {MAX_CALLS} times")))
    }

    pub(super) fn render_path(self: &Arc<Self>, JailPath { template, within }: &JailPath) -> Result<String> {
        let path = self
            .environment(template)
            .render_str(template, self.scope(Map::new(), None))
            .map_err(|error| failure(&error))?;
        // `{{ folder }}/` with nothing in the variable would open the whole disk.
        if path.trim().is_empty() || path != *template && path.trim_matches('/').is_empty() {
            return Err(Error::permanent(format!("the jail path `{template}` came out empty")));
        }
        if let Some(folder) = within {
            Files::open(&self.work.directory)
                .and_then(|files| files.readable_in([folder])?.resolve(&path))
                .map_err(|error| Error::permanent(format!("a model chose the jail path `{path}`, but {error}")))?;
        }
        Ok(path)
    }

    pub(super) fn render_command(self: &Arc<Self>, template: &str, arguments: Map<String, Value>) -> Result<Script> {
        let mut environment = self.environment(template);
        shell::prepare(&mut environment);
        let rendered = environment
            .template_from_str(template)
            .and_then(|template| template.render_with_spans(self.scope(arguments, None)));
        let (text, spans) = rendered.map_err(|error| failure(&error))?;
        shell::render(&text, &spans, self.work.options.allow_shell)
            .map_err(|reason| format!("the command did not run: {reason}").into())
    }
}

fn failure(error: &minijinja::Error) -> Error {
    let place = error.template_source().zip(error.range()).and_then(|(source, range)| source.get(range));
    Error::permanent(format!(
        "cannot render {}: {}",
        place.map_or("a template".to_owned(), |text| format!("`{text}`")),
        explain(error)
    ))
}
