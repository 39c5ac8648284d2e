use crate::{Context, Node, Result, Shape, Wrapper};

pub(crate) struct Catch;

impl<I: Send, O: Send> Wrapper<I, O, Result<O>> for Catch {
    const NEEDS_OWN_STEP: bool = true;
    const STARTS_STEP: bool = false;

    async fn around(&self, node: &impl Node<I, O>, input: I, cx: &mut Context) -> Result<Result<O>> {
        let hints = cx.notes.own_hints();
        match node.perform(input, cx).await {
            Err(error) if error.is_interruption() => Err(error),
            outcome => Ok(outcome.map_err(|error| cx.fail(error, hints))),
        }
    }

    fn shape(&self, node: Shape) -> Shape {
        node.note("may fail")
    }
}
