use std::sync::Arc;

use crate::{Context, Name, Node, Result, Retry, Role, StepKind, with_retry};

/// A call to something outside the graph: a model, a database, an API.
///
/// Nodes call one through [`Context::call`], which adds a tool step to the trace. Swap one tool
/// for another, such as a fake for a real model, and the graph stays the same.
///
/// ```
/// use reflow_core::prelude::*;
///
/// struct Directory;
///
/// impl Tool<u32, String> for Directory {
///     async fn call(&self, id: u32, _: &mut Context) -> Result<String> {
///         Ok(format!("customer {id}"))
///     }
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// let greet = compose("greet", Directory, async |directory, id: u32, cx| {
///     Ok(format!("Hello, {}", cx.call(directory, id).await?))
/// });
/// let greeting = run(&greet, 7).await?;
/// assert!(greeting.trace().find("greet/Directory").is_some());
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` is not a tool that takes `{I}`")]
pub trait Tool<I: Send, O: Send>: Send + Sync {
    /// Makes the call. `cx` is that of the tool's own step, for attributes and token usage.
    fn call(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send;

    /// The name in traces and paths. By default, that of the type.
    fn name(&self) -> Name {
        Name::of::<Self>()
    }
}

macro_rules! pointers_are_tools {
    ($($pointer:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl<I: Send, O: Send, T: Tool<I, O>> Tool<I, O> for $pointer {
            fn call(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send {
                (**self).call(input, cx)
            }

            fn name(&self) -> Name {
                (**self).name()
            }
        }
    )*};
}
pointers_are_tools!(&T, Arc<T>);

/// A tool as a node, so that it can be run, pooled, limited, timed out or boxed like any other.
/// Its step is still a tool step.
///
/// ```
/// # use reflow_core::prelude::*;
/// # use reflow_core::tool_node;
/// # struct Directory;
/// # impl Tool<u32, String> for Directory {
/// #     async fn call(&self, id: u32, _: &mut Context) -> Result<String> { Ok(format!("customer {id}")) }
/// # }
/// # #[tokio::main] async fn main() -> Result<(), Failure> {
/// assert_eq!(run(&tool_node(Directory), 7).await?.value, "customer 7");
/// # Ok(()) }
/// ```
pub fn tool_node<I: Send, O: Send>(tool: impl Tool<I, O>) -> impl Node<I, O> {
    ToolNode(tool)
}

struct ToolNode<T>(T);

impl<I: Send, O: Send, T: Tool<I, O>> Node<I, O> for ToolNode<T> {
    fn act(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send {
        self.0.call(input, cx)
    }

    fn name(&self) -> Name {
        self.0.name()
    }

    fn role(&self) -> Role {
        Role { kind: StepKind::Tool, ..Role::NODE }
    }
}

/// A tool whose input is the future to await.
struct Awaited(Name);

impl<O: Send, Work: Future<Output = Result<O>> + Send> Tool<Work, O> for Awaited {
    fn call(&self, work: Work, _: &mut Context) -> impl Future<Output = Result<O>> + Send {
        work
    }

    fn name(&self) -> Name {
        self.0.clone()
    }
}

impl Context {
    /// Calls a tool once, as a step of the trace.
    #[doc(alias = "Use")]
    pub fn call<I: Send, O: Send>(
        &mut self,
        tool: &impl Tool<I, O>,
        input: I,
    ) -> impl Future<Output = Result<O>> + Send {
        self.run_owned(ToolNode(tool), input)
    }

    /// Calls a tool under [`with_retry`]; each attempt is a step.
    #[doc(alias = "UseRetry")]
    pub fn call_with_retry<I: Clone + Send, O: Send>(
        &mut self,
        tool: &impl Tool<I, O>,
        input: I,
        policy: impl Into<Retry>,
    ) -> impl Future<Output = Result<O>> + Send {
        self.run_owned(with_retry(ToolNode(tool), policy.into()), input)
    }

    /// Awaits any future as a tool step with this name.
    #[doc(alias = "Invoke")]
    pub fn invoke<O: Send, E: Into<crate::Error>>(
        &mut self,
        name: impl Into<Name>,
        work: impl Future<Output = Result<O, E>> + Send,
    ) -> impl Future<Output = Result<O>> + Send {
        self.run_owned(ToolNode(Awaited(name.into())), futures_util::TryFutureExt::err_into(work))
    }

    async fn run_owned<I: Send, O: Send>(&mut self, node: impl Node<I, O>, input: I) -> Result<O> {
        self.run(&node, input).await
    }
}
