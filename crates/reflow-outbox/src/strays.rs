//! Entries from earlier attempts that this one has not come to yet.
//!
//! A replay comes to all that went before a step before it comes to that step. So a question that
//! was never asked, while such entries are left, means that the graph has changed.

use std::collections::{BTreeMap, HashMap};

use reflow_core::{Fingerprint, Name, Path, Question, Segment};

use crate::entry::Entry;
use crate::outline::{Fit, Outline};

/// By place, in an order that does not vary.
#[derive(Default)]
pub(crate) struct Strays(BTreeMap<String, Stray>);

/// The entries at one place.
struct Stray {
    path: Path,
    fit: Fit,
    /// `None` if they are from schema 1, which did not say.
    branches: Option<Vec<usize>>,
    namesakes: usize,
    is_element: bool,
    has_finished: bool,
    /// Whether one of them has been found at a new place.
    is_followed: bool,
    /// Each one's id, and whether it has finished.
    by_input: HashMap<Option<Fingerprint>, Vec<(String, bool)>>,
}

/// Why a worker does not know what a stored step has become.
pub(crate) struct Doubt {
    pub path: String,
    pub why: String,
}

impl Strays {
    pub fn add(&mut self, entry: &Entry, outline: &Outline) -> Result<(), Doubt> {
        let (path, is_old) = (entry.location(), entry.input.is_none());
        let fit = match outline.fit(&path, &entry.fit) {
            // Wrapped chains were in the shape too, so that differs even for the same graph.
            Fit::Moved | Fit::Ambiguous if is_old && outline.has_wrappers => Fit::Hidden,
            fit => fit,
        };
        if fit == Fit::Ambiguous && entry.is_finished() {
            return Err(Doubt {
                path: entry.path.clone(),
                why: "a step on its path has gained or lost a namesake".into(),
            });
        }
        let stray = self.0.entry(entry.place().into()).or_insert_with(|| Stray {
            path,
            fit,
            branches: (!is_old).then(|| entry.branches.clone()),
            namesakes: entry.namesakes.unwrap_or(1),
            is_element: entry.element.is_some(),
            has_finished: false,
            is_followed: false,
            by_input: HashMap::new(),
        });
        stray.has_finished |= entry.is_finished();
        stray.by_input.entry(entry.input.clone()).or_default().push((entry.id().into(), entry.is_finished()));
        Ok(())
    }

    pub fn reach(&mut self, place: &str) {
        self.0.remove(place);
    }

    /// The id of the entry that answers this new question from its old place, if it is sure that one does.
    pub fn follow(&mut self, question: &Question, outline: &Outline, has_first_paths: bool) -> Option<String> {
        let (path, namesakes) = (question.path(), outline.namesakes(name(question.path())));
        let is_same_step = |stray: &&mut Stray| {
            // Under the first rules for paths, a wrapper alone moves a chain's steps.
            let has_moved = stray.fit == Fit::Moved || (has_first_paths && unchained(&stray.path).eq(unchained(path)));
            let is_at_position = stray.is_element || positions(&stray.path).eq(positions(path));
            let is_lone = namesakes == 1 && is_forked(stray, question);
            has_moved && name(&stray.path) == name(path) && namesakes <= stray.namesakes && (is_at_position || is_lone)
        };
        let mut same = Vec::from_iter(
            self.0.values_mut().filter(is_same_step).filter(|stray| stray.twins(question).next().is_some()),
        );
        if same.len() > 1 {
            same.retain(|stray| stray.path.last().map(Segment::number) == path.last().map(Segment::number));
        }
        let [stray] = &mut same[..] else { return None };
        stray.is_followed = true;
        let inputs = [Some(question.fingerprint().clone()), None];
        inputs.iter().find_map(|input| Some(stray.by_input.get_mut(input)?.pop()?.0))
    }

    /// Whether running this new question's step could repeat a finished one.
    pub fn doubt(&self, question: &Question, outline: &Outline, is_known_place: bool) -> Option<Doubt> {
        let (path, is_shown) = (question.path(), outline.shows(question.path()));
        self.0.values().filter(|stray| stray.has_finished).find_map(|stray| {
            if stray.fit == Fit::Found && is_shown {
                return None;
            }
            let is_namesake = name(&stray.path) == name(path);
            let has_twin =
                stray.twins(question).any(|has_finished| has_finished) && (is_namesake || stray.branches.is_some());
            let is_left = !stray.is_followed && !stray.is_element;
            let is_doubtful = match stray.fit {
                _ if let Some(doubt) = stray.removed(outline) => return Some(doubt),
                Fit::Moved => is_namesake && (has_twin || is_left),
                _ if is_known_place => false,
                _ if stray.runs_beside(question) => {
                    is_namesake && has_twin && stray.branches.is_some() && positions(&stray.path).eq(positions(path))
                }
                Fit::Found => is_namesake && (has_twin || is_left),
                _ => has_twin || (is_namesake && is_left),
            };
            is_doubtful.then(|| Doubt {
                path: stray.path.to_string(),
                why: format!("the new step `{path}` may be the same one"),
            })
        })
    }

    /// The doubt that any new question would raise.
    pub fn removed(&self, outline: &Outline) -> Option<Doubt> {
        self.0.values().filter(|stray| stray.has_finished).find_map(|stray| stray.removed(outline))
    }
}

impl Stray {
    fn removed(&self, outline: &Outline) -> Option<Doubt> {
        (self.fit == Fit::Moved && !self.is_followed && outline.namesakes(name(&self.path)) == 0)
            .then(|| Doubt { path: self.path.to_string(), why: "its step was removed or renamed".into() })
    }

    /// For each of its entries that may have had this input, whether it has finished.
    fn twins(&self, question: &Question) -> impl Iterator<Item = bool> {
        let inputs = [Some(question.fingerprint().clone()), None];
        inputs
            .into_iter()
            .filter_map(|input| self.by_input.get(&input))
            .flatten()
            .map(|(_, has_finished)| *has_finished)
    }

    /// Whether the two part ways in branches that run at the same time.
    fn runs_beside(&self, question: &Question) -> bool {
        let by_content = self.is_element && question.is_element();
        let is_same = |own: &Segment, other: &Segment| {
            own == other || (by_content && (own.name(), own.number()) == (other.name(), other.number()))
        };
        let pairs = self.path.iter().zip(question.path().iter());
        let Some((at, (own, other))) = pairs.enumerate().find(|(_, (own, other))| !is_same(own, other)) else {
            return false;
        };
        let has_taken_its_place = own.position().is_some() && own.position() == other.position();
        question.branches().contains(&at)
            && self.branches.as_ref().is_none_or(|own| own.contains(&at))
            && !has_taken_its_place
    }
}

/// Whether every position on both paths is that of a fork's branch, and none an iteration's.
fn is_forked(stray: &Stray, question: &Question) -> bool {
    let is_forked = |path: &Path, branches: &[usize]| {
        path.iter().enumerate().all(|(at, step)| step.position().is_none() || branches.contains(&at))
    };
    stray.branches.as_ref().is_some_and(|branches| is_forked(&stray.path, branches))
        && is_forked(question.path(), question.branches())
}

pub(crate) fn name(path: &Path) -> &str {
    path.last().map_or("", |step| step.name())
}

fn positions(path: &Path) -> impl Iterator<Item = u64> {
    path.iter().filter_map(Segment::position)
}

fn unchained(path: &Path) -> impl Iterator<Item = &Name> {
    path.iter().map(Segment::name).filter(|name| *name != "chain")
}
