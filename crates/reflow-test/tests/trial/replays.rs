use std::collections::HashSet;
use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use reflow_core::prelude::*;
use reflow_outbox::{Kind, Router, durable, sleep};
use reflow_test::Trial;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[tokio::test]
async fn a_run_with_a_sleep_and_an_approval_replays_with_no_step_running() {
    let (_folder, file) = file();
    let live = Trial::new(|| pipeline("p", (step("a"), sleep(HOUR), approved(), step("b"))));
    assert_eq!(live.answer(&APPROVAL, |n: u32| n == 2).record(&file, 1).await.unwrap().unwrap().value, 3);

    let today = Trial::new(|| pipeline("p", (absent("a").timeout(HOUR), sleep(HOUR), approved(), absent("b"))));
    assert_eq!(today.replay(&file).unwrap().unwrap().value, 3);
}

#[tokio::test]
async fn a_change_is_named_with_its_path() {
    let (_folder, file) = file();
    Trial::new(|| pipeline("p", (step("a"), step("b")))).record(&file, 1).await.unwrap().unwrap();
    let complaint =
        |steps: fn() -> Vec<BoxNode<u32, u32>>| Trial::new(move || pipeline("p", steps())).replay(&file).unwrap_err();
    fn double() -> BoxNode<u32, u32> {
        node(|n: u32| n * 2).boxed()
    }

    let other_input = complaint(|| vec![absent("a").boxed(), double(), absent("b").boxed()]);
    assert_has(other_input, &["`p/b` now asks something else: it was 2, and is 4"]);
    let added = complaint(|| vec![absent("a").boxed(), absent("b").boxed(), absent("c").boxed()]);
    assert_has(added, &["`p/c` asks something that is not in the recording: 3"]);
    assert_has(complaint(|| vec![absent("a").boxed()]), &["`p/b` is no longer asked", "it was 3, and is 2"]);
    let other_result = complaint(|| vec![absent("a").boxed(), absent("b").boxed(), double()]);
    assert_has(other_result, &["the result has changed: it was 3, and is 6"]);
    let stuck = complaint(|| vec![async_node(|_: u32| pending::<Result<u32>>()).boxed()]);
    assert_has(stuck, &["waits for something that is not in the recording"]);
    let retyped = Trial::new(|| pipeline("p", (durable("a", node(|n: u32| n.to_string())), node(|_: String| 3))));
    assert_has(retyped.replay(&file).unwrap_err(), &["what `p/a` gave no longer decodes"]);
}

#[tokio::test]
async fn no_change_of_the_end_is_passed_over() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Receipt {
        cents: u32,
    }
    let (_folder, file) = file();
    let full = Trial::new(|| node(|cents: u32| serde_json::json!({ "cents": cents, "tax": 1 })));
    full.record(&file, 5).await.unwrap().unwrap();
    assert_has(Trial::new(|| node(|cents| Receipt { cents })).replay(&file).unwrap_err(), &["`tax` was 1"]);

    let large = |less: u128| Trial::new(move || node(move |_: u32| u128::MAX - less));
    large(0).record(&file, 5).await.unwrap().unwrap();
    assert_has(large(1).replay(&file).unwrap_err(), &["the result has changed"]);

    let failing = |error: Error| Trial::new(move || fails_with(error.clone())).job(|job| job.attempts(1));
    failing(Error::permanent("no")).record(&file, 5).await.unwrap().unwrap_err();
    assert_has(failing("no".into()).replay(&file).unwrap_err(), &["(permanent); now it ends with"]);
}

fn fails_with(error: Error) -> impl Node<u32, u32> {
    try_node(move |_: u32| Err(error.clone()))
}

#[derive(Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("only {0} left")]
struct OutOfStock(u32);

#[tokio::test]
async fn a_failure_replays_with_its_wait_its_type_and_its_attempts() {
    let (_folder, file) = file();
    let graph = |is_live: bool| {
        let reserve = context_node(move |_: u32, cx| -> Result<u32> {
            assert!(is_live);
            let wait = if cx.attempt() == 1 { Duration::from_millis(1) } else { HOUR };
            let error = Error::from(OutOfStock(4));
            Err(if cx.attempt() == 1 { error.retry_after(wait) } else { error.retry_later(wait) })
        });
        durable("reserve", reserve.named("stock")).retry(Retry::attempts(5).backoff(Duration::ZERO, Duration::ZERO))
    };
    let live = Trial::new(move || graph(true)).job(|job| job.attempts(1)).error::<OutOfStock>();
    live.record(&file, 9).await.unwrap().unwrap_err();

    let error = Trial::new(move || graph(false)).error::<OutOfStock>().replay(&file).unwrap().unwrap_err();
    assert_eq!(
        (error.wait(), error.downcast_ref(), error.path()),
        (Some(HOUR), Some(&OutOfStock(4)), Some("reserve/stock"))
    );
    let gives_up = Trial::new(|| absent("reserve")).replay(&file).unwrap_err();
    assert_has(gives_up, &["`reserve` is no longer asked"]);
}

#[tokio::test]
async fn a_retry_keeps_the_same_hints_and_answers_as_in_the_job() {
    let (_folder, file) = file();
    let graph = || {
        let note = context_node(|n: u32, cx| Ok(n).inspect(|_| cx.hint("noted", "")));
        let flaky = context_node(|n: u32, cx| match cx.last_hint("why") {
            None => Err("not yet".into()).inspect_err(|_| cx.hint("why", "too early")),
            Some(_) => Ok(n),
        });
        let codes = context_node(|_: u32, cx| Ok(Vec::from_iter(cx.hints().map(|hint| hint.code().to_string()))));
        let at_once = Retry::attempts(2).backoff(Duration::ZERO, Duration::ZERO);
        step("a").then(durable("b", note.then(flaky))).retry(at_once).then(codes)
    };
    let recorded = Trial::new(graph).record(&file, 1).await.unwrap().unwrap();
    assert_eq!(recorded.value, ["why", "noted"]);
    assert_eq!(Trial::new(graph).replay(&file).unwrap().unwrap().value, recorded.value);
}

#[tokio::test]
async fn a_refused_answer_is_not_given_twice() {
    static ROLLS: AtomicU32 = AtomicU32::new(0);
    let (_folder, file) = file();
    let graph = || {
        let roll = durable("roll", node(|_: u32| ROLLS.fetch_add(1, Relaxed)));
        roll.with_settle(|n, _| n.map(|n| if n < 2 { Settled::Retry } else { Settled::Done(n) })).retry(3)
    };
    Trial::new(graph).record(&file, 0).await.unwrap().unwrap();
    assert_eq!((Trial::new(graph).replay(&file).unwrap().unwrap().value, ROLLS.load(Relaxed)), (2, 3));
}

#[tokio::test]
async fn timeouts_races_and_the_order_of_answers_replay() {
    let (_folder, file) = file();
    let graph = |is_live: bool| {
        let hangs = |name| durable(name, async_node(|_: u32| pending::<Result<u32>>()));
        let slow = async_node(move |n: u32| async move {
            assert!(is_live);
            tokio::time::sleep(Duration::from_millis(60 * u64::from(n))).await;
            Ok(n)
        });
        let as_they_end = compose("all", durable("slow", slow).boxed(), async |slow, _: u32, _| {
            let ended =
                futures::TryStreamExt::try_collect::<Vec<_>>(pool(slow.clone(), from_iter([2, 0, 1]), 3).unordered());
            Ok(Vec::from_iter(ended.await?.into_iter().map(|output| output.value)))
        });
        let first = hangs("hangs").timeout(Duration::from_millis(5)).or(step("instead"));
        pipeline("p", (first, race([hangs("loses").boxed(), step("wins").boxed()]), as_they_end))
    };
    let recorded = Trial::new(move || graph(true)).record(&file, 0).await.unwrap().unwrap();
    assert_eq!(Trial::new(move || graph(false)).replay(&file).unwrap().unwrap().value, recorded.value);
}

#[tokio::test]
async fn elements_and_sets_replay_in_any_order() {
    let (_folder, file) = file();
    let graph = |each: fn() -> BoxNode<u32, u32>| {
        let shuffled = node(|count: u32| Vec::from_iter(HashSet::<u32>::from_iter(0..count)));
        let set = node(HashSet::<u32>::from_iter).named("set");
        pipeline("p", (shuffled, map(each(), 4), set, durable("keep", node(|all: HashSet<u32>| all))))
    };
    Trial::new(move || graph(|| step("each").boxed())).record(&file, 30).await.unwrap().unwrap();
    assert_eq!(Trial::new(move || graph(|| absent("each").boxed())).replay(&file).unwrap().unwrap().value.len(), 30);
}

#[tokio::test]
async fn children_and_a_pause_replay_with_no_database() {
    const PARENT: Kind<Vec<u32>, (Vec<u32>, bool)> = Kind::new("parent");
    const CHILD: Kind<u32, u32> = Kind::new("child");
    let (_folder, file) = file();
    let parent = || Router::new().route(PARENT, map(CHILD.child(), 2).then(APPROVAL.wait()));
    let live = || Trial::routed(PARENT, move || parent().route(CHILD, sleep(HOUR).then(step("work"))));

    live().answer(&APPROVAL, |_: Vec<u32>| true).record(&file, vec![1, 1, 5]).await.unwrap().unwrap();
    assert_eq!(Trial::routed(PARENT, parent).replay(&file).unwrap().unwrap().value, (vec![2, 2, 6], true));

    live().record(&file, vec![1]).await.unwrap().unwrap_err();
    assert_eq!(Trial::routed(PARENT, parent).replay(&file).unwrap().unwrap_err().kind(), ErrorKind::Paused);
}
