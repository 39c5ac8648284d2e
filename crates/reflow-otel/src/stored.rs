//! Spans from a finished trace.

use opentelemetry::Context;
use opentelemetry::trace::TraceContextExt;
use reflow_core::{Status, Step, Trace};

use crate::propagation::{Tags, parent};
use crate::span::{Outcome, Span, count, end_of};
use crate::telemetry::Settings;

pub(crate) fn export(settings: &Settings, trace: &Trace, tag: Tags<'_, '_>) {
    let Some(first) = trace.steps().next() else { return };
    let run = Span::start_run(settings, &parent(Context::current(), tag), first);
    if !run.recording {
        return;
    }

    let mut open: Vec<(Span, &Step)> = Vec::new();
    let mut pace = settings.pace.as_ref();
    let mut end_from = |open: &mut Vec<(Span, &Step)>, depth| {
        while let Some((span, step)) = open.pop_if(|(_, step)| step.depth() >= depth) {
            span.end_step(settings, step, tag);
            // A collector that is down is waited for only once.
            pace = pace.filter(|pace| pace());
        }
    };
    let mut last = first;
    for step in trace.steps() {
        end_from(&mut open, step.depth());
        if open.is_empty() {
            last = step;
        }
        let span = open.last().map_or(&run, |(span, _)| span).start_step(settings, step, None);
        open.push((span, step));
    }
    end_from(&mut open, 0);

    if trace.omitted() > 0 {
        run.context.span().set_attribute(count("reflow.steps_omitted", trace.omitted()));
    }
    let outcome = match last.status() {
        // Dropped steps, which have no error.
        Status::Cancelled | Status::TimedOut => Outcome::of_step(last),
        _ => Outcome::of_run(last.error()),
    };
    run.end(settings, outcome, end_of(last));
}
