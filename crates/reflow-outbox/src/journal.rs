//! One attempt's journal: its job's [`Book`], and the writes that keep the database in step with it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::FutureExt;
use reflow_core::{Error, Fingerprint};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use crate::attempt::{Claim, Runner};
use crate::book::{Book, Stop, path_version};
use crate::codec::now;
use crate::entry::{Commit, Entry};
use crate::error::Result;
use crate::family::Family;
use crate::inbox::Inbox;
use crate::job::JobId;
use crate::lease::{Lease, Wait};
use crate::outbox::Outbox;
use crate::outline::Outline;
use crate::pool::{Pool, Tx};
use crate::scribe::{Scribe, Unsaved, Write};
use crate::sql::{Sql, sql};

pub(crate) struct State {
    pub book: Book,
    turn: i64,
    pub written: bool,
    /// The transactions of steps, and the writes behind them, that the next write must not pass.
    pub barrier: Option<Commit>,
    /// By the id of a step that is running.
    pub staged: HashMap<String, Staged>,
    /// How often the step in each slot has been undone.
    pub undone: HashMap<String, i64>,
    /// The keys and inputs of the steps with an undo that this attempt has begun.
    pub begun: HashSet<(String, Fingerprint)>,
    pub family: Family,
    /// Lines of the log that have not been sent, and how many have.
    lines: Vec<String>,
    logged: i64,
    /// A moment at which the job is known to have been this attempt's.
    held_at: i64,
    pub inboxes: HashMap<String, Inbox>,
    /// The waits that have paused, by id, each with its signal and the latest of those that it saw.
    pub paused: BTreeMap<String, (String, i64)>,
    halt: Option<Halt>,
}

impl State {
    pub(crate) fn next_turn(&mut self) -> i64 {
        self.turn += 1;
        self.turn
    }
}

/// What is to commit with a step's checkpoint.
#[derive(Default)]
pub(crate) struct Staged {
    pub also: Vec<Sql<'static>>,
    pub tx: Option<Tx<'static>>,
    pub is_in_transaction: bool,
    /// Holds off the job's cancellation.
    pub shield: Option<watch::Receiver<()>>,
}

/// Why the journal has cancelled its run.
pub(crate) enum Halt {
    Unsaved(Unsaved),
    Stop(Stop),
}

pub(crate) struct Journal {
    pub id: JobId,
    pub lease: Lease,
    lease_ms: i64,
    pub attempt: u32,
    pub scribe: Scribe,
    pub outbox: Outbox,
    pub runtime: Handle,
    /// Cancels the run, as soon as no step is shielded.
    pub abort: CancellationToken,
    pub shields: watch::Sender<()>,
    /// Cancels it at once.
    pub halted: CancellationToken,
    /// Keeps a wide `map` of transactions from timing out on the pool.
    pub transactions: Semaphore,
    state: Mutex<State>,
    /// Waits look for signals one at a time, in the order in which they came.
    pub reading: tokio::sync::Mutex<()>,
}

impl Journal {
    pub(crate) fn new(claim: &Claim, outline: Arc<Outline>, runner: &Runner, abort: CancellationToken) -> Self {
        let Claim { lease, ref args, attempt, .. } = *claim;
        let (turn, written, lines, logged, inboxes, paused, halt) = Default::default();
        let (barrier, staged, undone, begun, family) = Default::default();
        let state = State {
            book: Book::new(outline),
            turn,
            written,
            barrier,
            staged,
            undone,
            begun,
            family,
            lines,
            logged,
            held_at: lease.token,
            inboxes,
            paused,
            halt,
        };
        Self {
            id: args.uuid,
            lease,
            lease_ms: args.lease_ms,
            attempt,
            scribe: runner.scribe.clone(),
            outbox: runner.outbox.clone(),
            runtime: Handle::current(),
            abort,
            shields: watch::Sender::new(()),
            halted: CancellationToken::new(),
            transactions: Semaphore::new(runner.outbox.pool.writers().div_ceil(2) as usize),
            state: Mutex::new(state),
            reading: ().into(),
        }
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.scribe.pool
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads what earlier attempts saved.
    pub(crate) async fn load(&self) -> Result<Result<(), Stop>> {
        let stored = Entry::read(self.pool(), self.lease.job).await?;
        let job = sql("SELECT paths = 1, (SELECT coalesce(max(total), 0) FROM reflow_log WHERE job = $1),
                EXISTS (SELECT 1 FROM reflow_undo WHERE job = $1), EXISTS (SELECT 1 FROM reflow_child WHERE parent = $1)
             FROM reflow_job WHERE job = $1");
        let (has_first_paths, logged, has_undos, has_children): (bool, i64, bool, bool) =
            job.int(self.lease.job).first(self.pool()).await?.unwrap_or_default();
        if has_undos {
            let undone = sql("SELECT slot, count(*) FROM reflow_undo WHERE job = $1 AND stage = 'spent' GROUP BY slot");
            let undone = undone.int(self.lease.job).all(self.pool()).await?;
            self.state().undone = HashMap::from_iter(undone);
        }
        if has_children {
            let family = Family::read(self.pool(), self.lease.job).await?;
            self.state().family = family;
        }
        let state = &mut *self.state();
        (state.book.path_version, state.logged) = (path_version(has_first_paths, &stored), logged);
        state.turn = stored.last().map_or(0, |entry| entry.turn);
        Ok(state.book.load(stored))
    }

    pub(crate) fn path_version(&self) -> u32 {
        self.state().book.path_version
    }

    /// Cancels the run, so that no fallback or settle can go on from the error that this returns.
    pub(crate) fn halt(&self, halt: Halt) -> Error {
        let error = Error::permanent(match &halt {
            Halt::Unsaved(fault) => fault.to_string(),
            Halt::Stop(stop) => stop.cause.clone(),
        });
        self.state().halt.get_or_insert(halt);
        self.halted.cancel();
        self.abort.cancel();
        error
    }

    /// Whether so long has passed since a write that the job may be another attempt's by now.
    pub(crate) fn may_be_lost(&self) -> bool {
        now() - self.state().held_at > self.lease_ms / 2
    }

    /// Returns once a write is committed. A step that went on from an unsaved result could be
    /// repeated with another.
    pub(crate) async fn committed(&self, commit: Commit) -> reflow_core::Result<()> {
        let sent = commit.peek().is_none().then(now);
        commit.await.map_err(|fault| self.halt(Halt::Unsaved(fault)))?;
        sent.into_iter().for_each(|sent| self.state().held_at = sent);
        Ok(())
    }

    /// Stores a change to an entry as the job's latest.
    pub(crate) fn put(&self, state: &mut State, id: &str, write: Write, change: impl FnOnce(&mut Entry)) -> Commit {
        if let Some(entry) = state.book.edit(id) {
            change(entry);
            entry.turn = 0;
        }
        let commit = self.send(state, write);
        state.book.touch(id).into_iter().for_each(|entry| entry.commit = Some(commit.clone()));
        commit
    }

    /// The entries that have changed and the lines that are waiting go along.
    pub(crate) fn send(&self, state: &mut State, mut write: Write) -> Commit {
        state.book.take_changes(|entry| {
            if entry.turn == 0 {
                state.turn += 1;
                entry.turn = state.turn;
            }
            write.entries.push(entry.to_row());
        });
        self.send_lines(state, write).boxed().shared()
    }

    fn send_lines(&self, state: &mut State, mut write: Write) -> impl Future<Output = Result<(), Unsaved>> + use<> {
        if !state.lines.is_empty() {
            state.logged += state.lines.len() as i64;
            write.lines = Some((state.logged, serde_json::Value::from(std::mem::take(&mut state.lines)).to_string()));
        }
        state.written = true;
        self.dispatch(state, write)
    }

    /// Returns whether it is the first line to wait.
    pub(crate) fn buffer_line(&self, line: String) -> bool {
        let lines = &mut self.state().lines;
        lines.push(line);
        lines.len() == 1
    }

    pub(crate) fn flush_lines(&self) {
        let mut state = self.state();
        if !state.lines.is_empty() {
            drop(self.send_lines(&mut state, Write::default()));
        }
    }

    /// What the paused steps wait for, if there are any. Other waits are shown no longer.
    pub(crate) fn wait(&self) -> Option<Wait> {
        let state = &mut *self.state();
        let open = state.book.entries().filter(|entry| entry.is_open && !state.paused.contains_key(entry.id()));
        for id in Vec::from_iter(open.map(|entry| entry.id().to_owned())) {
            state.book.edit(&id).into_iter().for_each(|entry| entry.is_open = false);
        }
        let mut signals = BTreeMap::new();
        for (signal, seen) in state.paused.values() {
            signals.entry(signal.clone()).and_modify(|least: &mut i64| *least = (*least).min(*seen)).or_insert(*seen);
        }
        let until = state.paused.keys().filter_map(|id| state.book.get(id)?.until).min();
        // A sleep has no signal.
        signals.remove("");
        let children = state.family.wait(state.book.entries().count());
        (!state.paused.is_empty() || children.is_some()).then_some(Wait { signals, until, children })
    }

    /// Waits for writes whose steps did not, and returns why the run was halted, if it was.
    pub(crate) async fn close(&self, has_succeeded: bool) -> Option<Halt> {
        let last = {
            let state = &mut *self.state();
            if has_succeeded {
                // An export needs the questions that got no answer.
                let book = &mut state.book;
                let changed = std::mem::take(&mut book.changed).into_iter();
                book.changed = changed.filter(|id| book.get(id).is_some_and(|entry| !entry.is_finished())).collect();
            }
            (state.written || !state.lines.is_empty() || !state.book.changed.is_empty())
                .then(|| self.send(state, Write::default()))
        };
        let unsaved = match last {
            Some(last) => last.await.err().filter(|_| !has_succeeded),
            None => None,
        };
        let unsent = self.close_family(has_succeeded).await.err().map(|error| Unsaved::Database(error.into()));
        self.state().halt.take().or(unsaved.or(unsent).map(Halt::Unsaved))
    }
}
