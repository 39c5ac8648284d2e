//! `batch` and `unbatch`.

use futures::stream::{iter, pending};
use futures::{Stream, StreamExt};
use reflow_core::prelude::*;
use reflow_core::{Item, try_from_stream};
use tokio::time::{Instant, sleep};

use crate::support::*;

fn labelled(count: u32) -> impl Stream<Item = Item<u32>> + Send {
    from_iter(0..count).map(|item| {
        let item = item?;
        let id = item.value.to_string();
        Ok(item.with_hint("own", &id).with_tag("id", id))
    })
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_sent_when_it_is_full_or_the_source_ends() {
    let origin = Instant::now();
    let batches = collect(batch(from_iter(0..5), 2, ms(900))).await.unwrap();
    assert_eq!((values(&batches), origin.elapsed()), (vec![vec![0, 1], vec![2, 3], vec![4]], ms(0)));
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_sent_once_its_first_item_has_lingered() {
    let trickle = iter([100, 30, 30]).chain(pending()).then(async |gap| {
        sleep(ms(gap)).await;
        gap
    });
    let (mut batches, origin) = (batch(from_stream(trickle), 10, ms(50)), Instant::now());
    assert_eq!((batches.next().await.unwrap().unwrap().value, origin.elapsed()), (vec![100, 30], ms(150)));
    assert_eq!((batches.next().await.unwrap().unwrap().value, origin.elapsed()), (vec![30], ms(210)));
}

#[tokio::test(start_paused = true)]
async fn each_of_36_batched_items_keeps_its_own_hints_and_tags() {
    let embed = compose("embed", (), async |(), ids: Vec<u32>, cx| {
        sleep(ms(50 - u64::from(ids[0]))).await;
        cx.hint("embedded", "together");
        Ok(Vec::from_iter(ids.iter().map(u32::to_string)))
    });
    let outputs = collect(unbatch(pool(embed, batch(labelled(36), 10, ms(5)), 4).unordered())).await.unwrap();
    assert_eq!(outputs.len(), 36);
    for output in outputs {
        let id = &*output.value;
        assert_eq!(Vec::from_iter(output.hints().map(|hint| hint.message())), [id, "together"]);
        assert_eq!((output.tag("id"), output.position(), output.trace().len()), (Some(id), id.parse().ok(), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn each_item_of_a_failed_batch_is_a_dead_letter_with_its_own_input() {
    let store = try_node(|ids: Vec<u32>| if ids.contains(&3) { Err(Broken(1).into()) } else { Ok(ids) });
    let stored = pool(with_retry(store, 2).keep_input(), batch(labelled(6), 2, ms(5)), 2);
    let (results, dead) = gather(unbatch(stored)).await;
    assert_eq!(values(&results), [0, 1, 4, 5]);
    let dead = Vec::from_iter(dead.iter().map(|dead| (dead.input::<u32>(), dead.tag("id"), dead.position())));
    assert_eq!(dead, [(Some(2), Some("2"), Some(2)), (Some(3), Some("3"), Some(3))]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_with_too_few_outputs_fails_instead_of_pairing_them_wrongly() {
    let lossy = node(|ids: Vec<u32>| ids[1..].to_vec());
    let (results, failures) = gather(unbatch(pool(lossy, batch(labelled(3), 3, ms(5)), 1))).await;
    assert_eq!((results.len(), failures.len()), (0, 3));
    assert_says(&failures[0], "3 items gave 2 outputs");
}

#[tokio::test(start_paused = true)]
async fn a_failure_from_upstream_passes_through_once() {
    let source = try_from_stream(iter([Ok(0), Err(Broken(1)), Ok(2)]));
    let (results, failures) = gather(unbatch(pool(node(|ids: Vec<u32>| ids), batch(source, 2, ms(5)), 1))).await;
    assert_eq!((values(&results), failures.len(), failures[0].path()), (vec![0, 2], 1, "source[1]"));
}

#[tokio::test(start_paused = true)]
async fn batches_of_batches_come_apart_again() {
    let items = collect(unbatch(unbatch(batch(batch(labelled(7), 2, ms(5)), 2, ms(5))))).await.unwrap();
    assert_eq!(values(&items), Vec::from_iter(0..7));
    assert!(items.iter().all(|item| item.tag("id") == Some(&item.value.to_string())));
}

#[tokio::test(start_paused = true)]
async fn items_that_are_ready_fill_a_batch_that_may_not_linger() {
    assert_eq!(values(&collect(batch(from_iter(0..4), 2, ms(0))).await.unwrap()), [[0, 1], [2, 3]]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_size_of_zero_is_refused_clearly() {
    assert_says(without_hanging(collect(batch(from_iter([1]), 0, ms(5)))).await.unwrap_err(), "batch size of 0");
}

#[tokio::test(start_paused = true)]
async fn one_callers_deadline_does_not_reach_anothers_items() {
    let hurried = RunOptions::new().deadline_in(ms(30)).attach(from_iter([1]));
    let slow = async_node(|numbers: Vec<u32>| async {
        sleep(ms(100)).await;
        Ok(numbers)
    });
    let (done, failed) = gather(unbatch(pool(slow, batch(hurried.chain(from_iter([2, 3])), 10, ms(5)), 2))).await;
    assert_eq!(values(&done), [2, 3]);
    assert_eq!(Vec::from_iter(failed.iter().map(Failure::kind)), [ErrorKind::Deadline]);
}

#[tokio::test(start_paused = true)]
async fn items_under_two_sets_of_options_still_share_a_batch() {
    let inner = RunOptions::new().deadline_in(ms(900)).attach(from_iter(0..3));
    let batches = collect(batch(RunOptions::new().extension(7u8).attach(inner), 10, ms(5))).await.unwrap();
    assert_eq!(values(&batches), [vec![0, 1, 2]]);
}

#[tokio::test(start_paused = true)]
async fn the_items_tokens_add_up_to_those_of_their_batch() {
    let embed = context_node(|numbers: Vec<u32>, cx| {
        cx.cost(reflow_core::Cost::from(reflow_core::Usage { input_tokens: 10, output_tokens: 1 }).with_dollars(1.0));
        Ok(numbers)
    });
    let items = collect(unbatch(pool(embed, batch(from_iter(0..3), 3, ms(5)), 1))).await.unwrap();
    assert_eq!(Vec::from_iter(items.iter().map(|item| item.trace().usage().total())), [5, 3, 3]);
    assert!(items.iter().all(|item| item.trace().cost().dollars().is_some_and(|dollars| dollars < 0.34)));
    assert_eq!(items.iter().map(|item| item.trace().cost()).sum::<reflow_core::Cost>().dollars(), Some(1.0));
}

#[tokio::test(start_paused = true)]
async fn items_that_fail_after_their_batch_succeeded_keep_their_input() {
    let inputs = |failures: &[Failure]| Vec::from_iter(failures.iter().map(Failure::input::<u32>));
    let batches = || batch(from_iter([4u32, 5]), 2, ms(5));

    let short = node(|_: Vec<u32>| vec![0]).keep_input();
    assert_eq!(inputs(&gather(unbatch(pool(short, batches(), 1))).await.1), [Some(4), Some(5)]);

    let judge = node(|numbers: Vec<u32>| vec![Ok(numbers[0]), Err("odd")]).keep_input();
    let (done, failed) = gather(try_unbatch(pool(judge, batches(), 1))).await;
    assert_eq!((values(&done), inputs(&failed), failed[0].position()), (vec![4], vec![Some(5)], Some(1)));
}

async fn sizes(items: impl Stream<Item = Item<u32>> + Send) -> Vec<usize> {
    batch(items, 100, ms(50)).map(|batch| batch.unwrap().value.len()).collect().await
}

fn two_callers() -> impl Stream<Item = Item<u32>> + Send {
    merge([1u32, 2].map(|caller| RunOptions::new().extension(caller).attach(from_iter([caller; 1000]))))
}

#[tokio::test(start_paused = true)]
async fn merged_streams_with_different_options_fill_batches_of_their_own() {
    let is_own = context_node(|items: Vec<u32>, cx| Ok((items.len(), items.iter().all(|n| Some(n) == cx.extension()))));
    let batches = collect(pool(is_own, batch(two_callers(), 100, ms(50)), 2)).await.unwrap();
    assert_eq!(values(&batches), [(100, true); 20]);
}

#[tokio::test(start_paused = true)]
async fn merged_streams_fill_their_batches_after_a_pool_or_under_further_options_too() {
    assert_eq!(sizes(pool(node(|n: u32| n), two_callers(), 4)).await, [100; 20]);
    assert_eq!(sizes(RunOptions::new().deadline_in(ms(500)).attach(two_callers())).await, [100; 20]);
}

#[tokio::test(start_paused = true)]
async fn the_envelopes_of_one_step_share_a_batch_whatever_the_runs_options() {
    let body = compose("body", (), async |(), (), cx| {
        Ok(sizes(iter(Vec::from_iter((0..200).map(|n| Ok(cx.envelope(n)))))).await)
    });
    for options in [RunOptions::new(), RunOptions::new().extension(())] {
        assert_eq!(options.run(&body, ()).await.unwrap().value, [100; 2]);
    }
}
