//! Timeouts, deadlines, cancellation and blocking work.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use futures::channel::oneshot;
use reflow_core::prelude::*;
use tokio::time::{Instant, sleep};

use crate::support::*;

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_deadline_fails_a_waiting_node_on_time_with_the_trace_so_far() {
    let (slow, origin) = (probe("slow").hints().waits(500), Instant::now());
    let graph = pipeline("p", (probe("a"), &slow, probe("never")));
    let failure = RunOptions::new().deadline_in(ms(50)).run(&graph, 0).await.unwrap_err();
    assert_eq!((failure.kind(), failure.path(), origin.elapsed()), (ErrorKind::Deadline, "p/slow", ms(50)));
    assert_eq!(outline(failure.trace()), ["p timed_out", "p/a done", "p/slow timed_out"]);
    assert_eq!((codes(failure.hints()), slow.running.now()), (vec!["slow"], 0));
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_deadline_names_the_step_that_was_waiting_in_any_combinator() {
    let slow = || probe("slow").waits(500);
    let graphs = [
        ("fork_join/slow[0]", fork_join((slow(),), |(n,)| n).boxed()),
        ("fork_join/slow[0]", fork_join(vec![slow()], |all: Vec<u32>| all[0]).boxed()),
        ("race/slow[0]", race([slow()]).boxed()),
        ("d/slow", dag("d", |steps, input| steps.add(slow(), input)).boxed()),
    ];
    for (path, graph) in graphs {
        assert_eq!(RunOptions::new().deadline_in(ms(50)).run(&graph, 0).await.unwrap_err().path(), path);
    }
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn no_node_starts_in_a_run_that_is_already_cancelled_or_late() {
    let never = probe("a");
    let cancelled = RunOptions::new().cancel_on(async {}).run(&never, 0).await.unwrap_err();
    let late = RunOptions::new().deadline(Instant::now()).run(&never, 0).await.unwrap_err();
    assert_eq!((cancelled.kind(), late.kind(), never.calls()), (ErrorKind::Cancelled, ErrorKind::Deadline, 0));
}

#[tokio::test(start_paused = true)]
async fn a_cancel_from_outside_returns_the_trace_so_far() {
    let (graph, origin) = (fork((probe("quick"), probe("slow").waits(500))), Instant::now());
    let failure = RunOptions::new().cancel_on(sleep(ms(20))).run(&graph, 0).await.unwrap_err();
    assert_eq!((failure.kind(), origin.elapsed()), (ErrorKind::Cancelled, ms(20)));
    assert_eq!(outline(failure.trace()), ["fork cancelled", "fork/quick[0] done", "fork/slow[1] cancelled"]);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn no_step_starts_after_one_that_computes_past_the_deadline() {
    let (busy, never) = (node(|n: u32| (std::thread::sleep(ms(30)), n).1), probe("never"));
    let (line, branches) = (pipeline("line", (&busy, &never)), fork((&busy, &never)));
    for options in [RunOptions::new(), RunOptions::new().untimed(), RunOptions::new().extension(())] {
        let options = options.deadline_in(ms(20));
        assert_eq!(options.clone().run(&line, 0).await.unwrap_err().kind(), ErrorKind::Deadline);
        assert_eq!(options.run(&branches, 0).await.unwrap_err().kind(), ErrorKind::Deadline);
    }
    assert_eq!(never.calls(), 0);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn no_step_starts_after_an_observer_has_used_up_the_time() {
    struct Slow;
    impl reflow_core::Observer for Slow {
        fn start(&self, _: &reflow_core::Step, _: &Context) -> Option<std::sync::Arc<dyn reflow_core::Observer>> {
            Some(std::sync::Arc::new(Self))
        }

        fn finish(&self, _: &reflow_core::Step, _: &Context) {
            std::thread::sleep(ms(30));
        }
    }
    let never = probe("never");
    let line = pipeline("line", (node(|n: u32| n), &never));
    let failure = RunOptions::new().observe(Slow).deadline_in(ms(20)).run(&line, 0).await.unwrap_err();
    assert_eq!((failure.kind(), never.calls()), (ErrorKind::Deadline, 0));
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_cancel_is_heard_in_a_task_that_has_spent_its_budget() {
    let (cancel, signal) = tokio::sync::oneshot::channel::<()>();
    let spend = compose("spend", Mutex::new(Some(cancel)), async |cancel, n: u32, _| {
        while tokio::task::coop::has_budget_remaining() {
            tokio::task::consume_budget().await;
        }
        cancel.lock().unwrap().take();
        Ok(n)
    });
    let never = probe("never");
    let failure = RunOptions::new().cancel_on(signal).run(&pipeline("line", (spend, &never)), 0).await.unwrap_err();
    assert_eq!((failure.kind(), never.calls()), (ErrorKind::Cancelled, 0));
}

#[tokio::test]
async fn a_cancel_signal_may_wake_before_it_is_done_and_may_itself_run_a_graph() {
    let ((first, on_first), (second, on_second)) = (oneshot::channel::<()>(), oneshot::channel::<()>());
    let senders = Mutex::new(vec![second, first]);
    let step = node(|n: u32| {
        senders.lock().unwrap().pop_if(|_| n == 2 || n == 5);
        n + 1
    });
    let signal = async {
        let _ = on_first.await;
        run(&node(|()| ()), ()).await.unwrap();
        on_second.await
    };
    let endless = repeat(step.named("a"), 1000, |_, _| false);
    let failure = RunOptions::new().cancel_on(signal).run(&endless, 0).await.unwrap_err();
    assert_eq!((failure.kind(), failure.path()), (ErrorKind::Cancelled, "repeat/a[6]"));
}

#[tokio::test]
async fn a_cancel_stops_a_graph_that_never_waits() {
    let (cancel, signal) = oneshot::channel::<()>();
    let cancel = Mutex::new(Some(cancel));
    let step = node(|n: u32| {
        cancel.lock().unwrap().take_if(|_| n == 3);
        n + 1
    });
    let endless = repeat(step.named("a"), 1000, |_, _| false);
    let failure = RunOptions::new().cancel_on(signal).run(&endless, 0).await.unwrap_err();
    assert_eq!((failure.kind(), failure.path()), (ErrorKind::Cancelled, "repeat/a[4]"));
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn nothing_swallows_an_interruption() {
    for kind in [ErrorKind::Cancelled, ErrorKind::Deadline, ErrorKind::Paused] {
        let spare = probe("spare");
        let work = if kind == ErrorKind::Paused { probe("work").pauses() } else { probe("work").waits(500) };
        let guards = [
            with_retry(work.clone(), 3).boxed(),
            work.clone().or(spare.clone()).boxed(),
            work.clone().with_settle(|_, _| Ok(Settled::Done(0))).boxed(),
            pipeline("p", (work.clone(),)).with_settle(|_, _| Ok(Settled::Retry)).boxed(),
            work.clone().catch().then(node(|_| 0)).boxed(),
            with_retry(work.clone().timeout(ms(100)), 3).boxed(),
            race([work.clone()]).boxed(),
        ];
        for (calls, guarded) in (1..).zip(guards) {
            let options = match kind {
                ErrorKind::Cancelled => RunOptions::new().cancel_on(sleep(ms(10))),
                _ => RunOptions::new().deadline_in(ms(10)),
            };
            assert_eq!(options.run(&guarded, 0).await.unwrap_err().kind(), kind);
            assert_eq!((work.calls(), spare.calls()), (calls, 0));
        }
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_timeout_inside_a_retry_limits_each_attempt() {
    let (slow, origin) = (probe("slow").waits(500), Instant::now());
    let policy = Retry::attempts(3).backoff(ms(10), ms(10)).without_jitter();
    let failure = run(&with_retry((&slow).timeout(ms(50)), policy), 0).await.unwrap_err();
    assert_eq!((failure.kind(), slow.starts(origin)), (ErrorKind::TimedOut, vec![0, 60, 120]));
    assert_eq!(outline(failure.trace()), ["slow timed_out"; 3]);
    assert_says(failure, "50ms");
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_timeout_around_a_retry_limits_all_attempts_and_a_fallback_may_follow() {
    let (slow, origin) = (probe("slow").waits(500), Instant::now());
    let graph = with_retry(&slow, 9).timeout(ms(50)).or(probe("spare").waits(100));
    assert_eq!(run(&graph, 0).await.unwrap().value, 1);
    assert_eq!((slow.calls(), origin.elapsed()), (1, ms(150)));
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn of_nested_timeouts_the_earlier_decides_who_may_recover() {
    for (inner, outer, recovered) in [(20, 50, true), (50, 20, false), (20, 20, false)] {
        let graph = probe("slow").waits(500).timeout(ms(inner)).or(probe("spare")).timeout(ms(outer));
        let outcome = run(&graph, 0).await.map(drop);
        let outcome = outcome.map_err(|failure| (failure.kind(), failure.error().is_interruption()));
        assert_eq!(outcome, if recovered { Ok(()) } else { Err((ErrorKind::TimedOut, false)) });
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn nodes_can_read_the_nearest_deadline() {
    let left = || compose("left", (), async |(), (), cx| Ok(cx.deadline().map(|at| at - Instant::now())));
    assert_eq!(run(&left(), ()).await.unwrap().value, None);
    let graph = fork((left(), left().timeout(ms(10)), left().timeout(Duration::MAX)));
    let output = RunOptions::new().deadline_in(ms(50)).deadline_in(ms(80)).run(&graph, ()).await.unwrap();
    assert_eq!(output.value, (Some(ms(50)), Some(ms(10)), Some(ms(50))));
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_deadline_ends_with_its_run() {
    let first = RunOptions::new().deadline_in(ms(10)).run(&probe("a"), 0).await.unwrap();
    assert_eq!(run(&probe("b").waits(500), first).await.unwrap().value, 2);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn blocking_work_leaves_the_runtime_free() {
    let (send, receive) = mpsc::channel();
    let receive = Mutex::new(receive);
    let blocked = blocking_node(move |()| Ok(receive.lock().unwrap().recv_timeout(ms(60_000))?));
    let release = try_node(move |()| Ok(send.send(7)?));
    assert_eq!(run(&fork((blocked, release)), ()).await.unwrap().value, (7, ()));
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_panic_in_blocking_work_is_a_failure_that_names_the_node() {
    let failure = run(&blocking_node(|()| -> Result<()> { panic!("boom") }).named("crunch"), ()).await.unwrap_err();
    assert_eq!((failure.kind(), failure.path()), (ErrorKind::Panicked, "crunch"));
    assert_says(failure, "boom");
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_deadline_in_some_time_counts_from_the_start_of_each_run_node_and_stream() {
    let (options, work) = (RunOptions::new().deadline_in(ms(100)), probe("a").waits(60));
    let (unstarted, items) = (options.clone().run(&work, 0), options.clone().attach(from_iter([0])));
    sleep(ms(150)).await;
    unstarted.await.unwrap();
    options.clone().run(&work, 0).await.unwrap();
    collect(pool(work.clone(), items, 1)).await.unwrap();
    let each = (&work).with_options(|_| options.clone());
    run(&(&each).then(&each), 0).await.unwrap();
    let failure = options.clone().run(&(&work).then(&work), 0).await.unwrap_err();
    assert_eq!((failure.kind(), failure.path()), (ErrorKind::Deadline, "chain/a#2"));
}
