use std::future::poll_fn;
use std::task::{Poll, ready};

use crate::context::{Lane, Lanes};
use crate::running::{Running, cancels_siblings, zero_concurrency};
use crate::{Context, Name, Node, Result, Segment, Shape};

/// Runs a node on every element of a `Vec`, at most `concurrency` at once, and keeps their order.
///
/// The elements run in the caller's task, each as a branch of a [`fork`](crate::fork). The first
/// failure cancels the rest, unless the node is wrapped in [`catch`](crate::NodeExt::catch). For
/// more than fits in memory, or to use every thread, see [`pool`](crate::pool).
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let squares = map(node(|n: u32| n * n), 8);
/// assert_eq!(run(&squares, vec![1, 2, 3]).await?.value, [1, 4, 9]);
/// # Ok(()) }
/// ```
pub fn map<I: Send, O: Send>(node: impl Node<I, O>, concurrency: usize) -> impl Node<Vec<I>, Vec<O>> {
    Map { name: node.name(), node, concurrency }
}

struct Map<N> {
    node: N,
    name: Name,
    concurrency: usize,
}

impl<N> Map<N> {
    async fn element<'j, I: Send, O: Send>(&self, mut lane: Lane<'j>, input: I) -> (Lane<'j>, Result<O>)
    where
        N: Node<I, O>,
    {
        lane.cx().is_element = true;
        let place = Segment::at(self.name.clone(), lane.number);
        let outcome = lane.cx().run_at(&place, &self.node, input).await;
        (lane, outcome)
    }
}

impl<I: Send, O: Send, N: Node<I, O>> Node<Vec<I>, Vec<O>> for Map<N> {
    async fn act(&self, inputs: Vec<I>, cx: &mut Context) -> Result<Vec<O>> {
        let mut junction = cx.junction(inputs.len());
        let start = |lane, input| self.element(lane, input);
        all(inputs.into_iter(), junction.lanes(), start, self.concurrency).await
    }

    fn name(&self) -> Name {
        "map".into()
    }

    fn shape(&self) -> Shape {
        Shape::parallel("map", vec![self.node.shape()]).note(format!("{} at once", self.concurrency))
    }
}

/// Starts each input in its branch, `concurrency` at a time, and returns their outputs in order.
pub(super) async fn all<'j, I, O, Work: Future<Output = (Lane<'j>, Result<O>)>>(
    inputs: impl ExactSizeIterator<Item = I>,
    mut lanes: Lanes<'j, '_>,
    start: impl Fn(Lane<'j>, I) -> Work,
    concurrency: usize,
) -> Result<Vec<O>> {
    let mut running = Running::new(lanes.scope());
    let mut outputs: Vec<_> = (0..inputs.len()).map(|_| None).collect();
    let mut waiting = inputs.enumerate();
    let mut next = |task: &mut std::task::Context<'_>| {
        loop {
            let has_room = running.len() < concurrency;
            let (lane, outcome) = match has_room.then(|| waiting.next()).flatten() {
                Some((index, input)) => match running.start(Box::pin(start(lanes.open(index), input)), task) {
                    Some(ended) => ended,
                    None => continue,
                },
                None => match ready!(running.poll_next(task))? {
                    Some(ended) => ended,
                    None => return Poll::Ready(Ok(())),
                },
            };
            let index = lane.number;
            lanes.close(lane);
            match outcome {
                Err(error) if cancels_siblings(&error) => return Poll::Ready(Err(error)),
                outcome => outputs[index] = Some(outcome),
            }
        }
    };
    poll_fn(&mut next).await?;
    outputs.into_iter().map(|outcome| outcome.unwrap_or_else(|| Err(zero_concurrency()))).collect()
}
