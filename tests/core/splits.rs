//! `split`, `split_by` and `merge`.

use futures::StreamExt;
use futures::stream::iter;
use reflow_core::prelude::*;
use reflow_core::{Lane, split_by, try_from_stream};
use tokio::time::{sleep, timeout};

use crate::support::*;

const CAPACITY: u32 = Lane::<u32>::CAPACITY as u32;

fn is_even(item: &Envelope<u32>) -> bool {
    item.value.is_multiple_of(2)
}

#[tokio::test(start_paused = true)]
async fn a_lane_runs_to_the_end_when_the_other_is_dropped() {
    let (even, odd) = split(from_iter(0..4 * CAPACITY), is_even);
    drop(odd);
    assert_eq!(without_hanging(collect(even)).await.unwrap().len(), 2 * CAPACITY as usize);
}

#[tokio::test(start_paused = true)]
async fn lanes_can_be_read_one_after_the_other_up_to_the_stated_number() {
    let (even, odd) = split(from_iter(0..2 * CAPACITY), is_even);
    assert_eq!(without_hanging(collect(even)).await.unwrap().len(), CAPACITY as usize);
    assert_eq!(values(&collect(odd).await.unwrap()), Vec::from_iter((1..2 * CAPACITY).step_by(2)));
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn past_that_number_both_lanes_end_with_a_clear_error() {
    let (even, odd) = split(from_iter(0..4 * CAPACITY), is_even);
    for lane in [even, odd] {
        let stopped = without_hanging(collect(lane)).await.unwrap_err();
        assert!(stopped.finished.len() >= CAPACITY as usize);
        assert_says(stopped, "lane 1, which has not been read for 60s");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_lane_holds_up_the_source_until_it_is_read_or_dropped() {
    let (items, source) = watched_source(8 * CAPACITY);
    let (even, mut odd) = split(items, is_even);
    odd.next().await.unwrap().unwrap();
    let mut evens = tokio::spawn(collect(even));
    timeout(ms(60_000), &mut evens).await.unwrap_err();
    assert!(source.pulled() <= 2 * CAPACITY as usize + 4);
    drop(odd);
    assert_eq!(without_hanging(evens).await.unwrap().unwrap().len(), 4 * CAPACITY as usize);
}

#[tokio::test]
async fn an_error_item_comes_out_of_a_split_once() {
    let (even, odd) = split(try_from_stream(iter([Ok(0), Err(Broken(1)), Ok(1), Ok(2)])), is_even);
    let (results, failures) = gather(merge([even, odd])).await;
    assert_eq!((results.len(), failures.len(), failures[0].position()), (3, 1, Some(1)));
}

#[tokio::test]
async fn items_are_routed_by_key_and_a_key_with_no_lane_fails_its_item() {
    let mut lanes = split_by(from_iter([0, 1, 2, 7, 1]), 3, |item| item.value);
    let (ones, failures) = gather(lanes.remove(1)).await;
    assert_eq!(Vec::from_iter(ones.iter().map(Envelope::position)), [Some(1), Some(4)]);
    assert_says(&failures[0], "key is 7");
    assert_eq!(collect(merge(lanes)).await.unwrap().len(), 2);
}

#[tokio::test]
async fn the_source_is_dropped_with_the_last_lane() {
    let (items, source) = watched_source(100);
    let (mut even, odd) = split(items, is_even);
    even.next().await.unwrap().unwrap();
    drop(even);
    assert!(!source.is_dropped());
    drop(odd);
    assert!(source.is_dropped() && source.pulled() == 1);
}

#[tokio::test(start_paused = true)]
async fn a_lane_is_woken_although_the_one_that_polled_last_has_left() {
    let slow = iter([1, 3]).then(async |n| {
        sleep(ms(10)).await;
        n
    });
    let (mut even, odd) = split(from_stream(slow), is_even);
    let odds = tokio::spawn(collect(odd));
    until_idle().await;
    timeout(ms(1), even.next()).await.unwrap_err();
    assert_eq!(values(&without_hanging(odds).await.unwrap().unwrap()), [1, 3]);
}

#[tokio::test(start_paused = true)]
async fn merge_gives_each_item_as_soon_as_it_is_ready() {
    let lanes = [vec![25, 25], vec![10, 30]].map(|naps| pool(nap(), from_iter(naps), 1));
    assert_eq!(values(&collect(merge(lanes)).await.unwrap()), [10, 25, 30, 25]);
}

#[tokio::test]
async fn an_endless_stream_does_not_starve_the_others_in_a_merge() {
    let lanes = [from_iter(std::iter::repeat(0)).boxed(), from_iter([1]).boxed()];
    assert!(values(&collect(merge(lanes).take(100)).await.unwrap()).contains(&1));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn lopsided_lanes_in_pools_on_many_threads_lose_nothing() {
    let (rare, common) = split(from_iter(0..3 * CAPACITY), |item| item.value % 5000 == 4999);
    let pools = [rare, common].map(|lane| pool(node(|n: u32| n), lane, 4));
    let mut all = values(&collect(merge(pools)).await.unwrap());
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..3 * CAPACITY));
}

/// Reads one lane at once, and the other after `late` milliseconds.
async fn read_late(even: Lane<u32>, odd: Lane<u32>, late: u64) -> [(usize, usize); 2] {
    let (even, odd) = tokio::join!(gather(even), async {
        sleep(ms(late)).await;
        gather(odd).await
    });
    [even, odd].map(|(results, failures)| (results.len(), failures.len()))
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_lane_that_is_first_read_late_loses_nothing() {
    for late in [2000, 59_000] {
        let (even, odd) = split(from_iter(0..20_000), is_even);
        assert_eq!(read_late(even, odd, late).await, [(10_000, 0); 2]);
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn the_patience_set_on_one_lane_holds_for_all() {
    let (even, odd) = split(from_iter(0..20_000), is_even);
    assert_eq!(read_late(even.patience(ms(1000)), odd, 2000).await, [(CAPACITY as usize + 1, 1); 2]);
    let (even, odd) = split(from_iter(0..20_000), is_even);
    assert_eq!(read_late(even, odd.patience(std::time::Duration::MAX), 600_000).await, [(10_000, 0); 2]);
}

#[tokio::test]
async fn a_predicate_that_panics_fails_that_item_alone() {
    let (even, odd) = split(from_iter(0..1000), |item| if item.value == 501 { panic!("boom") } else { is_even(item) });
    let (results, failures) = gather(merge([even, odd].map(|lane| pool(probe("a"), lane, 4)))).await;
    assert_eq!((results.len(), failures.len()), (999, 1));
    assert_eq!((failures[0].kind(), failures[0].position()), (ErrorKind::Panicked, Some(501)));
}
