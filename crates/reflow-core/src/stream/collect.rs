use std::error::Error as StdError;
use std::fmt;
use std::pin::pin;

use futures_util::{Stream, StreamExt};

use super::{Item, contained};
use crate::running::cancels_siblings;
use crate::{Envelope, Failure};

/// Reads a stream to its end, or to its first failure, which stops the rest. A pause stops
/// nothing: it is returned at the end.
///
/// Inside a node, pass on just the failure with `.map_err(Failure::from)?`.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() {
/// let parse = try_node(|text: &str| Ok(text.parse::<u32>()?));
/// let stopped = collect(pool(parse, from_iter(["1", "2", "x", "4"]), 2)).await.unwrap_err();
/// assert_eq!((stopped.finished.len(), stopped.failure.position()), (2, Some(2)));
/// # }
/// ```
pub async fn collect<T>(items: impl Stream<Item = Item<T>>) -> Result<Vec<Envelope<T>>, Partial<T>> {
    let (mut items, mut finished, mut pause) = (pin!(contained::items(items)), Vec::new(), None);
    while let Some(item) = items.next().await {
        match out_of_run(item) {
            Ok(envelope) => finished.push(envelope),
            Err(failure) if cancels_siblings(failure.error()) => return Err(Partial { finished, failure }),
            Err(failure) => _ = pause.get_or_insert(failure),
        }
    }
    match pause {
        Some(failure) => Err(Partial { finished, failure }),
        None => Ok(finished),
    }
}

/// Reads a stream to its end, and returns its results and its failures.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() {
/// let parse = try_node(|text: &str| Ok(text.parse::<u32>()?)).keep_input();
/// let (numbers, dead_letters) = gather(pool(parse, from_iter(["1", "x", "3"]), 2)).await;
/// assert_eq!((numbers.len(), dead_letters[0].input()), (2, Some("x")));
/// # }
/// ```
pub async fn gather<T>(items: impl Stream<Item = Item<T>>) -> (Vec<Envelope<T>>, Vec<Failure>) {
    let (mut items, mut results, mut failures) = (pin!(contained::items(items)), Vec::new(), Vec::new());
    while let Some(item) = items.next().await {
        match out_of_run(item) {
            Ok(envelope) => results.push(envelope),
            Err(failure) => failures.push(failure),
        }
    }
    (results, failures)
}

/// Like the output of a run, a collected item is free of the run's options.
fn out_of_run<T>(mut item: Item<T>) -> Item<T> {
    let context = match &mut item {
        Ok(envelope) => &mut *envelope.context,
        Err(failure) => failure.context_mut(),
    };
    (context.scope, context.clock.is_off) = Default::default();
    item
}

/// The failure that stopped [`collect`], with the items that came before it.
pub struct Partial<T> {
    /// The items that came before the failure.
    pub finished: Vec<Envelope<T>>,
    /// The first failure.
    pub failure: Failure,
}

impl<T> From<Partial<T>> for Failure {
    fn from(partial: Partial<T>) -> Self {
        partial.failure
    }
}

impl<T> fmt::Display for Partial<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "after {} items, {}", self.finished.len(), self.failure)
    }
}

impl<T> fmt::Debug for Partial<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "after {} items, {:?}", self.finished.len(), self.failure)
    }
}

impl<T> StdError for Partial<T> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.failure.as_source())
    }
}
