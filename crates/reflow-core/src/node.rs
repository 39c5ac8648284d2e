use std::future::ready;
use std::sync::Arc;

use crate::executor::phases;
use crate::{Context, Name, Result, Shape, StepKind};

/// One step of a graph, which turns an `I` into an `O`.
///
/// A step is [`resolve`](Self::resolve), [`act`](Self::act), then [`settle`](Self::settle). Only
/// `act` is required; write each as an `async fn`. Run a node with [`run`](crate::run), or inside
/// another with [`Context::run`]: calling a phase directly skips the trace. To add to any node
/// without adding a step, write a [`Wrapper`](crate::Wrapper).
///
/// # Contract
///
/// - One node serves many runs at once through `&self`. Keep the state of a run in its value,
///   hints or tags, never on the node.
/// - An error from `resolve` ends the step. One from `act` goes to `settle`, unless it is an
///   [interruption](crate::Error::is_interruption). A panic becomes a permanent error.
/// - A retry repeats all three phases on a copy of the original input.
/// - The step may be dropped at any `.await`: by a timeout, a cancel or a failing sibling. Later
///   phases then never run, and the trace shows the step as cut short.
///
/// ```
/// use reflow_core::prelude::*;
///
/// struct ParseAge;
///
/// impl Node<String, u8> for ParseAge {
///     async fn act(&self, text: String, _: &mut Context) -> Result<u8> {
///         Ok(text.trim().parse()?)
///     }
///
///     async fn settle(&self, age: Result<u8>, cx: &mut Context) -> Result<Settled<u8>> {
///         let age = age?;
///         if age > 120 {
///             cx.hint("age.unlikely", format!("{age} may be a typing error"));
///         }
///         Ok(Settled::Done(age))
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let age = run(&ParseAge, "210".to_string()).await?;
/// assert_eq!(age.hints_with("age.unlikely").count(), 1);
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a node that takes `{I}`",
    label = "expected a node from `{I}` to `{O}`",
    note = "each node must take the type that the one before it returns",
    note = "a closure or function becomes a node through `node`, `try_node` or `async_node`",
    note = "a tool, such as a model, becomes a node through `tool_node`"
)]
pub trait Node<I: Send, O: Send>: Send + Sync {
    /// Reads hints and may adjust the input. By default it does nothing.
    #[inline]
    fn resolve(&self, input: &mut I, cx: &mut Context) -> impl Future<Output = Result<()>> + Send {
        let _ = (input, cx);
        ready(Ok(()))
    }

    /// Does the work.
    fn act(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send;

    /// Judges what `act` returned: accepts it, recovers from its error, asks for another attempt,
    /// or fails. By default it passes the outcome on.
    #[inline]
    fn settle(&self, outcome: Result<O>, cx: &mut Context) -> impl Future<Output = Result<Settled<O>>> + Send {
        let _ = cx;
        ready(outcome.map(Settled::Done))
    }

    /// The name in traces and paths. By default, that of the type.
    #[inline]
    fn name(&self) -> Name {
        Name::of::<Self>()
    }

    /// The structure inside the node, for drawing. By default, none.
    fn shape(&self) -> Shape {
        Shape::new(self.name())
    }

    /// Runs the three phases within the current step, and adds no step of its own. This is how a
    /// [`Wrapper`](crate::Wrapper) calls its node. Only a type that stands for another node, as
    /// `Arc` does, overrides it, to pass the call on.
    #[inline]
    fn perform(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send {
        phases(self, input, cx)
    }

    /// What sort of step the node makes. A type that stands for another node passes this on too.
    #[inline]
    fn role(&self) -> Role {
        Role::NODE
    }
}

/// What sort of step a node makes: a node's, a tool's, or that of a chain, which inside another
/// chain is none. From [`Node::role`].
#[derive(Clone, Copy, Debug)]
pub struct Role {
    pub(crate) kind: StepKind,
    pub(crate) is_chain: bool,
    pub(crate) is_wrapped: bool,
}

impl Role {
    pub(crate) const NODE: Self = Self { kind: StepKind::Node, is_chain: false, is_wrapped: false };

    /// The role of a wrapper around this node, which may need a step to be its `own`.
    #[inline]
    pub(crate) fn wrapped(self, own: bool) -> Self {
        Self { is_chain: self.is_chain && !own, is_wrapped: true, ..self }
    }
}

/// The verdict of [`Node::settle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settled<O> {
    /// Hand this value to the next node.
    Done(O),
    /// Refuse the outcome; leave a hint that says why. [`with_retry`](crate::with_retry) starts
    /// another attempt, which sees the hint. Without it the step fails.
    /// If the outcome was an error, that attempt comes after the error's backoff.
    Retry,
}

/// Passes the three phases on to the node that `$inner` names.
macro_rules! forward_phases {
    ($this:ident => $inner:expr) => {
        #[inline]
        fn resolve(&$this, input: &mut I, cx: &mut $crate::Context) -> impl Future<Output = $crate::Result<()>> + Send {
            $inner.resolve(input, cx)
        }

        #[inline]
        fn act(&$this, input: I, cx: &mut $crate::Context) -> impl Future<Output = $crate::Result<O>> + Send {
            $inner.act(input, cx)
        }

        #[inline]
        fn settle(
            &$this,
            outcome: $crate::Result<O>,
            cx: &mut $crate::Context,
        ) -> impl Future<Output = $crate::Result<$crate::Settled<O>>> + Send {
            $inner.settle(outcome, cx)
        }

        #[inline]
        fn perform(&$this, input: I, cx: &mut $crate::Context) -> impl Future<Output = $crate::Result<O>> + Send {
            $inner.perform(input, cx)
        }
    };
}
pub(crate) use forward_phases;

macro_rules! pointers_are_nodes {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<I: Send, O: Send, N: Node<I, O>> Node<I, O> for $pointer {
            forward_phases!(self => (**self));

            #[inline]
            fn name(&self) -> Name {
                (**self).name()
            }

            fn shape(&self) -> Shape {
                (**self).shape()
            }

            #[inline]
            fn role(&self) -> Role {
                (**self).role().wrapped(false)
            }
        }
    )*};
}
pointers_are_nodes!(&N, Arc<N>);
