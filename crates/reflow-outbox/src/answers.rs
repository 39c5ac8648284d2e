//! How a [`Journal`] answers a run's questions, and takes in what becomes of the answers.

use futures::FutureExt;
use futures::future::BoxFuture;
use reflow_core::{Error, Fate, Question, Recalled};

use crate::codec::{RESULT_LIMIT, check_size, raw};
use crate::entry::Entry;
use crate::journal::{Halt, Journal, Staged, State};
use crate::scribe::Write;
use crate::strays::Doubt;

impl Journal {
    async fn look_up(&self, question: &Question) -> reflow_core::Result<Recalled> {
        let outer = question.parent().and_then(|parent| parent.id().get());
        if outer.is_some_and(|id| self.state().staged.get(id).is_some_and(|staged| staged.is_in_transaction)) {
            return Err(Error::permanent("a transaction step cannot hold a durable step, a wait or a child job"));
        }
        let opened = question.id().get().cloned().map_or_else(|| self.state().book.open(question), Ok);
        let id = question.id().get_or_init({
            let id = opened.map_err(|stop| self.halt(Halt::Stop(stop)))?;
            || id
        });
        let commit = self.state().book.get(id).and_then(|entry| entry.commit.clone());
        if let Some(commit) = commit {
            self.committed(commit).await?;
        }
        if let Some(recalled) = self.saved(id, question) {
            return Ok(recalled);
        }
        if let Some(wait) = question.wait() {
            return self.receive(id, wait).await;
        }
        // While a cancel waits for a step to finish, no other starts.
        if outer.is_none() && self.abort.is_cancelled() {
            std::future::pending::<()>().await;
        }
        // A process that was stopped for a while may have lost its job, and not know yet. Before it
        // starts a step that its successor may have finished, it finds out by writing.
        if self.may_be_lost() {
            let commit = self.put(&mut self.state(), id, Write::default(), |_| {});
            self.committed(commit).await?;
        }
        Ok(Recalled::Nothing)
    }

    fn saved(&self, id: &str, question: &Question) -> Option<Recalled> {
        let mut state = self.state();
        let entry = state.book.touch(id)?;
        match (&entry.choice, &entry.output) {
            (Some(choice), _) => Some(Recalled::PassedOver(choice.clone())),
            (_, Some(output)) if std::mem::replace(&mut entry.is_traced, true) => {
                Some(Recalled::Repeat(output.get().into()))
            }
            (_, Some(output)) => Some(Recalled::Answer(output.get().into())),
            _ => (entry.timed_out && question.wait()?.timeout.is_some()).then_some(Recalled::Nothing),
        }
    }

    /// Forgets an answer, and those inside it. Should the process die before this is committed, the
    /// next attempt brings the same outputs to the same settle.
    fn void(&self, state: &mut State, id: &str) {
        state.book.release(id);
        let voids = state.book.remove_inside(id);
        drop(self.put(state, id, Write { voids, ..Write::default() }, |entry| {
            entry.forget_answer();
            entry.choice = None;
        }));
    }
}

impl reflow_core::Journal for Journal {
    fn recall<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, reflow_core::Result<Recalled>> {
        self.look_up(question).boxed()
    }

    fn save<'a>(&'a self, question: &'a Question, answer: String) -> BoxFuture<'a, reflow_core::Result<()>> {
        Box::pin(async move {
            check_size(&answer, "its output", RESULT_LIMIT).map_err(Error::permanent)?;
            let id = question.id().get().ok_or("an answer was saved before it was asked for")?;
            let output = Some(raw(answer));
            let finish = |entry: &mut Entry| (entry.output, entry.is_traced) = (output, true);
            let commit = {
                let state = &mut *self.state();
                let Staged { also, tx, .. } = state.staged.remove(id).unwrap_or_default();
                let write = Write { also, ..Write::default() };
                match tx {
                    Some(tx) => self.put_in(tx, state, id, write, finish),
                    None => self.put(state, id, write, finish),
                }
            };
            self.committed(commit).await
        })
    }

    fn hear(&self, question: &Question, fate: Fate<'_>) {
        let Some(id) = question.id().get() else { return };
        if let Fate::Unreadable(why) = fate {
            let why = format!("its output does not decode: {why}");
            return drop(self.halt(Halt::Stop(Doubt { path: question.path().to_string(), why }.into())));
        }
        let state = &mut *self.state();
        if matches!(fate, Fate::Refused | Fate::AskedAgain | Fate::Abandoned) {
            state.paused.remove(id);
            self.leave_child(state, id, !matches!(fate, Fate::AskedAgain));
        }
        match fate {
            Fate::Unfinished => drop(state.staged.remove(id)),
            Fate::Refused => return self.void(state, id),
            Fate::Unused => return self.give_back(state, id),
            Fate::Abandoned => self.abandon(state, id),
            Fate::AskedAgain => state.book.release(id),
            _ => {}
        }
        let Some(entry) = state.book.touch(id) else { return };
        let choice = match fate {
            Fate::Abandoned | Fate::AskedAgain => return entry.is_spare = true,
            Fate::PassedOver(choice) => Some(choice),
            Fate::Reopened => None,
            _ => return,
        };
        if entry.choice.as_ref() != choice {
            (entry.choice, entry.stored_as_spare) = (choice.cloned(), None);
        }
    }
}
