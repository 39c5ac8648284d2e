//! Asking a journal.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::asked::Outrun;
use super::question::{Asking, Whereabouts};
use super::{Fate, Fingerprint, Journal, Question, Recalled, Wait};
use crate::executor::Tries;
use crate::path::Counted;
use crate::scope::{Anchor, Spread};
use crate::{Context, Envelope, Error, ErrorKind, Name, Node, Path, Result, Segment, Trace};

impl Context {
    /// Has a node [perform](Node::perform), and saves its output in the run's [`Journal`], with the
    /// hints, tags and steps that it added. If that holds an answer to this very question already,
    /// the answer stands in for the node, and the step gets the attribute `checkpoint.reused`.
    ///
    /// Either way, the output is what the journal holds. With no journal, the node just performs.
    pub async fn once<I: Send, O: Serialize + DeserializeOwned + Send>(
        &mut self,
        node: &impl Node<I, O>,
        input: I,
        fingerprint: impl FnOnce(&I) -> Result<Fingerprint>,
    ) -> Result<O> {
        match self.journal().cloned() {
            Some(journal) => {
                let question = self.ask(journal, fingerprint(&input)?, None, false);
                Box::pin(self.answer(question, node, input)).await
            }
            None => node.perform(input, self).await,
        }
    }

    /// As [`once`](Self::once), for an answer that a later step may judge. A retry that follows a
    /// refusal of any output forgets it, so the node performs again as it would with no journal.
    pub async fn draft<I: Send, O: Serialize + DeserializeOwned + Send>(
        &mut self,
        node: &impl Node<I, O>,
        input: I,
        fingerprint: impl FnOnce(&I) -> Result<Fingerprint>,
    ) -> Result<O> {
        let (question, has_journal) = (self.asked.len(), self.journal().is_some());
        let output = self.once(node, input, fingerprint).await?;
        if has_journal {
            self.asked.mark_draft(question);
        }
        Ok(output)
    }

    /// Asks the run's [`Journal`] for an answer from outside, which is sent under `name`, and pauses
    /// the run until there is one. The answer belongs to this step and to what it was `about`.
    ///
    /// It is `None` once the timeout has passed. With no journal, it fails.
    pub fn wait_for<T: Serialize + DeserializeOwned, About: Serialize + ?Sized>(
        &mut self,
        name: Name,
        about: &About,
        timeout: Option<Duration>,
    ) -> impl Future<Output = Result<Option<T>>> + Send + use<'_, T, About> {
        self.keep_from_caches("a wait");
        let journal = self.journal().cloned();
        let ask = |journal| {
            let wait =
                Wait { name: name.clone(), about: super::codec::show(about), timeout, check: Envelope::<T>::check };
            Ok(self.ask(journal, Fingerprint::of(about)?, Some(wait), false))
        };
        let outside = || Error::permanent(format!("only an outbox job can wait for the signal {name:?}"));
        let question = journal.ok_or_else(outside).and_then(ask);
        async move {
            let question = question?;
            self.asked.extend([question.clone()]);
            let mut cut_short = Unless(Some((&question, Fate::Unused)));
            let answer = self.recall(&question).await;
            cut_short.0 = None;
            answer
        }
    }

    /// A question that holds wherever it is asked.
    pub(super) fn ask_anywhere(
        journal: Arc<dyn Journal>,
        fingerprint: Fingerprint,
        lifetime: Option<Duration>,
    ) -> Question {
        Question(Arc::new(Asking { journal, fingerprint, wait: None, position: None, lifetime, id: OnceLock::new() }))
    }

    /// A question that `is_call` leaves no mark on the others, so they are asked as in a job that is not recorded.
    pub(super) fn ask(
        &mut self,
        journal: Arc<dyn Journal>,
        fingerprint: Fingerprint,
        wait: Option<Wait>,
        is_call: bool,
    ) -> Question {
        let (path, parent, about) = (self.location(), self.question(), self.asked.take_about());
        let mut at = Whereabouts { path, parent, about, is_call, ..Whereabouts::default() };
        let known = at.parent.as_ref().map_or(0, |parent| parent.path().len());
        let (mut place, mut element) = (Vec::new(), None);
        for anchor in self.scope.anchor.iter().flat_map(|anchor| anchor.lineage()) {
            at.choices += u32::from(anchor.has_pegs() && anchor.pegs().is_choice);
            let Some(segment) = &anchor.segment else { continue };
            at.branches.extend((anchor.spread != Spread::InTurn).then_some(anchor.depth as usize - 1));
            if anchor.depth as usize > known {
                // An element of a batch may be in another batch next time.
                let is_element = match anchor.spread {
                    Spread::Element => self.path_version() > 1,
                    spread => spread == Spread::Batch && element.is_some(),
                };
                place.push(Segment { position: segment.position.filter(|_| !is_element), ..segment.clone() });
                element = element.or(is_element.then_some(anchor));
                at.is_batch |= anchor.spread == Spread::Batch && !is_element;
            }
        }
        at.place = Path::from_iter(place.into_iter().rev()).text();
        let (own, element) = (self.scope.anchor.as_ref().filter(|_| !is_call), element.filter(|_| !is_call));
        if let Some(nth @ 2..) = own.map(|anchor| anchor.number(Counted::Questions, 1)) {
            at.place += &format!("#?{nth}");
        }
        (at.is_element, at.first) = (element.is_some(), element.and_then(|element| element.pegs().first.clone()));
        let question = Question(Arc::new(Asking {
            journal,
            fingerprint,
            wait,
            position: Some(at),
            lifetime: None,
            id: OnceLock::new(),
        }));
        element.iter().for_each(|element| _ = element.pegs().first.get_or_insert(question.clone()));
        question
    }

    pub(super) async fn recall<T: Serialize + DeserializeOwned>(&mut self, question: &Question) -> Result<Option<T>> {
        let (json, has_steps) = loop {
            match question.0.journal.recall(question).await? {
                Recalled::Nothing => return Ok(None),
                Recalled::Answer(json) => break (json, true),
                Recalled::Repeat(json) => break (json, false),
                Recalled::Failure(failure) => return Err(self.replay_failure(failure)),
                Recalled::PassedOver(choice) => {
                    let choices = question.0.position.as_ref().map_or(0, |at| at.choices);
                    if choices > choice.up {
                        let outrun = Error::from(Outrun { level: choices - choice.up, hints: choice.hints });
                        return Err(outrun.edit(|error| (error.kind, error.interrupts) = (ErrorKind::Cancelled, true)));
                    }
                    // The graph has no such choice any more.
                    question.tell(Fate::Reopened);
                }
            }
        };
        let mut added = match Envelope::from_json(&json) {
            Ok(added) => added,
            Err(cause) => {
                question.tell(Fate::Unreadable(&cause.to_string()));
                let error = Error::permanent(format!("what was saved for it does not decode: {cause}"));
                return if question.is_cached() { Ok(None) } else { Err(error) };
            }
        };
        if !has_steps || question.is_cached() {
            self.count_links(&std::mem::take(&mut added.context.trace));
        }
        self.note_replayed(&added.context.trace);
        Ok(Some(self.replay(added)))
    }

    /// A chain inside a chain shares its numbering, so the links after it must count those that did not run.
    fn count_links(&mut self, left_out: &Trace) {
        if self.is_link {
            let mut links = Vec::from_iter(left_out.steps().filter(|step| step.depth() == 0 && !step.is_branch()));
            // The attempts at one link share its number.
            links.dedup_by_key(|link| (link.name.clone(), link.number));
            links.into_iter().for_each(|link| _ = self.place(link.name.clone()));
        }
    }

    pub(super) async fn answer<I: Send, O: Serialize + DeserializeOwned + Send>(
        &mut self,
        question: Question,
        node: &impl Node<I, O>,
        input: I,
    ) -> Result<O> {
        if !question.is_call() {
            self.asked.extend([question.clone()]);
        }
        let mut unfinished = Unless(Some((&question, Fate::Unfinished)));
        if let Some(output) = self.recall(&question).await? {
            unfinished.0 = None;
            if !question.is_call() {
                self.attribute("checkpoint.reused", true);
            }
            // What went into it, such as an approval, is no longer known. A replay must hit where its recording did.
            if !question.0.journal.is_recording() {
                self.keep_from_caches("a checkpoint");
            }
            return Ok(output);
        }
        let (json, output) = self.work_out(&question, node, input).await?;
        question.0.journal.save(&question, json).await?;
        unfinished.0 = None;
        Ok(output)
    }

    /// Has the node perform. Returns what it gives and adds as JSON, and the output to go on with.
    pub(super) async fn work_out<I: Send, O: Serialize + DeserializeOwned + Send>(
        &mut self,
        question: &Question,
        node: &impl Node<I, O>,
        input: I,
    ) -> Result<(String, O)> {
        let anchor = self.scope.anchor.clone().filter(|_| !question.is_cached() && !question.is_call());
        let _open = anchor.map(|anchor| {
            let outer = anchor.pegs().open.replace(question.clone());
            Answering { anchor, outer }
        });
        let spent = self.own_cost();
        let (steps, mut tries) = (self.trace.own_len(), Tries::new(self));
        if !question.is_call() {
            tries.ask_apart();
        }
        let outcome = match node.perform(input, tries.cx).await {
            Err(error) if !question.0.journal.is_recording() => return Err(error),
            outcome => outcome,
        };
        let mut context = Self { trace: tries.cx.trace.excerpt(steps), notes: tries.added(), ..Self::root() };
        if question.0.position.is_some() {
            tries.cx.save_own_cost(spent, &mut context);
        }
        let value = match outcome {
            Ok(value) => value,
            Err(error) => {
                tries.cx.tell_failure(question, &error, context, tries.mark.hints);
                return Err(error);
            }
        };
        let added = Envelope { value, context: Box::new(context) };
        let (json, copy) =
            added.with_copy().map_err(|cause| Error::permanent(format!("its output cannot be stored: {cause}")))?;
        // A job goes on from what a replay would read. A cache miss changes no value.
        Ok((json, if question.is_cached() { added.value } else { copy }))
    }
}

/// Tells a question's fate when it is dropped, unless that has been taken out.
struct Unless<'a>(Option<(&'a Question, Fate<'static>)>);

impl Drop for Unless<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|(question, fate)| question.tell(*fate));
    }
}

/// Takes a question off its step's anchor when it is dropped.
struct Answering {
    anchor: Arc<Anchor>,
    outer: Option<Question>,
}

impl Drop for Answering {
    fn drop(&mut self) {
        self.anchor.pegs().open = self.outer.take();
    }
}
