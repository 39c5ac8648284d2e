use std::num::NonZeroU32;

use crate::Context;
use crate::notes::Mark;

/// Work whose hints and tags can be taken back, until this is dropped.
pub(crate) struct Tries<'a> {
    pub cx: &'a mut Context,
    pub mark: Mark,
    was_marked: bool,
    outer_attempt: Option<NonZeroU32>,
    outer_asked: Option<u32>,
}

impl<'a> Tries<'a> {
    #[inline]
    pub fn new(cx: &'a mut Context) -> Self {
        Self {
            mark: cx.notes.mark(),
            was_marked: std::mem::replace(&mut cx.is_marked, true),
            outer_attempt: cx.attempt,
            outer_asked: None,
            cx,
        }
    }

    /// The hints and tags that the work has added.
    #[cfg(feature = "journal")]
    pub fn added(&self) -> crate::notes::Notes {
        self.cx.notes.since(&self.mark)
    }

    /// A refusal inside the work is then none of what the step asked before it.
    #[cfg(feature = "journal")]
    pub fn ask_apart(&mut self) {
        self.outer_asked = Some(self.cx.asked.enter());
    }

    pub fn rewind(&mut self) {
        self.cx.notes.rewind(&mut self.mark);
    }
}

impl Drop for Tries<'_> {
    #[inline]
    fn drop(&mut self) {
        (self.cx.is_marked, self.cx.attempt) = (self.was_marked, self.outer_attempt);
        self.outer_asked.into_iter().for_each(|outer| self.cx.asked.leave(outer));
        if !self.was_marked {
            self.cx.notes.unmark();
        }
    }
}
