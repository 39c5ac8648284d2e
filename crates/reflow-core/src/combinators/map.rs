use futures_util::FutureExt;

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

impl<I: Send, O: Send, N: Node<I, O>> Node<Vec<I>, Vec<O>> for Map<N> {
    async fn act(&self, inputs: Vec<I>, cx: &mut Context) -> Result<Vec<O>> {
        let mut fork = cx.branch(inputs.len());
        fork.iter_mut().for_each(|element| element.is_element = true);
        let start = |index, input, cx| async move {
            Context::run_at(cx, &Segment::at(self.name.clone(), index), &self.node, input).await
        };
        all(inputs.into_iter(), &mut fork, start, self.concurrency).await
    }

    fn name(&self) -> Name {
        "map".into()
    }

    fn shape(&self) -> Shape {
        Shape::parallel("map", vec![self.node.shape()]).note(format!("{} at once", self.concurrency))
    }
}

/// Starts each input in its branch, `concurrency` at a time, and returns their outputs in order.
pub(super) async fn all<'a, I, O, Work: Future<Output = Result<O>>>(
    inputs: impl Iterator<Item = I>,
    branches: &'a mut [Context],
    start: impl Fn(usize, I, &'a mut Context) -> Work,
    concurrency: usize,
) -> Result<Vec<O>> {
    let mut running = Running::new(branches);
    let mut outputs: Vec<_> = branches.iter().map(|_| None).collect();
    let mut waiting = inputs.zip(branches).enumerate();

    loop {
        while running.len() < concurrency
            && let Some((index, (input, cx))) = waiting.next()
        {
            running.push(start(index, input, cx).map(move |outcome| (index, outcome)));
        }
        match running.next().await? {
            Some((_, Err(error))) if cancels_siblings(&error) => return Err(error),
            Some((index, outcome)) => outputs[index] = Some(outcome),
            None => {
                return outputs.into_iter().map(|outcome| outcome.unwrap_or_else(|| Err(zero_concurrency()))).collect();
            }
        }
    }
}
