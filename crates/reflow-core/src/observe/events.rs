use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Waker};
use std::time::Duration;

use futures_util::Stream;

use crate::sync::lock;
use crate::{Context, Error, Hint, Observer, Status, Step};

/// Something that happened in a run. Each `path` is a step's [path](Context::path).
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Event {
    /// A step started.
    Started { path: Arc<str>, step: Step },
    /// A step ended, in any way but a skip.
    Finished { path: Arc<str>, step: Step },
    /// A step was skipped.
    Skipped { path: Arc<str>, reason: String },
    /// A step failed with `error`, and starts this `attempt` after `wait`.
    Retried { path: Arc<str>, attempt: u32, error: Error, wait: Duration },
    /// A step left a hint.
    Hint { path: Arc<str>, hint: Hint },
    /// A step streamed text. It is never dropped: pieces are joined for a reader that is behind.
    Delta { path: Arc<str>, text: String },
    /// The text that this step streamed is void, since it did not end well. A retry or a fallback
    /// may stream another. Never dropped.
    Retracted { path: Arc<str> },
    /// This many events were dropped here, because [`Events::CAPACITY`] were waiting.
    Missed(u64),
    /// The run ended, with this cause if it failed. Always the last event, and never dropped.
    Ended(Option<Error>),
}

/// A listener for one run, and the stream of what it hears.
///
/// The run never waits for the stream's reader. For a stream of items,
/// [`Ended`](Event::Ended) comes once the stream is gone and its items are dropped or
/// [collected](crate::collect).
///
/// ```
/// # use reflow_core::prelude::*;
/// use futures::StreamExt;
/// use reflow_core::{Event, events};
///
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let (listener, mut events) = events();
/// let progress = tokio::spawn(async move {
///     while let Some(event) = events.next().await {
///         if let Event::Finished { path, step } = event {
///             println!("{path} {}", step.status());
///         }
///     }
/// });
/// RunOptions::new().observe(listener).run(&node(|n: u32| n + 1), 1).await?;
/// # progress.await.unwrap(); Ok(()) }
/// ```
pub fn events() -> (impl Observer, Events) {
    let shared = Arc::<Shared>::default();
    let listener = Listener { sender: Arc::new(Sender(shared.clone())), path: Arc::default(), has_text: false.into() };
    (listener, Events { shared, taken: VecDeque::new() })
}

/// The stream of [`Event`]s that [`events`] returns.
pub struct Events {
    shared: Arc<Shared>,
    /// Out of the queue, and not yet read.
    taken: VecDeque<Event>,
}

/// Up to this many events leave the queue at once, to spare the lock.
const HANDFUL: usize = 64;

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_lost_reader: AtomicBool,
}

impl Events {
    /// How many events wait for a slow reader before newer ones are dropped and counted, or
    /// joined if they are text.
    pub const CAPACITY: usize = 4096;
}

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    /// How many have been read.
    read: u64,
    /// How many of those the reader may still hold. They count towards the capacity.
    taken: usize,
    /// The number of each step's latest delta that found the queue full, until it is read.
    joinable: HashMap<Arc<str>, u64>,
    ended: bool,
    reader: Option<Waker>,
}

impl Queue {
    #[inline]
    fn push(&mut self, event: Event) {
        if self.events.capacity() == 0 {
            self.events.reserve(HANDFUL / 2);
        }
        let is_full = self.events.len() + self.taken >= Events::CAPACITY;
        match &event {
            Event::Delta { path, text } if is_full => {
                let place = self.joinable.get(path).and_then(|number| number.checked_sub(self.read));
                if let Some(Event::Delta { text: so_far, .. }) = place.and_then(|at| self.events.get_mut(at as usize)) {
                    return so_far.push_str(text);
                }
                self.joinable.insert(path.clone(), self.read + self.events.len() as u64);
            }
            // Later text must not be joined to what came before this.
            Event::Delta { path, .. } | Event::Retracted { path } => _ = self.joinable.remove(path),
            Event::Ended(_) => self.ended = true,
            _ if is_full => {
                return match self.events.back_mut() {
                    Some(Event::Missed(count)) => *count += 1,
                    _ => self.events.push_back(Event::Missed(1)),
                };
            }
            _ => {}
        }
        self.events.push_back(event);
    }

    fn pop(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        if let Event::Delta { path, .. } = &event
            && self.joinable.get(path) == Some(&self.read)
        {
            self.joinable.remove(path);
        }
        self.read += 1;
        Some(event)
    }
}

impl Stream for Events {
    type Item = Event;

    #[inline]
    fn poll_next(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Option<Event>> {
        match self.taken.pop_front() {
            None => self.poll_queue(task),
            event => Poll::Ready(event),
        }
    }
}

impl Events {
    fn poll_queue(&mut self, task: &mut task::Context<'_>) -> Poll<Option<Event>> {
        let mut queue = lock(&self.shared.queue);
        let event = queue.pop();
        if queue.events.len() <= HANDFUL && queue.joinable.is_empty() {
            std::mem::swap(&mut queue.events, &mut self.taken);
            queue.read += self.taken.len() as u64;
        }
        queue.taken = self.taken.len();
        if event.is_some() || queue.ended {
            return Poll::Ready(event);
        }
        queue.reader = Some(task.waker().clone());
        Poll::Pending
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.shared.has_lost_reader.store(true, Ordering::Relaxed);
        let unread = std::mem::replace(&mut *lock(&self.shared.queue), Queue { ended: true, ..Queue::default() });
        drop(unread);
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

struct Sender(Arc<Shared>);

impl Sender {
    #[inline]
    fn send(&self, event: Event) {
        let mut queue = lock(&self.0.queue);
        if queue.ended {
            return;
        }
        queue.push(event);
        let reader = queue.reader.take();
        drop(queue);
        reader.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        // Unless the run has said how it ended, it was dropped before it began.
        if !lock(&self.0.queue).ended {
            self.send(Event::Ended(Some(Error::cancelled())));
        }
    }
}

struct Listener {
    sender: Arc<Sender>,
    path: Arc<str>,
    has_text: AtomicBool,
}

impl Observer for Listener {
    fn start(&self, step: &Step, cx: &Context) -> Option<Arc<dyn Observer>> {
        if self.sender.0.has_lost_reader.load(Ordering::Relaxed) {
            return None;
        }
        let path: Arc<str> = if self.path.is_empty() || step.depth() == 0 {
            cx.path().into()
        } else {
            let mut path = String::with_capacity(self.path.len() + 32) + &self.path;
            step.extend_path(&mut path);
            path.into()
        };
        self.sender.send(Event::Started { path: path.clone(), step: step.clone() });
        Some(Arc::new(Self { sender: self.sender.clone(), path, has_text: false.into() }))
    }

    fn wraps_polls(&self) -> bool {
        false
    }

    fn hint(&self, hint: &Hint, _: &Context) {
        self.sender.send(Event::Hint { path: self.path.clone(), hint: hint.clone() });
    }

    fn delta(&self, text: &str, _: &Context) {
        self.has_text.store(true, Ordering::Relaxed);
        self.sender.send(Event::Delta { path: self.path.clone(), text: text.into() });
    }

    fn retry(&self, path: &str, attempt: u32, error: &Error, wait: Duration) {
        self.sender.send(Event::Retried { path: path.into(), attempt, error: error.without_values(), wait });
    }

    fn finish(&self, step: &Step, _: &Context) {
        let path = self.path.clone();
        if !matches!(step.status(), Status::Done | Status::Skipped) && self.has_text.load(Ordering::Relaxed) {
            self.sender.send(Event::Retracted { path: path.clone() });
        }
        self.sender.send(match (step.status(), step.skip_reason()) {
            (Status::Skipped, Some(reason)) => Event::Skipped { path, reason: reason.into() },
            _ => Event::Finished { path, step: step.clone() },
        });
    }

    fn end(&self, error: Option<&Error>) {
        self.sender.send(Event::Ended(error.map(Error::without_values)));
    }
}
