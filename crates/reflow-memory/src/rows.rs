//! What the back ends share: the stored shapes, and how they are written.

use sha2::{Digest, Sha256};
use sqlx::{Database, Encode, QueryBuilder, Type, query_builder::Separated};

use crate::{MemoryError, Record};

pub(crate) const SCHEMA_VERSION: i32 = 1;
pub(crate) const MAX_TEXT_BYTES: usize = 1 << 20;
/// Well within each database's limit on parameters.
const ROWS_PER_INSERT: usize = 256;

/// How a store recognises its embedder: by name, and by its vector for a fixed sentence.
pub(crate) struct Identity {
    pub name: String,
    pub probe: Vec<f32>,
}

pub(crate) struct Row {
    pub id: String,
    /// JSON, which unlike a Postgres string can hold any text.
    pub record: String,
    pub embedding: Vec<f32>,
}

impl Row {
    /// A row that still lacks its embedding. The id follows from the content, so that a retried
    /// step stores nothing twice.
    pub fn new(namespace: &str, record: &Record) -> Result<Self, MemoryError> {
        if record.text.trim().is_empty() {
            return Err(MemoryError::Invalid("a record's text is blank".into()));
        }
        let record = serde_json::to_string(record).map_err(MemoryError::database)?;
        if record.len() > MAX_TEXT_BYTES {
            return Err(MemoryError::Invalid(format!(
                "a record of {} bytes is over the limit of {MAX_TEXT_BYTES}; split its text",
                record.len()
            )));
        }
        let digest = Sha256::new().chain_update(namespace).chain_update([0]).chain_update(&record);
        Ok(Self { id: hex::encode(&digest.finalize()[..16]), record, embedding: Vec::new() })
    }
}

/// The statements that add those of `rows` that are new. Databases differ only in how they take a vector.
pub(crate) fn inserts<Db: Database>(
    namespace: &str,
    rows: &[Row],
    bind_vector: fn(&mut Separated<'_, Db, &'static str>, &[f32]),
) -> impl Iterator<Item = QueryBuilder<Db>>
where
    for<'a> &'a str: Encode<'a, Db> + Type<Db>,
{
    rows.chunks(ROWS_PER_INSERT).map(move |batch| {
        let mut insert = QueryBuilder::new("INSERT INTO reflow_memory (id, namespace, record, embedding) ");
        insert.push_values(batch, |mut values, row| {
            values.push_bind(row.id.as_str()).push_bind(namespace).push_bind(row.record.as_str());
            bind_vector(&mut values, &row.embedding);
        });
        insert.push(" ON CONFLICT (id) DO NOTHING");
        insert
    })
}

pub(crate) struct Search {
    pub embedding: Vec<f32>,
    pub limit: usize,
    pub threshold: f32,
}

impl Search {
    /// Cosine similarity, since stored and asked vectors have unit length.
    pub fn score(&self, stored: impl IntoIterator<Item = f32>) -> f32 {
        dot(&self.embedding, stored).clamp(-1.0, 1.0) as f32
    }
}

pub(crate) struct Hit {
    pub id: String,
    pub record: String,
    pub score: f32,
}

pub(crate) fn check_version(found: i32) -> Result<(), MemoryError> {
    match found {
        SCHEMA_VERSION => Ok(()),
        _ => Err(MemoryError::NewerSchema { found, supported: SCHEMA_VERSION }),
    }
}

pub(crate) fn dot(left: &[f32], right: impl IntoIterator<Item = f32>) -> f64 {
    left.iter().zip(right).map(|(&a, b)| f64::from(a) * f64::from(b)).sum()
}

pub(crate) fn to_bytes(vector: &[f32]) -> Vec<u8> {
    vector.iter().flat_map(|value| value.to_le_bytes()).collect()
}

pub(crate) fn from_bytes(bytes: &[u8]) -> impl Iterator<Item = f32> {
    bytes.as_chunks().0.iter().map(|&chunk| f32::from_le_bytes(chunk))
}
