//! The one mapping from runs and steps to spans, for live and stored traces alike.

use std::borrow::Cow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use opentelemetry::trace::{self, SpanBuilder, SpanKind, SpanRef, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use reflow_core::{Attribute, Error, ErrorKind, Hint, Name, Status, Step, StepKind};

use crate::gen_ai;
use crate::propagation::Tags;
use crate::telemetry::Settings;

/// A span that has started.
pub(crate) struct Span {
    pub context: Context,
    pub recording: bool,
    path: String,
    /// The depth of the steps directly inside it.
    inner_depth: u32,
    /// What those steps add up to. Most spans have none.
    inner: OnceLock<Arc<Totals>>,
    outer: Option<Arc<Totals>>,
}

#[derive(Default)]
struct Totals {
    steps: AtomicU64,
    done: AtomicU64,
    tokens: AtomicU64,
}

/// How a run or a step ended.
#[derive(Clone, Copy)]
pub(crate) struct Outcome<'a> {
    pub status: Status,
    pub error: Option<&'a Error>,
    /// The step's own name for its failure.
    class: Option<&'a Name>,
}

impl<'a> Outcome<'a> {
    pub fn of_step(step: &'a Step) -> Self {
        let class = match step.error().and_then(|_| step.attribute(gen_ai::ERROR_TYPE)) {
            Some(Attribute::Text(class)) => Some(class),
            _ => None,
        };
        Self { status: step.status(), error: step.error(), class }
    }

    pub fn of_run(error: Option<&'a Error>) -> Self {
        let status = match error.map(Error::kind) {
            None => Status::Done,
            Some(ErrorKind::TimedOut | ErrorKind::Deadline) => Status::TimedOut,
            Some(ErrorKind::Cancelled) => Status::Cancelled,
            Some(ErrorKind::Paused) => Status::Paused,
            Some(_) => Status::Failed,
        };
        Self { status, error, class: None }
    }

    fn error_type(self) -> Option<Cow<'static, str>> {
        match self.status {
            Status::Done | Status::Skipped | Status::Paused | Status::Running => None,
            Status::Failed if let Some(class) = self.class => Some(class.clone().into()),
            status => Some(self.error.map_or(status.as_str(), |error| error.kind().as_str()).into()),
        }
    }

    pub fn status_attribute(self) -> KeyValue {
        KeyValue::new("reflow.status", self.status.as_str())
    }

    pub fn error_attribute(self) -> Option<KeyValue> {
        self.error_type().map(|name| KeyValue::new(gen_ai::ERROR_TYPE, name))
    }
}

impl Span {
    /// Stands for a span that is not ours, as the parent of outermost steps.
    pub fn foreign(context: Context) -> Self {
        Self { context, recording: true, path: String::new(), inner_depth: 0, inner: OnceLock::new(), outer: None }
    }

    /// Starts the span of a run, which holds its outermost step and any later attempts at it.
    pub fn start_run(settings: &Settings, parent: &Context, first: &Step) -> Self {
        let mut builder = SpanBuilder::from_name(["run ", first.name()].concat());
        builder.start_time = first.start();
        let (context, recording) = (settings.start_span)(builder, parent);
        Self { recording, ..Self::foreign(context) }
    }

    /// Starts the span of a step directly inside this one. Its path extends this one's, unless given.
    pub fn start_step(&self, settings: &Settings, step: &Step, known_path: Option<String>) -> Self {
        let inner_depth = self.inner_depth + 1;
        if !self.recording {
            return Self { recording: false, inner_depth, ..Self::foreign(self.context.clone()) };
        }
        let path = known_path.unwrap_or_else(|| {
            let mut path = String::with_capacity(self.path.len() + step.name().len() + 8);
            path.push_str(&self.path);
            step.extend_path(&mut path);
            path
        });
        // With room for the status.
        let mut attributes = Vec::with_capacity(4);
        attributes.push(KeyValue::new("reflow.path", path.clone()));
        attributes.push(KeyValue::new("reflow.depth", i64::from(self.inner_depth)));
        if let Some(position) = step.position() {
            attributes.push(count("reflow.position", position));
        }
        if step.attempt() > 1 {
            attributes.push(count("reflow.attempt", step.attempt().into()));
        }
        let mut builder = SpanBuilder::from_name(step.name().clone());
        builder.span_kind = Some(if step.kind() == StepKind::Tool { SpanKind::Client } else { SpanKind::Internal });
        builder.start_time = step.start();
        builder.attributes = Some(attributes);
        let (context, recording) = (settings.start_span)(builder, &self.context);
        let outer = Some(self.inner.get_or_init(Arc::default).clone());
        Self { context, recording, path, inner_depth, inner: OnceLock::new(), outer }
    }

    pub fn is_outermost_step(&self) -> bool {
        self.inner_depth == 1
    }

    pub fn end_step(&self, settings: &Settings, step: &Step, tag: Tags<'_, '_>) {
        if let Some(outer) = &self.outer {
            let [steps, done, tokens] = self.totals().unwrap_or_default();
            outer.steps.fetch_add(steps + 1, Relaxed);
            outer.done.fetch_add(done + u64::from(step.status() == Status::Done), Relaxed);
            outer.tokens.fetch_add(tokens.saturating_add(step.usage().total()), Relaxed);
        }
        if !self.recording {
            return;
        }
        let (span, end) = (self.context.span(), end_of(step));
        describe(&span, settings, step);
        // A trace keeps no time for a hint.
        for hint in step.hints() {
            span.add_event_with_timestamp("hint", end, hint_attributes(settings, hint));
        }
        if self.is_outermost_step() {
            let allowed = |key: &String| Some(KeyValue::new(format!("reflow.tag.{key}"), tag(key)?.to_owned()));
            span.set_attributes(settings.tags.iter().filter_map(allowed));
        }
        self.end(settings, Outcome::of_step(step), end);
    }

    pub fn end(&self, settings: &Settings, outcome: Outcome<'_>, end: SystemTime) {
        if !self.recording {
            return;
        }
        let span = self.context.span();
        span.set_attribute(outcome.status_attribute());
        if let Some(totals) = self.totals() {
            let keys = ["reflow.steps", "reflow.steps_done", "reflow.tokens"];
            span.set_attributes(keys.into_iter().zip(totals).map(|(key, total)| count(key, total)));
        }
        if let Some(error_type) = outcome.error_type() {
            span.set_attributes(outcome.error_attribute());
            // An error's text quotes inputs and hints.
            let message = outcome.error.filter(|_| settings.content);
            let message = message.map_or(error_type, |error| error.to_string().into());
            span.set_status(trace::Status::error(message));
        }
        span.end_with_timestamp(end);
    }

    fn totals(&self) -> Option<[u64; 3]> {
        let Totals { steps, done, tokens } = &**self.inner.get()?;
        Some([steps, done, tokens].map(|total| total.load(Relaxed)))
    }
}

/// What the step's node recorded, most of which most steps do without.
fn describe(span: &SpanRef<'_>, settings: &Settings, step: &Step) {
    for (key, value) in step.attributes() {
        // A wrapper may have recovered from the error, so only the outcome sets its type.
        if *key != gen_ai::ERROR_TYPE && (settings.content || !gen_ai::is_content(key)) {
            span.set_attribute(KeyValue::new(Cow::from(key.clone()), gen_ai::value(key, value)));
        }
    }
    if let Some(name) = gen_ai::span_name(step) {
        span.update_name(name);
    }
    let usage = step.usage();
    if usage.total() > 0 {
        span.set_attribute(count("gen_ai.usage.input_tokens", usage.input_tokens));
        span.set_attribute(count("gen_ai.usage.output_tokens", usage.output_tokens));
        let cost = step.cost();
        let kinds = [
            ("gen_ai.usage.cache_read.input_tokens", cost.cache_read_tokens),
            ("gen_ai.usage.cache_creation.input_tokens", cost.cache_write_tokens),
            ("gen_ai.usage.reasoning.output_tokens", cost.reasoning_tokens),
        ];
        span.set_attributes(
            kinds.into_iter().filter(|(_, tokens)| *tokens > 0).map(|(key, tokens)| count(key, tokens)),
        );
        span.set_attributes(cost.dollars().map(|dollars| KeyValue::new("reflow.cost.usd", dollars)));
    }
    if let Some(reason) = step.skip_reason() {
        span.set_attribute(KeyValue::new("reflow.skip_reason", reason.to_owned()));
    }
    if let Some(phase) = step.error().filter(|_| step.is_cause()).and_then(Error::phase) {
        span.set_attribute(KeyValue::new("reflow.phase", phase.to_string()));
    }
}

fn hint_attributes(settings: &Settings, hint: &Hint) -> Vec<KeyValue> {
    let message = settings.content.then(|| KeyValue::new("reflow.hint.message", hint.message().to_owned()));
    [KeyValue::new("reflow.hint.code", hint.code().to_owned())].into_iter().chain(message).collect()
}

/// When a step ended. One of an untimed run takes the present.
pub(crate) fn end_of(step: &Step) -> SystemTime {
    step.start().map_or_else(SystemTime::now, |start| start + step.duration())
}

pub(crate) fn count(key: &'static str, count: u64) -> KeyValue {
    KeyValue::new(key, i64::try_from(count).unwrap_or(i64::MAX))
}
