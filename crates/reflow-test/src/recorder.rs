//! Noting what a job's latest attempt asks, and what it is given.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::BoxFuture;
use reflow_core::{Fate, Journal, Path, Question, Recalled, RunOptions, Setback};
use reflow_outbox::JobId;
use reflow_outbox::testing::Tap;

use crate::lock;
use crate::recording::{Asked, Gave, json};
use crate::trial::Cause;

pub(crate) struct Recorder {
    pub job: JobId,
    pub causes: Vec<Cause>,
    pub notes: Mutex<Notes>,
}

#[derive(Default)]
pub(crate) struct Notes {
    pub steps: Vec<Asked>,
    /// The outermost questions that have no answer yet, by path. Their answers stand for all inside them.
    open: HashMap<Path, Question>,
}

impl Tap for Recorder {
    fn options(self: Arc<Self>, job: JobId, journal: Arc<dyn Journal>) -> RunOptions {
        if job != self.job {
            return RunOptions::new().journal(journal);
        }
        *lock(&self.notes) = Notes::default();
        RunOptions::new().journal(Arc::new(Noting { recorder: self, journal }))
    }

    fn ended(&self) -> BoxFuture<'_, ()> {
        async {}.boxed()
    }
}

struct Noting {
    recorder: Arc<Recorder>,
    journal: Arc<dyn Journal>,
}

impl Noting {
    fn open(&self, question: &Question) {
        let (open, path) = (&mut lock(&self.recorder.notes).open, question.path());
        if !(1..=path.len()).any(|end| open.contains_key(&Path::from_iter(path[..end].to_vec()))) {
            open.insert(path.clone(), question.clone());
        }
    }

    /// Notes what the question `gave`, if it is an outermost one.
    fn close(&self, question: &Question, gave: impl FnOnce() -> Option<Gave>, error: Option<&reflow_core::Error>) {
        let notes = &mut *lock(&self.recorder.notes);
        if !notes.open.get(question.path()).is_some_and(|open| std::ptr::eq(open.id(), question.id())) {
            return;
        }
        notes.open.remove(question.path());
        let Some(gave) = gave() else { return };
        let (path, fingerprint) = (question.path().to_string(), question.fingerprint().to_string());
        let cause = self.recorder.causes.iter().find_map(|cause| Some((cause.name.into(), (cause.save)(error?)?)));
        notes
            .steps
            .push(Asked { cause, ..Asked::new(path, question.place(), Some(fingerprint), question.about(), gave) });
    }
}

impl Journal for Noting {
    fn recall<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, reflow_core::Result<Recalled>> {
        Box::pin(async {
            self.open(question);
            if question.is_call() {
                return Ok(Recalled::Nothing);
            }
            let recalled = self.journal.recall(question).await;
            let gave = match &recalled {
                Ok(Recalled::Nothing) if question.wait().is_none() => return recalled,
                Ok(Recalled::Nothing) => Some(Gave::TimedOut),
                Ok(Recalled::Answer(answer)) => json(answer).ok().map(Gave::Answer),
                Ok(Recalled::PassedOver(choice)) => Some(Gave::PassedOver(choice.clone())),
                // A retry has asked again, and a replay gives it the same answer too.
                Ok(Recalled::Repeat(_) | Recalled::Failure(_)) => None,
                Err(error) => Some(Gave::failure(&Setback::bare(error.clone()))),
            };
            self.close(question, || gave, None);
            recalled
        })
    }

    fn save<'a>(&'a self, question: &'a Question, answer: String) -> BoxFuture<'a, reflow_core::Result<()>> {
        Box::pin(async move {
            if !question.is_call() {
                self.journal.save(question, answer.clone()).await?;
            }
            self.close(question, || json(answer).ok().map(Gave::Answer), None);
            Ok(())
        })
    }

    fn hear(&self, question: &Question, fate: Fate<'_>) {
        match fate {
            Fate::Failed(setback) => {
                return self.close(question, || Some(Gave::failure(setback)), Some(&setback.value.error));
            }
            Fate::Unfinished | Fate::Unused => self.close(question, || Some(Gave::Nothing(None)), None),
            _ => {}
        }
        if !question.is_call() {
            self.journal.hear(question, fate);
        }
    }

    fn is_recording(&self) -> bool {
        true
    }
}
