//! Which stored entry answers which question.
//!
//! An entry goes by its step's path. In an element of a collection it goes by its place, its input,
//! and which of the equal ones it is. Where that leaves a doubt, the job stops.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use reflow_core::{Fingerprint, Question};

use crate::entry::{Element, Entry, slot};
use crate::key::is_key;
use crate::outline::Outline;
use crate::strays::{Doubt, Strays, name};

pub(crate) struct Book {
    outline: Arc<Outline>,
    pub path_version: u32,
    entries: BTreeMap<String, Entry>,
    /// The ids whose entries may differ from their rows.
    pub changed: BTreeSet<String>,
    /// The ids that this attempt has added.
    added: Vec<String>,
    strays: Strays,
    /// The old ids of the steps that have moved, by their new ones.
    moved: HashMap<String, String>,
    elements: Elements,
}

#[derive(Default)]
struct Elements {
    /// The ids that a step of this attempt has now.
    taken: HashSet<String>,
    /// For each place and input, a number below which all are taken.
    lowest: HashMap<String, u32>,
    /// The rest is of earlier attempts. The id that each path had:
    by_path: HashMap<String, String>,
    /// For each place and first entry of an element, the entry that followed there.
    followers: HashMap<(String, String), String>,
    /// For each place, the finished entries by the outline of their input.
    by_place: HashMap<String, HashMap<Option<u32>, Vec<String>>>,
}

/// Why an attempt cannot go on.
pub(crate) struct Stop {
    pub cause: String,
    /// Whether a worker with another graph may be able to.
    pub is_for_others: bool,
}

impl From<Doubt> for Stop {
    fn from(Doubt { path, why }: Doubt) -> Self {
        let way_out = "restore the graph, or send the job again from scratch";
        Self {
            cause: format!("the checkpoint of `{path}` no longer fits the graph ({why}); {way_out}"),
            is_for_others: true,
        }
    }
}

/// The rules that a job's paths go by. It keeps the first if the migration marked it, or if 0.1 has saved a step of it.
pub(crate) fn path_version(is_marked: bool, stored: &[Entry]) -> u32 {
    if is_marked || stored.iter().any(|entry| entry.input.is_none()) { 1 } else { 2 }
}

impl Book {
    pub fn new(outline: Arc<Outline>) -> Self {
        let (entries, changed, added, strays, moved, elements) = Default::default();
        Self { outline, path_version: path_version(false, &[]), entries, changed, added, strays, moved, elements }
    }

    pub fn load(&mut self, stored: Vec<Entry>) -> Result<(), Stop> {
        self.entries.extend(stored.into_iter().map(|entry| (entry.id().into(), entry)));
        for (id, entry) in &self.entries {
            if let Some(Element { place, first }) = &entry.element {
                self.elements.by_path.insert(entry.path.clone(), id.clone());
                if entry.is_binding() && !entry.is_spare {
                    self.elements.followers.extend(first.clone().map(|first| ((place.clone(), first), id.clone())));
                    let outline = entry.input.as_ref().and_then(Fingerprint::outline);
                    self.elements
                        .by_place
                        .entry(place.clone())
                        .or_default()
                        .entry(outline)
                        .or_default()
                        .push(id.clone());
                }
            }
            let mut outer = id.match_indices('/').filter_map(|(end, _)| self.entries.get(&id[..end]));
            let says_nothing = entry.input.is_none() && !entry.is_finished() && entry.until.is_none();
            if !(entry.is_spare
                || entry.is_inner
                || says_nothing
                || outer.any(|outer| outer.is_finished() || outer.is_spare))
            {
                self.strays.add(entry, &self.outline)?;
            }
        }
        Ok(())
    }

    /// Fails if a finished step is nowhere in the graph.
    pub fn check_removed(&self) -> Result<(), Stop> {
        self.strays.removed(&self.outline).map_or(Ok(()), |doubt| Err(doubt.into()))
    }

    pub fn get(&self, id: &str) -> Option<&Entry> {
        self.entries.get(id)
    }

    /// The entry, which is going to differ from its row.
    pub fn edit(&mut self, id: &str) -> Option<&mut Entry> {
        let entry = self.touch(id)?;
        entry.stored_as_spare = None;
        Some(entry)
    }

    /// The entry, for what is not stored, or for `is_spare`.
    pub fn touch(&mut self, id: &str) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(id)?;
        self.changed.insert(id.into());
        Some(entry)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    /// The entries that differ from their rows, which the caller is to write.
    pub fn take_changes(&mut self, mut write: impl FnMut(&mut Entry)) {
        let mut changed = Vec::from_iter(std::mem::take(&mut self.changed));
        // A step that failed came before the answer that its entry is written with.
        changed.sort_by_key(|id| self.entries.get(id).is_some_and(Entry::is_finished));
        for id in changed {
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            if entry.stored_as_spare.replace(entry.is_spare) != Some(entry.is_spare) {
                write(entry);
            }
        }
    }

    /// Finds or makes the entry for a question, and returns its id.
    pub fn open(&mut self, question: &Question) -> Result<String, Stop> {
        let place = match question.parent().and_then(|parent| parent.id().get()) {
            Some(parent) => format!("{parent}/{}", question.place()),
            None => question.place().into(),
        };
        let mut id = if question.is_element() { self.elements.take(&place, question) } else { place.clone() };
        self.strays.reach(&place);
        if !self.entries.contains_key(&id) && !self.moved.contains_key(&id) {
            match self.strays.follow(question, &self.outline, self.path_version == 1) {
                Some(old) => _ = self.moved.insert(id.clone(), old),
                None => self.add(&id, place.clone(), question)?,
            }
        }
        if let Some(old) = self.moved.get(&id) {
            id = old.clone();
        }
        let Some(entry) = self.entries.get_mut(&id) else { return Ok(id) };
        if entry.choice.is_some() {
            return Ok(id);
        }
        let follows_undo = std::mem::take(&mut entry.follows_undo);
        if follows_undo {
            entry.stored_as_spare = None;
            self.changed.insert(id.clone());
        }
        if entry.input.as_ref() != Some(question.fingerprint()) {
            if entry.input.is_some() {
                if !follows_undo && (entry.is_binding() || question.is_batch()) {
                    return Err(self.changed_input(&id, question));
                }
                entry.redone += i64::from(entry.is_finished());
                entry.forget_answer();
            }
            // An answer from schema 1 is all that is known of its question.
            if !entry.is_finished() {
                (entry.input, entry.stored_as_spare) = (Some(question.fingerprint().brief()), None);
            }
        }
        if std::mem::take(&mut entry.is_spare) {
            self.changed.insert(id.clone());
        }
        Ok(id)
    }

    fn add(&mut self, id: &str, place: String, question: &Question) -> Result<(), Stop> {
        let first = question.first_of_element().and_then(|first| Some(slot(first.id().get()?)));
        let is_known_place = self.elements.by_place.contains_key(&place);
        if let Some(doubt) = self.strays.doubt(question, &self.outline, is_known_place) {
            return Err(doubt.into());
        }
        let is_left =
            |id: &&String| !self.elements.taken.contains(*id) && self.entries.get(*id).is_some_and(Entry::is_binding);
        let follower = first.clone().and_then(|first| self.elements.followers.get(&(place.clone(), first)));
        // An equal element's entry is no sign of a change.
        let is_other = |id: &&String| {
            self.entries[*id].input.as_ref() != Some(question.fingerprint()) && !self.entries[*id].follows_undo
        };
        if let Some(follower) = follower.filter(is_left).filter(is_other).cloned() {
            return Err(self.changed_input(&follower, question));
        }
        let (input, others) = (question.fingerprint(), self.elements.by_place.get(&place).into_iter().flatten());
        let is_retyped = |id: &&String| {
            self.entries[*id].input.as_ref().is_some_and(|old| old.resembles(input) || is_key(old) != is_key(input))
        };
        let mut others = others.filter(|(outline, _)| **outline != input.outline()).flat_map(|(_, ids)| ids);
        if let Some(old) = others.find(|id| is_left(id) && is_retyped(id)) {
            let why = "the type or the key of its input has changed, so that its elements are not recognised".into();
            return Err(Doubt { path: self.entries[old].path.clone(), why }.into());
        }

        let path = question.path().to_string();
        let entry = Entry {
            id: (id != path).then(|| id.into()),
            path,
            input: Some(if question.is_element() { input.clone() } else { input.brief() }),
            element: question.is_element().then_some(Element { place, first }),
            is_inner: std::iter::successors(question.parent(), |outer| outer.parent()).any(Question::is_element),
            branches: question.branches().into(),
            fit: self.outline.describe(question.path()),
            graph: self.outline.hash,
            namesakes: Some(self.outline.namesakes(name(question.path()))),
            ..Entry::default()
        };
        self.entries.insert(id.into(), entry);
        self.added.push(id.into());
        // It is stored with the next answer, so that a later attempt does not take it for a new step.
        if !question.is_element() {
            self.changed.insert(id.into());
        }
        Ok(())
    }

    fn changed_input(&mut self, id: &str, question: &Question) -> Stop {
        let is_for_others = self.entries.get(id).is_some_and(|entry| entry.graph != self.outline.hash);
        if is_for_others {
            // What this graph has put before it must not keep the other one from going on.
            for id in std::mem::take(&mut self.added) {
                self.touch(&id).into_iter().for_each(|entry| entry.is_spare = true);
            }
        }
        let cause = format!(
            "`{}` has another input than it had before, so what was saved for it does not hold; make the steps that \
             lead to it durable, or say what makes two inputs the same with `.key(..)`. To run every step of this job \
             anew, send it again from scratch",
            question.path()
        );
        Stop { cause, is_for_others }
    }

    /// A retry is going to ask again, perhaps for its elements in another order.
    pub fn release(&mut self, id: &str) {
        let newer = self.moved.iter().filter(|(_, old)| *old == id).map(|(new, _)| &**new);
        for id in newer.chain([id]).filter(|id| self.elements.taken.remove(*id)) {
            self.elements.lowest.remove(id.rsplit_once('#').map_or(id, |(equals, _)| equals));
        }
    }

    /// Removes the entries inside `id`, and returns their slots.
    pub fn remove_inside(&mut self, id: &str) -> Vec<String> {
        // `0` is the character after `/`.
        self.entries.extract_if(format!("{id}/")..format!("{id}0"), |_, _| true).map(|(id, _)| slot(&id)).collect()
    }
}

impl Elements {
    /// An id that no equal element has: the one that was at this position before, if it can.
    fn take(&mut self, place: &str, question: &Question) -> String {
        let equals = format!("{place}@{}", question.fingerprint());
        let before = self.by_path.get(&question.path().to_string()).filter(|id| id.starts_with(&equals));
        if let Some(id) = before.filter(|id| self.taken.insert((*id).clone())) {
            return id.clone();
        }
        let lowest = self.lowest.entry(equals.clone()).or_default();
        loop {
            *lowest += 1;
            let id = format!("{equals}#{lowest}");
            if self.taken.insert(id.clone()) {
                return id;
            }
        }
    }
}
