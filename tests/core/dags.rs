//! Typed and named DAGs.

use proptest::prelude::*;
use reflow_core::prelude::*;
use reflow_core::{Dag, Inputs, NamedDag, PlanError, Status};
use tokio::time::{Instant, sleep};

use crate::support::*;

/// `a` feeds `b` and `c`, and `b` feeds `d`, which is the output.
fn kite([a, b, c, d]: [&Probe; 4]) -> Dag<u32, u32> {
    dag("kite", |steps, input| {
        let a = steps.add(a.clone(), input);
        let b = steps.add(b.clone(), a);
        steps.add(c.clone(), a);
        steps.add(d.clone(), b)
    })
}

fn statuses(failure: &Failure) -> Vec<String> {
    failure.dag_report().unwrap().steps().map(|(name, status)| format!("{name} {}", status.as_str())).collect()
}

fn named(steps: &[(&'static str, &[&'static str])]) -> NamedDag<u32, u32> {
    let mut named = NamedDag::new("named");
    for &(name, after) in steps {
        let sum = |given: Inputs<u32, u32>| given.input + given.outputs.iter().map(|(_, n)| n).sum::<u32>();
        named.add(name, after.iter().copied(), node(sum));
    }
    named
}

#[tokio::test(start_paused = true)]
async fn a_step_starts_when_its_own_dependencies_finish() {
    let (d, origin) = (probe("d"), Instant::now());
    let graph = kite([&probe("a"), &probe("b").waits(3000), &probe("c").waits(8000), &d]);
    assert_eq!(run(&graph, 0).await.unwrap().value, 3);
    assert_eq!((d.starts(origin), origin.elapsed()), (vec![3000], ms(8000)));
}

#[tokio::test]
async fn dependencies_are_one_handle_a_tuple_or_a_vec() {
    let graph = dag("d", |steps, input| {
        let many = Vec::from_iter((0..3).map(|_| steps.add(probe("part"), input)));
        let text = steps.add(node(|parts: Vec<u32>| format!("{parts:?}")).named("text"), many);
        steps.add(node(|(text, input): (String, u32)| format!("{input} {text}")).named("join"), (text, input))
    });
    let output = run(&graph, 1).await.unwrap();
    assert_eq!(output.value, "1 [2, 2, 2]");
    assert_eq!(paths(output.trace()), ["d", "d/part", "d/part#2", "d/part#3", "d/text", "d/join"]);
}

#[test]
fn the_plan_is_readable_without_running() {
    let a = probe("a");
    let graph = kite([&a, &probe("b"), &probe("c"), &probe("d")]);
    assert_eq!(graph.plan().layers(), [vec!["a"], vec!["b", "c"], vec!["d"]]);
    assert_eq!(graph.plan().steps().last(), Some(("d", vec!["b"])));
    assert_eq!(a.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_step_sees_the_hints_of_its_ancestors_once_and_no_others() {
    let (d, join) = (probe("d"), probe("join"));
    let graph = dag("diamond", |steps, input| {
        let a = steps.add(probe("a").hints(), input);
        let b = steps.add(probe("b").hints().waits(20).tags("by", "b"), a);
        let c = steps.add(probe("c").hints().tags("by", "c"), a);
        steps.add(d.clone(), b);
        steps.add(node(|(b, c): (u32, u32)| b + c).then(join.clone()), (c, b))
    });
    let output = run(&graph, Envelope::new(0).with_hint("first", "")).await.unwrap();
    assert_eq!([d.saw(), join.saw()], [["first a b"], ["first a b c"]]);
    assert_eq!((codes(output.hints()), output.tag("by")), (vec!["first", "a", "b", "c"], Some("c")));
}

#[tokio::test(start_paused = true)]
async fn a_concurrency_limit_holds_and_zero_is_refused() {
    let part = probe("part").waits(10);
    let fan = || dag("fan", |steps, input| (0..9).map(|_| steps.add(part.clone(), input)).last().unwrap());
    let origin = Instant::now();
    run(&fan().concurrency(3), 0).await.unwrap();
    assert_eq!((part.running.peak(), origin.elapsed()), (3, ms(30)));
    assert_says(run(&fan().concurrency(0), 0).await.unwrap_err(), "concurrency of 0");
}

#[tokio::test(start_paused = true)]
async fn a_failure_cancels_the_rest_and_keeps_what_finished() {
    let (c, origin) = (probe("c").waits(900), Instant::now());
    let failure = run(&kite([&probe("a"), &probe("b").waits(10).fails(1), &c, &probe("d")]), 0).await.unwrap_err();
    assert_eq!((failure.path(), origin.elapsed(), c.running.now()), ("kite/b", ms(10), 0));
    assert_eq!(statuses(&failure), ["a done", "b failed", "c cancelled", "d skipped"]);
    let report = failure.dag_report().unwrap();
    assert_eq!((report.output::<u32>("a"), report.output::<u32>("c")), (Some(1), None));
    assert_says(failure.trace().find("kite/d").unwrap().skip_reason().unwrap(), "`b`");
}

#[tokio::test(start_paused = true)]
async fn keep_going_finishes_what_does_not_depend_on_the_failure() {
    let graph = kite([&probe("a"), &probe("b").panics(), &probe("c").waits(900), &probe("d")]).keep_going();
    let failure = run(&graph, 0).await.unwrap_err();
    assert_eq!(statuses(&failure), ["a done", "b failed", "c done", "d skipped"]);
    assert_eq!(failure.dag_report().unwrap().output::<u32>("c"), Some(2));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_dag_reports_how_far_it_came() {
    let graph = kite([&probe("a"), &probe("b").waits(900), &probe("c"), &probe("d")]).keep_going();
    let failure = RunOptions::new().cancel_on(sleep(ms(10))).run(&graph, 0).await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::Cancelled);
    assert_eq!(statuses(&failure), ["a done", "b cancelled", "c done", "d cancelled"]);
}

#[tokio::test(start_paused = true)]
async fn a_step_cancelled_between_attempts_is_reported_as_cancelled() {
    let graph = dag("d", |steps, input| {
        steps.add(with_retry(probe("flaky").fails(1), 3), input);
        steps.add(probe("bad").waits(1).fails(1), input)
    });
    assert_eq!(statuses(&run(&graph, 0).await.unwrap_err()), ["flaky cancelled", "bad failed"]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_lets_independent_steps_finish() {
    let graph = kite([&probe("a"), &probe("b").pauses(), &probe("c").waits(50), &probe("d")]);
    let failure = run(&graph, 0).await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::Paused);
    assert_eq!(statuses(&failure), ["a done", "b paused", "c done", "d skipped"]);
}

#[tokio::test]
async fn named_steps_may_come_in_any_order() {
    let graph = named(&[("sum", &["left", "right"]), ("right", &["left"]), ("left", &[])]).build().unwrap();
    assert_eq!(run(&graph, 1).await.unwrap().value, [("sum".into(), 4), ("right".into(), 2), ("left".into(), 1)]);
    assert!(run(&named(&[]).build().unwrap(), 1).await.unwrap().value.is_empty());
}

#[test]
fn building_from_names_reports_duplicates_unknowns_and_the_path_of_a_cycle() {
    let error = |steps| named(steps).build().unwrap_err();
    assert_eq!(error(&[("a", &[]), ("a", &[])]), PlanError::Duplicate("a".into()));
    assert_eq!(error(&[("a", &["typo"])]), PlanError::Unknown { step: "a".into(), dependency: "typo".into() });
    assert_eq!(error(&[("a", &["a"])]), PlanError::Cycle(vec!["a".into(), "a".into()]));
    let cycle = error(&[("tail", &["a"]), ("a", &["root", "b"]), ("b", &["c"]), ("c", &["a"]), ("root", &[])]);
    assert!(cycle.to_string().ends_with(": a -> b -> c -> a"), "{cycle}");
}

#[derive(Clone, Debug)]
struct Planned {
    after: Vec<usize>,
    millis: u64,
    fails: bool,
}

fn plans() -> impl Strategy<Value = Vec<Planned>> {
    prop::collection::vec((any::<u16>(), any::<u16>(), 1..20u64, prop::bool::weighted(0.1)), 1..14).prop_map(|steps| {
        let planned = |(index, (one, other, millis, fails)): (usize, (u16, u16, u64, bool))| Planned {
            after: (0..index).filter(|need| (one & other) >> need & 1 == 1).collect(),
            millis,
            fails,
        };
        steps.into_iter().enumerate().map(planned).collect()
    })
}

/// Runs the steps one by one: each one's status, output and time of ending if nothing held it up.
fn model(plan: &[Planned]) -> Vec<(Status, Option<u64>, u64)> {
    let mut ends: Vec<(Status, Option<u64>, u64)> = Vec::new();
    for (index, step) in plan.iter().enumerate() {
        let inputs: Option<Vec<u64>> = step.after.iter().map(|&need| ends[need].1).collect();
        let end = step.after.iter().map(|&need| ends[need].2).max().unwrap_or(0) + step.millis;
        ends.push(match inputs {
            None => (Status::Skipped, None, 0),
            Some(_) if step.fails => (Status::Failed, None, end),
            Some(inputs) => (Status::Done, Some(mix(index, inputs.into_iter())), end),
        });
    }
    ends
}

fn mix(index: usize, inputs: impl Iterator<Item = u64>) -> u64 {
    inputs.fold(index as u64, |mixed, input| mixed.wrapping_mul(31).wrapping_add(input))
}

fn build(plan: &[Planned], running: &Gauge) -> Dag<(), Vec<(reflow_core::Name, u64)>> {
    let mut steps = NamedDag::new("random");
    for (index, Planned { after, millis, fails }) in plan.iter().cloned().enumerate().rev() {
        let running = running.clone();
        let work = async_node(move |given: Inputs<(), u64>| {
            let token = running.enter();
            async move {
                sleep(ms(millis)).await;
                drop(token);
                if fails { Err("planned".into()) } else { Ok(mix(index, given.outputs.iter().map(|(_, n)| *n))) }
            }
        });
        steps.add(index.to_string(), after.iter().map(usize::to_string), work);
    }
    steps.build().unwrap()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn random_dags_agree_with_a_sequential_model(plan in plans(), keep_going: bool, limit in prop::option::of(1..4usize)) {
        let (expected, running) = (model(&plan), Gauge::default());
        let graph = build(&plan, &running).concurrency(limit.unwrap_or(usize::MAX));
        let graph = if keep_going { graph.keep_going() } else { graph };
        let (outcome, elapsed) = on_paused_clock(async {
            let origin = Instant::now();
            (run(&graph, ()).await, origin.elapsed())
        });
        prop_assert!(running.now() == 0 && running.peak() <= limit.unwrap_or(usize::MAX));

        let first_failure = expected.iter().filter(|step| step.0 == Status::Failed).map(|step| step.2).min();
        let last_end = expected.iter().map(|step| step.2).max().unwrap();
        if limit.is_none() {
            prop_assert_eq!(elapsed, ms(first_failure.filter(|_| !keep_going).unwrap_or(last_end)));
        }
        prop_assert_eq!(outcome.is_err(), first_failure.is_some());
        match outcome {
            Ok(output) => {
                let outputs = Vec::from_iter(output.value.iter().rev().map(|(_, n)| Some(*n)));
                prop_assert_eq!(outputs, Vec::from_iter(expected.iter().map(|step| step.1)));
            }
            Err(failure) => {
                let report = failure.dag_report().unwrap();
                prop_assert_eq!(failure.trace().len(), plan.len() + 1);
                for (index, &(status, output, end)) in expected.iter().enumerate() {
                    let name = index.to_string();
                    let reported = (report.status(&name).unwrap(), report.output::<u64>(&name));
                    let ended_in_time = limit.is_none() && status != Status::Skipped && Some(end) < first_failure;
                    let may_be_cancelled = !keep_going && !ended_in_time;
                    prop_assert!(
                        reported == (status, output) || (may_be_cancelled && reported == (Status::Cancelled, None)),
                        "step {} is {:?}, and the model has {:?}", name, reported, (status, output)
                    );
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn finish_running_lets_running_steps_finish_and_starts_no_other() {
    let (later, origin) = (probe("later"), Instant::now());
    let graph = dag("d", |steps, input| {
        let broken = steps.add(probe("broken").waits(10).fails(1), input);
        let slow = steps.add(probe("slow").waits(50), input);
        steps.add(probe("second").waits(20).fails(1), input);
        steps.add(probe("queued"), input);
        steps.add(probe("dependent"), broken);
        steps.add(later.clone(), slow)
    });
    let graph = graph.concurrency(3).finish_running();
    let failure = run(&graph, 0).await.unwrap_err();
    assert_eq!((failure.path(), origin.elapsed(), later.calls()), ("d/broken", ms(50), 0));
    let report = failure.dag_report().unwrap();
    let statuses = Vec::from_iter(report.steps().map(|(_, status)| status.as_str()));
    assert_eq!(statuses, ["failed", "done", "failed", "cancelled", "skipped", "cancelled"]);
    assert_eq!(report.output::<u32>("slow"), Some(1));
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_dag_that_finishes_what_runs_is_retried_only_then_and_still_obeys_a_cancel() {
    let graph = |slow: &Probe| {
        let both = dag("d", |steps, input| {
            steps.add(probe("broken").waits(10).fails(1), input);
            steps.add(slow.clone(), input)
        });
        both.finish_running().retry(Retry::attempts(2).without_jitter())
    };
    let (slow, origin) = (probe("slow").waits(50), Instant::now());
    collect(pool(graph(&slow), from_iter([0]), 1)).await.unwrap();
    assert_eq!((slow.starts(origin), slow.running.peak()), (vec![0, 150], 1));
    let failure = RunOptions::new().cancel_on(sleep(ms(30))).run(&graph(&slow), 0).await.unwrap_err();
    assert_eq!((failure.kind(), failure.path()), (ErrorKind::Cancelled, "d/slow"));
}
