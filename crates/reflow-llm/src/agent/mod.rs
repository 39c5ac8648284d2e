//! A model that calls tools until it has an answer.

#[cfg(feature = "mcp")]
mod mcp;
mod tool;
mod toolbox;

use std::fmt;

use reflow_core::{Context, Error, Hint, Name, Node, Result, Retry};

#[cfg(feature = "mcp")]
pub use mcp::McpServer;
#[cfg(feature = "mcp-server")]
pub use mcp::McpService;
pub use tool::AgentTool;
use toolbox::{Outcome, Toolbox};

use crate::{ErrorClass, Message, Model, ModelError, Prompt, Request, prompt::Asker};

/// Models do end a turn with nothing, above all after a tool's result. The same request would get
/// the same reply.
const GO_ON: &str = "Your reply was empty. Go on, or give your answer.";

/// A node that gives a task to a model, runs the tools that it asks for, and returns its answer.
///
/// A step is one model call and that reply's tool calls. These run concurrently, 32 at most, and
/// their results go back in the model's order. A tool's error goes back as text; only an
/// interruption stops the agent. Dropping the agent drops the calls under way.
#[must_use]
pub struct Agent {
    asker: Asker,
    tools: Vec<AgentTool>,
    #[cfg(feature = "mcp")]
    servers: Vec<McpServer>,
    max_steps: u32,
    reminder: Option<String>,
}

/// The permanent error of an [`Agent`] that used all its steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the agent reached its limit of {steps} steps without finishing")]
#[non_exhaustive]
pub struct StepLimit {
    /// The limit.
    pub steps: u32,
}

impl Agent {
    /// An agent with this name that asks `model`.
    pub fn new(name: impl Into<Name>, model: impl Into<Model>) -> Self {
        Self {
            asker: Asker::new(name.into(), model.into()),
            tools: Vec::new(),
            #[cfg(feature = "mcp")]
            servers: Vec::new(),
            max_steps: 20,
            reminder: None,
        }
    }

    /// Sets the system prompt. Like the task, it is rendered before every step.
    pub fn system(mut self, prompt: impl Prompt + 'static) -> Self {
        self.asker.system = Box::new(prompt);
        self
    }

    /// Offers a tool.
    pub fn tool(mut self, tool: AgentTool) -> Self {
        self.tools.push(tool);
        self
    }

    /// Offers several tools.
    pub fn tools(self, tools: impl IntoIterator<Item = AgentTool>) -> Self {
        tools.into_iter().fold(self, Self::tool)
    }

    /// Offers all the tools of an MCP server.
    #[cfg(feature = "mcp")]
    pub fn mcp(mut self, server: McpServer) -> Self {
        self.servers.push(server);
        self
    }

    /// Fails with [`StepLimit`] after this many steps. The default is 20.
    pub fn max_steps(mut self, steps: u32) -> Self {
        self.max_steps = steps;
        self
    }

    /// Answers a reply that calls no tool with this text, so that only a tool that
    /// [ends the agent](AgentTool::ends_agent) can end it.
    pub fn remind(mut self, reminder: impl Into<String>) -> Self {
        self.reminder = Some(reminder.into());
        self
    }

    /// Chooses the upstream hints that the model sees. By default it sees all.
    pub fn hints(mut self, shows: impl Fn(&Hint) -> bool + Send + Sync + 'static) -> Self {
        self.asker.shows = Box::new(shows);
        self
    }

    /// Sets the attempts at each model call; tools are not run again. The default is 3.
    pub fn retry(mut self, policy: impl Into<Retry>) -> Self {
        self.asker.retry = policy.into();
        self
    }

    async fn converse(&self, task: impl Prompt, tools: Toolbox<'_>, cx: &mut Context) -> Result<String> {
        let Asker { model, system, retry, .. } = &self.asker;
        let notes = self.asker.notes(cx);
        let mut history = Vec::new();
        for _ in 0..self.max_steps {
            let system = system.render_boxed(cx).await?;
            let mut request = Request::new(task.render(cx).await? + &notes).system(system);
            request.messages.extend_from_slice(&history);
            request.tools = tools.definitions();

            let reply = cx.call_with_retry(model, request, retry.clone()).await?;
            let answers = match (reply.calls(), &self.reminder) {
                ([], None) if !reply.text().trim().is_empty() => return Ok(reply.into_text()),
                ([], None) if matches!(history.last(), Some(Message::User(_))) => {
                    return Err(ModelError::new(ErrorClass::Malformed, "it was empty twice in a row").classed());
                }
                ([], None) => vec![Message::User(GO_ON.into())],
                ([], Some(reminder)) => vec![Message::User(reminder.clone())],
                (calls, _) => match tools.run(calls, cx).await? {
                    Outcome::Answered(answers) => answers,
                    Outcome::Ended(output) => return Ok(output),
                },
            };
            history.push(Message::Assistant(reply));
            history.extend(answers);
        }
        Err(Error::permanent(StepLimit { steps: self.max_steps }))
    }
}

impl<P: Prompt> Node<P, String> for Agent {
    async fn act(&self, task: P, cx: &mut Context) -> Result<String> {
        cx.attribute("gen_ai.operation.name", "invoke_agent");
        cx.attribute("gen_ai.agent.name", self.asker.name.clone());
        cx.attribute("gen_ai.provider.name", self.asker.model.provider_name());
        let tools = self.tools.iter();
        #[cfg(feature = "mcp")]
        let sessions = mcp::connect(&self.servers, &self.tools, cx).await?;
        #[cfg(feature = "mcp")]
        let tools = tools.chain(sessions.iter().flat_map(|session| &session.tools));

        let toolbox = Toolbox::new(tools.collect())?;
        let answer = self.converse(task, toolbox, cx).await;
        #[cfg(feature = "mcp")]
        futures::future::join_all(sessions.into_iter().map(mcp::Session::close)).await;
        answer
    }

    fn name(&self) -> Name {
        self.asker.name.clone()
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut agent = f.debug_struct("Agent");
        agent.field("name", &self.asker.name).field("model", &self.asker.model).field("tools", &self.tools);
        agent.finish_non_exhaustive()
    }
}
