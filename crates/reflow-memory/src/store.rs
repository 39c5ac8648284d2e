//! `Store`: an embedder and a database, as a `Memory`.

use std::{fmt, path::Path, sync::Arc};

use reflow_core::{Context, Result, Tool};

use crate::{
    Match, Memory, MemoryError, Query, Record,
    backend::Backend,
    embedder::Embedder,
    rows::{Hit, Identity, MAX_TEXT_BYTES, Row, Search},
    sqlite::Sqlite,
};

const MAX_NAMESPACE_BYTES: usize = 1024;
const MAX_LIMIT: usize = 1000;

/// A [`Memory`] in SQLite or Postgres. Clones share it. It needs a tokio runtime.
///
/// Opening one calls the embedder once. A store that exists is refused if another embedder made
/// it: one with another name, dimension, or vector for a fixed sentence.
#[derive(Clone)]
pub struct Store {
    embedder: Arc<Embedder>,
    backend: Arc<Backend>,
}

impl Store {
    /// Opens or makes an SQLite file, which several processes may use at once.
    pub async fn open(
        path: impl AsRef<Path>,
        embedder: impl Tool<Vec<String>, Vec<Vec<f32>>> + 'static,
    ) -> Result<Self, MemoryError> {
        let path = path.as_ref();
        let embedder = Embedder::probe(embedder).await?;
        let opened = Sqlite::open(Some(path), &embedder.identity).await;
        let (store, stored) = opened.map_err(|error| match error {
            MemoryError::Database(cause) => MemoryError::database(format!("{}: {cause}", path.display())),
            other => other,
        })?;
        Self::new(embedder, Backend::Sqlite(store), stored)
    }

    /// Makes a store that lasts until its last clone is dropped.
    pub async fn in_memory(embedder: impl Tool<Vec<String>, Vec<Vec<f32>>> + 'static) -> Result<Self, MemoryError> {
        let embedder = Embedder::probe(embedder).await?;
        let (store, stored) = Sqlite::open(None, &embedder.identity).await?;
        Self::new(embedder, Backend::Sqlite(store), stored)
    }

    /// Connects to Postgres with pgvector 0.8 or later, and makes the tables in the current schema.
    #[cfg(feature = "postgres")]
    pub async fn postgres(
        url: &str,
        embedder: impl Tool<Vec<String>, Vec<Vec<f32>>> + 'static,
    ) -> Result<Self, MemoryError> {
        let embedder = Embedder::probe(embedder).await?;
        let (store, stored) = crate::postgres::Postgres::connect(url, &embedder.identity).await?;
        Self::new(embedder, Backend::Postgres(store), stored)
    }

    /// Limits the memory that SQLite's search indexes keep, for this store and its clones. The default is 256 MiB.
    ///
    /// The namespace that was searched longest ago goes first. One namespace that is larger than
    /// the limit is kept beside the others. Postgres keeps no index here.
    #[must_use]
    pub fn cache_bytes(self, bytes: usize) -> Self {
        match &*self.backend {
            Backend::Sqlite(store) => store.limit_cache(bytes),
            #[cfg(feature = "postgres")]
            Backend::Postgres(_) => {}
        }
        self
    }

    fn new(embedder: Embedder, backend: Backend, stored: Identity) -> Result<Self, MemoryError> {
        embedder.recognise(stored)?;
        Ok(Self { embedder: Arc::new(embedder), backend: Arc::new(backend) })
    }

    /// Runs database work as a task, so that a caller who stops polling holds no lock, and one who
    /// is cancelled leaves nothing half done.
    async fn spawn<T, F>(&self, namespace: &str, work: impl FnOnce(Arc<Backend>, String) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, MemoryError>> + Send + 'static,
    {
        let task = tokio::spawn(work(self.backend.clone(), namespace.to_owned()));
        task.await.unwrap_or_else(|error| Err(error.into())).map_err(MemoryError::classify)
    }

    async fn remove(&self, namespace: &str, ids: Option<Vec<String>>) -> Result<u64> {
        check_namespace(namespace)?;
        self.spawn(namespace, |backend, namespace| async move { backend.delete(&namespace, ids.as_deref()).await })
            .await
    }
}

impl Memory for Store {
    async fn store(&self, namespace: &str, records: Vec<Record>, cx: Option<&mut Context>) -> Result<Vec<String>> {
        check_namespace(namespace)?;
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let rows = records.iter().map(|record| Row::new(namespace, record));
        let mut rows = rows.collect::<Result<Vec<_>, _>>().map_err(MemoryError::classify)?;
        let texts = records.into_iter().map(|record| record.text).collect();
        for (row, embedding) in rows.iter_mut().zip(self.embedder.embed(texts, cx).await?) {
            row.embedding = embedding;
        }
        let ids = rows.iter().map(|row| row.id.clone()).collect();
        self.spawn(namespace, |backend, namespace| async move { backend.insert(&namespace, rows).await }).await?;
        Ok(ids)
    }

    async fn query(&self, namespace: &str, query: Query, cx: Option<&mut Context>) -> Result<Vec<Match>> {
        check_namespace(namespace)?;
        check_query(&query)?;
        let Query { text, limit, threshold } = query;
        if limit == 0 || text.trim().is_empty() {
            return Ok(Vec::new());
        }
        let embedding = self.embedder.embed(vec![text], cx).await?.remove(0);
        let search = Search { embedding, limit, threshold };
        self.spawn(namespace, |backend, namespace| async move {
            let mut hits = backend.search(&namespace, search).await?;
            hits.retain(|hit| hit.score >= threshold);
            hits.sort_unstable_by(|a, b| b.score.total_cmp(&a.score).then_with(|| a.id.cmp(&b.id)));
            hits.into_iter().take(limit).map(decode).collect()
        })
        .await
    }

    async fn delete(&self, namespace: &str, ids: &[String]) -> Result<u64> {
        // No id holds a NUL, which Postgres would refuse.
        let ids = ids.iter().filter(|id| !id.contains('\0')).cloned().collect();
        self.remove(namespace, Some(ids)).await
    }

    async fn clear(&self, namespace: &str) -> Result<u64> {
        self.remove(namespace, None).await
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Identity { name, probe } = &self.embedder.identity;
        f.debug_struct("Store").field("embedder", name).field("dimension", &probe.len()).finish_non_exhaustive()
    }
}

fn decode(Hit { id, record, score }: Hit) -> Result<Match, MemoryError> {
    match serde_json::from_str(&record) {
        Ok(record) => Ok(Match { id, record, score }),
        Err(cause) => Err(MemoryError::database(format!("record {id} is damaged: {cause}"))),
    }
}

fn check_namespace(namespace: &str) -> Result<()> {
    if namespace.is_empty() || namespace.len() > MAX_NAMESPACE_BYTES || namespace.contains('\0') {
        return invalid(format!("a namespace is 1 to {MAX_NAMESPACE_BYTES} bytes with no NUL"));
    }
    Ok(())
}

fn check_query(Query { text, limit, threshold }: &Query) -> Result<()> {
    if *limit > MAX_LIMIT {
        invalid(format!("a query's limit is at most {MAX_LIMIT}, not {limit}"))
    } else if !(-1.0..=1.0).contains(threshold) {
        invalid(format!("a query's threshold is from -1 to 1, not {threshold}"))
    } else if text.len() > MAX_TEXT_BYTES {
        invalid(format!("a query of {} bytes is over the limit of {MAX_TEXT_BYTES}", text.len()))
    } else {
        Ok(())
    }
}

fn invalid(message: String) -> Result<()> {
    Err(MemoryError::Invalid(message).classify())
}
