//! What graphs cost in memory. Growth is measured in allocated bytes, which load cannot disturb.
//! The counter sees one thread, so everything runs on the test's own.

use allocation_counter::{AllocationInfo, measure};
use futures::StreamExt;
use futures::executor::block_on;
use reflow_core::prelude::*;
use reflow_core::{Inputs, NamedDag, Trace};

/// What `work` allocates once the lazy statics that it needs are set up.
fn cost(work: impl Fn()) -> AllocationInfo {
    work();
    measure(work)
}

/// Vectors that double can make linear growth look up to twice as steep.
#[track_caller]
fn assert_linear(small: usize, large: usize, work: impl Fn(usize)) {
    let growth = measure(|| work(large)).bytes_total as f64 / cost(|| work(small)).bytes_total as f64;
    assert!(growth < 1.7 * (large / small) as f64, "{large} allocate {growth:.1} times as much as {small}");
}

fn step() -> impl Node<u32, u32> {
    node(|n: u32| n + 1)
}

fn allocations_of(graph: impl Node<u32, u32>) -> u64 {
    cost(|| _ = block_on(run(&graph, 0)).unwrap()).count_total
}

#[test]
fn a_static_pipeline_allocates_nothing_per_node() {
    let s = step;
    let two = allocations_of(pipeline("p", (s(), s())));
    let sixteen = (s(), s(), s(), s(), s(), s(), s(), s(), s(), s(), s(), s(), s(), s(), s(), s());
    let sixteen = allocations_of(pipeline("p", sixteen));
    let thousand = allocations_of(pipeline("p", Vec::from_iter((0..1000).map(|_| step()))));
    assert!(two <= 2 && sixteen <= 3 && thousand <= 3, "{two}, {sixteen} and {thousand} allocations");
}

#[test]
fn the_steps_of_bodies_and_loops_allocate_only_as_the_trace_grows() {
    let body = compose("body", step(), async |step, mut n: u32, cx| {
        while n < 1000 {
            n = cx.run(step, n).await?;
        }
        Ok(n)
    });
    let looping = repeat(step().then(step()), 1000, |_, _| false).then(node(|_| 0));
    let counts = [allocations_of(body), allocations_of(looping)];
    assert!(counts.iter().all(|&count| count <= 20), "{counts:?}");
}

#[test]
fn a_retry_that_succeeds_allocates_nothing() {
    let count = allocations_of(pipeline("p", Vec::from_iter((0..1000).map(|_| with_retry(step(), 3)))));
    assert!(count <= 3, "{count}");
}

#[test]
fn a_pipeline_never_copies_its_value() {
    const SIZE: usize = 1 << 20;
    let touch = || {
        node(|mut bytes: Vec<u8>| {
            bytes[0] += 1;
            bytes
        })
    };
    let graph = pipeline("p", (touch(), touch().then(touch()), touch().boxed()));
    let bytes = vec![0; SIZE];
    let address = bytes.as_ptr();
    let used = measure(|| {
        let output = block_on(run(&graph, bytes)).unwrap().value;
        assert_eq!((output.as_ptr(), output[0]), (address, 4));
    });
    assert!(used.bytes_total < SIZE as u64 / 16, "{used:?}");
}

/// Leaves a hint, refuses its first attempt, and may set a tag of its own.
fn picky(tags: bool) -> impl Node<u32, u32> {
    let picky = step().with_settle(move |n, cx| {
        let n = n?;
        cx.hint("seen", "once more");
        if tags {
            cx.set_tag(n.to_string(), "seen");
        }
        Ok(if cx.attempt() == 1 { Settled::Retry } else { Settled::Done(n) })
    });
    with_retry(picky, 2)
}

#[test]
fn four_thousand_retried_steps_cost_about_four_times_as_much_as_one_thousand() {
    assert_linear(1000, 4000, |steps| _ = block_on(run(&repeat(picky(false), steps, |_, _| false), 0)).unwrap());
}

#[test]
fn retried_steps_that_set_tags_grow_linearly() {
    assert_linear(1000, 4000, |steps| _ = block_on(run(&repeat(picky(true), steps, |_, _| false), 0)).unwrap());
}

#[test]
fn forks_in_a_row_grow_linearly() {
    let both = fork_join((picky(true), picky(false)), |(n, _)| n);
    assert_linear(500, 2000, |forks| _ = block_on(run(&repeat(&both, forks, |_, _| false), 0)).unwrap());
}

#[test]
fn a_dag_line_of_100_000_steps_costs_about_ten_times_one_of_10_000() {
    assert_linear(10_000, 100_000, |length| {
        let line = dag("line", |steps, input| (0..length).fold(input, |last, _| steps.add(step(), last)));
        assert_eq!(block_on(run(&line, 0)).unwrap().value as usize, length);
    });
}

#[test]
fn a_dag_fan_of_100_000_steps_costs_about_ten_times_one_of_10_000() {
    assert_linear(10_000, 100_000, |width| {
        let (mut fan, blade) = (NamedDag::new("fan"), node(|given: Inputs<(), usize>| given.outputs.len()).boxed());
        fan.add("hub", (0..width).map(|n| n.to_string()), blade.clone());
        for n in 0..width {
            fan.add(n.to_string(), [""; 0], blade.clone());
        }
        assert_eq!(block_on(run(&fan.build().unwrap(), ())).unwrap().value[0].1, width);
    });
}

/// An envelope with this many hints, tags and steps.
fn travelled(length: usize) -> Envelope<u32> {
    block_on(run(&repeat(picky(true), length, |_, _| false), 0)).unwrap().map(|_| 0)
}

#[test]
fn handing_context_to_a_branch_costs_the_same_whatever_its_length() {
    let branching = compose("branching", (), async |(), _: u32, cx| Ok(measure(|| drop(cx.fork(8))).bytes_total));
    let [short, long] = [1, 1000].map(|length| block_on(run(&branching, travelled(length))).unwrap().value);
    assert_eq!(short, long);
}

#[test]
fn handing_context_to_a_stream_item_costs_the_same_whatever_its_length() {
    let [short, long] = [1, 1000].map(|length| {
        let items = travelled(length).map(|_| 0..100).into_items();
        measure(|| assert_eq!(block_on(pool(picky(true), items, 4).count()), 100)).bytes_total
    });
    assert!(long < short + short / 10, "{short} and {long} bytes");
}

#[test]
fn memory_is_flat_through_split_pools_batches_and_merge() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let [few, many] = [10_000, 100_000].map(|length| {
        let flow = async {
            let (even, odd) = split(from_iter(0..), |n: &Envelope<u32>| n.value.is_multiple_of(2));
            let merged = merge([even, odd].map(|lane| pool(step(), lane, 4)));
            unbatch(batch(merged, 10, std::time::Duration::from_millis(1))).take(length).count().await
        };
        measure(|| assert_eq!(runtime.block_on(flow), length)).bytes_max
    });
    assert!(many < 2 * few, "{few} and {many} bytes at most");
}

#[cfg(feature = "full")]
#[test]
fn a_limit_for_each_of_ever_more_keys_stays_in_flat_memory() {
    let peak = |keys: u32| {
        let limit = Limit::adaptive().concurrency(2);
        measure(|| (0..keys).for_each(|key| drop(limit.for_key(key)))).bytes_max
    };
    let (few, many) = (peak(20_000), peak(100_000));
    assert!(many < few * 3 / 2, "{few} bytes, then {many}");
}

/// Leaves a hint and a tag, and looks up some that are absent and some from the first step.
fn curious() -> impl Node<u32, u32> {
    context_node(|n: u32, cx| {
        cx.hint(if n == 0 { "first" } else { "later" }, "noted");
        cx.set_tag(n.to_string(), "set");
        assert!(cx.last_hint("absent").is_none() && cx.hints_with("absent").count() == 0 && cx.tag("absent").is_none());
        assert!(cx.last_hint("first").is_some() && cx.tag("0").is_some());
        Ok(n + 1)
    })
}

#[test]
fn looking_up_hints_and_tags_grows_linearly_in_loops_forks_and_dags() {
    assert_linear(500, 5000, |steps| _ = block_on(run(&repeat(curious(), steps, |_, _| false), 0)).unwrap());
    let forked = fork_join((curious(), curious()), |(n, _)| n);
    assert_linear(500, 5000, |steps| _ = block_on(run(&repeat(&forked, steps, |_, _| false), 0)).unwrap());
    assert_linear(500, 5000, |length| {
        let line = dag("line", |steps, input| (0..length).fold(input, |last, _| steps.add(curious(), last)));
        block_on(run(&line, 0)).unwrap();
    });
    assert_linear(500, 5000, |length| {
        let diamonds = dag("diamonds", |steps, input| {
            (0..length).fold(input, |last, _| {
                let both = (steps.add(curious(), last), steps.add(curious(), last));
                steps.add(node(|(n, _): (u32, u32)| n), both)
            })
        });
        block_on(run(&diamonds, 0)).unwrap();
    });
}

#[test]
fn twelve_thousand_generations_of_runs_and_items_grow_linearly_and_drop() {
    let small_stack = std::thread::Builder::new().stack_size(256 << 10);
    let generations = small_stack.spawn(|| {
        let spread = curious().then(node(|n: u32| [n, n]));
        assert_linear(1200, 12_000, |generations| {
            let last = (0..generations).fold(Envelope::new(0), |item, _| {
                let items = block_on(run(&spread, item)).unwrap().into_items();
                block_on(collect(items)).unwrap().remove(1)
            });
            assert_eq!((last.hints().count(), last.trace().len()), (generations, 3 * generations));
        });
    });
    generations.unwrap().join().unwrap();
}

#[test]
fn the_traces_cap_bounds_the_memory_of_maps_and_of_maps_in_maps() {
    const STEPS: usize = 20_000;
    let long = repeat(step(), STEPS - 1, |_, _| false);
    let peak = |outer: usize, inner: usize| {
        let graph = map(map(&long, 4), 4);
        let used = measure(|| {
            let output = block_on(RunOptions::new().untimed().run(&graph, vec![vec![0; inner]; outer])).unwrap();
            let all = 1 + outer * (1 + inner * STEPS);
            assert_eq!(output.trace().len() + output.trace().omitted() as usize, all);
            assert!((Trace::MAX_STEPS / 2..=Trace::MAX_STEPS).contains(&output.trace().len()));
        });
        used.bytes_max as usize
    };
    let (few, many) = (peak(1, 40), [peak(1, 120), peak(24, 5)]);
    assert!(many.iter().all(|&many| many < few + few / 4), "{few} and {many:?} bytes at most");
}

#[test]
fn wrappers_of_a_users_and_nested_runs_cost_nothing_extra_in_a_run_without_options() {
    struct Forward;
    impl Wrapper<u32, u32> for Forward {
        async fn around(&self, node: &impl Node<u32, u32>, input: u32, cx: &mut Context) -> Result<u32> {
            node.perform(input, cx).await
        }
    }
    assert_eq!(allocations_of(step().wrap(Forward).wrap(Forward)), allocations_of(step()));
    let nested = async_node(async |n: u32| Ok(run(&step(), n).await?.value));
    assert_eq!(allocations_of(nested), 2 * allocations_of(step()));
}
