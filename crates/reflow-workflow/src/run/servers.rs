//! An actor's `mcp` entries, as servers and as agents that run in this process.

use std::collections::BTreeMap;
use std::time::Duration;

use reflow_core::{Context, Name, Result, Tool};
use reflow_llm::{AgentTool, McpServer};
use serde_json::Value;

use super::{ACTION, Workflow, action};
use crate::model::{Server, Transport};
use crate::shell;

/// One limit covers connecting and each call, so a file's short limit for connecting must not lower it.
const TIMEOUT: Duration = Duration::from_secs(300);

pub(super) fn connection(server: &Server) -> Option<McpServer> {
    let connection = match &server.transport {
        Transport::Http { url, headers } => {
            headers.iter().fold(McpServer::url(&server.name, url), |server, (name, value)| server.header(name, value))
        }
        Transport::Command { program, arguments, folder, environment } => {
            let is_named = |name: &str| {
                environment.contains_key(name) || arguments.iter().any(|argument| shell::names(argument, name))
            };
            let mut command = shell::command(program, is_named);
            command.args(arguments).current_dir(folder).envs(environment.iter().filter(|(_, value)| !value.is_empty()));
            McpServer::command(&server.name, command)
        }
        Transport::Agent { .. } => return None,
    };
    Some(connection.timeout(server.timeout.unwrap_or_default().max(TIMEOUT)))
}

/// A workflow as a tool of another. It runs within its caller's step, and so under its caller's limits.
pub(super) struct Served {
    pub workflow: Workflow,
    pub variables: BTreeMap<String, String>,
}

impl Served {
    pub fn tool(self) -> AgentTool {
        let definition = self.workflow.definition();
        let mut schema = definition.input_schema();
        if let Some(properties) = schema["properties"].as_object_mut() {
            properties.retain(|name, _| !self.variables.contains_key(name));
        }
        if let Some(required) = schema["required"].as_array_mut() {
            required.retain(|name| name.as_str().is_some_and(|name| !self.variables.contains_key(name)));
        }
        let description = match definition.description() {
            "" => format!("Run the agent {}.", definition.name()),
            written => written.to_owned(),
        };
        AgentTool::with_schema(description, schema, self).exclusive()
    }
}

impl Tool<Value, String> for Served {
    async fn call(&self, arguments: Value, cx: &mut Context) -> Result<String> {
        cx.attribute(ACTION, action::line(&action::of_arguments(&arguments)));
        let mut input = self.workflow.definition().input(&arguments)?;
        input.variables.extend(self.variables.iter().map(|(name, value)| (name.clone(), value.as_str().into())));
        let report = Box::pin(cx.run(&self.workflow, input)).await?;
        let summary = report.steps.last().map(|step| step.summary.clone()).filter(|summary| !summary.is_empty());
        let outputs = (!report.outputs.is_empty()).then(|| Value::from(report.outputs).to_string());
        Ok(summary
            .into_iter()
            .chain(outputs)
            .reduce(|text, more| text + "\n" + &more)
            .unwrap_or_else(|| "Done.".into()))
    }

    fn name(&self) -> Name {
        self.workflow.definition().tool_name().into()
    }
}
