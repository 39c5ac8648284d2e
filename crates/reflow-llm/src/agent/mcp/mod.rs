//! MCP servers as a source of tools.

mod call;
mod names;
mod process;
#[cfg(feature = "mcp-server")]
mod service;

use std::{collections::HashMap, fmt, process::Command, sync::Arc, time::Duration};

use futures::future::try_join_all;
use reflow_core::{Context, Error, Name, Result};
use rig_reqwest::reqwest::{Url, header::HeaderValue};
use rmcp::{
    ClientLifecycleMode, ClientServiceExt, RoleClient,
    model::ProtocolVersion,
    service::{ClientInitializeError, RunningService},
    transport::{StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig},
};
use tokio::time::timeout;

use super::AgentTool;
use call::Remote;
use process::{Process, Program};
#[cfg(feature = "mcp-server")]
pub use service::McpService;

type Listed = Vec<rmcp::model::Tool>;

/// How long a server has to end by itself once the agent is done, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

/// An MCP server, whose tools an [`Agent`](crate::Agent) offers under their own names.
///
/// Where two tools would share a name, a server's tool becomes `server_tool`.
/// Each run of the agent has its own session, which ends with that run.
#[derive(Clone)]
#[must_use]
pub struct McpServer {
    name: Name,
    transport: Transport,
    headers: Vec<(String, String)>,
    timeout: Duration,
    offers: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

/// Why a server opened no session.
struct Refusal {
    cause: String,
    /// It gave no answer that the protocol knows.
    broke_off: bool,
}

#[derive(Clone)]
enum Transport {
    Child(Arc<Program>),
    Http(String),
}

impl McpServer {
    /// A server that runs as a child process and speaks on its standard input and output.
    ///
    /// It inherits no [secret](crate::is_secret_variable) that `command` does not set. When the
    /// agent ends or is dropped, the process and all that it started are killed.
    pub fn command(name: impl Into<Name>, command: Command) -> Self {
        Self::new(name.into(), Transport::Child(Arc::new(Program::new(command))))
    }

    /// A server that speaks streamable HTTP.
    pub fn url(name: impl Into<Name>, url: impl Into<String>) -> Self {
        Self::new(name.into(), Transport::Http(url.into()))
    }

    /// Adds a header to every request to a [`url`](Self::url).
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Limits the time to start, and that of each call. The default is 120 s.
    ///
    /// A report of progress starts a call's wait anew, for up to an hour in all. A call that times out is cancelled.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Offers only the tools whose names, as the server gives them, pass this test.
    pub fn filter(self, offers: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { offers: Arc::new(offers), ..self }
    }

    fn new(name: Name, transport: Transport) -> Self {
        Self { name, transport, headers: Vec::new(), timeout: Duration::from_secs(120), offers: Arc::new(|_| true) }
    }

    async fn open(&self) -> Result<(Session, Listed)> {
        let either =
            ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::LATEST], legacy_version: None };
        let session = match self.greet(either).await? {
            // Early servers exit or fail when the first request is not `initialize`.
            Err(refusal) if refusal.broke_off => self.greet(ClientLifecycleMode::Initialize).await?,
            greeted => greeted,
        };
        let session = session.map_err(|refusal| refusal.cause)?;
        let mut listed = session.service.list_all_tools().await.map_err(|error| self.without_secrets(&error))?;
        listed.retain(|tool| (self.offers)(&tool.name));
        Ok((session, listed))
    }

    /// The outer error is one that no other greeting would mend.
    async fn greet(&self, lifecycle: ClientLifecycleMode) -> Result<Result<Session, Refusal>> {
        let (service, process) = match &self.transport {
            Transport::Child(program) => {
                let (process, pipes) = program.spawn()?;
                (().serve_with_lifecycle(pipes, lifecycle).await, Some(process))
            }
            Transport::Http(url) => {
                let mut headers = HashMap::new();
                for (name, value) in &self.headers {
                    let invalid = || Error::permanent(format!("the header `{name}` is not valid"));
                    let mut value: HeaderValue = value.parse().map_err(|_| invalid())?;
                    value.set_sensitive(true);
                    headers.insert(name.parse().map_err(|_| invalid())?, value);
                }
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str()).custom_headers(headers);
                (().serve_with_lifecycle(StreamableHttpClientTransport::from_config(config), lifecycle).await, None)
            }
        };
        let error = match service {
            Ok(service) => return Ok(Ok(Session { tools: Vec::new(), service, process })),
            Err(error) if error.is_authorization_required() => {
                return Err(Error::permanent(self.without_secrets(&error)));
            }
            Err(error) => error,
        };
        let is_gone =
            matches!(error, ClientInitializeError::ConnectionClosed(_) | ClientInitializeError::TransportError { .. });
        let mut cause = match &self.transport {
            Transport::Child(program) if is_gone => format!("`{}` exited before it answered", program.name),
            _ => error.to_string(),
        };
        if let Some(process) = process {
            cause += &process.last_words().await;
        }
        let broke_off = !matches!(
            error,
            ClientInitializeError::JsonRpcError(_) | ClientInitializeError::NoCompatibleProtocolVersion { .. }
        );
        Ok(Err(Refusal { cause: self.without_secrets(&cause), broke_off }))
    }

    /// Errors quote the URL and the server's answer, and either may hold a token.
    fn without_secrets(&self, error: &dyn fmt::Display) -> String {
        let secrets = match &self.transport {
            Transport::Http(url) => Url::parse(url).map_or_else(
                |_| vec![url.clone()],
                |url| [Some(url.path()), url.query(), url.password()].into_iter().flatten().map(Into::into).collect(),
            ),
            Transport::Child(program) => program.secrets.clone(),
        };
        let tokens = self.headers.iter().filter_map(|(_, value)| value.split_whitespace().last());
        crate::remote::redact(&error.to_string(), secrets.iter().map(String::as_str).chain(tokens))
    }

    async fn start(&self) -> Result<(Session, Listed)> {
        let (name, limit) = (&self.name, self.timeout);
        let opened =
            timeout(limit, self.open()).await.unwrap_or_else(|_| Err(format!("no answer within {limit:?}").into()));
        opened.map_err(|error| {
            let message = format!("the MCP server `{name}` did not start: {error}");
            if error.is_permanent() { Error::permanent(message) } else { message.into() }
        })
    }
}

impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "McpServer({})", self.name)
    }
}

/// Starts all the servers at once, each as a step. Their tools get names unlike those of `own`.
pub(super) async fn connect(servers: &[McpServer], own: &[AgentTool], cx: &mut Context) -> Result<Vec<Session>> {
    if servers.is_empty() {
        return Ok(Vec::new());
    }
    let mut fork = cx.fork(servers.len());
    let starts: Vec<_> = servers
        .iter()
        .zip(fork.iter_mut())
        .map(|(server, cx)| cx.invoke(format!("mcp:{}", server.name), server.start()))
        .collect();
    let started = try_join_all(starts).await?;

    let mut listed = Vec::new();
    for (server, (_, tools)) in servers.iter().zip(&started) {
        listed.extend(tools.iter().map(|tool| (&*server.name, &*tool.name)));
    }
    let mut aliases = names::aliases(&Vec::from_iter(own.iter().map(AgentTool::name)), &listed).into_iter();
    let offer = |(server, (mut session, tools)): (&McpServer, (Session, Listed))| {
        for (tool, alias) in tools.into_iter().zip(&mut aliases) {
            let peer = session.service.peer().clone();
            let remote = Remote { server: server.clone(), peer, name: tool.name.into_owned(), alias: alias.into() };
            let schema = Arc::unwrap_or_clone(tool.input_schema).into();
            let description = tool.description.unwrap_or_default().into();
            session.tools.push(AgentTool::reading(description, schema, remote, |arguments| Ok(arguments.clone()), Ok));
        }
        session
    };
    Ok(servers.iter().zip(started).map(offer).collect())
}

pub(super) struct Session {
    pub tools: Vec<AgentTool>,
    service: RunningService<RoleClient, ()>,
    process: Option<Process>,
}

impl Session {
    /// Lets the server save its state and end. Dropping a session kills it at once.
    pub async fn close(self) {
        let Self { service, mut process, .. } = self;
        let ending = async {
            _ = service.cancel().await;
            if let Some(process) = &mut process {
                process.wait().await;
            }
        };
        if let (Err(_), Some(process)) = (timeout(GRACE, ending).await, process) {
            process.terminate().await;
        }
    }
}
