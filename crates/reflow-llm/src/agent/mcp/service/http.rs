//! Streamable HTTP, and who may use it.

use std::{net::Ipv4Addr, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use reflow_core::{Error, Result};
use rig_reqwest::reqwest::Url;
use rmcp::transport::{
    StreamableHttpServerConfig, StreamableHttpService, streamable_http_server::session::local::LocalSessionManager,
};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

use super::{Handler, McpService};

#[derive(Clone, Default)]
pub(super) struct Access {
    token: Option<String>,
    hosts: Vec<String>,
    origins: Vec<String>,
}

impl McpService {
    /// Requires `Authorization: Bearer TOKEN` of every HTTP request.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.access.token = Some(token.into());
        self
    }

    /// Accepts this name, or `name:port`, in the `Host` header. By default only loopback's names pass.
    pub fn allow_host(mut self, host: impl Into<String>) -> Self {
        self.access.hosts.push(host.into());
        self
    }

    /// Accepts this `Origin`, such as `https://app.example.com`. By default a request that has one is refused.
    pub fn allow_origin(mut self, origin: impl Into<String>) -> Self {
        self.access.origins.push(origin.into());
        self
    }

    /// Serves at `http://127.0.0.1:PORT/mcp` until it is dropped.
    pub async fn serve_http(self, port: u16) -> Result<()> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        self.serve_on(listener.map_err(|error| format!("cannot listen on port {port}: {error}"))?).await
    }

    /// Serves at `/mcp` on a listener of your own. One that is not on loopback needs a [`token`](Self::token).
    pub async fn serve_on(self, listener: TcpListener) -> Result<()> {
        let Access { token, hosts, origins } = self.access;
        let address = listener.local_addr()?;
        match &token {
            Some(token) if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) => {
                return Err(Error::permanent("a token is one or more ASCII characters, with no space or line end"));
            }
            None if !address.ip().is_loopback() => {
                return Err(Error::permanent(format!("other machines can reach {address}, so set a token")));
            }
            _ => {}
        }
        let origins = origins.iter().map(|origin| with_port(origin)).collect::<Result<Vec<_>>>()?;
        let mut config =
            StreamableHttpServerConfig::default().with_allowed_origins(origins).enforce_origin_validation();
        config.allowed_hosts.extend(hosts.into_iter().chain([address.to_string()]));
        // Connections and sessions are tasks, which would outlive this future.
        let _ending = config.cancellation_token.clone().drop_guard();

        let handler = Handler::new(self.name, self.tools)?;
        let service =
            StreamableHttpService::new(move || Ok(handler.clone()), Arc::new(LocalSessionManager::default()), config);
        let mut router = Router::new().route_service("/mcp", service);
        if let Some(token) = token {
            router = router.layer(from_fn_with_state(token, authorise));
        }
        Ok(axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), router).await?)
    }
}

/// rmcp takes an origin without a port for one with any port.
fn with_port(origin: &str) -> Result<String> {
    let spell = |url: Url| {
        let port = url.port_or_known_default().map(|port| format!(":{port}")).unwrap_or_default();
        Some(format!("{}://{}{port}", url.scheme(), url.host_str()?))
    };
    let invalid = || Error::permanent(format!("`{origin}` is not an origin, such as https://app.example.com"));
    Url::parse(origin).ok().and_then(spell).ok_or_else(invalid)
}

async fn authorise(State(token): State<String>, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let is_right = given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer") && given.as_bytes().ct_eq(token.as_bytes()).into()
    });
    if is_right {
        next.run(request).await
    } else {
        (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")]).into_response()
    }
}
