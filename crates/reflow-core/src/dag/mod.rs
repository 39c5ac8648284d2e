//! Graphs whose steps start as soon as the steps that they depend on have finished.

mod named;
mod plan;
mod report;
mod schedule;
mod typed;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

pub use named::{Inputs, NamedDag};
pub use plan::{Plan, PlanError};
pub use report::DagReport;
use schedule::Task;
pub use typed::{DagSteps, Dependencies, Handle, dag};

use crate::{Context, Name, Node, Result, Shape};

/// The input of a DAG, then the output of each of its steps that has finished.
type Values = [Option<Box<dyn Any + Send>>];

/// Makes a step's input, or the DAG's output, from the values so far.
type Gather<T> = Box<dyn Fn(&Values) -> T + Send + Sync>;

fn read<T: Clone + 'static>(values: &Values, slot: usize) -> T {
    let value = values[slot].as_ref().and_then(|value| value.downcast_ref::<T>());
    value.expect("a step starts after its dependencies, whose types its builder fixed").clone()
}

/// A directed acyclic graph of nodes, itself a node. Made by [`dag`] or [`NamedDag`].
///
/// Each step starts the moment its own dependencies have finished, in the caller's task, on clones
/// of their outputs: put a large value in an `Arc`. It sees the hints and tags of the steps that
/// it depends on, directly or not, and of no others. By default the first failure cancels the
/// rest. [`Failure::dag_report`](crate::Failure::dag_report) tells how far each step came.
pub struct Dag<I, O> {
    name: Name,
    plan: Arc<Plan>,
    tasks: Vec<Box<dyn Task>>,
    output: Gather<O>,
    concurrency: usize,
    on_failure: OnFailure,
    input: std::marker::PhantomData<fn(I)>,
}

#[derive(Clone, Copy, PartialEq)]
enum OnFailure {
    Cancel,
    FinishRunning,
    KeepGoing,
}

impl<I, O> Dag<I, O> {
    fn new(name: Name, plan: Plan, tasks: Vec<Box<dyn Task>>, output: Gather<O>) -> Self {
        let (concurrency, on_failure) = (usize::MAX, OnFailure::Cancel);
        Self { name, plan: Arc::new(plan), tasks, output, concurrency, on_failure, input: Default::default() }
    }

    /// Runs at most this many steps at once. By default there is no limit.
    #[must_use]
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// After a failure, finishes every step that does not depend on it, and only then fails.
    #[must_use]
    pub fn keep_going(self) -> Self {
        Self { on_failure: OnFailure::KeepGoing, ..self }
    }

    /// After a failure, lets the steps that are running finish, starts no other, and then fails.
    #[must_use]
    pub fn finish_running(self) -> Self {
        Self { on_failure: OnFailure::FinishRunning, ..self }
    }

    /// The steps and their dependencies, without running anything.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }
}

#[diagnostic::do_not_recommend]
impl<I: Send + 'static, O: Send> Node<I, O> for Dag<I, O> {
    async fn act(&self, input: I, cx: &mut Context) -> Result<O> {
        let values =
            schedule::run(&self.plan, &self.tasks, self.concurrency, self.on_failure, Box::new(input), cx).await?;
        Ok((self.output)(&values))
    }

    fn name(&self) -> Name {
        self.name.clone()
    }

    fn shape(&self) -> Shape {
        let parts = self.tasks.iter().zip(&self.plan.places);
        let parts = parts.map(|(task, place)| Shape { name: place.name.clone(), ..task.shape() });
        let edges =
            (0..self.tasks.len()).flat_map(|step| self.plan.needs.of(step).iter().map(move |&need| (need, step)));
        Shape { edges: edges.collect(), ..Shape::parallel(self.name.clone(), parts.collect()) }
    }
}

impl<I, O> fmt::Debug for Dag<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dag").field("name", &self.name).field("plan", &self.plan).finish_non_exhaustive()
    }
}
