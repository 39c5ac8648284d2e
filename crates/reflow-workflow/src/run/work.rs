//! A file's agent as reflow-llm's agent.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use reflow_core::{Context, Error, Fingerprint, Name, Node, NodeExt, Result, Retry, Settled};
use reflow_llm::{AgentTool, ErrorClass, Extract, Model, ModelError, Prompt, Shell, StepLimit, mask_secrets};

use super::calls::ends_actor;
use super::outputs::{SUBMIT, Wanted};
use super::report::lock;
use super::servers::connection;
use super::{Options, Session, StageInput, StageOutput};
use crate::model::{Agent, Server, Tool};
use crate::tools::as_text;

/// Enough to wait out a rate limit for most of an hour.
const PATIENT_ATTEMPTS: u32 = 64;
const ATTEMPTS: u32 = 3;

/// The step that asks for a stage's declared outputs.
const OUTPUTS: &str = "outputs";

/// Gives the model for a conversation that follows this many replies of one attempt.
pub(super) type Models = Arc<dyn Fn(usize) -> Model + Send + Sync>;

/// What stays the same from one attempt at a stage to the next.
pub(super) struct Work {
    pub name: String,
    pub agent: Arc<Agent>,
    pub wanted: Wanted,
    pub registered: Vec<AgentTool>,
    /// With the environment's values filled in.
    pub servers: Vec<Server>,
    pub model: Models,
    pub options: Arc<Options>,
    pub directory: PathBuf,
    pub shell: Arc<Shell>,
}

pub(super) struct Attempt(pub Arc<Work>);

impl Node<StageInput, StageOutput> for Attempt {
    async fn act(&self, input: StageInput, cx: &mut Context) -> Result<StageOutput> {
        Box::pin(Session::open(self.0.clone(), input, cx)?.converse(cx)).await
    }

    fn name(&self) -> Name {
        (&self.0.name).into()
    }
}

impl Session {
    /// The agent acts within this attempt's step, and has none of its own.
    async fn converse(self: &Arc<Self>, cx: &mut Context) -> Result<StageOutput> {
        let Work { wanted, agent, model, .. } = &*self.work;
        let mut summary = String::new();
        if wanted.0.is_empty() || !agent.tools.is_empty() {
            // A dead end is turned down, so that a job forgets the turns that led there and can start over.
            let judged =
                self.agent(model(0)).catch().with_settle(|ending, _| match (ending?, lock(&self.failure).take()) {
                    (Err(error), _) if error.downcast_ref::<StepLimit>().is_some() => Err(error),
                    (Ok(_), Some(reason)) => {
                        Err(Error::permanent(mask_secrets(format!("the agent gave up: {reason}"))))
                    }
                    (ending, _) => Ok(Settled::Done(ending)),
                });
            summary = judged.perform(Task(self.clone()), cx).await??;
        }
        if wanted.0.is_empty() {
            return Ok(StageOutput { summary, ..lock(&self.output).clone() });
        }
        if let Ok(outputs) = wanted.take(&serde_json::from_str(&summary).unwrap_or_default()) {
            return Ok(StageOutput { outputs, ..lock(&self.output).clone() });
        }
        let mut task = briefing(&self.input);
        if !agent.tools.is_empty() {
            let _ = write!(
                task,
                "\n\n# Your report of the finished work\n{summary}\n\nNow give its outputs: {}.",
                wanted.names()
            );
        }
        let (check, model) = (wanted.clone(), model(self.steps.load(Ordering::Relaxed)));
        let extract = Extract::with_schema(OUTPUTS, model, wanted.schema()).lenient().system(System(self.clone()));
        let given = cx.run(&extract.validate(move |given| check.take(given).map(drop)), task).await?;
        Ok(StageOutput { summary, outputs: wanted.take(&given)?, ..lock(&self.output).clone() })
    }

    fn agent(self: &Arc<Self>, model: Model) -> reflow_llm::Agent {
        let Work { name, agent: spec, wanted, registered, .. } = &*self.work;
        let agent = reflow_llm::Agent::new(name, model)
            .system(System(self.clone()))
            .max_steps(spec.max_steps.unwrap_or(u32::MAX));
        let own = (0..spec.tools.len()).filter_map(|position| self.tool(position));
        let submit = (!wanted.0.is_empty()).then(|| {
            AgentTool::with_schema("End the stage by handing in its outputs.", wanted.schema(), wanted.clone())
                .ends_agent()
        });
        let agent = own.chain(registered.iter().cloned()).chain(submit).fold(agent, reflow_llm::Agent::tool);
        let agent = self.work.servers.iter().filter_map(connection).fold(agent, reflow_llm::Agent::mcp);
        let agent = if spec.actor.is_some() { agent.retry(self.patience()) } else { agent };
        // An actor with no tool to finish by would never end, so its first plain answer ends it.
        match spec.tools.iter().filter(|tool| ends_actor(tool)).map(Tool::name).collect::<Vec<_>>().join(" or ") {
            names if names.is_empty() || spec.actor.is_none() => agent,
            names => agent.remind(format!("Go on by calling a tool. When the task is over, call {names}.")),
        }
    }

    /// An actor has no second attempt, so it waits out a rate limit as it does in Nerve.
    fn patience(self: &Arc<Self>) -> Retry {
        let session = self.clone();
        let policy = Retry::attempts(PATIENT_ATTEMPTS).backoff(Duration::from_secs(1), Duration::from_secs(60));
        policy.permanent_if(move |error| {
            let is_limited =
                error.downcast_ref::<ModelError>().is_some_and(|error| error.class() == ErrorClass::RateLimited);
            !is_limited && session.faults.fetch_add(1, Ordering::Relaxed) + 1 >= ATTEMPTS
        })
    }
}

struct System(Arc<Session>);

impl Prompt for System {
    async fn render(&self, cx: &mut Context) -> Result<String> {
        let (session, agent) = (&self.0, &self.0.work.agent);
        if agent.actor.is_none() {
            return Ok(agent.system.clone());
        }
        let mut text = session.render_prompt(&agent.system, cx).await?;
        // Added after rendering: a thought is model output, and never a template.
        for (position, thought) in lock(&session.output).thoughts.iter().enumerate() {
            let _ = write!(text, "{}\n- {thought}", if position == 0 { "\n\nNotes so far:" } else { "" });
        }
        Ok(text)
    }
}

struct Task(Arc<Session>);

impl Prompt for Task {
    /// Its text may hold the time, or what a command prints.
    fn key(&self) -> Option<String> {
        Fingerprint::of(&self.0.input).ok().map(|input| input.to_string())
    }

    async fn render(&self, cx: &mut Context) -> Result<String> {
        let Session { work, input, steps, faults, .. } = &*self.0;
        faults.store(0, Ordering::Relaxed);
        steps.fetch_add(1, Ordering::Relaxed);
        match (&work.agent.actor, &input.task) {
            (Some(actor), Some(task)) if !actor.task_has_placeholder => Ok(task.clone()),
            (Some(actor), _) => self.0.render_prompt(&actor.task, cx).await,
            (None, _) if work.wanted.0.is_empty() => {
                Ok(briefing(input) + "\n\nWhen the stage is done, reply with what you did and found.")
            }
            (None, _) => Ok(format!(
                "{}\n\nWhen the stage is done, call {SUBMIT} with: {}.",
                briefing(input),
                work.wanted.names()
            )),
        }
    }
}

/// What an APEX agent is told of the run.
fn briefing(input: &StageInput) -> String {
    let mut sections = Vec::from_iter(input.task.iter().map(|task| format!("# The overall task\n{task}")));
    sections.extend(input.variables.iter().map(|(name, value)| format!("# Variable: {name}\n{}", as_text(value))));
    for (stage, result) in &input.results {
        sections.push(format!("# Result of the stage {stage}\n{}", result.summary).trim_end().to_owned());
        sections.extend(result.outputs.iter().map(|(name, value)| format!("## {name}\n{}", as_text(value))));
    }
    sections.push(format!("# Your stage: {}\n{}", input.stage, input.description).trim_end().to_owned());
    sections.join("\n\n")
}
