//! One item's fault is one item's, also a panic in the code that makes it.

use std::pin::Pin;
use std::task::{self, Poll};

use futures_util::Stream;

use super::Item;
use crate::scope::catching;
use crate::{Error, Failure, Result};

/// A stream that panics this often in a row is stuck.
const PANICS_IN_A_ROW: u8 = 100;

pin_project_lite::pin_project! {
    /// A stream whose panics are items.
    pub(super) struct Contained<Items: Stream> {
        #[pin]
        items: Option<Items>,
        failed: fn(Error) -> Items::Item,
        panics: u8,
    }
}

/// For the values that users' code produces.
pub(super) fn values<T, Values: Stream<Item = Result<T>>>(values: Values) -> Contained<Values> {
    Contained { items: Some(values), failed: Err, panics: 0 }
}

/// For a stream of items, which may run users' code through `StreamExt`.
pub(super) fn items<T, Items: Stream<Item = Item<T>>>(items: Items) -> Contained<Items> {
    Contained { items: Some(items), failed: |error| Err(Failure::of_stream("source", error)), panics: 0 }
}

impl<Items: Stream> Stream for Contained<Items> {
    type Item = Items::Item;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Items::Item>> {
        let mut this = self.project();
        let Some(items) = this.items.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        let panic = match catching(|| items.poll_next(task)) {
            Err(panic) => panic.edit(|panic| panic.skips_settle = false),
            Ok(poll) => {
                *this.panics = if poll.is_ready() { 0 } else { *this.panics };
                return poll;
            }
        };
        *this.panics += 1;
        // An async block does not outlive its panic.
        let is_dead = *this.panics > 1 && panic.to_string().ends_with("resumed after panicking");
        if is_dead || *this.panics == PANICS_IN_A_ROW {
            this.items.set(None);
            return Poll::Ready(Some((this.failed)(Error::permanent(
                "the stream cannot go on after its panic, and ends here",
            ))));
        }
        Poll::Ready(Some((this.failed)(panic)))
    }
}
