use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::{Anchor, Cancel, Controls, Scope};
use crate::observe::both;
use crate::{Observer, Path};

/// What holds for a whole run: its deadline, cancellation, observers and extensions.
///
/// Whatever starts inside one of its steps inherits them: a fork, a pool, a stream or another run.
/// They end with the run: its output is free of them.
///
/// ```
/// # use reflow_core::prelude::*;
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() {
/// let stuck = async_node(|()| std::future::pending::<Result<()>>()).named("stuck");
/// let options = RunOptions::new().deadline_in(Duration::from_millis(5));
/// let failure = options.run(&stuck, ()).await.unwrap_err();
/// assert_eq!((failure.kind(), failure.path()), (ErrorKind::Deadline, "stuck"));
/// # }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct RunOptions {
    controls: Option<Arc<Controls>>,
    #[cfg(feature = "tokio")]
    time: Option<std::time::Duration>,
    pub(crate) observer: Option<Arc<dyn Observer>>,
    pub(crate) untimed: bool,
}

impl RunOptions {
    /// The defaults: timed steps, and no deadline, cancellation, observer or extension.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Fails the run with [`ErrorKind::Deadline`](crate::ErrorKind::Deadline) at this instant.
    /// Nodes read it with [`Context::deadline`](crate::Context::deadline). Of several deadlines the earliest holds.
    #[cfg(feature = "tokio")]
    pub fn deadline(self, at: impl Into<tokio::time::Instant>) -> Self {
        self.control(|controls| controls.shorten(super::Deadline { at: at.into(), timeout: None }))
    }

    /// A [`deadline`](Self::deadline) this long after the start of each run that has these options.
    #[cfg(feature = "tokio")]
    pub fn deadline_in(self, time: std::time::Duration) -> Self {
        Self { time: Some(self.time.map_or(time, |other| other.min(time))), ..self }
    }

    /// Fails the run with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled) once `signal`
    /// completes: Ctrl-C, a channel, a cancellation token. No step starts after that.
    pub fn cancel_on(self, signal: impl Future + Send + 'static) -> Self {
        self.control(|controls| controls.cancels.push(Cancel::on(signal)))
    }

    /// Adds an observer, such as the listener of [`events`](crate::events).
    pub fn observe(mut self, observer: impl Observer) -> Self {
        self = self.control(|controls| {
            controls.is_tracked = true;
            controls.replaces_tracing |= observer.replaces_tracing();
        });
        self.observer = both(self.observer, Some(Arc::new(observer)));
        self
    }

    /// Adds a value that every node can find by its type, with [`Context::extension`](crate::Context::extension).
    pub fn extension(self, value: impl Any + Send + Sync) -> Self {
        self.control(|controls| {
            controls.is_tracked = true;
            controls.extensions.push(Arc::new(value));
        })
    }

    /// Leaves behind the deadline, cancellation, observers and extensions of the step in which
    /// this run or stream starts: for work that is to outlive that step, or is none of its business.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let has_tenant = context_node(|(), cx| Ok(cx.extension::<&str>().is_some()));
    /// let both = compose("both", has_tenant, async |has_tenant, (), _| {
    ///     let apart = RunOptions::new().detached().run(has_tenant, ()).await?;
    ///     Ok((run(has_tenant, ()).await?.value, apart.value))
    /// });
    /// assert_eq!(RunOptions::new().extension("acme").run(&both, ()).await?.value, (true, false));
    /// # Ok(()) }
    /// ```
    pub fn detached(self) -> Self {
        self.control(|controls| controls.is_detached = true)
    }

    /// Gives steps the paths of this [version](crate::Context::path_version), so that a run finds
    /// what an earlier release stored under them. In version 1, a run inside a step has only the
    /// options that its envelope brings.
    #[doc(hidden)]
    pub fn path_version(self, version: u32) -> Self {
        self.control(|controls| controls.has_first_paths = version < 2)
    }

    /// Reads no clock: steps have no start and a duration of zero.
    #[inline]
    pub fn untimed(mut self) -> Self {
        self.untimed = true;
        self
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        #[cfg(feature = "tokio")]
        if self.time.is_some() {
            return false;
        }
        self.controls.is_none()
    }

    /// The controls, for a run that starts now.
    pub(crate) fn start(self) -> Option<Arc<Controls>> {
        #[cfg(feature = "tokio")]
        if let Some(time) = self.time {
            return self.deadline(crate::wait::after(time)).controls;
        }
        self.controls
    }

    /// The scope of a run or a stream that starts now, before it meets what is around it.
    pub(crate) fn into_scope(mut self) -> Scope {
        let anchor = self.observer.take().map(|observer| Anchor::at(Path::default(), Some(observer)));
        Scope { controls: self.start(), anchor }
    }

    pub(crate) fn control(mut self, change: impl FnOnce(&mut Controls)) -> Self {
        change(Arc::make_mut(self.controls.get_or_insert_default()));
        self
    }
}

impl fmt::Debug for RunOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut options = f.debug_struct("RunOptions");
        options.field("observed", &self.observer.is_some()).field("untimed", &self.untimed).finish_non_exhaustive()
    }
}
