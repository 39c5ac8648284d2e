//! A journal that answers from a recording, in the order in which the answers came.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::future::pending;
use std::sync::Mutex;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use reflow_core::{Envelope, Error, Fate, Journal, Question, Recalled, Setback};
use tokio::sync::{Notify, oneshot};
use tokio::time::{sleep, timeout};

use crate::difference::{difference, parse, unordered};
use crate::lock;
use crate::recording::{Asked, Gave, value_in};
use crate::trial::Cause;

/// The clock is paused, so these pass as soon as the graph can do nothing else.
const MOMENT: Duration = Duration::from_millis(1);
const EVER: Duration = Duration::from_hours(24 * 365);

/// A path or a place, and a fingerprint.
type Key = (String, Option<String>);

pub(crate) struct Player {
    steps: Vec<Asked>,
    causes: Vec<Cause>,
    state: Mutex<State>,
    news: Notify,
}

#[derive(Default)]
struct State {
    by_key: HashMap<Key, VecDeque<usize>>,
    taken: HashSet<usize>,
    /// The latest step that each place and fingerprint took.
    latest: HashMap<Key, usize>,
    /// The answers that a retry is going to ask for again, and those that it must not get.
    reusable: HashMap<Key, Vec<usize>>,
    refused: HashSet<usize>,
    /// Whose turn it is to be answered.
    turn: usize,
    early: BTreeMap<usize, oneshot::Sender<()>>,
    cut_short: BTreeMap<usize, oneshot::Sender<()>>,
    mismatch: Option<String>,
}

impl Player {
    pub fn new(steps: Vec<Asked>, causes: Vec<Cause>) -> Self {
        let mut state = State::default();
        for (at, step) in steps.iter().enumerate() {
            for place in [Some(&step.path), step.place.as_ref()].into_iter().flatten() {
                state.by_key.entry((place.clone(), step.fingerprint.clone())).or_default().push_back(at);
            }
        }
        let player = Self { steps, causes, state: Mutex::new(state), news: Notify::new() };
        player.pass_turn(0);
        player
    }

    /// Keeps the graph going, and returns only if the recording cannot.
    pub async fn conduct(&self) -> String {
        loop {
            let is_any_early = {
                let mut state = lock(&self.state);
                if let Some(mismatch) = state.mismatch.take() {
                    return mismatch;
                }
                !state.early.is_empty()
            };
            let next = if is_any_early {
                let turn = lock(&self.state).turn;
                sleep(MOMENT).await;
                let mut state = lock(&self.state);
                (state.turn == turn).then(|| state.early.pop_first()).flatten()
            } else if timeout(EVER, self.news.notified()).await.is_err() {
                let Some(first) = lock(&self.state).cut_short.pop_first() else {
                    return "the graph waits for something that is not in the recording; make that step durable".into();
                };
                Some(first)
            } else {
                None
            };
            next.into_iter().for_each(|(_, go)| _ = go.send(()));
        }
    }

    /// What is wrong now that the graph has ended.
    pub fn verdict(&self) -> Option<String> {
        let mut state = lock(&self.state);
        let is_due = |step: &Asked| !step.is_spare && !matches!(step.gave, Gave::Nothing(_));
        let left = self.steps.iter().enumerate().find(|(at, step)| is_due(step) && !state.taken.contains(at));
        let left = left.map(|(_, step)| format!("`{}` is no longer asked", step.path));
        state.mismatch.take().or(left)
    }

    fn pass_turn(&self, to: usize) {
        let mut state = lock(&self.state);
        let to = to.max(state.turn);
        state.turn = to + self.steps[to..].iter().take_while(|step| matches!(step.gave, Gave::Nothing(_))).count();
        let turn = state.turn;
        state
            .early
            .first_entry()
            .filter(|first| *first.key() <= turn)
            .into_iter()
            .for_each(|go| _ = go.remove().send(()));
    }

    fn mismatch(&self, why: String) -> Error {
        lock(&self.state).mismatch.get_or_insert(why.clone());
        self.news.notify_one();
        Error::permanent(why)
    }

    /// The step that answers, and whether it has done so before.
    fn find(&self, question: &Question) -> Result<(usize, bool), String> {
        let (state, own) = (&mut *lock(&self.state), key(question));
        if let Some(at) = state.reusable.get_mut(&own).and_then(Vec::pop) {
            return Ok((at, true));
        }
        let (path, now) = (question.path().to_string(), question.about().and_then(value_in));
        let changed = |step: &Asked, compare: fn(serde_json::Value) -> serde_json::Value| {
            difference(&compare(parse(step.asked.as_ref()?)), &compare(parse(now.as_ref()?)))
        };
        for key in [(path.clone(), own.1.clone()), own.clone(), (path.clone(), None)] {
            let Some(queue) = state.by_key.get_mut(&key) else { continue };
            let Some(at) = std::iter::from_fn(|| queue.pop_front()).find(|at| state.taken.insert(*at)) else {
                continue;
            };
            state.latest.insert(own, at);
            // An agent's fingerprint leaves out its instructions and tools.
            let changed = changed(&self.steps[at], unordered);
            return changed
                .map_or(Ok((at, false)), |change| Err(format!("`{path}` now asks something else: {change}")));
        }
        let holds = |at: &&usize| matches!(self.steps[**at].gave, Gave::TimedOut | Gave::PassedOver(_));
        if let Some(at) = state.latest.get(&own).filter(holds).filter(|_| question.id().get().is_none()) {
            return Ok((*at, true));
        }
        let left = || self.steps.iter().enumerate().filter(|(at, _)| !state.taken.contains(at)).map(|(_, step)| step);
        let shown = now.as_ref().map(|now| format!(": {}", crate::difference::brief(now.get(), 0))).unwrap_or_default();
        Err(match left().find(|step| step.path == path).or_else(|| left().find(|step| step.place() == own.0)) {
            Some(step) => {
                let change = changed(step, |value| value).map_or(shown, |change| format!(": {change}"));
                format!("`{path}` now asks something else{change}")
            }
            None => format!("`{path}` asks something that is not in the recording{shown}"),
        })
    }

    async fn answer(&self, question: &Question) -> reflow_core::Result<Recalled> {
        let (at, is_repeat) = self.find(question).map_err(|why| self.mismatch(why))?;
        let (step, _) = (&self.steps[at], question.id().set(at.to_string()));
        let (go, turn) = oneshot::channel();
        let is_held = {
            let mut state = lock(&self.state);
            match step.gave {
                Gave::Nothing(_) => state.cut_short.insert(at, go).is_none(),
                _ => at > state.turn && state.early.insert(at, go).is_none(),
            }
        };
        if is_held {
            self.news.notify_one();
            _ = turn.await;
        }
        self.pass_turn(at + 1);
        Ok(match &step.gave {
            Gave::Answer(answer) if is_repeat => Recalled::Repeat(answer.get().into()),
            Gave::Answer(answer) => Recalled::Answer(answer.get().into()),
            Gave::Error(json) => {
                let damaged = |cause| self.mismatch(format!("the error of `{}` is damaged: {cause}", step.path));
                let mut setback: Envelope<Setback> = serde_json::from_str(json.get()).map_err(damaged)?;
                if let Some((name, saved)) = &step.cause {
                    let types = self.causes.iter().filter(|cause| cause.name == name);
                    setback.value.error = types.fold(setback.value.error, |error, cause| (cause.restore)(error, saved));
                }
                Recalled::Failure(setback)
            }
            Gave::TimedOut if question.wait().is_some() => Recalled::Nothing,
            Gave::TimedOut => return Err(self.mismatch(format!("`{}` was a wait, and is none now", step.path))),
            Gave::PassedOver(choice) => Recalled::PassedOver(choice.clone()),
            Gave::Nothing(Some(error)) => return Err(error.clone()),
            Gave::Nothing(None) => {
                self.mismatch(format!("`{}` was cut short in the recording, and is waited for now", step.path));
                pending().await
            }
        })
    }
}

fn key(question: &Question) -> Key {
    (question.place().into(), Some(question.fingerprint().to_string()))
}

impl Journal for Player {
    fn recall<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, reflow_core::Result<Recalled>> {
        self.answer(question).boxed()
    }

    fn save<'a>(&'a self, question: &'a Question, _: String) -> BoxFuture<'a, reflow_core::Result<()>> {
        async move { Err(self.mismatch(format!("`{}` has run in a replay", question.path()))) }.boxed()
    }

    fn hear(&self, question: &Question, fate: Fate<'_>) {
        let Some(at) = question.id().get().and_then(|id| id.parse::<usize>().ok()) else { return };
        match fate {
            Fate::Unreadable(why) => {
                self.mismatch(format!("what `{}` gave no longer decodes: {why}", question.path()));
            }
            Fate::Refused => _ = lock(&self.state).refused.insert(at),
            Fate::Unfinished | Fate::Unused => _ = lock(&self.state).cut_short.remove(&at),
            Fate::AskedAgain if matches!(self.steps[at].gave, Gave::Answer(_)) => {
                let mut state = lock(&self.state);
                if !state.refused.contains(&at) {
                    state.reusable.entry(key(question)).or_default().push(at);
                }
            }
            _ => {}
        }
    }

    fn is_recording(&self) -> bool {
        true
    }
}
