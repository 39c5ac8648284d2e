//! The laws by which any two parts work together, over random graphs.

use std::collections::BTreeSet;

use futures::StreamExt;
use proptest::prelude::*;
use reflow_core::prelude::*;
use reflow_core::{Item, Path};
use tokio::task::unconstrained;

use crate::random::*;
use crate::support::*;

/// The story of one run, and what an observer heard of it if there was one.
fn outcome(mut builder: Builder, is_observed: bool) -> (Vec<String>, Log) {
    let ear = Ear::default();
    let options = if is_observed { RunOptions::new().observe(ear.clone()) } else { RunOptions::new() };
    // A limit spends tokio's budget for the task, which would change which branch goes first.
    let result = on_paused_clock(unconstrained(options.run(&builder.build(), 1)));
    assert_same(&ear.astray.lines(), &[]);
    (story(result), ear.log)
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { max_shrink_iters: 0, ..seeded(300) })]

    #[test]
    fn a_neutral_wrapper_changes_nothing(seed: u64, places: u64, catches_branches: bool, is_observed: bool) {
        let [plain, wrapped] = [Variation::None, Variation::Wrappers(places)]
            .map(|variation| outcome(Builder::new(seed, variation, catches_branches), is_observed));
        assert_same(&plain.0, &wrapped.0);
        assert_same(&plain.1.lines(), &wrapped.1.lines());
    }

    #[test]
    fn an_observer_changes_nothing_and_hears_of_each_step_in_the_trace(seed: u64) {
        let [alone, observed] =
            [false, true].map(|is_observed| outcome(Builder::new(seed, Variation::None, true), is_observed));
        assert_same(&alone.0, &observed.0);
        let mut steps = alone.0[3..].to_vec();
        let as_in_trace = |line: String| Some(line.split_once(" ends at ")?.1.replacen(" as ", " ", 1));
        let mut ends = Vec::from_iter(observed.1.lines().into_iter().filter_map(as_in_trace));
        steps.sort();
        ends.sort();
        assert_same(&steps, &ends);
    }

    #[test]
    fn what_starts_inside_a_step_belongs_to_it(seed: u64, places: u64, is_observed: bool) {
        let outcome = |way| on_paused_clock(async {
            let (mut builder, ear) = (Builder::new(seed, Variation::Moved(places, way), true), Ear::default());
            let options = RunOptions::new().extension(7u32);
            #[cfg(feature = "tokio")]
            let options = options.deadline_in(ms(3_000_000));
            let options = if is_observed { options.observe(ear.clone()) } else { options };
            let result = options.run(&builder.build(), 1).await;
            until_idle().await;
            assert_same(&ear.astray.lines(), &[]);
            let heard = |word| ear.log.lines().iter().filter(|line| line.contains(word)).count();
            assert_eq!(heard(" starts as "), heard(" ends at "), "{way:?}");
            let standing = |failure: Failure| (failure.kind(), failure.error().is_permanent());
            let result = result.map(|output| output.value).map_err(standing);
            ((result, heard(" starts as Tool")), builder.calls.sorted())
        });
        let direct = outcome(Way::Context);
        for way in [Way::Run, Way::Envelope, Way::Spawned, Way::Pool, Way::Stream] {
            let moved = outcome(way);
            prop_assert_eq!(moved.0, direct.0, "{:?}", way);
            assert_same(&moved.1, &direct.1);
        }
    }

    #[test]
    fn results_do_not_depend_on_timing(seed: u64, paces: [u64; 2], is_observed: bool) {
        let [one, other] = paces.map(|pace| outcome(Builder::new(seed, Variation::Timing(pace), true), is_observed));
        assert_same(&one.0, &other.0);
        assert_same(&one.1.sorted(), &other.1.sorted());
    }

    #[test]
    fn one_items_fault_is_one_items(seed: u64, poisoned: [u8; 4], concurrency in 1..5usize) {
        let graph = Builder::new(seed, Variation::None, true).build();
        let [in_source, in_adapter, in_split, in_hook] = poisoned.map(|item| u32::from(item % 12));
        let spare = |poisoned: u32, n: u32| if n == poisoned { quiet_panic() } else { n };
        let items = from_iter((0..6).map(move |n| spare(in_source, n)));
        let items = items.map(move |item| item.map(|item| item.map(|n| spare(in_adapter, n))));
        let (even, odd) = split(items, move |item| spare(in_split, item.value) % 2 == 0);
        let hooked = graph.clone().with_resolve(move |n, _| {
            *n = spare(in_hook, *n);
            Ok(())
        }).boxed();
        let results: Vec<Item<u32>> =
            on_paused_clock(merge([even, odd].map(|lane| pool(hooked.clone(), lane, concurrency))).collect());
        prop_assert_eq!(results.len(), 6);

        let mut results = Vec::from_iter(results.into_iter().map(story));
        let healthy = from_iter(0..6).map(Result::unwrap);
        for item in futures::executor::block_on_stream(healthy) {
            if ![in_source, in_adapter, in_split, in_hook].contains(&item.value) {
                let alone = story(on_paused_clock(run::<u32, u32>(&graph, item)));
                let found = results.iter().position(|result| *result == alone);
                results.remove(found.expect("a healthy item ends as it does alone"));
            }
        }
        prop_assert!(results.iter().all(|rest| rest[0].contains("Panicked")), "{:?}", results);
    }

    #[test]
    fn every_path_outside_a_body_leads_through_the_shape(seed: u64, places: u64) {
        let graph = Builder::new(seed, Variation::Wrappers(places), false).build();
        let result = on_paused_clock(run(&graph, 1));
        let (shape, trace) = (graph.shape(), result.as_ref().map_or_else(Failure::trace, Envelope::trace));
        let mut outer = Vec::new();
        for (text, step) in trace.paths() {
            let path: Path = text.parse().unwrap();
            prop_assert_eq!(path.to_string(), &*text);
            outer.truncate(step.depth());
            let found = shape.find(&path);
            if !outer.contains(&true) {
                prop_assert_eq!(found.map(|part| &part.name), Some(step.name()), "{}", text);
            }
            outer.push(step.hints().iter().any(|hint| hint.code() == "body"));
        }
    }
}

#[test]
fn random_graphs_end_in_every_way_and_use_every_combinator() {
    let stories = (0..300).flat_map(|seed| outcome(Builder::new(seed, Variation::None, false), false).0);
    let words = BTreeSet::from_iter(stories.flat_map(|line| {
        Vec::from_iter(line.split(|letter: char| !letter.is_alphabetic() && letter != '_').map(String::from))
    }));
    let expected = "Ok Failed Refused Panicked Tool skipped cancelled attempt \
        chain line fork fork_join map dag race repeat fallback body";
    assert_eq!(Vec::from_iter(expected.split(' ').filter(|&word| !words.contains(word))), [""; 0]);
}
