use crate::executor::Tries;
use crate::{Context, ErrorKind, Name, Node, Result, Shape};

/// Runs `second` on the same input if `first` fails, permanently or not. [`or`](crate::NodeExt::or)
/// is the method form.
///
/// Like a retry's next attempt, `second` sees the hints of the steps that failed. If both fail,
/// the error is the second's, and the trace has both. An interruption passes straight through.
/// A job that is resumed goes the way that it went before.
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
        let (choice, asked, spare) = (cx.begin_choice(), cx.asked.len(), input.clone());
        let mut tries = Tries::new(cx);
        let error = match super::unnested(tries.cx.run(&self.first, input)).await {
            Err(error) if !error.is_interruption() || error.outrun(choice).is_some() => error,
            outcome => return outcome,
        };
        let start = tries.mark.clone();
        tries.rewind();
        drop(tries);
        if let Some(level) = choice {
            let left = Vec::from_iter(cx.notes.since(&start).hints().cloned());
            let hints = error.outrun(choice).map_or_else(|| left.clone(), <[_]>::to_vec);
            hints.iter().filter(|hint| !left.contains(hint)).for_each(|hint| _ = cx.notes.leave(hint.clone(), None));
            cx.abandon(asked, level, hints);
        }
        let has_asked = cx.asked.len() > asked;
        let outcome = super::unnested(cx.run(&self.second, spare)).await;
        if has_asked
            && outcome.as_ref().is_err_and(|error| !error.is_interruption() || error.kind() == ErrorKind::TimedOut)
        {
            cx.reopen_way(asked);
        }
        outcome
    }

    fn name(&self) -> Name {
        "fallback".into()
    }

    fn shape(&self) -> Shape {
        Shape::sequence(self.name(), vec![self.first.shape(), self.second.shape().note("on failure")])
    }
}
