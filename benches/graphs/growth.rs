//! Each at one size and at ten times that.

use divan::{Bencher, bench};
use reflow_core::prelude::*;
use reflow_core::{Inputs, NamedDag, Trace};

use crate::{double, runtime, step, steps, time, time_node};

const STEPS: [usize; 2] = [10_000, 100_000];

/// Only the run is timed, so a flat line shows that handing on context does not copy it.
fn time_with<T: Send, O: Send>(bencher: Bencher, graph: impl Node<T, O>, input: impl Fn() -> Envelope<T>) {
    bencher.with_inputs(input).bench_local_values(|input| futures::executor::block_on(run(&graph, input)).unwrap());
}

#[bench(args = [0, 1000, 10_000])]
fn fork_8_with_hints(bencher: Bencher, hints: usize) {
    time_with(bencher, fork(steps(8)), || (0..hints).fold(Envelope::new(3), |input, _| input.with_hint("seen", "")));
}

#[bench(args = [0, 50, 500])]
fn fork_8_with_tags(bencher: Bencher, tags: usize) {
    time_with(bencher, fork(steps(8)), || {
        (0..tags).fold(Envelope::new(3), |input, n| input.with_tag(n.to_string(), ""))
    });
}

#[bench(args = [1, 1 << 20, 10 << 20], sample_count = 20, sample_size = 1)]
fn pipeline_10_with_bytes(bencher: Bencher, bytes: usize) {
    let graph = pipeline("ten", Vec::from_iter((0..10).map(|_| node(|bytes: Vec<u8>| bytes))));
    time_with(bencher, graph, || Envelope::new(vec![0; bytes]));
}

#[bench(args = STEPS, sample_count = 10)]
fn dag_line_built_and_run(bencher: Bencher, count: usize) {
    let build = || dag("line", |steps, input| (0..count).fold(input, |before, _| steps.add(step(), before)));
    time(bencher, async || run(&build(), 3).await.unwrap());
}

#[bench(args = STEPS, sample_count = 10)]
fn dag_fan_built_and_run(bencher: Bencher, count: usize) {
    let build = || {
        dag("fan", |steps, input| {
            let blades = Vec::from_iter((0..count).map(|_| steps.add(step(), input)));
            steps.add(node(|outputs: Vec<u64>| outputs.len()), blades)
        })
    };
    time(bencher, async || run(&build(), 3).await.unwrap());
}

#[bench(args = STEPS, sample_count = 10)]
fn named_dag_line_built_and_run(bencher: Bencher, count: usize) {
    time(bencher, async || {
        let mut steps = NamedDag::new("line");
        for index in 0..count {
            let before = index.checked_sub(1).map(|before| before.to_string());
            steps.add(index.to_string(), before, node(|given: Inputs<u64, u64>| double(given.input)));
        }
        run(&steps.build().unwrap(), 3).await.unwrap()
    });
}

#[bench(args = STEPS, sample_count = 10)]
fn map_of_items_that_yield(bencher: Bencher, count: usize) {
    let yielding = async_node(|n| async move {
        tokio::task::yield_now().await;
        Ok(double(n))
    });
    let (runtime, graph) = (runtime(), map(yielding, 1000));
    bencher.bench_local(|| runtime.block_on(run(&graph, vec![3; count])).unwrap());
}

/// Every other item ends before the first, and waits to be joined.
#[bench(args = STEPS, sample_count = 10)]
fn map_behind_a_slow_item(bencher: Bencher, count: usize) {
    let first_yields = async_node(|n| async move {
        if n == 0 {
            tokio::task::yield_now().await;
        }
        Ok(double(n))
    });
    let (runtime, graph) = (runtime(), map(first_yields, 8));
    bencher.bench_local(|| runtime.block_on(run(&graph, Vec::from_iter(0..count as u64))).unwrap());
}

#[bench(args = STEPS, sample_count = 10)]
fn dag_line_with_hints(bencher: Bencher, count: usize) {
    let hinting = || {
        context_node(|n: u64, cx| {
            cx.hint("seen", "a message");
            Ok(n + u64::from(cx.last_hint("missing").is_none()))
        })
    };
    time_node(bencher, dag("line", |steps, input| (0..count).fold(input, |before, _| steps.add(hinting(), before))));
}

#[bench(args = [1000, 10_000], sample_count = 10)]
fn retried_steps(bencher: Bencher, count: usize) {
    let picky = step().with_settle(|n, cx| {
        cx.hint("seen", "");
        if cx.attempt() == 1 { Ok(Settled::Retry) } else { n.map(Settled::Done) }
    });
    time_node(bencher, repeat(with_retry(picky, 2), count, |_, _| false));
}

fn trace_of(steps: usize) -> Trace {
    futures::executor::block_on(run(&repeat(step(), steps, |_, _| false), 3)).unwrap().trace().clone()
}

#[bench(args = STEPS, sample_count = 10)]
fn trace_printed(bencher: Bencher, steps: usize) {
    let trace = trace_of(steps);
    bencher.bench_local(|| trace.to_string());
}

#[bench(args = STEPS, sample_count = 10)]
fn trace_to_json(bencher: Bencher, steps: usize) {
    let trace = trace_of(steps);
    bencher.bench_local(|| serde_json::to_string(&trace).unwrap());
}

#[bench(args = STEPS, sample_count = 10)]
fn trace_from_json(bencher: Bencher, steps: usize) {
    let json = serde_json::to_string(&trace_of(steps)).unwrap();
    bencher.bench_local(|| serde_json::from_str::<Trace>(&json).unwrap());
}

#[bench(args = STEPS, sample_count = 10)]
fn trace_to_mermaid(bencher: Bencher, steps: usize) {
    let trace = trace_of(steps);
    bencher.bench_local(|| trace.mermaid());
}

#[bench(args = STEPS, sample_count = 10)]
fn trace_to_html(bencher: Bencher, steps: usize) {
    let trace = trace_of(steps);
    bencher.bench_local(|| trace.to_html());
}
