//! Subgraphs, recursion, and graphs that are very long or wide.

use std::future::poll_fn;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use reflow_core::prelude::*;
use reflow_core::{BoxNode, Inputs, MAX_DEPTH, NamedDag, PlanError, Step};

use crate::support::*;

#[tokio::test]
async fn any_graph_is_a_named_step_of_another_with_its_path_and_depth() {
    let billing = dag("billing", |steps, input| steps.add(probe("a").then(probe("b")).named("charge"), input));
    let output = run(&pipeline("order", (billing,)), 0).await.unwrap();
    assert_eq!(paths(output.trace()).last().unwrap(), "order/billing/charge/b");
    assert_eq!(Vec::from_iter(output.trace().steps().map(Step::depth)), [0, 1, 2, 3, 3]);
}

type Itself = Arc<OnceLock<BoxNode<usize, usize>>>;

/// Makes a node that can call itself.
fn recursive<N: Node<usize, usize> + 'static>(build: impl FnOnce(Itself) -> N) -> BoxNode<usize, usize> {
    let itself = Itself::default();
    itself.get_or_init(|| build(itself.clone()).boxed()).clone()
}

fn countdown(itself: Itself) -> impl Node<usize, usize> {
    compose("down", itself, async |itself, n: usize, cx| match n {
        1 => Ok(1),
        _ => Ok(cx.run(itself.get().unwrap(), n - 1).await? + 1),
    })
}

#[tokio::test]
async fn recursion_works_up_to_the_stated_depth_and_is_an_error_past_it() {
    let down = recursive(countdown);
    assert_eq!(run(&down, MAX_DEPTH).await.unwrap().value, MAX_DEPTH);
    let failure = run(&down, MAX_DEPTH + 1).await.unwrap_err();
    assert_eq!((failure.kind(), failure.error().is_permanent()), (ErrorKind::TooDeep, true));
    assert_says(failure, &MAX_DEPTH.to_string());
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn endless_recursion_through_adapters_forks_and_dags_does_not_overflow_the_stack() {
    let graphs = [
        recursive(|itself| with_retry(countdown(itself).timeout(ms(600_000)).keep_input(), 3)),
        recursive(|itself| fork_join((countdown(itself),), |(n,)| n)),
        recursive(|itself| dag("d", |steps, input| steps.add(countdown(itself), input))),
    ];
    for graph in graphs {
        let (listener, _events) = reflow_core::events();
        let failure = RunOptions::new().observe(listener).run(&graph, usize::MAX).await.unwrap_err();
        assert_eq!(failure.kind(), ErrorKind::TooDeep);
    }
}

#[tokio::test]
async fn recursion_through_envelopes_is_bounded_too() {
    let down = recursive(|itself| {
        compose("down", itself, async |itself, n: usize, cx| match n {
            1 => Ok(1),
            _ => Ok(run(itself.get().unwrap(), cx.envelope(n - 1)).await?.value + 1),
        })
    });
    assert_eq!(run(&down, MAX_DEPTH + 1).await.map(|output| output.value).unwrap_err().kind(), ErrorKind::TooDeep);
}

fn ten() -> impl Node<u32, u32> {
    let (wide, narrow) = (|| node(|n: u32| u64::from(n) + 1), || node(|n: u64| n as u32 + 1));
    pipeline("ten", (wide(), narrow(), wide(), narrow(), wide(), narrow(), wide(), narrow(), wide(), narrow()))
}

#[tokio::test]
async fn fifty_nodes_in_pipelines_compile_with_the_default_recursion_limit() {
    let fifty = pipeline("fifty", (ten(), ten(), ten(), ten(), ten()));
    let output = tokio::spawn(async move { run(&fifty, 0).await }).await.unwrap().unwrap();
    assert_eq!((output.value, output.trace().len()), (50, 56));
}

#[tokio::test]
async fn a_chain_of_sixteen_compiles_and_boxing_it_makes_room_for_more() {
    fn and_fifteen(first: impl Node<u32, u32>) -> impl Node<u32, u32> {
        let s = || node(|n: u32| n + 1);
        let eight = first.then(s()).then(s()).then(s()).then(s()).then(s()).then(s()).then(s());
        eight.then(s()).then(s()).then(s()).then(s()).then(s()).then(s()).then(s()).then(s())
    }
    let long = and_fifteen(and_fifteen(probe("a").boxed()).boxed());
    assert_eq!(run(&long, 0).await.unwrap().value, 31);
}

#[tokio::test]
async fn mixed_combinators_nest_deeply_with_the_default_recursion_limit() {
    fn wrap(inner: impl Node<u32, u32>) -> impl Node<u32, u32> {
        pipeline("p", (with_retry(fork_join((inner.or(probe("spare")),), |(n,)| n), 2),))
    }
    let deep = wrap(wrap(wrap(wrap(probe("a")))));
    let output = tokio::spawn(async move { run(&deep, 0).await }).await.unwrap().unwrap();
    assert_eq!(output.trace().steps().map(Step::depth).max(), Some(12));
}

#[tokio::test]
async fn five_pipelines_fit_directly_inside_each_other() {
    let deep = pipeline("a", (pipeline("b", (pipeline("c", (pipeline("d", (pipeline("e", (probe("f"),)),)),)),)),));
    let output = tokio::spawn(async move { run(&deep, 0).await }).await.unwrap().unwrap();
    assert_eq!(paths(output.trace()).last().unwrap(), "a/b/c/d/e/f");
}

const STEPS: u32 = 100_000;

#[tokio::test]
async fn a_line_of_100_000_steps_that_leave_hints_runs_and_drops_without_overflowing_the_stack() {
    let noting = || {
        compose("step", (), async |(), n: u32, cx| {
            cx.hint("seen", "");
            Ok(n + 1)
        })
    };
    let line = dag("line", |steps, input| (0..STEPS).fold(input, |last, _| steps.add(noting(), last)));
    let output = run(&line, 0).await.unwrap();
    assert_eq!((output.value, output.hints().count(), line.plan().layers().len()), (STEPS, 100_000, 100_000));
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_fan_of_100_000_waiting_steps_runs() {
    let fan = dag("fan", |steps, input| {
        let blades = Vec::from_iter((0..STEPS).map(|_| steps.add(nap(), input)));
        steps.add(node(|naps: Vec<u32>| naps.iter().sum::<u32>()), blades)
    });
    assert_eq!(run(&fan, 1).await.unwrap().value, STEPS);
}

/// Tokio stops serving a task after 128 ready timers; the other steps must not all be polled in vain.
#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn wide_graphs_poll_each_waiting_step_a_few_times() {
    const WIDTH: usize = 5000;
    let polls = Arc::new(AtomicUsize::new(0));
    let counter = polls.clone();
    let step = async_node(move |_: u32| {
        let (polls, mut wait) = (counter.clone(), Box::pin(tokio::time::sleep(ms(1))));
        poll_fn(move |task| {
            polls.fetch_add(1, Relaxed);
            wait.as_mut().poll(task).map(Ok)
        })
    })
    .boxed();
    let graphs = [
        dag("dag", |steps, input| (0..WIDTH).map(|_| steps.add(step.clone(), input)).last().unwrap()).boxed(),
        fork_join(vec![step.clone(); WIDTH], drop).boxed(),
        node(|n| vec![n; WIDTH]).then(map(step, WIDTH)).then(node(drop)).boxed(),
    ];
    for graph in graphs {
        run(&graph, 0).await.unwrap();
        let polls = polls.swap(0, Relaxed);
        assert!(polls <= 4 * WIDTH, "{} polled {WIDTH} steps {polls} times", graph.name());
    }
}

#[tokio::test]
async fn a_failure_at_the_head_of_100_000_steps_skips_them_all() {
    let line = dag("line", |steps, input| {
        let head = steps.add(probe("head").fails(1), input);
        (1..STEPS).fold(head, |last, _| steps.add(node(|n: u32| n), last))
    });
    let failure = run(&line, 0).await.unwrap_err();
    let skipped = failure.dag_report().unwrap().steps().filter(|step| step.1 == reflow_core::Status::Skipped);
    assert_eq!(skipped.count(), 99_999);
}

#[test]
fn a_cycle_of_100_000_names_is_found_without_overflowing_the_stack() {
    let (mut ring, step) = (NamedDag::new("ring"), node(|_: Inputs<(), ()>| ()).boxed());
    for n in 0..STEPS {
        ring.add(n.to_string(), [((n + 1) % STEPS).to_string()], step.clone());
    }
    assert!(matches!(ring.build(), Err(PlanError::Cycle(path)) if path.len() == 100_001));
}
