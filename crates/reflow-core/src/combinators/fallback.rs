use super::retry::Tries;
use crate::{Context, Name, Node, Result, Shape};

/// Runs `second` on the same input if `first` fails, permanently or not. [`or`](crate::NodeExt::or)
/// is the method form.
///
/// Like a retry's next attempt, `second` sees the hints of the steps that failed. If both fail,
/// the error is the second's, and the trace has both. An interruption passes straight through.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let decimal = try_node(|text: &str| Ok(text.parse::<u32>()?));
/// let hex = try_node(|text: &str| Ok(u32::from_str_radix(text, 16)?));
/// assert_eq!(run(&fallback(decimal, hex), "ff").await?.value, 255);
/// # Ok(()) }
/// ```
pub fn fallback<I: Clone + Send, O: Send>(first: impl Node<I, O>, second: impl Node<I, O>) -> impl Node<I, O> {
    Fallback { first, second }
}

struct Fallback<First, Second> {
    first: First,
    second: Second,
}

impl<I: Clone + Send, O: Send, First: Node<I, O>, Second: Node<I, O>> Node<I, O> for Fallback<First, Second> {
    async fn act(&self, input: I, cx: &mut Context) -> Result<O> {
        let (mut tries, spare) = (Tries::new(cx), input.clone());
        match super::unnested(tries.cx.run(&self.first, input)).await {
            Err(error) if !error.is_interruption() => tries.rewind(),
            outcome => return outcome,
        }
        drop(tries);
        super::unnested(cx.run(&self.second, spare)).await
    }

    fn name(&self) -> Name {
        "fallback".into()
    }

    fn shape(&self) -> Shape {
        Shape::sequence(self.name(), vec![self.first.shape(), self.second.shape().note("on failure")])
    }
}
