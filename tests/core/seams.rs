//! The three seams for adapters, each proved by a small one: an observer that keeps a current
//! span, a token budget in an extension, and checkpoints made of paths, capture and replay.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use reflow_core::prelude::*;
use reflow_core::{Name, Observer, Step, Trace};

use crate::support::*;

thread_local!(static CURRENT: RefCell<String> = const { RefCell::new(String::new()) });

/// Makes its step's names current during each poll, and logs them when the step ends.
#[derive(Clone, Default)]
struct Spans {
    lineage: String,
    ended: Arc<Mutex<Vec<String>>>,
}

impl Observer for Spans {
    fn start(&self, step: &Step, _: &Context) -> Option<Arc<dyn Observer>> {
        let own = Self { lineage: format!("{}>{}", self.lineage, step.name()), ended: self.ended.clone() };
        (*step.name() != "private").then(|| Arc::new(own) as _)
    }

    fn poll(&self, poll: &mut dyn FnMut()) {
        let outer = CURRENT.replace(self.lineage.clone());
        poll();
        CURRENT.set(outer);
    }

    fn finish(&self, step: &Step, _: &Context) {
        self.ended.lock().unwrap().push(format!("{} {}", self.lineage, step.status()));
    }
}

/// Runs a node on two items of a pool, on behalf of the current step.
fn pooled<O: Send + 'static>(each: impl Node<u32, O> + 'static) -> impl Node<u32, Vec<O>> {
    compose("pooled", each.boxed(), async |each, n: u32, cx| {
        let results = collect(pool(each.clone(), cx.envelope([n, n]).into_items(), 2)).await.map_err(Failure::from)?;
        Ok(results.into_iter().map(|result| cx.replay(result)).collect())
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_observer_wraps_every_poll_across_forks_and_pools() {
    let current = || {
        async_node(async |_: u32| {
            tokio::task::yield_now().await;
            Ok(CURRENT.with_borrow(String::clone))
        })
    };
    let graph = fork((current().named("direct"), pooled(current().named("item"))));
    let output = RunOptions::new().observe(Spans::default()).run(&graph, 0).await.unwrap();
    assert_eq!(output.value, (">fork>direct".into(), vec![">fork>pooled>item".into(); 2]));
    assert_eq!(paths(output.trace())[3..], ["fork/pooled[1]/item[0]", "fork/pooled[1]/item[1]"]);
    assert_eq!(CURRENT.take(), "");
}

#[tokio::test(start_paused = true)]
async fn each_observer_hears_of_cancelled_steps_and_may_decline_a_subtree() {
    let (first, second) = (Spans::default(), Spans::default());
    let graph = fork((pipeline("private", (probe("a"),)), probe("slow").waits(99), probe("bad").fails(1)));
    RunOptions::new().observe(first.clone()).observe(second.clone()).run(&graph, 0).await.unwrap_err();
    for spans in [first, second] {
        assert_eq!(*spans.ended.lock().unwrap(), [">fork>bad failed", ">fork>slow cancelled", ">fork failed"]);
    }
}

#[tokio::test]
async fn an_observer_added_for_one_node_hears_of_no_other() {
    let spans = Spans::default();
    let watched = probe("b").with_options(|_| RunOptions::new().observe(spans.clone()));
    run(&pipeline("p", (probe("a"), watched, probe("c"))), 0).await.unwrap();
    assert_eq!(*spans.ended.lock().unwrap(), [">b done"]);
}

#[tokio::test]
async fn an_observer_hears_of_the_steps_that_the_trace_leaves_out() {
    #[derive(Clone, Default)]
    struct Count(Arc<AtomicU32>);
    impl Observer for Count {
        fn start(&self, _: &Step, _: &Context) -> Option<Arc<dyn Observer>> {
            Some(Arc::new(self.clone()))
        }

        fn finish(&self, _: &Step, _: &Context) {
            self.0.fetch_add(1, SeqCst);
        }
    }
    let (count, long) = (Count::default(), repeat(node(|n: u32| n), Trace::MAX_STEPS + 9, |_, _| false));
    let output = RunOptions::new().observe(count.clone()).untimed().run(&long, 0).await.unwrap();
    assert_eq!((count.0.load(SeqCst) as usize, output.trace().omitted()), (Trace::MAX_STEPS + 10, 10));
}

struct Budget(AtomicU32);

fn spend() -> impl Node<u32, u32> {
    compose("spend", (), async |(), tokens: u32, cx| {
        let Budget(left) = cx.extension().ok_or("no budget")?;
        left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(tokens)).map_err(|_| Error::permanent("over budget"))
    })
}

#[tokio::test]
async fn an_extension_is_shared_by_forks_dags_and_pools_and_ends_with_its_run() {
    let graph = fork((spend(), dag("d", |steps, input| steps.add(spend(), input)), pooled(spend())));
    let within = |tokens| RunOptions::new().extension(Budget(AtomicU32::new(tokens))).run(&graph, 10);
    assert_says(within(39).await.unwrap_err(), "over budget");
    let output = within(40).await.unwrap();
    assert_says(run(&spend(), output.map(|_| 0)).await.unwrap_err(), "no budget");
}

#[tokio::test]
async fn an_inner_extension_hides_an_outer_one_for_its_node_alone() {
    let generous = spend().with_options(|_| RunOptions::new().extension(Budget(AtomicU32::new(99))));
    let options = RunOptions::new().extension(Budget(AtomicU32::new(5)));
    assert_eq!(options.run(&fork((generous, spend())), 1).await.unwrap().value, (99, 5));
}

#[derive(Clone, Default)]
struct Store(Arc<Mutex<BTreeMap<String, String>>>);

/// Runs its node once for each path, and after that replays what it stored.
struct Checkpoint(Probe);

impl Node<u32, u32> for Checkpoint {
    async fn act(&self, input: u32, cx: &mut Context) -> Result<u32> {
        let Store(store) = cx.extension::<Store>().ok_or("no store")?.clone();
        let stored = store.lock().unwrap().get(&cx.path()).cloned();
        if let Some(json) = stored {
            return Ok(cx.replay(serde_json::from_str(&json)?));
        }
        let captured = cx.capture(&self.0, input).await?;
        store.lock().unwrap().insert(cx.path(), serde_json::to_string(&captured)?);
        Ok(captured.value)
    }

    fn name(&self) -> Name {
        "saved".into()
    }
}

#[tokio::test]
async fn a_replayed_step_leaves_the_same_context_as_one_that_ran() {
    let (email, store) = (probe("email").hints().tags("sent", "yes"), Store::default());
    let graph = pipeline("p", (probe("draft").hints(), Checkpoint(email.clone()), probe("log").hints()));
    for _ in 0..2 {
        let output = RunOptions::new().extension(store.clone()).run(&graph, 0).await.unwrap();
        assert_eq!((output.value, output.tag("sent")), (3, Some("yes")));
        assert_eq!(codes(output.hints()), ["draft", "email", "log"]);
        assert_eq!(paths(output.trace()), ["p", "p/draft", "p/saved", "p/saved/email", "p/log"]);
    }
    assert_eq!(email.saw(), ["draft"]);
}

#[tokio::test(start_paused = true)]
async fn each_checkpoint_meets_its_own_step_whatever_the_timing() {
    let (work, store) = (probe("work"), Store::default());
    let graph = map(nap().then(Checkpoint(work.clone())), 3);
    for naps in [vec![10, 20, 30], vec![3, 2, 1]] {
        let output = RunOptions::new().extension(store.clone()).run(&graph, naps).await.unwrap();
        assert_eq!(output.value, [11, 21, 31]);
    }
    assert_eq!(work.calls(), 3);
}

#[tokio::test]
async fn a_later_attempt_meets_the_checkpoint_of_an_earlier_one() {
    let email = probe("email").hints();
    let graph = with_retry(Checkpoint(email.clone()).then(probe("review").refuses(2)), 3);
    let output = RunOptions::new().extension(Store::default()).run(&graph, 0).await.unwrap();
    assert_eq!((email.calls(), output.hints_with("email").count()), (1, 1));
}

#[tokio::test]
async fn two_pools_inside_one_step_give_their_items_different_paths() {
    let path = compose("item", (), async |(), _: u32, cx| Ok(cx.path())).boxed();
    let twice = compose("twice", path, async |path, (), cx| {
        let first = collect(pool(path.clone(), cx.envelope([1]).into_items(), 1)).await?;
        let second = collect(pool(path.clone(), cx.envelope([2]).into_items(), 1)).await?;
        Ok((values(&first), values(&second)))
    });
    let (first, second) = run(&twice, ()).await.unwrap().value;
    assert_ne!(first, second);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn an_observer_stays_current_in_blocking_work() {
    let current = reflow_core::blocking_node(|()| Ok(CURRENT.with_borrow(String::clone))).named("crunch");
    assert_eq!(RunOptions::new().observe(Spans::default()).run(&current, ()).await.unwrap().value, ">crunch");
}
