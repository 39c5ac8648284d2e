//! Run options that hold for one node.

use crate::{Context, Node, Result, RunOptions, Wrapper};

pub(crate) struct WithOptions<F>(pub F);

impl<I: Send, O: Send, F: Fn(&Context) -> RunOptions + Send + Sync> Wrapper<I, O> for WithOptions<F> {
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let options = (self.0)(cx);
        super::unnested(cx.perform_with(options, node, input)).await
    }
}

/// A deadline that interrupts the steps inside, and leaves as an ordinary error.
#[cfg(feature = "tokio")]
pub(crate) struct Timeout(pub std::time::Duration);

#[cfg(feature = "tokio")]
impl<I: Send, O: Send> Wrapper<I, O> for Timeout {
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
        let deadline = crate::scope::Deadline { at: crate::wait::after(self.0), timeout: Some(self.0) };
        let comes_first = cx.deadline().is_none_or(|outer| deadline.at < outer);
        let options = RunOptions::new().control(|controls| controls.shorten(deadline));
        super::unnested(cx.perform_with(options, node, input)).await.map_err(|error| {
            let is_ours = comes_first && error.kind() == crate::ErrorKind::TimedOut;
            if is_ours { error.edit(|error| error.interrupts = false) } else { error }
        })
    }

    fn shape(&self, node: crate::Shape) -> crate::Shape {
        node.note(format!("within {:?}", self.0))
    }
}
