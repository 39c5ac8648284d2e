//! Joining a trace, and being current inside nodes.

use opentelemetry::Context as SpanContext;
use opentelemetry::trace::{FutureExt, TraceContextExt, Tracer};
use opentelemetry_sdk::trace::Sampler;
use reflow_core::blocking_node;
use reflow_core::prelude::*;
use reflow_otel::inject;
use tracing::Instrument;
use tracing_subscriber::layer::SubscriberExt;

use crate::support::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00f067aa0ba902b7";

fn arriving(flags: &str) -> Envelope<u32> {
    Envelope::new(1).with_tag("traceparent", format!("00-{TRACE}-{PARENT}-{flags}")).with_tag("tracestate", "a=b")
}

/// Opens a span of its own in each place where a node's code can run.
fn opening_spans(backend: &Backend) -> impl Node<u32, ()> + use<> {
    let open = |name: &'static str| {
        let tracer = backend.tracer();
        move |n: u32| tracer.in_span(name, |_| Ok(n))
    };
    let pools = compose("pools", open("in pool"), async |open, n: u32, _| {
        collect(pool(try_node(open.clone()), from_iter([n]), 1)).await?;
        Ok(n)
    });
    let branches =
        fork((try_node(open("in fork")).named("branch"), blocking_node(open("on thread")).named("blocks"), pools));
    compose("graph", branches, async |branches, n: u32, cx| cx.run(branches, n).await.map(drop))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_run_joins_the_callers_span_and_is_current_inside_its_nodes() {
    let backend = Backend::new();
    let graph = backend.telemetry().observe(opening_spans(&backend));
    let request = SpanContext::current_with_span(backend.tracer().start("request"));
    run(&graph, 1).with_context(request.clone()).await.unwrap();
    request.span().end();

    let tree = "request(run graph(graph(fork(blocks(on thread), branch(in fork), pools(opening_spans(in pool))))))";
    assert_eq!(backend.take().tree(), tree);
    assert!(!SpanContext::current().has_active_span());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_inside_an_unsampled_trace_is_exported() {
    let backend = Backend::new();
    run(&backend.telemetry().observe(opening_spans(&backend)), arriving("00")).await.unwrap();
    assert_eq!(backend.take().tree(), "");
}

#[tokio::test]
async fn a_run_joins_a_traceparent_live_and_when_exported() {
    let backend = Backend::sampling(Sampler::AlwaysOff);
    let output = run(&backend.telemetry().observe(step("job")), arriving("01")).await.unwrap();
    let live = backend.take();
    backend.telemetry().export(output.trace(), output.tags());

    for spans in [live, backend.take()] {
        assert_eq!(spans.one("run job").parent_span_id.to_string(), PARENT);
        let job = &spans.one("job").span_context;
        assert_eq!((job.trace_id().to_string(), job.trace_state().header()), (TRACE.into(), "a=b".into()));
    }
}

#[tokio::test]
async fn a_malformed_traceparent_starts_a_new_trace() {
    let backend = Backend::new();
    let input = Envelope::new(1).with_tag("traceparent", "00-nonsense");
    run(&backend.telemetry().observe(step("job")), input).await.unwrap();
    assert_eq!(backend.take().tree(), "run job(job)");
}

#[tokio::test]
async fn a_stored_envelope_continues_the_trace_that_enqueued_it() {
    let backend = Backend::new();
    let enqueue = try_node(|n: u32| Ok(serde_json::to_string(&inject::<u32>(n))?)).named("enqueue");
    let stored = run(&backend.telemetry().observe(enqueue), 1).await.unwrap().value;

    let job: Envelope<u32> = serde_json::from_str(&stored).unwrap();
    let worker = SpanContext::current_with_span(backend.tracer().start("worker"));
    run(&backend.telemetry().observe(step("job")), job).with_context(worker).await.unwrap();
    assert_eq!(backend.take().tree(), "run enqueue(enqueue(run job(job))), worker");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_items_of_a_stream_are_children_of_the_callers_span() {
    let backend = Backend::new();
    let import = SpanContext::current_with_span(backend.tracer().start("import"));
    let work = async {
        let items = backend.telemetry().stream_options().attach(from_iter([1, 2]));
        collect(pool(step("save"), pool(step("parse"), items, 2), 2)).await.unwrap();
    };
    work.with_context(import.clone()).await;
    import.span().end();
    assert_eq!(backend.take().tree(), "import(parse, parse, save, save)");
}

#[tokio::test]
async fn with_tracing_each_step_has_one_span_and_both_kinds_nest() {
    let backend = Backend::new();
    let layer = tracing_opentelemetry::layer().with_tracer(backend.tracer());
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let logs = node(|n: u32| tracing::info_span!("query").in_scope(|| n)).named("logs");
    let graph = backend.telemetry().observe(pipeline("graph", (step("a"), logs)));

    run(&graph, 1).instrument(tracing::info_span!("request")).await.unwrap();
    assert_eq!(backend.take().tree(), "request(run graph(graph(a, logs(query))))");
}
