//! A model that calls tools until it has an answer.

mod answer;
mod approval;
mod conversation;
mod history;
#[cfg(feature = "mcp")]
mod mcp;
mod output;
mod partial;
mod tool;
mod toolbox;
mod turns;
mod updates;

use std::fmt;

use reflow_core::{Context, Hint, Name, Node, NodeExt, Result, Retry};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use answer::Answer;
use approval::Approvals;
pub use approval::Decision;
pub use conversation::Conversation;
use history::History;
#[cfg(feature = "mcp")]
pub use mcp::McpServer;
#[cfg(feature = "mcp-server")]
pub use mcp::McpService;
pub use tool::AgentTool;
use toolbox::Toolbox;
use turns::Run;
pub use updates::{Update, updates};

use crate::{Model, Prompt, ToolCall, prompt::Asker, schema::Shape};

/// A node that gives a task to a model, runs the tools that it asks for, and returns its answer.
///
/// A step is one model call and that reply's tool calls. These run concurrently, 32 at most, and
/// their results go back in the model's order. A tool's error goes back as text; only an
/// interruption stops the agent. Dropping the agent drops the calls under way.
///
/// In a job it saves each reply and each result, and a later attempt goes on from them.
#[must_use]
pub struct Agent<T = String> {
    asker: Asker,
    answer: Answer<T>,
    corrections: u32,
    approvals: Approvals,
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
        Self::asking(name.into(), model.into(), None)
    }
}

impl<T> Agent<T> {
    /// An agent whose answer is a `T`, read and checked as an [`Extract`](crate::Extract) does.
    pub fn typed(name: impl Into<Name>, model: impl Into<Model>) -> Self
    where
        T: JsonSchema,
    {
        Self::asking(name.into(), model.into(), Some(Shape::new()))
    }

    fn asking(name: Name, model: Model, shape: Option<Shape<T>>) -> Self {
        Self {
            asker: Asker::new(name, model),
            answer: Answer { shape, validators: Vec::new() },
            corrections: 2,
            approvals: Approvals::default(),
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

    /// Adds a check of the answer. Its error is shown to the model, so say what would be right.
    pub fn validate(mut self, check: impl Fn(&T) -> Result<(), String> + Send + Sync + 'static) -> Self {
        self.answer.validators.push(Box::new(check));
        self
    }

    /// Sets how often the model may correct an answer that was refused. The default is 2.
    pub fn corrections(mut self, corrections: u32) -> Self {
        self.corrections = corrections;
        self
    }

    /// Makes these calls [need approval](AgentTool::needs_approval), of any tool or MCP server.
    pub fn needs_approval_if(mut self, applies: impl Fn(&ToolCall) -> bool + Send + Sync + 'static) -> Self {
        self.approvals.rules.push(Box::new(applies));
        self
    }

    /// Sets who decides on calls that need approval, outside a job. If it fails, the call does not run.
    pub fn approver(mut self, approver: impl Node<ToolCall, Decision> + 'static) -> Self {
        self.approvals.approver = Some(approver.boxed());
        self
    }
}

impl<T: DeserializeOwned + Send> Agent<T> {
    /// The agent as a node that answers the end of a conversation, and gives it back with all that
    /// was said on the way.
    pub fn chat(self) -> impl Node<Conversation, (T, Conversation)> {
        Chat(self)
    }

    async fn converse(&self, task: &impl Prompt, history: &mut History<'_>, cx: &mut Context) -> Result<T> {
        cx.attribute("gen_ai.operation.name", "invoke_agent");
        cx.attribute("gen_ai.agent.name", self.asker.name.clone());
        self.asker.model.witness().testify(cx);
        let tools = self.tools.iter();
        #[cfg(feature = "mcp")]
        let sessions = mcp::connect(&self.servers, &self.tools, cx).await?;
        #[cfg(feature = "mcp")]
        let tools = tools.chain(sessions.iter().flat_map(|session| &session.tools));

        let run = Run::new(self, Toolbox::new(tools.collect())?, history, cx)?;
        let answer = Box::pin(run.answer(task, cx)).await;
        #[cfg(feature = "mcp")]
        futures::future::join_all(sessions.into_iter().map(mcp::Session::close)).await;
        answer
    }
}

impl<P: Prompt, T: DeserializeOwned + Send> Node<P, T> for Agent<T> {
    async fn act(&self, task: P, cx: &mut Context) -> Result<T> {
        self.converse(&task, &mut History::default(), cx).await
    }

    fn name(&self) -> Name {
        self.asker.name.clone()
    }
}

struct Chat<T>(Agent<T>);

impl<T: DeserializeOwned + Send> Node<Conversation, (T, Conversation)> for Chat<T> {
    async fn act(&self, mut conversation: Conversation, cx: &mut Context) -> Result<(T, Conversation)> {
        let question = conversation.question()?;
        let mut history = History::after(question.earlier, conversation.outgrown);
        let answer = self.0.converse(&question, &mut history, cx).await?;
        let History { steps, outgrown, .. } = history;
        conversation.messages.extend(steps);
        conversation.outgrown = outgrown;
        Ok((answer, conversation))
    }

    fn name(&self) -> Name {
        self.0.asker.name.clone()
    }
}

impl<T> fmt::Debug for Agent<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut agent = f.debug_struct("Agent");
        agent.field("name", &self.asker.name).field("model", &self.asker.model).field("tools", &self.tools);
        agent.finish_non_exhaustive()
    }
}
