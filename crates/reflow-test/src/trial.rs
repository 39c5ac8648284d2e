//! A graph under test, and what stands in for the world around it.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use reflow_core::{Error, Fingerprint, Node};
use reflow_outbox::{Job, Kind, NewJob, Outbox, OutboxError, Payload, Router, Signal, Waiting};
use serde::Serialize;
use serde_json::Value;

type Answerer = dyn for<'a> Fn(&'a Outbox, Waiting) -> BoxFuture<'a, Result<(), OutboxError>> + Send + Sync;
type Test<T, R> = Box<dyn Fn(&T) -> R + Send + Sync>;
pub(crate) type Probe = Arc<dyn Fn() -> Option<Fingerprint> + Send + Sync>;

/// How a recording keeps one type of cause.
#[derive(Clone, Copy)]
pub(crate) struct Cause {
    pub name: &'static str,
    pub save: fn(&Error) -> Option<Value>,
    pub restore: fn(Error, &Value) -> Error,
}

/// A graph to [record and replay](Self::snapshot), or to [crash](Self::sweep). It runs as a job, with no worker,
/// no sleeps and no waits between attempts.
#[must_use]
pub struct Trial<I, O> {
    pub(crate) kind: Kind<I, O>,
    pub(crate) routes: Box<dyn Fn() -> Router + Send + Sync>,
    pub(crate) options: Box<dyn Fn(NewJob) -> NewJob + Send + Sync>,
    pub(crate) answerers: Vec<(String, Box<Answerer>)>,
    pub(crate) causes: Vec<Cause>,
    pub(crate) resends: Test<Job, bool>,
    pub(crate) outbox: Option<Outbox>,
    pub(crate) probe: Option<Probe>,
    pub(crate) tally: Box<dyn Fn() -> Value + Send + Sync>,
}

impl<I: Payload, O: Payload> Trial<I, O> {
    /// Tests what `graph` builds. It is called for each attempt, as in a new process.
    pub fn new<N: Node<I, O> + 'static>(graph: impl Fn() -> N + Send + Sync + 'static) -> Self {
        let kind = Kind::new("trial");
        Self::routed(kind, move || Router::new().route(kind, graph()))
    }

    /// Tests the route for `kind`, among those for its children and undos.
    pub fn routed(kind: Kind<I, O>, routes: impl Fn() -> Router + Send + Sync + 'static) -> Self {
        Self {
            kind,
            routes: Box::new(routes),
            options: Box::new(|job| job),
            answerers: Vec::new(),
            causes: Vec::new(),
            resends: Box::new(|_| false),
            outbox: None,
            probe: None,
            tally: Box::new(|| Value::Null),
        }
    }

    /// Sets the job's options, as in `.job(|job| job.attempts(1))`.
    pub fn job(self, options: impl Fn(NewJob) -> NewJob + Send + Sync + 'static) -> Self {
        Self { options: Box::new(options), ..self }
    }

    /// Answers each wait for `signal`, given what it is about. Any other wait times out, or leaves the job paused.
    pub fn answer<About: Payload, T: Payload>(
        mut self,
        signal: &Signal<T>,
        answer: impl Fn(About) -> T + Send + Sync + 'static,
    ) -> Self {
        let (name, signal) = (signal.name().to_owned(), signal.clone());
        let answerer: Box<Answerer> = Box::new(move |outbox, wait| {
            let (signal, value) = (signal.clone(), wait.about().map(&answer));
            async move { outbox.answer(wait.id, &signal, value?).await }.boxed()
        });
        self.answerers.push((name, answerer));
        self
    }

    /// Records errors of this type whole, for a graph that looks for them with `downcast_ref`.
    pub fn error<E: std::error::Error + Payload + Sync>(mut self) -> Self {
        self.causes.push(Cause {
            name: std::any::type_name::<E>().rsplit("::").next().unwrap_or_default(),
            save: |error| serde_json::to_value(error.downcast_ref::<E>()?).ok(),
            restore: |error, saved| E::deserialize(saved).into_iter().fold(error, Error::caused_by),
        });
        self
    }

    /// Sends the job again whenever it has died or been cancelled and `wanted` says so.
    pub fn resend_if(self, wanted: impl Fn(&Job) -> bool + Send + Sync + 'static) -> Self {
        Self { resends: Box::new(wanted), ..self }
    }

    /// Uses this database, and not a temporary SQLite file: for a transaction step's tables, say.
    /// It must be the test's own. One that holds any job is refused.
    pub fn outbox(self, outbox: Outbox) -> Self {
        Self { outbox: Some(outbox), ..self }
    }

    /// Tells a sweep the state of your fake services. A step that changes it has an effect.
    pub fn watch<State: Serialize>(self, state: impl Fn() -> State + Send + Sync + 'static) -> Self {
        Self { probe: Some(Arc::new(move || Fingerprint::of(&state()).ok())), ..self }
    }

    /// Gives a sweep more to compare than the job's result. It is called each time that the job has ended, and
    /// is the place to reset your fakes.
    pub fn tally<State: Serialize>(self, state: impl Fn() -> State + Send + Sync + 'static) -> Self {
        let tally = move || serde_json::to_value(state()).unwrap_or_else(|cause| cause.to_string().into());
        Self { tally: Box::new(tally), ..self }
    }
}

impl<I, O> fmt::Debug for Trial<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Trial").field(&self.kind.name()).finish()
    }
}
