//! The one way to run a step. Its caller [opens](Open) it, the node [performs](crate::Node::perform)
//! in it with all its wrappers, and the caller closes it, whatever happens.

mod open;
mod phases;
mod scoped;
mod tries;

pub use open::MAX_DEPTH;
pub(crate) use open::{Counts, Open};
pub(crate) use phases::{Offer, phases};
pub(crate) use tries::Tries;

use crate::{Context, Node, Result, Segment};

impl Context {
    /// Runs a node as a step inside the current one.
    #[doc(alias = "Do")]
    #[inline]
    #[expect(clippy::manual_async_fn, reason = "a stated `Send` lets nodes run themselves")]
    pub fn run<I: Send, O: Send>(
        &mut self,
        node: &(impl Node<I, O> + ?Sized),
        input: I,
    ) -> impl Future<Output = Result<O>> + Send {
        async move {
            let place = self.place(node.name());
            let mut step = Open::step(self, &place, node.role().kind, false);
            step.admit()?;
            let outcome = node.perform(input, step.cx).await;
            step.close(outcome)
        }
    }

    /// [`run`](Self::run) for a caller that knows the step's place.
    #[inline]
    pub(crate) fn run_at<I: Send, O: Send>(
        &mut self,
        place: &Segment,
        node: &impl Node<I, O>,
        input: I,
    ) -> impl Future<Output = Result<O>> {
        self.step(place, false, node, input)
    }

    /// See [`Open::step`].
    #[inline(always)]
    #[expect(clippy::manual_async_fn, reason = "only a block can be inlined")]
    pub(crate) fn step<I: Send, O: Send>(
        &mut self,
        place: &Segment,
        follows: bool,
        node: &impl Node<I, O>,
        input: I,
    ) -> impl Future<Output = Result<O>> {
        #[inline(always)]
        async move {
            let mut step = Open::step(self, place, node.role().kind, follows);
            step.admit()?;
            let outcome = node.perform(input, step.cx).await;
            step.close(outcome)
        }
    }
}
