use std::future::poll_fn;
use std::iter::repeat_n;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::task::{self, Poll};

use super::map::all;
use super::unnested;
use crate::running::cancels_siblings;
use crate::{Context, Name, Node, Result, Segment, Shape};

/// Runs branches concurrently on copies of one input, and returns all their outputs.
///
/// `branches` is a tuple of up to 12 nodes, whose outputs may differ in type, or a `Vec`. They run
/// in the caller's task. Each sees the hints and tags as they stood at the fork; what they add is
/// appended in the order declared. The first failure cancels the others: wrap a branch in
/// [`catch`](crate::NodeExt::catch) to keep its result instead.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let both = fork((node(str::len), node(str::to_uppercase)));
/// assert_eq!(run(&both, "hi").await?.value, (2, "HI".to_string()));
/// # Ok(()) }
/// ```
pub fn fork<I: Clone + Send, Outputs: Send>(branches: impl Branches<I, Outputs>) -> impl Node<I, Outputs> {
    Forked::new(branches)
}

/// A [`fork`], then a step that merges its outputs.
///
/// For a merge that can fail, awaits or reads hints, write `fork(branches).then(merge)`.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let branches = (node(str::len), node(str::to_uppercase));
/// let describe = fork_join(branches, |(length, loud)| format!("{loud} has {length} bytes"));
/// assert_eq!(run(&describe, "hi").await?.value, "HI has 2 bytes");
/// # Ok(()) }
/// ```
pub fn fork_join<I: Clone + Send, Outputs: Send, O: Send>(
    branches: impl Branches<I, Outputs>,
    merge: impl Fn(Outputs) -> O + Send + Sync,
) -> impl Node<I, O> {
    ForkJoin {
        fork: Forked::new(branches),
        merge: crate::node(merge),
        merge_place: Segment::new("merge".into(), 1),
        outputs: PhantomData,
    }
}

/// The branches of a [`fork`]: a tuple of nodes or a `Vec`, all with the same input.
#[diagnostic::on_unimplemented(
    message = "these are not the branches of a fork",
    label = "expected a tuple of up to 12 nodes, or a `Vec` of nodes",
    note = "every branch must take the same input type"
)]
pub trait Branches<I, Outputs>: Send + Sync {
    #[doc(hidden)]
    fn names(&self) -> Vec<Name>;
    #[doc(hidden)]
    fn shapes(&self) -> Vec<Shape>;
    #[doc(hidden)]
    fn run(
        &self,
        input: I,
        branches: &mut [Context],
        places: &[Segment],
    ) -> impl Future<Output = Result<Outputs>> + Send;
}

struct Forked<B> {
    branches: B,
    places: Box<[Segment]>,
}

impl<B> Forked<B> {
    fn new<I, Outputs>(branches: B) -> Self
    where
        B: Branches<I, Outputs>,
    {
        let places = branches.names().into_iter().enumerate().map(|(index, name)| Segment::at(name, index)).collect();
        Self { places, branches }
    }
}

impl<I: Send, Outputs: Send, B: Branches<I, Outputs>> Node<I, Outputs> for Forked<B> {
    #[inline]
    async fn act(&self, input: I, cx: &mut Context) -> Result<Outputs> {
        let mut fork = cx.branch(self.places.len());
        let outcome = unnested(self.branches.run(input, &mut fork, &self.places)).await;
        outcome.inspect_err(|_| fork.cancel_unstarted(&self.places))
    }

    fn name(&self) -> Name {
        "fork".into()
    }

    fn shape(&self) -> Shape {
        Shape::parallel("fork", self.branches.shapes())
    }
}

struct ForkJoin<B, Merge, Outputs> {
    fork: Forked<B>,
    merge: Merge,
    merge_place: Segment,
    outputs: PhantomData<fn(Outputs) -> Outputs>,
}

impl<I: Send, Outputs: Send, O: Send, B, Merge> Node<I, O> for ForkJoin<B, Merge, Outputs>
where
    B: Branches<I, Outputs>,
    Merge: Node<Outputs, O>,
{
    #[inline]
    async fn act(&self, input: I, cx: &mut Context) -> Result<O> {
        let outputs = self.fork.act(input, cx).await?;
        cx.run_at(&self.merge_place, &self.merge, outputs).await
    }

    fn name(&self) -> Name {
        "fork_join".into()
    }

    fn shape(&self) -> Shape {
        let mut parts = self.fork.branches.shapes();
        let edges = (0..parts.len()).map(|branch| (branch, parts.len())).collect();
        parts.push(Shape::new("merge"));
        Shape { edges, ..Shape::parallel("fork_join", parts) }
    }
}

impl<I: Clone + Send, O: Send, N: Node<I, O>> Branches<I, Vec<O>> for Vec<N> {
    fn names(&self) -> Vec<Name> {
        self.iter().map(N::name).collect()
    }

    fn shapes(&self) -> Vec<Shape> {
        self.iter().map(N::shape).collect()
    }

    async fn run(&self, input: I, branches: &mut [Context], places: &[Segment]) -> Result<Vec<O>> {
        let start = |index: usize, input, cx| Context::run_at(cx, &places[index], &self[index], input);
        all(repeat_n(input, self.len()), branches, start, usize::MAX).await
    }
}

/// Polls a branch that has not ended, and says whether it now has.
#[inline]
fn advance<O>(
    work: Pin<&mut impl Future<Output = Result<O>>>,
    outcome: &mut Option<Result<O>>,
    task: &mut task::Context<'_>,
) -> Result<bool> {
    if outcome.is_none() {
        match work.poll(task) {
            Poll::Ready(Err(error)) if cancels_siblings(&error) => return Err(error),
            Poll::Ready(ended) => *outcome = Some(ended),
            Poll::Pending => return Ok(false),
        }
    }
    Ok(true)
}

/// Implements [`Branches`] for each tuple that is a prefix of the list. The last branch gets the
/// input itself, and the others a clone.
macro_rules! tuples_are_branches {
    ([$($done:tt)*]) => {};
    ([$($index:tt $node:ident $output:ident)*] $next:tt $new:ident $last:ident $($rest:tt)*) => {
        #[allow(non_snake_case)]
        impl<I: Clone + Send, $($output: Send, $node: Node<I, $output>,)* $last: Send, $new: Node<I, $last>>
            Branches<I, ($($output,)* $last,)> for ($($node,)* $new,)
        {
            fn names(&self) -> Vec<Name> {
                vec![$(self.$index.name(),)* self.$next.name()]
            }

            fn shapes(&self) -> Vec<Shape> {
                vec![$(self.$index.shape(),)* self.$next.shape()]
            }

            #[inline]
            async fn run(&self, input: I, branches: &mut [Context], places: &[Segment]) -> Result<($($output,)* $last,)> {
                let [$($node,)* $new] = branches else { unreachable!("a fork has a context for each branch") };
                $(let mut $node = pin!($node.run_at(&places[$index], &self.$index, input.clone()));)*
                let mut $new = pin!($new.run_at(&places[$next], &self.$next, input));
                $(let mut $output = None;)*
                let mut $last = None;
                poll_fn(|task| {
                    let ended = $(advance($node.as_mut(), &mut $output, task)? &)* advance($new.as_mut(), &mut $last, task)?;
                    match ended.then(|| ($($output.take(),)* $last.take(),)) {
                        Some(($(Some($output),)* Some($last),)) => Poll::Ready(Ok(($($output?,)* $last?,))),
                        _ => Poll::Pending,
                    }
                })
                .await
            }
        }
        tuples_are_branches!([$($index $node $output)* $next $new $last] $($rest)*);
    };
}
tuples_are_branches!([]
    0 N1 T1 1 N2 T2 2 N3 T3 3 N4 T4 4 N5 T5 5 N6 T6 6 N7 T7 7 N8 T8 8 N9 T9 9 N10 T10 10 N11 T11 11 N12 T12
);
