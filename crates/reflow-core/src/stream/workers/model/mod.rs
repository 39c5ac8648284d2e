//! Checks the real workers under shuttle, which picks the order in which threads go on. A lost wake
//! shows as a deadlock. The seeds are fixed, so every run tries the same pools and the same orders.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::StreamExt;
use shuttle::future::{block_on, yield_now};
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::RandomScheduler;
use shuttle::sync::Condvar;
use shuttle::{Config, Runner};

use super::Threads;
use super::host::{Host, Mutex, lock};
use crate::{Context, Node, Pool, Result, from_iter, pool, pool_by_key};

const RUNS: usize = 1_000;
const ITEMS: usize = 12;
const KEYS: usize = 3;

/// What the node and the test both see.
#[derive(Default)]
struct Record {
    started: Mutex<Vec<usize>>,
    one_started: Condvar,
    running: AtomicUsize,
}

/// A pool with settings drawn at random.
#[derive(Clone)]
struct Case {
    threads: Option<Threads>,
    concurrency: usize,
    window: usize,
    is_ordered: bool,
    has_keys: bool,
    /// This item blocks its thread until the next has started.
    blocker: Option<usize>,
    record: Arc<Record>,
}

/// Pending now and then, as work that waits is.
async fn dawdle() {
    if thread_rng().gen_ratio(1, 8) {
        yield_now().await;
    }
}

impl Node<usize, usize> for Case {
    async fn act(&self, n: usize, _: &mut Context) -> Result<usize> {
        let record = &self.record;
        assert!(record.running.fetch_add(1, SeqCst) < self.concurrency);
        lock(&record.started).push(n);
        record.one_started.notify_all();
        if self.blocker == Some(n) {
            record.wait_until(|started| started.contains(&(n + 1)));
        }
        dawdle().await;
        record.running.fetch_sub(1, SeqCst);
        Ok(n)
    }
}

impl Record {
    fn wait_until(&self, is_met: impl Fn(&[usize]) -> bool) {
        drop(self.one_started.wait_while(lock(&self.started), |started| !is_met(started)));
    }
}

impl Case {
    fn on(hosts: &[Option<Threads>]) -> Self {
        let mut rng = thread_rng();
        Self {
            threads: hosts[rng.gen_range(0..hosts.len())],
            concurrency: rng.gen_range(1..=3),
            window: rng.gen_range(1..=5),
            is_ordered: rng.r#gen(),
            has_keys: rng.gen_ratio(1, 3),
            blocker: None,
            record: Arc::default(),
        }
    }

    /// Lets `consume` have the pool. Checks that after its drop nothing is left: no task, thread, node or source.
    fn run(self, has_waking_lookout: bool, consume: impl FnOnce(&Self, &mut Pool<usize>)) {
        let night = Arc::<Mutex<()>>::default();
        let (host, asleep) = (Host::new(self.threads, night.clone()), (!has_waking_lookout).then(|| lock(&night)));
        let in_source = self.record.clone();
        let items = from_iter(0..ITEMS).then(move |item| {
            let _held = &in_source;
            async { (dawdle().await, item).1 }
        });
        let results = match self.has_keys {
            true => pool_by_key(self.clone(), items, self.concurrency, |n| key(n.value)),
            false => pool(self.clone(), items, self.concurrency),
        };
        let mut results = if self.is_ordered { results } else { results.unordered() }.window(self.window);
        consume(&self, &mut results);
        drop((results, asleep));
        host.join();
        assert_eq!(Arc::strong_count(&self.record), 1);
    }

    /// Reads to the end, calling `after` with the count so far. Checks the window, the results and their order.
    fn read_all(&self, results: &mut Pool<usize>, after: impl Fn(usize)) {
        let mut given = Vec::new();
        while let Some(result) = block_on(results.next()) {
            given.push(result.unwrap().value);
            assert!(lock(&self.record.started).len() <= given.len() + self.window);
            after(given.len());
        }
        for mut seen in [lock(&self.record.started).clone(), given.clone()] {
            let is_in_turn = |of| seen.iter().filter(|&&n| key(n) == of).is_sorted();
            assert!(!self.has_keys || (0..KEYS).all(is_in_turn), "{seen:?}");
            seen.sort_unstable();
            assert_eq!(seen, Vec::from_iter(0..ITEMS));
        }
        assert!(!self.is_ordered || given.is_sorted(), "{given:?}");
    }
}

/// Neighbours share one, so that items often queue behind it.
fn key(n: usize) -> usize {
    n / 2 % KEYS
}

const SEVERAL: Option<Threads> = Some(Threads::Several);
/// Most of what can go wrong needs several threads.
const SPAWNING: [Option<Threads>; 4] = [SEVERAL, SEVERAL, SEVERAL, Some(Threads::One)];
const ANY: [Option<Threads>; 5] = [SEVERAL, SEVERAL, SEVERAL, Some(Threads::One), None];

fn check(scenario: fn()) {
    let mut config = Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    Runner::new(RandomScheduler::new_from_seed(20, RUNS), config).run(scenario);
}

/// Half the time the lookout never wakes, so that it cannot make up for a lost wake.
#[test]
fn every_result_comes_once_and_in_order() {
    check(|| Case::on(&ANY).run(thread_rng().r#gen(), |case, results| case.read_all(results, |_| ())));
}

#[test]
fn work_goes_on_while_the_consumer_is_busy() {
    check(|| {
        let busy_after = thread_rng().gen_range(1..ITEMS);
        Case::on(&SPAWNING).run(true, |case, results| {
            case.read_all(results, |given| {
                if given == busy_after {
                    case.record.wait_until(|started| started.len() == ITEMS.min(given + case.window));
                }
            });
        });
    });
}

#[test]
fn an_item_that_blocks_does_not_hold_up_the_next() {
    check(|| {
        let blocker = Some(thread_rng().gen_range(0..ITEMS - 1));
        let case = Case { blocker, concurrency: 2, window: 4, has_keys: false, ..Case::on(&[SEVERAL]) };
        Case { is_ordered: false, ..case }.run(true, |case, results| case.read_all(results, |_| ()));
    });
}

#[test]
fn a_drop_stops_everything() {
    check(|| {
        let wanted = thread_rng().gen_range(1..ITEMS);
        Case::on(&ANY)
            .run(thread_rng().r#gen(), |_, results| assert_eq!(block_on(results.take(wanted).count()), wanted));
    });
}
