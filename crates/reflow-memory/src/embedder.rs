//! Any embedding tool, held to what a store needs of it.

use reflow_core::{BoxNode, Context, Node, NodeExt, Result, Tool, run, tool_node};

use crate::{
    MemoryError,
    rows::{Identity, dot},
};

/// Texts per call, within what hosted embedders take in one request.
const BATCH: usize = 32;
/// The longest vector that pgvector stores.
const MAX_DIMENSION: usize = 16_000;
/// Stores hold this sentence's vector, so it can never change.
const PROBE: &str = "Reflow remembers which embedder wrote this memory.";
/// Above the noise between builds of one model, below the likeness of two models.
const SAME_MODEL: f64 = 0.98;

pub(crate) struct Embedder {
    tool: BoxNode<Vec<String>, Vec<Vec<f32>>>,
    pub identity: Identity,
}

impl Embedder {
    /// Calls the tool once, to learn its dimension and to recognise it later.
    pub async fn probe(tool: impl Tool<Vec<String>, Vec<Vec<f32>>> + 'static) -> Result<Self, MemoryError> {
        let tool = tool_node(tool).boxed();
        let probed = run(&tool, vec![PROBE.to_owned()]).await;
        let vectors = probed.map_err(|failure| MemoryError::Embedder(failure.into()))?.value;
        let dimension = vectors.first().map_or(0, Vec::len);
        if !(1..=MAX_DIMENSION).contains(&dimension) {
            return Err(MemoryError::Invalid(format!(
                "the embedder returned {dimension} dimensions; a memory takes 1 to {MAX_DIMENSION}"
            )));
        }
        let probe = unit_vectors(vectors, 1, dimension)?.remove(0);
        Ok(Self { identity: Identity { name: tool.name().to_string(), probe }, tool })
    }

    /// Refuses a store that another embedder made.
    pub fn recognise(&self, stored: Identity) -> Result<(), MemoryError> {
        let given = &self.identity;
        let alike = given.probe == stored.probe || dot(&given.probe, stored.probe.iter().copied()) >= SAME_MODEL;
        if alike && given.name == stored.name && given.probe.len() == stored.probe.len() {
            return Ok(());
        }
        Err(MemoryError::WrongEmbedder {
            stored: stored.name,
            stored_dimension: stored.probe.len(),
            given: given.name.clone(),
            given_dimension: given.probe.len(),
        })
    }

    /// One unit vector for each text.
    pub async fn embed(&self, texts: Vec<String>, mut cx: Option<&mut Context>) -> Result<Vec<Vec<f32>>> {
        let mut vectors = Vec::with_capacity(texts.len());
        let mut texts = texts.into_iter();
        while texts.len() > 0 {
            let batch: Vec<_> = texts.by_ref().take(BATCH).collect();
            let count = batch.len();
            let batch = match &mut cx {
                Some(cx) => cx.run(&self.tool, batch).await?,
                None => run(&self.tool, batch).await?.value,
            };
            let dimension = self.identity.probe.len();
            vectors.extend(unit_vectors(batch, count, dimension).map_err(MemoryError::classify)?);
        }
        Ok(vectors)
    }
}

fn unit_vectors(mut vectors: Vec<Vec<f32>>, count: usize, dimension: usize) -> Result<Vec<Vec<f32>>, MemoryError> {
    let refuse = |what| Err(MemoryError::Invalid(format!("the embedder returned {what}")));
    if vectors.len() != count {
        return refuse(format!("{} vectors for {count} texts", vectors.len()));
    }
    for vector in &mut vectors {
        if vector.len() != dimension {
            return refuse(format!("{} dimensions, and this memory has {dimension}", vector.len()));
        }
        let length = dot(vector, vector.iter().copied()).sqrt();
        if !length.is_finite() {
            return refuse("a value that is not a finite number".into());
        }
        // A zero vector stays, and scores 0 against everything.
        if length > 0.0 {
            vector.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
        }
    }
    Ok(vectors)
}
