use crate::combinators::unnested;
use crate::notes::Notes;
use crate::sync::lock;
use crate::{Context, Error, ErrorKind, Name, Node, Result, Segment, Shape};

/// Runs a node on a batch, and if that fails for good, on each half, until the bad elements are
/// alone. It gives one result for each element, in order, as `try_unbatch` takes them.
///
/// Only a [permanent](Error::permanent) error or a panic halves a batch, so a service that is down
/// gets no more calls than before. Put the retry inside. Any other error fails the elements that
/// it met: this node as a whole if the batch was still whole. An interruption passes straight through.
///
/// The parts run one at a time, first to last. One bad element in `n` costs about `2 log2(n)` more
/// calls, and a batch of nothing else `2n - 1` in all. The node must leave no effect of a part that
/// it fails, or else be safe to repeat. The whole batch runs at position 0 of the path, and the
/// halves of position `k` at `2k + 1` and `2k + 2`. The hints and tags of a failed part are dropped.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let parse_all = try_node(|texts: Vec<&str>| {
///     texts.iter().map(|text| text.parse::<u32>().map_err(Error::permanent)).collect::<Result<Vec<_>>>()
/// });
/// let numbers = run(&halving(parse_all), vec!["1", "2", "x", "4"]).await?.value;
/// assert_eq!(Vec::from_iter(numbers.into_iter().map(Result::ok)), [Some(1), Some(2), None, Some(4)]);
/// # Ok(()) }
/// ```
#[doc(alias = "bisect")]
pub fn halving<I: Clone + Send + 'static, O: Send>(
    node: impl Node<Vec<I>, Vec<O>>,
) -> impl Node<Vec<I>, Vec<Result<O>>> {
    Halving { name: node.name(), node }
}

struct Halving<N> {
    node: N,
    name: Name,
}

impl<I: Clone + Send + 'static, O: Send, N: Node<Vec<I>, Vec<O>>> Node<Vec<I>, Vec<Result<O>>> for Halving<N> {
    async fn act(&self, batch: Vec<I>, cx: &mut Context) -> Result<Vec<Result<O>>> {
        let (mut results, mut parts) = (Vec::with_capacity(batch.len()), vec![(0, batch)]);
        while let Some((position, part)) = parts.pop() {
            let (count, place) = (part.len(), Segment::at(self.name.clone(), position));
            let spare = (count > 1).then(|| part.clone());
            // A branch, so that nothing inside takes a part for the batch that the context carries.
            let mut fork = cx.branch(1);
            let outcome = unnested(fork[0].run_at(&place, &self.node, part)).await;
            let is_bad = outcome.as_ref().is_err_and(may_be_an_elements_fault) && count > 0;
            // With a wrong number of outputs the node has still done its work, and must not run again.
            let error = match outcome.and_then(|outputs| one_each(outputs, count)) {
                Ok(outputs) => {
                    results.extend(outputs.into_iter().map(Ok));
                    continue;
                }
                Err(error) if error.is_interruption() || (position == 0 && !is_bad) => return Err(error),
                Err(error) => error,
            };
            fork[0].notes = Notes::default();
            match spare {
                Some(mut first) if is_bad => {
                    let second = first.split_off(count.div_ceil(2));
                    parts.extend([(2 * position + 2, second), (2 * position + 1, first)]);
                }
                _ => {
                    let kept_part = error.0.input.as_ref().is_some_and(|input| lock(&input.value).is::<Vec<I>>());
                    let own = |index| if kept_part { for_member(&error, index) } else { error.clone() };
                    results.extend((0..count).map(own).map(Err));
                }
            }
        }
        Ok(results)
    }

    fn name(&self) -> Name {
        "halving".into()
    }

    fn shape(&self) -> Shape {
        Shape::parallel(self.name(), vec![self.node.shape()]).note("on failure")
    }
}

fn may_be_an_elements_fault(error: &Error) -> bool {
    error.is_permanent() && error.kind() != ErrorKind::TooDeep
}

/// The outputs of a batch, if there is one for each of its `count` inputs.
pub(super) fn one_each<T>(outputs: Vec<T>, count: usize) -> Result<Vec<T>> {
    match outputs.len() {
        given if given == count => Ok(outputs),
        given => Err(Error::permanent(format!("a batch of {count} items gave {given} outputs"))),
    }
}

/// The error of a whole batch, as that of its element at `index`.
pub(super) fn for_member(error: &Error, index: usize) -> Error {
    error.clone().edit(|error| error.input.iter_mut().for_each(|input| input.member = Some(index)))
}
