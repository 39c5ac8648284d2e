//! Tools and nodes as a model can call them.

use std::{fmt, sync::Arc};

use reflow_core::{BoxNode, Context, Error, Name, Node, NodeExt, Result, Tool, tool_node};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::output::Output;
use crate::{ToolCall, ToolDefinition, content::record, mask_secrets, schema::Shape, secrets::mask_error};

type Check = dyn Fn(&Value) -> Result<()> + Send + Sync;

/// A [`Tool`] or a [`Node`] that an [`Agent`](crate::Agent) can offer to its model.
///
/// It keeps its own name, which providers limit to 64 letters, digits, `_` and `-`. Its output goes
/// to the model as JSON, a string as it is.
/// An [`Attachment`](crate::Attachment) anywhere in it goes as a file.
#[derive(Clone)]
#[must_use]
pub struct AgentTool {
    pub(super) definition: ToolDefinition,
    pub(super) node: BoxNode<ToolCall, Output>,
    /// Fails for arguments that the node would not take.
    pub(super) check: Arc<Check>,
    pub(super) exclusive: bool,
    pub(super) ends_agent: bool,
    pub(super) needs_approval: bool,
    pub(super) is_saved: bool,
}

impl AgentTool {
    /// A tool whose input type gives the schema of its arguments.
    pub fn new<I, O>(description: impl Into<String>, tool: impl Tool<I, O> + 'static) -> Self
    where
        I: JsonSchema + DeserializeOwned + Send + 'static,
        O: Serialize + Send + 'static,
    {
        let shape = Shape::<I>::new();
        Self::reading(
            description.into(),
            shape.schema.clone(),
            tool,
            move |arguments| shape.read(arguments),
            Output::of,
        )
    }

    /// A node, or a whole graph, or another agent. Its steps appear inside the call's.
    pub fn node<I, O>(description: impl Into<String>, node: impl Node<I, O> + 'static) -> Self
    where
        I: JsonSchema + DeserializeOwned + Send + 'static,
        O: Serialize + Send + 'static,
    {
        Self::new(description, NodeTool(node))
    }

    /// A tool whose schema is known only at run time. It is given a JSON object, and checks that
    /// itself.
    pub fn with_schema<O>(description: impl Into<String>, schema: Value, tool: impl Tool<Value, O> + 'static) -> Self
    where
        O: Serialize + Send + 'static,
    {
        Self::reading(description.into(), schema, tool, |arguments| Ok(arguments.clone()), Output::of)
    }

    /// Runs it alone: after the reply's earlier calls and before its later ones. For tools that
    /// change what others read.
    pub fn exclusive(self) -> Self {
        Self { exclusive: true, ..self }
    }

    /// Makes its output the agent's, and drops the reply's later calls. If it fails, the model sees
    /// the error and goes on. It is also [`exclusive`](Self::exclusive).
    pub fn ends_agent(self) -> Self {
        Self { ends_agent: true, ..self.exclusive() }
    }

    /// Lets no call run without a [`Decision`](crate::Decision). A job pauses for it; anywhere else
    /// the agent's [`approver`](crate::Agent::approver) gives it.
    pub fn needs_approval(self) -> Self {
        Self { needs_approval: true, ..self }
    }

    /// Keeps its results out of a job's journal, so that a resumed agent makes its calls again. For
    /// tools whose effect is on this process's memory.
    pub fn unsaved(self) -> Self {
        Self { is_saved: false, ..self }
    }

    /// The name that the model calls it by.
    pub fn name(&self) -> &str {
        &self.definition.name
    }

    pub(super) fn reading<I: Send + 'static, O: Send + 'static>(
        description: String,
        schema: Value,
        tool: impl Tool<I, O> + 'static,
        read: impl Fn(&Value) -> Result<I, String> + Send + Sync + 'static,
        show: fn(O) -> Result<Output>,
    ) -> Self {
        let definition = ToolDefinition { name: tool.name().to_string(), description, schema };
        let read = Arc::new(move |arguments: &Value| {
            if !arguments.is_object() {
                return Err(Error::permanent("the arguments are not a valid JSON object"));
            }
            read(arguments).map_err(|fault| Error::permanent(format!("wrong arguments: {fault}")))
        });
        let node = tool_node(Json { tool, read: read.clone(), show }).boxed();
        let check = Arc::new(move |arguments: &Value| read(arguments).map(drop));
        Self { definition, node, check, exclusive: false, ends_agent: false, needs_approval: false, is_saved: true }
    }
}

impl fmt::Debug for AgentTool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AgentTool({})", self.definition.name)
    }
}

/// A typed tool behind JSON arguments and text output.
struct Json<T, Read, O> {
    tool: T,
    read: Arc<Read>,
    show: fn(O) -> Result<Output>,
}

impl<I: Send, O: Send, T: Tool<I, O>, Read> Tool<ToolCall, Output> for Json<T, Read, O>
where
    Read: Fn(&Value) -> Result<I> + Send + Sync,
{
    async fn call(&self, call: ToolCall, cx: &mut Context) -> Result<Output> {
        cx.attribute("gen_ai.operation.name", "execute_tool");
        cx.attribute("gen_ai.tool.name", self.tool.name());
        cx.attribute("gen_ai.tool.call.id", call.id);
        record(cx, "gen_ai.tool.call.arguments", || &call.arguments);
        let input = (self.read)(&call.arguments)?;
        let mut output = (self.show)(self.tool.call(input, cx).await.map_err(mask_error)?)?;
        output.text = mask_secrets(output.text);
        record(cx, "gen_ai.tool.call.result", || &output.text);
        Ok(output)
    }

    fn name(&self) -> Name {
        self.tool.name()
    }
}

struct NodeTool<N>(N);

impl<I: Send, O: Send, N: Node<I, O>> Tool<I, O> for NodeTool<N> {
    fn call(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send {
        cx.run(&self.0, input)
    }

    fn name(&self) -> Name {
        self.0.name()
    }
}
