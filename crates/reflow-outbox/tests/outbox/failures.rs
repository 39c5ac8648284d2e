//! Retries and dead letters.

use std::time::Duration;

use reflow_core::prelude::*;
use reflow_outbox::{Filter, Kind, Resend, Router, Status};

use crate::support::*;

async fn a_job_out_of_attempts_is_a_dead_letter_that_can_be_sent_again(db: Db) {
    let calls = Calls::default();
    let _worker = db.serve(calls.step("a").then(flaky(5))).await;
    let id = db.enqueue(TEXT.job("in ".to_string()).attempts(3)).await.unwrap();

    let dead = db.wait(id).await.unwrap();
    assert_eq!((dead.status, dead.attempts), (Status::Dead, 3));
    assert_eq!(dead.input(TEXT).unwrap().value, "in ");
    assert_eq!(dead.cause(), Some("`chain/flaky` stopped in act: out of order"));
    assert_eq!(dead.envelope().unwrap().trace().find("chain/flaky").unwrap().status(), reflow_core::Status::Failed);
    assert!(
        dead.output(TEXT)
            .unwrap_err()
            .to_string()
            .ends_with("is dead and has no output: `chain/flaky` stopped in act: out of order")
    );
    assert_eq!(db.list(Filter::newest(9).status(Status::Dead)).await.unwrap()[0].id, id);

    db.resend(id).await.unwrap();
    assert_eq!(db.text(id).await, "in a1");
    let job = db.job(id).await.unwrap();
    assert_eq!((job.attempts, job.cause()), (3, None));
}

async fn permanent_errors_and_panics_are_not_retried(db: Db) {
    let _worker = db
        .serve(try_node(|text: String| match &*text {
            "panic" => panic!("a bug"),
            _ => Err(Error::permanent("no such\0account")),
        }))
        .await;
    for (input, cause) in [("panic", "panicked: a bug"), ("error", "no such\0account")] {
        let job = db.wait(db.send(input).await).await.unwrap();
        assert_eq!((job.status, job.attempts), (Status::Dead, 1));
        assert!(job.cause().unwrap().ends_with(cause), "{job:?}");
    }
}

async fn failures_back_off_and_honour_a_carried_wait(db: Db) {
    let fail = try_node(|hours: String| Err::<String, _>(Error::from("busy").retry_after(HOUR * hours.parse()?)));
    let graph = Router::new().route(TEXT, fail).backoff(4 * HOUR, 100 * HOUR);
    for (carried, waits) in [("0", [2..=4, 4..=8]), ("50", [50..=50, 50..=50])] {
        let id = db.send(carried).await;
        for hours in waits {
            let job = db.attempt(id, &graph).await;
            let wait = job.due_at.unwrap().duration_since(job.started_at.unwrap()).unwrap() + SECOND;
            assert!(job.status == Status::Queued && hours.contains(&(wait.as_secs() / 3600)), "{wait:?}");
        }
    }
}

async fn a_worker_returns_to_a_job_after_its_backoff(db: Db) {
    let _worker = db.worker(router(flaky(1)).backoff(SECOND, SECOND)).start().await.unwrap();
    let job = db.wait(db.send("").await).await.unwrap();
    assert_eq!((job.status, job.attempts), (Status::Completed, 2));
    assert!(job.started_at.unwrap() >= job.created_at + Duration::from_millis(499));
}

async fn an_attempt_past_its_timeout_fails(db: Db) {
    let id = db.enqueue(TEXT.job(String::new()).timeout(SECOND / 10).attempts(2)).await.unwrap();
    let _worker = db.serve(Gate::new().node()).await;
    let job = db.wait(id).await.unwrap();
    assert_eq!((job.status, job.attempts), (Status::Dead, 2));
    assert!(job.cause().unwrap().contains("deadline passed"));
}

async fn an_unknown_kind_is_kept_and_named(db: Db) {
    let new = Kind::<u32, u32>::new("brand-new");
    let _worker = db.worker(router(echo())).leave_for(Duration::ZERO).start().await.unwrap();
    let id = db.enqueue(new.job(21).attempts(2)).await.unwrap();
    let job = db.wait(id).await.unwrap();
    assert_eq!(
        (job.status, job.attempts, job.cause()),
        (Status::Dead, 1, Some(r#"no route for jobs of kind "brand-new""#))
    );

    db.resend_with(id, Resend::default().queue("mine")).await.unwrap();
    let job = db.attempt(id, &Router::new().route(new, node(|n: u32| n * 2))).await;
    assert_eq!((job.output(new).unwrap().value, &*job.queue), (42, "mine"));
}

async fn an_input_that_no_longer_decodes_is_kept_and_can_be_replaced(db: Db) {
    let old = Kind::<u32, String>::new(TEXT.name());
    let _worker = db.worker(router(echo())).leave_for(Duration::ZERO).start().await.unwrap();
    let id = db.enqueue(old.job(7)).await.unwrap();
    let job = db.wait(id).await.unwrap();
    assert_eq!((job.status, job.input(old).unwrap().value), (Status::Dead, 7));
    assert!(
        job.cause().unwrap().starts_with(r#"the input of this "text" job does not decode: invalid type: integer `7`"#)
    );

    let wrong = Resend::default().input(Kind::<u32, ()>::new("other"), 1);
    assert!(db.resend_with(id, wrong).await.unwrap_err().to_string().contains(r#"not "other""#));
    db.resend_with(id, Resend::default().input(TEXT, Envelope::new("7".to_string()).with_tag("mended", "yes")))
        .await
        .unwrap();
    let output = db.wait(id).await.unwrap().output(TEXT).unwrap();
    assert_eq!((&*output.value, output.tag("mended")), ("7", Some("yes")));
}

async fn an_output_that_would_not_come_back_is_an_error(db: Db) {
    let nest = Kind::<u32, serde_json::Value>::new("nest");
    let deep = || node(|depth: u32| (0..depth).fold(serde_json::json!(0), |inner, _| serde_json::json!([inner])));
    for graph in [deep().boxed(), reflow_outbox::durable("nest", deep()).boxed()] {
        let job = db.attempt(db.enqueue(nest.job(200)).await.unwrap(), &Router::new().route(nest, graph)).await;
        assert!(job.status == Status::Dead && job.cause().unwrap().contains("output cannot be stored"), "{job:?}");
    }
}

on_both!(
    a_job_out_of_attempts_is_a_dead_letter_that_can_be_sent_again,
    permanent_errors_and_panics_are_not_retried,
    failures_back_off_and_honour_a_carried_wait,
    a_worker_returns_to_a_job_after_its_backoff,
    an_attempt_past_its_timeout_fails,
    an_unknown_kind_is_kept_and_named,
    an_input_that_no_longer_decodes_is_kept_and_can_be_replaced,
    an_output_that_would_not_come_back_is_an_error,
);
