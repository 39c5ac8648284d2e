//! What is stored for one question.

use std::collections::HashSet;

use futures::future::{BoxFuture, Shared};
use reflow_core::{Choice, Fingerprint, Path};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use uuid::Uuid;

use crate::codec::decode;
use crate::error::Result;
use crate::pool::Tx;
use crate::scribe::{Stored, Unsaved};
use crate::sql::{On, sql};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// An entry of schema 1 has only a `path`, a `fit`, an `output`, an `until` and `timed_out`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    /// That of the step that asked first.
    pub path: String,
    /// Its key in the [`Book`](crate::book::Book), where that is not its path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Fingerprint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<Element>,
    /// Whether it is inside another entry that is an element.
    #[serde(skip_serializing_if = "is_default")]
    pub is_inner: bool,
    /// See [`Question::branches`](reflow_core::Question::branches).
    #[serde(skip_serializing_if = "is_default")]
    pub branches: Vec<usize>,
    /// What the graph was like: see [`Outline`](crate::outline::Outline).
    pub fit: String,
    pub graph: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namesakes: Option<usize>,
    /// Whether a replay may never come to it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_spare: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub choice: Option<Choice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Asked>,
    /// The envelope of a finished step, or of the signal that a wait took.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Box<RawValue>>,
    /// When a wait times out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<i64>,
    /// Whether it has.
    #[serde(skip_serializing_if = "is_default")]
    pub timed_out: bool,
    /// Whether it came after a step that has been undone since, so that another input is no surprise.
    #[serde(skip_serializing_if = "is_default")]
    pub follows_undo: bool,
    /// How many answers it has lost that way. Each changes its idempotency key.
    #[serde(skip_serializing_if = "is_default")]
    pub redone: i64,

    /// Its place in the order of saving.
    #[serde(skip)]
    pub turn: i64,
    #[serde(skip)]
    pub saved_at: i64,
    /// Whether it is a wait that senders are shown, and that the next signal is for.
    #[serde(skip)]
    pub is_open: bool,
    /// What the database has for `is_spare`, if the rest of its row is up to date.
    #[serde(skip)]
    pub stored_as_spare: Option<bool>,
    /// Whether this attempt's trace already has the steps of `output`.
    #[serde(skip)]
    pub is_traced: bool,
    /// This attempt's write of its answer.
    #[serde(skip)]
    pub commit: Option<Commit>,
}

pub(crate) type Commit = Shared<BoxFuture<'static, std::result::Result<(), Unsaved>>>;

/// Where an entry that goes by its content stands.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Element {
    pub place: String,
    /// The slot of the first entry of its element.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Asked {
    pub signal: String,
    pub about: Box<RawValue>,
    /// The signal that it took, should that have to go back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken: Option<Sent>,
}

/// A signal without its payload.
#[derive(Clone, Serialize, Deserialize, sqlx::FromRow)]
pub(crate) struct Sent {
    pub serial: i64,
    pub sent_at: i64,
    /// The [address](Entry::address) of the wait that it is for; empty if it came before any.
    pub wait: String,
    /// Whether its sender chose that wait.
    pub addressed: bool,
}

impl Entry {
    pub fn id(&self) -> &str {
        self.id.as_ref().unwrap_or(&self.path)
    }

    /// Where it stands, whichever element it is.
    pub fn place(&self) -> &str {
        self.element.as_ref().map_or(self.id(), |element| &element.place)
    }

    pub fn location(&self) -> Path {
        let Ok(path) = self.path.parse();
        path
    }

    pub fn is_finished(&self) -> bool {
        self.output.is_some() || self.timed_out
    }

    /// Whether an answer has been, or may yet be, given to this very input.
    pub fn is_binding(&self) -> bool {
        self.is_finished() || (self.wait.is_some() && !self.is_spare)
    }

    /// Those that are inside none that `hides` them.
    pub fn outermost(entries: &[Self], hides: impl Fn(&Self) -> bool) -> impl Iterator<Item = &Self> {
        let hiding: HashSet<&str> = entries.iter().filter(|entry| hides(entry)).map(Self::id).collect();
        entries.iter().filter(move |entry| !entry.lineage().any(|outer| outer != entry.id() && hiding.contains(outer)))
    }

    /// Its id, and those that the entries around it may have.
    pub fn lineage(&self) -> impl Iterator<Item = &str> {
        let id = self.id();
        id.match_indices('/').map(|(end, _)| &id[..end]).chain([id])
    }

    /// What a signal for this wait is marked with. The same wait about another input has another.
    pub fn address(&self) -> String {
        slot(&format!("{} {}", self.id(), self.input.as_ref().map(ToString::to_string).unwrap_or_default()))
    }

    pub fn forget_answer(&mut self) {
        (self.output, self.until, self.timed_out, self.wait, self.is_open) = Default::default();
    }

    pub fn to_row(&self) -> Stored {
        let signal = self.wait.as_ref().filter(|_| self.is_open).map(|wait| wait.signal.clone()).unwrap_or_default();
        let json = serde_json::to_string(self).expect("text and JSON always serialise");
        Stored { slot: slot(self.id()), turn: self.turn, signal, json }
    }

    /// Rewrites its row, outside any attempt.
    pub async fn update(&self, job: i64, tx: &mut Tx<'_>) -> sqlx::Result<bool> {
        let row = self.to_row();
        let update = sql("UPDATE reflow_checkpoint SET entry = $3, signal = $4 WHERE job = $1 AND slot = $2");
        update.int(job).text(row.slot).text(row.json).text(row.signal).execute(tx).await
    }

    /// A job's entries, oldest first.
    pub async fn read(on: impl Into<On<'_>>, job: i64) -> Result<Vec<Self>> {
        let select =
            sql("SELECT turn, saved_at, signal <> '', entry FROM reflow_checkpoint WHERE job = $1 ORDER BY turn");
        select.int(job).all(on).await?.into_iter().map(Self::from_row).collect()
    }

    pub fn from_row((turn, saved_at, is_open, json): (i64, i64, bool, String)) -> Result<Self> {
        let entry: Self = decode(&json, "a checkpoint")?;
        Ok(Self { turn, saved_at, is_open, stored_as_spare: Some(entry.is_spare), ..entry })
    }
}

/// An id may be too long for an index, and may hold characters that Postgres refuses.
pub(crate) fn slot(id: &str) -> String {
    digest(id).to_string()
}

pub(crate) fn digest(text: &str) -> Uuid {
    let hash = Sha256::digest(text);
    uuid::Builder::from_custom_bytes(std::array::from_fn(|place| hash[place])).into_uuid()
}
