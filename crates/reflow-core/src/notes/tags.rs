use std::collections::BTreeMap;

use crate::Name;

/// Tags, and the changes to them that an attempt may yet take back.
#[derive(Clone, Default)]
pub(super) struct Tags {
    values: BTreeMap<Name, String>,
    /// What each logged change replaced.
    replaced: Vec<(Name, Option<String>)>,
}

impl Tags {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &str)> {
        self.values.iter().map(|(key, value)| (key, &**value))
    }

    pub fn into_iter(self) -> impl Iterator<Item = (Name, String)> {
        self.values.into_iter()
    }

    pub fn set(&mut self, key: Name, value: String, is_logged: bool) {
        let replaced = self.values.insert(key.clone(), value);
        if is_logged {
            self.replaced.push((key, replaced));
        }
    }

    pub fn append(&mut self, later: Self) {
        self.values.extend(later.values);
    }

    pub fn changes(&self) -> usize {
        self.replaced.len()
    }

    /// The tags that have been set after the first `changes`.
    pub fn since(&self, changes: usize) -> impl Iterator<Item = (Name, String)> {
        let changed = self.replaced.get(changes..).unwrap_or_default();
        changed.iter().filter_map(|(key, _)| Some((key.clone(), self.values.get(key)?.clone())))
    }

    /// Takes back all but the first `kept` changes.
    pub fn undo(&mut self, kept: usize) {
        for (key, value) in self.replaced.drain(kept.min(self.replaced.len())..).rev() {
            match value {
                Some(value) => self.values.insert(key, value),
                None => self.values.remove(&key),
            };
        }
    }

    pub fn forget_changes(&mut self) {
        self.replaced.clear();
    }
}
