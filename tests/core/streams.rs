//! Stream nodes, sources, `collect` and `gather`.

use futures::stream::iter;
use futures::{Stream, StreamExt};
use reflow_core::Phase;
use reflow_core::prelude::*;

use crate::support::*;

/// Drops zeros, notes large numbers, and rejects 13.
struct Numbers;

impl StreamNode<&'static str, u32> for Numbers {
    async fn resolve(&self, text: &mut &'static str, cx: &mut Context) -> Result<()> {
        *text = text.strip_prefix("numbers:").ok_or("no header")?;
        cx.hint("header", "removed");
        Ok(())
    }

    fn act(&self, text: &'static str) -> impl Stream<Item = Result<u32>> + Send {
        iter(text.split_whitespace().map(|word| Ok(word.parse()?)))
    }

    async fn settle(&self, number: Result<u32>, cx: &mut Context) -> Result<Option<u32>> {
        match number? {
            0 => Ok(None),
            13 => Err("unlucky".into()),
            number => {
                if number > 99 {
                    cx.hint("large", number.to_string());
                }
                Ok(Some(number))
            }
        }
    }
}

#[tokio::test]
async fn settle_accepts_annotates_filters_or_rejects_each_item() {
    let input = Envelope::new("numbers: 100 0 13 x 5").with_tag("file", "a.txt");
    let (numbers, failures) = gather(stream(Numbers, input)).await;
    assert_eq!(values(&numbers), [100, 5]);
    assert_eq!((codes(numbers[0].hints()), codes(numbers[1].hints())), (vec!["header", "large"], vec!["header"]));
    assert_eq!((numbers[1].position(), numbers[1].tag("file")), (Some(4), Some("a.txt")));
    let places = Vec::from_iter(failures.iter().map(|failure| (failure.path(), failure.phase())));
    assert_eq!(places, [("Numbers[2]", Phase::Settle), ("Numbers[3]", Phase::Act)]);
}

#[tokio::test]
async fn a_failed_resolve_is_the_only_item() {
    let (numbers, failures) = gather(stream(Numbers, "1 2")).await;
    assert_eq!((numbers.len(), failures.len(), failures[0].phase()), (0, 1, Phase::Resolve));
}

#[tokio::test]
async fn filtering_an_item_whose_act_failed_does_not_lose_the_error() {
    let careless = stream_node("careless", |()| iter([Ok(1), Err(Broken(1).into()), Ok(3)]), |item, _| Ok(item.ok()));
    let (numbers, failures) = gather(stream(careless, ())).await;
    assert_eq!(values(&numbers), [1, 3]);
    assert_eq!((failures[0].path(), failures[0].error().downcast_ref()), ("careless[1]", Some(&Broken(1))));
}

#[tokio::test]
async fn settle_can_recover_an_item() {
    let lenient = stream_node("lenient", |()| iter([Err("bad".into()), Ok(2)]), |item, _| Ok(item.ok().or(Some(0))));
    assert_eq!(values(&collect(stream(lenient, ())).await.unwrap()), [0, 2]);
}

#[tokio::test]
async fn a_stream_node_produces_only_what_is_asked_for() {
    let made = Gauge::default();
    let endless = stream_node("endless", |()| iter(0..).map(|_| Ok(made.enter())), |item, _| item.map(Some));
    let items = stream(endless, ());
    assert_eq!(made.peak(), 0);
    assert_eq!((collect(items.take(3)).await.unwrap().len(), made.peak()), (3, 3));
}

#[tokio::test]
async fn a_panic_while_producing_is_the_failure_of_one_item() {
    let inverses = stream_node("invert", |()| iter([1, 0, 2]).map(|n: u32| Ok(2 / n)), |item, _| item.map(Some));
    let (numbers, failures) = gather(stream(inverses, ())).await;
    assert_eq!(
        (values(&numbers), failures[0].kind(), failures[0].path()),
        (vec![2, 1], ErrorKind::Panicked, "invert[1]")
    );
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_deadline_ends_a_stream_that_has_gone_quiet() {
    let quiet = stream_node("quiet", |()| iter([Ok(1)]).chain(futures::stream::pending()), |item, _| item.map(Some));
    let (numbers, failures) = without_hanging(gather(RunOptions::new().deadline_in(ms(50)).stream(quiet, ()))).await;
    assert_eq!((numbers.len(), failures.len(), failures[0].kind()), (1, 1, ErrorKind::Deadline));
}

#[tokio::test]
async fn the_elements_of_an_output_stream_with_its_context() {
    let listed = run(&probe("list").hints().then(node(|n: u32| vec![n; 2]).named("spread")), 0).await.unwrap();
    let results = collect(pool(probe("each").hints(), listed.into_items(), 2)).await.unwrap();
    assert_eq!(codes(results[1].hints()), ["list", "each"]);
    assert_eq!(paths(results[1].trace()), ["chain", "chain/list", "chain/spread", "each[1]"]);
}

#[tokio::test(start_paused = true)]
async fn collect_stops_the_source_at_the_first_failure_and_keeps_what_finished() {
    let (items, source) = watched_source(10_000);
    let below_three = try_node(|n: u32| if n < 3 { Ok(n) } else { Err("too large".into()) });
    let stopped = collect(pool(below_three, items, 2).window(4)).await.unwrap_err();
    until_idle().await;
    assert_eq!((values(&stopped.finished), stopped.failure.position()), (vec![0, 1, 2], Some(3)));
    assert!(source.is_dropped() && source.pulled() <= 8);
}

#[tokio::test(start_paused = true)]
async fn collect_lets_the_siblings_of_a_paused_item_finish() {
    let work = try_node(|n: u32| if n == 0 { Err(Error::paused("needs approval")) } else { Ok(n) }).then(nap());
    let stopped = collect(pool(work, from_iter([0, 10, 20]), 2)).await.unwrap_err();
    assert_eq!((stopped.failure.kind(), values(&stopped.finished)), (ErrorKind::Paused, vec![10, 20]));
}
