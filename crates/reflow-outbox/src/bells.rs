//! News within one process, which need not wait for the database to pass it on.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::watch;
use tokio::time::Instant;

use crate::pool::Pool;
use crate::sql::sql;
use crate::watch::Waiters;

/// The full path of a connection's SQLite file.
pub(crate) const FILE: &str = "SELECT file FROM pragma_database_list WHERE name = 'main'";

/// SQLite tells nobody of a change, so all outboxes on a file share their bells.
static BY_FILE: Mutex<BTreeMap<String, Weak<Bells>>> = Mutex::new(BTreeMap::new());

/// When this process last gave a queue work.
pub(crate) type Bell = watch::Receiver<Option<Instant>>;

#[derive(Default)]
pub(crate) struct Bells {
    queues: Mutex<HashMap<String, watch::Sender<Option<Instant>>>>,
    pub waiters: Waiters,
}

impl Bells {
    pub(crate) async fn of(pool: &Pool) -> sqlx::Result<Arc<Self>> {
        let Pool::Sqlite(_) = pool else { return Ok(Arc::default()) };
        let (file,): (String,) = sql(FILE).first(pool).await?.unwrap_or_default();
        let mut by_file = lock(&BY_FILE);
        by_file.retain(|_, bells| bells.strong_count() > 0);
        let bells = by_file.get(&file).and_then(Weak::upgrade).unwrap_or_default();
        by_file.insert(file, Arc::downgrade(&bells));
        Ok(bells)
    }

    pub(crate) fn of_file(file: &str) -> Option<Arc<Self>> {
        lock(&BY_FILE).get(file)?.upgrade()
    }

    pub(crate) fn bell(&self, queue: &str) -> Bell {
        lock(&self.queues).entry(queue.into()).or_default().subscribe()
    }

    /// Has this process's workers look at a queue.
    pub(crate) fn ring(&self, queue: &str) {
        if let Some(bell) = lock(&self.queues).get(queue) {
            bell.send_replace(Some(Instant::now()));
        }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
