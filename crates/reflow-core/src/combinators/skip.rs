use std::fmt;

use crate::wrapper::wraps;
use crate::{Context, Name, Node, NodeExt, Result, Shape, Wrapper};

/// A conditional step, whose output is `None` when it is skipped. Made by
/// [`skip_if`](crate::NodeExt::skip_if).
pub struct Skip<N, F> {
    node: N,
    wrapper: SkipIf<F>,
}

impl<N, F> Skip<N, F> {
    pub(crate) fn new(node: N, reason: Name, condition: F) -> Self {
        Self { node, wrapper: SkipIf { reason, condition } }
    }

    /// For a node from `T` to `T`: a skipped step hands its input on.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// # #[tokio::main] async fn main() -> Result<(), Failure> {
    /// let add_fee = node(|total: u32| total + 5).skip_if("ships free", |total, _| *total >= 100);
    /// assert_eq!(run(&add_fee.pass_through(), 150).await?.value, 150);
    /// # Ok(()) }
    /// ```
    pub fn pass_through<T: Send>(self) -> impl Node<T, T>
    where
        N: Node<T, T>,
        F: Fn(&T, &Context) -> bool + Send + Sync,
    {
        self.node.wrap(PassThrough(self.wrapper))
    }
}

#[diagnostic::do_not_recommend]
impl<I: Send, O: Send, N: Node<I, O>, F> Node<I, Option<O>> for Skip<N, F>
where
    F: Fn(&I, &Context) -> bool + Send + Sync,
{
    wraps!(SkipIf<F>, I => O => Option<O>);
}

impl<N, F> fmt::Debug for Skip<N, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Skip").field("reason", &self.wrapper.reason).finish_non_exhaustive()
    }
}

struct SkipIf<F> {
    reason: Name,
    condition: F,
}

impl<F> SkipIf<F> {
    fn skips<I>(&self, input: &I, cx: &mut Context) -> bool
    where
        F: Fn(&I, &Context) -> bool,
    {
        (self.condition)(input, cx).then(|| cx.skip(&*self.reason)).is_some()
    }
}

impl<I: Send, O: Send, F: Fn(&I, &Context) -> bool + Send + Sync> Wrapper<I, O, Option<O>> for SkipIf<F> {
    const NEEDS_OWN_STEP: bool = true;
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<Option<O>> {
        if self.skips(&input, cx) { Ok(None) } else { node.perform(input, cx).await.map(Some) }
    }

    fn shape(&self, node: Shape) -> Shape {
        node.note(format!("skipped if {}", self.reason))
    }
}

struct PassThrough<F>(SkipIf<F>);

impl<T: Send, F: Fn(&T, &Context) -> bool + Send + Sync> Wrapper<T, T> for PassThrough<F> {
    const NEEDS_OWN_STEP: bool = true;
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<T, T>, input: T, cx: &mut Context) -> Result<T> {
        if self.0.skips(&input, cx) { Ok(input) } else { node.perform(input, cx).await }
    }

    fn shape(&self, node: Shape) -> Shape {
        Wrapper::<T, T, _>::shape(&self.0, node)
    }
}
