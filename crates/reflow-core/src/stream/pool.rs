use std::fmt;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, Stream, StreamExt};

use super::workers::{Bounds, Results, Workers};
use super::{Item, contained};
use crate::Node;
use crate::scope::{Birthplace, Caller};

/// Runs a node on each item of a stream, at most `concurrency` at once, and keeps their order.
///
/// Work starts at the first poll. On tokio it runs in tasks of its own, on every thread of the
/// runtime, and goes on while the consumer is busy, until the [window](Pool::window) is full.
/// Elsewhere it runs inside the consumer's task. One item's failure or panic is one `Err` item,
/// and the rest go on. Dropping the pool cancels its work and drops the source. With a
/// `concurrency` of zero every item fails and says so. A pool that starts inside a step has that
/// step's options.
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
    let (caller, birthplace) = (Caller::current(), Birthplace::here(Some(&node.name())));
    let start = move |bounds, drain: Option<BoxFuture<'static, ()>>| {
        let source = match drain {
            Some(signal) => contained::items(items.take_until(signal)).boxed(),
            None => contained::items(items).boxed(),
        };
        Workers::start(node, source, bounds, caller.or_current(), birthplace.around())
    };
    let bounds = Bounds { concurrency, window: concurrency.saturating_mul(16).max(1), ordered: true };
    Pool { start: Some(Box::new(start)), bounds, drain: None, running: None, in_task: FuturesUnordered::new() }
}

type Start<O> = Box<dyn FnOnce(Bounds, Option<BoxFuture<'static, ()>>) -> Arc<dyn Results<O>> + Send>;

/// The stream that [`pool`] returns. Its options must be set before the first poll.
#[must_use = "a pool does nothing until it is polled"]
pub struct Pool<O> {
    start: Option<Start<O>>,
    bounds: Bounds,
    drain: Option<BoxFuture<'static, ()>>,
    running: Option<Arc<dyn Results<O>>>,
    /// The workers, where there is no runtime to spawn them on.
    in_task: FuturesUnordered<BoxFuture<'static, ()>>,
}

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

    /// Once `signal` completes, takes no more items, finishes those that it has taken, and ends.
    /// In a line of pools, drain the first: the others end when it does.
    pub fn drain_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.drain = Some(signal.map(drop).boxed());
        self
    }
}

impl<O> Stream for Pool<O> {
    type Item = Item<O>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Item<O>>> {
        let this = &mut *self;
        if let Some(start) = this.start.take() {
            this.running = Some(start(this.bounds, this.drain.take()));
        }
        let Some(running) = &this.running else { return Poll::Ready(None) };
        while !this.in_task.is_empty() && this.in_task.poll_next_unpin(task).is_ready() {}
        running.poll_next(task, &mut this.in_task)
    }
}

impl<O> Drop for Pool<O> {
    fn drop(&mut self) {
        if let Some(running) = &self.running {
            running.close();
        }
    }
}

impl<O> fmt::Debug for Pool<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("bounds", &self.bounds).finish_non_exhaustive()
    }
}
