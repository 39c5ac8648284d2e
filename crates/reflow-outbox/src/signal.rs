//! Pausing a job until something outside it happens: the graph's side.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use reflow_core::{Context, Envelope, Name, Node, Shape};
use serde::Serialize;

use crate::codec::{PAYLOAD_LIMIT, Payload, check_name, encode};
use crate::error::Result;
use crate::key::{Key, Part, Whole};

/// How the note on a wait's shape begins.
pub(crate) const WAITS: &str = "waits";

/// The name of something that a job can wait for, with the type of the value that it brings.
///
/// A signal is for the oldest wait of its name that has none yet. With no such wait, it is kept for the next.
pub struct Signal<T> {
    name: Cow<'static, str>,
    value: PhantomData<fn(T) -> T>,
}

impl<T> Signal<T> {
    /// A signal for a constant that the graph and the sender share.
    pub const fn new(name: &'static str) -> Self {
        Self { name: Cow::Borrowed(name), value: PhantomData }
    }

    /// A signal whose name is known only at run time.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: Cow::Owned(name.into()), value: PhantomData }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl<T: Payload> Signal<T> {
    /// A node that pauses the job until the signal comes, and pairs its input with the value.
    ///
    /// The job then starts again from the top, and skips its [`durable`](crate::durable) steps. The
    /// answer belongs to the input that asked, as a checkpoint does. Outside a job the node fails.
    pub fn wait<I: Send>(&self) -> Wait<I, T, T> {
        Wait {
            name: self.name().to_owned().into(),
            timeout: None,
            key: Whole,
            output: |value| value,
            input: PhantomData,
        }
    }

    /// As [`wait`](Self::wait), with `None` if no signal was sent in time. The time counts from
    /// when the job first gets here, across restarts.
    pub fn wait_at_most<I: Send>(&self, timeout: Duration) -> Wait<I, T, Option<T>> {
        Wait {
            name: self.name().to_owned().into(),
            timeout: Some(timeout),
            key: Whole,
            output: Some,
            input: PhantomData,
        }
    }

    pub(crate) fn encode(&self, value: Envelope<T>) -> Result<String> {
        check_name("a signal", &self.name)?;
        encode(&value, format_args!("the signal {:?}", self.name), PAYLOAD_LIMIT)
    }
}

impl<T> Clone for Signal<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), value: PhantomData }
    }
}

impl<T> fmt::Debug for Signal<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Signal").field(&self.name).finish()
    }
}

/// The node that [`Signal::wait`] and [`Signal::wait_at_most`] return.
pub struct Wait<I, T, Heard, K = Whole> {
    name: Name,
    timeout: Option<Duration>,
    key: K,
    output: fn(Option<T>) -> Option<Heard>,
    input: PhantomData<fn(I)>,
}

impl<I, T, Heard> Wait<I, T, Heard> {
    /// Says what the wait is about, in the place of its whole input: see [`Durable::key`](crate::Durable::key).
    /// An answer holds for any input with that key, so leave out nothing that the answer depends on.
    pub fn key<K: Serialize, F: Fn(&I) -> K + Send + Sync>(self, key: F) -> Wait<I, T, Heard, Part<F>> {
        Wait { name: self.name, timeout: self.timeout, key: Part(key), output: self.output, input: PhantomData }
    }
}

impl<I: Send, T: Payload, Heard: Send, K: Key<I>> Node<I, (I, Heard)> for Wait<I, T, Heard, K> {
    async fn act(&self, input: I, cx: &mut Context) -> reflow_core::Result<(I, Heard)> {
        // The key need not be `Send`, so it is gone before the wait begins.
        let heard = { cx.wait_for(self.name.clone(), &self.key.of(&input), self.timeout) }.await?;
        Ok((input, (self.output)(heard).ok_or("a wait with no timeout has ended with no signal")?))
    }

    fn name(&self) -> Name {
        self.name.clone()
    }

    fn shape(&self) -> Shape {
        let time = self.timeout.map(|timeout| format!(" up to {timeout:?}")).unwrap_or_default();
        Shape::new(self.name.clone()).note(format!("{WAITS}{time} for a signal")).saving::<T>()
    }
}

impl<I, T, Heard, K> fmt::Debug for Wait<I, T, Heard, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wait").field("signal", &self.name).field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
