//! Crashing a job at every moment that matters.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::future::pending;
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::BoxFuture;
use reflow_core::{Envelope, Fate, Journal, Question, Recalled, RunOptions};
use reflow_outbox::testing::Tap;
use reflow_outbox::{Job, JobId, Payload};
use serde_json::Value;
use tokio::sync::Notify;

use crate::difference::difference;
use crate::error::{Result, TestError};
use crate::life::Stage;
use crate::recording::{End, Recording};
use crate::replay::other_end;
use crate::watch::Effects;
use crate::{Ending, Trial, lock};

/// How many different results a report shows.
const SHOWN: usize = 5;

struct Life {
    job: Job,
    end: End,
    tally: Value,
    fuse: Arc<Fuse>,
}

impl<I: Payload, O: Payload> Trial<I, O> {
    /// Runs the job to its end once for each moment at which it could crash: before and after each checkpoint,
    /// between the attempts of a step, and when the graph has ended. So give it fake services.
    ///
    /// It fails if a result differs, or if a step's effect repeats. An effect is a change in what you
    /// [`watch`](Self::watch), or a call of a tool or a model that no checkpoint covers. Otherwise it returns how the
    /// job ends.
    pub async fn sweep(&self, input: impl Into<Envelope<I>>) -> Result<Ending<O>> {
        let (stage, input) = (self.stage().await?, input.into().to_json().map_err(TestError::of)?);
        let calm = self.life(&stage, &input, None).await?;
        let moments = lock(&calm.fuse.state).moments;
        let (mut repeated, mut others) = (BTreeMap::new(), Vec::new());
        // The first has no crash, to tell a graph that varies by itself.
        for crash_at in [None].into_iter().chain((1..=moments).map(Some)) {
            let life = self.life(&stage, &input, crash_at).await?;
            let crash = lock(&life.fuse.state).crash.clone();
            let when = crash.map_or("with no crash at all".into(), |moment| format!("after a crash {moment}"));
            life.fuse.effects.repeated().into_iter().for_each(|path| _ = repeated.entry(path).or_insert(when.clone()));
            let tally =
                || difference(&calm.tally, &life.tally).map(|change| format!("the tally has changed: {change}"));
            others.extend(other_end::<O>(&calm.end, &life.end).or_else(tally).map(|other| format!("{when}, {other}")));
        }
        if repeated.is_empty() && others.is_empty() {
            return self.ending(&calm.job);
        }
        let mut report = format!("the graph is not safe to resume, of {moments} crashes:");
        for (path, when) in repeated {
            _ = write!(report, "\n  `{path}` repeats its effect {when}");
        }
        others.iter().take(SHOWN).for_each(|other| _ = write!(report, "\n  {other}"));
        if others.len() > SHOWN {
            _ = write!(report, "\n  and {} more results differ", others.len() - SHOWN);
        }
        report += "\nIf a step is in no durable step, put `durable` around it.";
        report +=
            "\nA durable step repeats too after a crash before its checkpoint: send its service `idempotency_key(cx)`.";
        Err(TestError(report))
    }

    async fn life(&self, stage: &Stage, input: &str, crash_at: Option<usize>) -> Result<Life> {
        let (effects, state) = (Effects::new(self.probe.clone()), Mutex::default());
        let fuse = Arc::new(Fuse { crash_at, effects, state, blown: Notify::new() });
        let job = self.live(stage, input, fuse.clone(), &fuse.blown).await?;
        Ok(Life { end: Recording::of(&job, 2, Vec::new())?.end, job, tally: (self.tally)(), fuse })
    }
}

/// Counts the moments of a life, and ends its process at one of them.
struct Fuse {
    crash_at: Option<usize>,
    effects: Arc<Effects>,
    state: Mutex<State>,
    blown: Notify,
}

#[derive(Default)]
struct State {
    moments: usize,
    /// The moment of the crash, in words.
    crash: Option<String>,
    /// From the crash to the next attempt.
    is_down: bool,
    /// Whether a step has been left unfinished since the last moment.
    has_failed: bool,
}

impl Fuse {
    async fn moment(&self, words: impl FnOnce() -> String) {
        {
            let mut state = lock(&self.state);
            (state.moments, state.has_failed) = (state.moments + 1, false);
            if self.crash_at == Some(state.moments) {
                (state.crash, state.is_down) = (Some(words()), true);
                self.blown.notify_one();
            }
        }
        self.unless_down().await
    }

    /// Tasks of a process that has crashed get no further, though they are dropped only later.
    async fn unless_down(&self) {
        if lock(&self.state).is_down {
            pending().await
        }
    }
}

impl Tap for Fuse {
    fn options(self: Arc<Self>, _: JobId, journal: Arc<dyn Journal>) -> RunOptions {
        lock(&self.state).is_down = false;
        RunOptions::new().observe(self.effects.attempt()).journal(Arc::new(Fused { fuse: self, journal }))
    }

    fn ended(&self) -> BoxFuture<'_, ()> {
        self.moment(|| "at the end of an attempt".into()).boxed()
    }
}

struct Fused {
    fuse: Arc<Fuse>,
    journal: Arc<dyn Journal>,
}

impl Journal for Fused {
    fn recall<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, reflow_core::Result<Recalled>> {
        Box::pin(async {
            self.fuse.unless_down().await;
            let recalled = self.journal.recall(question).await?;
            let is_due = match recalled {
                Recalled::Nothing => lock(&self.fuse.state).has_failed,
                Recalled::Answer(_) => question.wait().is_some(),
                _ => false,
            };
            if is_due {
                self.fuse.moment(|| format!("at `{}`", question.path())).await;
            }
            Ok(recalled)
        })
    }

    fn save<'a>(&'a self, question: &'a Question, answer: String) -> BoxFuture<'a, reflow_core::Result<()>> {
        Box::pin(async {
            self.fuse.moment(|| format!("before the checkpoint of `{}`", question.path())).await;
            self.journal.save(question, answer).await?;
            self.fuse.moment(|| format!("after the checkpoint of `{}`", question.path())).await;
            Ok(())
        })
    }

    fn hear(&self, question: &Question, fate: Fate<'_>) {
        let mut state = lock(&self.fuse.state);
        state.has_failed |= matches!(fate, Fate::Unfinished);
        // A dead process tells nothing of the steps that are dropped with it.
        if !state.is_down {
            drop(state);
            self.journal.hear(question, fate);
        }
    }
}
