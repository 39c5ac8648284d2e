//! A provider as a tool: tracing, the token budget and error classes, the same for all.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::BoxFuture;
use reflow_core::{
    BoxNode, Cache, Context, Fingerprint, Limit, Name, Node, NodeExt, Result, Retry, Role, RunOptions, Shape, Tool,
    tool_node,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{ErrorClass, Finish, ModelError, Reply, Request, budget, content, reasoning};

/// Something that answers a [`Request`]. Implement it to add a provider; [`Model::from`] makes it a
/// tool, and adds the trace attributes, the token budget and the retry classes.
pub trait Provider: Send + Sync + 'static {
    /// The provider's name, such as `ollama`.
    fn name(&self) -> &str;

    /// The name of the model that it asks.
    fn model(&self) -> &str;

    /// Whether it sends a bill that its replies do not tell, so that no limit in dollars can hold.
    fn lacks_price(&self) -> bool {
        false
    }

    /// Makes one attempt, and passes text to [`Context::delta`] as it arrives. Tokens are reported
    /// on the reply or the error, not on `cx`. It may call a [`Model`] and pass on that call's
    /// tokens: they count once.
    fn complete(&self, request: Request, cx: &mut Context) -> impl Future<Output = Result<Reply, ModelError>> + Send;
}

trait Erased: Send + Sync {
    fn complete<'a>(&'a self, request: Request, cx: &'a mut Context) -> BoxFuture<'a, Result<Reply, ModelError>>;
}

impl<P: Provider> Erased for P {
    fn complete<'a>(&'a self, request: Request, cx: &'a mut Context) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(Provider::complete(self, request, cx))
    }
}

/// Any [`Provider`] as a [`Tool`] and a [`Node`]. Clones share its connections.
///
/// Its own [`timeout`](Self::timeout), [`limited`](Self::limited), [`retry`](Self::retry),
/// [`cached`](Self::cached) and [`or`](Self::or) give a model again. Any other node converts into one
/// once it is [boxed](NodeExt::boxed). Its step is always named `model`, so swapping one for another changes no path.
#[derive(Clone)]
pub struct Model {
    source: Source,
    /// The first that it asks. Unknown for a boxed node.
    provider: Option<Name>,
    lacks_price: bool,
}

#[derive(Clone)]
enum Source {
    Provider(Direct),
    Node(BoxNode<Request, Reply>),
}

#[derive(Clone)]
struct Direct {
    identity: Identity,
    provider: Arc<dyn Erased>,
}

impl Model {
    /// `model`, as a tool and as a node.
    pub fn name(&self) -> Name {
        "model".into()
    }

    /// Whether it is known to be a hosted model with no known price. A local one costs nothing.
    pub fn lacks_price(&self) -> bool {
        self.lacks_price
    }

    /// [`NodeExt::timeout`], as a model.
    #[must_use]
    pub fn timeout(self, timeout: Duration) -> Self {
        self.composed(|model| NodeExt::timeout(model, timeout))
    }

    /// [`NodeExt::limited`], as a model.
    #[must_use]
    pub fn limited(self, limit: Limit) -> Self {
        self.composed(|model| NodeExt::limited(model, limit))
    }

    /// [`NodeExt::retry`], as a model.
    #[must_use]
    pub fn retry(self, policy: impl Into<Retry>) -> Self {
        let policy: Retry = policy.into();
        self.composed(|model| NodeExt::retry(model, policy))
    }

    /// [`NodeExt::cached`], as a model.
    #[must_use]
    pub fn cached(self, cache: &Cache, name: impl Into<Name>, version: u32) -> Self {
        let name: Name = name.into();
        self.composed(|model| NodeExt::cached(model, cache, name, version))
    }

    /// Asks `other` for a reply that this model fails to give.
    #[must_use]
    pub fn or(mut self, other: impl Into<Self>) -> Self {
        let other: Self = other.into();
        self.lacks_price |= other.lacks_price;
        self.composed(|model| NodeExt::or(model, other))
    }

    fn composed<N: Node<Request, Reply> + 'static>(self, compose: impl FnOnce(Self) -> N) -> Self {
        let (provider, lacks_price) = (self.provider.clone(), self.lacks_price);
        Self { source: Source::Node(compose(self).boxed()), provider, lacks_price }
    }

    pub(crate) fn witness(&self) -> Witness {
        Witness(Arc::new(self.provider.clone().map_or_else(OnceLock::new, OnceLock::from)))
    }
}

/// Knows a model's provider, or learns it from the first call that it attends.
#[derive(Clone)]
pub(crate) struct Witness(Arc<OnceLock<Name>>);

impl Witness {
    pub fn attend(&self, options: RunOptions) -> RunOptions {
        if self.0.get().is_some() { options } else { options.extension(self.clone()) }
    }

    /// Names the provider on the current step.
    pub fn testify(&self, cx: &mut Context) {
        self.0.get().into_iter().for_each(|provider| cx.attribute("gen_ai.provider.name", provider.clone()));
    }
}

impl Direct {
    async fn complete(&self, request: Request, cx: &mut Context) -> Result<Reply, ModelError> {
        cx.resources().for_each(|Witness(seen)| _ = seen.get_or_init(|| self.identity.provider.clone()));
        self.identity.begin("chat", request.size(), cx).await?;
        content::record_request(cx, &request);
        if request.schema.is_some() {
            cx.attribute("gen_ai.output.type", "json");
        }
        let (outcome, cost) = budget::metered(self.provider.complete(request, cx)).await;
        budget::charge(cost, cx);
        let mut reply = outcome?;
        reply.text.drain(..reply.text.len() - reasoning::answer(&reply.text).len());
        if let Some(model) = &reply.model {
            cx.attribute("gen_ai.response.model", model);
        }
        cx.attribute("gen_ai.response.finish_reasons", reply.finish.as_str());
        cx.attribute("reflow.output.bytes", reply.text.len());
        content::record_reply(cx, &reply);
        let (class, advice) = match reply.finish {
            Finish::Stop | Finish::ToolCalls => return Ok(reply),
            Finish::Length => (ErrorClass::TokenCap, "; raise `max_tokens` or ask for less"),
            Finish::ContentFilter => (ErrorClass::ContentFilter, ""),
        };
        let (identity, tokens) = (&self.identity, reply.cost.output_tokens);
        Err(ModelError::new(class, format!("{identity} had written {tokens} tokens{advice}")))
    }
}

impl Node<Request, Reply> for Direct {
    async fn act(&self, request: Request, cx: &mut Context) -> Result<Reply> {
        self.complete(request, cx).await.map_err(|error| error.recorded(cx))
    }
}

/// Makes a call to a provider, which a test may be recording or replaying.
pub(crate) async fn call_outside<I: Serialize + Send, O: Serialize + DeserializeOwned + Send>(
    provider: &impl Node<I, O>,
    input: I,
    cx: &mut Context,
) -> Result<O> {
    if !cx.is_recorded() {
        return provider.act(input, cx).await;
    }
    cx.describe(|| &input);
    let output = Box::pin(cx.recorded(provider, input, Fingerprint::of)).await;
    budget::catch_up(cx);
    output.map_err(ModelError::restore)
}

impl<P: Provider> From<P> for Model {
    fn from(provider: P) -> Self {
        let identity = Identity::new(provider.name(), provider.model());
        let (name, lacks_price) = (Some(identity.provider.clone()), provider.lacks_price());
        Self {
            source: Source::Provider(Direct { identity, provider: Arc::new(provider) }),
            provider: name,
            lacks_price,
        }
    }
}

impl From<BoxNode<Request, Reply>> for Model {
    fn from(node: BoxNode<Request, Reply>) -> Self {
        Self { source: Source::Node(node), provider: None, lacks_price: false }
    }
}

impl Tool<Request, Reply> for Model {
    async fn call(&self, request: Request, cx: &mut Context) -> Result<Reply> {
        match &self.source {
            Source::Provider(direct) => call_outside(direct, request, cx).await,
            Source::Node(node) => node.perform(request, cx).await,
        }
    }

    fn name(&self) -> Name {
        self.name()
    }
}

impl Node<Request, Reply> for Model {
    fn act(&self, request: Request, cx: &mut Context) -> impl Future<Output = Result<Reply>> + Send {
        self.call(request, cx)
    }

    fn name(&self) -> Name {
        self.name()
    }

    async fn perform(&self, request: Request, cx: &mut Context) -> Result<Reply> {
        match &self.source {
            Source::Provider(_) => tool_node(self).perform(request, cx).await,
            Source::Node(node) => node.perform(request, cx).await,
        }
    }

    fn shape(&self) -> Shape {
        let mut shape = if let Source::Node(node) = &self.source { node.shape() } else { Shape::new("") };
        shape.name = self.name();
        shape
    }

    fn role(&self) -> Role {
        tool_node(self).role()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Source::Provider(direct) => write!(f, "Model({})", direct.identity),
            Source::Node(node) => write!(f, "Model({node:?})"),
        }
    }
}

/// Who is being asked.
#[derive(Clone)]
pub(crate) struct Identity {
    provider: Name,
    model: Name,
}

impl Identity {
    pub fn new(provider: &str, model: &str) -> Self {
        Self { provider: provider.to_owned().into(), model: model.to_owned().into() }
    }

    /// Describes a call on its step, and refuses it if the budget is spent.
    pub async fn begin(&self, operation: &'static str, input_bytes: usize, cx: &mut Context) -> Result<(), ModelError> {
        cx.attribute("gen_ai.operation.name", operation);
        cx.attribute("gen_ai.provider.name", self.provider.clone());
        cx.attribute("gen_ai.request.model", self.model.clone());
        cx.attribute("reflow.input.bytes", input_bytes);
        budget::check(cx).await
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.model)
    }
}
