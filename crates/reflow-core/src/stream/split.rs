use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Wake, Waker, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};

use super::{Item, contained};
use crate::scope::catching;
use crate::sync::lock;
use crate::{Envelope, Error, Failure, wait};

/// Routes a stream into two lanes: the items for which `predicate` holds, and the others.
///
/// See [`Lane`] for order, bounds, failures and drops.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let (large, small) = split(from_iter([5, 50, 7]), |n| n.value >= 10);
/// assert_eq!((collect(large).await?.len(), collect(small).await?.len()), (1, 2));
/// # Ok(()) }
/// ```
pub fn split<T: Send + 'static>(
    items: impl Stream<Item = Item<T>> + Send + 'static,
    mut predicate: impl FnMut(&Envelope<T>) -> bool + Send + 'static,
) -> (Lane<T>, Lane<T>) {
    let router = Router::new(items, 2, move |item| usize::from(!predicate(item)));
    (Lane { router: router.clone(), index: 0 }, Lane { router, index: 1 })
}

/// Routes a stream into `lanes` lanes, by the index that `key` gives each item.
///
/// An index past the last lane fails that item. See [`Lane`] for the rest.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let shards = reflow_core::split_by(from_iter(0..9), 3, |n| n.value % 3);
/// let in_order_per_key = shards.into_iter().map(|shard| pool(node(|n: usize| n), shard, 1));
/// assert_eq!(collect(merge(in_order_per_key)).await?.len(), 9);
/// # Ok(()) }
/// ```
pub fn split_by<T: Send + 'static>(
    items: impl Stream<Item = Item<T>> + Send + 'static,
    lanes: usize,
    key: impl FnMut(&Envelope<T>) -> usize + Send + 'static,
) -> Vec<Lane<T>> {
    // With no lane there would be nowhere to report that.
    let router = Router::new(items, lanes.max(1), key);
    (0..lanes.max(1)).map(|index| Lane { router: router.clone(), index }).collect()
}

/// One lane of a [`split`] or [`split_by`], in the order of the source.
///
/// Whichever lane is read pulls the source, and a failure comes out once, on that lane. Up to
/// [`CAPACITY`](Self::CAPACITY) items wait on each other lane; then the source is held up until
/// that lane is read. If it has never been read, and still is not a [minute](Self::patience) later, the split reads
/// no further, and each lane ends with an error that says so. A dropped lane's items are
/// discarded, and the source is dropped with the last lane.
#[must_use = "a lane does nothing until it is polled"]
pub struct Lane<T> {
    router: Arc<Mutex<Router<T>>>,
    index: usize,
}

impl<T> Lane<T> {
    /// How many items may wait on one lane.
    pub const CAPACITY: usize = 4096;

    /// How long the split waits for the first read of a lane that is full. It holds for all the
    /// lanes. The default is a minute.
    pub fn patience(self, patience: Duration) -> Self {
        lock(&self.router).patience = patience;
        self
    }
}

/// A lane lets other tasks run after routing this many items in a row to others.
const ROUTED_IN_A_ROW: usize = 256;

type Key<T> = Box<dyn FnMut(&Envelope<T>) -> usize + Send>;

struct Router<T> {
    /// Absent once it has ended.
    source: Option<BoxStream<'static, Item<T>>>,
    key: Key<T>,
    /// Absent once the lane is dropped.
    lanes: Vec<Option<Queue<T>>>,
    /// The lane that holds up the source, and the time left to it if it has never been read.
    full: Option<(usize, BoxFuture<'static, ()>)>,
    patience: Duration,
    waiting: Arc<Waiting>,
    /// Wakes every waiting lane: the one that polled the source last may since have left.
    wake_all: Waker,
}

struct Queue<T> {
    items: VecDeque<Item<T>>,
    started: bool,
}

struct Waiting(Mutex<Vec<Option<Waker>>>);

impl Wake for Waiting {
    fn wake(self: Arc<Self>) {
        let wakers: Vec<_> = lock(&self.0).iter_mut().filter_map(Option::take).collect();
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl<T> Router<T> {
    fn new(
        items: impl Stream<Item = Item<T>> + Send + 'static,
        lanes: usize,
        key: impl FnMut(&Envelope<T>) -> usize + Send + 'static,
    ) -> Arc<Mutex<Self>> {
        let waiting = Arc::new(Waiting(Mutex::new(vec![None; lanes])));
        Arc::new(Mutex::new(Self {
            source: Some(contained::items(items).boxed()),
            key: Box::new(key),
            lanes: (0..lanes).map(|_| Some(Queue { items: VecDeque::new(), started: false })).collect(),
            full: None,
            patience: Duration::from_secs(60),
            wake_all: waiting.clone().into(),
            waiting,
        }))
    }

    fn pop(&mut self, lane: usize) -> Option<Item<T>> {
        let queue = self.lanes[lane].as_mut()?;
        queue.started = true;
        let item = queue.items.pop_front()?;
        self.release(lane);
        Some(item)
    }

    fn release(&mut self, lane: usize) {
        if self.full.take_if(|(full, _)| *full == lane).is_some() {
            self.wake_all.wake_by_ref();
        }
    }

    /// Reads the source until there is something for `lane`, which has nothing queued.
    fn pull(&mut self, lane: usize) -> Poll<Option<Item<T>>> {
        for _ in 0..ROUTED_IN_A_ROW {
            let mut task = task::Context::from_waker(&self.wake_all);
            if let Some((full, grace)) = &mut self.full {
                ready!(grace.poll_unpin(&mut task));
                let full = *full;
                self.give_up(full);
                return Poll::Ready(self.pop(lane));
            }
            let Some(source) = &mut self.source else { return Poll::Ready(None) };
            let envelope = match ready!(source.poll_next_unpin(&mut task)) {
                Some(Ok(envelope)) => envelope,
                Some(Err(failure)) => return Poll::Ready(Some(Err(failure))),
                None => {
                    self.source = None;
                    self.wake_all.wake_by_ref();
                    return Poll::Ready(None);
                }
            };
            if let Some(own) = self.route(envelope, lane) {
                return Poll::Ready(Some(own));
            }
        }
        self.wake_all.wake_by_ref();
        Poll::Pending
    }

    /// Queues an item on its lane, or returns it if it is for the lane that is `reading`.
    fn route(&mut self, envelope: Envelope<T>, reading: usize) -> Option<Item<T>> {
        let lane = match catching(|| (self.key)(&envelope)) {
            Ok(lane) => lane,
            Err(panic) => return Some(Err(Failure::at("split", panic, envelope.context))),
        };
        let Some(queue) = self.lanes.get_mut(lane) else {
            let error = Error::permanent(format!("an item's key is {lane}, but there are {} lanes", self.lanes.len()));
            return Some(Err(Failure::at("split", error, envelope.context)));
        };
        if lane == reading {
            return Some(Ok(envelope));
        }
        let queue = queue.as_mut()?;
        queue.items.push_back(Ok(envelope));
        if queue.items.len() > Lane::<T>::CAPACITY {
            self.full = Some((
                lane,
                if queue.started { std::future::pending().boxed() } else { wait::sleep(self.patience).boxed() },
            ));
        } else if queue.items.len() == 1 {
            let waker = lock(&self.waiting.0)[lane].take();
            waker.into_iter().for_each(Waker::wake);
        }
        None
    }

    fn give_up(&mut self, full: usize) {
        let error = Error::permanent(format!(
            "more than {} items wait on lane {full}, which has not been read for {:?}; \
             read the lanes together, with `merge` or `join!`, or drop the one that is not needed",
            Lane::<T>::CAPACITY,
            self.patience
        ));
        for queue in self.lanes.iter_mut().flatten() {
            queue.items.push_back(Err(Failure::of_stream("split", error.clone())));
        }
        (self.source, self.full) = (None, None);
        self.wake_all.wake_by_ref();
    }
}

impl<T> Stream for Lane<T> {
    type Item = Item<T>;

    fn poll_next(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Item<T>>> {
        let mut router = lock(&self.router);
        if let Some(item) = router.pop(self.index) {
            return Poll::Ready(Some(item));
        }
        // Registered first, so that no wake from the source can be missed.
        match &mut lock(&router.waiting.0)[self.index] {
            Some(waker) => waker.clone_from(task.waker()),
            unset => *unset = Some(task.waker().clone()),
        }
        router.pull(self.index)
    }
}

impl<T> Drop for Lane<T> {
    fn drop(&mut self) {
        let mut router = lock(&self.router);
        router.lanes[self.index] = None;
        lock(&router.waiting.0)[self.index] = None;
        router.release(self.index);
    }
}

impl<T> fmt::Debug for Lane<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lane").field("index", &self.index).finish_non_exhaustive()
    }
}
