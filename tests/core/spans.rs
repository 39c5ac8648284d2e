//! A `tracing` span for each step.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, LazyLock, Mutex};

use reflow_core::prelude::*;
use reflow_core::{Observer, Step, blocking_node};
use tracing::dispatcher::{DefaultGuard, set_default};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Dispatch, Instrument, Subscriber, info_span};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::support::*;

type Fields = BTreeMap<&'static str, String>;

/// Keeps the fields of every span, and under `lineage` the names from the root down to it.
#[derive(Clone, Default)]
struct Recorder(Arc<Mutex<Vec<Fields>>>);

fn into(fields: &mut Fields) -> impl FnMut(&Field, &dyn Debug) {
    |field, value| _ = fields.insert(field.name(), format!("{value:?}").replace('"', ""))
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Recorder {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, cx: layer::Context<'_, S>) {
        let (span, mut all) = (cx.span(id).unwrap(), self.0.lock().unwrap());
        let mut fields = Fields::from([("name", span.name().into())]);
        attributes.record(&mut into(&mut fields));
        let parent = span.parent().map(|parent| all[*parent.extensions().get::<usize>().unwrap()]["lineage"].clone());
        fields.insert("lineage", format!("{}>{}", parent.unwrap_or_default(), fields["name"]));
        span.extensions_mut().insert(all.len());
        all.push(fields);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, cx: layer::Context<'_, S>) {
        let index = *cx.span(id).unwrap().extensions().get::<usize>().unwrap();
        values.record(&mut into(&mut self.0.lock().unwrap()[index]));
    }
}

/// The spans that `work` opens inside one named `caller`, on a runtime of several threads.
fn spans_of(work: impl Future) -> Vec<Fields> {
    // With a single subscriber, `tracing` lets another test's thread, which has none, disable a call site.
    static SECOND: LazyLock<Dispatch> = LazyLock::new(|| tracing_subscriber::registry().with(LevelFilter::OFF).into());
    thread_local!(static GUARD: RefCell<Option<DefaultGuard>> = const { RefCell::new(None) });
    LazyLock::force(&SECOND);

    let recorder = Recorder::default();
    let dispatch = Dispatch::new(tracing_subscriber::registry().with(recorder.clone()));
    let _guard = set_default(&dispatch);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(2).enable_time();
    runtime.on_thread_start(move || GUARD.set(Some(set_default(&dispatch)))).on_thread_stop(|| GUARD.set(None));
    runtime.build().unwrap().block_on(work.instrument(info_span!("caller")));
    recorder.0.lock().unwrap().clone()
}

fn lineages_of_own(spans: &[Fields]) -> Vec<&str> {
    spans.iter().filter(|span| span["name"] == "own").map(|span| &*span["lineage"]).collect()
}

fn opens_a_span() -> impl Node<u32, u32> {
    async_node(async |n: u32| {
        tokio::task::yield_now().await;
        Ok(info_span!("own").in_scope(|| n))
    })
    .named("work")
}

#[test]
fn each_step_is_a_span_with_its_path_attempt_status_and_error() {
    let graph = pipeline("p", (with_retry(probe("a").fails(1), Retry::attempts(2).backoff(ms(0), ms(0))),));
    let spans = spans_of(run(&graph, 0));
    let steps = spans[1..].iter().map(|span| ["lineage", "path", "attempt", "status"].map(|key| &*span[key]).join(" "));
    assert_eq!(Vec::from_iter(steps), [">caller>p p 1 done", ">caller>p>a p/a 1 failed", ">caller>p>a p/a 2 done"]);
    assert_eq!(spans[2]["error"], "failed");
    assert!(!format!("{spans:?}").contains("broken on call"));
}

#[test]
fn a_span_opened_in_a_forked_node_descends_from_the_callers() {
    let spans = spans_of(run(&fork((opens_a_span(), opens_a_span())), 0));
    assert_eq!(lineages_of_own(&spans), [">caller>fork>work>own"; 2]);
}

#[test]
fn a_span_opened_in_a_pooled_node_descends_from_the_callers() {
    let spans = spans_of(async { collect(pool(opens_a_span(), from_iter(0..8), 4)).await });
    assert_eq!(lineages_of_own(&spans), [">caller>work>own"; 8]);
}

#[test]
fn a_pool_made_outside_the_span_that_reads_it_still_descends_from_that_span() {
    let spans = spans_of(collect(pool(opens_a_span(), from_iter(0..2), 2)));
    assert_eq!(lineages_of_own(&spans), [">caller>work>own"; 2]);
}

#[test]
fn a_span_opened_in_blocking_work_descends_from_the_callers() {
    let spans = spans_of(run(&blocking_node(|n: u32| Ok(info_span!("own").in_scope(|| n))).named("work"), 0));
    assert_eq!(lineages_of_own(&spans), [">caller>work>own"]);
}

#[test]
fn an_observer_that_makes_its_own_spans_switches_these_off() {
    struct Exporter;
    impl Observer for Exporter {
        fn start(&self, _: &Step, _: &Context) -> Option<Arc<dyn Observer>> {
            None
        }

        fn replaces_tracing(&self) -> bool {
            true
        }
    }
    let spans = spans_of(RunOptions::new().observe(Exporter).run(&fork((opens_a_span(),)), 0));
    assert_eq!(lineages_of_own(&spans), [">caller>own"]);
}
