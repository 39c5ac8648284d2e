//! The questions that a context has asked, so that their journal can hear what became of them.

use std::hint::cold_path;
use std::sync::atomic::Ordering;
use std::sync::{Mutex, MutexGuard};

use super::{Choice, Fate, Question};
use crate::scope::Anchor;
use crate::sync::lock;
use crate::{Context, Error, Hint};

/// Oldest first.
#[derive(Default)]
pub(crate) struct Asked(Option<Box<List>>);

#[derive(Default)]
struct List {
    questions: Vec<Question>,
    /// Where those of the current step or link begin.
    start: u32,
    /// What the next question asks.
    #[cfg(feature = "journal")]
    about: Option<String>,
}

/// What the journal hangs on a step's anchor.
#[derive(Default)]
pub(super) struct Pegs {
    /// The question that the step is working on.
    pub(super) open: Option<Question>,
    /// If the step is an element, its first question.
    #[cfg_attr(not(feature = "journal"), expect(dead_code))]
    pub(super) first: Option<Question>,
    pub(super) is_choice: bool,
    /// Those of the runs that started inside it, and have ended.
    handed_in: Vec<Question>,
}

impl Anchor {
    pub(super) fn has_pegs(&self) -> bool {
        self.pegs.get().is_some()
    }

    pub(super) fn pegs(&self) -> MutexGuard<'_, Pegs> {
        let pegs = self.pegs.get_or_init(|| Box::new(Mutex::<Pegs>::default()));
        lock(pegs.downcast_ref().expect("nothing else is hung there"))
    }
}

/// A step that pools without end must not hold every item's question to a cache.
const MOST_CACHED: usize = 1 << 16;

/// The interruption that takes a replay off a way which was abandoned before.
#[derive(Debug, thiserror::Error)]
#[error("an earlier attempt went another way")]
pub(super) struct Outrun {
    /// Which of the races and fallbacks around it, counted from the outermost.
    pub level: u32,
    pub hints: Vec<Hint>,
}

impl Asked {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |list| list.questions.len())
    }

    /// A step or a link begins. Returns what to [`leave`](Self::leave) it with.
    #[inline(always)]
    pub fn enter(&mut self) -> u32 {
        let Some(list) = &mut self.0 else { return 0 };
        cold_path();
        std::mem::replace(&mut list.start, list.questions.len() as u32)
    }

    #[inline(always)]
    pub fn leave(&mut self, outer: u32) {
        if let Some(list) = &mut self.0 {
            cold_path();
            list.start = outer;
            #[cfg(feature = "journal")]
            list.about.take();
        }
    }

    pub(super) fn extend(&mut self, questions: impl IntoIterator<Item = Question>) {
        questions.into_iter().for_each(|question| self.0.get_or_insert_default().questions.push(question));
    }

    #[inline]
    pub fn append(&mut self, branch: &mut Self) {
        if let Some(branch) = branch.0.take() {
            self.extend(branch.questions);
        }
    }

    fn since(&self, start: usize) -> &[Question] {
        self.0.as_ref().and_then(|list| list.questions.get(start..)).unwrap_or_default()
    }

    #[cfg(feature = "journal")]
    pub(super) fn mark_draft(&self, index: usize) {
        let at = self.since(index).first().and_then(|question| question.0.position.as_ref());
        at.into_iter().for_each(|at| at.is_draft.store(true, Ordering::Relaxed));
    }

    #[cfg(feature = "journal")]
    pub(super) fn describe(&mut self, about: String) {
        self.0.get_or_insert_default().about = Some(about);
    }

    #[cfg(feature = "journal")]
    pub(super) fn take_about(&mut self) -> Option<String> {
        self.0.as_mut()?.about.take()
    }

    /// Tells the journal of those from `start`, and forgets them.
    fn end(&mut self, start: usize, fate: Fate<'_>) {
        self.since(start).iter().for_each(|question| question.tell(fate));
        self.0.iter_mut().for_each(|list| list.questions.truncate(start));
    }
}

impl Context {
    /// Takes over the questions of the runs that have ended inside the current step.
    pub(crate) fn gather_asked(&mut self) {
        if let Some(anchor) = self.scope.anchor.as_ref().filter(|anchor| anchor.has_pegs()) {
            self.asked.extend(std::mem::take(&mut anchor.pegs().handed_in));
        }
    }

    /// Hands the questions of a run to the step that it started in, if any.
    pub(crate) fn hand_in_asked(&mut self) {
        let anchors = self.scope.anchor.iter().flat_map(|anchor| anchor.lineage());
        let Some(step) = anchors.filter(|_| self.asked.len() > 0).find(|anchor| anchor.is_step) else { return };
        let handed_in = &mut step.pegs().handed_in;
        let has_room = handed_in.len() < MOST_CACHED;
        let questions = self.asked.0.take().into_iter().flat_map(|list| list.questions);
        handed_in.extend(questions.filter(|question| has_room || !question.is_cached()));
    }

    /// A settle has turned down the output of the current step or link.
    pub(crate) fn refuse_asked(&mut self) {
        self.gather_asked();
        self.asked.end(self.asked.0.as_ref().map_or(0, |list| list.start as usize), Fate::Refused);
    }

    /// A retry follows a refusal, so the drafts among the questions from `start` are to be written again.
    pub(crate) fn refuse_drafts(&mut self, start: usize) {
        self.gather_asked();
        let is_draft =
            |question: &&Question| question.0.position.as_ref().is_some_and(|at| at.is_draft.load(Ordering::Relaxed));
        self.asked.since(start).iter().filter(is_draft).for_each(|question| question.tell(Fate::Refused));
    }

    /// A retry starts over from where `start` questions had been asked.
    pub(crate) fn ask_again(&mut self, start: usize) {
        self.gather_asked();
        self.asked.end(start, Fate::AskedAgain);
    }

    /// Marks the current step as a race or a fallback. Returns its level, if there is a journal to tell.
    #[inline]
    pub(crate) fn begin_choice(&self) -> Option<u32> {
        let anchor = self.scope.anchor.as_ref().filter(|_| self.journal().is_some())?;
        anchor.pegs().is_choice = true;
        Some(anchor.lineage().filter(|anchor| anchor.has_pegs() && anchor.pegs().is_choice).count() as u32)
    }

    fn journaled(&self, start: usize) -> impl DoubleEndedIterator<Item = (&Question, u32)> {
        self.asked.since(start).iter().filter_map(|question| Some((question, question.0.position.as_ref()?.choices)))
    }

    /// The choice at `level` has left the way that asked the questions from `start`.
    pub(crate) fn abandon(&self, start: usize, level: u32, hints: Vec<Hint>) {
        self.journaled(start).for_each(|(question, _)| question.tell(Fate::Abandoned));
        if let Some((first, choices)) = self.journaled(start).next() {
            first.tell(Fate::PassedOver(&Choice { up: choices.saturating_sub(level), hints }));
        }
    }

    /// This branch has lost a race. Nothing durable came of the waits at its end.
    pub(crate) fn lose(&self, level: u32) {
        let waits = self.journaled(0).rev().take_while(|(question, _)| question.wait().is_some());
        waits.for_each(|(question, _)| question.tell(Fate::Unused));
        self.abandon(0, level, Vec::new());
    }

    /// Every way has failed, so the one that began at `start` may be tried again.
    pub(crate) fn reopen_way(&self, start: usize) {
        self.journaled(start).take(1).for_each(|(first, _)| first.tell(Fate::Reopened));
    }
}

impl Error {
    /// The hints that it brings, if it tells the choice at `level` to go another way.
    pub(crate) fn outrun(&self, level: Option<u32>) -> Option<&[Hint]> {
        let outrun = level.and_then(|_| self.downcast_ref::<Outrun>())?;
        (Some(outrun.level) == level).then_some(&outrun.hints)
    }
}
