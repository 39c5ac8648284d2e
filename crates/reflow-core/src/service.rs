//! tower's `Service` as a node, and a node as one.

use std::fmt;
use std::future::poll_fn;
use std::sync::Mutex;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;
use tower_service::Service;

use crate::sync::lock;
use crate::{BoxNode, Context, Envelope, Error, Failure, Name, Node, Result, Tool, run, tool_node};

/// A tower `Service` as a node. Its step is a tool step, named `service` whatever its middleware.
///
/// Each call takes a clone of the service, waits until that is ready, and calls it. So a call that
/// is dropped gives back whatever it had reserved. Put a service that is not `Clone`, such as
/// tower's `RateLimit` or `Hedge`, behind tower's `Buffer`.
///
/// An error of the service or of its readiness is worth retrying, and stays there for
/// [`Error::downcast_ref`]. The [`Failure`] of a graph inside keeps its kind, permanence and wait.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let parse = tower::ServiceBuilder::new().concurrency_limit(8).service_fn(async |text: &str| text.parse::<u32>());
/// assert_eq!(run(&service_node(parse).named("parse"), "42").await?.value, 42);
/// # Ok(()) }
/// ```
pub fn service_node<I: Send, S>(service: S) -> impl Node<I, S::Response>
where
    S: Service<I, Response: Send, Error: Into<Error>, Future: Send> + Clone + Send,
{
    tool_node(ServiceTool(Mutex::new(service)))
}

/// Locked only to clone it, since many services are not `Sync`.
struct ServiceTool<S>(Mutex<S>);

impl<I: Send, S> Tool<I, S::Response> for ServiceTool<S>
where
    S: Service<I, Response: Send, Error: Into<Error>, Future: Send> + Clone + Send,
{
    async fn call(&self, request: I, _: &mut Context) -> Result<S::Response> {
        let mut service = lock(&self.0).clone();
        poll_fn(|task| service.poll_ready(task).map_err(Into::into)).await?;
        let response = service.call(request);
        // The clone may have reserved more than the call took, as a balancer does.
        drop(service);
        response.await.map_err(Into::into)
    }

    fn name(&self) -> Name {
        "service".into()
    }
}

/// A node as a tower `Service`. Made by [`into_service`](crate::NodeExt::into_service), and cheap to clone.
///
/// A call is a [`run`]: it takes a value or an [`Envelope`], gives an envelope or a [`Failure`],
/// and stops when its future is dropped. Called inside a step, it has that step's options. For
/// options of its own, use [`with_options`](crate::NodeExt::with_options) on the node.
///
/// It is always ready, since a node serves any number of runs; a wait at a `Limit` is part of the
/// run. To hold callers up or turn them away, put tower's concurrency limit around it.
///
/// ```
/// # use reflow_core::prelude::*;
/// use tower::ServiceExt;
///
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let double = node(|n: u32| n * 2).into_service();
/// assert_eq!(double.oneshot(21).await?.value, 42);
/// # Ok(()) }
/// ```
pub struct NodeService<I, O>(pub(crate) BoxNode<I, O>);

impl<Request: Into<Envelope<I>>, I: Send + 'static, O: Send + 'static> Service<Request> for NodeService<I, O> {
    type Response = Envelope<O>;
    type Error = Failure;
    type Future = BoxFuture<'static, Result<Envelope<O>, Failure>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (node, input): (_, Envelope<I>) = (self.0.clone(), request.into());
        Box::pin(async move { run(&node, input).await })
    }
}

impl<I, O> Clone for NodeService<I, O> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<I, O> fmt::Debug for NodeService<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("NodeService").field(&self.0).finish()
    }
}
