//! Forks, races, `map`, and branching a context by hand.

use futures::future::try_join_all;
use reflow_core::prelude::*;
use tokio::time::{Instant, sleep};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn branches_run_at_once_in_the_callers_task_and_may_differ_in_type() {
    let origin = Instant::now();
    let branches = (probe("a").waits(30), probe("b").waits(20).then(node(|n: u32| (n.to_string(), live_tasks()))));
    assert_eq!(run(&fork(branches), 1).await.unwrap().value, (2, ("2".to_string(), 0)));
    assert_eq!(origin.elapsed(), ms(30));
}

#[tokio::test]
async fn eight_forks_in_a_row_add_one_hint_per_branch() {
    let forks = (0..8).map(|_| fork_join(vec![probe("branch").hints(); 3], |outputs: Vec<u32>| outputs[0]));
    let output = run(&pipeline("p", Vec::from_iter(forks)), Envelope::new(0).with_hint("first", "")).await.unwrap();
    assert_eq!((output.hints_with("first").count(), output.hints().count()), (1, 1 + 8 * 3));
    assert_eq!(output.trace().len(), 1 + 8 * 5);
}

#[tokio::test(start_paused = true)]
async fn a_short_and_a_long_branch_meet_in_one_join() {
    let joins = Gauge::default();
    let long = pipeline("long", vec![probe("step").waits(10); 3]);
    let graph = fork_join((probe("short"), long), |both| (both, joins.enter()));
    let output = run(&graph, 0).await.unwrap();
    assert_eq!((output.value.0, joins.peak()), ((1, 3), 1));
    assert_eq!(paths(output.trace()).iter().filter(|path| path.ends_with("merge")).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn branches_see_the_context_at_the_fork_and_join_in_declared_order() {
    let (late, quick) = (probe("late"), probe("quick").hints().tags("winner", "quick"));
    let slow = probe("slow").waits(50).hints().then((&late).then(probe("tagger").tags("winner", "slow")));
    let output = run(&probe("before").hints().then(fork((slow, &quick))), 0).await.unwrap();
    assert_eq!([late.saw(), quick.saw()], [["before slow"], ["before"]]);
    assert_eq!((codes(output.hints()), output.tag("winner")), (vec!["before", "slow", "quick"], Some("quick")));
    assert_eq!(paths(output.trace()).last().unwrap(), "chain/fork/quick[1]");
}

#[tokio::test]
async fn a_branch_that_only_inherits_a_tag_does_not_undo_its_siblings_change() {
    let branches = (probe("a").tags("tier", "gold"), probe("b").tags("other", "x"));
    let output = run(&fork(branches), Envelope::new(0).with_tag("tier", "free")).await.unwrap();
    assert_eq!(output.tag("tier"), Some("gold"));
}

#[tokio::test(start_paused = true)]
async fn the_first_failure_cancels_the_other_branches() {
    let (done, slow, bad) = (probe("done").hints(), probe("slow").hints().waits(900), probe("bad").waits(10).fails(9));
    let origin = Instant::now();
    let of_tuple = run(&fork((&done, &slow, &bad)), 0).await.unwrap_err();
    let of_vec = run(&fork(vec![&done, &slow, &bad]), 0).await.unwrap_err();
    assert_eq!((origin.elapsed(), slow.running.now()), (ms(20), 0));
    for failure in [of_tuple, of_vec] {
        assert_eq!((failure.path(), codes(failure.hints())), ("fork/bad[2]", vec!["done", "slow"]));
        let expected = ["fork failed", "fork/done[0] done", "fork/slow[1] cancelled", "fork/bad[2] failed"];
        assert_eq!(outline(failure.trace()), expected);
    }
}

#[tokio::test]
async fn branches_that_never_started_show_as_cancelled() {
    let (bad, other) = (probe("bad").fails(ALWAYS), probe("other").waits(60_000));
    let of_tuple = run(&fork((&bad, &other)), 0).await.unwrap_err();
    let of_vec = run(&fork(vec![&bad, &other]), 0).await.unwrap_err();
    for failure in [of_tuple, of_vec] {
        assert_eq!(outline(failure.trace()), ["fork failed", "fork/bad[0] failed", "fork/other[1] cancelled"]);
    }
}

#[tokio::test]
async fn a_panic_in_a_branch_is_a_failure_that_names_it() {
    let failure = run(&fork((probe("fine").hints(), probe("bad").panics())), 0).await.unwrap_err();
    assert_eq!((failure.kind(), failure.path()), (ErrorKind::Panicked, "fork/bad[1]"));
    assert_eq!(codes(failure.hints()), ["fine"]);
}

#[tokio::test(start_paused = true)]
async fn catching_branches_keeps_every_result() {
    let branches = vec![probe("bad").fails(1).catch(), probe("slow").waits(50).catch(), probe("wild").panics().catch()];
    let results = run(&fork(branches), 0).await.unwrap().value;
    let results = Vec::from_iter(results.into_iter().map(|result| result.map_err(|error| error.kind())));
    assert_eq!(results, [Err(ErrorKind::Failed), Ok(1), Err(ErrorKind::Panicked)]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_lets_the_other_branches_finish() {
    let failure = run(&fork((probe("gate").pauses(), probe("slow").waits(50))), 0).await.unwrap_err();
    assert_eq!(outline(failure.trace()), ["fork paused", "fork/gate[0] paused", "fork/slow[1] done"]);
}

#[tokio::test(start_paused = true)]
async fn a_race_takes_the_first_success_and_cancels_the_rest() {
    let origin = Instant::now();
    let output = run(&race([probe("slow").waits(90), probe("bad").fails(1), probe("ok").waits(20)]), 0).await.unwrap();
    assert_eq!(origin.elapsed(), ms(20));
    let expected = ["race done", "race/slow[0] cancelled", "race/bad[1] failed", "race/ok[2] done"];
    assert_eq!(outline(output.trace()), expected);
}

#[tokio::test(start_paused = true)]
async fn a_race_that_all_lose_is_retried_if_any_could_recover() {
    let runners = [probe("flaky").fails(1), probe("hopeless").waits(5).fails_with(ALWAYS, Error::permanent)];
    assert_eq!(run(&with_retry(race(runners), 2), 0).await.unwrap().value, 1);
}

#[tokio::test]
async fn fanning_out_over_nothing_ends() {
    assert!(run(&fork(Vec::<Probe>::new()), 0).await.unwrap().value.is_empty());
    assert!(run(&map(probe("a"), 0), vec![]).await.unwrap().value.is_empty());
    assert_says(run(&race(Vec::<Probe>::new()), 0).await.unwrap_err(), "at least one");
    assert_says(run(&map(probe("a"), 0), vec![1]).await.unwrap_err(), "concurrency of 0");
}

#[tokio::test(start_paused = true)]
async fn map_keeps_order_and_refills_a_slot_as_soon_as_it_is_free() {
    let origin = Instant::now();
    let output = run(&map(nap(), 2), vec![40, 10, 11, 12]).await.unwrap();
    assert_eq!((&output.value[..], origin.elapsed()), (&[40, 10, 11, 12][..], ms(40)));
    assert_eq!(paths(output.trace()), ["map", "map/nap[0]", "map/nap[1]", "map/nap[2]", "map/nap[3]"]);
}

#[tokio::test(start_paused = true)]
async fn map_is_bounded_and_starts_nothing_after_a_failure() {
    let steady = probe("a").waits(10);
    run(&map(&steady, 3), vec![0; 20]).await.unwrap();
    assert_eq!(steady.running.peak(), 3);

    let bad = probe("a").waits(10).fails(1);
    assert_eq!(run(&map(&bad, 3), vec![0; 20]).await.unwrap_err().path(), "map/a[0]");
    assert_eq!((bad.calls(), bad.running.now()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_context_forked_by_hand_joins_in_order_with_distinct_paths() {
    let twice = compose("body", nap(), async |nap, (), cx| {
        for _ in 0..2 {
            let mut fork = cx.fork(2);
            try_join_all(fork.iter_mut().zip([20, 10]).map(|(branch, millis)| branch.run(nap, millis))).await?;
        }
        Ok(())
    });
    let expected = ["body", "body/nap[0]", "body/nap[1]", "body/nap[2]", "body/nap[3]"];
    assert_eq!(paths(run(&twice, ()).await.unwrap().trace()), expected);
}

#[tokio::test(start_paused = true)]
async fn the_context_is_right_after_a_users_own_select() {
    let parts = (fork((probe("quick").hints(), probe("slow").hints().waits(900))), probe("next"));
    let body = compose("body", parts, async |(both, next), n: u32, cx| {
        tokio::select! {
            _ = cx.run(both, n) => unreachable!(),
            () = sleep(ms(10)) => {}
        }
        cx.run(next, n).await
    });
    let output = run(&body, Envelope::new(0).with_hint("first", "")).await.unwrap();
    assert_eq!(codes(output.hints()), ["first", "quick", "slow"]);
    let expected = [
        "body done",
        "body/fork cancelled",
        "body/fork/quick[0] done",
        "body/fork/slow[1] cancelled",
        "body/next done",
    ];
    assert_eq!(outline(output.trace()), expected);
}

#[tokio::test]
async fn the_context_survives_a_panic_while_it_is_forked() {
    let body = compose("body", probe("a").hints(), async |a, n: u32, cx| -> Result<()> {
        let mut fork = cx.fork(2);
        fork[1].run(a, n).await?;
        panic!("boom")
    });
    let failure = run(&body, Envelope::new(0).with_hint("first", "")).await.unwrap_err();
    assert_eq!((failure.path(), codes(failure.hints())), ("body", vec!["first", "a"]));
    assert_eq!(outline(failure.trace()), ["body failed", "body/a[1] done"]);
}

#[tokio::test]
async fn the_steps_of_a_map_of_any_width_stand_between_those_around_it() {
    for width in [0, 1, 12, 13, 47, 48, 49, 1000] {
        let spread = node(move |n: u32| vec![n; width]).named("before");
        let count = node(|all: Vec<u32>| all.len()).named("after");
        let output = run(&pipeline("p", (spread, map(probe("each"), 4), count)), 0).await.unwrap();
        let mut expected = Vec::from(["p", "p/before", "p/map"].map(String::from));
        expected.extend((0..width).map(|at| format!("p/map/each[{at}]")).chain(["p/after".into()]));
        assert_eq!(paths(output.trace()), expected);
    }
}
