//! A provider as a tool: tracing, the token budget and error classes, the same for all.

use std::{fmt, str::FromStr, sync::Arc};

use futures::future::BoxFuture;
use reflow_core::{Context, Name, Result, Tool};

use crate::{
    ErrorClass, Finish, ModelError, Reply, Request, Spec, SpecError, budget, content, reasoning, remote::Chat,
};

/// Something that answers a [`Request`]. Implement it to add a provider; [`Model::from`] makes it a
/// tool, and adds the trace attributes, the token budget and the retry classes.
pub trait Provider: Send + Sync + 'static {
    /// The provider's name, such as `ollama`.
    fn name(&self) -> &str;

    /// The name of the model that it asks.
    fn model(&self) -> &str;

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

/// Any [`Provider`] as a [`Tool`]. Clones share its connections.
///
/// Its step is always named `model`, so swapping one provider for another changes no path.
#[derive(Clone)]
pub struct Model {
    identity: Identity,
    provider: Arc<dyn Erased>,
}

impl Model {
    /// Reads the key and the endpoint from the environment, where the spec gives none. Nothing is
    /// sent until the first call. `"provider/model".parse()` does the same from a string.
    pub fn connect(spec: Spec) -> Result<Self, SpecError> {
        Chat::connect(spec).map(Self::from)
    }

    pub(crate) fn provider_name(&self) -> Name {
        self.identity.provider.clone()
    }

    async fn complete(&self, request: Request, cx: &mut Context) -> Result<Reply, ModelError> {
        self.identity.begin("chat", request.size(), cx)?;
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

impl<P: Provider> From<P> for Model {
    fn from(provider: P) -> Self {
        Self { identity: Identity::new(provider.name(), provider.model()), provider: Arc::new(provider) }
    }
}

impl FromStr for Model {
    type Err = SpecError;

    fn from_str(spec: &str) -> Result<Self, SpecError> {
        Self::connect(spec.parse()?)
    }
}

impl Tool<Request, Reply> for Model {
    async fn call(&self, request: Request, cx: &mut Context) -> Result<Reply> {
        self.complete(request, cx).await.map_err(|error| error.recorded(cx))
    }

    fn name(&self) -> Name {
        "model".into()
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({})", self.identity)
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
    pub fn begin(&self, operation: &'static str, input_bytes: usize, cx: &mut Context) -> Result<(), ModelError> {
        cx.attribute("gen_ai.operation.name", operation);
        cx.attribute("gen_ai.provider.name", self.provider.clone());
        cx.attribute("gen_ai.request.model", self.model.clone());
        cx.attribute("reflow.input.bytes", input_bytes);
        budget::check(cx)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.provider, self.model)
    }
}
