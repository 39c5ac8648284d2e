use std::collections::BTreeSet;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Json, Router};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{Semaphore, watch};

use crate::built::{example, output_of};

const CUSTOMERS: u64 = 5;

/// A service that answers with an event's `status`, and the files of a batch for it.
struct Scene {
    url: String,
    folder: TempDir,
    service: Arc<Service>,
}

struct Service {
    seats: Semaphore,
    /// The ids of the calls that got a seat.
    posted: Mutex<Vec<u64>>,
    /// Calls for this id and higher ones wait.
    holds_from: watch::Sender<u64>,
}

async fn answer(State(service): State<Arc<Service>>, Json(event): Json<Value>) -> (StatusCode, String) {
    let Ok(_seat) = service.seats.try_acquire() else { return (StatusCode::TOO_MANY_REQUESTS, String::new()) };
    let id = event["id"].as_u64().unwrap();
    service.posted.lock().unwrap().push(id);
    service.holds_from.subscribe().wait_for(|&held| id < held).await.unwrap();
    tokio::time::sleep(Duration::from_millis(20 + id % 3 * 30)).await;
    let status = StatusCode::from_u16(event["status"].as_u64().unwrap_or(200) as u16).unwrap();
    (status, format!("{:#}", json!({ "double": id * 2 })))
}

fn events(count: u64) -> String {
    (0..count).map(|id| json!({ "id": id, "customer": id % CUSTOMERS }).to_string() + "\n").collect()
}

impl Scene {
    async fn new(events: &str, seats: usize, holds_from: u64) -> Self {
        let (seats, holds_from) = (Semaphore::new(seats), watch::Sender::new(holds_from));
        let service = Arc::new(Service { seats, posted: Mutex::default(), holds_from });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(answer).with_state(service.clone())).into_future());
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("events.jsonl"), events).unwrap();
        Self { url, folder, service }
    }

    fn start(&self) -> Child {
        let mut command = Command::from(example("enrich_events"));
        command.args(["events.jsonl", "--api", &self.url, "--state", "state.db"]).current_dir(&self.folder);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap()
    }

    fn posted(&self) -> Vec<u64> {
        self.service.posted.lock().unwrap().clone()
    }

    /// Starts the batch, and waits until the service is holding a call of each customer.
    async fn start_until_held(&self) -> Child {
        let (mut batch, held) = (self.start(), *self.service.holds_from.borrow());
        while (self.posted().len() as u64) < held + CUSTOMERS {
            assert_eq!(batch.try_wait().unwrap(), None);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        batch
    }

    fn release(&self) {
        self.service.holds_from.send_replace(u64::MAX);
    }
}

/// The exit status, the ids that were printed, and standard error.
async fn finish(batch: Child) -> (Option<i32>, Vec<u64>, String) {
    let output = batch.wait_with_output().await.unwrap();
    let ids = String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(|line| {
            let line: Value = serde_json::from_str(line).unwrap();
            let id = line["id"].as_u64().unwrap();
            assert_eq!(line["result"]["double"], id * 2);
            id
        })
        .collect();
    (output.status.code(), ids, String::from_utf8(output.stderr).unwrap())
}

fn sorted(mut ids: Vec<u64>) -> Vec<u64> {
    ids.sort_unstable();
    ids
}

fn assert_all_in_order(ids: &[u64], count: u64) {
    assert_eq!(sorted(ids.to_vec()), Vec::from_iter(0..count));
    assert!((0..CUSTOMERS).all(|customer| ids.iter().filter(|&id| id % CUSTOMERS == customer).is_sorted()), "{ids:?}");
}

#[test]
fn with_no_arguments_it_enriches_events_of_its_own() {
    let output = output_of("enrich_events");
    let ids = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["id"].as_u64().unwrap());
    assert_eq!(sorted(ids.collect()), Vec::from_iter(1..=120));
}

#[test]
fn its_graph_is_under_40_lines() {
    let source = include_str!("../../examples/enrich_events/main.rs");
    let graph = source.lines().skip_while(|line| !line.starts_with("fn enrich")).take_while(|&line| line != "}");
    assert!((1..39).contains(&graph.count()));
}

#[tokio::test]
async fn each_customers_order_is_kept_at_a_service_of_unknown_capacity() {
    let scene = Scene::new(&events(40), 2, u64::MAX).await;
    let (status, printed, errors) = finish(scene.start()).await;
    assert!(status == Some(0) && errors.ends_with("40 enriched, 0 dead letters\n"), "{errors}");
    assert_all_in_order(&scene.posted(), 40);
    assert_all_in_order(&printed, 40);
}

#[tokio::test]
async fn after_a_kill_only_the_calls_in_flight_are_repeated() {
    let scene = Scene::new(&events(30), 99, 15).await;
    scene.start_until_held().await.kill().await.unwrap();
    scene.release();

    let (status, printed, errors) = finish(scene.start()).await;
    assert_eq!(status, Some(0), "{errors}");
    assert_all_in_order(&printed, 30);
    assert_eq!(sorted(scene.posted()), sorted((0..30).chain(15..20).collect()));
}

#[tokio::test]
async fn ctrl_c_finishes_the_calls_in_flight_and_the_next_run_repeats_none() {
    let scene = Scene::new(&events(30), 99, 10).await;
    let mut batch = scene.start_until_held().await;
    let interrupt = Command::new("sh").args(["-c", "kill -INT $0", &batch.id().unwrap().to_string()]).status();
    assert!(interrupt.await.unwrap().success());
    let mut errors = BufReader::new(batch.stderr.as_mut().unwrap()).lines();
    while !errors.next_line().await.unwrap().unwrap().starts_with("finishing") {}
    scene.release();

    let (status, printed, errors) = finish(batch).await;
    assert!(status == Some(130) && errors.contains("15 enriched, 0 dead letters"), "{errors}");
    assert_all_in_order(&printed, 15);
    assert_all_in_order(&finish(scene.start()).await.1, 30);
    assert_all_in_order(&scene.posted(), 30);
}

#[tokio::test]
async fn bad_lines_and_rejected_events_are_dead_letters_and_the_rest_go_on() {
    let lines = [
        r#"{"id": 1, "customer": "ann", "status": 422}"#,
        r#"{"id": 2, "customer": "ann"}"#,
        r#"{"id": 3, "customer": "bob", "status": 403}"#,
        r#"{"id": 4, "customer": "bob"}"#,
        r#"{"id": 5}"#,
        r#"{"id": null, "customer": "ann"}"#,
        r#"[7, "ann"]"#,
        r#"{"id": 8, "cust"#,
        r#"{"id": 9, "customer": "cy"}"#,
    ];
    let scene = Scene::new(&format!("\u{feff}{}", lines.join("\r\n")), 99, u64::MAX).await;
    for _ in 0..2 {
        let (status, printed, errors) = finish(scene.start()).await;
        assert_eq!((status, sorted(printed)), (Some(1), vec![2, 9]), "{errors}");
        let letters = BTreeSet::from_iter(errors.lines().filter_map(|line| line.strip_prefix("dead letter: ")));
        let expected = [
            "event 1: HTTP status 422",
            "event 3: HTTP status 403",
            "event 4: held back",
            "line 5: missing field `customer`",
            "line 6: `id` must be",
            "line 7: expected one JSON object",
            "line 8: EOF",
        ];
        assert!(
            letters.len() == 7 && letters.iter().zip(expected).all(|(letter, start)| letter.starts_with(start)),
            "{errors}"
        );
    }
    assert_eq!(sorted(scene.posted()), [1, 2, 3, 3, 9]);
}
