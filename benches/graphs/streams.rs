//! Streams of [`ITEMS`] items on one thread.

use std::time::Duration;

use divan::{Bencher, bench};
use futures::{Stream, StreamExt};
use reflow_core::prelude::*;
use reflow_core::{Item, Ring, split_by};

use crate::{double, runtime, step};

const ITEMS: u64 = 20_000;

fn drain<S: Stream<Item = Item<u64>>>(bencher: Bencher, items: impl Fn() -> S) {
    drain_of(ITEMS, bencher, items);
}

fn drain_of<S: Stream<Item = Item<u64>>>(length: u64, bencher: Bencher, items: impl Fn() -> S) {
    let runtime = runtime();
    let count = || items().fold(0, |count, item| std::future::ready(count + u64::from(item.is_ok())));
    bencher.counter(length).bench_local(|| assert_eq!(runtime.block_on(count()), length));
}

async fn yielding(n: u64) -> Result<u64> {
    tokio::task::yield_now().await;
    Ok(double(n))
}

#[bench(sample_count = 20)]
fn stream_node_items(bencher: Bencher) {
    let numbers = || stream_node("numbers", |count| futures::stream::iter((0..count).map(Ok)), |n, _| n.map(Some));
    drain(bencher, || stream(numbers(), ITEMS));
}

#[bench(sample_count = 20, args = [1, 8, 100, 10_000])]
fn pool_in_order(bencher: Bencher, concurrency: usize) {
    drain(bencher, || pool(step(), from_iter(0..ITEMS), concurrency));
}

#[bench(sample_count = 20, args = [1, 8, 100, 10_000])]
fn pool_of_items_that_yield(bencher: Bencher, concurrency: usize) {
    drain(bencher, || pool(async_node(yielding), from_iter(0..ITEMS), concurrency));
}

#[bench(sample_count = 20)]
fn pool_unordered(bencher: Bencher) {
    drain(bencher, || pool(step(), from_iter(0..ITEMS), 8).unordered());
}

/// Compare with `pool_in_order` at 8.
#[bench(sample_count = 20, args = [1, 100, ITEMS])]
fn pool_by_key_with_keys(bencher: Bencher, keys: u64) {
    drain(bencher, || pool_by_key(step(), from_iter(0..ITEMS), 8, move |n| n.value % keys));
}

/// With few keys, items queue behind their key. Compare with `pool_of_items_that_yield` at 8.
#[bench(sample_count = 20, args = [4, 100, ITEMS])]
fn pool_by_key_of_items_that_yield(bencher: Bencher, keys: u64) {
    drain(bencher, || pool_by_key(async_node(yielding), from_iter(0..ITEMS), 8, move |n| n.value % keys));
}

#[bench(sample_count = 10, args = ["plain", "by key"])]
fn pool_of_a_million_distinct_keys(bencher: Bencher, kind: &str) {
    const KEYS: u64 = 1_000_000;
    drain_of(KEYS, bencher, || match kind {
        "plain" => pool(step(), from_iter(0..KEYS), 8),
        _ => pool_by_key(step(), from_iter(0..KEYS), 8, |n| n.value),
    });
}

#[bench(sample_count = 20)]
fn pool_with_a_ring(bencher: Bencher) {
    let ring = Ring::new(16);
    drain(bencher, || {
        let ring = ring.clone();
        pool(node(move |n| ring.update(n, |window| window.iter().sum())), from_iter(0..ITEMS), 8)
    });
}

#[bench(sample_count = 20, args = [0, 1000])]
fn pool_of_items_with_hints(bencher: Bencher, hints: usize) {
    let source = (0..hints).fold(Envelope::new(0..ITEMS), |source, _| source.with_hint("seen", "a message"));
    drain(bencher, || pool(step(), source.clone().into_items(), 8));
}

#[bench(sample_count = 20)]
fn split_and_merge(bencher: Bencher) {
    drain(bencher, || merge(<[_; 2]>::from(split(from_iter(0..ITEMS), |n| n.value % 2 == 0))));
}

#[bench(sample_count = 20, args = [8, 1000])]
fn split_by_key_and_merge(bencher: Bencher, lanes: usize) {
    drain(bencher, || merge(split_by(from_iter(0..ITEMS), lanes, move |n| n.value as usize % lanes)));
}

#[bench(sample_count = 20, args = [4, 100])]
fn batch_pool_and_unbatch(bencher: Bencher, size: usize) {
    let batches = || batch(from_iter(0..ITEMS), size, Duration::from_secs(1));
    drain(bencher, || unbatch(pool(node(|batch: Vec<u64>| batch), batches(), 8)));
}

#[bench(sample_count = 20)]
fn collect_and_gather(bencher: Bencher) {
    let runtime = runtime();
    let both = async || (collect(from_iter(0..ITEMS)).await.unwrap(), gather(from_iter(0..ITEMS)).await);
    bencher.counter(2 * ITEMS).bench_local(|| runtime.block_on(both()));
}
