use crate::{Context, Name, Node, Result, Segment, Shape};

/// Feeds a node its own output until `until` holds, at most `max` times.
///
/// After each pass `until` sees how many have run and the latest output. Each run gets its own
/// clone of it, so it may remember earlier passes, as [`converged`] does. Reaching `max` is not a
/// failure: the result and the trace give the [`Exit`]. A failed pass ends the loop.
///
/// ```
/// # use reflow_core::prelude::*;
/// use reflow_core::{Exit, converged};
///
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let root_of_two = repeat(node(|x: f32| (x + 2.0 / x) / 2.0), 20, converged());
/// let result = run(&root_of_two, 1.0).await?.value;
/// assert_eq!((result.value, result.exit), (std::f32::consts::SQRT_2, Exit::ConditionMet));
/// # Ok(()) }
/// ```
#[doc(alias = "loop")]
pub fn repeat<T: Send, F>(node: impl Node<T, T>, max: usize, until: F) -> impl Node<T, Repeated<T>>
where
    F: FnMut(usize, &T) -> bool + Clone + Send + Sync,
{
    Repeat { name: node.name(), node, max, until }
}

/// The condition for [`repeat`] that holds once a pass returns the same as the one before.
pub fn converged<T: Clone + PartialEq + Send + Sync>() -> impl FnMut(usize, &T) -> bool + Clone + Send + Sync {
    let mut previous = None;
    move |_, latest: &T| previous.replace(latest.clone()).as_ref() == Some(latest)
}

/// The output of [`repeat`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Repeated<T> {
    /// The output of the last pass.
    pub value: T,
    /// How many passes ran.
    pub iterations: usize,
    /// Why there was no other.
    pub exit: Exit,
}

/// Why a [`repeat`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(rename_all = "snake_case"))]
pub enum Exit {
    /// The condition held.
    ConditionMet,
    /// It had not held by the last pass allowed.
    MaxIterations,
}

struct Repeat<N, F> {
    node: N,
    name: Name,
    max: usize,
    until: F,
}

impl<T: Send, N: Node<T, T>, F> Node<T, Repeated<T>> for Repeat<N, F>
where
    F: FnMut(usize, &T) -> bool + Clone + Send + Sync,
{
    async fn act(&self, mut value: T, cx: &mut Context) -> Result<Repeated<T>> {
        super::unnested(async move {
            let mut until = self.until.clone();
            let (mut iterations, mut exit) = (0, Exit::MaxIterations);
            while iterations < self.max && exit != Exit::ConditionMet {
                value = cx.run_at(&Segment::at(self.name.clone(), iterations), &self.node, value).await?;
                iterations += 1;
                if until(iterations, &value) {
                    exit = Exit::ConditionMet;
                }
            }
            cx.attribute("loop.iterations", iterations);
            cx.attribute("loop.exit", if exit == Exit::ConditionMet { "condition_met" } else { "max_iterations" });
            Ok(Repeated { value, iterations, exit })
        })
        .await
    }

    fn name(&self) -> Name {
        "repeat".into()
    }

    fn shape(&self) -> Shape {
        let once = Shape::parallel(self.name(), vec![self.node.shape()]);
        Shape { edges: vec![(0, 0)], ..once }.note(format!("up to {} times", self.max))
    }
}
