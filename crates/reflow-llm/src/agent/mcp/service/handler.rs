//! Answers a client's requests, on any transport.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::future::{Either, select};
use reflow_core::{Context, Error, Name, Observer, Result, RunOptions, Step};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ProgressNotificationParam, ResourceContents, ServerCapabilities, ServerConfig, Tool,
    },
    service::RequestContext,
};
use serde_json::Value;
use tokio::sync::{Notify, RwLock};

use crate::{AgentTool, Attachment, ToolCall, agent::toolbox::Toolbox};

const BETWEEN_REPORTS: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Handler {
    name: Name,
    tools: Arc<[AgentTool]>,
    /// An exclusive tool holds this alone.
    turn: Arc<RwLock<()>>,
}

impl Handler {
    pub fn new(name: Name, tools: Vec<AgentTool>) -> Result<Self> {
        Toolbox::new(tools.iter().collect())?;
        if let Some(tool) = tools.iter().find(|tool| tool.needs_approval) {
            return Err(Error::permanent(format!("`{}` needs approval, which a server cannot ask for", tool.name())));
        }
        Ok(Self { name, tools: tools.into(), turn: Arc::default() })
    }

    async fn run(&self, tool: &AgentTool, call: ToolCall, options: RunOptions) -> CallToolResult {
        let _turn =
            if tool.exclusive { Either::Left(self.turn.write().await) } else { Either::Right(self.turn.read().await) };
        match options.run(&tool.node, call).await {
            Ok(output) => {
                let data = serde_json::from_str(&output.value.text).ok().filter(Value::is_object);
                let mut result = CallToolResult::success(vec![ContentBlock::text(output.value.text)]);
                result.content.extend(output.value.files.iter().zip(1..).map(block));
                result.structured_content = data;
                result
            }
            Err(failure) => CallToolResult::error(vec![ContentBlock::text(failure.error().to_string())]),
        }
    }
}

fn block((file, number): (&Attachment, usize)) -> ContentBlock {
    match file.media_type() {
        kind if kind.starts_with("image/") => ContentBlock::image(file.base64(), kind),
        kind => ContentBlock::resource(
            ResourceContents::blob(file.base64(), format!("attachment:{number}")).with_mime_type(kind),
        ),
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(self.name.to_string(), env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let describe = |AgentTool { definition, .. }: &AgentTool| {
            let mut schema = definition.schema.as_object().cloned().unwrap_or_default();
            // Clients refuse the whole list if one schema lacks this.
            schema.insert("type".into(), "object".into());
            Tool::new(definition.name.clone(), definition.description.clone(), schema)
        };
        Ok(ListToolsResult::with_all_items(self.tools.iter().map(describe).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some(tool) = self.tools.iter().find(|tool| tool.name() == request.name) else {
            return Err(ErrorData::invalid_params(format!("there is no tool `{}`", request.name), None));
        };
        let arguments = request.arguments.unwrap_or_default().into();
        let call = ToolCall { id: context.id.to_string(), name: tool.name().into(), arguments };
        let progress = Progress::default();
        let options = RunOptions::new().cancel_on(context.ct.clone().cancelled_owned()).observe(progress.clone());
        let (running, reporting) = (Box::pin(self.run(tool, call, options)), Box::pin(progress.report(&context)));
        let Either::Left((result, _)) = select(running, reporting).await;
        Ok(result.into())
    }
}

/// Tells a client that steps still start or stream, so that it waits for a long run.
#[derive(Clone, Default)]
struct Progress(Arc<Notify>);

impl Progress {
    async fn report(&self, context: &RequestContext<RoleServer>) -> Infallible {
        let Some(token) = context.meta.get_progress_token() else { return std::future::pending().await };
        let mut reports = 0.0;
        loop {
            tokio::time::sleep(BETWEEN_REPORTS).await;
            self.0.notified().await;
            reports += 1.0;
            _ = context.peer.notify_progress(ProgressNotificationParam::new(token.clone(), reports)).await;
        }
    }
}

impl Observer for Progress {
    fn start(&self, _: &Step, _: &Context) -> Option<Arc<dyn Observer>> {
        self.0.notify_one();
        Some(Arc::new(self.clone()))
    }

    fn delta(&self, _: &str, _: &Context) {
        self.0.notify_one();
    }
}
