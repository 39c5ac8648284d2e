use std::sync::{Arc, Mutex};

use super::hooks::settle;
use crate::error::KeptInput;
use crate::scope::catching;
use crate::wrapper::wraps;
use crate::{Context, Node, NodeExt, Result, Settled, Wrapper};

/// A node that keeps a copy of its input. Made by [`keep_input`](crate::NodeExt::keep_input).
#[derive(Debug)]
pub struct KeepInput<N> {
    node: N,
    wrapper: Keeping,
}

impl<N> KeepInput<N> {
    pub(crate) fn new(node: N) -> Self {
        Self { node, wrapper: Keeping }
    }

    /// [`NodeExt::with_settle`](crate::NodeExt::with_settle) for a closure that also sees the
    /// input, as it was before resolve.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() {
    /// let summarise = node(|text: String| text).keep_input().with_settle(|text, summary, cx| {
    ///     let summary = summary?;
    ///     if summary.len() < text.len() {
    ///         return Ok(Settled::Done(summary));
    ///     }
    ///     cx.hint("summary.long", "make it shorter than the text");
    ///     Ok(Settled::Retry)
    /// });
    /// let failure = run(&summarise, "A text".to_string()).await.unwrap_err();
    /// assert_eq!(failure.kind(), ErrorKind::Refused);
    /// # }
    /// ```
    pub fn with_settle<I: Clone + Send + 'static, O: Send, F>(self, settle: F) -> impl Node<I, O>
    where
        N: Node<I, O>,
        F: Fn(&I, Result<O>, &mut Context) -> Result<Settled<O>> + Send + Sync,
    {
        self.node.wrap(Comparing(settle))
    }
}

#[diagnostic::do_not_recommend]
impl<I: Clone + Send + 'static, O: Send, N: Node<I, O>> Node<I, O> for KeepInput<N> {
    wraps!(Keeping, I => O => O);
}

#[derive(Debug)]
struct Keeping;

impl<I: Clone + Send + 'static, O: Send> Wrapper<I, O> for Keeping {
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let kept = input.clone();
        let outcome = node.perform(input, cx).await;
        keep(outcome, kept, cx)
    }
}

struct Comparing<F>(F);

impl<I: Clone + Send + 'static, O: Send, F> Wrapper<I, O> for Comparing<F>
where
    F: Fn(&I, Result<O>, &mut Context) -> Result<Settled<O>> + Send + Sync,
{
    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let kept = input.clone();
        let outcome = node.perform(input, cx).await;
        let settled = catching(|| settle(outcome, cx, |outcome, cx| (self.0)(&kept, outcome, cx))).flatten();
        keep(settled, kept, cx)
    }
}

/// Leaves the input where a failure will find it.
#[inline]
fn keep<O>(outcome: Result<O>, input: impl Send + 'static, cx: &mut Context) -> Result<O> {
    let kept = || Some(KeptInput { value: Arc::new(Mutex::new(input)), member: None });
    match (outcome, &mut cx.batch) {
        (Err(error), _) => Err(error.edit(|error| error.input = kept())),
        (output, Some(batch)) => {
            batch.kept = kept();
            output
        }
        (output, None) => output,
    }
}
