//! Every step is an async struct node, and every option is at its default.

use std::time::Duration;

use futures::StreamExt;
use reflow_core::prelude::*;
use reflow_core::{Dag, Pool, events};

use crate::contest::{Entry, Role};
use crate::work::{LAYERS, Load, SEED, WIDTH, combine, double, parents};

#[derive(Clone, Copy)]
struct Double;

impl Node<u64, u64> for Double {
    async fn act(&self, n: u64, _: &mut Context) -> Result<u64> {
        Ok(double(n))
    }
}

#[derive(Clone, Copy)]
struct Hinting;

impl Node<u64, u64> for Hinting {
    async fn act(&self, n: u64, cx: &mut Context) -> Result<u64> {
        cx.hint("seen", "a message");
        Ok(double(n))
    }
}

struct Combine;

impl Node<(u64, u64), u64> for Combine {
    async fn act(&self, (left, right): (u64, u64), _: &mut Context) -> Result<u64> {
        Ok(combine(left, right))
    }
}

/// The node that the pools and their peers all run.
impl Node<u64, u64> for Load {
    async fn act(&self, n: u64, _: &mut Context) -> Result<u64> {
        Ok(self.process(n).await)
    }
}

fn ours(once: impl AsyncFn() -> u64 + 'static) -> Entry {
    Entry::peer("reflow", once).role(Role::Reflow)
}

fn ten(step: impl Node<u64, u64> + Copy) -> impl Node<u64, u64> {
    pipeline("chain", (step, step, step, step, step, step, step, step, step, step))
}

fn runs(graph: impl Node<u64, u64> + 'static) -> Entry {
    ours(async move || run(&graph, SEED).await.unwrap().value)
}

pub fn chain() -> Entry {
    runs(ten(Double))
}

pub fn chain_with_hints() -> Entry {
    runs(ten(Hinting))
}

pub fn chain_with_a_deadline() -> Entry {
    let graph = ten(Double);
    ours(async move || RunOptions::new().deadline_in(Duration::from_secs(60)).run(&graph, SEED).await.unwrap().value)
}

/// Includes making the listener, and reading every event.
pub fn chain_with_a_listener() -> Entry {
    let graph = ten(Double);
    ours(async move || {
        let (listener, events) = events();
        let value = RunOptions::new().observe(listener).run(&graph, SEED).await.unwrap().value;
        assert!(events.count().await >= 20);
        value
    })
}

pub fn fork_of_eight() -> Entry {
    let branches = (Double, Double, Double, Double, Double, Double, Double, Double);
    runs(fork_join(branches, |outputs| <[u64; 8]>::from(outputs).iter().sum::<u64>()))
}

fn layers() -> Dag<u64, u64> {
    dag("layers", |steps, seed| {
        let mut layer = [(); WIDTH].map(|()| steps.add(Double, seed));
        for _ in 1..LAYERS {
            layer = std::array::from_fn(|column| {
                let (left, right) = parents(column);
                steps.add(Combine, (layer[left], layer[right]))
            });
        }
        layer[0]
    })
}

pub fn dag_built_each_run() -> Entry {
    ours(async || run(&layers(), SEED).await.unwrap().value)
}

pub fn dag_built_once() -> Entry {
    let graph = layers();
    Entry::peer("reflow, built once", async move || run(&graph, SEED).await.unwrap().value).role(Role::Reference)
}

async fn digest(load: Load, results: Pool<u64>) -> u64 {
    results.fold(0, |digest, item| std::future::ready(load.consume(digest, item.unwrap().value))).await
}

pub fn pool_of(load: Load) -> Entry {
    ours(async move || digest(load, pool(load, from_iter(0..load.items), load.concurrency)).await)
}

pub fn keyed_pool_of(load: Load) -> Entry {
    let results = move || pool_by_key(load, from_iter(0..load.items), load.concurrency, |n| n.value % 100);
    Entry::peer("reflow, by key", async move || digest(load, results()).await).role(Role::Reference)
}
