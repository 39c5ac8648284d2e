//! A town's "report a problem" desk: one graph behind an HTTP server, for single reports and batches.
//!
//! ```sh
//! cargo run --example intake_service --features http -- 3000    # the port; 0 picks a free one
//! curl localhost:3000/reports --json '{"street": "Mill Lane", "problem": "a deep pothole"}'
//! curl localhost:3000/reports/batch --json '[{"street": "Quay Road", "problem": "lamp is out"}]'
//! ```

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use axum::{Json, Router};
use futures::StreamExt;
use reflow_core::prelude::*;
use reflow_core::{BoxNode, Item};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize)]
struct Report {
    street: String,
    problem: String,
}

#[derive(Serialize)]
struct Receipt {
    ward: &'static str,
    crew: &'static str,
    work_order: Option<u32>,
}

struct StreetMap;

impl Tool<&str, &'static str> for StreetMap {
    async fn call(&self, street: &str, _: &mut Context) -> Result<&'static str> {
        match street {
            "Mill Lane" | "Orchard Row" => Ok("north"),
            "Quay Road" => Ok("harbour"),
            _ => Err(Error::permanent(format!("no street is called {street:?}"))),
        }
    }
}

#[derive(Default)]
struct WorkOrders(AtomicU32);

impl Tool<&'static str, u32> for WorkOrders {
    async fn call(&self, crew: &'static str, cx: &mut Context) -> Result<u32> {
        cx.attribute("crew", crew);
        tokio::time::sleep(Duration::from_millis(20)).await;
        Ok(self.0.fetch_add(1, Ordering::Relaxed) + 1)
    }
}

struct Services {
    map: StreetMap,
    orders: WorkOrders,
}

fn intake() -> impl Node<Report, Receipt> {
    let services = Services { map: StreetMap, orders: WorkOrders::default() };
    compose("intake", services, async |Services { map, orders }, report: Report, cx| {
        let ward = cx.call(map, &*report.street).await?;
        let crew = match report.problem.to_lowercase() {
            problem if problem.contains("pothole") => "roads",
            problem if problem.contains("lamp") => "lighting",
            _ => {
                cx.hint("report.unclear", "no crew fits, so a clerk will read it");
                return Ok(Receipt { ward, crew: "front desk", work_order: None });
            }
        };
        Ok(Receipt { ward, crew, work_order: Some(cx.call_with_retry(orders, crew, 3).await?) })
    })
    .timeout(Duration::from_secs(10))
}

type Intake = State<BoxNode<Report, Receipt>>;

fn answer(outcome: Item<Receipt>) -> (StatusCode, Value) {
    match outcome {
        Ok(receipt) => (StatusCode::OK, json!({ "receipt": receipt.value, "hints": Vec::from_iter(receipt.hints()) })),
        Err(failure) => {
            let callers_fault = failure.kind() == ErrorKind::Failed && failure.error().is_permanent();
            let status = if callers_fault { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::SERVICE_UNAVAILABLE };
            (status, json!({ "error": failure.error().to_string(), "step": failure.path() }))
        }
    }
}

async fn one(State(intake): Intake, Json(report): Json<Report>) -> impl IntoResponse {
    let (status, body) = answer(run(&intake, report).await);
    (status, Json(body))
}

/// Sends a line for each report, in order, as soon as it is done. A client that hangs up drops
/// the pool, which stops the work.
async fn many(State(intake): Intake, Json(reports): Json<Vec<Report>>) -> impl IntoResponse {
    let lines = pool(intake, from_iter(reports), 8).map(|outcome| anyhow::Ok(format!("{}\n", answer(outcome).1)));
    ([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let port = std::env::args().nth(1).map_or(Ok(3000), |port| port.parse())?;
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on http://{}", listener.local_addr()?);

    let app = Router::new().route("/reports", post(one)).route("/reports/batch", post(many));
    Ok(axum::serve(listener, app.with_state(intake().boxed())).await?)
}
