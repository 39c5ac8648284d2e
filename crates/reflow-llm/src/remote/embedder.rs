//! Embeddings as a tool.

use std::{fmt, str::FromStr, sync::Arc};

use reflow_core::{Context, Name, Result, Tool};
use rig_core::{DynModel, operation::Embedding};

use super::{
    connection::Connection,
    spec::{Spec, SpecError},
    vendor::Protocol,
};
use crate::{ErrorClass, ModelError, budget, model::Identity};

/// OpenAI takes 300,000 tokens in one request, and a token is at least a byte.
const BATCH_BYTES: usize = 300_000;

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
}

impl Embedder {
    /// As [`Model::connect`](crate::Model::connect). Of the provider's own parameters it takes
    /// only `dimensions` and, for Ollama, `truncate`.
    pub fn connect(mut spec: Spec) -> Result<Self, SpecError> {
        let mut name = format!("{}:{}", spec.provider(), spec.model());
        let mut dimensions = None;
        if let Some(value) = spec.params.remove("dimensions") {
            let invalid = || SpecError::Invalid { name: "dimensions".into(), expected: "a whole number above zero" };
            let width = value.as_u64().filter(|&width| width > 0).ok_or_else(invalid)?;
            (name, dimensions) = (format!("{name}:{width}"), Some(width as usize));
        }
        let is_ollama = spec.vendor.protocol == Protocol::Ollama;
        // Left to itself, Ollama reads only the start of a long text.
        let truncate = is_ollama.then(|| spec.params.remove("truncate").unwrap_or(false.into()));
        if let Some(param) = spec.params.keys().next() {
            return Err(SpecError::Unsupported(format!("embeddings from {spec} take no `{param}`")));
        }
        spec.responses = Some(false);
        let mut connection = Connection::new(spec)?;
        if let Some(truncate) = truncate {
            connection.body_fields().insert("truncate".into(), truncate);
            connection.body_fields().extend(dimensions.map(|width| ("dimensions".to_owned(), width.into())));
        }
        let spec = &connection.spec;
        let model = match spec.vendor.protocol {
            Protocol::Ollama => connection.ollama().embedding(spec.model(), dimensions).erase(),
            Protocol::OpenAi(dialect) => {
                let mut model = connection.openai(dialect).embedding(spec.model(), dimensions);
                // Not every compatible server counts tokens.
                model.wire.provider.dialect.quirks.embedding.requires_usage = false;
                model.erase()
            }
            Protocol::Gemini => {
                let advice = "gemini's embeddings are reached as `openai/MODEL`, with its compatible `api_base`";
                return Err(SpecError::Unsupported(advice.into()));
            }
            Protocol::Anthropic => return Err(SpecError::Unsupported("anthropic has no embeddings".into())),
        };
        let identity = Identity::new(spec.provider(), spec.model());
        Ok(Self { identity, name: name.into(), connection: Arc::new(connection), model })
    }

    async fn embed(&self, texts: Vec<String>, cx: &mut Context) -> Result<Vec<Vec<f32>>, ModelError> {
        self.identity.begin("embeddings", texts.iter().map(String::len).sum(), cx).await?;
        self.connection.describe(cx);
        let most = self.model.capabilities().max_documents.max(1);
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
        let (connection, asked) = (&self.connection, texts.len());
        let response =
            connection.open(&self.model, texts)?.finish().await.map_err(|error| connection.failed(&error, false))?;
        budget::charge(connection.cost(&response.usage, response.model.as_deref()), cx);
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
