//! The cache, on its store in memory. That a miss changes nothing is one of the laws.

use futures::future::join_all;
use reflow_core::Usage;
use reflow_core::prelude::*;
use serde::{Deserialize, Serialize};
use tokio::time::{advance, timeout};

use crate::random::Ear;
use crate::support::*;

fn cache() -> Cache {
    Cache::in_memory(100)
}

fn refusing(node: impl Node<u32, u32>) -> impl Node<u32, u32> {
    node.with_settle(|_, _| Ok(Settled::Retry))
}

#[tokio::test]
async fn a_hit_has_the_hints_and_tags_but_no_inner_steps_or_tokens() {
    let (work, ear) = (probe("work").hints().tags("seen", "yes"), Ear::default());
    let spend = context_node(|n: u32, cx| {
        cx.usage(Usage { input_tokens: 5, output_tokens: 2 });
        Ok(n)
    });
    let graph = pipeline("p", (work.clone(), spend)).cached(&cache(), "p", 1);
    let miss = run(&graph, 1).await.unwrap();
    let hit = RunOptions::new().observe(ear.clone()).run(&graph, 1).await.unwrap();

    assert_eq!((hit.value, hit.tag("seen"), work.calls()), (2, Some("yes"), 1));
    assert!(hit.hints().eq(miss.hints()) && hit.hints().count() == 1);
    assert_eq!((miss.trace().usage().total(), hit.trace().usage().total()), (7, 0));
    assert_eq!(paths(hit.trace()), ["p"]);
    assert_eq!(
        [miss, hit].map(|output| output.trace().find("p").unwrap().attribute("cache.hit").is_some()),
        [false, true]
    );
    for word in [" starts as ", " ends at "] {
        assert_eq!(ear.log.lines().iter().filter(|line| line.contains(word)).count(), 1);
    }
}

#[tokio::test]
async fn the_name_version_input_hints_and_tags_count_but_trace_context_does_not() {
    let (cache, work) = (cache(), probe("work"));
    let runs = async |name: &'static str, version, input: Envelope<u32>| {
        let before = work.calls();
        run::<u32, u32>(&(&work).cached(&cache, name, version), input).await.unwrap();
        work.calls() > before
    };
    let one = || Envelope::new(1);
    for is_new in [true, false] {
        assert_eq!(runs("a", 1, one()).await, is_new);
        assert_eq!(runs("b", 1, one()).await, is_new);
        assert_eq!(runs("a", 2, one()).await, is_new);
        assert_eq!(runs("a", 1, Envelope::new(2)).await, is_new);
        for text in ["ann", "bob"] {
            assert_eq!(runs("a", 1, one().with_tag("tenant", text)).await, is_new);
            assert_eq!(runs("a", 1, one().with_hint("tenant", text)).await, is_new);
        }
    }
    assert!(!runs("a", 1, one().with_tag("traceparent", "00-1").with_tag("tracestate", "x=1")).await);
}

#[tokio::test]
async fn a_new_version_of_one_step_pays_for_that_step_alone() {
    let (cache, steps) = (cache(), ["a", "b", "c"].map(|name| probe(name).hints()));
    for version in [1, 2] {
        let [a, b, c] = &steps;
        let graph = pipeline("p", (a.cached(&cache, "a", 1), b.cached(&cache, "b", version), c.cached(&cache, "c", 1)));
        assert_eq!(run(&graph, 0).await.unwrap().value, 3);
    }
    assert_eq!(steps.map(|step| step.calls()), [1, 2, 1]);
}

#[tokio::test(start_paused = true)]
async fn equal_calls_run_once_and_one_takes_over_from_a_leader_that_fails() {
    let probes = [probe("a"), probe("a").fails(1), probe("a").refuses(1), probe("a").fails_with(1, |_| quiet_panic())];
    for (work, failures) in probes.into_iter().zip([0, 1, 1, 1]) {
        let graph = work.clone().waits(10).cached(&cache(), "a", 1);
        let results = without_hanging(join_all((0..9).map(|_| run(&graph, 1)))).await;
        assert_eq!(results.iter().filter(|result| result.is_err()).count(), failures);
        assert_eq!((work.calls(), work.running.peak()), (1 + failures, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn one_call_takes_over_from_a_leader_that_is_dropped_and_a_follower_keeps_its_deadline() {
    let work = probe("a").waits(100);
    let graph = work.clone().cached(&cache(), "a", 1);
    let (leader, hasty, patient) = tokio::join!(
        biased;
        timeout(ms(50), run(&graph, 1)),
        RunOptions::new().deadline_in(ms(20)).run(&graph, 1),
        join_all((0..5).map(|_| run(&graph, 1))),
    );
    assert!(leader.is_err() && hasty.unwrap_err().error().is_interruption());
    assert!(patient.into_iter().all(|result| result.unwrap().value == 2));
    assert_eq!(work.calls(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_call_inside_an_equal_one_does_not_wait_for_itself() {
    let (cache, work) = (cache(), probe("a"));
    let graph = race([work.clone().cached(&cache, "a", 1)]).cached(&cache, "a", 1);
    assert_eq!(without_hanging(run(&graph, 1)).await.unwrap().value, 2);
}

#[tokio::test]
async fn a_refused_answer_is_forgotten_whether_it_was_a_miss_or_a_hit() {
    let work = probe("a");
    let graph = work.clone().cached(&cache(), "a", 1);
    run(&refusing(&graph).retry(3), 1).await.unwrap_err();
    assert_eq!(work.calls(), 3);

    run(&graph, 1).await.unwrap();
    run(&refusing(pipeline("p", (&graph, probe("b")))), 1).await.unwrap_err();
    assert_eq!(work.calls(), 4);
    run(&graph, 1).await.unwrap();
    assert_eq!(work.calls(), 5);
}

#[tokio::test]
async fn an_answer_that_took_several_attempts_can_still_be_refused() {
    let work = probe("a").refuses(1);
    let graph = work.clone().retry(2).cached(&cache(), "a", 1);
    run(&refusing(&graph), 1).await.unwrap_err();
    run(&graph, 1).await.unwrap();
    assert_eq!(work.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_retry_pays_only_for_the_step_that_failed() {
    let (first, second) = (probe("a").hints(), probe("b").fails(2));
    let output = run(&first.clone().cached(&cache(), "a", 1).then(second).retry(3), 0).await.unwrap();
    assert_eq!((output.value, first.calls(), codes(output.hints())), (2, 1, vec!["a"]));
}

#[tokio::test(start_paused = true)]
async fn a_hit_on_part_of_a_chain_moves_no_later_path() {
    let graph = probe("a").fails(1).retry(2).then(probe("a")).cached(&cache(), "a", 1).then(probe("a"));
    for _ in 0..2 {
        assert_eq!(paths(run(&graph, 0).await.unwrap().trace()).last().unwrap(), "chain/a#3");
    }
}

#[tokio::test(start_paused = true)]
async fn a_keyed_pool_runs_each_distinct_item_once_and_a_hit_takes_no_turn_at_a_limit() {
    let (work, limit) = (probe("a").waits(5), Limit::new().rate(1, ms(1000)));
    let graph = work.clone().timeout(ms(50)).limited(limit).retry(2).cached(&cache(), "a", 1).keep_input();
    let (items, started) = (from_iter((0..60).map(|n| n % 3)), tokio::time::Instant::now());
    let results = collect(pool_by_key(graph, items, 8, |item| item.position().unwrap() % 7)).await.unwrap();
    assert_eq!(values(&results), Vec::from_iter((0..60).map(|n| n % 3 + 1)));
    assert!(work.calls() == 3 && started.elapsed() < ms(3000));
}

#[tokio::test]
async fn the_answer_that_has_gone_unused_for_longest_makes_room() {
    let work = probe("a");
    let graph = work.clone().cached(&Cache::in_memory(2), "a", 1);
    for (input, calls) in [(1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4)] {
        run(&graph, input).await.unwrap();
        assert_eq!(work.calls(), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_expires_by_its_writers_lifetime_or_its_readers() {
    let (cache, work) = (cache(), probe("a"));
    let forever = work.clone().cached(&cache, "a", 1);
    let briefly = work.clone().cached(&cache.expire_after(ms(100)), "a", 1);
    for (wait, is_brief, calls) in [(0, false, 1), (99, true, 1), (1, false, 1), (0, true, 2), (100, false, 3)] {
        advance(ms(wait)).await;
        if is_brief { run(&briefly, 1).await } else { run(&forever, 1).await }.unwrap();
        assert_eq!(work.calls(), calls);
    }
}

#[tokio::test]
async fn an_answer_that_no_longer_decodes_is_a_miss_and_is_replaced() {
    let (cache, work) = (cache(), probe("a"));
    {
        #[derive(Serialize, Deserialize)]
        struct Total(String);
        run(&node(|n: u32| Total(n.to_string())).cached(&cache, "a", 1), 1).await.unwrap();
    }
    #[derive(Serialize, Deserialize)]
    struct Total(u32);
    for _ in 0..2 {
        assert_eq!(run(&(&work).then(node(Total)).cached(&cache, "a", 1), 1).await.unwrap().value.0, 2);
    }
    assert_eq!(work.calls(), 1);
}

#[tokio::test]
async fn a_miss_gives_the_nodes_own_value_and_a_hit_what_was_stored() {
    #[derive(Serialize, Deserialize)]
    struct Reply {
        #[serde(skip)]
        unsaved: u32,
    }
    let graph = node(|unsaved: u32| Reply { unsaved }).cached(&cache(), "a", 1);
    for unsaved in [7, 0] {
        assert_eq!(run(&graph, 7).await.unwrap().value.unsaved, unsaved);
    }
}

#[tokio::test]
async fn nodes_of_other_types_share_no_answer() {
    #[derive(Serialize)]
    struct Customer(u32);
    let cache = cache();
    assert_eq!(run(&node(|_: u32| 1_u32).cached(&cache, "a", 1), 7).await.unwrap().value, 1);
    assert_eq!(run(&node(|_: u32| 2_u64).cached(&cache, "a", 1), 7).await.unwrap().value, 2);
    assert_eq!(run(&node(|_: Customer| 3_u32).cached(&cache, "a", 1), Customer(7)).await.unwrap().value, 3);
}

#[tokio::test]
async fn the_order_of_a_map_that_keeps_one_counts() {
    /// Serialises as that of the indexmap crate does.
    struct IndexMap([(u32, u32); 2]);
    impl IntoIterator for &IndexMap {
        type Item = (u32, u32);
        type IntoIter = std::array::IntoIter<(u32, u32), 2>;
        fn into_iter(self) -> Self::IntoIter {
            self.0.into_iter()
        }
    }
    impl Serialize for IndexMap {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_map(self)
        }
    }
    let first = node(|map: IndexMap| map.0[0].0).cached(&cache(), "first", 1);
    assert_eq!(run(&first, IndexMap([(1, 0), (2, 0)])).await.unwrap().value, 1);
    assert_eq!(run(&first, IndexMap([(2, 0), (1, 0)])).await.unwrap().value, 2);
}

struct Tenant(u32);

fn tenant() -> impl Node<u32, u32> {
    context_node(|_: u32, cx| Ok(cx.extension().map_or(0, |tenant: &Tenant| tenant.0))).named("tenant")
}

#[tokio::test]
async fn an_output_that_may_depend_on_an_extension_is_not_kept() {
    let cache = cache();
    let all = context_node(|_: u32, cx| Ok(cx.extensions().map(|tenant: &Tenant| tenant.0).sum()));
    let nested = compose("nested", tenant(), async |inner, n: u32, _| Ok(run(inner, n).await?.value));
    for (name, node) in [("one", tenant().boxed()), ("all", all.boxed()), ("nested", nested.boxed())] {
        let graph = node.cached(&cache, name, 1).cached(&cache, name, 2);
        let alone = run(&graph, 1).await.unwrap();
        assert!(alone.value == 0 && alone.trace().steps().next().unwrap().attribute("cache.unsaved").is_some());
        for id in [1, 2] {
            assert_eq!(RunOptions::new().extension(Tenant(id)).run(&graph, 1).await.unwrap().value, id);
        }
    }
}

#[tokio::test]
async fn a_resource_or_an_extension_that_the_node_adds_itself_leaves_it_cached() {
    let own = tenant().with_options(|_| RunOptions::new().extension(Tenant(1)));
    let resource = context_node(|_: u32, cx| Ok(u32::from(cx.resource::<Tenant>().is_some())));
    for node in [own.boxed(), resource.boxed()] {
        let work = probe("a");
        let graph = node.then(work.clone()).cached(&cache(), "a", 1);
        for id in [5, 6] {
            assert_eq!(RunOptions::new().extension(Tenant(id)).run(&graph, 1).await.unwrap().value, 2);
        }
        assert_eq!(work.calls(), 1);
    }
}
