use std::fmt;
use std::hash::{Hash, RandomState};
use std::pin::Pin;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};

use super::workers::{Bounds, ByKey, Keys, NoKeys, Outlet, Workers};
use super::{Item, contained};
use crate::scope::{Birthplace, Caller};
use crate::{Envelope, Node};

/// Runs a node on each item of a stream, at most `concurrency` at once, and keeps their order.
///
/// Work starts at the first poll. On tokio it runs in tasks of its own, on every thread of the
/// runtime, and goes on while the consumer is busy, until the [window](Pool::window) is full.
/// Items of under a microsecond are not worth another thread, so a consumer that waits for them
/// runs them itself. On other executors all work runs inside the consumer's task.
///
/// One item's failure or panic is one `Err` item, and the rest go on. Dropping the pool cancels its
/// work and drops the source. With a `concurrency` of zero every item fails and says so. A pool that
/// starts inside a step has that step's options. To run related items one at a time, see [`pool_by_key`].
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let squares = collect(pool(node(|n: u32| n * n), from_iter(1..=100), 8)).await?;
/// assert_eq!(squares[9].value, 100);
/// # Ok(()) }
/// ```
pub fn pool<I: Send + 'static, O: Send + 'static>(
    node: impl Node<I, O> + 'static,
    items: impl Stream<Item = Item<I>> + Send + 'static,
    concurrency: usize,
) -> Pool<O> {
    with_keys(node, items, concurrency, NoKeys)
}

/// A [`pool`] in which the items of one key run one at a time, in the order of the source.
///
/// An item that waits for its key takes a place in the [window](Pool::window) but no worker, so
/// other keys run on while the window has room. A key is forgotten once it has no item left there.
/// Results come in the order of the source; with [`unordered`](Pool::unordered), in each key's own.
///
/// After a failure the key's later items still run, unless you ask to [hold them back](Pool::hold_back).
/// A [paused](crate::Error::paused) item always holds them back. A panic in `key` fails that item
/// alone. An item that arrives as a failure has no key, and holds nothing back.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let events = from_iter([("ann", "opened"), ("bob", "opened"), ("ann", "paid")]);
/// let apply = node(|(customer, event)| format!("{customer} {event}"));
/// let log = collect(pool_by_key(apply, events, 8, |event| event.value.0)).await?;
/// assert_eq!(log[2].value, "ann paid");
/// # Ok(()) }
/// ```
pub fn pool_by_key<I: Send + 'static, O: Send + 'static, K: Hash + Eq + Send + 'static>(
    node: impl Node<I, O> + 'static,
    items: impl Stream<Item = Item<I>> + Send + 'static,
    concurrency: usize,
    key: impl Fn(&Envelope<I>) -> K + Send + Sync + 'static,
) -> Pool<O> {
    with_keys(node, items, concurrency, ByKey(key, RandomState::new()))
}

fn with_keys<I: Send + 'static, O: Send + 'static>(
    node: impl Node<I, O> + 'static,
    items: impl Stream<Item = Item<I>> + Send + 'static,
    concurrency: usize,
    keys: impl Keys<I>,
) -> Pool<O> {
    let (caller, birthplace) = (Caller::current(), Birthplace::here(Some(&node.name())));
    let start = move |bounds, drain: Option<BoxFuture<'static, ()>>| {
        let source = match drain {
            Some(signal) => contained::items(items.take_until(signal)).fuse().boxed(),
            None => contained::items(items).fuse().boxed(),
        };
        Workers::start(node, keys, source, bounds, caller.or_current(), birthplace.around())
    };
    let bounds = Bounds { concurrency, window: concurrency.saturating_mul(16).max(1), ordered: true, hold_back: None };
    Pool { start: Some(Box::new(start)), bounds, drain: None, running: None }
}

type Start<O> = Box<dyn FnOnce(Bounds, Option<BoxFuture<'static, ()>>) -> Outlet<O> + Send>;

/// The stream that [`pool`] and [`pool_by_key`] return. Its options must be set before the first poll.
#[must_use = "a pool does nothing until it is polled"]
pub struct Pool<O> {
    start: Option<Start<O>>,
    bounds: Bounds,
    drain: Option<BoxFuture<'static, ()>>,
    running: Option<Outlet<O>>,
}

impl<O> Unpin for Pool<O> {}

impl<O> Pool<O> {
    /// How many items may be out of the source and not yet with the consumer: the bound on memory.
    ///
    /// The default is 16 times the concurrency, so that one slow item does not idle the other
    /// workers. A window below the concurrency lowers it; one item always fits.
    pub fn window(mut self, items: usize) -> Self {
        self.bounds.window = items.max(1);
        self
    }

    /// Gives each result as soon as it is ready, whatever its position.
    pub fn unordered(mut self) -> Self {
        self.bounds.ordered = false;
        self
    }

    /// In a [`pool_by_key`], once an item fails no later item of its key runs. Each fails in its
    /// turn, names the item that it is held back behind, and keeps its [input](crate::Failure::input).
    ///
    /// The pool must remember these keys, so `most_keys` bounds them. When one more fails it takes no
    /// more items, finishes those that it has taken, and gives one more failure that says why.
    /// Keys held back by a pause count too; without this call their bound is the window.
    /// In a pool without keys this does nothing.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() {
    /// let payments = from_iter([("ann", "x"), ("bob", "7"), ("ann", "5")]);
    /// let book = try_node(|(_, amount): (&str, &str)| Ok(amount.parse::<u32>()?));
    /// let (booked, failed) = gather(pool_by_key(book, payments, 8, |payment| payment.value.0).hold_back(1000)).await;
    /// assert_eq!((booked.len(), failed[1].input()), (1, Some(("ann", "5"))));
    /// # }
    /// ```
    pub fn hold_back(mut self, most_keys: usize) -> Self {
        self.bounds.hold_back = Some(most_keys);
        self
    }

    /// Once `signal` completes, takes no more items, finishes those that it has taken, and ends.
    /// In a line of pools, drain the first: the others end when it does.
    pub fn drain_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.drain = Some(signal.map(drop).boxed());
        self
    }
}

impl<O> Stream for Pool<O> {
    type Item = Item<O>;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Item<O>>> {
        let this = &mut *self;
        if let Some(start) = this.start.take() {
            this.running = Some(start(this.bounds, this.drain.take()));
        }
        let Some(running) = &mut this.running else { return Poll::Ready(None) };
        running.poll_next(task)
    }
}

impl<O> fmt::Debug for Pool<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("bounds", &self.bounds).finish_non_exhaustive()
    }
}
