//! An order whose shipment fails is refunded, and its stock is released. Sent again, it is paid anew.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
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

static BALANCE: AtomicU32 = AtomicU32::new(0);
static HAS_COURIER: AtomicBool = AtomicBool::new(false);

fn router() -> Router {
    let reserve = node(|order: Order| {
        println!("  reserving the {}", order.item);
        order
    });
    let charge = context_node(|order: Order, cx| {
        let receipt = idempotency_key(cx).unwrap_or_default();
        println!("  charging {} cents, receipt {receipt}", order.cents);
        BALANCE.fetch_add(order.cents, Relaxed);
        Ok(Paid { order, receipt })
    });
    let ship = context_node(|Paid { order, .. }, cx| {
        println!("  shipping, attempt {}", job_attempt(cx).unwrap_or(1));
        if HAS_COURIER.load(Relaxed) {
            Ok(format!("{} shipped", order.item))
        } else {
            Err(NoCourier(order.item).into())
        }
    });
    let refund = node(|Paid { order, receipt }| {
        println!("  refunding receipt {receipt}");
        BALANCE.fetch_sub(order.cents, Relaxed);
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
    let outbox = Outbox::open(&folder.path().join("orders.db").display().to_string()).await?;
    let worker = outbox.worker(router()).start().await?;

    let id = outbox.enqueue(FULFIL.job(Order { item: "teapot".into(), cents: 2400 }).attempts(3)).await?;
    let job = outbox.wait(id).await?;
    let error: NoCourier = job.error()?.ok_or("the shipment should have failed")?;
    println!("The order is {}: {error}.", job.status);
    for undo in outbox.undos(id).await? {
        println!("  {}: {:?}", undo.path, undo.status);
    }
    assert_eq!(BALANCE.load(Relaxed), 0);

    println!("A courier is found, and the order is sent again.");
    HAS_COURIER.store(true, Relaxed);
    outbox.resend(id).await?;
    println!("{}", outbox.wait(id).await?.output(FULFIL)?.value);
    assert_eq!(BALANCE.load(Relaxed), 2400);
    Ok(worker.shutdown().await?)
}

#[test]
fn the_order_is_refunded_and_then_paid_anew() {
    main().unwrap();
}
