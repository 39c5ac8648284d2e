use std::iter::repeat_n;

use futures_util::TryFutureExt;

use crate::running::{Running, cancels_siblings};
use crate::{Context, Error, Name, Node, Result, Segment, Shape};

/// Runs nodes concurrently, returns the first success, and cancels the rest.
///
/// They run as the branches of a [`fork`](crate::fork) do; make nodes of different types
/// [`boxed`](crate::NodeExt::boxed). If all fail, the trace has every error, and the result is the
/// last one that is worth retrying, or else the last. When a job is resumed, a branch that has lost stays out.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let stuck = async_node(|_: u32| std::future::pending::<Result<&str>>());
/// let mirrors = race([stuck.boxed(), node(|_: u32| "mirror").boxed()]);
/// assert_eq!(run(&mirrors, 7).await?.value, "mirror");
/// # Ok(()) }
/// ```
pub fn race<I: Clone + Send, O: Send, N: Node<I, O>>(nodes: impl IntoIterator<Item = N>) -> impl Node<I, O> {
    let nodes = Vec::from_iter(nodes);
    Race { places: nodes.iter().enumerate().map(|(index, node)| Segment::at(node.name(), index)).collect(), nodes }
}

struct Race<N> {
    nodes: Vec<N>,
    places: Vec<Segment>,
}

/// The winner's index and output.
async fn first_success<O>(
    mut running: Running<impl Future<Output = Result<(usize, O)>>>,
    choice: Option<u32>,
) -> Result<(usize, O)> {
    let mut errors = Vec::new();
    while let Some(outcome) = running.next().await? {
        match outcome {
            Err(error) if error.outrun(choice).is_some() => errors.push("the branch that won before has failed".into()),
            Err(error) if !(error.is_interruption() && cancels_siblings(&error)) => errors.push(error),
            decided => return decided,
        }
    }
    let most_hopeful = errors.into_iter().max_by_key(|error| (error.is_interruption(), !error.is_permanent()));
    Err(most_hopeful.unwrap_or_else(|| Error::permanent("a race needs at least one node")))
}

impl<I: Clone + Send, O: Send, N: Node<I, O>> Node<I, O> for Race<N> {
    async fn act(&self, input: I, cx: &mut Context) -> Result<O> {
        let choice = cx.begin_choice();
        let scope = cx.scope.clone();
        let mut fork = cx.branch(self.nodes.len());
        let mut running = Running::new(scope);
        for (index, (input, cx)) in repeat_n(input, self.nodes.len()).zip(&mut *fork).enumerate() {
            running
                .push(cx.run_at(&self.places[index], &self.nodes[index], input).map_ok(move |output| (index, output)));
        }
        let outcome = first_success(running, choice).await;
        fork.cancel_unstarted(&self.places);
        for (level, (index, branch)) in choice.iter().cycle().zip(fork.iter().enumerate()) {
            match &outcome {
                Ok((winner, _)) if *winner != index => branch.lose(*level),
                Err(error) if !error.is_interruption() => branch.reopen_way(0),
                _ => {}
            }
        }
        Ok(outcome?.1)
    }

    fn name(&self) -> Name {
        "race".into()
    }

    fn shape(&self) -> Shape {
        Shape::parallel("race", self.nodes.iter().map(N::shape).collect()).note("first success")
    }
}
