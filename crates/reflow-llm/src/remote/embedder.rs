//! Embeddings as a tool.

use std::{fmt, str::FromStr, sync::Arc};

use reflow_core::{Context, Name, Result, Tool};
use rig_core::{DynModel, operation::Embedding};

use super::{
    connection::Connection,
    spec::{Spec, SpecError},
};
use crate::{ErrorClass, ModelError, Reply, budget, model::Identity, vendor::Protocol};

/// OpenAI takes 300,000 tokens in one request, and a token is at least a byte.
const BATCH_BYTES: usize = 300_000;

/// The texts that Gemini takes in one request.
const GEMINI_BATCH: usize = 100;

/// An embedding model as a [`Tool`]: one vector for each text, in order.
///
/// A long list goes in several requests, one after another. The tool is named after the provider
/// and the model, so that a store can tell whose vectors it holds.
#[derive(Clone)]
pub struct Embedder {
    identity: Identity,
    name: Name,
    connection: Arc<Connection>,
    model: DynModel<Embedding>,
    batch_texts: usize,
    /// In bytes, for a provider that would cut a longer text and not say so.
    longest_text: usize,
}

impl Embedder {
    /// As [`Model::connect`](crate::Model::connect). Of the provider's own parameters it takes
    /// only `dimensions` and, for Ollama and Gemini, `truncate`.
    pub fn connect(mut spec: Spec) -> Result<Self, SpecError> {
        let mut name = format!("{}:{}", spec.provider(), spec.model());
        let mut dimensions = None;
        if let Some(value) = spec.params.remove("dimensions") {
            let invalid = || SpecError::Invalid { name: "dimensions".into(), expected: "a whole number above zero" };
            let width = value.as_u64().filter(|&width| width > 0).ok_or_else(invalid)?;
            (name, dimensions) = (format!("{name}:{width}"), Some(width as usize));
        }
        let protocol = spec.vendor.protocol;
        // Left to themselves, these read only the start of a long text.
        let truncate =
            match matches!(protocol, Protocol::Ollama | Protocol::Gemini).then(|| spec.params.remove("truncate")) {
                Some(Some(value)) => {
                    value.as_bool().ok_or(SpecError::Invalid { name: "truncate".into(), expected: "true or false" })?
                }
                _ => false,
            };
        if let Some(param) = spec.params.keys().next() {
            return Err(SpecError::Unsupported(format!("embeddings from {spec} take no `{param}`")));
        }
        spec.responses = Some(false);
        let mut connection = Connection::new(spec)?;
        if protocol == Protocol::Ollama {
            connection.add_field("truncate", truncate);
            dimensions.into_iter().for_each(|width| connection.add_field("dimensions", width));
        }
        let spec = &connection.spec;
        let model = match protocol {
            Protocol::Ollama => connection.ollama().embedding(spec.model(), dimensions).erase(),
            Protocol::OpenAi(dialect) => {
                let mut model = connection.openai(dialect).embedding(spec.model(), dimensions);
                // Not every compatible server counts tokens.
                model.wire.provider.dialect.quirks.embedding.requires_usage = false;
                model.erase()
            }
            Protocol::Gemini => {
                // rig would ask for 768 from a model that it does not know.
                let width = dimensions.or(spec.model().starts_with("gemini-embedding").then_some(3072));
                connection.gemini().embedding(spec.model(), width).erase()
            }
            Protocol::Anthropic => return Err(SpecError::Unsupported("anthropic has no embeddings".into())),
        };
        let identity = Identity::new(spec.provider(), spec.model());
        let is_gemini = protocol == Protocol::Gemini;
        let batch_texts = if is_gemini { GEMINI_BATCH } else { model.capabilities().max_documents.max(1) };
        // Its models read 2,048 or 8,192 tokens, and a token may be a single byte.
        let longest_text = match spec.model() {
            _ if !is_gemini || truncate => usize::MAX,
            model if model.starts_with("gemini-embedding-2") => 8000,
            _ => 2000,
        };
        Ok(Self { identity, name: name.into(), connection: Arc::new(connection), model, batch_texts, longest_text })
    }

    async fn embed(&self, texts: Vec<String>, cx: &mut Context) -> Result<Vec<Vec<f32>>, ModelError> {
        self.identity.begin("embeddings", texts.iter().map(String::len).sum(), cx).await?;
        self.connection.describe(cx);
        let (most, longest) = (self.batch_texts, self.longest_text);
        if let Some(bytes) = texts.iter().map(String::len).find(|&bytes| bytes > longest) {
            let advice = "split it, or set `truncate=true`";
            let detail = format!("a text has {bytes} bytes, and past {longest} its end may go unread; {advice}");
            return Err(self.connection.error(ErrorClass::ContextTooLong, &detail));
        }
        let mut vectors = Vec::with_capacity(texts.len());
        let mut texts = texts.into_iter().peekable();
        while let Some(first) = texts.next() {
            budget::check(cx).await?;
            let (mut bytes, mut batch) = (first.len(), vec![first]);
            while let Some(text) = texts.next_if(|text| batch.len() < most && bytes + text.len() <= BATCH_BYTES) {
                bytes += text.len();
                batch.push(text);
            }
            vectors.extend(self.connection.in_time(self.request(batch, cx)).await?);
        }
        Ok(vectors)
    }

    async fn request(&self, texts: Vec<String>, cx: &mut Context) -> Result<Vec<Vec<f32>>, ModelError> {
        let (connection, asked, bytes) = (&self.connection, texts.len(), texts.iter().map(String::len).sum());
        let response =
            connection.open(&self.model, texts)?.finish().await.map_err(|error| connection.failed(&error, false))?;
        let mut cost = connection.cost(&response.usage, response.model.as_deref());
        if cost.usage().total() == 0 && cost.known_dollars() == 0.0 {
            cost = connection.estimate(bytes, &Reply::default());
            cx.attribute("reflow.usage.estimated", true);
        }
        budget::charge(cost, cx);
        if let Some(model) = response.model {
            cx.attribute("gen_ai.response.model", model);
        }
        let got = response.embeddings.len();
        if got != asked {
            return Err(connection.error(ErrorClass::Malformed, &format!("{got} vectors for {asked} texts")));
        }
        if response.embeddings.iter().any(|embedding| embedding.vec.is_empty()) {
            return Err(connection.error(ErrorClass::Malformed, "a vector is empty"));
        }
        // OpenAI's protocol pairs a vector with its text by `index`, which rig ignores.
        let mut embeddings: Vec<_> = response.embeddings.into_iter().enumerate().collect();
        embeddings.sort_by_key(|&(position, _)| response.raw["data"][position]["index"].as_u64());
        let narrow = |vector: Vec<f64>| vector.iter().map(|&number| number as f32).collect();
        Ok(embeddings.into_iter().map(|(_, embedding)| narrow(embedding.vec)).collect())
    }
}

impl FromStr for Embedder {
    type Err = SpecError;

    fn from_str(spec: &str) -> Result<Self, SpecError> {
        Self::connect(spec.parse()?)
    }
}

impl Tool<Vec<String>, Vec<Vec<f32>>> for Embedder {
    async fn call(&self, texts: Vec<String>, cx: &mut Context) -> Result<Vec<Vec<f32>>> {
        crate::model::call_outside(&Direct(self), texts, cx).await
    }

    fn name(&self) -> Name {
        self.name.clone()
    }
}

struct Direct<'a>(&'a Embedder);

impl reflow_core::Node<Vec<String>, Vec<Vec<f32>>> for Direct<'_> {
    async fn act(&self, texts: Vec<String>, cx: &mut Context) -> Result<Vec<Vec<f32>>> {
        self.0.embed(texts, cx).await.map_err(|error| error.recorded(cx))
    }
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Embedder({})", self.identity)
    }
}
