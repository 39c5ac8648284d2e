//! The calls that are being answered, so that equal ones wait and do not run.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Mutex;

use futures_channel::oneshot::{Sender, channel};

use crate::sync::lock;

/// Those who wait for each fingerprint. Dropping its sender wakes one.
#[derive(Default)]
pub(super) struct Flights(Mutex<HashMap<u128, Vec<Sender<()>>>>);

/// The right to work out an answer, until this is dropped.
pub(super) struct Lead<'a> {
    flights: &'a Flights,
    key: u128,
}

impl Flights {
    /// Takes the lead if it is free. Otherwise waits for the call that has it to end, in whatever way.
    pub async fn lead_or_wait(&self, key: u128) -> Option<Lead<'_>> {
        let ended = match lock(&self.0).entry(key) {
            Entry::Vacant(free) => {
                free.insert(Vec::new());
                return Some(Lead { flights: self, key });
            }
            Entry::Occupied(taken) => {
                let (waiting, (sender, ended)) = (taken.into_mut(), channel());
                // Those who gave up must not pile up behind a call that never ends.
                if waiting.len() == waiting.capacity() {
                    waiting.retain(|other| !other.is_canceled());
                }
                waiting.push(sender);
                ended
            }
        };
        let _ = ended.await;
        None
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        let waiting = lock(&self.flights.0).remove(&self.key);
        // Wakes them outside the lock.
        drop(waiting);
    }
}
