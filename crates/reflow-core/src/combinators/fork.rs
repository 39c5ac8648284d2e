use std::future::poll_fn;
use std::iter::repeat_n;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::task::{self, Poll};

use super::map::all;
use super::unnested;
use crate::context::{Lane, Lanes};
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
    fn run(&self, input: I, lanes: Lanes<'_, '_>, places: &[Segment]) -> impl Future<Output = Result<Outputs>> + Send;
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
        let mut junction = cx.junction(self.places.len());
        let outcome = unnested(self.branches.run(input, junction.lanes(), &self.places)).await;
        outcome.inspect_err(|_| junction.cancel_unstarted(&self.places))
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

    async fn run(&self, input: I, lanes: Lanes<'_, '_>, places: &[Segment]) -> Result<Vec<O>> {
        let start = |lane, input| {
            let Lane { number, .. } = lane;
            lane.run(&places[number], &self[number], input)
        };
        all(repeat_n(input, self.len()), lanes, start, usize::MAX).await
    }
}

pin_project_lite::pin_project! {
    /// One branch of a tuple.
    struct Branch<I, Work, O> {
        input: Option<I>,
        #[pin]
        work: Option<Work>,
        outcome: Option<Result<O>>,
    }
}

impl<'j, I, O, Work: Future<Output = (Lane<'j>, Result<O>)>> Branch<I, Work, O> {
    #[inline]
    fn new(input: I) -> Self {
        Self { input: Some(input), work: None, outcome: None }
    }

    /// Starts or polls it unless it has ended, and says whether it now has.
    #[inline]
    fn advance(
        self: Pin<&mut Self>,
        (lanes, number): (&mut Lanes<'j, '_>, usize),
        start: impl FnOnce(Lane<'j>, I) -> Work,
        task: &mut task::Context<'_>,
    ) -> Result<bool> {
        let mut this = self.project();
        if let Some(input) = this.input.take() {
            this.work.set(Some(start(lanes.open(number), input)));
        }
        let Some(work) = this.work.as_pin_mut().filter(|_| this.outcome.is_none()) else { return Ok(true) };
        let Poll::Ready((lane, outcome)) = work.poll(task) else { return Ok(false) };
        lanes.close(lane);
        match outcome {
            Err(error) if cancels_siblings(&error) => return Err(error),
            outcome => *this.outcome = Some(outcome),
        }
        Ok(true)
    }

    #[inline]
    fn take(self: Pin<&mut Self>) -> Result<O> {
        self.project().outcome.take().expect("every branch has ended")
    }
}

/// Implements [`Branches`] for each tuple that is a prefix of the list. The last branch gets the
/// input itself, and the others a clone.
macro_rules! tuples_are_branches {
    (@advance $nodes:ident $lanes:ident $places:ident $task:ident $index:tt $branch:ident) => {{
        let start = |lane, input| Lane::run(lane, &$places[$index], &$nodes.$index, input);
        $branch.as_mut().advance((&mut $lanes, $index), start, $task)?
    }};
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
            async fn run(&self, input: I, mut lanes: Lanes<'_, '_>, places: &[Segment]) -> Result<($($output,)* $last,)> {
                $(let mut $node = pin!(Branch::new(input.clone()));)*
                let mut $new = pin!(Branch::new(input));
                poll_fn(|task| {
                    let ended = $(tuples_are_branches!(@advance self lanes places task $index $node) &)*
                        tuples_are_branches!(@advance self lanes places task $next $new);
                    match ended {
                        true => Poll::Ready(Ok(($($node.as_mut().take()?,)* $new.as_mut().take()?,))),
                        false => Poll::Pending,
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
