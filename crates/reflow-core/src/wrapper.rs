use std::marker::PhantomData;

use crate::{Context, Node, Result, Shape};

/// Middleware: code around any node, which adds no step. Apply it with [`wrap`](crate::NodeExt::wrap).
///
/// The wrapped node keeps its name and path, and what the wrapper records lands on that node's
/// step. `timeout`, `retry`, `limited`, the hooks and the rest of [`NodeExt`](crate::NodeExt) are
/// wrappers too. `Out` is for one that changes the output's type.
///
/// ```
/// # use reflow_core::prelude::*;
/// struct Timed;
///
/// impl<I: Send, O: Send> Wrapper<I, O> for Timed {
///     async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<O> {
///         let started = std::time::Instant::now();
///         let outcome = node.perform(input, cx).await;
///         cx.attribute("seconds", started.elapsed().as_secs_f64());
///         outcome
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let length = run(&node(str::len).wrap(Timed), "four").await?;
/// assert!(length.trace().len() == 1 && length.trace().find("len").unwrap().attribute("seconds").is_some());
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` is not a wrapper for a node from `{I}` to `{O}`")]
pub trait Wrapper<I: Send, O: Send, Out: Send = O>: Send + Sync {
    /// A chain inside a chain has no step of its own, and neither has a wrapper around it. Set
    /// this if yours needs one even there, to show a skip or a failure on.
    const NEEDS_OWN_STEP: bool = false;

    /// Whether observers hear that the step has started before the wrapper runs.
    /// Clear this if yours only prepares the step, or waits for its turn.
    const STARTS_STEP: bool = true;

    /// Runs in the node's place. [`node.perform`](Node::perform) runs the node's three phases.
    ///
    /// As in a node, a panic becomes an error, and a deadline or a cancel ends any wait. Pass an
    /// [interruption](crate::Error::is_interruption) on.
    fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> impl Future<Output = Result<Out>> + Send;

    /// The node's shape, perhaps with a [note](Shape::note). By default, as it is.
    fn shape(&self, node: Shape) -> Shape {
        node
    }
}

/// Implements [`Node`] for a struct whose field `wrapper` is a `$wrapper` around its field `node`.
macro_rules! wraps {
    ($wrapper:ty, $input:ty => $inner:ty => $output:ty) => {
        fn act(&self, input: $input, cx: &mut $crate::Context) -> impl Future<Output = $crate::Result<$output>> + Send {
            self.perform(input, cx)
        }

        #[inline]
        fn perform(
            &self,
            input: $input,
            cx: &mut $crate::Context,
        ) -> impl Future<Output = $crate::Result<$output>> + Send {
            let watch = cx.enter(<$wrapper as $crate::Wrapper<$input, $inner, $output>>::STARTS_STEP);
            watch.over_call(move || {
                $crate::Wrapper::<$input, $inner, $output>::around(&self.wrapper, &self.node, input, cx)
            })
        }

        #[inline]
        fn name(&self) -> $crate::Name {
            self.node.name()
        }

        fn shape(&self) -> $crate::Shape {
            $crate::Wrapper::<$input, $inner, $output>::shape(&self.wrapper, self.node.shape())
        }

        #[inline]
        fn role(&self) -> $crate::Role {
            self.node.role().wrapped(<$wrapper as $crate::Wrapper<$input, $inner, $output>>::NEEDS_OWN_STEP)
        }
    };
}
pub(crate) use wraps;

pub(crate) struct Wrapped<N, W, O> {
    node: N,
    wrapper: W,
    inner_output: PhantomData<fn(O) -> O>,
}

impl<N, W, O> Wrapped<N, W, O> {
    pub fn new(node: N, wrapper: W) -> Self {
        Self { node, wrapper, inner_output: PhantomData }
    }
}

#[diagnostic::do_not_recommend]
impl<I: Send, O: Send, Out: Send, N: Node<I, O>, W: Wrapper<I, O, Out>> Node<I, Out> for Wrapped<N, W, O> {
    wraps!(W, I => O => Out);
}
