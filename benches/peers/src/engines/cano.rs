//! Tasks share an atomic, which is faster than the key-value store of cano's examples. Like the
//! other engines' steps they are not retried, which cano's are by default.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cano::prelude::*;

use crate::contest::Entry;
use crate::work::{SEED, double};

#[derive(Clone)]
struct Double {
    value: Arc<AtomicU64>,
    next: u8,
}

#[task(state = u8)]
impl Double {
    fn config(&self) -> TaskConfig {
        TaskConfig::minimal()
    }

    async fn run_bare(&self) -> Result<TaskResult<u8>, CanoError> {
        self.value.store(double(self.value.load(Relaxed)), Relaxed);
        Ok(TaskResult::Single(self.next))
    }
}

#[derive(Clone)]
struct AddDouble(Arc<AtomicU64>);

#[task(state = u8)]
impl AddDouble {
    fn config(&self) -> TaskConfig {
        TaskConfig::minimal()
    }

    async fn run_bare(&self) -> Result<TaskResult<u8>, CanoError> {
        self.0.fetch_add(double(SEED), Relaxed);
        Ok(TaskResult::Single(1))
    }
}

fn entry(flow: Workflow<u8>, value: Arc<AtomicU64>, initial: u64) -> Entry {
    Entry::peer("cano", async move || {
        value.store(initial, Relaxed);
        flow.orchestrate(0, CancellationToken::disabled()).await.unwrap();
        value.load(Relaxed)
    })
}

pub fn chain() -> Entry {
    let value = Arc::<AtomicU64>::default();
    let flow = (0..10)
        .fold(Workflow::bare(), |flow, state| flow.register(state, Double { value: value.clone(), next: state + 1 }));
    entry(flow.add_exit_state(10), value, SEED)
}

pub fn fork() -> Entry {
    let sum = Arc::<AtomicU64>::default();
    let flow =
        Workflow::bare().register_split(0, vec![AddDouble(sum.clone()); 8], JoinConfig::new(JoinStrategy::All, 1));
    entry(flow.add_exit_state(1), sum, 0)
}
