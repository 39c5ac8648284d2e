use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reflow_core::prelude::*;
use reflow_outbox::{Signal, durable, idempotency_key};
use tempfile::TempDir;

pub const HOUR: Duration = Duration::from_hours(1);
pub const APPROVAL: Signal<bool> = Signal::new("approval");

pub fn file() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("recordings/run.json");
    (folder, file)
}

/// A step that gives its input plus one.
pub fn step(name: &'static str) -> impl Node<u32, u32> {
    durable(name, node(|n: u32| n + 1))
}

/// The same step, in a graph that must only be replayed.
pub fn absent(name: &'static str) -> impl Node<u32, u32> {
    durable(name, node(|_: u32| unreachable!("a step ran in a replay")))
}

pub fn approved() -> impl Node<u32, u32> {
    APPROVAL.wait().then(try_node(|(n, yes)| if yes { Ok(n) } else { Err(Error::permanent("denied")) }))
}

#[track_caller]
pub fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{parts:?} are not all in:\n{text}");
}

#[derive(Clone, Default)]
pub struct Bank(Arc<Mutex<HashMap<String, u32>>>);

impl Bank {
    pub fn charges(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    /// Empties it.
    pub fn total(&self) -> u32 {
        self.0.lock().unwrap().drain().map(|(_, cents)| cents).sum()
    }

    /// Goes by the idempotency key, if it `is_careful`.
    pub fn charge(&self, is_careful: bool) -> impl Node<u32, u32> + use<> {
        let bank = self.clone();
        let charge = context_node(move |cents: u32, cx| {
            let key = if is_careful { idempotency_key(cx).unwrap() } else { bank.charges().to_string() };
            bank.0.lock().unwrap().insert(key, cents);
            Ok(cents)
        });
        charge.named("bank")
    }
}
