use std::time::{Duration, SystemTime};

use reflow_core::prelude::*;
use reflow_outbox::{Signal, Status, sleep, sleep_until};

use crate::support::*;

async fn a_sleep_holds_no_worker_uses_no_attempt_and_keeps_its_time(db: Db) {
    let (calls, id) = (Calls::default(), db.send("").await);
    let job = db.attempt(id, &router(calls.step("a").then(sleep(HOUR)))).await;
    assert_eq!((job.status, job.attempts, job.waiting_for.len()), (Status::Paused, 0, 0));
    assert!(db.waits(id).await.unwrap().is_empty());

    db.resend(id).await.unwrap();
    let shorter = router(calls.step("a").then(sleep(Duration::ZERO)));
    assert_eq!(db.attempt(id, &shorter).await.status, Status::Paused);
    assert_eq!(calls.all(), ["a"]);
}

async fn a_worker_goes_on_after_each_sleep_and_not_before(db: Db) {
    let time = SystemTime::now() + SECOND / 4;
    let on_time = node(move |text| format!("{text} {}", SystemTime::now() >= time));
    let steps =
        (sleep_until(|_| SystemTime::UNIX_EPOCH), sleep_until(move |_| time), on_time, sleep(SECOND / 100), flaky(1));
    let _worker = db.serve(pipeline("naps", steps)).await;
    assert_eq!(db.text(db.send("woke").await).await, "woke true");
}

async fn each_element_has_its_own_sleep(db: Db) {
    let (calls, id) = (Calls::default(), db.send("").await);
    let graph = |names: [&'static str; 2]| {
        let nap = sleep_until(|name: &String| SystemTime::now() + if name == "late" { HOUR } else { Duration::ZERO });
        let calls = calls.clone();
        let each = map(nap.then(node(move |name: String| calls.record(name))), 2);
        router(node(move |_| names.map(String::from).to_vec()).then(each).then(node(|_| String::new())))
    };
    db.attempt(id, &graph(["early", "late"])).await;
    db.resend(id).await.unwrap();
    assert_eq!(db.attempt(id, &graph(["late", "early"])).await.status, Status::Paused);
    assert_eq!(calls.all(), ["early", "early"]);
}

async fn a_signal_beats_a_sleep(db: Db) {
    const STOP: Signal<String> = Signal::new("stop");
    let graph = router(race([sleep(HOUR).boxed(), STOP.wait().then(node(|(_, why)| why)).boxed()]));
    let id = db.send("").await;
    assert_eq!(db.attempt(id, &graph).await.waiting_for, ["stop"]);
    db.signal(id, &STOP, "paid".to_string()).await.unwrap();
    assert_eq!(db.attempt(id, &graph).await.output(TEXT).unwrap().value, "paid");
}

#[tokio::test(start_paused = true)]
async fn outside_a_job_the_task_sleeps() {
    let start = tokio::time::Instant::now();
    assert_eq!((run(&sleep(HOUR), 7).await.unwrap().value, start.elapsed()), (7, HOUR));
}

on_both!(
    a_sleep_holds_no_worker_uses_no_attempt_and_keeps_its_time,
    a_worker_goes_on_after_each_sleep_and_not_before,
    each_element_has_its_own_sleep,
    a_signal_beats_a_sleep,
);
