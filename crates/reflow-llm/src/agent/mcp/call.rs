//! One call of a server's tool.

use std::time::Duration;

use futures::FutureExt;
use reflow_core::{Context, Name, Result, Tool};
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{
        CallToolRequest, CallToolRequestParams, CallToolResult, CancelledNotificationParam, ContentBlock, RequestId,
        ResourceContents, ServerResult,
    },
    service::PeerRequestOptions,
};
use serde_json::Value;

use super::McpServer;
use crate::{
    Attachment,
    agent::output::{Output, attach},
};

/// Progress extends a call to this at most, unless the timeout is longer.
const LONGEST_CALL: Duration = Duration::from_secs(3600);
/// How often a server may answer that the call is to be sent again, and the wait before it is.
const ROUNDS: usize = 10;
const BETWEEN_ROUNDS: Duration = Duration::from_millis(100);

/// One tool of a server.
pub(super) struct Remote {
    pub server: McpServer,
    pub peer: Peer<RoleClient>,
    /// What the server calls it.
    pub name: String,
    /// What the model calls it.
    pub alias: Name,
}

impl Remote {
    /// rmcp's `call_tool` cannot wait on progress, and its handle that can is not cancelled by a drop.
    async fn send(&self, params: CallToolRequestParams) -> Result<ServerResult, ServiceError> {
        let limit = self.server.timeout;
        let options = PeerRequestOptions::with_timeout(limit)
            .reset_timeout_on_progress()
            .with_max_total_timeout(limit.max(LONGEST_CALL));
        let handle = self.peer.send_request_with_option(CallToolRequest::new(params).into(), options).await?;
        let mut open = CancelOnDrop(&self.peer, Some(handle.id.clone()));
        let answer = handle.await_response().await;
        open.1 = None;
        answer
    }
}

impl Tool<Value, Output> for Remote {
    async fn call(&self, arguments: Value, _: &mut Context) -> Result<Output> {
        let mut params = CallToolRequestParams::new(self.name.clone());
        params.arguments = serde_json::from_value(arguments)?;
        let fault = |what: &str| Err(format!("the MCP server `{}` {what}", self.server.name).into());
        for _ in 0..ROUNDS {
            match self.send(params.clone()).await {
                Ok(ServerResult::CallToolResult(result)) if result.is_error == Some(true) => {
                    return Err(output(result).text.into());
                }
                Ok(ServerResult::CallToolResult(result)) => return Ok(output(result)),
                // What a result with no content decodes as.
                Ok(ServerResult::EmptyResult(_) | ServerResult::TaskAckResult(_)) => return Ok(Output::default()),
                Ok(ServerResult::CustomResult(result)) if has_only_meta(&result.0) => return Ok(Output::default()),
                Ok(ServerResult::InputRequiredResult(more)) => {
                    if more.input_requests.is_some_and(|requests| !requests.is_empty()) {
                        return fault("asks for input, which an agent cannot give");
                    }
                    params.request_state = more.request_state;
                    tokio::time::sleep(BETWEEN_ROUNDS).await;
                }
                Ok(_) => return fault("answered with something other than a tool's result"),
                Err(ServiceError::Timeout { timeout }) => return fault(&format!("gave no answer within {timeout:?}")),
                Err(error) => return Err(self.server.without_secrets(&error).into()),
            }
        }
        fault(&format!("put the call off {ROUNDS} times"))
    }

    fn name(&self) -> Name {
        self.alias.clone()
    }
}

struct CancelOnDrop<'a>(&'a Peer<RoleClient>, Option<RequestId>);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.1.take() {
            // The first poll queues it, and a session sends what is queued before it ends.
            let notice = self.0.notify_cancelled(CancelledNotificationParam::new(Some(id), None));
            tokio::task::unconstrained(notice).now_or_never();
        }
    }
}

fn has_only_meta(result: &Value) -> bool {
    result.as_object().is_some_and(|fields| fields.keys().all(|key| key == "_meta"))
}

fn output(result: CallToolResult) -> Output {
    let mut files = Vec::new();
    let mut file = |data: &str, what: &str| match Attachment::from_base64(data) {
        Ok(file) => attach(file, &mut files),
        Err(_) => format!("({what}, not shown)"),
    };
    let parts = result.content.into_iter().map(|block| match block {
        ContentBlock::Text(block) => block.text,
        ContentBlock::ResourceLink(link) => link.uri,
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            ResourceContents::BlobResourceContents { blob, .. } => file(&blob, "a binary resource"),
            _ => "(a binary resource, not shown)".into(),
        },
        ContentBlock::Image(image) => file(&image.data, "an image"),
        _ => "(a sound, not shown)".into(),
    });
    let mut parts: Vec<_> = parts.collect();
    if let Some(data) = result.structured_content.filter(|data| !parts.iter().any(|part| repeats(part, data))) {
        parts.push(data.to_string());
    }
    Output { text: parts.join("\n"), files, note: None }
}

/// Servers are asked to repeat their data as text. Many wrap a text in an object of one field.
fn repeats(text: &str, data: &Value) -> bool {
    let wrapped = data.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.values().next());
    wrapped.is_some_and(|inner| inner == text) || serde_json::from_str::<Value>(text).is_ok_and(|json| json == *data)
}
