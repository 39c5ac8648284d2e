//! Nodes and agents, served as MCP tools.

mod handler;
mod http;

use std::fmt;

use reflow_core::{Error, Name, Result};
use rmcp::{ServiceExt, service::ServerInitializeError};

use crate::AgentTool;
use handler::Handler;

/// Serves tools, nodes and agents to MCP clients.
///
/// Each call is a run of its own. Calls run side by side, but an [exclusive](AgentTool::exclusive)
/// tool runs alone. A failure goes back as the tool's error. A call is cancelled when its client
/// says so, and when the future that serves is dropped.
#[derive(Clone)]
#[must_use]
pub struct McpService {
    name: Name,
    tools: Vec<AgentTool>,
    access: http::Access,
}

impl McpService {
    /// A service with no tools, which tells clients this name.
    pub fn new(name: impl Into<Name>) -> Self {
        Self { name: name.into(), tools: Vec::new(), access: http::Access::default() }
    }

    /// Offers a tool. [`AgentTool::node`] makes one of any node or agent.
    pub fn tool(self, tool: AgentTool) -> Self {
        self.tools([tool])
    }

    /// Offers several tools.
    pub fn tools(mut self, tools: impl IntoIterator<Item = AgentTool>) -> Self {
        self.tools.extend(tools);
        self
    }

    /// Serves on standard input and output until the input ends. Nothing else may print to standard output.
    pub async fn serve_stdio(self) -> Result<()> {
        match Handler::new(self.name, self.tools)?.serve(rmcp::transport::stdio_pipes()).await {
            Ok(service) => Ok(service.waiting().await.map(drop)?),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(Error::permanent(format!("the MCP client did not start a session: {error}"))),
        }
    }
}

impl fmt::Debug for McpService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("McpService").field("name", &self.name).field("tools", &self.tools).finish_non_exhaustive()
    }
}
