use std::marker::PhantomData;

use crate::path::Numbering;
use crate::{Context, Name, Node, Result, Segment, Shape};

/// Runs nodes one after another, as one named step.
///
/// `steps` is a tuple of up to 16 nodes, each taking what the one before returns, or a `Vec` of
/// nodes from `T` to `T`. The first failure ends it.
///
/// Pipelines nest. If more than five stand directly inside each other, the compiler may say "queries
/// overflow the depth limit": make an inner one [`boxed`](crate::NodeExt::boxed).
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let words = pipeline("words", (
///     node(|text: &str| text.to_lowercase()),
///     node(|text: String| text.split_whitespace().count()),
/// ));
/// assert_eq!(run(&words, "To be or not").await?.value, 4);
/// # Ok(()) }
/// ```
pub fn pipeline<I: Send, O: Send, Via, S: Steps<I, O, Via>>(name: impl Into<Name>, steps: S) -> impl Node<I, O> {
    let mut numbering = Numbering::default();
    let places = steps.names().into_iter().map(|name| numbering.place(name)).collect();
    Pipeline { name: name.into(), steps, places, via: PhantomData }
}

/// The nodes of a [`pipeline`]: a tuple or a `Vec`. `Via` holds the types between them.
#[diagnostic::on_unimplemented(
    message = "these are not the steps of a pipeline",
    label = "expected a tuple of up to 16 nodes, or a `Vec` of nodes",
    note = "each node must take the type that the one before it returns"
)]
pub trait Steps<I, O, Via>: Send + Sync {
    #[doc(hidden)]
    fn names(&self) -> Vec<Name>;
    #[doc(hidden)]
    fn shapes(&self) -> Vec<Shape>;
    #[doc(hidden)]
    fn run(&self, input: I, cx: &mut Context, places: &[Segment]) -> impl Future<Output = Result<O>> + Send;
}

struct Pipeline<S, Via> {
    name: Name,
    steps: S,
    places: Box<[Segment]>,
    via: PhantomData<fn(Via) -> Via>,
}

impl<I: Send, O: Send, Via, S: Steps<I, O, Via>> Node<I, O> for Pipeline<S, Via> {
    #[inline]
    fn act(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send {
        cx.trace.reserve(self.places.len());
        self.steps.run(input, cx, &self.places)
    }

    #[inline]
    fn name(&self) -> Name {
        self.name.clone()
    }

    fn shape(&self) -> Shape {
        Shape::sequence(self.name.clone(), self.steps.shapes())
    }
}

impl<T: Send, N: Node<T, T>> Steps<T, T, ()> for Vec<N> {
    fn names(&self) -> Vec<Name> {
        self.iter().map(N::name).collect()
    }

    fn shapes(&self) -> Vec<Shape> {
        self.iter().map(N::shape).collect()
    }

    async fn run(&self, mut value: T, cx: &mut Context, places: &[Segment]) -> Result<T> {
        for index in 0..self.len() {
            value = cx.step(&places[index], index > 0, &self[index], value).await?;
        }
        Ok(value)
    }
}

/// Implements [`Steps`] for each tuple that is a prefix of the list.
macro_rules! tuples_are_steps {
    ([$($index:tt $node:ident $from:ident $to:ident)*] $last:ident) => {};
    ([$($index:tt $node:ident $from:ident $to:ident)*] $last:ident $next:tt $new:ident $output:ident $($rest:tt)*) => {
        tuples_are_steps!(@tuple $output $($index $node $from $to)* $next $new $last $output);
        tuples_are_steps!([$($index $node $from $to)* $next $new $last $output] $output $($rest)*);
    };
    (@tuple $output:ident $($index:tt $node:ident $from:ident $to:ident)*) => {
        impl<I: Send, $($to: Send, $node: Node<$from, $to>),*> Steps<I, $output, ($($to,)*)> for ($($node,)*) {
            fn names(&self) -> Vec<Name> {
                vec![$(self.$index.name()),*]
            }

            fn shapes(&self) -> Vec<Shape> {
                vec![$(self.$index.shape()),*]
            }

            #[inline]
            async fn run(&self, value: I, cx: &mut Context, places: &[Segment]) -> Result<$output> {
                $(
                    let value = cx.step(&places[$index], $index != 0, &self.$index, value).await?;
                )*
                Ok(value)
            }
        }
    };
}
tuples_are_steps!([] I
    0 N1 T1 1 N2 T2 2 N3 T3 3 N4 T4 4 N5 T5 5 N6 T6 6 N7 T7 7 N8 T8
    8 N9 T9 9 N10 T10 10 N11 T11 11 N12 T12 12 N13 T13 13 N14 T14 14 N15 T15 15 N16 T16
);
