//! `halving`: a failed batch is split until its bad elements are alone.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use proptest::prelude::*;
use reflow_core::prelude::*;

use crate::support::*;

const BAD: u32 = 100;

type Calls = Arc<Mutex<Vec<Vec<u32>>>>;

/// Refuses for good any batch with an element from [`BAD`] up, and leaves the others to `otherwise`.
fn store_or(otherwise: fn(Vec<u32>, &Context) -> Result<Vec<u32>>) -> (impl Node<Vec<u32>, Vec<u32>>, Calls) {
    let calls = Calls::default();
    let log = calls.clone();
    let store = context_node(move |part: Vec<u32>, cx| {
        log.lock().unwrap().push(part.clone());
        match part.iter().find(|&&n| n >= BAD) {
            Some(bad) => {
                cx.hint("refused", "a bad element");
                cx.set_tag("state", "bad");
                Err(Error::permanent(format!("{bad} is bad")))
            }
            None => otherwise(part, cx),
        }
    });
    (store.named("store"), calls)
}

fn store() -> (impl Node<Vec<u32>, Vec<u32>>, Calls) {
    store_or(|part, _| Ok(part))
}

fn words(results: &[Result<u32>]) -> String {
    Vec::from_iter(results.iter().map(|result| result.as_ref().map_or_else(Error::to_string, u32::to_string)))
        .join(", ")
}

#[tokio::test]
async fn the_bad_element_ends_alone_and_each_half_has_its_own_path() {
    let graph = halving(store().0);
    let output = run(&graph, vec![0, 1, BAD, 3]).await.unwrap();
    assert_eq!(words(&output.value), "0, 1, 100 is bad, 3");
    let parts = [0, 1, 2, 5, 6].map(|position| format!("halving/store[{position}]"));
    assert_eq!(paths(output.trace())[1..], parts);
    assert_eq!(output.value[2].as_ref().unwrap_err().path(), Some("halving/store[5]"));
    assert_eq!((output.hints().count(), output.tag("state")), (0, None));
    assert!(graph.shape().find(&parts[4].parse::<reflow_core::Path>().unwrap()).is_some());
}

#[tokio::test(start_paused = true)]
async fn an_error_that_may_pass_is_retried_and_never_halved() {
    let (down, calls) = store_or(|_, _| Err("down".into()));
    let graph = halving(down.retry(2));
    assert_says(run(&graph, vec![0, 1, 2, 3]).await.unwrap_err(), "down");
    assert_eq!(calls.lock().unwrap().len(), 2);
    assert_eq!(words(&run(&graph, vec![0, 1, BAD, 3]).await.unwrap().value), "down, down, 100 is bad, down");

    let (flaky, _) = store_or(|part, cx| if cx.attempt() == 1 { Err("busy".into()) } else { Ok(part) });
    assert_eq!(words(&run(&halving(flaky.retry(2)), vec![0, BAD, 2]).await.unwrap().value), "0, 100 is bad, 2");
}

#[tokio::test]
async fn a_panic_is_halved_and_a_pause_is_passed_on() {
    let (fragile, _) = store_or(|part, _| if part.contains(&1) { panic!("boom") } else { Ok(part) });
    assert_eq!(words(&run(&halving(fragile), vec![0, 1, 2]).await.unwrap().value), "0, panicked: boom, 2");

    let (pausing, calls) = store_or(|_, _| Err(Error::paused("needs approval")));
    assert_eq!(run(&halving(pausing), vec![0, BAD]).await.unwrap_err().kind(), ErrorKind::Paused);
    assert_eq!(*calls.lock().unwrap(), [vec![0, BAD], vec![0]]);
}

#[tokio::test]
async fn a_part_with_too_few_outputs_fails_and_is_not_run_again() {
    let (forgetful, calls) = store_or(|_, _| Ok(vec![7]));
    let results = run(&halving(forgetful), vec![0, 1, BAD]).await.unwrap().value;
    assert_eq!(words(&results[1..]), "a batch of 2 items gave 1 outputs, 100 is bad");
    assert_eq!(calls.lock().unwrap().len(), 3);
}

#[tokio::test]
async fn an_empty_batch_that_fails_is_a_failure() {
    let (closed, _) = store_or(|_, _| Err(Error::permanent("closed")));
    assert_says(run(&halving(closed), vec![]).await.unwrap_err(), "closed");
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_has_its_own_element_wherever_the_input_is_kept() {
    let store = || store_or(|part, _| if part.contains(&5) { Err("down".into()) } else { Ok(part) }).0;
    let judge = try_node(|n: u32| if matches!(n, BAD | 4 | 5) { Err("refused".into()) } else { Ok(n) });
    let graphs = [
        halving(store()).keep_input().boxed(),
        halving(store().keep_input()).boxed(),
        halving(store().keep_input()).keep_input().boxed(),
        map(judge.keep_input().catch(), 2).boxed(),
    ];
    for graph in graphs {
        let batches = batch(from_iter([0, 1, BAD, 3, 4, 5, 6]), 6, ms(5));
        let (_, dead) = gather(try_unbatch(pool(graph, batches, 2))).await;
        let dead =
            Vec::from_iter(dead.iter().map(|letter| (letter.position().unwrap(), letter.input::<u32>().unwrap())));
        assert!(dead.ends_with(&[(4, 4), (5, 5)]) && dead[0] == (2, BAD), "{dead:?}");
    }
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn each_good_element_is_stored_once_in_order_under_distinct_paths(batch in prop::collection::vec(0..BAD + 15, 1..40)) {
        let (store, calls) = store();
        let graph = halving(store);
        let output = on_paused_clock(run(&graph, batch.clone())).unwrap();
        let good = Vec::from_iter(batch.iter().map(|&n| (n < BAD).then_some(n)));
        prop_assert_eq!(&Vec::from_iter(output.value.iter().map(|result| result.clone().ok())), &good);

        let calls = calls.lock().unwrap().clone();
        let stored = calls.iter().filter(|part| part.iter().all(|&n| n < BAD)).flatten();
        prop_assert!(stored.eq(good.iter().flatten()) && calls.len() < 2 * batch.len());

        let first = paths(output.trace());
        prop_assert_eq!(HashSet::<_>::from_iter(&first).len(), calls.len() + 1);
        prop_assert_eq!(first, paths(on_paused_clock(run(&graph, batch)).unwrap().trace()));
    }
}
