use std::future::pending;
use std::time::Duration;

use reflow_core::prelude::*;
use reflow_outbox::{Filter, JobId, Kind, Outbox, Router, Status, durable};
use reflow_test::{Trial, export};

use crate::support::*;

const ORDER: Kind<u32, u32> = Kind::new("order");
const CHILD: Kind<u32, u32> = Kind::new("child");

async fn drain(outbox: &Outbox, router: &Router) {
    while let Some(job) = outbox.list(Filter::newest(1).status(Status::Queued)).await.unwrap().pop() {
        outbox.run(job.id, router, pending::<()>()).await.unwrap();
    }
}

async fn start(folder: &tempfile::TempDir) -> (Outbox, JobId) {
    let outbox = Outbox::open(&folder.path().join("jobs.db").display().to_string()).await.unwrap();
    let id = outbox.enqueue(ORDER.job(1).attempts(1)).await.unwrap();
    (outbox, id)
}

fn order(is_live: bool) -> Router {
    let step = |name| if is_live { step(name).boxed() } else { absent(name).boxed() };
    let ship = try_node(move |_: u32| -> Result<u32> {
        assert!(is_live);
        Err(Error::overloaded("no courier").retry_after(Duration::from_millis(1)))
    });
    let ship = durable("ship", ship.named("courier")).retry(Retry::attempts(2).backoff(Duration::ZERO, Duration::ZERO));
    let each = node(|n: u32| vec![n, n]).then(map(step("each"), 2)).then(node(|all: Vec<u32>| all[0]));
    let steps = (durable("outer", step("inner")), each, CHILD.child(), approved(), ship);
    Router::new().route(ORDER, pipeline("p", steps)).route(CHILD, step("work"))
}

#[tokio::test]
async fn a_stored_job_replays_its_pause_and_then_its_failure() {
    let (folder, file) = file();
    let (outbox, id) = start(&folder).await;
    assert_has(export(&outbox, id, &file).await.unwrap_err(), &["is queued, with no attempt that has ended"]);
    let replay = || Trial::routed(ORDER, || order(false)).replay(&file).unwrap().unwrap_err();

    drain(&outbox, &order(true)).await;
    export(&outbox, id, &file).await.unwrap();
    assert_eq!(replay().kind(), ErrorKind::Paused);

    outbox.signal(id, &APPROVAL, true).await.unwrap();
    drain(&outbox, &order(true)).await;
    export(&outbox, id, &file).await.unwrap();
    let error = replay();
    assert_eq!(Some(&*format!("{error:?}")), outbox.job(id).await.unwrap().cause());
    assert!(error.is_overload() && error.wait().is_some());

    let other =
        Trial::routed(ORDER, || Router::new().route(ORDER, pipeline("p", (node(|n: u32| n + 1), absent("outer")))));
    assert_has(other.replay(&file).unwrap_err(), &["`p/outer` now asks something else: 2"]);
}

#[tokio::test]
async fn a_completed_job_replays_the_errors_that_it_went_on_from() {
    let (folder, file) = file();
    let (outbox, id) = start(&folder).await;
    let router = || {
        let fails = |name| durable(name, try_node(|_: u32| -> Result<u32> { Err("down".into()) }));
        let hangs = durable("hangs", async_node(|_: u32| pending::<Result<u32>>())).timeout(Duration::from_millis(5));
        let last = fails("last").catch().then(node(|outcome: Result<u32>| outcome.unwrap_or(7)));
        let zero = || node(|_: Result<u32>| 0);
        Router::new().route(ORDER, pipeline("p", (fails("a").or(step("b")), hangs.catch(), zero(), last)))
    };
    drain(&outbox, &router()).await;
    export(&outbox, id, &file).await.unwrap();
    assert_eq!(Trial::routed(ORDER, router).replay(&file).unwrap().unwrap().value, 7);
}

#[tokio::test]
async fn an_outbox_that_has_jobs_is_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (outbox, id) = start(&folder).await;
    let trial = Trial::routed(ORDER, || order(true)).outbox(outbox.clone());
    assert_has(trial.sweep(1).await.unwrap_err(), &["needs one that has none"]);
    assert_eq!(outbox.job(id).await.unwrap().status, Status::Queued);
}
