//! The signals that one attempt has seen and not taken.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::entry::Sent;

/// Those of one name.
#[derive(Default)]
pub(crate) struct Inbox {
    /// The latest serial that has been read.
    pub cursor: i64,
    /// By the slot of the wait that they are for, which is empty for those that any may take.
    waiting: HashMap<String, BTreeMap<i64, Sent>>,
    /// The slots of abandoned waits. What was not addressed to them is for any other.
    abandoned: HashSet<String>,
    /// The payloads of those that have gone back, since their rows may not be there yet.
    pub returned: HashMap<i64, String>,
}

impl Inbox {
    /// Adds one that has just been read.
    pub fn add(&mut self, sent: Sent) {
        self.cursor = self.cursor.max(sent.serial);
        self.file(sent);
    }

    /// Adds one that had been taken.
    pub fn restore(&mut self, sent: Sent, payload: String) {
        self.returned.insert(sent.serial, payload);
        self.file(sent);
    }

    fn file(&mut self, mut sent: Sent) {
        if !sent.addressed && self.abandoned.contains(&sent.wait) {
            sent.wait.clear();
        }
        self.waiting.entry(sent.wait.clone()).or_default().insert(sent.serial, sent);
    }

    /// The oldest that was sent to this wait, or else the oldest for any, but for the `unfit`.
    pub fn next(&mut self, slot: &str, until: Option<i64>, unfit: &[i64]) -> Option<Sent> {
        self.abandoned.remove(slot);
        let is_in_time = |sent: &&Sent| until.is_none_or(|until| sent.sent_at <= until);
        let first =
            |wait| self.waiting.get(wait)?.values().take_while(is_in_time).find(|sent| !unfit.contains(&sent.serial));
        first(slot).or_else(|| first("")).cloned()
    }

    pub fn remove(&mut self, sent: &Sent) {
        for wait in [&*sent.wait, ""] {
            self.waiting.get_mut(wait).and_then(|waiting| waiting.remove(&sent.serial));
        }
        self.returned.remove(&sent.serial);
    }

    /// Returns whether that frees any.
    pub fn abandon(&mut self, slot: &str) -> bool {
        self.abandoned.insert(slot.into());
        let own = self.waiting.remove(slot).unwrap_or_default();
        own.into_values().fold(false, |frees, sent| {
            let is_freed = !sent.addressed;
            self.file(sent);
            frees || is_freed
        })
    }
}
