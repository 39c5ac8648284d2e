//! No graph engine: futures, tower, and the floor of code written by hand.

use std::convert::Infallible;
use std::future::ready;

use futures::{FutureExt, StreamExt, stream};
use reflow_core::run;
use tokio::sync::Semaphore;
use tower::util::BoxService;
use tower::{Service, ServiceExt, service_fn};

use crate::contest::{Entry, Role};
use crate::work::{Load, SEED, dag_answer, double};

fn floor(once: impl AsyncFn() -> u64 + 'static) -> Entry {
    Entry::peer("by hand", once).role(Role::Reference)
}

pub fn chain() -> Entry {
    floor(async || (0..10).fold(SEED, |n, _| double(n)))
}

pub fn fork() -> Entry {
    floor(async || (0..8).map(|_| double(SEED)).sum())
}

pub fn dag() -> Entry {
    floor(async || dag_answer())
}

/// The ways to run a load's items in order, with its concurrency. Those that count run the same
/// node as the pool, so that each item has its trace, and its panic is its own.
pub fn pools(load: Load) -> [Entry; 5] {
    let (narrow, wide) = (load.concurrency, load.window());
    let item = move |n| async move { run(&load, n).await.unwrap().value };
    // Never freed, so that no item pays for a reference count.
    let permits: &Semaphore = Box::leak(Box::new(Semaphore::new(load.concurrency)));
    let gated = move |n| async move {
        let _permit = permits.acquire().await.unwrap();
        item(n).await
    };
    [
        buffered("buffered", load, narrow, item),
        buffered("spawn + buffered", load, narrow, move |n| tokio::spawn(item(n)).map(Result::unwrap)),
        buffered("buffered + semaphore", load, wide, gated),
        buffered("spawn + buffered + semaphore", load, wide, move |n| tokio::spawn(gated(n)).map(Result::unwrap)),
        buffered("buffered, no node", load, narrow, move |n| load.process(n)).role(Role::Reference),
    ]
}

fn buffered<Item: Future<Output = u64>>(
    name: &'static str,
    load: Load,
    window: usize,
    start: impl Fn(u64) -> Item + Copy + 'static,
) -> Entry {
    Entry::peer(name, async move || {
        let results = stream::iter(0..load.items).map(start).buffered(window);
        results.fold(0, |digest, next| ready(load.consume(digest, next))).await
    })
}

fn step(n: u64) -> std::future::Ready<Result<u64, Infallible>> {
    ready(Ok(double(n)))
}

pub fn tower_static() -> Entry {
    let four = service_fn(step).map_response(double).map_response(double).map_response(double);
    let ten = four
        .map_response(double)
        .map_response(double)
        .map_response(double)
        .map_response(double)
        .map_response(double)
        .map_response(double);
    Entry::peer("tower, static", async move || ten.clone().oneshot(SEED).await.unwrap()).role(Role::Reference)
}

pub fn tower_boxed() -> Entry {
    let ten = (1..10).fold(BoxService::new(service_fn(step)), |before, _| BoxService::new(before.map_response(double)));
    let ten = std::cell::RefCell::new(ten);
    // These services are always ready.
    let once = async move || {
        let call = ten.borrow_mut().call(SEED);
        call.await.unwrap()
    };
    Entry::peer("tower, boxed", once).role(Role::Reference)
}
