//! A file's tools as a model calls them.

use std::sync::Arc;

use reflow_core::{Context, Name, Result};
use reflow_llm::AgentTool;
use serde_json::Value;

use super::work::Work;
use super::{ACTION, Session};
use crate::model::{StageInput, Tool};
use crate::tools::Builtin;

impl Session {
    async fn answer(self: &Arc<Self>, tool: &Tool, arguments: &Value, cx: &mut Context) -> Result<String> {
        cx.attribute(ACTION, self.announce(tool, arguments));
        self.call(tool, arguments).await
    }

    pub(super) fn tool(self: &Arc<Self>, position: usize) -> Option<AgentTool> {
        let spec = &self.work.agent.tools[position];
        let (description, only_reads) =
            (spec.description()?, matches!(spec, Tool::Builtin(builtin) if builtin.only_reads()));
        let advice =
            if matches!(spec, Tool::Builtin(Builtin::Bash)) { self.work.agent.allowed.advice() } else { String::new() };
        let tool =
            AgentTool::with_schema(description.to_owned() + &advice, spec.schema(), Call(self.clone(), position));
        let tool = if changes_session(spec) { tool.unsaved() } else { tool };
        Some(match (ends_actor(spec), only_reads) {
            (true, _) => tool.ends_agent(),
            (false, true) => tool,
            (false, false) => tool.exclusive(),
        })
    }
}

impl Work {
    /// Its own tools, for another agent to call. Those that only steer this agent are left out.
    pub fn lend(self: Arc<Self>, input: &StageInput) -> Vec<AgentTool> {
        let lend = |(position, spec): (usize, &Tool)| {
            let is_for_others = !changes_session(spec) && !matches!(spec, Tool::Builtin(Builtin::Complete));
            let lent = Lent { work: self.clone(), input: input.clone(), position };
            Some(AgentTool::with_schema(spec.description().filter(|_| is_for_others)?, spec.schema(), lent).exclusive())
        };
        self.agent.tools.iter().enumerate().filter_map(lend).chain(self.registered.clone()).collect()
    }
}

/// Whether all that it does is to the session, which a resumed agent must build again.
fn changes_session(tool: &Tool) -> bool {
    matches!(tool, Tool::Builtin(Builtin::Think | Builtin::ClearThoughts | Builtin::Fail | Builtin::FailStage))
        || matches!(tool, Tool::Declared(declared) if declared.command.is_none())
}

pub(super) fn ends_actor(tool: &Tool) -> bool {
    matches!(tool, Tool::Builtin(Builtin::Complete | Builtin::Fail | Builtin::FailStage))
        || matches!(tool, Tool::Declared(declared) if declared.completes)
}

/// The agent's tool at this position.
struct Call(Arc<Session>, usize);

impl reflow_core::Tool<Value, String> for Call {
    async fn call(&self, arguments: Value, cx: &mut Context) -> Result<String> {
        let tool = &self.0.work.agent.tools[self.1];
        let text = self.0.answer(tool, &arguments, cx).await?;
        Ok(if ends_actor(tool) { text } else { shown(text) })
    }

    fn name(&self) -> Name {
        self.0.work.agent.tools[self.1].name().to_owned().into()
    }
}

/// The same for another agent. Each call has a session of its own, with its owner's jail and variables.
struct Lent {
    work: Arc<Work>,
    input: StageInput,
    position: usize,
}

impl reflow_core::Tool<Value, String> for Lent {
    async fn call(&self, arguments: Value, cx: &mut Context) -> Result<String> {
        let session = Session::open(self.work.clone(), self.input.clone(), cx)?;
        session.answer(&self.work.agent.tools[self.position], &arguments, cx).await.map(shown)
    }

    fn name(&self) -> Name {
        self.work.agent.tools[self.position].name().to_owned().into()
    }
}

/// Some providers refuse an empty result.
fn shown(text: String) -> String {
    if text.is_empty() { "(no output)".to_owned() } else { text }
}
