//! The observers that follow a run as it happens.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use opentelemetry::Context as SpanContext;
use reflow_core::{Context, Error, Name, Observer, Step};

use crate::Telemetry;
use crate::propagation::parent;
use crate::span::{Outcome, Span, end_of};

/// Observes one run. Its span starts with the first step, which brings the name, time and tags.
pub(crate) struct Run {
    telemetry: Telemetry,
    started: OnceLock<Started>,
}

struct Started {
    span: Span,
    name: Name,
    start: SystemTime,
    /// When the latest outermost step ended.
    end: Arc<Mutex<SystemTime>>,
}

impl Run {
    pub fn new(telemetry: Telemetry) -> Self {
        Self { telemetry, started: OnceLock::new() }
    }
}

impl Observer for Run {
    fn start(&self, step: &Step, cx: &Context) -> Option<Arc<dyn Observer>> {
        let run = self.started.get_or_init(|| {
            let parent = parent(SpanContext::current(), &|key| cx.tag(key));
            let start = step.start().unwrap_or_else(SystemTime::now);
            let span = Span::start_run(&self.telemetry.0, &parent, step);
            Started { span, name: step.name().clone(), start, end: Arc::new(Mutex::new(start)) }
        });
        Some(Arc::new(Live { run_end: Some(run.end.clone()), ..Live::outermost(&self.telemetry, &run.span, step, cx) }))
    }

    fn end(&self, error: Option<&Error>) {
        let Some(run) = self.started.get() else { return };
        let mut end = *run.end.lock().unwrap_or_else(PoisonError::into_inner);
        // An interruption can come between two attempts.
        if error.is_some_and(Error::is_interruption) {
            end = end.max(SystemTime::now());
        }
        let outcome = Outcome::of_run(error);
        run.span.end(&self.telemetry.0, outcome, end);
        if let Some(metrics) = &self.telemetry.0.metrics {
            metrics.run(&run.name, outcome, end.duration_since(run.start).unwrap_or_default());
        }
    }

    fn replaces_tracing(&self) -> bool {
        true
    }
}

/// Observes the items of a stream. It may be endless, so it has no span of its own.
pub(crate) struct Items {
    pub telemetry: Telemetry,
    pub caller: SpanContext,
}

impl Observer for Items {
    fn start(&self, step: &Step, cx: &Context) -> Option<Arc<dyn Observer>> {
        let parent = Span::foreign(parent(self.caller.clone(), &|key| cx.tag(key)));
        Some(Arc::new(Live::outermost(&self.telemetry, &parent, step, cx)))
    }

    fn replaces_tracing(&self) -> bool {
        true
    }
}

/// Observes one step.
struct Live {
    telemetry: Telemetry,
    span: Span,
    run_end: Option<Arc<Mutex<SystemTime>>>,
}

impl Live {
    fn new(telemetry: &Telemetry, parent: &Span, step: &Step, path: Option<String>) -> Self {
        Self { span: parent.start_step(&telemetry.0, step, path), telemetry: telemetry.clone(), run_end: None }
    }

    /// It may stand inside steps that are not observed, so only the context knows its path.
    fn outermost(telemetry: &Telemetry, parent: &Span, step: &Step, cx: &Context) -> Self {
        Self::new(telemetry, parent, step, parent.recording.then(|| cx.path()))
    }
}

impl Observer for Live {
    fn start(&self, step: &Step, cx: &Context) -> Option<Arc<dyn Observer>> {
        let wanted = self.span.recording || self.telemetry.0.metrics.is_some();
        // The first step of a nested run knows nothing of its place in ours.
        let path = (self.span.recording && step.depth() == 0).then(|| cx.path());
        wanted.then(|| Arc::new(Self::new(&self.telemetry, &self.span, step, path)) as _)
    }

    fn poll(&self, poll: &mut dyn FnMut()) {
        let _current = self.span.context.clone().attach();
        poll();
    }

    fn finish(&self, step: &Step, cx: &Context) {
        self.span.end_step(&self.telemetry.0, step, &|key| cx.tag(key));
        if let Some(metrics) = &self.telemetry.0.metrics {
            metrics.step(step);
        }
        if let Some(run_end) = &self.run_end {
            *run_end.lock().unwrap_or_else(PoisonError::into_inner) = end_of(step);
        }
    }
}
