//! `pool_by_key`: each key's order, holding back, draining and memory.

use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex};

use allocation_counter::measure;
use futures::StreamExt;
use futures::executor::block_on;
use proptest::prelude::*;
use reflow_core::prelude::*;
use reflow_core::{Item, Pool};
use tokio::time::{Instant, sleep};

use crate::support::*;

/// A key, and how many milliseconds to take. 13 fails and 17 pauses, after that time.
type Event = (char, u64);

fn apply() -> impl Node<Event, Event> {
    async_node(|event: Event| async move {
        sleep(ms(event.1)).await;
        match event.1 {
            13 => Err(Error::permanent(Broken(13))),
            17 => Err(Error::paused("needs approval")),
            _ => Ok(event),
        }
    })
    .named("apply")
}

fn keyed(
    events: impl IntoIterator<Item = Event, IntoIter: Send + 'static> + 'static,
    concurrency: usize,
) -> Pool<Event> {
    pool_by_key(apply(), from_iter(events), concurrency, |event| event.value.0)
}

/// Each result's position, and when it came.
async fn arrivals(results: Pool<Event>) -> Vec<(u64, u128)> {
    let origin = Instant::now();
    results.map(|item| (item.unwrap().position().unwrap(), origin.elapsed().as_millis())).collect().await
}

async fn outcomes<T>(results: Pool<T>) -> Vec<String> {
    let words = |item: Item<T>| item.map_or_else(|failure| failure.error().to_string(), |_| "ok".into());
    without_hanging(results.map(words).collect()).await
}

#[tokio::test(start_paused = true)]
async fn a_keys_items_take_turns_and_other_keys_pass_them() {
    let events = [('a', 30), ('a', 1), ('a', 1), ('b', 5), ('b', 5), ('c', 5)];
    let finished = arrivals(keyed(events, 2).unordered()).await;
    assert_eq!(finished, [(3, 5), (4, 10), (5, 15), (0, 30), (1, 31), (2, 32)]);
    assert_eq!(arrivals(keyed(events, 2)).await, [(0, 30), (1, 31), (2, 32), (3, 32), (4, 32), (5, 32)]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_fills_the_window_holds_up_the_source() {
    let events = [('a', 10), ('a', 10), ('a', 10), ('b', 1)];
    assert_eq!(arrivals(keyed(events, 8).unordered().window(4)).await[0], (3, 1));
    assert_eq!(arrivals(keyed(events, 8).unordered().window(3)).await[1], (3, 11));
}

#[tokio::test(start_paused = true)]
async fn a_retry_keeps_its_keys_turn() {
    let work = probe("work").fails(2);
    let retried = work.clone().retry(Retry::attempts(3).without_jitter()).timeout(ms(1000));
    let (origin, results) = (Instant::now(), pool_by_key(retried, from_iter(0..2), 4, |_| ()));
    assert_eq!(paths(collect(results).await.unwrap()[1].trace()), ["work[1]"]);
    assert_eq!(work.starts(origin), [0, 100, 300, 300]);
}

#[tokio::test(start_paused = true)]
async fn after_a_failure_a_key_goes_on_unless_it_is_held_back() {
    let events = [('a', 13), ('a', 1), ('b', 20), ('b', 1), ('a', 2)];
    assert_eq!(outcomes(keyed(events, 4)).await, ["broken on call 13", "ok", "ok", "ok", "ok"]);
    // With a window of 1 the later items are read after the failure; with 5 they wait behind it.
    for window in [1, 5] {
        let (done, failed) = gather(keyed(events, 4).window(window).hold_back(1)).await;
        assert_eq!((values(&done), failed.len()), (vec![('b', 20), ('b', 1)], 3));
        let held = &failed[2];
        assert_eq!(held.error().to_string(), "held back behind item 0 of its key: broken on call 13");
        assert_eq!((held.path(), held.input(), held.error().is_permanent()), ("apply[4]", Some(('a', 2u64)), true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_always_holds_its_key_back_as_paused() {
    let (done, failed) = gather(keyed([('a', 17), ('a', 1), ('b', 1)], 4)).await;
    assert_eq!(values(&done), [('b', 1)]);
    assert_eq!((failed[1].kind(), failed[1].error().is_interruption()), (ErrorKind::Paused, true));
    assert_says(&failed[1], "held back behind item 0 of its key: paused: needs approval");

    let (_, failed) = gather(keyed(('a'..).map(|key| (key, 17)), 2).window(4)).await;
    let last = failed.last().unwrap();
    assert_eq!((last.kind(), last.position()), (ErrorKind::Paused, None));
    assert_says(last, "more than 4 keys are held back");
}

#[tokio::test(start_paused = true)]
async fn too_many_held_keys_end_the_pool_even_while_its_source_waits() {
    let events = from_iter([('a', 13), ('b', 13), ('c', 50), ('c', 1), ('b', 1)]).chain(futures::stream::pending());
    let results = outcomes(pool_by_key(apply(), events, 8, |event| event.value.0).hold_back(1)).await;
    assert_eq!(results[2..4], ["ok", "ok"]);
    assert_says(&results[4], "held back behind item 1");
    assert_eq!(results[5..], ["more than 1 keys are held back, so the pool takes no more items"]);
}

#[tokio::test(start_paused = true)]
async fn a_drain_finishes_its_window_and_no_more() {
    let ((items, source), origin) = (watched_source(20_000), Instant::now());
    // One customer has every second event, and so fills the window.
    let customer = |n: &Envelope<u32>| if n.value.is_multiple_of(2) { 0 } else { n.value };
    let results = pool_by_key(probe("post").waits(10), items, 32, customer).window(64);
    let done = collect(results.unordered().drain_on(sleep(ms(205)))).await.unwrap();
    assert_eq!(done.len(), source.pulled());
    assert!(done.len() <= 2 * (20 + 64) && origin.elapsed() <= ms(200 + 64 * 10), "{}", done.len());
}

#[tokio::test(start_paused = true)]
async fn a_drop_or_a_deadline_reaches_the_items_that_wait() {
    let alive = Gauge::default();
    let tokens = from_iter(Vec::from_iter((0..9).map(|_| alive.enter())));
    let mut stuck = pool_by_key(async_node(|_: Token| std::future::pending::<Result<()>>()), tokens, 4, |_| ());
    assert!(tokio::time::timeout(ms(5), stuck.next()).await.is_err());
    drop(stuck);
    until_idle().await;
    assert_eq!((alive.now(), live_tasks()), (0, 0));

    let events = RunOptions::new().deadline_in(ms(15)).attach(from_iter([('a', 10); 4]));
    let (done, failed) = gather(pool_by_key(apply(), events, 4, |event| event.value.0).hold_back(9)).await;
    assert_eq!((done.len(), Vec::from_iter(failed.iter().map(Failure::kind))), (1, vec![ErrorKind::Deadline; 3]));
}

#[tokio::test(start_paused = true)]
async fn a_pool_inside_a_step_ends_with_it() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let inside = async_node(|seen: Arc<Mutex<Vec<String>>>| async move {
        let mut results = keyed(std::iter::repeat(('a', 10)), 2).window(3);
        results.next().await;
        tokio::spawn(async move { *seen.lock().unwrap() = outcomes(results).await });
        std::future::pending::<Result<()>>().await
    });
    RunOptions::new().deadline_in(ms(15)).run(&inside, seen.clone()).await.unwrap_err();
    until_idle().await;
    assert_eq!(*seen.lock().unwrap(), ["the run's deadline passed"; 3]);
}

/// All hash alike, and 3 cannot be compared.
struct Awkward(u32);

impl Hash for Awkward {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl PartialEq for Awkward {
    fn eq(&self, other: &Self) -> bool {
        assert!(other.0 != 3, "no comparison");
        self.0 == other.0
    }
}

impl Eq for Awkward {}

#[tokio::test(start_paused = true)]
async fn a_panic_over_a_key_fails_one_item_and_equal_hashes_are_not_equal_keys() {
    let key = |n: &Envelope<u32>| if n.value == 1 { panic!("no key") } else { Awkward(n.value) };
    let work = probe("work").waits(10);
    let (done, failed) = gather(pool_by_key(work.clone(), from_iter(0..5), 8, key).hold_back(0)).await;
    assert_eq!((values(&done), work.running.peak()), (vec![1, 3, 5], 3));
    let failed = Vec::from_iter(failed.iter().map(|failure| (failure.kind(), failure.input::<u32>())));
    assert_eq!(failed, [(ErrorKind::Panicked, Some(1)), (ErrorKind::Panicked, Some(3))]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_from_the_source_and_a_concurrency_of_zero_are_as_in_any_pool() {
    let events = try_from_stream(futures::stream::iter([Ok(('a', 1)), Err("torn"), Ok(('a', 1))]));
    assert_eq!(outcomes(pool_by_key(apply(), events, 2, |_| ()).hold_back(0)).await, ["ok", "torn", "ok"]);
    assert_eq!(outcomes(keyed([('a', 1); 2], 0)).await, ["a concurrency of 0 lets nothing run"; 2]);
}

#[test]
fn a_million_keys_take_the_memory_of_a_thousand_and_allocate_no_more_than_none() {
    let cost = |results: &dyn Fn() -> Pool<u32>| measure(|| _ = block_on(results().count()));
    let by_key = |keys| cost(&|| pool_by_key(node(|n: u32| n), from_iter(0..keys), 8, |n| n.value).hold_back(9));
    let plain = cost(&|| pool(node(|n: u32| n), from_iter(0..1000), 8));
    let (few, many) = (by_key(1000), by_key(1_000_000));
    assert!(many.bytes_max < 2 * few.bytes_max, "{few:?} and {many:?}");
    assert!(few.count_total < plain.count_total + 100, "{few:?} and {plain:?}");
}

#[test]
fn memory_is_flat_while_keys_queue_and_fail() {
    let [few, many] = [2_000, 20_000].map(|length| {
        let events = (0..length).map(|n| (char::from_u32(n / 4).unwrap(), 12 + u64::from(n % 2)));
        measure(|| assert_eq!(on_paused_clock(keyed(events, 8).count()), length as usize)).bytes_max
    });
    assert!(many < few + few / 2, "{few} and {many} bytes at most");
}

/// Each item's key, how often it yields, and whether it fails.
type Script = Vec<(u8, u8, bool)>;

async fn keeps_order(script: Script, concurrency: usize, window: usize, unordered: bool, holds: bool) {
    let (ran, busy) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(HashSet::new())));
    let log = ran.clone();
    let work = async_node(move |(index, (key, yields, fails)): (usize, (u8, u8, bool))| {
        let (log, busy) = (log.clone(), busy.clone());
        async move {
            assert!(busy.lock().unwrap().insert(key) && busy.lock().unwrap().len() <= concurrency);
            log.lock().unwrap().push(index);
            for _ in 0..yields {
                tokio::task::yield_now().await;
            }
            busy.lock().unwrap().remove(&key);
            if fails { Err("broken".into()) } else { Ok(()) }
        }
    });
    let out = Gauge::default();
    let (taken, places) = (out.clone(), Arc::new(Mutex::new(Vec::new())));
    let place = places.clone();
    let items =
        from_iter(script.clone().into_iter().enumerate()).inspect(move |_| place.lock().unwrap().push(taken.enter()));
    let results = pool_by_key(work, items, concurrency, |item| item.value.1.0).window(window);
    let results = if unordered { results.unordered() } else { results };
    let results = if holds { results.hold_back(usize::MAX) } else { results };
    let results: Vec<_> = results.inspect(|_| drop(places.lock().unwrap().pop())).collect().await;
    // The consumer counts a result a moment after the pool has.
    assert!(out.peak() <= window + 1);

    let mut failed = HashSet::new();
    let to_run = Vec::from_iter((0..script.len()).filter(|&index| {
        let (key, _, fails) = script[index];
        let runs = !failed.contains(&key);
        failed.extend((holds && fails).then_some(key));
        runs
    }));
    let by_key = |indices: &[usize]| {
        let mut keys = HashMap::<_, Vec<_>>::new();
        indices.iter().for_each(|&index| keys.entry(script[index].0).or_default().push(index));
        keys
    };
    assert_eq!(by_key(&ran.lock().unwrap()), by_key(&to_run));

    let order = Vec::from_iter(results.iter().map(|result| {
        let index = result.as_ref().map_or_else(Failure::position, Envelope::position).unwrap() as usize;
        assert_eq!(result.is_ok(), to_run.contains(&index) && !script[index].2);
        assert!(result.as_ref().err().is_none_or(|failure| failure.kind() == ErrorKind::Failed), "{result:?}");
        index
    }));
    assert_eq!(by_key(&order), by_key(&Vec::from_iter(0..script.len())));
    assert!(unordered || order.is_sorted());
}

#[test]
fn every_key_keeps_its_order_on_one_thread_on_several_and_off_tokio() {
    let threads = tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_time().build().unwrap();
    let script = prop::collection::vec((0..6u8, 0..4u8, prop::bool::weighted(0.05)), 0..120);
    proptest!(seeded(96), |(script in script, concurrency in 1..9usize, window in 1..40usize, flags: (bool, bool))| {
        let check = || keeps_order(script.clone(), concurrency, window, flags.0, flags.1);
        on_paused_clock(check());
        threads.block_on(async { tokio::time::timeout(ms(60_000), check()).await.expect("it hangs") });
        block_on(check());
    });
}
