use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use futures_util::stream::iter;
use futures_util::{Stream, StreamExt};
use tokio::time::Instant;

use super::halving::{for_member, one_each};
use super::{Item, contained};
use crate::context::{Batch, Origin};
use crate::error::KeptInput;
use crate::scope::{Birthplace, catching};
use crate::{Context, Envelope, Error, Failure, Result, wait};

/// Groups items into batches of `size`, or fewer once the first has waited `linger`. In a job, whose
/// replay must find the same batches, only the end of the stream makes a smaller one.
///
/// A batch starts with no hints or tags: each item's own ride along unseen, until [`unbatch`]
/// gives them back. It has the position of its first item. Items share a batch only if they came
/// under the same [`RunOptions`](crate::RunOptions), so no run's deadline or cancel reaches another's.
/// A batch is being filled for each, up to 1,024. Failures pass at once, so
/// they may overtake the batch being filled. With a `size` of zero every item fails and says so.
///
/// ```
/// # use reflow_core::prelude::*;
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() {
/// let lengths = node(|texts: Vec<&str>| texts.into_iter().map(str::len).collect::<Vec<_>>());
/// let batches = batch(from_iter(["a", "bb", "ccc"]), 2, Duration::from_millis(50));
/// let items = collect(unbatch(pool(lengths, batches, 4))).await.unwrap();
/// assert_eq!((items[2].value, items[2].position()), (3, Some(2)));
/// # }
/// ```
pub fn batch<T: Send>(
    items: impl Stream<Item = Item<T>> + Send,
    size: usize,
    linger: Duration,
) -> impl Stream<Item = Item<Vec<T>>> + Send + Unpin {
    let birthplace = Birthplace::here(None);
    Box::pin(async_stream::stream! {
        let mut items = pin!(contained::items(items));
        // Oldest first, and so in the order in which they are due.
        let mut open = VecDeque::<Filling<T>>::new();
        let (mut due, around) = (None, birthplace.around().scope);
        loop {
            let next = match open.front() {
                None => Some(items.next().await),
                Some(oldest) => {
                    let timer = due.get_or_insert_with(|| Box::pin(wait::until(oldest.due)));
                    // `select` polls the items first, so those that are ready join even a batch that is due.
                    match select(items.next(), timer).await {
                        Either::Left((item, _)) => Some(item),
                        Either::Right(_) => None,
                    }
                }
            };
            let full = match next {
                None => 0,
                Some(None) => break,
                Some(Some(Ok(item))) if size > 0 => {
                    let known = open.iter().position(|batch| batch.members[0].context.scope.same_as(&item.context.scope));
                    let index = known.unwrap_or(open.len());
                    if known.is_none() {
                        // A replay must find the batches that it saved, so with a journal time does not cut them.
                        let has_journal = item.context.scope.has_journal() || around.has_journal();
                        let linger = if has_journal { Duration::MAX } else { linger };
                        open.push_back(Filling { values: Vec::new(), members: Vec::new(), due: wait::after(linger) });
                    }
                    let (value, member) = item.into_parts();
                    open[index].values.push(value);
                    open[index].members.push(member);
                    match open[index].values.len() == size {
                        true => index,
                        // Items that are always ready must not keep a batch of other options waiting.
                        false if open.len() > MOST_OPEN || (index > 0 && open[0].due <= Instant::now()) => 0,
                        false => continue,
                    }
                }
                Some(Some(item)) => {
                    let refuse = |item: Envelope<T>| Failure::at("batch", Error::permanent("a batch size of 0 lets nothing through"), item.context);
                    yield Err(item.map_or_else(|failure| failure, refuse));
                    continue;
                }
            };
            due = due.filter(|_| full > 0);
            if let Some(batch) = open.remove(full) {
                yield Ok(batch.close());
            }
        }
        for batch in open {
            yield Ok(batch.close());
        }
    })
}

/// How many batches may be filling at once, each for its own options.
const MOST_OPEN: usize = 1024;

struct Filling<T> {
    values: Vec<T>,
    members: Vec<Envelope<()>>,
    due: Instant,
}

impl<T> Filling<T> {
    fn close(self) -> Envelope<Vec<T>> {
        let first = &self.members[0].context;
        let mut context = Context { position: first.position, scope: first.scope.clone(), ..Context::root() };
        context.clock.is_off = first.clock.is_off;
        context.batch = Some(Box::new(Batch { members: self.members, kept: None }));
        Envelope { value: self.values, context: Box::new(context) }
    }
}

/// Turns each batch back into items, in order.
///
/// Each output gets the context of the input at its index, plus the batch's hints, tags and steps,
/// with an equal share of their tokens. If a batch failed, or has more or fewer outputs than it had
/// inputs, each of its items fails. A `Vec` that did not come from [`batch`] is flattened, and its
/// elements share its context.
pub fn unbatch<T: Send>(
    batches: impl Stream<Item = Item<Vec<T>>> + Send,
) -> impl Stream<Item = Item<T>> + Send + Unpin {
    Box::pin(contained::items(batches)).flat_map(|batch| iter(items_of(batch, Ok)))
}

/// [`unbatch`] for a node that judges each element: an `Err` fails that item alone.
/// [`halving`](crate::halving) makes such a node of one that fails a batch as a whole.
///
/// ```
/// # use reflow_core::prelude::*;
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() {
/// let parse = node(|texts: Vec<&str>| Vec::from_iter(texts.into_iter().map(str::parse::<u32>))).keep_input();
/// let batches = batch(from_iter(["1", "x", "3"]), 10, Duration::from_millis(50));
/// let (numbers, dead_letters) = gather(try_unbatch(pool(parse, batches, 4))).await;
/// assert_eq!((numbers.len(), dead_letters[0].input()), (2, Some("x")));
/// # }
/// ```
pub fn try_unbatch<T: Send, E: Into<Error> + Send>(
    batches: impl Stream<Item = Item<Vec<Result<T, E>>>> + Send,
) -> impl Stream<Item = Item<T>> + Send + Unpin {
    Box::pin(contained::items(batches))
        .flat_map(|batch| iter(items_of(batch, |element| catching(|| element.map_err(Into::into)).flatten())))
}

fn items_of<Element, T>(batch: Item<Vec<Element>>, judge: impl Fn(Element) -> Result<T>) -> Vec<Item<T>> {
    let (outcome, mut context) = match batch {
        Ok(Envelope { value, context }) => (Ok(value), context),
        Err(failure) => {
            let Envelope { value, context } = failure.into_envelope();
            (Err(value), context)
        }
    };
    let Some(Batch { members, kept }) = context.batch.take().map(|batch| *batch) else {
        let position = context.position;
        return match outcome {
            Ok(elements) => {
                let origin = Origin::new(context);
                elements.into_iter().map(|element| item(judge(element), origin.item(position))).collect()
            }
            Err(error) => vec![Err(Failure::new(error, context))],
        };
    };
    let count = members.len();
    let outcomes: Vec<_> = match outcome.and_then(|elements| one_each(elements, count)) {
        Ok(elements) => elements.into_iter().map(judge).collect(),
        Err(error) => (0..count).map(|index| Err(for_member(&error, index))).collect(),
    };
    let items = members.into_iter().zip(outcomes).enumerate().map(|(index, (member, outcome))| {
        let mut member = member.context;
        let mut gained = context.duplicate();
        gained.trace.keep_share(index as u64, count as u64);
        member.replay(Envelope { value: (), context: Box::new(gained) });
        // An input that an element's own error kept is that element's already.
        let own_input = || kept.clone().map(|input| KeptInput { member: Some(index), ..input });
        let with_input = |error: Error| error.edit(|error| error.input = error.input.take().or_else(own_input));
        item(outcome.map_err(with_input), member)
    });
    items.collect()
}

fn item<T>(outcome: Result<T>, context: Box<Context>) -> Item<T> {
    match outcome {
        Ok(value) => Ok(Envelope { value, context }),
        Err(error) => Err(Failure::at("unbatch", error, context)),
    }
}
