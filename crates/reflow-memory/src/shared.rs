//! A memory attached to the steps of a graph.

use std::fmt::Display;
use std::sync::Arc;

use reflow_core::{Context, Name, Node, NodeExt, Result, Shape, Tool, Wrapper};

use crate::{Match, Memory, MemoryError, Query, Record};

/// The code of the hints that [`Shared::recall`] leaves. Each one's message is a record's text.
pub const RECALLED: &str = "memory.recalled";

/// One namespace of a [`Memory`], shared by steps: some [`remember`](Self::remember) their results,
/// and others [`recall`](Self::recall) them. An error of the memory fails the step.
#[derive(Debug)]
#[must_use]
pub struct Shared<M> {
    memory: Arc<M>,
    namespace: String,
    tag: Option<String>,
    limit: usize,
    threshold: f32,
}

impl<M: Memory> Shared<M> {
    /// Shares a namespace among all runs. For one per user or tenant, see [`per_tag`](Self::per_tag).
    pub fn new(memory: M, namespace: impl Into<String>) -> Self {
        Self { memory: Arc::new(memory), namespace: namespace.into(), tag: None, limit: 5, threshold: 0.2 }
    }

    /// Gives each value of this tag its own namespace, `namespace/value`. A run without the tag fails.
    pub fn per_tag(self, key: impl Into<String>) -> Self {
        Self { tag: Some(key.into()), ..self }
    }

    /// Recalls at most this many records. The default is 5.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Recalls only records with this score or more. The default is 0.2.
    pub fn threshold(self, threshold: f32) -> Self {
        Self { threshold, ..self }
    }

    /// Stores the output that `node` settles on, with the node's name as the metadata `source`.
    ///
    /// The step ends once the records are stored, so every step that follows it can recall them.
    pub fn remember<I: Send, O: Memorable + Send, N: Node<I, O>>(&self, node: N) -> impl Node<I, O> + use<I, O, N, M> {
        node.wrap(Remember(Storing(self.clone())))
    }

    /// Searches with the input's text before `node` resolves, and leaves each match, best first,
    /// as a hint with the code [`RECALLED`]. A text that is already such a hint is not repeated.
    pub fn recall<I: Display + Send, O: Send, N: Node<I, O>>(&self, node: N) -> impl Node<I, O> + use<I, O, N, M> {
        node.wrap(Recall(Querying(self.clone())))
    }

    /// A tool that takes a query and returns the texts that [`recall`](Self::recall) would find.
    ///
    /// For an agent: `AgentTool::new("Searches your notes", notes.search_tool("search_notes"))`.
    /// The namespace comes from the run, so a model cannot choose another.
    pub fn search_tool<N: Into<Name>>(&self, name: N) -> impl Tool<String, Vec<String>> + use<M, N> {
        Offered(name.into(), Querying(self.clone()))
    }

    /// A tool that stores a text and returns its id. The tool's name becomes the metadata `source`.
    pub fn store_tool<N: Into<Name>>(&self, name: N) -> impl Tool<String, String> + use<M, N> {
        Offered(name.into(), Storing(self.clone()))
    }

    fn namespace(&self, cx: &Context) -> Result<String> {
        let Some(key) = &self.tag else { return Ok(self.namespace.clone()) };
        match cx.tag(key) {
            Some(value) if !value.is_empty() => Ok(format!("{}/{value}", self.namespace)),
            _ => {
                Err(MemoryError::Invalid(format!("this memory is kept per tag `{key}`, which the run lacks"))
                    .classify())
            }
        }
    }
}

impl<M> Clone for Shared<M> {
    fn clone(&self) -> Self {
        Self { memory: self.memory.clone(), namespace: self.namespace.clone(), tag: self.tag.clone(), ..*self }
    }
}

/// An output that [`Shared::remember`] can store.
pub trait Memorable {
    /// The records to store. Those with blank text are left out.
    fn records(&self) -> Vec<Record>;
}

impl Memorable for Record {
    fn records(&self) -> Vec<Record> {
        vec![self.clone()]
    }
}

impl Memorable for String {
    fn records(&self) -> Vec<Record> {
        vec![Record::new(self)]
    }
}

impl Memorable for &str {
    fn records(&self) -> Vec<Record> {
        vec![Record::new(*self)]
    }
}

impl<T: Memorable> Memorable for Option<T> {
    fn records(&self) -> Vec<Record> {
        self.iter().flat_map(T::records).collect()
    }
}

impl<T: Memorable> Memorable for Vec<T> {
    fn records(&self) -> Vec<Record> {
        self.iter().flat_map(T::records).collect()
    }
}

/// The first of a pair, such as the answer of an agent's chat.
impl<T: Memorable, Rest> Memorable for (T, Rest) {
    fn records(&self) -> Vec<Record> {
        self.0.records()
    }
}

struct Remember<M>(Storing<M>);

// Stores around the node and not in a settle, where a storage error would count as a verdict on the output.
impl<I: Send, O: Memorable + Send, M: Memory> Wrapper<I, O> for Remember<M> {
    const NEEDS_OWN_STEP: bool = true;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let output = if cx.path_version() == 1 { cx.run(node, input).await? } else { node.perform(input, cx).await? };
        let mut records = output.records();
        records.retain(|record| !record.text.trim().is_empty());
        for record in &mut records {
            record.metadata.entry("source".into()).or_insert_with(|| node.name().to_string());
        }
        cx.call(&self.0, records).await?;
        Ok(output)
    }

    fn shape(&self, node: Shape) -> Shape {
        node.note("remembered")
    }
}

struct Recall<M>(Querying<M>);

impl<I: Display + Send, O: Send, M: Memory> Wrapper<I, O> for Recall<M> {
    const NEEDS_OWN_STEP: bool = true;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        for Match { record, .. } in cx.call(&self.0, input.to_string()).await? {
            if !cx.hints_with(RECALLED).any(|hint| hint.message() == record.text) {
                cx.hint(RECALLED, record.text);
            }
        }
        node.perform(input, cx).await
    }

    fn shape(&self, node: Shape) -> Shape {
        node.note("recalls")
    }
}

struct Storing<M>(Shared<M>);

impl<M: Memory> Tool<Vec<Record>, Vec<String>> for Storing<M> {
    async fn call(&self, records: Vec<Record>, cx: &mut Context) -> Result<Vec<String>> {
        let namespace = self.0.namespace(cx)?;
        let ids = self.0.memory.store(&namespace, records, Some(cx)).await?;
        cx.attribute("memory.records", ids.len());
        Ok(ids)
    }

    fn name(&self) -> Name {
        "memory.store".into()
    }
}

struct Querying<M>(Shared<M>);

impl<M: Memory> Tool<String, Vec<Match>> for Querying<M> {
    async fn call(&self, text: String, cx: &mut Context) -> Result<Vec<Match>> {
        let namespace = self.0.namespace(cx)?;
        let query = Query::new(text).limit(self.0.limit).threshold(self.0.threshold);
        let matches = self.0.memory.query(&namespace, query, Some(cx)).await?;
        cx.attribute("memory.records", matches.len());
        Ok(matches)
    }

    fn name(&self) -> Name {
        "memory.query".into()
    }
}

/// Searching or storing as a model sees it: under a name of the user's, and in plain text.
struct Offered<T>(Name, T);

impl<M: Memory> Tool<String, Vec<String>> for Offered<Querying<M>> {
    async fn call(&self, text: String, cx: &mut Context) -> Result<Vec<String>> {
        Ok(cx.call(&self.1, text).await?.into_iter().map(|found| found.record.text).collect())
    }

    fn name(&self) -> Name {
        self.0.clone()
    }
}

impl<M: Memory> Tool<String, String> for Offered<Storing<M>> {
    async fn call(&self, text: String, cx: &mut Context) -> Result<String> {
        Ok(cx.call(&self.1, vec![Record::new(text).with("source", self.0.to_string())]).await?.concat())
    }

    fn name(&self) -> Name {
        self.0.clone()
    }
}
