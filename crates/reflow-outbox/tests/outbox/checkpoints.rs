//! Durable steps.

use std::collections::HashSet;

use reflow_core::prelude::*;
use reflow_core::{Retry, Usage, dag, fork_join, map, repeat};
use reflow_outbox::{Resend, Status, durable, idempotency_key, job_id};

use crate::support::*;

fn at_once(attempts: u32) -> Retry {
    Retry::attempts(attempts).backoff(Default::default(), Default::default())
}

/// Refuses texts that hold `bad`.
fn refusing(node: impl Node<String, String>, bad: &'static str) -> impl Node<String, String> {
    node.with_settle(move |text, _| {
        Ok(Some(text?).filter(|text| !text.contains(bad)).map_or(Settled::Retry, Settled::Done))
    })
}

fn every_shape(calls: &Calls) -> impl Node<String, String> + use<> {
    let diamond = dag("diamond", |steps, input| {
        let (left, right) = (steps.add(calls.step("l"), input), steps.add(calls.step("r"), input));
        steps.add(node(|(left, right): (String, String)| format!("({left}|{right})")), (left, right))
    });
    let twice = compose("twice", calls.step("t"), async |step, text: String, cx| {
        let once = cx.run(step, text).await?;
        cx.run(step, once).await
    });
    let each = node(|text: String| vec![text, "-".into()])
        .then(map(calls.step("m"), 1))
        .then(node(|all: Vec<String>| all.concat()));
    pipeline(
        "all/of#them[0]",
        (
            diamond,
            fork_join((calls.step("f"), calls.step("f")), |(a, b): (String, String)| {
                format!("{a}{}", &b[b.len() - 2..])
            }),
            repeat(calls.step("i"), 3, |_, _: &String| false)
                .then(node(|done: reflow_core::Repeated<String>| done.value)),
            durable("outer", calls.step("s").then(calls.step("s"))),
            twice,
            each,
        ),
    )
}

#[tokio::test]
async fn a_durable_graph_runs_with_no_store() {
    let output = run(&every_shape(&Calls::default()), String::new()).await.unwrap();
    assert_eq!(output.value, "(l1|r1)f1f2i1i2i3s1s2t1t2m1-m2");
}

async fn later_attempts_reuse_steps_in_every_shape_of_graph(db: Db) {
    let calls = Calls::default();
    let _worker = db.serve(every_shape(&calls).then(flaky(2))).await;
    let id = db.send("").await;
    assert_eq!(db.text(id).await, "(l1|r1)f1f2i1i2i3s1s2t1t2m1-m2");
    assert_eq!((calls.all().len(), db.job(id).await.unwrap().attempts), (13, 3));
}

async fn a_reused_step_brings_its_hints_tags_and_tokens_once(db: Db) {
    let ask = compose("ask", (), async |(), text: String, cx| {
        cx.hint("asked", "once");
        cx.set_tag("model", "small");
        cx.usage(Usage { input_tokens: 5, output_tokens: 2 });
        Ok(text)
    });
    // Two tries in each attempt at the job: the fourth succeeds.
    let _worker = db.serve(with_retry(durable("answer", ask).then(flaky(3)), at_once(2))).await;
    let id = db.enqueue(TEXT.job(Envelope::new(String::new()).with_hint("given", ""))).await.unwrap();
    let output = db.wait(id).await.unwrap().output(TEXT).unwrap();
    assert_eq!(output.hints().map(|hint| hint.code()).collect::<Vec<_>>(), ["given", "asked"]);
    assert_eq!((output.tag("model"), output.trace().usage().total()), (Some("small"), 7));
    assert!(output.trace().find("chain/answer").unwrap().attribute("checkpoint.reused").is_some());
}

async fn a_step_saved_on_a_retrys_second_try_is_found_on_its_first(db: Db) {
    let calls = Calls::default();
    let send = with_retry(durable("send", calls.node("a").then(flaky(1))), at_once(2));
    let _worker = db.serve(send.then(flaky(1))).await;
    assert_eq!((db.text(db.send("").await).await, calls.all().len()), ("a2".into(), 2));
}

async fn forked_steps_meet_their_own_checkpoints_after_a_crash(db: Db) {
    let calls = Calls::default();
    let graph = |gates: &[Gate; 3]| {
        let branch = |place: usize| gates[place].node().then(durable("same", calls.node(["a", "b", "c"][place])));
        router(fork_join((branch(0), branch(1), branch(2)), |(a, b, c): (String, String, String)| [a, b, c].join(" ")))
    };
    let id = db.enqueue(TEXT.job(String::new()).lease(SECOND)).await.unwrap();
    let saved = async |count| eventually(async || db.checkpoints(id).await.unwrap().len() == count).await;

    let gates = [Gate::new(), Gate::new(), Gate::new()];
    db.crash(id, &graph(&gates), async {
        gates[2].open();
        saved(1).await;
        gates[0].open();
        saved(2).await;
    })
    .await;
    let so_far = db.checkpoints(id).await.unwrap();
    let so_far: Vec<_> = so_far.iter().map(|saved| saved.output::<String>().unwrap().value).collect();
    assert_eq!(so_far, ["c1", "a1"]);

    let gates = [Gate::new(), Gate::new(), Gate::new()];
    let _worker = db.worker(graph(&gates)).start().await.unwrap();
    gates[1].open();
    saved(3).await;
    gates.iter().for_each(Gate::open);
    assert_eq!((db.text(id).await, calls.all().concat()), ("a1 b1 c1".into(), "cab".into()));
}

async fn a_refused_output_is_not_reused_and_an_accepted_one_is(db: Db) {
    let calls = Calls::default();
    let in_a_retry = with_retry(refusing(calls.step("b").then(echo()), "b1"), 3);
    let by_the_job = refusing(calls.step("c"), "c1");
    let with_an_error = calls.step("d").with_settle(|text, _| match text? {
        text if text.contains("d1") => Err("not good enough".into()),
        text => Ok(Settled::Done(text)),
    });
    let _worker = db.serve(pipeline("p", (calls.step("a"), in_a_retry, by_the_job, with_an_error, flaky(1)))).await;
    assert_eq!(db.text(db.send("").await).await, "a1b2c2d2");
    assert_eq!(calls.all().concat(), "abbccdd");
}

async fn a_settle_that_sees_only_an_error_voids_nothing(db: Db) {
    let calls = Calls::default();
    let reworded =
        calls.step("a").then(flaky(1)).with_settle(|text, _| text.map(Settled::Done).map_err(|_| "reworded".into()));
    let retried = calls.step("b").then(flaky(1)).with_settle(|text, _| Ok(text.map_or(Settled::Retry, Settled::Done)));
    let _worker = db.serve(pipeline("p", (reworded, with_retry(retried, 2)))).await;
    assert_eq!(db.text(db.send("").await).await, "a1b1");
}

async fn a_checkpoint_that_no_longer_fits_is_a_clear_error(db: Db) {
    let calls = Calls::default();
    let both = |first, second| fork_join((first, second), |(a, b): (String, String)| a + &b).boxed();
    let line = |steps: Vec<_>| router(pipeline("p", steps));
    let (a, b) = (|| calls.step("a").boxed(), || calls.step("b").boxed());
    let retyped = durable("a", node(|text: String| text.len()));
    let retyped = router(pipeline("p", (retyped, node(|n: usize| n.to_string()))));
    let cases = [
        ("renamed", a(), line(vec![b()])),
        ("displaced by a namesake", a(), line(vec![a(), a()])),
        ("replaced in a fork", both(a(), a()), line(vec![both(b(), a())])),
        ("retyped", a(), retyped),
    ];
    for (case, before, after) in cases {
        let id = db.send("").await;
        db.attempt(id, &line(vec![before, flaky(1).boxed()])).await;
        let ran = calls.all().len();
        let job = db.attempt(id, &after).await;
        assert_eq!((job.status, calls.all().len()), (Status::Dead, ran), "{case}");
        let cause = job.cause().unwrap();
        assert!(
            cause.contains("the checkpoint of `p/") && cause.contains("no longer fits the graph"),
            "{case}: {cause}"
        );

        db.resend_with(id, Resend::default().from_scratch()).await.unwrap();
        assert_eq!(db.attempt(id, &after).await.status, Status::Completed, "{case}");
    }
}

async fn other_steps_can_be_added_and_removed_around_a_checkpoint(db: Db) {
    let (calls, id) = (Calls::default(), db.send("").await);
    db.attempt(id, &router(calls.step("a").then(flaky(1)))).await;
    db.attempt(id, &router(echo().then(calls.step("a")).then(calls.step("b")))).await;
    assert_eq!(db.text(id).await, "a1b1");
}

fn call(keys: &Calls) -> impl Node<String, String> + use<> {
    compose("call", keys.clone(), async |keys, text: String, cx| {
        keys.record(idempotency_key(cx).ok_or("no key")?);
        Ok(format!("{text}{}", job_id(cx).ok_or("no job")?))
    })
}

async fn idempotency_keys_are_stable_and_distinct(db: Db) {
    let keys = Calls::default();
    let _worker = db.serve(call(&keys).then(call(&keys)).then(flaky(1))).await;
    for _ in 0..2 {
        let id = db.send("").await;
        assert_eq!(db.text(id).await, format!("{id}{id}"));
    }
    let seen = keys.all();
    assert_eq!(seen[..2], seen[2..4]);
    assert_eq!((seen.len(), seen.iter().collect::<HashSet<_>>().len()), (6, 4));
    assert!(run(&call(&keys), String::new()).await.unwrap_err().to_string().ends_with("no key"));
}

async fn long_and_odd_names_are_stored(db: Db) {
    let mut random = fastrand::Rng::with_seed(7);
    let name: String = std::iter::repeat_with(|| random.alphanumeric()).take(9000).chain("\0'\\".chars()).collect();
    let _worker = db.serve(durable(name, Calls::default().node("a")).then(flaky(1))).await;
    assert_eq!(db.text(db.send("").await).await, "a1");
}

on_both!(
    later_attempts_reuse_steps_in_every_shape_of_graph,
    a_reused_step_brings_its_hints_tags_and_tokens_once,
    a_step_saved_on_a_retrys_second_try_is_found_on_its_first,
    forked_steps_meet_their_own_checkpoints_after_a_crash,
    a_refused_output_is_not_reused_and_an_accepted_one_is,
    a_settle_that_sees_only_an_error_voids_nothing,
    a_checkpoint_that_no_longer_fits_is_a_clear_error,
    other_steps_can_be_added_and_removed_around_a_checkpoint,
    idempotency_keys_are_stable_and_distinct,
    long_and_odd_names_are_stored,
);
