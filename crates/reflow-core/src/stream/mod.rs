//! Streams of envelopes, and what can be done with them.

#[cfg(feature = "tokio")]
mod batch;
mod collect;
mod contained;
mod halving;
mod node;
mod pool;
mod source;
mod split;
mod workers;

use futures_util::Stream;

#[cfg(feature = "tokio")]
pub use batch::{batch, try_unbatch, unbatch};
pub use collect::{Partial, collect, gather};
pub use halving::halving;
pub use node::{StreamNode, stream, stream_node};
pub use pool::{Pool, pool, pool_by_key};
pub use source::{from_iter, from_stream, try_from_stream};
pub use split::{Lane, split, split_by};

use crate::{Envelope, Failure};

/// One item of a stream: a value with its context, or the failure of that item alone.
pub type Item<T> = Result<Envelope<T>, Failure>;

/// Interleaves streams, giving each item as soon as it is ready.
///
/// Each stream's own order is kept, nothing is buffered, and it ends when all have. Make streams
/// of different types alike with [`StreamExt::boxed`](futures_util::StreamExt::boxed).
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() {
/// let (even, odd) = split(from_iter(0..6), |n| n.value % 2 == 0);
/// let lanes = [pool(node(|n: u32| n / 2), even, 2), pool(node(|n: u32| 3 * n + 1), odd, 2)];
/// assert_eq!(collect(merge(lanes)).await.unwrap().len(), 6);
/// # }
/// ```
pub fn merge<T, S>(streams: impl IntoIterator<Item = S>) -> impl Stream<Item = Item<T>> + Send + Unpin
where
    S: Stream<Item = Item<T>> + Send,
{
    futures_util::stream::select_all(streams.into_iter().map(|items| Box::pin(contained::items(items))))
}
