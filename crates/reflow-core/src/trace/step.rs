use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Few;
use crate::clock::Clock;
use crate::path::Position;
use crate::rare::Rare;
use crate::{Attribute, Cost, Error, ErrorKind, Hint, Name, Segment, Usage};

/// One run of one node or tool, in a [`Trace`](crate::Trace).
#[derive(Clone, Debug)]
pub struct Step {
    pub(crate) name: Name,
    /// In Unix nanoseconds, if it is timed.
    pub(crate) start: Option<NonZeroU64>,
    pub(crate) nanos: u64,
    pub(crate) position: Option<Position>,
    pub(crate) hints: Few<Hint>,
    pub(crate) detail: Rare<Box<Detail>>,
    /// A stored step may have none, and then shares the path of the one around it.
    pub(crate) number: Option<NonZeroU32>,
    /// If a retry makes attempts at it.
    pub(crate) attempt: Option<NonZeroU32>,
    /// The enclosing step, unless this is the first of a branch.
    pub(crate) outer: Option<Index>,
    pub(crate) depth: u16,
    pub(crate) kind: StepKind,
    pub(crate) status: Status,
}

/// Which of a trace's own steps. Its `Option` takes no more room.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Index(NonZeroU32);

impl Index {
    #[inline]
    pub fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    #[inline]
    pub fn get(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// What most steps do without.
#[derive(Clone, Debug, Default)]
pub(crate) struct Detail {
    pub attributes: Vec<(Name, Attribute)>,
    pub cost: Cost,
    pub skipped: Option<String>,
    pub error: Option<Error>,
    /// Whether `error` arose in a step inside this one.
    pub passed_on: bool,
    pub refused_output: bool,
}

impl Detail {
    pub fn set(&mut self, key: Name, value: Attribute) {
        match self.attributes.iter_mut().find(|(known, _)| *known == key) {
            Some((_, old)) => *old = value,
            None => self.attributes.push((key, value)),
        }
    }

    #[inline(never)]
    fn verdict(&mut self) -> Status {
        self.refused_output &= self.error.is_some();
        match self.error.as_ref().map(Status::of) {
            Some(Status::Refused) if self.passed_on => Status::Failed,
            Some(status) => status,
            None if self.skipped.is_some() => Status::Skipped,
            None => Status::Done,
        }
    }
}

impl Step {
    #[inline(always)]
    pub(crate) fn running(place: &Segment, kind: StepKind, start: Option<NonZeroU64>, depth: u16) -> Self {
        Self {
            name: place.name.clone(),
            start,
            nanos: 0,
            position: place.position,
            hints: Few::default(),
            detail: Rare::default(),
            number: NonZeroU32::new(place.number),
            attempt: None,
            outer: None,
            depth,
            kind,
            status: Status::Running,
        }
    }

    /// Takes over what a branch recorded outside its steps.
    pub(crate) fn merge(&mut self, mut later: Self) {
        later.hints.iter().for_each(|hint| self.hints.push(hint));
        let Some(later) = later.detail.take() else { return };
        let detail = self.detail.get_or_insert_default();
        later.attributes.into_iter().for_each(|(key, value)| detail.set(key, value));
        detail.cost += later.cost;
        detail.skipped = later.skipped.or(detail.skipped.take());
    }

    /// Notes the error that it is going to end with.
    pub(crate) fn fail(&mut self, error: &Error, passed_on: bool) {
        let detail = self.detail.get_or_insert_default();
        (detail.error, detail.passed_on) = (Some(error.without_values()), passed_on);
    }

    /// Ends it: as `cut_short` says, or else by what it has noted. A retry may have done so already.
    #[inline(always)]
    pub(crate) fn end(&mut self, clock: &mut Clock, cut_short: Option<Status>) {
        if self.status == Status::Running {
            self.nanos = clock.stop(self.start, self.nanos);
            self.status = match (cut_short, self.detail.get_mut()) {
                (Some(status), _) => status,
                (None, Some(detail)) => detail.verdict(),
                (None, None) => Status::Done,
            };
        }
    }

    pub(crate) fn segment(&self) -> Option<Segment> {
        Some(Segment { name: self.name.clone(), position: self.position, number: self.number?.get() })
    }

    /// The name of its node or tool.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Whether a node or a tool ran.
    pub fn kind(&self) -> StepKind {
        self.kind
    }

    /// How many steps enclose it.
    pub fn depth(&self) -> usize {
        self.depth.into()
    }

    /// Which branch, iteration or stream item it is, from 0.
    pub fn position(&self) -> Option<u64> {
        self.position.map(Position::index)
    }

    /// Which attempt it is, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt.map_or(1, NonZeroU32::get)
    }

    /// When it started, unless the run was untimed.
    pub fn start(&self) -> Option<SystemTime> {
        Some(UNIX_EPOCH + Duration::from_nanos(self.start?.get()))
    }

    /// How long it took in real time, waits included.
    pub fn duration(&self) -> Duration {
        Duration::from_nanos(self.nanos)
    }

    /// How it ended.
    pub fn status(&self) -> Status {
        self.status
    }

    /// The error that it ended with. A step that was dropped has none.
    pub fn error(&self) -> Option<&Error> {
        self.detail.get()?.error.as_ref()
    }

    /// Whether its [`error`](Self::error) arose here, and not in a step inside it.
    pub fn is_cause(&self) -> bool {
        self.detail.get().is_some_and(|detail| detail.error.is_some() && !detail.passed_on)
    }

    /// Whether act returned a value that settle then turned down, with a refusal or an error.
    pub fn refused_output(&self) -> bool {
        self.detail.get().is_some_and(|detail| detail.refused_output)
    }

    /// Why it was skipped.
    pub fn skip_reason(&self) -> Option<&str> {
        self.detail.get()?.skipped.as_deref()
    }

    /// The hints that it left, also those that a retry later took back.
    pub fn hints(&self) -> &[Hint] {
        &self.hints
    }

    /// Its attributes, in the order in which they were first set.
    pub fn attributes(&self) -> &[(Name, Attribute)] {
        self.detail.get().map_or(&[], |detail| &detail.attributes)
    }

    /// The value of one attribute.
    pub fn attribute(&self, key: &str) -> Option<&Attribute> {
        self.attributes().iter().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    /// Its own tokens, without those of the steps inside it.
    pub fn usage(&self) -> Usage {
        self.cost().usage()
    }

    /// The same tokens by kind, and their price.
    pub fn cost(&self) -> Cost {
        self.detail.get().map_or_else(Cost::default, |detail| detail.cost)
    }

    /// Turns the [path](crate::Context::path) of the enclosing step into this step's.
    pub fn extend_path(&self, path: &mut String) {
        self.segment().iter().for_each(|segment| segment.extend(path));
    }

    /// Whether it ran in a branch of the enclosing step.
    pub(crate) fn is_branch(&self) -> bool {
        self.depth > 0 && self.outer.is_none()
    }
}

/// Whether a [`Step`] ran a node or a tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
pub enum StepKind {
    /// A [`Node`](crate::Node).
    Node,
    /// A [`Tool`](crate::Tool) or an [invoked](crate::Context::invoke) future.
    Tool,
}

/// How a [`Step`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Status {
    /// It has not ended. Only observers see this.
    Running,
    /// It handed on a value.
    Done,
    /// Its work was not needed, or a step that it depends on failed.
    Skipped,
    /// Its settle asked for another attempt.
    Refused,
    /// It returned an error or panicked.
    Failed,
    /// A timeout or the run's deadline cut it short.
    TimedOut,
    /// It was cancelled or dropped.
    Cancelled,
    /// It waits for something outside the run.
    Paused,
}

impl Status {
    pub(crate) fn of(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Refused => Self::Refused,
            ErrorKind::TimedOut | ErrorKind::Deadline => Self::TimedOut,
            ErrorKind::Cancelled => Self::Cancelled,
            ErrorKind::Paused => Self::Paused,
            ErrorKind::Failed | ErrorKind::Panicked | ErrorKind::TooDeep => Self::Failed,
        }
    }

    /// The status in `snake_case`, as it is serialised.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Done => "done",
            Self::Skipped => "skipped",
            Self::Refused => "refused",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Cancelled => "cancelled",
            Self::Paused => "paused",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::TimedOut { "timed out" } else { self.as_str() })
    }
}
