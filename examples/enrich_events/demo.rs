//! Events, and a service on loopback that takes only a few calls at once.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use reqwest::Url;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

pub fn events() -> String {
    let event = |id: u32| json!({ "id": id, "customer": format!("customer-{}", id % 12), "cents": id * 37 % 1000 });
    (1..=120).map(|id| event(id).to_string() + "\n").collect()
}

pub async fn service() -> anyhow::Result<Url> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/enrich", listener.local_addr()?).parse()?;
    let app = Router::new().route("/enrich", post(enrich)).with_state(Arc::new(Semaphore::new(4)));
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

async fn enrich(State(seats): State<Arc<Semaphore>>, Json(event): Json<Value>) -> Result<Json<Value>, StatusCode> {
    let _seat = seats.try_acquire().map_err(|_| StatusCode::TOO_MANY_REQUESTS)?;
    tokio::time::sleep(Duration::from_millis(20)).await;
    Ok(Json(json!({ "size": if event["cents"].as_u64() > Some(500) { "large" } else { "small" } })))
}
