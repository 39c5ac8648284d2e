//! Every combinator, dropped after each number of polls, leaves no task, value or open step.

use std::future::poll_fn;
use std::task::Poll;

use futures::StreamExt;
use futures::stream::BoxStream;
use proptest::prelude::*;
use reflow_core::prelude::*;
use reflow_core::{BoxNode, Item, Status};

use crate::support::*;

/// Polls `work` at most `polls` times and drops it. Says whether it had finished.
async fn drop_after(polls: usize, work: impl Future) -> bool {
    let (mut work, mut left) = (Box::pin(work), polls);
    poll_fn(|task| {
        if left == 0 {
            return Poll::Ready(false);
        }
        left -= 1;
        match work.as_mut().poll(task) {
            Poll::Ready(_) => Poll::Ready(true),
            Poll::Pending if left == 0 => Poll::Ready(false),
            Poll::Pending => Poll::Pending,
        }
    })
    .await
}

/// Leaves a hint and waits twice; depending on `seed` and its path, its first attempt fails.
fn leaf(seed: u64) -> BoxNode<Token, Token> {
    compose("leaf", seed, async |seed, token: Token, cx| {
        let mut random = fastrand::Rng::with_seed(cx.path().bytes().map(u64::from).sum::<u64>() ^ seed);
        cx.hint("leaf", "started");
        for _ in 0..2 {
            tokio::time::sleep(ms(random.u64(1..6))).await;
        }
        if cx.attempt() == 1 && random.u8(..4) == 0 { Err("unlucky".into()) } else { Ok(token) }
    })
    .boxed()
}

fn graphs(seed: u64) -> Vec<BoxNode<Token, Token>> {
    let leaf = || leaf(seed);
    let first = || node(|mut tokens: Vec<Token>| tokens.remove(0));
    let by_hand = compose("by_hand", leaf(), async |leaf, token: Token, cx| {
        let mut fork = cx.fork(2);
        futures::future::try_join_all(fork.iter_mut().map(|branch| branch.run(leaf, token.clone()))).await?;
        drop(fork);
        Ok(cx.capture(leaf, token).await?.value)
    });
    let pooling = compose("pooling", leaf(), async |leaf, token: Token, cx| {
        collect(pool(leaf.clone(), cx.envelope(vec![token.clone(); 3]).into_items(), 2)).await?;
        Ok(token)
    });
    let diamond = dag("diamond", |steps, input| {
        let top = steps.add(leaf(), input);
        let sides = vec![steps.add(leaf(), top), steps.add(leaf(), top)];
        steps.add(first(), sides)
    });
    // Without the feature, a backoff would take real time.
    let retry = if cfg!(feature = "tokio") { Retry::attempts(3) } else { Retry::attempts(3).backoff(ms(0), ms(0)) };
    vec![
        leaf().then(leaf()).boxed(),
        pipeline("pipeline", vec![leaf(); 3]).boxed(),
        fork_join((leaf(), leaf()), |(token, _)| token).boxed(),
        fork(vec![leaf(); 3]).then(first()).boxed(),
        node(|token: Token| vec![token; 4]).then(map(leaf(), 2)).then(first()).boxed(),
        race(vec![leaf(); 3]).boxed(),
        leaf().or(leaf()).boxed(),
        with_retry(leaf().keep_input(), retry).boxed(),
        #[cfg(feature = "tokio")]
        with_retry(leaf().timeout(ms(5)), 2).boxed(),
        repeat(leaf(), 3, |_, _| false).then(node(|last: reflow_core::Repeated<Token>| last.value)).boxed(),
        leaf().skip_if("never", |_, _| false).pass_through().boxed(),
        #[cfg(feature = "full")]
        race(vec![leaf().limited(reflow_core::Limit::new().concurrency(1).rate(1, ms(3))).boxed(); 3]).boxed(),
        diamond.keep_going().boxed(),
        by_hand.boxed(),
        pooling.boxed(),
    ]
}

type Tokens = BoxStream<'static, Item<Token>>;
type Operation = fn(Tokens, BoxNode<Token, Token>) -> Tokens;

const STREAMS: &[Operation] = &[
    |items, leaf| pool(leaf, items, 2).window(3).boxed(),
    |items, leaf| pool(leaf.clone(), pool(leaf, items, 3).unordered(), 2).boxed(),
    #[cfg(feature = "tokio")]
    |items, leaf| pool(leaf, RunOptions::new().deadline_in(ms(12)).attach(items), 2).boxed(),
    #[cfg(feature = "tokio")]
    |items, leaf| unbatch(pool(map(leaf.clone(), 2), batch(pool(leaf, items, 2), 3, ms(4)), 2)).boxed(),
    |items, leaf| {
        let (early, late) = split(items, |item| item.position() < Some(3));
        merge([pool(leaf.clone(), early, 2), pool(leaf, late, 1)]).boxed()
    },
    |items, leaf| {
        let unwrap = |items: Tokens| items.map(|item| Ok(item?.value));
        stream(stream_node("unwrap", unwrap, |item, _| item.map(Some)), pool(leaf, items, 2).boxed()).boxed()
    },
];

/// Drops what `start` makes after 0, 1, 2… polls, until it gets to finish.
async fn assert_no_leak<Work: Future>(what: &str, start: impl Fn(Token) -> Work) {
    for polls in 0.. {
        let alive = Gauge::default();
        let finished = drop_after(polls, start(alive.enter())).await;
        until_idle().await;
        assert_eq!((alive.now(), live_tasks()), (0, 0), "values and tasks left by {what} after {polls} polls");
        if finished {
            return assert!(polls > 1, "{what} never waited");
        }
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn a_dropped_graph_leaks_nothing(seed: u64) {
        on_paused_clock(async {
            for graph in graphs(seed) {
                assert_no_leak(&graph.name(), |token| run(&graph, token)).await;
            }
        });
    }

    #[test]
    fn a_dropped_stream_leaks_nothing(seed: u64) {
        on_paused_clock(async {
            for (index, operation) in STREAMS.iter().enumerate() {
                let start = |token| gather(operation(from_iter(vec![token; 7]).boxed(), leaf(seed)));
                assert_no_leak(&format!("stream {index}"), start).await;
            }
        });
    }

    #[test]
    fn a_graph_dropped_inside_a_run_leaves_the_context_whole(seed: u64) {
        on_paused_clock(async {
            for graph in graphs(seed) {
                let body = compose("body", (graph, probe("next")), async |(graph, next), polls: usize, cx| {
                    let finished = drop_after(polls, cx.run(graph, Gauge::default().enter())).await;
                    cx.run(next, 0).await.map(|_| finished)
                });
                for polls in 0.. {
                    let output = run(&body, Envelope::new(polls).with_hint("first", "")).await.unwrap();
                    let trace = output.trace();
                    assert!(trace.steps().all(|step| step.status() != Status::Running), "{trace}");
                    assert_eq!(outline(trace).last().unwrap(), "body/next done", "{trace}");
                    assert_eq!(output.hints_with("first").count(), 1);
                    if output.value {
                        break;
                    }
                }
            }
        });
    }
}
