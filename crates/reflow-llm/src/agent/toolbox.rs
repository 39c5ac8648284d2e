//! Runs the tool calls of one reply.

use std::collections::HashSet;

use futures::future::join_all;
use reflow_core::{Context, Error, ErrorKind, NodeExt, Result};
use serde::de::DeserializeOwned;

use super::{
    AgentTool,
    answer::Answer,
    approval::{Approvals, Gate},
    output::Output,
    updates::Feed,
};
use crate::{
    Message, ToolCall, ToolDefinition,
    saved::{Saved, Thread},
};

const MOST_AT_ONCE: usize = 32;
pub(super) const LONGEST_NAME: usize = 64;

pub(super) fn fits_a_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-')
}

/// The tools of one run of an agent.
pub(super) struct Toolbox<'a>(Vec<&'a AgentTool>);

/// What the calls of one reply share.
pub(super) struct Turn<'a> {
    pub thread: &'a Thread,
    pub feed: &'a Feed,
    pub approvals: &'a Approvals,
}

/// Whether a tool's error goes to the model. Told of endless recursion, it would only try that
/// again at every level.
pub(super) fn is_told(error: &Error) -> bool {
    !error.is_interruption() && error.kind() != ErrorKind::TooDeep
}

impl<'a> Toolbox<'a> {
    pub fn new(tools: Vec<&'a AgentTool>) -> Result<Self> {
        let mut names = HashSet::new();
        for name in tools.iter().map(|tool| &tool.definition.name) {
            if !(1..=LONGEST_NAME).contains(&name.len()) || !name.chars().all(fits_a_name) {
                let rule = "use up to 64 letters, digits, `_` and `-`";
                return Err(Error::permanent(format!("a tool cannot be named `{name}`: {rule}")));
            }
            if !names.insert(name) {
                return Err(Error::permanent(format!("two tools are named `{name}`")));
            }
        }
        Ok(Self(tools))
    }

    pub fn definitions(&self) -> Vec<ToolDefinition> {
        self.0.iter().map(|tool| tool.definition.clone()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives a result for every call, and the agent's answer if one of them ends it.
    pub async fn run<T: DeserializeOwned + Send>(
        &self,
        calls: &[ToolCall],
        turn: &Turn<'_>,
        answer: &Answer<T>,
        cx: &mut Context,
    ) -> Result<(Vec<Message>, Option<T>)> {
        let (mut results, mut ending) = (Vec::with_capacity(calls.len()), None);
        let failed = |call: &ToolCall, why: String| Message::Tool { id: call.id.clone(), output: Err(why) };
        for group in self.groups(calls) {
            if ending.is_some() {
                // A conversation may go on, and providers want every call answered.
                results.extend(group.iter().map(|call| failed(call, "not run: the task had ended".into())));
                continue;
            }
            let mut fork = cx.fork(group.len());
            let runs = Vec::from_iter(group.iter().zip(fork.iter_mut()).map(|(call, cx)| self.call(call, turn, cx)));
            for (call, output) in group.iter().zip(join_all(runs).await) {
                let output = match output {
                    Ok(output) if self.find(call).is_some_and(|tool| tool.ends_agent) => {
                        answer.read(&output.text).map(|answer| ending = Some(answer)).map(|()| output)
                    }
                    Err(error) if !is_told(&error) => return Err(error),
                    output => output.map_err(|error| error.to_string()),
                };
                match output {
                    Ok(output) => results.extend(output.into_messages(call.id.clone())),
                    Err(why) => results.push(failed(call, why)),
                }
            }
        }
        Ok((results, ending))
    }

    /// The calls in order, in groups that may run at once.
    fn groups<'c>(&self, calls: &'c [ToolCall]) -> Vec<&'c [ToolCall]> {
        let shares = |call: &ToolCall| self.find(call).is_none_or(|tool| !tool.exclusive);
        let runs = calls.chunk_by(|one, next| shares(one) && shares(next));
        runs.flat_map(|run| run.chunks(MOST_AT_ONCE)).collect()
    }

    fn find(&self, call: &ToolCall) -> Option<&'a AgentTool> {
        self.0.iter().copied().find(|tool| tool.definition.name == call.name)
    }

    async fn call(&self, call: &ToolCall, turn: &Turn<'_>, cx: &mut Context) -> Result<Output> {
        if let Some(tool) = self.find(call) {
            let thread = if tool.is_saved { turn.thread.then(call)? } else { Thread::default() };
            let keep = |error: &Error| is_told(error).then(|| error.to_string());
            let node = (&tool.node).wrap(Gate(turn.approvals, tool));
            let node = node.wrap(Saved { thread, judge: Ok, keep, restore: Error::permanent });
            return cx.run(&node.with_options(|_| turn.feed.muted()), call.clone()).await;
        }
        let known: Vec<_> = self.0.iter().map(|tool| tool.definition.name.as_str()).collect();
        let error = Error::permanent(format!("there is no tool `{}`; the tools are {known:?}", call.name));
        // A name that the model made up stays out of paths and metrics.
        cx.invoke("unknown_tool", std::future::ready(Err(error))).await
    }
}
