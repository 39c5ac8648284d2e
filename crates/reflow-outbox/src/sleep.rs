//! Pausing a job until a time.

use std::fmt;
use std::marker::PhantomData;
use std::time::{Duration, SystemTime};

use reflow_core::{Context, Error, Name, Node, Recalled, Result, Shape};
use serde::Serialize;

use crate::codec::{millis, raw};
use crate::entry::{Asked, Entry};
use crate::journal::Journal;
use crate::key::{Key, Part, Whole};
use crate::scribe::Write;
use crate::signal::WAITS;
use crate::sql::sql;

/// A sleep is a wait that times out, under a name that no signal can have.
pub(crate) const ALARM: &str = "\tsleep";

/// A node that pauses the job for this long, and passes its input on.
///
/// The time counts from when the job first gets here, across restarts. The sleep belongs to its
/// input, as a checkpoint does. Outside a job, the task sleeps.
pub fn sleep<I: Send>(duration: Duration) -> Sleep<I> {
    Sleep { length: Box::new(move |_| duration), key: Whole, input: PhantomData }
}

/// As [`sleep`], until the time that `time` gives when the job first gets here.
pub fn sleep_until<I: Send>(time: impl Fn(&I) -> SystemTime + Send + Sync + 'static) -> Sleep<I> {
    let length = move |input: &I| time(input).duration_since(SystemTime::now()).unwrap_or_default();
    Sleep { length: Box::new(length), key: Whole, input: PhantomData }
}

/// The node that [`sleep`] and [`sleep_until`] return.
pub struct Sleep<I, K = Whole> {
    length: Box<dyn Fn(&I) -> Duration + Send + Sync>,
    key: K,
    input: PhantomData<fn(I)>,
}

impl<I> Sleep<I> {
    /// Says what makes two inputs the same: see [`Durable::key`](crate::Durable::key).
    pub fn key<K: Serialize, F: Fn(&I) -> K + Send + Sync>(self, key: F) -> Sleep<I, Part<F>> {
        Sleep { length: self.length, key: Part(key), input: PhantomData }
    }
}

impl<I: Send, K: Key<I>> Node<I, I> for Sleep<I, K> {
    async fn act(&self, input: I, cx: &mut Context) -> Result<I> {
        let length = (self.length)(&input);
        if cx.journal().is_none() {
            tokio::time::sleep(length).await;
        } else {
            { cx.wait_for::<(), _>(ALARM.into(), &self.key.of(&input), Some(length)) }.await?;
        }
        Ok(input)
    }

    fn name(&self) -> Name {
        "sleep".into()
    }

    fn shape(&self) -> Shape {
        Shape::new("sleep").note(format!("{WAITS} for its time"))
    }
}

impl<I, K> fmt::Debug for Sleep<I, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").finish_non_exhaustive()
    }
}

impl Journal {
    /// Ends the sleep `id` if its time has come, or pauses it.
    pub(crate) async fn sleep(&self, id: &str, length: Duration) -> Result<Recalled> {
        let (now,) = sql("SELECT {now}").first(self.pool()).await?.unwrap_or((0,));
        let (commit, is_over) = {
            let state = &mut *self.state();
            let known = state.book.get(id).and_then(|entry| entry.until);
            // The clock and the length are both rounded down.
            let until = known.unwrap_or(now + millis(length) + if length.is_zero() { 0 } else { 2 });
            let is_over = until <= now;
            if !is_over {
                state.paused.insert(id.into(), (String::new(), 0));
            }
            let note = |entry: &mut Entry| {
                entry.wait = Some(Asked { signal: String::new(), about: raw("null".into()), taken: None });
                (entry.until, entry.timed_out) = (Some(until), is_over);
            };
            ((is_over || known.is_none()).then(|| self.put(state, id, Write::default(), note)), is_over)
        };
        if let Some(commit) = commit {
            self.committed(commit).await?;
        }
        if is_over { Ok(Recalled::Nothing) } else { Err(Error::paused("sleeping")) }
    }
}
