//! A run consumes the graph, so each time includes building it.

use operese_dagx::{DagRunner, TaskHandle, task};

use crate::contest::Entry;
use crate::work::{LAYERS, SEED, WIDTH, combine, double, parents};

struct Source(u64);

#[task]
impl Source {
    async fn run(&self) -> u64 {
        double(self.0)
    }
}

struct Double;

#[task]
impl Double {
    async fn run(n: &u64) -> u64 {
        double(*n)
    }
}

struct Combine;

#[task]
impl Combine {
    async fn run(left: &u64, right: &u64) -> u64 {
        combine(*left, *right)
    }
}

struct Sum;

#[task]
impl Sum {
    #[allow(clippy::too_many_arguments)]
    async fn run(a: &u64, b: &u64, c: &u64, d: &u64, e: &u64, f: &u64, g: &u64, h: &u64) -> u64 {
        a + b + c + d + e + f + g + h
    }
}

/// The two spawners of its README that suit tokio. It runs a layer of one step without either.
#[derive(Clone, Copy)]
pub enum Spawner {
    InTask,
    Tokio,
}

fn entry(spawner: Spawner, build: fn(&mut DagRunner) -> TaskHandle<u64>) -> Entry {
    let name = match spawner {
        Spawner::InTask => "operese-dagx",
        Spawner::Tokio => "operese-dagx, spawning",
    };
    Entry::peer(name, async move || {
        let mut dag = DagRunner::new();
        let last = build(&mut dag);
        let outputs = match spawner {
            Spawner::InTask => dag.run(|task| task).await,
            Spawner::Tokio => dag.run(|task| async move { tokio::spawn(task).await.unwrap() }).await,
        };
        outputs.unwrap().get(last)
    })
}

pub fn chain() -> Entry {
    entry(Spawner::InTask, |dag| {
        (1..10).fold(dag.add_task(Source(SEED)), |before, _| dag.add_task(Double).depends_on(&before))
    })
}

pub fn fork(spawner: Spawner) -> Entry {
    entry(spawner, |dag| {
        let [a, b, c, d, e, f, g, h] = [(); 8].map(|()| dag.add_task(Source(SEED)));
        dag.add_task(Sum).depends_on((&a, &b, &c, &d, &e, &f, &g, &h))
    })
}

pub fn dag(spawner: Spawner) -> Entry {
    entry(spawner, |dag| {
        let mut layer = [(); WIDTH].map(|()| dag.add_task(Source(SEED)));
        for _ in 1..LAYERS {
            layer = std::array::from_fn(|column| {
                let (left, right) = parents(column);
                dag.add_task(Combine).depends_on((&layer[left], &layer[right]))
            });
        }
        let [first, ..] = layer;
        first
    })
}
