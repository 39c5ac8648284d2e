use std::future::{poll_fn, ready};
use std::marker::PhantomData;
use std::pin::pin;

use futures_util::{FutureExt, Stream, StreamExt};

use super::{Item, contained};
use crate::context::Origin;
use crate::scope::{Alarm, Around, Birthplace, catching};
use crate::{Context, Envelope, Name, Node, Result, RunOptions, Segment, Settled};

/// A node that turns one input into many items. Run it with [`stream`].
///
/// `resolve` has the input's context, and `settle` each item's own. `act` has none, so that its
/// stream is free to live on while items are settled.
///
/// ```
/// use futures::{Stream, stream::iter};
/// use reflow_core::prelude::*;
///
/// struct Numbers;
///
/// impl StreamNode<Vec<&'static str>, u32> for Numbers {
///     fn act(&self, words: Vec<&'static str>) -> impl Stream<Item = Result<u32>> + Send {
///         iter(words.into_iter().map(|word| Ok(word.parse()?)))
///     }
///
///     async fn settle(&self, number: Result<u32>, _: &mut Context) -> Result<Option<u32>> {
///         Ok(Some(number?).filter(|&number| number != 0))
///     }
/// }
///
/// # #[tokio::main] async fn main() {
/// let (numbers, failures) = gather(stream(Numbers, vec!["1", "0", "x"])).await;
/// assert_eq!((numbers.len(), failures[0].path()), (1, "Numbers[2]"));
/// # }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a stream node that takes `{I}`",
    note = "a closure or function becomes a stream node through `stream_node`"
)]
pub trait StreamNode<I: Send, O: Send>: Send + Sync {
    /// Reads hints and may adjust the input. Every item inherits what it leaves.
    fn resolve(&self, input: &mut I, cx: &mut Context) -> impl Future<Output = Result<()>> + Send {
        let _ = (input, cx);
        ready(Ok(()))
    }

    /// Produces the items, as they are asked for. An `Err` fails one item; the rest go on.
    fn act(&self, input: I) -> impl Stream<Item = Result<O>> + Send;

    /// Judges one item: `Some` accepts it, perhaps with hints; `None` filters it out; `Err` rejects
    /// it. An error is never filtered out: unless settle recovers with a value, it is passed on.
    fn settle(&self, item: Result<O>, cx: &mut Context) -> impl Future<Output = Result<Option<O>>> + Send {
        let _ = cx;
        ready(item.map(Some))
    }

    /// The name in traces and paths. By default, that of the type.
    fn name(&self) -> Name {
        Name::of::<Self>()
    }
}

/// A [`StreamNode`] from two closures: one that produces the items, and one that settles each.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() {
/// let countdown = stream_node(
///     "countdown",
///     |from: u32| async_stream::stream! { for n in (0..=from).rev() { yield Ok(n) } },
///     |n, _| n.map(Some),
/// );
/// assert_eq!(collect(stream(countdown, 3)).await.unwrap().len(), 4);
/// # }
/// ```
pub fn stream_node<I: Send, O: Send, Items: Stream<Item = Result<O>> + Send>(
    name: impl Into<Name>,
    act: impl Fn(I) -> Items + Send + Sync,
    settle: impl Fn(Result<O>, &mut Context) -> Result<Option<O>> + Send + Sync,
) -> impl StreamNode<I, O> {
    FromFns { name: name.into(), act, settle }
}

struct FromFns<Act, Settle> {
    name: Name,
    act: Act,
    settle: Settle,
}

impl<I: Send, O: Send, Items, Act, Settle> StreamNode<I, O> for FromFns<Act, Settle>
where
    Items: Stream<Item = Result<O>> + Send,
    Act: Fn(I) -> Items + Send + Sync,
    Settle: Fn(Result<O>, &mut Context) -> Result<Option<O>> + Send + Sync,
{
    fn act(&self, input: I) -> impl Stream<Item = Result<O>> + Send {
        (self.act)(input)
    }

    fn settle(&self, item: Result<O>, cx: &mut Context) -> impl Future<Output = Result<Option<O>>> + Send {
        ready((self.settle)(item, cx))
    }

    fn name(&self) -> Name {
        self.name.clone()
    }
}

/// Runs a [`StreamNode`] on a value or an [`Envelope`]. Nothing happens until the stream is
/// polled, and it produces one item for each that is asked for.
pub fn stream<I: Send, O: Send>(
    node: impl StreamNode<I, O>,
    input: impl Into<Envelope<I>>,
) -> impl Stream<Item = Item<O>> + Send + Unpin {
    RunOptions::new().stream(node, input)
}

impl RunOptions {
    /// [`stream`] with these options, which its items keep as with [`attach`](Self::attach).
    pub fn stream<I: Send, O: Send>(
        self,
        node: impl StreamNode<I, O>,
        input: impl Into<Envelope<I>>,
    ) -> impl Stream<Item = Item<O>> + Send + Unpin {
        let (mut input, birthplace) = (input.into(), Birthplace::here(Some(&node.name())));
        input.context.clock.is_off |= self.untimed;
        self.over(move |scope| {
            input.context.scope = input.context.scope.around(scope.clone());
            items(node, input, birthplace.around())
        })
    }
}

fn items<I: Send, O: Send>(
    node: impl StreamNode<I, O>,
    input: Envelope<I>,
    around: Around,
) -> impl Stream<Item = Item<O>> + Send {
    async_stream::stream! {
        let (name, resolving) = (node.name(), Resolving(&node, PhantomData));
        let Envelope { value, mut context } = input;
        let place = context.outermost_place(name.clone());
        let value = match context.outermost(RunOptions::new(), &around, &place, &resolving, value).await {
            Ok(resolved) => resolved,
            Err(error) => {
                yield context.seal(Err(error));
                return;
            }
        };
        let whole = around.scope.around(context.scope.clone());
        let (origin, settling, mut alarm) = (Origin::new(context), Settling(&node, PhantomData), Alarm::new(&whole));
        let mut produced = pin!(contained::values(match catching(|| node.act(value)) {
            Ok(values) => values.left_stream(),
            Err(panic) => futures_util::stream::iter([Err(panic)]).right_stream(),
        }));
        for index in 0.. {
            // Not a step, so it is watched and woken by hand.
            let next = whole.clone().watch(produced.next().map(Ok));
            let mut next = pin!(next);
            let Some(value) = poll_fn(|task| (alarm.rings(task), next.as_mut().poll(task)).1).await.transpose() else { break };
            let place = Segment::at(name.clone(), index);
            let mut context = origin.item(place.position);
            let outcome = match context.is_plain() && around.scope.is_empty() {
                true => context.run_at(&place, &settling, value.flatten()).await,
                false => context.outermost(RunOptions::new(), &around, &place, &settling, value.flatten()).await,
            };
            let is_last = outcome.is_err() && whole.interruption().is_some();
            if let Some(outcome) = outcome.transpose() {
                yield context.seal(outcome);
            }
            if is_last {
                break;
            }
        }
    }
}

/// A stream node's resolve, as a step for the executor.
struct Resolving<'a, N, O>(&'a N, PhantomData<fn() -> O>);

impl<I: Send, O: Send, N: StreamNode<I, O>> Node<I, I> for Resolving<'_, N, O> {
    fn resolve(&self, input: &mut I, cx: &mut Context) -> impl Future<Output = Result<()>> + Send {
        self.0.resolve(input, cx)
    }

    fn act(&self, input: I, _: &mut Context) -> impl Future<Output = Result<I>> + Send {
        ready(Ok(input))
    }
}

/// A stream node's settle of one item, as a step for the executor.
struct Settling<'a, N, I>(&'a N, PhantomData<fn(I)>);

impl<I: Send, O: Send, N: StreamNode<I, O>> Node<Result<O>, Option<O>> for Settling<'_, N, I> {
    fn act(&self, produced: Result<O>, _: &mut Context) -> impl Future<Output = Result<Option<O>>> + Send {
        ready(produced.map(Some))
    }

    async fn settle(&self, produced: Result<Option<O>>, cx: &mut Context) -> Result<Settled<Option<O>>> {
        let error = produced.as_ref().err().cloned();
        let Some(item) = produced.transpose() else { return Ok(Settled::Done(None)) };
        match (self.0.settle(item, cx).await?, error) {
            (None, Some(error)) => Err(error),
            (None, None) => {
                cx.skip("filtered out");
                Ok(Settled::Done(None))
            }
            (accepted, _) => Ok(Settled::Done(accepted)),
        }
    }
}
