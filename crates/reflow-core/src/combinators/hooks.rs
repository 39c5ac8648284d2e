//! Closures added to a node's resolve and settle phases.

use crate::executor::Offer;
use crate::{Context, Node, Result, Settled, Wrapper};

pub(crate) struct WithResolve<F>(pub F);

impl<I: Send, O: Send, F: Fn(&mut I, &mut Context) -> Result<()> + Send + Sync> Wrapper<I, O> for WithResolve<F> {
    #[inline]
    async fn around(&self, node: &impl Node<I, O>, mut input: I, cx: &mut Context) -> Result<O> {
        (self.0)(&mut input, cx).map_err(|error| cx.unresolved(error))?;
        node.perform(input, cx).await
    }
}

pub(crate) struct WithSettle<F>(pub F);

impl<I: Send, O: Send, F> Wrapper<I, O> for WithSettle<F>
where
    F: Fn(Result<O>, &mut Context) -> Result<Settled<O>> + Send + Sync,
{
    #[inline]
    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let outcome = node.perform(input, cx).await;
        settle(outcome, cx, &self.0)
    }
}

#[inline]
pub(super) fn settle<O>(
    outcome: Result<O>,
    cx: &mut Context,
    settle: impl FnOnce(Result<O>, &mut Context) -> Result<Settled<O>>,
) -> Result<O> {
    let (offer, outcome) = Offer::new(outcome, cx.phase, cx)?;
    offer.judged(settle(outcome, cx), cx)
}
