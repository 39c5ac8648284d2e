//! The instruments. Their attributes come from a graph's structure, never from its data.

use std::borrow::Cow;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter};
use reflow_core::{Attribute, Name, Step, StepKind};

use crate::gen_ai;
use crate::span::Outcome;

/// From a step that computes to a run that waits on people.
const SECONDS: [f64; 18] =
    [0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0];

#[derive(Clone)]
pub(crate) struct Metrics {
    runs: Histogram<f64>,
    steps: Histogram<f64>,
    tools: Histogram<f64>,
    model_calls: Histogram<f64>,
    first_chunks: Histogram<f64>,
    tokens: Histogram<u64>,
    retries: Counter<u64>,
    hints: Counter<u64>,
}

impl Metrics {
    pub fn new(meter: &Meter) -> Self {
        let duration = |name, description, buckets| {
            meter.f64_histogram(name).with_unit("s").with_description(description).with_boundaries(buckets).build()
        };
        let counter =
            |name, description, unit| meter.u64_counter(name).with_unit(unit).with_description(description).build();
        // The buckets that the GenAI conventions advise.
        let series = |first: f64, factor: f64| (0..14).map(|power| first * factor.powi(power)).collect();
        Self {
            runs: duration("reflow.run.duration", "Duration of runs", SECONDS.to_vec()),
            steps: duration("reflow.step.duration", "Duration of node steps", SECONDS.to_vec()),
            tools: duration("reflow.tool.duration", "Duration of tool calls", SECONDS.to_vec()),
            model_calls: duration("gen_ai.client.operation.duration", "GenAI operation duration.", series(0.01, 2.0)),
            first_chunks: duration(
                "gen_ai.client.operation.time_to_first_chunk",
                "Time to the first chunk.",
                series(0.01, 2.0),
            ),
            tokens: meter
                .u64_histogram("gen_ai.client.token.usage")
                .with_unit("{token}")
                .with_description("Number of input and output tokens used.")
                .with_boundaries(series(1.0, 4.0))
                .build(),
            retries: counter("reflow.retries", "Attempts after the first", "{attempt}"),
            hints: counter("reflow.hints", "Hints left by steps", "{hint}"),
        }
    }

    pub fn run(&self, name: &Name, outcome: Outcome<'_>, duration: Duration) {
        record(&self.runs, name, outcome, duration);
    }

    pub fn step(&self, step: &Step) {
        let histogram = if step.kind() == StepKind::Tool { &self.tools } else { &self.steps };
        record(histogram, step.name(), Outcome::of_step(step), step.duration());
        if step.attempt() > 1 {
            self.retries.add(1, &[named(step.name())]);
        }
        for hint in step.hints() {
            self.hints.add(1, &[KeyValue::new("reflow.hint.code", hint.code().to_owned())]);
        }
        if step.attribute(gen_ai::MODEL).is_some() || step.usage().total() > 0 {
            self.model_call(step);
        }
    }

    fn model_call(&self, step: &Step) {
        let with = |extra: Option<KeyValue>| -> Vec<_> {
            let known = |key| Some(KeyValue::new(key, gen_ai::value(key, step.attribute(key)?)));
            [gen_ai::OPERATION, gen_ai::PROVIDER, gen_ai::MODEL].into_iter().filter_map(known).chain(extra).collect()
        };
        if step.attribute(gen_ai::MODEL).is_some() {
            self.model_calls.record(step.duration().as_secs_f64(), &with(Outcome::of_step(step).error_attribute()));
        }
        if let Some(Attribute::Float(seconds)) = step.attribute(gen_ai::FIRST_CHUNK) {
            self.first_chunks.record(*seconds, &with(None));
        }
        let usage = step.usage();
        for (kind, tokens) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
            if tokens > 0 {
                self.tokens.record(tokens, &with(Some(KeyValue::new("gen_ai.token.type", kind))));
            }
        }
    }
}

fn record(histogram: &Histogram<f64>, name: &Name, outcome: Outcome<'_>, duration: Duration) {
    let (name, status) = (named(name), outcome.status_attribute());
    match outcome.error_attribute() {
        Some(error) => histogram.record(duration.as_secs_f64(), &[error, name, status]),
        None => histogram.record(duration.as_secs_f64(), &[name, status]),
    }
}

fn named(name: &Name) -> KeyValue {
    KeyValue::new("reflow.name", Cow::from(name.clone()))
}
