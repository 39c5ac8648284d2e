use crate::{Name, Segment};

/// The structure of a graph, from [`Node::shape`](crate::Node::shape): a name, the shapes inside
/// it, and which of those feed which. [`mermaid`](Self::mermaid) draws it.
///
/// ```
/// # use reflow_core::prelude::*;
/// let graph = pipeline("clean", (node(str::trim).named("trim"), node(str::len).named("count")));
/// assert!(graph.shape().mermaid().contains("n1 --> n2"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shape {
    /// The node's name.
    pub name: Name,
    /// Remarks, such as `up to 3 attempts`.
    pub notes: Vec<String>,
    /// The nodes inside it.
    pub parts: Vec<Shape>,
    /// Indexes into `parts`: the first feeds the second.
    pub edges: Vec<(usize, usize)>,
    pub(crate) reader: Reader,
}

/// Says why the JSON of an envelope is not of a node's type. It is no part of the structure.
#[derive(Clone, Debug)]
pub(crate) struct Reader(#[cfg_attr(not(feature = "journal"), expect(dead_code))] Option<Check>);

type Check = fn(&str) -> Result<(), String>;

impl PartialEq for Reader {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Reader {}

impl Shape {
    /// A node with nothing to show inside.
    pub fn new(name: impl Into<Name>) -> Self {
        Self::parallel(name, Vec::new())
    }

    /// Parts that run side by side.
    pub fn parallel(name: impl Into<Name>, parts: Vec<Self>) -> Self {
        Self { name: name.into(), notes: Vec::new(), parts, edges: Vec::new(), reader: Reader(None) }
    }

    /// Parts that each feed the next.
    pub fn sequence(name: impl Into<Name>, parts: Vec<Self>) -> Self {
        Self { edges: (1..parts.len()).map(|next| (next - 1, next)).collect(), ..Self::parallel(name, parts) }
    }

    /// The part in which a step directly inside this node runs, if the shape shows it. It does not
    /// for the steps of a [`compose`](crate::compose) body.
    pub fn part(&self, step: &Segment) -> Option<&Self> {
        let mut namesakes = self.parts.iter().filter(|part| part.name == *step.name());
        match (step.position(), &self.parts[..]) {
            // The one part of a `map` or a loop runs at every position.
            (Some(_), [_]) => namesakes.next(),
            (Some(position), parts) => {
                parts.get(usize::try_from(position).ok()?).filter(|part| part.name == *step.name())
            }
            (None, _) => namesakes.take(step.number() as usize).last(),
        }
    }

    /// The node that a [path](crate::Context::location) leads to, starting with this one.
    ///
    /// ```
    /// # use reflow_core::prelude::*;
    /// let graph = pipeline("all", (map(node(str::len).named("count"), 4),));
    /// let path: reflow_core::Path = "all/map/count[7]".parse()?;
    /// assert_eq!(graph.shape().find(&path).unwrap().name, "count");
    /// # Ok::<(), std::convert::Infallible>(())
    /// ```
    pub fn find(&self, path: &[Segment]) -> Option<&Self> {
        let (first, inner) = path.split_first()?;
        inner.iter().try_fold(Some(self).filter(|_| self.name == *first.name())?, Self::part)
    }

    /// Says that the node's answers in a [journal](crate::Journal) are of this type.
    #[cfg(feature = "journal")]
    #[must_use]
    #[doc(hidden)]
    pub fn saving<T: serde::Serialize + serde::de::DeserializeOwned>(self) -> Self {
        Self { reader: Reader(Some(crate::Envelope::<T>::check)), ..self }
    }

    /// Fails with the reason if a saved answer is not of the type that the node is [saving](Self::saving).
    #[cfg(feature = "journal")]
    #[doc(hidden)]
    pub fn check_saved(&self, answer: &str) -> Result<(), String> {
        self.reader.0.map_or(Ok(()), |check| check(answer))
    }

    /// Adds a remark.
    #[must_use]
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}
