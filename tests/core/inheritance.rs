//! Runs, streams and pools that start inside a step.

use futures::StreamExt;
use futures::stream::iter;
use reflow_core::prelude::*;
use tokio::time::{Instant, sleep};

use crate::random::*;
use crate::support::*;

const WAYS: [Way; 5] = [Way::Run, Way::Envelope, Way::Spawned, Way::Pool, Way::Stream];

/// Returns the run's `u32`, or 0.
fn tenant() -> Graph {
    context_node(|_: u32, cx| Ok(cx.extension().copied().unwrap_or(0))).named("tenant").boxed()
}

fn started(ear: &Ear) -> Vec<String> {
    ear.log.lines().iter().filter_map(|line| Some(line.split_once(" starts as ")?.0.into())).collect()
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_deadline_or_a_cancel_stops_nested_work_and_no_retry_inside_swallows_it() {
    for way in WAYS {
        for (kind, options) in [
            (ErrorKind::Deadline, RunOptions::new().deadline_in(ms(50))),
            (ErrorKind::Cancelled, RunOptions::new().cancel_on(async { sleep(ms(50)).await })),
        ] {
            let (work, origin) = (probe("work").waits(500), Instant::now());
            let failure = options.run(&moved(work.clone().retry(9).boxed(), way).retry(9), 0).await.unwrap_err();
            assert_eq!((failure.kind(), origin.elapsed()), (kind, ms(50)), "{way:?}");
            until_idle().await;
            assert_eq!((work.calls(), work.running.now()), (1, 0), "{way:?}");
        }
    }
}

#[tokio::test]
async fn observers_see_a_nested_run_under_its_step_while_its_own_failure_stays_relative() {
    let outer = compose("outer", probe("inner").fails(ALWAYS), async |inner, (), _| {
        run(inner, 0).await.unwrap_err();
        let failure = run(inner, 0).await.unwrap_err();
        Ok((failure.path().to_owned(), paths(failure.trace())))
    });
    let ear = Ear::default();
    let output = RunOptions::new().observe(ear.clone()).run(&outer, ()).await.unwrap();
    assert_eq!(started(&ear), ["outer", "outer/inner", "outer/inner#2"]);
    assert_eq!((output.trace().len(), output.value), (1, ("inner".into(), vec!["inner".into()])));
}

#[tokio::test(start_paused = true)]
async fn each_attempt_gives_its_nested_runs_and_pools_the_same_paths() {
    for way in WAYS {
        let ear = Ear::default();
        let graph = moved(probe("work").fails(1).boxed(), way).retry(2);
        RunOptions::new().observe(ear.clone()).run(&graph, 0).await.unwrap();
        let all = started(&ear);
        let (first, second) = all.split_at(all.len() / 2);
        assert!(first == second && first.len() > 1, "{way:?}: {all:?}");
    }
}

#[tokio::test]
async fn two_pools_in_a_step_are_numbered_as_they_were_made_whichever_starts_first() {
    let both = compose("both", context_node(|_: u32, cx| Ok(cx.path())).named("at").boxed(), async |at, (), _| {
        let [first, second] = [0, 1].map(|n| pool(at.clone(), from_iter([n]), 1));
        Ok(values(&collect(second.chain(first)).await?))
    });
    let output = RunOptions::new().extension(()).run(&both, ()).await.unwrap();
    assert_eq!(output.value, ["both/at[0]#2", "both/at[0]"]);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn the_options_of_a_nested_run_go_on_top_of_the_steps() {
    let all = context_node(|(), cx| Ok((Vec::from_iter(cx.extensions::<u32>().copied()), cx.deadline())));
    let outer = compose("outer", all, async |all, (), _| {
        Ok(RunOptions::new().extension(2u32).deadline_in(ms(9_000_000)).run(all, ()).await?.value)
    });
    let at = Instant::now() + ms(3_000_000);
    assert_eq!(
        RunOptions::new().extension(1u32).deadline(at).run(&outer, ()).await.unwrap().value,
        (vec![1, 2], Some(at))
    );
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn a_run_in_blocking_work_or_in_a_streams_source_belongs_to_the_step() {
    let blocking = blocking_node(|n: u32| Ok(futures::executor::block_on(run(&tenant(), n))?.value));
    let sources = compose("sources", (), async |(), n: u32, _| {
        let source = || iter([n]).then(async |n| Ok::<_, Error>(run(&tenant(), n).await?.value));
        let pooled = collect(pool(node(|n: u32| n), try_from_stream(source()), 1)).await?;
        let streamed = collect(stream(stream_node("items", |()| source(), |n, _| n.map(Some)), ())).await?;
        Ok((pooled[0].value, streamed[0].value))
    });
    assert_eq!(RunOptions::new().extension(7u32).run(&fork((blocking, sources)), 0).await.unwrap().value, (7, (7, 7)));
}

#[tokio::test(start_paused = true)]
async fn runs_that_share_a_task_do_not_share_their_options() {
    let graph = probe("wait").waits(5).then(moved(tenant(), Way::Run));
    let with = |tenant: u32| RunOptions::new().extension(tenant).run(&graph, 0);
    let panicking = probe("a").panics();
    let (one, _, none, two) =
        tokio::join!(with(1), RunOptions::new().extension(9u32).run(&panicking, 0), run(&graph, 0), with(2));
    assert_eq!([one, none, two].map(|output| output.unwrap().value), [1, 0, 2]);
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn detached_work_has_only_its_own_options_and_outlives_the_step() {
    let starter = compose("starter", (), async |(), (), _| {
        let (work, apart) =
            (probe("slow").waits(500).then(moved(tenant(), Way::Run)).boxed(), RunOptions::new().detached());
        let mut pooled = pool(work.clone(), apart.clone().extension(2u32).attach(from_iter([0])), 1);
        assert!(futures::FutureExt::now_or_never(pooled.next()).is_none());
        let alone = apart.clone().run(&tenant(), 0).await?.value;
        let streamed = collect(apart.stream(stream_node("items", |()| iter([Ok(())]), has_tenant), ())).await?;
        Ok((alone, streamed[0].value, pooled))
    });
    fn has_tenant(_: Result<()>, cx: &mut Context) -> Result<Option<()>> {
        if cx.extension::<u32>().is_some() { Err("it has one".into()) } else { Ok(Some(())) }
    }
    let ear = Ear::default();
    let options = RunOptions::new().extension(1u32).observe(ear.clone()).deadline_in(ms(50));
    let (alone, (), pooled) = options.run(&starter, ()).await.unwrap().value;
    assert_eq!((alone, values(&collect(pooled).await.unwrap())), (0, vec![2]));
    assert_eq!(started(&ear), ["starter"]);
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_pool_that_a_step_returns_unstarted_is_free_of_that_steps_timeout() {
    let maker = node(|()| pool(probe("slow").waits(500), from_iter([0]), 1)).timeout(ms(5));
    let results = run(&maker, ()).await.unwrap().value;
    assert_eq!(values(&collect(results).await.unwrap()), [1]);
}

#[test]
fn recursion_through_nested_runs_is_bounded_in_a_run_with_an_extension() {
    fn again() -> Graph {
        async_node(async |n: u32| Ok(run(&again(), n + 1).await?.value)).boxed()
    }
    let deep = std::thread::Builder::new()
        .stack_size(64 << 20)
        .spawn(|| futures::executor::block_on(RunOptions::new().extension(()).run(&again(), 0)).unwrap_err().kind());
    assert_eq!(deep.unwrap().join().unwrap(), ErrorKind::TooDeep);
}

#[tokio::test]
async fn a_nested_run_and_a_call_of_the_same_name_get_different_paths() {
    let body = compose("body", context_node(|(), cx| Ok(cx.path())).named("at"), async |at, (), cx| {
        Ok([run(at, ()).await?.value, cx.run(at, ()).await?])
    });
    assert_eq!(RunOptions::new().extension(()).run(&body, ()).await.unwrap().value, ["body/at", "body/at#2"]);
}
