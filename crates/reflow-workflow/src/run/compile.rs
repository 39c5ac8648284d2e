//! Turns each stage of a definition into a node.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use reflow_core::{NodeExt, Retry, RunOptions, Settled, with_retry};
use reflow_llm::{Model, Scripted, Shell};

use super::clock::WorkingTime;
use super::limits::{needs_price, of_agent};
use super::outputs::{Expected, Wanted};
use super::servers::Served;
use super::stage::Step;
use super::work::{Attempt, Models, Work};
use super::{Options, StageInput, StageNode, StageOutput, Workflow};
use crate::diagnostic::{Diagnostic, Problems, Severity};
use crate::generator::{Generator, Replay, Source, connect, variable};
use crate::model::{Agent, Definition, Format, Offer, Server, Stage, Tool, Transport};
use crate::registry::Registry;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(3600);

pub(super) struct Compiler<'a> {
    registry: &'a Registry,
    definition: &'a Definition,
    options: Arc<Options>,
    problems: &'a Problems,
    directory: PathBuf,
    shell: Arc<Shell>,
    positions: HashMap<&'a str, usize>,
    /// What conditions expect of each stage's outputs.
    expected: HashMap<(&'a str, &'a str), Expected>,
    /// Agents with the same generator share its connections, and its problem is reported once.
    models: BTreeMap<Connection, Option<Model>>,
}

/// A spec, its secrets, and the level of reasoning.
type Connection = (String, Vec<(String, String)>, Option<String>);

impl<'a> Compiler<'a> {
    pub fn new(registry: &'a Registry, definition: &'a Definition, options: Options, problems: &'a Problems) -> Self {
        let from_environment =
            || Duration::try_from_secs_f64(variable("NERVE_SHELL_TIMEOUT")?.trim().parse().ok()?).ok();
        let directory = options.directory.clone().unwrap_or_else(|| definition.directory.clone());
        let timeout = options
            .command_timeout
            .or_else(from_environment)
            .or(definition.limits.command_timeout)
            .unwrap_or(COMMAND_TIMEOUT);
        let shell = Shell::new(&directory).timeout(timeout);
        let mut expected = HashMap::<_, Expected>::new();
        for condition in definition.stages.iter().flat_map(|stage| &stage.condition) {
            for reference in &condition.references {
                let output = (reference.stage.as_str(), reference.output.as_str());
                expected.entry(output).or_default().add(reference, condition.source.trim());
            }
        }
        let (options, shell, positions) = (Arc::new(options), Arc::new(shell), definition.positions());
        Self { registry, definition, options, problems, directory, shell, positions, expected, models: BTreeMap::new() }
    }

    pub fn stage(&mut self, position: usize) -> Option<Step> {
        let stage = &self.definition.stages[position];
        let expected =
            |output: &String| self.expected.get(&(stage.name.as_str(), output.as_str())).cloned().unwrap_or_default();
        let wanted = Wanted(stage.outputs.iter().map(|output| (output.clone(), expected(output))).collect());
        let mut work = match (self.definition.agents.get(&stage.agent), self.registry.agents.get(&stage.agent)) {
            (Some(agent), _) => {
                let work = Arc::new(self.work(
                    stage,
                    agent,
                    if self.definition.version.is_first() { wanted.without_literals() } else { wanted },
                )?);
                let limit = agent.cost.clone().filter(|_| self.options.max_cost.is_none());
                let is_strict = self.options.model.is_some()
                    && !self.definition.version.is_first()
                    && needs_price(self.definition, agent, &self.options);
                Attempt(work)
                    .with_options(move |_| RunOptions::new().extension(of_agent(limit.as_ref(), is_strict)))
                    .boxed()
            }
            (None, Some(node)) if stage.outputs.is_empty() => node.clone(),
            (None, Some(node)) => checked(node.clone(), wanted.without_literals()),
            (None, None) => return self.unregistered("agent", &stage.agent),
        };
        if let Some(timeout) = stage.timeout {
            let can_ask = self.options.user.is_some() && self.definition.agents.contains_key(&stage.agent);
            work = if can_ask { work.wrap(WorkingTime(timeout)).boxed() } else { work.timeout(timeout).boxed() };
        }
        if stage.retries > 0 {
            let first = self.definition.limits.retry_delay.unwrap_or(RETRY_DELAY);
            let mut policy = Retry::attempts(stage.retries.saturating_add(1)).backoff(first, LONGEST_RETRY_DELAY);
            if let Some(factor) = self.definition.limits.retry_factor {
                policy = policy.factor(factor);
            }
            work = with_retry(work, policy).boxed();
        }
        if let Some(wrap) = &self.options.wrap {
            work = wrap(&stage.name, work);
        }
        let references = stage.condition.iter().flat_map(|condition| &condition.references);
        let sources = references.map(|reference| self.positions.get(reference.stage.as_str()).copied()).collect();
        Some(Step { position, stage: stage.clone(), sources, gate: self.options.gate.clone(), work })
    }

    fn unregistered<T>(&self, what: &str, name: &str) -> Option<T> {
        self.problems
            .error(&self.definition.at, format!("the workflow needs the {what} `{name}`, which is not registered"));
        None
    }

    fn work(&mut self, stage: &Stage, agent: &Arc<Agent>, wanted: Wanted) -> Option<Work> {
        let work = self.without_model(stage, agent)?;
        let model: Models = match self.options.model.clone() {
            Some(model) => Arc::new(move |_| model.clone()),
            None => {
                let generator = Generator::of(agent.generator.as_ref(), self.options.generator.as_ref());
                self.connect(&generator.map_err(|error| self.problems.error(&agent.at, error)).ok()?, stage, agent)?
            }
        };
        Some(Work { wanted, model, ..work })
    }

    /// All that an agent's tools need.
    fn without_model(&self, stage: &Stage, agent: &Arc<Agent>) -> Option<Work> {
        let registered = agent.tools.iter().filter(|tool| matches!(tool, Tool::Registered(_))).map(Tool::name);
        let registered =
            registered.map(|name| self.registry.tools.get(name).cloned().or_else(|| self.unregistered("tool", name)));
        let mut work = Work {
            name: stage.agent.clone(),
            agent: agent.clone(),
            wanted: Wanted(Default::default()),
            registered: registered.collect::<Option<_>>()?,
            servers: Vec::new(),
            model: Arc::new(|_| Scripted::default().into()),
            options: self.options.clone(),
            directory: self.directory.clone(),
            shell: self.shell.clone(),
        };
        for server in agent.actor.iter().flat_map(|actor| &actor.servers) {
            self.serve(server.clone(), &mut work);
        }
        Some(work)
    }

    /// Gives `work` the server, with its placeholders filled in. An agent becomes tools.
    fn serve(&self, mut server: Server, work: &mut Work) {
        if !self.definition.version.is_first() {
            server.transport = server.transport.filled(|name| {
                self.problems.error(
                    &server.at,
                    format!("the MCP server `{}` needs the environment variable {name}", server.name),
                );
            });
        }
        let Transport::Agent { definition, generator, variables, offer } = &server.transport else {
            return work.servers.push(server);
        };
        // The caller's own budget holds what the host has said of earlier attempts.
        let mut options = Options { wrap: None, spent_before: Default::default(), ..(*self.options).clone() };
        options.generator = options.generator.or_else(|| generator.clone());
        options.is_limited |=
            self.definition.agents.values().any(|agent| needs_price(self.definition, agent, &self.options));
        let options = options.directory(&self.directory);
        if *offer == Offer::Tools {
            definition.check_options(&options, self.problems);
        } else {
            match Workflow::compile(self.registry, definition, options.clone()) {
                Ok(workflow) => work.registered.push(Served { workflow, variables: variables.clone() }.tool()),
                Err(invalid) => {
                    let add = |found: Diagnostic| {
                        self.problems.add(found.severity, &found.location, found.message, found.suggestion)
                    };
                    return invalid.diagnostics.into_iter().for_each(add);
                }
            }
        }
        if *offer != Offer::Agent
            && let Some((stage, agent)) = definition.stages.first().zip(definition.agents.values().next())
            && let Some(owner) =
                Compiler::new(self.registry, definition, options, self.problems).without_model(stage, agent)
        {
            let variables = variables.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
            work.servers.extend(owner.servers.clone());
            work.registered.extend(Arc::new(owner).lend(&StageInput {
                stage: stage.name.clone(),
                variables,
                ..Default::default()
            }));
        }
    }

    fn connect(&mut self, generator: &Generator, stage: &Stage, agent: &Agent) -> Option<Models> {
        let written = match &generator.source {
            Source::Spec(written) => &generator.priced(written),
            Source::Replay(replies) => {
                let Some(replies) = replies.get(&stage.name).cloned() else {
                    self.problems.error(&agent.at, format!("the replay file has no replies for `{}`", stage.name));
                    return None;
                };
                let replies = Arc::<[_]>::from(replies);
                return Some(Arc::new(move |first| Replay { replies: replies.clone(), first }.into()));
            }
        };
        let api_base = variable("GENERATOR_API_BASE").filter(|_| self.definition.format == Format::Nerve);
        let model = self
            .models
            .entry((written.clone(), generator.secrets.clone(), agent.reasoning.clone()))
            .or_insert_with(|| {
                let connected = connect(written, &generator.secrets, agent.reasoning.as_deref(), api_base.as_deref());
                connected.map_err(|error| self.problems.error(&agent.at, error.to_string())).ok()
            });
        let model = model.clone()?;
        if model.lacks_price() && needs_price(self.definition, agent, &self.options) {
            let severity = if self.definition.version.is_first() { Severity::Warning } else { Severity::Error };
            let message = format!(
                "the cost limit cannot hold, since `{}` has no known price: \
                 add `input_cost_per_token` and `output_cost_per_token` to its generator, as 0 if it is free",
                generator.name()
            );
            self.problems.add(severity, &agent.at, message, None);
        }
        Some(Arc::new(move |_| model.clone()))
    }
}

/// Holds a registered node to its stage's declared outputs.
fn checked(node: StageNode, wanted: Wanted) -> StageNode {
    let check = move |output: reflow_core::Result<StageOutput>, _: &mut reflow_core::Context| {
        let mut output = output?;
        let declared = wanted.take(&output.outputs.clone().into())?;
        output.outputs.extend(declared);
        Ok(Settled::Done(output))
    };
    node.with_settle(check).boxed()
}
