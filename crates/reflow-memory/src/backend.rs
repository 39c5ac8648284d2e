//! The choice between the back ends.

#[cfg(feature = "postgres")]
use crate::postgres::Postgres;
use crate::rows::{Hit, Row, Search};
use crate::{MemoryError, sqlite::Sqlite};

pub(crate) enum Backend {
    Sqlite(Sqlite),
    #[cfg(feature = "postgres")]
    Postgres(Postgres),
}

impl Backend {
    pub async fn insert(&self, namespace: &str, rows: Vec<Row>) -> Result<(), MemoryError> {
        match self {
            Self::Sqlite(store) => store.insert(namespace, &rows).await,
            #[cfg(feature = "postgres")]
            Self::Postgres(store) => store.insert(namespace, rows).await,
        }
    }

    pub async fn search(&self, namespace: &str, search: Search) -> Result<Vec<Hit>, MemoryError> {
        match self {
            Self::Sqlite(store) => store.search(namespace, search).await,
            #[cfg(feature = "postgres")]
            Self::Postgres(store) => store.search(namespace, search).await,
        }
    }

    pub async fn delete(&self, namespace: &str, ids: Option<&[String]>) -> Result<u64, MemoryError> {
        match self {
            Self::Sqlite(store) => store.delete(namespace, ids).await,
            #[cfg(feature = "postgres")]
            Self::Postgres(store) => store.delete(namespace, ids).await,
        }
    }
}
