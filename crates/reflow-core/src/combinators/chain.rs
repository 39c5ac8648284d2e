use std::marker::PhantomData;

use crate::executor::Open;
use crate::scope::Watch;
use crate::{Context, Name, Node, Result, Role, Shape};

const CHAIN: &str = "chain";

/// Runs `second` on the output of `first`. [`then`](crate::NodeExt::then) is the method form.
///
/// A chain of chains is one flat step in the trace, boxed or wrapped ones too. But its type nests:
/// the compiler's default depth limit allows 16 nodes, and then says "queries overflow the depth
/// limit". For more, use a [`pipeline`](crate::pipeline).
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let parse = try_node(|text: &str| Ok(text.parse::<u32>()?));
/// let doubled = chain(parse, node(|n: u32| n * 2)).then(node(|n: u32| n.to_string()));
/// assert_eq!(run(&doubled, "21").await?.value, "42");
/// # Ok(()) }
/// ```
pub fn chain<I: Send, Mid: Send, O: Send>(first: impl Node<I, Mid>, second: impl Node<Mid, O>) -> impl Node<I, O> {
    Chain { first, second, mid: PhantomData }
}

struct Chain<First, Second, Mid> {
    first: First,
    second: Second,
    mid: PhantomData<fn(Mid) -> Mid>,
}

impl<I: Send, Mid: Send, O: Send, First: Node<I, Mid>, Second: Node<Mid, O>> Node<I, O> for Chain<First, Second, Mid> {
    #[inline]
    fn act(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send {
        self.perform(input, cx)
    }

    fn name(&self) -> Name {
        CHAIN.into()
    }

    fn shape(&self) -> Shape {
        let links = [(self.first.shape(), self.first.role()), (self.second.shape(), self.second.role())];
        let links = links.into_iter().flat_map(|(link, role)| match role.is_chain {
            true => link.parts.into_iter().map(|part| link.notes.iter().fold(part, Shape::note)).collect(),
            false => vec![link],
        });
        Shape::sequence(CHAIN, links.collect())
    }

    /// A chain has no resolve or settle, and doing without them lets longer ones compile.
    #[inline]
    fn perform(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send {
        let watch = if cx.is_link { Watch::default() } else { cx.enter(true) };
        watch.over(async move {
            cx.phase = crate::Phase::Act;
            let mid = {
                let mut link = Open::link(cx, &self.first, false);
                link.admit()?;
                let outcome = self.first.perform(input, link.cx).await;
                link.close(outcome)?
            };
            let first = self.first.role();
            let mut link = Open::link(cx, &self.second, !(first.is_chain && first.is_wrapped));
            link.admit()?;
            let outcome = self.second.perform(mid, link.cx).await;
            link.close(outcome)
        })
    }

    #[inline]
    fn role(&self) -> Role {
        Role { is_chain: true, ..Role::NODE }
    }
}
