//! What every engine computes, and the right answers.

use std::hint::black_box;
use std::time::{Duration, Instant};

pub const SEED: u64 = 3;
pub const LAYERS: usize = 100;
pub const WIDTH: usize = 10;

#[inline]
pub fn double(n: u64) -> u64 {
    black_box(n).wrapping_mul(2)
}

/// A step of the DAG. Adding one keeps a hundred layers of doubling from ending in zero.
#[inline]
pub fn combine(left: u64, right: u64) -> u64 {
    double(left).wrapping_add(right).wrapping_add(1)
}

/// The two steps of the layer before that a step depends on.
pub fn parents(column: usize) -> (usize, usize) {
    (column, (column + 1) % WIDTH)
}

pub fn chain_answer() -> u64 {
    SEED << 10
}

pub fn fork_answer() -> u64 {
    SEED * 16
}

/// The output of the last layer's first step.
pub fn dag_answer() -> u64 {
    let mut layer = [double(SEED); WIDTH];
    for _ in 1..LAYERS {
        layer = std::array::from_fn(|column| combine(layer[parents(column).0], layer[parents(column).1]));
    }
    layer[0]
}

/// The items of a pool.
#[derive(Clone, Copy)]
pub struct Load {
    pub items: u64,
    pub concurrency: usize,
    cost: Cost,
    /// How many microseconds of CPU the consumer spends on each result.
    consumer_micros: u64,
}

#[derive(Clone, Copy)]
enum Cost {
    None,
    Spin,
    SpinFrom(u64),
    Wait,
}

impl Load {
    pub const TRIVIAL: Self = Self { items: 50_000, concurrency: 8, cost: Cost::None, consumer_micros: 0 };
    pub const CPU: Self = Self { items: 2_000, cost: Cost::Spin, ..Self::TRIVIAL };
    pub const SKEWED: Self = Self { items: 400, concurrency: 16, cost: Cost::Wait, ..Self::TRIVIAL };
    pub const TURNING: Self = Self { items: 4_000, cost: Cost::SpinFrom(2_000), ..Self::TRIVIAL };
    pub const SLOW_CONSUMER: Self = Self { items: 5_000, consumer_micros: 5, ..Self::TRIVIAL };
    pub const TINY: Self = Self { items: 8, ..Self::TRIVIAL };

    /// The default window of Reflow's pools.
    pub fn window(self) -> usize {
        16 * self.concurrency
    }

    pub async fn process(self, n: u64) -> u64 {
        match self.cost {
            Cost::None => {}
            Cost::SpinFrom(first) if n < first => {}
            Cost::Spin | Cost::SpinFrom(_) => spin(20),
            Cost::Wait => {
                Box::pin(tokio::time::sleep(Duration::from_millis(if n.is_multiple_of(20) { 50 } else { 1 }))).await
            }
        }
        double(n)
    }

    /// What the consumer does with a result.
    #[inline]
    pub fn consume(self, digest: u64, next: u64) -> u64 {
        if self.consumer_micros > 0 {
            spin(self.consumer_micros);
        }
        in_order(digest, next)
    }

    pub fn answer(self) -> u64 {
        (0..self.items).map(double).fold(0, in_order)
    }
}

/// A digest that changes if two results change places.
fn in_order(digest: u64, next: u64) -> u64 {
    digest.wrapping_mul(31).wrapping_add(next)
}

/// Arithmetic for so long. A count of rounds, since a thread that is not running must not be counted
/// as working, which watching the clock would do.
fn spin(micros: u64) {
    static ROUNDS: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| {
        let time = |_| {
            let start = Instant::now();
            churn(100_000);
            start.elapsed().as_nanos() as u64
        };
        100_000 * 1_000 / (0..20).map(time).min().unwrap_or(1)
    });
    churn(micros * *ROUNDS);
}

#[inline(never)]
fn churn(rounds: u64) {
    black_box((0..black_box(rounds)).fold(1u64, |state, _| (state ^ (state >> 7)).wrapping_mul(0x9E37_79B9_7F4A_7C15)));
}
