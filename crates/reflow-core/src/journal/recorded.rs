//! What a test's recording needs beyond a job's checkpoints: every outside call, what it asked, and its errors.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Fate, Fingerprint, Question, Setback};
use crate::{Context, Envelope, Error, Node, Result};

impl Context {
    /// Whether the run is being [recorded or replayed](super::Journal::is_recording).
    #[doc(hidden)]
    pub fn is_recorded(&self) -> bool {
        self.journal().is_some_and(|journal| journal.is_recording())
    }

    /// Says what the next [question](Self::once) asks, for a recording to show and compare.
    pub fn describe<About: Serialize>(&mut self, about: impl FnOnce() -> About) {
        if self.is_recorded() {
            self.asked.describe(super::codec::show(&about()));
        }
    }

    /// Has a node [perform](Node::perform) a call to the outside. A job does not save it, but a
    /// recording keeps its output or its error, and a replay gives that back.
    pub async fn recorded<I: Send, O: Serialize + DeserializeOwned + Send>(
        &mut self,
        node: &impl Node<I, O>,
        input: I,
        fingerprint: impl FnOnce(&I) -> Result<Fingerprint>,
    ) -> Result<O> {
        let Some(journal) = self.journal().filter(|journal| journal.is_recording()).cloned() else {
            return node.perform(input, self).await;
        };
        let question = self.ask(journal, fingerprint(&input)?, None, true);
        Box::pin(self.answer(question, node, input)).await
    }

    /// Tells a recording of an error, with what its node has `added` from the hint at index `since`.
    pub(super) fn tell_failure(&mut self, question: &Question, error: &Error, added: Self, since: usize) {
        self.notes.explain_failure(since, self.moment(), !error.0.is_local && error.path().is_some());
        let feedback = self.notes.feedback(since).enumerate().filter_map(|(at, explains)| explains.then_some(at));
        let value = Setback { error: error.without_values(), feedback: feedback.collect() };
        question.tell(Fate::Failed(&Envelope { value, context: Box::new(added) }));
    }

    pub(super) fn replay_failure(&mut self, failure: Envelope<Setback>) -> Error {
        let since = self.notes.own_hints();
        let Setback { error, feedback } = self.replay(failure);
        self.notes
            .feedback(since)
            .enumerate()
            .for_each(|(at, explains)| *explains = feedback.binary_search(&at).is_ok());
        error
    }
}
