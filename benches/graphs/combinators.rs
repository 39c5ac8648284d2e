//! One run of each kind of node.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use divan::{Bencher, bench};
use futures::StreamExt;
use reflow_core::prelude::*;
use reflow_core::{Inputs, Limit, NamedDag, blocking_node, events, tool_node};

use crate::{double, runtime, step, steps, time, time_node};

struct Double;

impl Node<u64, u64> for Double {
    async fn act(&self, n: u64, _: &mut Context) -> Result<u64> {
        Ok(double(n))
    }
}

impl Tool<u64, u64> for Double {
    async fn call(&self, n: u64, _: &mut Context) -> Result<u64> {
        Ok(double(n))
    }
}

struct PassOn;

impl Wrapper<u64, u64> for PassOn {
    async fn around(&self, node: &impl Node<u64, u64>, input: u64, cx: &mut Context) -> Result<u64> {
        node.perform(input, cx).await
    }
}

fn ten<N: Node<u64, u64>>(step: impl Fn() -> N) -> impl Node<u64, u64> {
    pipeline("ten", (step(), step(), step(), step(), step(), step(), step(), step(), step(), step()))
}

fn refusing_twice() -> impl Node<u64, u64> {
    step().with_settle(|n, cx| {
        if cx.attempt() == 3 {
            return n.map(Settled::Done);
        }
        cx.hint("too.early", "once more");
        Ok(Settled::Retry)
    })
}

macro_rules! benches {
    ($($name:ident => $graph:expr;)*) => {$(
        #[bench(sample_size = 200)]
        fn $name(bencher: Bencher) {
            time_node(bencher, $graph);
        }
    )*};
}

benches! {
    one_step => step();
    one_tool => tool_node(Double);
    pipeline_10_closures => ten(step);
    pipeline_10_async_closures => ten(|| async_node(|n| async move { Ok(double(n)) }));
    pipeline_10_structs => ten(|| Double);
    pipeline_10_boxed => pipeline("ten", Vec::from_iter((0..10).map(|_| step().boxed())));
    pipeline_10_hints => ten(|| context_node(|n, cx| {
        cx.hint("seen", "a message");
        Ok(double(n))
    }));
    chain_10 => step().then(step()).then(step()).then(step()).then(step()).then(step()).then(step()).then(step()).then(step()).then(step());
    compose_10 => compose("ten", step(), async |step, mut n: u64, cx| {
        for _ in 0..10 {
            n = cx.run(step, n).await?;
        }
        Ok(n)
    });
    repeat_10 => repeat(step(), 10, |_, _| false);
    fork_join_8 => fork_join((step(), step(), step(), step(), step(), step(), step(), step()), |outputs| outputs.0);
    fork_8_in_a_vec => fork(steps(8));
    race_8 => race(steps(8));
    map_8 => node(|n| vec![n; 8]).then(map(step(), 4));
    dag_diamond => dag("diamond", |steps, input| {
        let top = steps.add(step(), input);
        let sides = (steps.add(step(), top), steps.add(step(), top));
        steps.add(node(|(left, right): (u64, u64)| left + right), sides)
    });
    named_dag_diamond => {
        let mut steps = NamedDag::new("diamond");
        for (name, after) in [("top", vec![]), ("left", vec!["top"]), ("right", vec!["top"]), ("end", vec!["left", "right"])] {
            steps.add(name, after, node(|given: Inputs<u64, u64>| double(given.input)));
        }
        steps.build().unwrap()
    };
    retry_first_time => with_retry(step(), 3);
    retry_third_time => with_retry(refusing_twice(), 3);
    fallback_taken => try_node(|_| Err("down".into())).or(step());
    caught_error => try_node(|_| Err::<u64, _>("down".into())).catch();
    kept_input => step().keep_input();
    skipped => step().skip_if("not needed", |_, _| true);
    with_timeout => step().timeout(Duration::from_secs(60));
    with_limit => step().limited(Limit::new().concurrency(8).rate(u32::MAX / 8, Duration::from_secs(1)));
    with_limit_by_key => {
        let limit = Limit::new().concurrency(8);
        step().limited_by(move |n, _| limit.for_key(*n))
    };
    wrapped => step().wrap(PassOn);
    cache_hit => step().cached(&Cache::in_memory(1000), "step", 1);
    cache_miss => {
        let next = AtomicU64::new(0);
        node(move |_| next.fetch_add(1, Relaxed)).then(step().cached(&Cache::in_memory(1000), "step", 1))
    };
    through_tower => service_node(step().into_service());
}

#[bench(sample_size = 200)]
fn pipeline_10_with_a_deadline(bencher: Bencher) {
    let graph = ten(step);
    time(bencher, async || RunOptions::new().deadline_in(Duration::from_secs(60)).run(&graph, 3).await.unwrap());
}

#[bench(sample_size = 200)]
fn pipeline_10_with_a_cancel_signal(bencher: Bencher) {
    let graph = ten(step);
    time(bencher, async || RunOptions::new().cancel_on(std::future::pending::<()>()).run(&graph, 3).await.unwrap());
}

#[bench(sample_size = 200)]
fn pipeline_10_with_an_extension(bencher: Bencher) {
    let graph = ten(step);
    time(bencher, async || RunOptions::new().extension("tenant").run(&graph, 3).await.unwrap());
}

#[bench(sample_size = 200)]
fn pipeline_10_with_a_listener(bencher: Bencher) {
    let graph = ten(step);
    time(bencher, async || {
        let (listener, events) = events();
        RunOptions::new().observe(listener).run(&graph, 3).await.unwrap();
        events.count().await
    });
}

#[bench(sample_size = 200)]
fn blocking(bencher: Bencher) {
    let (runtime, graph) = (runtime(), blocking_node(|n| Ok(double(n))));
    bencher.bench_local(|| runtime.block_on(run(&graph, 3)).unwrap());
}
