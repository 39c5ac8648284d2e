use crate::node::forward_phases;
use crate::{Name, Node, Role, Shape};

pub(crate) struct Named<N> {
    pub node: N,
    pub name: Name,
}

impl<I: Send, O: Send, N: Node<I, O>> Node<I, O> for Named<N> {
    forward_phases!(self => self.node);

    #[inline]
    fn name(&self) -> Name {
        self.name.clone()
    }

    #[inline]
    fn role(&self) -> Role {
        self.node.role().wrapped(true)
    }

    fn shape(&self) -> Shape {
        Shape { name: self.name.clone(), ..self.node.shape() }
    }
}
