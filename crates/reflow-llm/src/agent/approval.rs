//! Tool calls that somebody must agree to.

use reflow_core::{BoxNode, Context, Error, Node, Result, Wrapper};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{AgentTool, output::Output};
use crate::ToolCall;

/// What becomes of a tool call that [needs approval](AgentTool::needs_approval).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// It runs as it is.
    Approve,
    /// It runs with these arguments, and the model is told so.
    Edit(Value),
    /// It does not run, and the model is given this reason.
    Deny(String),
}

impl Decision {
    /// The name of the signal that a job waits for. The wait is about the [`ToolCall`].
    pub const SIGNAL: &str = "tool_approval";
}

type Rule = dyn Fn(&ToolCall) -> bool + Send + Sync;

/// Which calls an agent asks about, and whom it asks outside a job.
#[derive(Default)]
pub(super) struct Approvals {
    pub rules: Vec<Box<Rule>>,
    pub approver: Option<BoxNode<ToolCall, Decision>>,
}

impl Approvals {
    async fn decide(&self, call: &ToolCall, cx: &mut Context) -> Result<Decision> {
        let decision = match &self.approver {
            Some(approver) if cx.journal().is_none() => Some(cx.run(approver, call.clone()).await?),
            _ => cx.wait_for(Decision::SIGNAL.into(), call, None).await?,
        };
        Ok(decision.unwrap_or_else(|| Decision::Deny("nobody answered".into())))
    }
}

/// Stands before a tool.
pub(super) struct Gate<'a>(pub &'a Approvals, pub &'a AgentTool);

impl Wrapper<ToolCall, Output> for Gate<'_> {
    async fn around(&self, node: &impl Node<ToolCall, Output>, mut call: ToolCall, cx: &mut Context) -> Result<Output> {
        let Self(approvals, tool) = self;
        let mut note = None;
        if tool.needs_approval || approvals.rules.iter().any(|applies| applies(&call)) {
            // Nobody is asked about a call that could not run.
            (tool.check)(&call.arguments)?;
            match Box::pin(approvals.decide(&call, cx)).await? {
                Decision::Approve => {}
                Decision::Edit(arguments) => {
                    note = Some(format!("The approver changed the arguments to {arguments}"));
                    call.arguments = arguments;
                }
                Decision::Deny(reason) => return Err(Error::permanent(format!("the call was denied: {reason}"))),
            }
        }
        match (node.perform(call, cx).await, note) {
            (Ok(output), note) => Ok(Output { note, ..output }),
            (Err(error), Some(note)) if super::toolbox::is_told(&error) => Err(format!("{note}, and: {error}").into()),
            (Err(error), _) => Err(error),
        }
    }
}
