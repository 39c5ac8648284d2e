//! How a wait gets its signal, and gives it back.

use reflow_core::{Error, Recalled, Result, Wait};

use crate::codec::{PAYLOAD_LIMIT, check_name, check_size, millis, raw};
use crate::entry::{Asked, Entry, Sent};
use crate::journal::{Journal, State};
use crate::scribe::Write;
use crate::sleep::ALARM;
use crate::sql::sql;

impl Journal {
    /// Takes a signal for the wait `id`, or times it out, or pauses it.
    pub(crate) async fn receive(&self, id: &str, wait: &Wait) -> Result<Recalled> {
        let name = &*wait.name;
        if let (ALARM, Some(length)) = (name, wait.timeout) {
            return self.sleep(id, length).await;
        }
        check_name("a signal", name).map_err(Error::permanent)?;
        check_size(&wait.about, "what it asks about", PAYLOAD_LIMIT).map_err(Error::permanent)?;
        let reading = self.reading.lock().await;
        let (known, is_open) = self.state().book.get(id).map_or((None, false), |entry| (entry.until, entry.is_open));
        // The clock comes first: whatever was sent by then is in the answer below.
        let now = match wait.timeout {
            Some(_) => sql("SELECT {now}").first(self.pool()).await?.map_or(0, |(now,)| now),
            None => 0,
        };
        let until = wait.timeout.map(|timeout| known.unwrap_or(now + millis(timeout)));
        let found = self.find(id, wait, until).await?;

        let ask = |entry: &mut Entry, taken| {
            entry.wait = Some(Asked { signal: name.into(), about: raw(wait.about.clone()), taken });
            (entry.until, entry.is_open) = (until, false);
        };
        let (commit, outcome) = {
            let state = &mut *self.state();
            // The same attempt may ask again.
            state.paused.remove(id);
            let inbox = state.inboxes.entry(name.into()).or_default();
            match found {
                Some((sent, payload)) => {
                    inbox.remove(&sent);
                    let (write, output) =
                        (Write { takes: Some(sent.serial), ..Write::default() }, raw(payload.clone()));
                    let commit = self.put(state, id, write, |entry| {
                        ask(entry, Some(sent));
                        (entry.output, entry.is_traced) = (Some(output), true);
                    });
                    (Some(commit), Ok(Recalled::Answer(payload)))
                }
                None if until.is_some_and(|until| until <= now) => {
                    let commit = self.put(state, id, Write::default(), |entry| {
                        ask(entry, None);
                        entry.timed_out = true;
                    });
                    (Some(commit), Ok(Recalled::Nothing))
                }
                None => {
                    let seen = inbox.cursor;
                    state.paused.insert(id.into(), (name.into(), seen));
                    let show = |entry: &mut Entry| {
                        ask(entry, None);
                        entry.is_open = true;
                    };
                    let commit = (!is_open || until != known).then(|| self.put(state, id, Write::default(), show));
                    (commit, Err(Error::paused(format_args!("waiting for the signal {name:?}"))))
                }
            }
        };
        drop(reading);
        if let Some(commit) = commit {
            self.committed(commit).await?;
        }
        outcome
    }

    /// The first signal for this wait that has its type. Others are kept, and are an error if there is no better.
    async fn find(&self, id: &str, wait: &Wait, until: Option<i64>) -> Result<Option<(Sent, String)>> {
        let (name, slot) = (&*wait.name, self.state().book.get(id).map(Entry::address).unwrap_or_default());
        let cursor = self.state().inboxes.entry(name.into()).or_default().cursor;
        let newer = sql(
            "SELECT serial, sent_at, wait, addressed FROM reflow_signal WHERE job = $1 AND name = $2 AND serial > $3",
        );
        let mut newer: Vec<Sent> = newer.int(self.lease.job).text(name).int(cursor).all(self.pool()).await?;
        let (mut unfit, mut outcome) = (Vec::new(), Ok(None));
        loop {
            let (sent, returned) = {
                let mut state = self.state();
                let inbox = state.inboxes.entry(name.into()).or_default();
                newer.drain(..).for_each(|sent| inbox.add(sent));
                let Some(sent) = inbox.next(&slot, until, &unfit) else { return outcome };
                let returned = inbox.returned.get(&sent.serial).cloned();
                (sent, returned)
            };
            let payload = match returned {
                None => {
                    sql("SELECT payload FROM reflow_signal WHERE serial = $1")
                        .int(sent.serial)
                        .first(self.pool())
                        .await?
                }
                Some(payload) => Some((payload,)),
            };
            if let Some((payload,)) = payload {
                match (wait.check)(&payload) {
                    Ok(()) => return Ok(Some((sent, payload))),
                    Err(why) => outcome = Err(Error::permanent(format!("the signal {name:?} does not decode: {why}"))),
                }
            }
            unfit.push(sent.serial);
        }
    }

    /// Undoes the taking of a signal.
    pub(crate) fn give_back(&self, state: &mut State, id: &str) {
        let taken = |entry: &Entry| {
            let Asked { signal, taken, .. } = entry.wait.as_ref()?;
            Some((signal.clone(), taken.clone()?, entry.output.as_ref()?.get().to_owned()))
        };
        let Some((name, sent, payload)) = state.book.get(id).and_then(taken) else { return };
        let inbox = state.inboxes.entry(name.clone()).or_default();
        inbox.restore(sent.clone(), payload.clone());
        state.look_again(&name);
        drop(self.put(state, id, Write { returns: Some((name, sent, payload)), ..Write::default() }, |entry| {
            entry.output = None;
            entry.wait.iter_mut().for_each(|wait| wait.taken = None);
        }));
    }

    /// Closes a wait that nothing came of. Its signals are for other waits, unless they were addressed.
    pub(crate) fn abandon(&self, state: &mut State, id: &str) {
        let is_unanswered = |entry: &&Entry| !entry.is_finished() && !entry.is_spare;
        let Some((name, address)) = state
            .book
            .get(id)
            .filter(is_unanswered)
            .and_then(|entry| Some((entry.wait.as_ref()?.signal.clone(), entry.address())))
        else {
            return;
        };
        if state.inboxes.entry(name.clone()).or_default().abandon(&address) {
            state.look_again(&name);
        }
        let close = |entry: &mut Entry| (entry.is_open, entry.is_spare) = (false, true);
        drop(self.put(state, id, Write { frees: Some(address), ..Write::default() }, close));
    }
}

impl State {
    /// A signal of this name is free again, so no wait that has paused has seen them all.
    fn look_again(&mut self, name: &str) {
        self.paused.values_mut().filter(|(signal, _)| signal == name).for_each(|(_, seen)| *seen = 0);
    }
}
