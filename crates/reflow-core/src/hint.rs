use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use crate::Name;

/// Guidance that one node leaves for later ones: what is suspect, why, and where to look.
///
/// Leave one with [`Context::hint`](crate::Context::hint). It prints as `code: message`.
#[derive(PartialEq, Eq)]
pub struct Hint {
    pub(crate) code: Name,
    pub(crate) text: Text,
    pub(crate) node: Name,
}

/// A hint stands in the trace and among the notes. A short message is quicker to copy than to share.
#[derive(PartialEq, Eq)]
pub(crate) struct Text {
    short: [u8; SHORT],
    length: u8,
    /// In place of that, a longer one or one with a span.
    shared: Option<Arc<(String, Option<Range<usize>>)>>,
}

const SHORT: usize = 55;

impl Text {
    #[inline(always)]
    pub fn new(message: String, span: Option<Range<usize>>) -> Self {
        let mut short = [0; SHORT];
        let Some(used) = short.get_mut(..message.len()).filter(|_| span.is_none()) else {
            return Self { short, length: 0, shared: Some(Arc::new((message, span))) };
        };
        used.copy_from_slice(message.as_bytes());
        Self { short, length: message.len() as u8, shared: None }
    }
}

impl Clone for Hint {
    #[inline(always)]
    fn clone(&self) -> Self {
        let text = Text { shared: self.text.shared.clone(), ..self.text };
        Self { code: self.code.clone(), text, node: self.node.clone() }
    }
}

impl Hint {
    /// What later nodes look the hint up by, such as `json.malformed`.
    pub fn code(&self) -> &str {
        &self.code
    }

    /// The explanation, for people and models.
    pub fn message(&self) -> &str {
        match &self.text.shared {
            Some(shared) => &shared.0,
            None => str::from_utf8(&self.text.short[..self.text.length.into()]).unwrap_or_default(),
        }
    }

    /// The part of the value that the hint is about; for text, a range of bytes.
    pub fn span(&self) -> Option<Range<usize>> {
        self.text.shared.as_ref()?.1.clone()
    }

    /// The name of the node that left it; empty if it was put on the envelope.
    pub fn node(&self) -> &str {
        &self.node
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code(), self.message())
    }
}

impl fmt::Debug for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hint")
            .field("code", &self.code)
            .field("message", &self.message())
            .field("span", &self.span())
            .field("node", &self.node)
            .finish()
    }
}
