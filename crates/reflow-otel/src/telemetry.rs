//! The user's providers and choices.

use std::fmt;
use std::sync::Arc;

use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::{Span, SpanBuilder, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, InstrumentationScope};
use reflow_core::{Node, NodeExt, RunOptions, Trace};

use crate::live::{Items, Run};
use crate::metrics::Metrics;

/// Turns the steps of a graph into spans and metrics. Clones are cheap.
#[derive(Clone)]
#[must_use]
pub struct Telemetry(pub(crate) Arc<Settings>);

#[derive(Clone)]
pub(crate) struct Settings {
    pub start_span: Arc<StartSpan>,
    pub metrics: Option<Metrics>,
    pub tags: Vec<String>,
    pub content: bool,
    pub pace: Option<Arc<Pace>>,
}

/// Returns the context that holds the new span, and whether the span records.
type StartSpan = dyn Fn(SpanBuilder, &Context) -> (Context, bool) + Send + Sync;

/// Hears of each span of a stored trace, and waits while the queue is sent. Returns false if that failed.
type Pace = dyn Fn() -> bool + Send + Sync;

/// Marks a run as observed, so that an instrumented graph inside another adds no second set of spans.
struct Instrumented;

impl Telemetry {
    /// Makes spans with this provider, and no metrics.
    pub fn new<T>(provider: &impl TracerProvider<Tracer = T>) -> Self
    where
        T: Tracer<Span: Send + Sync + 'static> + Send + Sync + 'static,
    {
        let tracer = provider.tracer_with_scope(scope());
        let start_span = Arc::new(move |builder, parent: &Context| {
            let span = tracer.build_with_context(builder, parent);
            let recording = span.is_recording();
            (parent.with_span(span), recording)
        });
        Self(Arc::new(Settings { start_span, metrics: None, tags: Vec::new(), content: false, pace: None }))
    }

    /// Also records metrics, with this provider, for every run whether it is sampled or not.
    pub fn metrics(mut self, provider: &(impl MeterProvider + ?Sized)) -> Self {
        Arc::make_mut(&mut self.0).metrics = Some(Metrics::new(&provider.meter_with_scope(scope())));
        self
    }

    /// Exports the tags with these keys. By default none is exported.
    pub fn tags(mut self, keys: impl IntoIterator<Item: Into<String>>) -> Self {
        Arc::make_mut(&mut self.0).tags.extend(keys.into_iter().map(Into::into));
        self
    }

    /// Exports text that may hold users' data: hint messages, error messages, and the attributes
    /// that carry prompts and payloads. By default all of it is left out.
    pub fn content(mut self) -> Self {
        Arc::make_mut(&mut self.0).content = true;
        self
    }

    /// The same graph, with a span for each run and for each step inside it.
    ///
    /// A run joins the `traceparent` tag of its input, or else the caller's current span. Inside a
    /// graph that is already instrumented this changes nothing.
    // Not `instrument`, which `tracing::Instrument` would shadow wherever it is in scope.
    #[doc(alias = "instrument")]
    pub fn observe<I: Send, O: Send, N: Node<I, O>>(&self, graph: N) -> impl Node<I, O> + use<I, O, N> {
        let telemetry = self.clone();
        graph.with_options(move |cx| match cx.resource::<Instrumented>() {
            Some(_) => RunOptions::new(),
            None => RunOptions::new().extension(Instrumented).observe(Run::new(telemetry.clone())),
        })
    }

    /// The options that instrument a stream, through [`RunOptions::attach`] or [`RunOptions::stream`].
    ///
    /// An item's steps, in every pool that it passes, are children of its `traceparent` tag, or
    /// else of the span that is current now.
    pub fn stream_options(&self) -> RunOptions {
        RunOptions::new().extension(Instrumented).observe(Items { telemetry: self.clone(), caller: Context::current() })
    }

    /// Makes the spans of a finished or stored trace, with its own times. It records no metrics.
    ///
    /// `tags` are those of the run's output or failure, or `[]`. The parent is found as for
    /// [`observe`](Self::observe). With `Otlp`, it blocks every 2,048 spans until they are sent, so
    /// that a long trace does not overrun the queue.
    pub fn export<'a>(&self, trace: &Trace, tags: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let tags: Vec<_> = tags.into_iter().collect();
        crate::stored::export(&self.0, trace, &|key| tags.iter().find(|tag| tag.0 == key).map(|tag| tag.1));
    }
}

impl fmt::Debug for Telemetry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Telemetry")
            .field("metrics", &self.0.metrics.is_some())
            .field("tags", &self.0.tags)
            .field("content", &self.0.content)
            .finish_non_exhaustive()
    }
}

fn scope() -> InstrumentationScope {
    InstrumentationScope::builder("reflow").with_version(env!("CARGO_PKG_VERSION")).build()
}
