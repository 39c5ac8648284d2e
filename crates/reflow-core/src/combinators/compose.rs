use crate::{Context, Name, Node, Result};

/// A node written in plain Rust, with `?`, `match` and loops.
///
/// `parts` is whatever the body needs: nodes, tools, a client. The node keeps it and lends it to
/// each call, because stable Rust cannot prove that the future of a closure that captures is `Send`.
/// Put several in a struct: in a tuple, two of one type can be swapped unnoticed.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// struct Moves {
///     halve: BoxNode<u64, u64>,
///     grow: BoxNode<u64, u64>,
/// }
/// let moves = Moves {
///     halve: node(|n: u64| n / 2).named("halve").boxed(),
///     grow: node(|n: u64| 3 * n + 1).named("grow").boxed(),
/// };
///
/// let collatz = compose("collatz", moves, async |Moves { halve, grow }, mut n: u64, cx| {
///     let mut steps = 0;
///     while n != 1 {
///         n = if n % 2 == 0 { cx.run(halve, n).await? } else { cx.run(grow, n).await? };
///         steps += 1;
///     }
///     Ok(steps)
/// });
/// assert_eq!(run(&collatz, 6).await?.value, 8);
/// # Ok(()) }
/// ```
pub fn compose<Parts, I, O, F>(name: impl Into<Name>, parts: Parts, body: F) -> impl Node<I, O>
where
    Parts: Send + Sync,
    I: Send,
    O: Send,
    // The first bound lets the compiler infer the closure's types; the second makes it `Send`.
    F: AsyncFn(&Parts, I, &mut Context) -> Result<O> + Send + Sync,
    F: for<'a> Body<'a, Parts, I, O>, // It must capture nothing: pass what it needs in `parts`.
{
    Compose { name: name.into(), parts, body }
}

/// The body of a [`compose`]: an async closure that captures nothing, and whose future is `Send`.
/// `Borrow` tells the compiler that `Parts` outlives `'a`.
#[diagnostic::on_unimplemented(
    message = "this cannot be the body of `compose`",
    note = "pass what the closure captures as `parts`, the second argument, and take it as its first parameter"
)]
pub trait Body<'a, Parts, I, O, Borrow = &'a Parts> {
    type Work: Future<Output = Result<O>> + Send;

    fn start(&self, parts: &'a Parts, input: I, cx: &'a mut Context) -> Self::Work;
}

impl<'a, Parts, I, O, F, Work> Body<'a, Parts, I, O> for F
where
    F: Fn(&'a Parts, I, &'a mut Context) -> Work,
    Work: Future<Output = Result<O>> + Send,
{
    type Work = Work;

    #[inline]
    fn start(&self, parts: &'a Parts, input: I, cx: &'a mut Context) -> Work {
        self(parts, input, cx)
    }
}

struct Compose<Parts, F> {
    name: Name,
    parts: Parts,
    body: F,
}

impl<Parts: Send + Sync, I: Send, O: Send, F> Node<I, O> for Compose<Parts, F>
where
    F: for<'a> Body<'a, Parts, I, O> + Send + Sync,
{
    #[inline]
    async fn act(&self, input: I, cx: &mut Context) -> Result<O> {
        super::unnested(self.body.start(&self.parts, input, cx)).await
    }

    fn name(&self) -> Name {
        self.name.clone()
    }
}
