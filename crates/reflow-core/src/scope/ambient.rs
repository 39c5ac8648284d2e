//! The scope of the step that this thread is polling, for work that starts without a `Context`.

use std::cell::{Cell, RefCell};
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use super::{Anchor, Controls, Scope};
use crate::path::Counted;
use crate::{Name, Observer};

thread_local! {
    static AMBIENT: RefCell<Scope> = const { RefCell::new(Scope { controls: None, anchor: None }) };
    /// The address of that scope's controls. This is quicker to ask, as it has no destructor.
    static LENT: Cell<Option<NonZeroUsize>> = const { Cell::new(None) };
}

#[inline(always)]
fn read<T>(read: impl FnOnce(&Scope) -> T) -> Option<T> {
    LENT.get().and_then(|_| AMBIENT.try_with(|ambient| read(&ambient.borrow())).ok())
}

#[inline(always)]
fn address(controls: &Arc<Controls>) -> NonZeroUsize {
    NonNull::from(&**controls).addr()
}

/// Whether the thread's scope has these very controls.
#[inline(always)]
pub(super) fn has(controls: &Arc<Controls>) -> bool {
    LENT.get() == Some(address(controls))
}

pub(super) fn controls() -> Option<Arc<Controls>> {
    read(|scope| scope.controls.clone())?
}

impl Scope {
    /// Runs `work` with this as the thread's scope, as part of a poll of `observer`'s step. If it
    /// `shares_controls`, those of the thread stay.
    #[inline]
    pub(super) fn lend(&mut self, shares_controls: bool, observer: Option<&Arc<dyn Observer>>, work: &mut dyn FnMut()) {
        struct Lent<'a>(&'a mut Scope, bool);

        impl Lent<'_> {
            #[inline]
            fn swap(&mut self) {
                let Self(scope, shares_controls) = self;
                let _ = AMBIENT.try_with(|ambient| {
                    let mut ambient = ambient.borrow_mut();
                    std::mem::swap(&mut scope.anchor, &mut ambient.anchor);
                    if !*shares_controls {
                        LENT.set(scope.controls.as_ref().map(address));
                        std::mem::swap(&mut scope.controls, &mut ambient.controls);
                    }
                });
            }
        }

        impl Drop for Lent<'_> {
            #[inline]
            fn drop(&mut self) {
                self.swap();
                if !self.1 {
                    super::calm::end();
                }
            }
        }

        let mut lent = Lent(self, shares_controls);
        lent.swap();
        match observer {
            Some(observer) => observer.poll(work),
            None => work(),
        }
    }
}

/// Where a run or a stream was made. It belongs to the step that first polls it; or else, as when
/// it is spawned, to this one, unless that has ended.
pub(crate) struct Birthplace(Option<Box<MadeIn>>);

struct MadeIn {
    controls: Weak<Controls>,
    anchor: Option<Weak<Anchor>>,
    stream: Option<u32>,
}

/// The step that a run or a stream belongs to. Empty if there is none, or it has no options.
#[derive(Default)]
pub(crate) struct Around {
    pub scope: Scope,
    /// Which of that step's streams of its name this is. They start in any order, but are made in one.
    pub stream: Option<u32>,
}

impl Birthplace {
    /// For a run, or for a `stream` of this name.
    #[inline]
    pub fn here(stream: Option<&Name>) -> Self {
        let here = |Scope { controls, anchor }: &Scope| {
            let stream =
                anchor.as_ref().zip(stream).map(|(anchor, name)| anchor.number(Counted::Streams(name.clone()), 1));
            let (controls, anchor) = (Arc::downgrade(controls.as_ref()?), anchor.as_ref().map(Arc::downgrade));
            Some(Box::new(MadeIn { controls, anchor, stream }))
        };
        Self(read(here).flatten())
    }

    /// Whether nothing is [`around`](Self::around) the work.
    #[inline(always)]
    pub fn is_nowhere(&self) -> bool {
        self.0.is_none() && LENT.get().is_none()
    }

    /// What is around the work, which is starting now.
    #[inline]
    pub fn around(&self) -> Around {
        let made_in = || {
            let MadeIn { controls, anchor, .. } = self.0.as_deref()?;
            let anchor = anchor.as_ref().map_or(Some(None), |anchor| anchor.upgrade().map(Some))?;
            Some(Scope { controls: Some(controls.upgrade()?), anchor })
        };
        // Under the first paths it has no number among the step's calls, and so no checkpoints of its own.
        let adopts = |scope: &Scope| scope.controls.as_ref().is_none_or(|controls| !controls.has_first_paths);
        Around {
            scope: read(Scope::clone).or_else(made_in).filter(adopts).unwrap_or_default(),
            stream: self.0.as_ref().and_then(|made| made.stream),
        }
    }
}

/// Keeps the caller's spans current in work that moves to another task or thread.
pub(crate) struct Caller {
    observer: Option<Arc<dyn Observer>>,
    #[cfg(feature = "tracing")]
    span: tracing::Span,
}

impl Caller {
    pub fn current() -> Self {
        Self {
            observer: read(|scope| scope.anchor.as_ref()?.nearest_observer()).flatten(),
            #[cfg(feature = "tracing")]
            span: tracing::Span::current(),
        }
    }

    /// Fills in what this caller lacks from the code that is running now.
    pub fn or_current(self) -> Self {
        Self {
            observer: self.observer.or(Self::current().observer),
            #[cfg(feature = "tracing")]
            span: self.span.or_current(),
        }
    }

    /// Runs `work` in `scope`. `None` if an observer breaks its promise to poll.
    pub fn run<R>(&self, scope: &mut Scope, work: impl FnOnce() -> R) -> Option<R> {
        let (mut work, mut output) = (Some(work), None);
        scope.lend(false, self.observer.as_ref(), &mut || {
            #[cfg(feature = "tracing")]
            let _entered = self.span.enter();
            output = work.take().map(|work| work());
        });
        output
    }
}
