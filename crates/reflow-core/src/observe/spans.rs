//! A `tracing` span for each step.

use std::sync::{Arc, LazyLock, Mutex};

use tracing::field::Empty;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Span};

use crate::sync::lock;
use crate::{Context, Observer, Step};

#[inline]
pub(super) fn wanted() -> Option<Arc<dyn Observer>> {
    static SPANS: LazyLock<Arc<dyn Observer>> = LazyLock::new(|| Arc::new(Spans));
    (Level::INFO <= LevelFilter::current()).then(|| SPANS.clone())
}

struct Spans;

impl Observer for Spans {
    /// The parent is the current span: each step enters its own while it is polled.
    fn start(&self, step: &Step, cx: &Context) -> Option<Arc<dyn Observer>> {
        if cx.scope.controls.as_ref().is_some_and(|controls| controls.replaces_tracing) {
            return None;
        }
        let span = tracing::info_span!(
            target: "reflow",
            "step",
            name = &**step.name(),
            path = cx.path(),
            attempt = step.attempt(),
            status = Empty,
            error = Empty,
        );
        (!span.is_disabled()).then(|| Arc::new(StepSpan(span.into())) as _)
    }
}

/// A span closes when it is dropped, which must not wait for whatever still holds this observer.
struct StepSpan(Mutex<Span>);

impl Observer for StepSpan {
    fn start(&self, _: &Step, _: &Context) -> Option<Arc<dyn Observer>> {
        None
    }

    fn poll(&self, poll: &mut dyn FnMut()) {
        let span = lock(&self.0).clone();
        span.in_scope(poll);
    }

    fn finish(&self, step: &Step, _: &Context) {
        let span = std::mem::replace(&mut *lock(&self.0), Span::none());
        span.record("status", step.status().as_str());
        if let Some(error) = step.error() {
            // Not its message, which may quote users' data.
            span.record("error", error.class().unwrap_or(error.kind().as_str()));
        }
    }
}
