//! Where streams begin.

use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};

use futures_util::{Stream, StreamExt};

use super::{Item, contained};
use crate::context::Origin;
use crate::path::Position;
use crate::scope::{Alarm, Scope};
use crate::sync::lock;
use crate::{Context, Envelope, Error, Failure, Observer, Result, RunOptions};

/// A stream of an iterator's values, each with its position. The iterator must not block.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() {
/// let letters = collect(from_iter(["a", "b"])).await.unwrap();
/// assert_eq!((letters[1].value, letters[1].position()), ("b", Some(1)));
/// # }
/// ```
pub fn from_iter<Values>(values: Values) -> impl Stream<Item = Item<Values::Item>> + Send + Unpin
where
    Values: IntoIterator<IntoIter: Send>,
{
    numbered(futures_util::stream::iter(values.into_iter().map(Ok)), fresh)
}

/// A stream of another stream's values, each with its position.
pub fn from_stream<T>(values: impl Stream<Item = T> + Send) -> impl Stream<Item = Item<T>> + Send + Unpin {
    try_from_stream(values.map(Ok::<_, Error>))
}

/// Like [`from_stream`], for a source that can fail. Each error is the failure of one item.
pub fn try_from_stream<T, E: Into<Error>>(
    values: impl Stream<Item = Result<T, E>> + Send,
) -> impl Stream<Item = Item<T>> + Send + Unpin {
    numbered(Box::pin(values.map(|value| value.map_err(Into::into))), fresh)
}

impl<T: IntoIterator<IntoIter: Send>> Envelope<T> {
    /// A stream of the value's elements, each with all of this envelope's context and its position.
    pub fn into_items(self) -> impl Stream<Item = Item<T::Item>> + Send + Unpin {
        let origin = Origin::new(self.context);
        numbered(futures_util::stream::iter(self.value.into_iter().map(Ok)), move |position| origin.item(position))
    }
}

#[inline]
fn fresh(position: Option<Position>) -> Box<Context> {
    Box::new(Context { position, ..Context::root() })
}

#[inline]
fn numbered<T>(
    values: impl Stream<Item = Result<T>> + Send + Unpin,
    context_at: impl Fn(Option<Position>) -> Box<Context> + Send,
) -> impl Stream<Item = Item<T>> + Send + Unpin {
    let mut next = 0;
    contained::values(values).map(move |value| {
        let mut context = context_at(Some(Position::new(next)));
        next += 1;
        match value {
            Ok(value) => Ok(Envelope { value, context }),
            Err(error) => {
                let place = context.outermost_place("source".into());
                Err(Failure::new(context.fail_unstarted(&place, error), context))
            }
        }
    })
}

impl RunOptions {
    /// Gives these options to every item of a stream, for each pool that it goes through.
    ///
    /// At a cancel or the deadline, the items in progress fail, no more are read, and the stream
    /// ends with one more failure that says why.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() {
    /// let cancelled = RunOptions::new().cancel_on(async {}).attach(from_iter(0..));
    /// let (done, failed) = gather(pool(node(|n: u64| n), cancelled, 4)).await;
    /// assert_eq!((done.len(), failed[0].kind()), (0, ErrorKind::Cancelled));
    /// # }
    /// ```
    pub fn attach<T>(self, items: impl Stream<Item = Item<T>> + Send) -> impl Stream<Item = Item<T>> + Send + Unpin {
        let untimed = self.untimed;
        self.over(move |scope| {
            contained::items(items).map(move |item| {
                let mut envelope = item?;
                envelope.context.scope = envelope.context.scope.around(scope.clone());
                envelope.context.clock.is_off |= untimed;
                Ok(envelope)
            })
        })
    }

    /// The stream that `start` makes at the first poll, until these options interrupt it.
    pub(super) fn over<T, Items: Stream<Item = Item<T>> + Send>(
        self,
        start: impl FnOnce(Scope) -> Items + Send,
    ) -> impl Stream<Item = Item<T>> + Send + Unpin {
        // Held for as long as any item holds the options.
        let end = self
            .observer
            .clone()
            .map(|observer| Arc::new(End { observer, error: Mutex::new(Some(Error::cancelled())) }));
        let options = end.iter().cloned().fold(self, Self::extension);
        let mut unstarted = Some(Box::new((options, start, end)));
        let mut open = None;
        futures_util::stream::poll_fn(move |task| {
            if let Some((options, start, end)) = unstarted.take().map(|parts| *parts) {
                let scope = options.into_scope();
                open = Some((Box::pin(start(scope.clone())), Alarm::new(&scope), Box::new(scope), end));
            }
            let Some((items, alarm, scope, end)) = &mut open else { return Poll::Ready(None) };
            alarm.rings(task);
            let interruption = scope.interruption();
            if interruption.is_none()
                && let Some(item) = ready!(items.poll_next_unpin(task))
            {
                return Poll::Ready(Some(item));
            }
            if let Some(end) = end {
                lock(&end.error).clone_from(&interruption);
            }
            open = None;
            Poll::Ready(interruption.map(|error| Err(Failure::of_stream("source", error))))
        })
    }
}

/// Tells an observer how its stream ended.
struct End {
    observer: Arc<dyn Observer>,
    error: Mutex<Option<Error>>,
}

impl Drop for End {
    fn drop(&mut self) {
        self.observer.end(lock(&self.error).as_ref());
    }
}
