//! The journal: save this answer under this step and fingerprint, or give back what was saved.

mod asked;
#[cfg(feature = "journal")]
mod cache;
#[cfg(feature = "journal")]
mod canonical;
#[cfg(feature = "journal")]
mod codec;
mod fingerprint;
#[cfg(feature = "journal")]
mod once;
mod question;
#[cfg(feature = "journal")]
mod recorded;
#[cfg(feature = "journal")]
mod spent;

use std::sync::Arc;

use futures_util::future::BoxFuture;

pub(crate) use asked::Asked;
#[cfg(feature = "journal")]
pub use cache::Cache;
#[cfg(feature = "journal")]
pub(crate) use cache::Cached;
pub use fingerprint::Fingerprint;
pub use question::{Question, Wait};

use crate::{Context, Envelope, Error, Hint, Result, RunOptions};

/// A store of what steps have answered. Give one to a run with [`RunOptions::journal`].
///
/// Nodes reach it through `Context::once` and `Context::wait_for` (feature `journal`), and need not
/// know which it is: an outbox job's checkpoints, a cache, or the recording of a test. An answer is
/// the JSON of an envelope, which a store keeps as it is.
pub trait Journal: Send + Sync + 'static {
    /// What was saved for this question. For a [wait](Question::wait) that has no answer yet, it
    /// fails with [`Error::paused`](crate::Error::paused).
    fn recall<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, Result<Recalled>>;

    /// Keeps an answer. The graph goes on from it only once this has returned.
    fn save<'a>(&'a self, question: &'a Question, answer: String) -> BoxFuture<'a, Result<()>>;

    /// Hears what the graph made of a question afterwards. It must not block.
    fn hear(&self, question: &Question, fate: Fate<'_>);

    /// Whether it records or replays a test. It is then also asked about calls that a job
    /// would not save, and hears of [errors](Fate::Failed).
    fn is_recording(&self) -> bool {
        false
    }
}

/// What a [`Journal`] has for a question.
#[derive(Clone, Debug)]
pub enum Recalled {
    /// No answer: the step runs. For a wait, its time is up.
    Nothing,
    /// The answer, whose steps join the trace.
    Answer(String),
    /// The answer, without its steps: their tokens have been counted before.
    Repeat(String),
    /// What [`Fate::PassedOver`] gave.
    PassedOver(Choice),
    /// What [`Fate::Failed`] gave: the step fails in the same way.
    Failure(Envelope<Setback>),
}

/// What became of a [`Question`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Fate<'a> {
    /// Its step failed, paused or was cut short.
    Unfinished,
    /// Its node failed, after adding these hints, tags and steps. Only a recording hears this.
    Failed(&'a Envelope<Setback>),
    /// The answer that was saved does not decode, for this reason.
    Unreadable(&'a str),
    /// A settle around it refused an output, so its answer must not be given again.
    Refused,
    /// A retry around it is starting another attempt.
    AskedAgain,
    /// It is a wait, and nothing came of its answer, which another wait may have.
    Unused,
    /// A race or a fallback has gone another way.
    Abandoned,
    /// It was the first on that abandoned way. Recall this for it, and a replay goes the same way.
    PassedOver(&'a Choice),
    /// The other way failed too, so this one is open again.
    Reopened,
}

/// How a race or a fallback chose, for a [`Journal`] to keep.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Choice {
    /// How many other races and fallbacks stand between it and the question.
    up: u32,
    /// Those that the failed way left for the next.
    hints: Vec<Hint>,
}

/// How a node failed, for a recording to keep.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[doc(hidden)]
pub struct Setback {
    /// Its error.
    pub error: Error,
    /// Which of its hints a retry keeps.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "Vec::is_empty"))]
    #[cfg_attr(not(feature = "serde"), expect(dead_code))]
    feedback: Vec<usize>,
}

impl Setback {
    /// An error that came with no hints.
    pub fn bare(error: Error) -> Envelope<Self> {
        Envelope::new(Self { error, feedback: Vec::new() })
    }
}

/// The extension that holds a run's journal.
struct OfRun {
    journal: Arc<dyn Journal>,
    #[cfg(feature = "journal")]
    replayed: std::sync::Mutex<Vec<spent::Replayed>>,
}

impl RunOptions {
    /// Gives the run a [`Journal`].
    pub fn journal(self, journal: Arc<dyn Journal>) -> Self {
        self.extension(OfRun {
            journal,
            #[cfg(feature = "journal")]
            replayed: Default::default(),
        })
    }
}

#[cfg(feature = "tokio")]
impl crate::scope::Scope {
    pub(crate) fn has_journal(&self) -> bool {
        self.controls.iter().flat_map(|controls| &controls.extensions).any(|extension| extension.is::<OfRun>())
    }
}

impl Context {
    /// The run's [`Journal`], if it has one.
    pub fn journal(&self) -> Option<&Arc<dyn Journal>> {
        Some(&self.resource::<OfRun>()?.journal)
    }

    /// The nearest question of the run's journal that this step is working on the answer to.
    #[doc(hidden)]
    pub fn question(&self) -> Option<Question> {
        self.scope
            .anchor
            .as_ref()?
            .lineage()
            .filter(|anchor| anchor.has_pegs())
            .find_map(|anchor| anchor.pegs().open.clone())
    }
}
