//! A signal belongs to the wait, and the input, that asked for it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use reflow_core::Repeated;
use reflow_core::prelude::*;
use reflow_outbox::{JobId, Signal, Status, WaitId, durable};

use crate::support::*;

const OK: Signal<String> = Signal::new("ok");

/// Appends the answer to the text.
fn ask(signal: &'static str) -> impl Node<String, String> {
    Signal::new(signal).wait().then(node(|(text, answer): (String, String)| text + &answer))
}

/// Asks about each word of the next of these lists.
fn ask_each(lists: &'static [&'static str]) -> impl Node<String, String> {
    let attempts = AtomicUsize::new(0);
    let list = node(move |_: String| Vec::from_iter(lists[attempts.fetch_add(1, SeqCst)].split(' ').map(String::from)));
    list.then(map(ask("ok"), 8)).then(node(|all: Vec<String>| all.join(" ")))
}

async fn questions(db: &Db, id: JobId) -> Vec<String> {
    db.waits(id).await.unwrap().iter().map(|wait| wait.about().unwrap()).collect()
}

async fn an_approval_of_five_never_pays_five_thousand(db: Db) {
    let (bank, attempts) = (Bank::default(), AtomicUsize::new(0));
    let model = node(move |_: String| ["5", "5000"][attempts.fetch_add(1, SeqCst)].to_string());
    let (graph, id) = (router(model.then(ask("ok")).then(bank.pay("pay"))), db.send("").await);
    db.attempt(id, &graph).await;
    assert_eq!(questions(&db, id).await, ["5"]);
    db.signal(id, &OK, "!".to_string()).await.unwrap();
    let job = db.attempt(id, &graph).await;
    assert!(job.status == Status::Dead && job.cause().unwrap().contains("`chain/ok` has another input"), "{job:?}");
    assert_eq!(bank.calls(), 0);
}

async fn an_element_that_has_changed_is_asked_about_anew(db: Db) {
    let (graph, id) = (router(ask_each(&["5", "5000", "5000"])), db.send("").await);
    db.attempt(id, &graph).await;
    db.signal(id, &OK, " yes".to_string()).await.unwrap();
    assert_eq!((db.attempt(id, &graph).await.status, questions(&db, id).await), (Status::Paused, vec!["5000".into()]));
    db.signal(id, &OK, " no".to_string()).await.unwrap();
    assert_eq!(db.attempt(id, &graph).await.output(TEXT).unwrap().value, "5000 no");
}

async fn an_answer_goes_to_the_wait_that_it_names_and_a_signal_to_the_oldest(db: Db) {
    let (graph, id) = (router(ask_each(&["a b c", "c b a", "b a c"])), db.send("").await);
    db.attempt(id, &graph).await;
    let waits = db.waits(id).await.unwrap();
    assert_eq!((questions(&db, id).await.concat(), &*waits[1].signal), ("abc".into(), "ok"));

    let b: WaitId = waits[1].id.to_string().parse().unwrap();
    assert!(db.answer(b, &Signal::new("other"), ()).await.unwrap_err().to_string().contains("is not open"));
    db.answer(b, &OK, "2".to_string()).await.unwrap();
    assert!(db.answer(b, &OK, "twice".to_string()).await.unwrap_err().to_string().contains("is not open"));
    db.signal(id, &OK, "1".to_string()).await.unwrap();
    assert_eq!((db.attempt(id, &graph).await.status, questions(&db, id).await), (Status::Paused, vec!["c".into()]));

    with_pool!(db, pool => {
        let mut tx = pool.begin().await.unwrap();
        db.answer_in(&mut tx, waits[2].id, &OK, "3".to_string()).await.unwrap();
        tx.commit().await.unwrap();
    });
    assert_eq!(db.attempt(id, &graph).await.output(TEXT).unwrap().value, "b2 a1 c3");
    assert!("nonsense".parse::<WaitId>().unwrap_err().to_string().contains("not the id of a wait"));
}

async fn the_id_of_a_refused_question_does_not_answer_the_next(db: Db) {
    let draft = durable("draft", Calls::default().node("v"));
    let judged = draft.then(ask("ok")).with_settle(|text, _| {
        Ok(Some(text?).filter(|text| text.ends_with('!')).map_or(Settled::Retry, Settled::Done))
    });
    let (graph, id) = (router(judged.retry(2)), db.send("").await);
    db.attempt(id, &graph).await;
    let first = db.waits(id).await.unwrap()[0].id;
    db.answer(first, &OK, "?".to_string()).await.unwrap();
    db.attempt(id, &graph).await;
    assert_eq!(questions(&db, id).await, ["v2"]);
    assert!(db.answer(first, &OK, "!".to_string()).await.is_err());
    db.signal(id, &OK, "!".to_string()).await.unwrap();
    assert_eq!(db.attempt(id, &graph).await.output(TEXT).unwrap().value, "v2!");
}

async fn a_wait_shows_its_key(db: Db) {
    let keyed = OK.wait().key(|text: &String| text.len()).then(node(|(text, _): (String, String)| text));
    let id = db.send("four").await;
    db.attempt(id, &router(keyed)).await;
    assert_eq!(db.waits(id).await.unwrap()[0].about::<u32>().unwrap(), 4);
}

async fn the_loser_of_a_race_leaves_its_signal_for_the_next_round(db: Db) {
    for is_paused_first in [false, true] {
        let rounds = repeat(race([ask("a"), ask("b")]), 2, |_, _: &String| false)
            .then(node(|done: Repeated<String>| done.value));
        let (graph, id) = (router(rounds.then(flaky(1))), db.send("").await);
        if is_paused_first {
            assert_eq!(db.attempt(id, &graph).await.waiting_for, ["a", "b"]);
        }
        for name in ["a", "b"] {
            db.signal(id, &Signal::new(name), name.to_string()).await.unwrap();
        }
        db.attempt(id, &graph).await;
        // Too late for either round, also on a replay.
        db.signal(id, &Signal::new("a"), "late".to_string()).await.unwrap();
        let heard = db.attempt(id, &graph).await.output(TEXT).unwrap().value;
        assert!(heard == "ab" || heard == "ba", "{heard}");
    }
}

async fn a_signal_that_led_to_a_durable_step_stays_consumed_when_its_branch_loses(db: Db) {
    let (paying, id) = (Gate::new(), db.send("").await);
    let watch = compose("watch", paying.clone(), async |paying, text: String, _| {
        paying.reached().await;
        Ok(text)
    });
    let graph = race([ask("ok").then(durable("pay", paying.node())).boxed(), watch.boxed()]).then(ask("ok"));
    db.signal(id, &OK, "once".to_string()).await.unwrap();
    assert_eq!(db.attempt(id, &router(graph)).await.status, Status::Paused);
}

async fn a_pause_in_a_pool_cancels_no_sibling(db: Db) {
    let (calls, slow) = (Calls::default(), Gate::new());
    let each = compose(
        "each",
        (ask("ok"), durable("slow", calls.node("a").then(slow.node()))),
        async |(ask, slow), text: String, cx| {
            if text.is_empty() { cx.run(ask, text).await } else { cx.run(slow, text).await }
        },
    );
    let pooled = compose("pooled", each.boxed(), async |each, _: String, _| {
        let results = collect(pool(each.clone(), from_iter(["", "x"].map(String::from)), 2)).await?;
        Ok(results.into_iter().map(|result| result.value).collect::<String>())
    });
    let (_worker, id) = (db.serve(pooled).await, db.send("").await);
    slow.reached().await;
    eventually(async || db.waits(id).await.unwrap().len() == 1).await;
    slow.open();
    db.until(id, Status::Paused).await;
    db.signal(id, &OK, "yes ".to_string()).await.unwrap();
    assert_eq!((db.text(id).await, calls.all().len()), ("yes xa1".into(), 1));
}

async fn many_queued_signals_are_taken_in_order(db: Db) {
    let id = db.send("").await;
    with_pool!(db, pool => {
        let mut tx = pool.begin().await.unwrap();
        for n in 0..300 {
            db.signal_in(&mut tx, id, &Signal::new("n"), n).await.unwrap();
        }
        tx.commit().await.unwrap();
    });
    let next = Signal::<u32>::new("n").wait().then(node(|(taken, n): (u32, u32)| taken + u32::from(n == taken)));
    let graph = node(|_: String| 0)
        .then(repeat(next, 300, |_, _: &u32| false))
        .then(node(|done: Repeated<u32>| done.value.to_string()));
    assert_eq!(db.attempt(id, &router(graph)).await.output(TEXT).unwrap().value, "300");
}

/// A wait that a retry had let go of kept its question, its id and its answer when it was given another input.
async fn an_answer_between_retries_is_not_taken_for_another_input(db: Db) {
    const YES: Signal<bool> = Signal::new("yes");
    for answers_in_between in [true, false] {
        let (calls, gate, id) = (Calls::default(), Gate::new(), db.send("").await);
        let (outbox, hold) = (db.clone(), gate.node());
        let amount = compose("amount", (calls, hold), async |(calls, hold), text: String, cx| match calls.record("") {
            1 => Ok(5),
            _ => cx.run(hold, text).await.map(|_| 5000),
        });
        let fails_once_asked = compose("check", (outbox, id), async |(outbox, id), cents: u32, _| {
            while cents == 5 && outbox.waits(*id).await?.is_empty() {
                tokio::time::sleep(SECOND / 100).await;
            }
            if cents == 5 { Err("try again".into()) } else { Ok(()) }
        });
        let ask = fork_join((YES.wait(), fails_once_asked), |((cents, _), ()): ((u32, bool), ())| cents.to_string());
        let graph = router(amount.then(ask).retry(Retry::attempts(2).backoff(SECOND / 1000, SECOND / 1000)));
        let between = async {
            gate.reached().await;
            let five = db.waits(id).await.unwrap().remove(0);
            if answers_in_between {
                db.answer(five.id, &YES, true).await.unwrap();
            }
            gate.open();
            five
        };
        let (job, five) = tokio::join!(db.attempt(id, &graph), between);
        assert_eq!(job.status, Status::Paused);
        assert_eq!(db.waits(id).await.unwrap()[0].about::<u32>().unwrap(), 5000);
        assert!(db.answer(five.id, &YES, true).await.is_err());
    }
}

on_both!(
    an_answer_between_retries_is_not_taken_for_another_input,
    an_approval_of_five_never_pays_five_thousand,
    an_element_that_has_changed_is_asked_about_anew,
    an_answer_goes_to_the_wait_that_it_names_and_a_signal_to_the_oldest,
    the_id_of_a_refused_question_does_not_answer_the_next,
    a_wait_shows_its_key,
    the_loser_of_a_race_leaves_its_signal_for_the_next_round,
    a_signal_that_led_to_a_durable_step_stays_consumed_when_its_branch_loses,
    a_pause_in_a_pool_cancels_no_sibling,
    many_queued_signals_are_taken_in_order,
);
