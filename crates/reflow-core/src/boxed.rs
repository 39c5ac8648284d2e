use std::fmt;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::{Context, Name, Node, Result, Role, Shape};

/// A node of any type, for graphs built at run time. Made by
/// [`boxed`](crate::NodeExt::boxed), and cheap to clone. Each call costs one allocation.
pub struct BoxNode<I, O> {
    node: Arc<dyn Erased<I, O>>,
    name: Name,
    role: Role,
}

trait Erased<I, O>: Send + Sync {
    fn perform_boxed<'a>(&'a self, input: I, cx: &'a mut Context) -> BoxFuture<'a, Result<O>>;
    fn boxed_shape(&self) -> Shape;
}

impl<I: Send + 'static, O: Send + 'static, N: Node<I, O>> Erased<I, O> for N {
    fn perform_boxed<'a>(&'a self, input: I, cx: &'a mut Context) -> BoxFuture<'a, Result<O>> {
        Box::pin(self.perform(input, cx))
    }

    fn boxed_shape(&self) -> Shape {
        self.shape()
    }
}

impl<I: Send + 'static, O: Send + 'static> BoxNode<I, O> {
    pub(crate) fn new(node: impl Node<I, O> + 'static) -> Self {
        Self { name: node.name(), role: node.role().wrapped(false), node: Arc::new(node) }
    }
}

#[diagnostic::do_not_recommend]
impl<I: Send, O: Send> Node<I, O> for BoxNode<I, O> {
    fn act(&self, input: I, cx: &mut Context) -> impl Future<Output = Result<O>> + Send {
        self.perform(input, cx)
    }

    #[inline]
    fn name(&self) -> Name {
        self.name.clone()
    }

    fn shape(&self) -> Shape {
        self.node.boxed_shape()
    }

    #[inline]
    async fn perform(&self, input: I, cx: &mut Context) -> Result<O> {
        self.node.perform_boxed(input, cx).await
    }

    #[inline]
    fn role(&self) -> Role {
        self.role
    }
}

impl<I, O> Clone for BoxNode<I, O> {
    fn clone(&self) -> Self {
        Self { node: self.node.clone(), name: self.name.clone(), role: self.role }
    }
}

impl<I, O> fmt::Debug for BoxNode<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BoxNode").field(&self.name).finish()
    }
}
