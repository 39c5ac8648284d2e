//! An order whose shipment fails is refunded, and its stock is released. Sent again, it is paid anew.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use reflow_core::prelude::*;
use reflow_outbox::{Kind, Outbox, Router, durable, idempotency_key, job_attempt};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Order {
    item: String,
    cents: u32,
}

#[derive(Serialize, Deserialize)]
struct Paid {
    order: Order,
    receipt: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("no courier can take the {0}")]
struct NoCourier(String);

const FULFIL: Kind<Order, String> = Kind::new("fulfil").fails_with::<NoCourier>();
const RELEASE: Kind<Order, ()> = Kind::new("release");
const REFUND: Kind<Paid, ()> = Kind::new("refund");

/// Stands in for the bank and the couriers.
#[derive(Default)]
struct World {
    /// By receipt, so that a charge or a refund that is repeated does nothing.
    payments: Mutex<BTreeMap<String, u32>>,
    has_courier: AtomicBool,
}

impl World {
    fn payments(&self) -> MutexGuard<'_, BTreeMap<String, u32>> {
        self.payments.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn balance(&self) -> u32 {
        self.payments().values().sum()
    }
}

fn teapot() -> Order {
    Order { item: "teapot".into(), cents: 2400 }
}

fn router(world: &Arc<World>) -> Router {
    let [charged, shipped, refunded] = std::array::repeat(world.clone());
    let reserve = node(|order: Order| {
        println!("  reserving the {}", order.item);
        order
    });
    let charge = context_node(move |order: Order, cx| {
        let receipt = idempotency_key(cx).unwrap_or_default();
        println!("  charging {} cents, receipt {receipt}", order.cents);
        charged.payments().insert(receipt.clone(), order.cents);
        Ok(Paid { order, receipt })
    });
    let ship = context_node(move |Paid { order, .. }, cx| {
        println!("  shipping, attempt {}", job_attempt(cx).unwrap_or(1));
        if shipped.has_courier.load(Relaxed) {
            Ok(format!("{} shipped", order.item))
        } else {
            Err(NoCourier(order.item).into())
        }
    });
    let refund = node(move |Paid { receipt, .. }| {
        println!("  refunding receipt {receipt}");
        refunded.payments().remove(&receipt);
    });
    let steps =
        (durable("reserve", reserve).undo(RELEASE), durable("charge", charge).undo(REFUND), durable("ship", ship));
    Router::new()
        .route(FULFIL, pipeline("fulfil", steps))
        .route(REFUND, refund)
        .route(RELEASE, node(|order: Order| println!("  releasing the {}", order.item)))
        .backoff(Duration::ZERO, Duration::ZERO)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let outbox = Outbox::open(folder.path().join("orders.db")).await?;
    let world = Arc::default();
    let worker = outbox.worker(router(&world)).start().await?;

    let id = outbox.enqueue(FULFIL.job(teapot()).attempts(3)).await?;
    let job = outbox.wait(id).await?;
    let error: NoCourier = job.error()?.ok_or("the shipment should have failed")?;
    println!("The order is {}: {error}.", job.status);
    for undo in outbox.undos(id).await? {
        println!("  {}: {:?}", undo.path, undo.status);
    }
    assert_eq!(world.balance(), 0);

    println!("A courier is found, and the order is sent again.");
    world.has_courier.store(true, Relaxed);
    outbox.resend(id).await?;
    println!("{}", outbox.wait(id).await?.output(FULFIL)?.value);
    assert_eq!(world.balance(), 2400);
    Ok(worker.shutdown().await?)
}

#[test]
fn the_order_is_refunded_and_then_paid_anew() {
    main().unwrap();
}

#[tokio::test]
async fn a_failed_shipment_replays() -> Result<()> {
    let trial = reflow_test::Trial::routed(FULFIL, || router(&Arc::default())).error::<NoCourier>();
    let error = trial.snapshot("examples/order_saga.json", teapot()).await?.err();
    assert_eq!(error.and_then(|error| error.downcast_ref().cloned()), Some(NoCourier("teapot".into())));
    Ok(())
}

#[tokio::test]
async fn the_customer_is_refunded_wherever_it_crashes() -> Result<()> {
    let [routed, watched, tallied] = std::array::repeat(Arc::<World>::default());
    let trial = reflow_test::Trial::routed(FULFIL, move || router(&routed)).job(|job| job.attempts(2));
    let trial = trial.watch(move || watched.balance()).tally(move || assert_eq!(tallied.balance(), 0));
    assert!(trial.sweep(teapot()).await?.is_err());
    Ok(())
}
