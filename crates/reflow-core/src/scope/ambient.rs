//! The scope of the step that this thread is polling, for work that starts without a `Context`.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::{Anchor, Controls, Scope};
use crate::path::Counted;
use crate::{Name, Observer};

thread_local!(static AMBIENT: RefCell<Scope> = const { RefCell::new(Scope { controls: None, anchor: None }) });

#[inline]
fn read<T>(read: impl FnOnce(&Scope) -> T) -> Option<T> {
    AMBIENT.try_with(|ambient| Some(&*ambient.borrow()).filter(|scope| !scope.is_empty()).map(read)).ok().flatten()
}

impl Scope {
    /// Runs `work` with this as the thread's scope, as part of a poll of `observer`'s step.
    pub(super) fn lend(&mut self, observer: Option<&Arc<dyn Observer>>, work: &mut dyn FnMut()) {
        struct Lent<'a>(&'a mut Scope);

        impl Lent<'_> {
            fn swap(&mut self) {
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
pub(crate) struct Birthplace(Option<(Weak<Controls>, Option<Weak<Anchor>>)>);

impl Birthplace {
    #[inline]
    pub fn here() -> Self {
        Self(
            read(|scope| Some((Arc::downgrade(scope.controls.as_ref()?), scope.anchor.as_ref().map(Arc::downgrade))))
                .flatten(),
        )
    }

    /// Which stream of this name it is within its step. Streams start in any order, but are made in one.
    pub fn number_stream(&self, name: &Name) -> Option<u32> {
        Some(self.0.as_ref()?.1.as_ref()?.upgrade()?.number(Counted::Streams(name.clone()), 1))
    }

    /// The scope around the work, which is starting now.
    #[inline]
    pub fn scope(self) -> Scope {
        let made_in = |(controls, anchor): (Weak<Controls>, Option<Weak<Anchor>>)| {
            let anchor = match anchor {
                Some(anchor) => Some(anchor.upgrade()?),
                None => None,
            };
            Some(Scope { controls: Some(controls.upgrade()?), anchor })
        };
        read(Scope::clone).or_else(|| self.0.and_then(made_in)).unwrap_or_default()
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
