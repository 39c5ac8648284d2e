//! Recording a run, and holding today's graph to it.

use std::path::Path;
use std::sync::{Arc, Mutex};

use reflow_core::{Envelope, Fingerprint, RunOptions};
use reflow_outbox::{Payload, testing};
use serde_json::value::RawValue;
use tokio::sync::Notify;

use crate::difference::{brief, difference, parse, unordered};
use crate::error::{Result, TestError};
use crate::player::Player;
use crate::recorder::Recorder;
use crate::recording::{End, Recording, value_in};
use crate::{Ending, Trial, lock};

/// The environment variable that has snapshots recorded anew.
const SWITCH: &str = "REFLOW_RECORD";

impl<I: Payload, O: Payload> Trial<I, O> {
    /// [Replays](Self::replay) the file, which must be a recording for this input. With `REFLOW_RECORD=1` in the
    /// environment, it [records](Self::record) it first.
    pub async fn snapshot(&self, file: impl AsRef<Path>, input: impl Into<Envelope<I>>) -> Result<Ending<O>> {
        let (file, input) = (file.as_ref(), input.into());
        if std::env::var_os(SWITCH).is_some_and(|value| value == "1") {
            _ = self.record(file, input).await?;
            return self.replay(file);
        }
        let check = || {
            let recording = Recording::read(file)?;
            let [before, now] = [recording.input.get(), &input.to_json().map_err(TestError::of)?].map(value_in);
            let change = before.zip(now).and_then(|(before, now)| changed::<I>(&before, &now));
            change.map_or(Ok(()), |change| Err(mismatch(file, format!("the input has changed: {change}"))))?;
            self.play(recording, file)
        };
        check().map_err(|error| TestError(format!("{error}\nTo record it anew, with real calls, set {SWITCH}=1.")))
    }

    /// Runs the graph for real, and writes what its durable steps, models, tools and signals gave to a file.
    pub async fn record(&self, file: impl AsRef<Path>, input: impl Into<Envelope<I>>) -> Result<Ending<O>> {
        let (stage, input) = (self.stage().await?, input.into().to_json().map_err(TestError::of)?);
        let recorder = Arc::new(Recorder { job: stage.id, causes: self.causes.clone(), notes: Mutex::default() });
        let job = self.live(&stage, &input, recorder.clone(), &Notify::new()).await?;
        let steps = std::mem::take(&mut lock(&recorder.notes).steps);
        Recording::of(&job, 2, steps)?.write(file.as_ref())?;
        self.ending(&job)
    }

    /// Runs the graph on the input in a file, with the answers in it, no network and no waiting. It fails unless the
    /// graph asks the same and ends the same. It never records.
    pub fn replay(&self, file: impl AsRef<Path>) -> Result<Ending<O>> {
        self.play(Recording::read(file.as_ref())?, file.as_ref())
    }

    fn play(&self, Recording { path_version, input, steps, end, .. }: Recording, file: &Path) -> Result<Ending<O>> {
        let player = Arc::new(Player::new(steps, self.causes.clone()));
        let run = async {
            let options = RunOptions::new().detached().journal(player.clone()).path_version(path_version);
            let router = (self.routes)();
            tokio::select! {
                biased;
                ran = testing::rehearse(&router, self.kind.name(), input.get(), options) => ran.map_err(|error| TestError::from(error).0),
                why = player.conduct() => Err(why),
            }
        };
        // A runtime of its own has a paused clock and no sockets, whatever the test's has.
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let ran = std::thread::scope(|threads| threads.spawn(|| runtime().map(|runtime| runtime.block_on(run))).join());
        let ran = ran.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(TestError::of)?;
        let ran = ran.map_err(|why| mismatch(file, why))?;

        let now = match &ran {
            Ok(output) => End::Value(value_in(output).unwrap_or_default()),
            Err(error) => End::Failure(error.clone()),
        };
        match (player.verdict(), other_end::<O>(&end, &now)) {
            (None, None) => Ok(match ran {
                Ok(output) => Ok(Envelope::from_json(&output).map_err(TestError::of)?),
                Err(error) => Err(error),
            }),
            (verdict, end) => Err(mismatch(file, Vec::from_iter(verdict.into_iter().chain(end)).join("\n  and "))),
        }
    }
}

fn mismatch(file: &Path, why: String) -> TestError {
    TestError(format!("the graph no longer does what {} holds:\n  {why}", file.display()))
}

/// Says how one end differs from another.
pub(crate) fn other_end<O: Payload>(before: &End, now: &End) -> Option<String> {
    let words = |end: &End| match end {
        End::Value(value) => format!("the value {}", brief(value.get(), 0)),
        End::Failure(error) if error.is_permanent() => format!("{error:?} (permanent)"),
        End::Failure(error) => format!("{error:?}"),
    };
    match (before, now) {
        (End::Value(before), End::Value(now)) => {
            Some(format!("the result has changed: {}", changed::<O>(before, now)?))
        }
        (End::Failure(before), End::Failure(now)) if is_same(before, now) => None,
        _ => Some(format!("the run ended with {}; now it ends with {}", words(before), words(now))),
    }
}

/// A run adds to the message of a refusal that no retry has met, after its trace has taken that.
fn is_same(before: &reflow_core::Error, now: &reflow_core::Error) -> bool {
    (before.kind(), before.path(), before.is_permanent()) == (now.kind(), now.path(), now.is_permanent())
        && (before.kind() == reflow_core::ErrorKind::Refused || before.to_string() == now.to_string())
}

/// Compares them as values of their type, in which the order of a set does not count.
fn changed<T: Payload>(before: &RawValue, now: &RawValue) -> Option<String> {
    let fingerprint = |value: &RawValue| {
        let envelope = serde_json::to_string(&Envelope::new(value)).ok()?;
        Fingerprint::of(&Envelope::<T>::from_json(&envelope).ok()?.value).ok()
    };
    let [old, new] = [before, now].map(parse);
    match (fingerprint(before), fingerprint(now)) {
        // Today's type passes over a field that it has lost.
        (Some(before), Some(now)) if before == now => difference(&unordered(old), &unordered(new)),
        // A `Value` rounds the largest numbers.
        (Some(_), Some(_)) if old == new => difference(&before.get().into(), &now.get().into()),
        _ => difference(&old, &new),
    }
}
