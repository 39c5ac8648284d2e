//! A panic in any code of the user's that a stream calls.

use std::sync::Arc;

use futures::stream::{BoxStream, iter};
use futures::{Stream, StreamExt};
use reflow_core::prelude::*;
use reflow_core::{Item, Observer, Step};

use crate::support::*;

fn spare(n: u32) -> u32 {
    if n == 4 { quiet_panic() } else { n }
}

fn adapted() -> impl Stream<Item = Item<u32>> + Send {
    from_iter(0..10).map(|item| item.map(|item| item.map(spare)))
}

fn pooled(node: impl Node<u32, u32> + 'static) -> BoxStream<'static, Item<u32>> {
    pool(node, from_iter(0..10), 3).boxed()
}

async fn assert_one_lost(case: usize, items: BoxStream<'static, Item<u32>>) {
    let (results, failures) = without_hanging(gather(items)).await;
    assert_eq!(
        (results.len(), Vec::from_iter(failures.iter().map(Failure::kind))),
        (9, vec![ErrorKind::Panicked]),
        "{case}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_any_closure_that_a_stream_calls_is_one_items_failure() {
    let same = || node(|n: u32| n);
    let fails_on_4 = || try_node(|n: u32| if n == 4 { Err("no".into()) } else { Ok(n) });
    let streams = [
        from_iter((0..10).map(spare)).boxed(),
        from_stream(iter(0..10).map(spare)).boxed(),
        Envelope::new((0..10).map(spare)).into_items().boxed(),
        stream(stream_node("act", |()| iter(0..10).map(|n| Ok(spare(n))), |n, _| n.map(Some)), ()).boxed(),
        stream(stream_node("settle", |()| iter(0..10).map(Ok), |n, _| n.map(spare).map(Some)), ()).boxed(),
        adapted().boxed(),
        merge([adapted()]).boxed(),
        pool(same(), adapted(), 3).boxed(),
        RunOptions::new().extension(()).attach(adapted()).boxed(),
        merge(split_by(adapted(), 2, |item| item.value as usize % 2)).boxed(),
        merge(split_by(from_iter(0..10), 2, |item| spare(item.value) as usize % 2)).boxed(),
        pooled(same().with_resolve(|n, _| {
            *n = spare(*n);
            Ok(())
        })),
        pooled(same().with_settle(|n, _| n.map(spare).map(Settled::Done))),
        pooled(same().keep_input().with_settle(|&n, _, _| Ok(Settled::Done(spare(n))))),
        pooled(same().skip_if("never", |&n, _| spare(n) > 99).pass_through()),
        pooled(fails_on_4().retry(Retry::attempts(2).permanent_if(|_| quiet_panic()))),
        pooled(fork_join((same(), same()), |(n, _)| spare(n))),
        pooled(repeat(same(), 2, |_, &n| spare(n) > 99).then(node(|_| 0))),
        pooled(async_context_node(async |n: u32, _| Ok(spare(n)))),
    ];
    for (case, items) in streams.into_iter().enumerate() {
        assert_one_lost(case, items).await;
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_panic_before_a_batch_or_in_converting_an_elements_error_is_one_items_failure() {
    struct Unconvertible;
    impl From<Unconvertible> for Box<dyn std::error::Error + Send + Sync> {
        fn from(_: Unconvertible) -> Self {
            quiet_panic()
        }
    }
    let judged = || (0..10).map(|n| if n == 4 { Err(Unconvertible) } else { Ok(n) });
    assert_one_lost(0, unbatch(batch(adapted(), 3, ms(5))).boxed()).await;
    assert_one_lost(1, try_unbatch(from_iter([Vec::from_iter(judged())])).boxed()).await;
    assert_one_lost(2, try_from_stream(iter(judged())).boxed()).await;
}

/// Panics in one of its methods, for the step `inner` of item 4.
#[derive(Clone, Copy)]
struct Touchy {
    method: &'static str,
    is_hit: bool,
}

impl Touchy {
    fn called(&self, method: &str) {
        if self.is_hit && self.method == method {
            quiet_panic();
        }
    }
}

impl Observer for Touchy {
    fn start(&self, _: &Step, cx: &Context) -> Option<Arc<dyn Observer>> {
        let own = Self { is_hit: cx.path() == "p[4]/inner", ..*self };
        own.called("start");
        Some(Arc::new(own))
    }

    fn poll(&self, poll: &mut dyn FnMut()) {
        self.called("poll");
        poll();
    }

    fn hint(&self, _: &reflow_core::Hint, _: &Context) {
        self.called("hint");
    }

    fn finish(&self, _: &Step, _: &Context) {
        self.called("finish");
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_an_observer_is_one_items_failure_and_leaves_no_step_running() {
    for method in ["start", "poll", "hint", "finish"] {
        let items = RunOptions::new().observe(Touchy { method, is_hit: false }).attach(from_iter(0..10));
        let (results, failures) = gather(pool(pipeline("p", (probe("inner").hints(),)), items, 3)).await;
        assert_eq!((results.len(), failures[0].kind()), (9, ErrorKind::Panicked), "{method}");
        assert_eq!(outline(failures[0].trace())[0], "p[4] failed", "{method}");
    }
}

#[tokio::test]
async fn a_source_that_cannot_go_on_after_its_panic_ends_and_says_so() {
    let broken = from_stream(iter(0..10).then(async |n| spare(n))).boxed();
    let stuck = from_iter((0..4).chain(std::iter::repeat_with(|| quiet_panic()))).boxed();
    for (items, panics) in [(broken, 1), (stuck, 99)] {
        let (results, failures) = gather(pool(probe("a"), items, 2)).await;
        assert_eq!((results.len(), failures.len()), (4, panics + 1));
        assert_says(&failures[panics], "cannot go on");
    }
}
