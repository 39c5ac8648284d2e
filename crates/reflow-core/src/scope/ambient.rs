//! The scope of the step that this thread is polling, for work that starts without a `Context`.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};

use super::{Anchor, Controls, Scope};
use crate::path::Counted;
use crate::{Name, Observer};

thread_local! {
    static AMBIENT: RefCell<Scope> = const { RefCell::new(Scope { controls: None, anchor: None }) };
    /// Whether that scope has anything. This is quicker to ask, as it has no destructor.
    static IS_LENT: Cell<bool> = const { Cell::new(false) };
}

#[inline(always)]
fn read<T>(read: impl FnOnce(&Scope) -> T) -> Option<T> {
    if IS_LENT.get() { AMBIENT.try_with(|ambient| read(&ambient.borrow())).ok() } else { None }
}

impl Scope {
    /// Runs `work` with this as the thread's scope, as part of a poll of `observer`'s step.
    pub(super) fn lend(&mut self, observer: Option<&Arc<dyn Observer>>, work: &mut dyn FnMut()) {
        struct Lent<'a>(&'a mut Scope);

        impl Lent<'_> {
            fn swap(&mut self) {
                IS_LENT.set(!self.0.is_empty());
                let _ = AMBIENT.try_with(|ambient| std::mem::swap(self.0, &mut ambient.borrow_mut()));
            }
        }

        impl Drop for Lent<'_> {
            fn drop(&mut self) {
                self.swap();
            }
        }

        let mut lent = Lent(self);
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
        self.0.is_none() && !IS_LENT.get()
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
        scope.lend(self.observer.as_ref(), &mut || {
            #[cfg(feature = "tracing")]
            let _entered = self.span.enter();
            output = work.take().map(|work| work());
        });
        output
    }
}
