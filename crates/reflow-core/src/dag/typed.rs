use std::fmt;
use std::marker::PhantomData;

use super::plan::Edges;
use super::schedule::{Task, task};
use super::{Dag, Plan, Values, read};
use crate::path::Numbering;
use crate::{Name, Node, Segment};

/// Builds a [`Dag`] whose edges the compiler checks.
///
/// `build` gets a handle to the DAG's input, adds steps, and returns the handle of its output.
/// A step can only depend on handles that exist already, so a cycle cannot be written.
///
/// ```
/// # use reflow_core::prelude::*;
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let mean = dag("mean", |steps, numbers| {
///     let sum = steps.add(node(|numbers: Vec<f64>| numbers.iter().sum::<f64>()).named("sum"), numbers);
///     let count = steps.add(node(|numbers: Vec<f64>| numbers.len()).named("count"), numbers);
///     steps.add(node(|(sum, count): (f64, usize)| sum / count as f64).named("divide"), (sum, count))
/// });
/// assert_eq!(mean.plan().layers(), [vec!["sum", "count"], vec!["divide"]]);
/// assert_eq!(run(&mean, vec![1.0, 2.0, 6.0]).await?.value, 3.0);
/// # Ok(()) }
/// ```
pub fn dag<I, O>(
    name: impl Into<Name>,
    build: impl for<'id> FnOnce(&mut DagSteps<'id>, Handle<'id, I>) -> Handle<'id, O>,
) -> Dag<I, O>
where
    O: Clone + 'static,
{
    let mut steps = DagSteps {
        places: Vec::new(),
        needs: Edges::default(),
        tasks: Vec::new(),
        numbering: Numbering::default(),
        id: PhantomData,
    };
    let output = build(&mut steps, Handle::new(0)).slot;
    Dag::new(
        name.into(),
        Plan::ordered(steps.places, steps.needs),
        steps.tasks,
        Box::new(move |values| read(values, output)),
    )
}

/// Ties handles to the one DAG that gave them out.
type Id<'id> = PhantomData<fn(&'id ()) -> &'id ()>;

/// The steps of a [`dag`] that is being built.
pub struct DagSteps<'id> {
    places: Vec<Segment>,
    needs: Edges,
    tasks: Vec<Box<dyn Task>>,
    numbering: Numbering,
    id: Id<'id>,
}

impl<'id> DagSteps<'id> {
    /// Adds a step that runs `node` on the values of `after`: one handle, a tuple or a `Vec`.
    pub fn add<After: Dependencies<'id>, O: Send + 'static>(
        &mut self,
        node: impl Node<After::Values, O> + 'static,
        after: After,
    ) -> Handle<'id, O> {
        let slots = after.slots(&mut self.needs.steps);
        self.needs.close();
        self.places.push(self.numbering.place(node.name()));
        self.tasks.push(task(node, move |values| slots.read(values)));
        Handle::new(self.tasks.len())
    }
}

impl fmt::Debug for DagSteps<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.places.iter().map(|place| &place.name)).finish()
    }
}

/// Stands for the input of a [`dag`], or for the output of one of its steps.
pub struct Handle<'id, T> {
    slot: usize,
    value: PhantomData<(Id<'id>, fn() -> T)>,
}

impl<T> Handle<'_, T> {
    fn new(slot: usize) -> Self {
        Self { slot, value: PhantomData }
    }
}

impl<T> Clone for Handle<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<'_, T> {}

impl<T> fmt::Debug for Handle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.slot).finish()
    }
}

/// What a step of a [`dag`] depends on: a [`Handle`], a tuple of up to 12, or a `Vec`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not what a step can depend on",
    label = "expected a handle, a tuple of handles or a `Vec` of handles",
    note = "the value behind each handle must be `Clone`"
)]
pub trait Dependencies<'id> {
    /// The step's input.
    type Values: Send + 'static;

    #[doc(hidden)]
    type Slots: Slots<Self::Values>;

    /// Adds the steps among these to `needs`.
    #[doc(hidden)]
    fn slots(self, needs: &mut Vec<usize>) -> Self::Slots;
}

/// Where a step's input is among a DAG's values.
pub trait Slots<T>: Send + Sync + 'static {
    fn read(&self, values: &Values) -> T;
}

impl<'id, T: Clone + Send + 'static> Dependencies<'id> for Handle<'id, T> {
    type Values = T;
    type Slots = usize;

    fn slots(self, needs: &mut Vec<usize>) -> usize {
        needs.extend(self.slot.checked_sub(1));
        self.slot
    }
}

impl<T: Clone + 'static> Slots<T> for usize {
    fn read(&self, values: &Values) -> T {
        read(values, *self)
    }
}

impl<'id, After: Dependencies<'id>> Dependencies<'id> for Vec<After> {
    type Values = Vec<After::Values>;
    type Slots = Vec<After::Slots>;

    fn slots(self, needs: &mut Vec<usize>) -> Self::Slots {
        self.into_iter().map(|after| after.slots(needs)).collect()
    }
}

impl<T, S: Slots<T>> Slots<Vec<T>> for Vec<S> {
    fn read(&self, values: &Values) -> Vec<T> {
        self.iter().map(|slots| slots.read(values)).collect()
    }
}

macro_rules! tuples_are_dependencies {
    ([$($done:tt)*]) => {};
    ([$($done:tt)*] $index:tt $part:ident $value:ident $($rest:tt)*) => {
        tuples_are_dependencies!(@tuple $($done)* $index $part $value);
        tuples_are_dependencies!([$($done)* $index $part $value] $($rest)*);
    };
    (@tuple $($index:tt $part:ident $value:ident)*) => {
        impl<'id, $($part: Dependencies<'id>),*> Dependencies<'id> for ($($part,)*) {
            type Values = ($($part::Values,)*);
            type Slots = ($($part::Slots,)*);

            fn slots(self, needs: &mut Vec<usize>) -> Self::Slots {
                ($(self.$index.slots(needs),)*)
            }
        }

        impl<$($value, $part: Slots<$value>),*> Slots<($($value,)*)> for ($($part,)*) {
            fn read(&self, values: &Values) -> ($($value,)*) {
                ($(self.$index.read(values),)*)
            }
        }
    };
}
tuples_are_dependencies!([]
    0 A1 T1 1 A2 T2 2 A3 T3 3 A4 T4 4 A5 T5 5 A6 T6 6 A7 T7 7 A8 T8 8 A9 T9 9 A10 T10 10 A11 T11 11 A12 T12
);
