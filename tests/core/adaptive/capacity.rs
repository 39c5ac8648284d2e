//! How near an adaptive limit comes to the capacity of simulated services.

use super::service::{Cap, Service, Tally};

const CAPS: [Cap; 5] = [Cap::Bucket(0.05), Cap::Bucket(1.0), Cap::Window, Cap::Concurrency, Cap::Tokens];

/// Checks 80% of `capacity` over `seconds`, with under 2% refused and nothing lost.
async fn keeps_up(service: Service, seconds: f64, capacity: f64) -> Tally {
    let tally = service.batch(u32::MAX, seconds).await;
    let (used, refused) = (tally.rate(0.0, seconds) / capacity, tally.refused as f64 / tally.calls as f64);
    let Service { cap, capacity, says_wait, .. } = service;
    let report =
        format!("{cap:?} {capacity} wait={says_wait}: used {used:.3}, refused {refused:.4}, lost {}", tally.lost);
    println!("{report}");
    assert!(used >= 0.8 && refused < 0.02 && tally.lost == 0, "{report}");
    tally
}

async fn keeps_up_with_each_kind(capacity: f64) {
    for (cap, says_wait) in CAPS.into_iter().flat_map(|cap| [(cap, false), (cap, true)]) {
        keeps_up(Service::new(cap, capacity, says_wait), (1000.0 / capacity).max(60.0), capacity).await;
    }
}

#[tokio::test(start_paused = true)]
async fn it_finds_small_capacities() {
    for capacity in [2.0, 10.0, 50.0] {
        keeps_up_with_each_kind(capacity).await;
    }
}

#[tokio::test(start_paused = true)]
async fn it_finds_a_large_capacity() {
    keeps_up(Service::new(Cap::Window, 1000.0, true), 60.0, 1000.0).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "simulates three million calls"]
async fn it_finds_large_capacities_of_each_kind() {
    for capacity in [500.0, 5000.0] {
        keeps_up_with_each_kind(capacity).await;
    }
}

#[tokio::test(start_paused = true)]
async fn it_follows_a_capacity_that_halves_and_later_doubles() {
    for (cap, says_wait) in CAPS.into_iter().flat_map(|cap| [(cap, false), (cap, true)]) {
        let share = |now| if (60.0..120.0).contains(&now) { 0.5 } else { 1.0 };
        let tally = keeps_up(Service { share, ..Service::new(cap, 40.0, says_wait) }, 180.0, 40.0 * 2.5 / 3.0).await;
        assert!(tally.rate(150.0, 180.0) >= 32.0, "{cap:?}: {}", tally.rate(150.0, 180.0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_thousand_calls_at_fifty_a_second_take_little_more_than_the_right_guess() {
    for cap in [Cap::Window, Cap::Bucket(1.0)] {
        let tally = Service { latency: 0.02, ..Service::new(cap, 50.0, true) }.batch(1000, 150.0).await;
        println!("{cap:?}: {:.1} s", tally.done[999]);
        assert!(tally.done[999] < 24.0, "{cap:?}: {}", tally.done[999]);
    }
}

#[tokio::test(start_paused = true)]
async fn long_and_uneven_replies_are_not_taken_for_overload() {
    for cap in [Cap::Concurrency, Cap::Tokens] {
        keeps_up(Service { latency: 10.0, ..Service::new(cap, 2.0, false) }, 500.0, 2.0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_find_the_capacity_of_a_service_that_only_queues() {
    let tally = keeps_up(Service::new(Cap::Queue, 50.0, false), 120.0, 50.0).await;
    assert!(tally.done.len() * 100 > tally.calls * 85, "{} calls for {} items", tally.calls, tally.done.len());
}

#[tokio::test(start_paused = true)]
async fn rare_refusals_at_any_load_do_not_wear_the_limit_down() {
    keeps_up(Service { noise: 0.003, ..Service::new(Cap::Bucket(1.0), 200.0, false) }, 60.0, 200.0).await;
}

#[tokio::test(start_paused = true)]
async fn it_loses_nothing_to_an_outage_and_soon_recovers() {
    let shares: [fn(f64) -> f64; 2] = [
        |now| if (30.0..90.0).contains(&now) { 0.0 } else { 1.0 },
        |now| if (30.0..90.0).contains(&now) { 0.02 } else { 1.0 },
    ];
    for (share, cap) in shares.into_iter().flat_map(|share| [(share, Cap::Bucket(1.0)), (share, Cap::Concurrency)]) {
        let tally = Service { share, ..Service::new(cap, 50.0, false) }.batch(u32::MAX, 240.0).await;
        assert!(tally.lost == 0 && tally.rate(150.0, 180.0) >= 40.0, "{cap:?}: lost {}", tally.lost);
    }
}
