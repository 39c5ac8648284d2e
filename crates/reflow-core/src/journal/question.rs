use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::{Fate, Fingerprint, Journal};
use crate::{Name, Path};

/// One step's request to a [`Journal`]: where it stands, and the fingerprint of its input.
#[derive(Clone)]
pub struct Question(pub(super) Arc<Asking>);

pub(super) struct Asking {
    pub journal: Arc<dyn Journal>,
    pub fingerprint: Fingerprint,
    pub wait: Option<Wait>,
    /// `None` for a cache, to which it does not matter.
    pub position: Option<Whereabouts>,
    pub lifetime: Option<Duration>,
    pub id: OnceLock<String>,
}

#[derive(Default)]
pub(super) struct Whereabouts {
    pub path: Path,
    pub branches: Vec<usize>,
    pub parent: Option<Question>,
    pub place: String,
    pub is_element: bool,
    pub is_batch: bool,
    pub first: Option<Question>,
    /// How many races and fallbacks are around it.
    pub choices: u32,
    pub is_draft: AtomicBool,
    pub is_call: bool,
    pub about: Option<String>,
}

/// What a [`Question`] waits for, if something outside the run is to answer it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Wait {
    /// The name under which the answer is sent.
    pub name: Name,
    /// What is being asked about, as the JSON of an envelope.
    pub about: String,
    /// How long to wait, counted from when it was first asked.
    pub timeout: Option<Duration>,
    /// Says why an answer is not of the type that is wanted.
    pub check: fn(&str) -> Result<(), String>,
}

impl Question {
    fn whereabouts(&self) -> &Whereabouts {
        static NOWHERE: OnceLock<Whereabouts> = OnceLock::new();
        self.0.position.as_ref().unwrap_or_else(|| NOWHERE.get_or_init(Whereabouts::default))
    }

    /// The fingerprint of the step's input, or of the key that stands for it.
    pub fn fingerprint(&self) -> &Fingerprint {
        &self.0.fingerprint
    }

    /// What it waits for, unless a node is to answer it.
    pub fn wait(&self) -> Option<&Wait> {
        self.0.wait.as_ref()
    }

    /// For a cache with an expiry: how old an answer may be, and how long a new one is to be kept.
    pub fn lifetime(&self) -> Option<Duration> {
        self.0.lifetime
    }

    /// Whether it is an outside call that only a [recording](Journal::is_recording) is asked about.
    #[doc(hidden)]
    pub fn is_call(&self) -> bool {
        self.whereabouts().is_call
    }

    /// What it asks, as the JSON of an envelope, if it is a wait or its node has told a recording.
    #[doc(hidden)]
    pub fn about(&self) -> Option<&str> {
        self.wait().map(|wait| &*wait.about).or(self.whereabouts().about.as_deref())
    }

    /// The step's path.
    pub fn path(&self) -> &Path {
        &self.whereabouts().path
    }

    /// The indexes of the segments of that path which may run at the same time as their siblings.
    #[doc(hidden)]
    pub fn branches(&self) -> &[usize] {
        &self.whereabouts().branches
    }

    /// The question that was being answered when this one came up.
    #[doc(hidden)]
    pub fn parent(&self) -> Option<&Self> {
        self.whereabouts().parent.as_ref()
    }

    /// Where it stands within the question around it or its run, leaving out which element it is in.
    pub fn place(&self) -> &str {
        &self.whereabouts().place
    }

    /// Whether that place is in an element of a `map` or a stream. Only its fingerprint then says which.
    #[doc(hidden)]
    pub fn is_element(&self) -> bool {
        self.whereabouts().is_element
    }

    /// Whether that place is in a batch. One with other members is no new batch.
    #[doc(hidden)]
    pub fn is_batch(&self) -> bool {
        self.whereabouts().is_batch
    }

    /// The first question of the same element, unless this is it.
    #[doc(hidden)]
    pub fn first_of_element(&self) -> Option<&Self> {
        self.whereabouts().first.as_ref()
    }

    /// For the journal to note what it files this question under.
    #[doc(hidden)]
    pub fn id(&self) -> &OnceLock<String> {
        &self.0.id
    }

    pub(super) fn is_cached(&self) -> bool {
        self.0.position.is_none()
    }

    pub(super) fn tell(&self, fate: Fate<'_>) {
        self.0.journal.hear(self, fate);
    }
}

impl fmt::Debug for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Question").field(self.path()).field(self.fingerprint()).finish()
    }
}
