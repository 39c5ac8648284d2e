use crate::scope::Birthplace;
use crate::{Envelope, Failure, Node, RunOptions};

/// Runs a node on a value or an [`Envelope`].
///
/// Dropping the future stops the run. For a deadline, a cancel that keeps the trace, or live
/// events, see [`RunOptions`]. A run that starts inside a step has that step's options.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let shout = node(|text: &str| text.to_uppercase()).named("shout");
/// let output = run(&shout, "hello").await?;
/// assert_eq!(output.value, "HELLO");
/// println!("{}", output.trace());
/// # Ok(()) }
/// ```
#[inline]
pub fn run<I: Send, O: Send>(
    node: &impl Node<I, O>,
    input: impl Into<Envelope<I>> + Send,
) -> impl Future<Output = Result<Envelope<O>, Failure>> + Send {
    RunOptions::new().run(node, input)
}

impl RunOptions {
    /// [`run`] with these options.
    #[inline]
    pub fn run<I: Send, O: Send>(
        self,
        node: &impl Node<I, O>,
        input: impl Into<Envelope<I>> + Send,
    ) -> impl Future<Output = Result<Envelope<O>, Failure>> + Send {
        let birthplace = Birthplace::here(None);
        async move {
            let Envelope { value, context: mut cx } = input.into();
            let (place, was_untimed) = (cx.outermost_place(node.name()), cx.clock.is_off);
            cx.clock.is_off |= self.untimed;
            cx.trace.reserve_for_run();
            let outcome = match self.is_empty() && birthplace.is_nowhere() && cx.is_plain() {
                true => cx.run_at(&place, node, value).await,
                false => cx.outermost(self, &birthplace.around(), &place, node, value).await,
            };
            cx.clock.is_off = was_untimed;
            cx.seal(outcome)
        }
    }
}
