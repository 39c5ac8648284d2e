//! Where a step stands in its graph.

mod numbering;

use std::convert::Infallible;
use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

pub(crate) use numbering::{Counted, Numbering, Tallies};

use crate::Name;

/// The steps that lead to one step, outermost first. From [`Context::location`](crate::Context::location).
///
/// It prints as the text of [`Context::path`](crate::Context::path), and parses from it.
/// [`Shape::find`](crate::Shape::find) follows it through a graph.
///
/// ```
/// let path: reflow_core::Path = "order/pay[2]".parse()?;
/// assert_eq!((&**path[1].name(), path[1].position()), ("pay", Some(2)));
/// # Ok::<(), std::convert::Infallible>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(pub(crate) Vec<Segment>);

/// One step of a [`Path`]: `name[position]#number`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Segment {
    pub(crate) name: Name,
    pub(crate) position: Option<Position>,
    pub(crate) number: u32,
}

/// The index of a branch, an iteration or an element. Its `Option` takes no more room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position(NonZeroU64);

impl Position {
    #[inline]
    pub fn new(index: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(index))
    }

    #[inline]
    pub fn index(self) -> u64 {
        self.0.get() - 1
    }
}

impl Segment {
    #[inline]
    pub(crate) fn new(name: Name, number: u32) -> Self {
        Self { name, position: None, number }
    }

    #[inline]
    pub(crate) fn at(name: Name, index: usize) -> Self {
        Self { name, position: Some(Position::new(index as u64)), number: 1 }
    }

    /// The name of the node or tool. It is empty for the second and later
    /// [envelopes](crate::Context::envelope) of a step.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Which branch, iteration or stream item it is, from 0.
    pub fn position(&self) -> Option<u64> {
        self.position.map(Position::index)
    }

    /// Which call of this name it is within the enclosing step, from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Turns the text of the enclosing step's path into that of this one's.
    pub(crate) fn extend(&self, path: &mut String) {
        if !path.is_empty() {
            path.push('/');
        }
        // Escaped, so that no two places in a graph can share a path.
        let mut copied = 0;
        for (at, _) in self.name.bytes().enumerate().filter(|(_, byte)| matches!(byte, b'/' | b'[' | b'#' | b'\\')) {
            path.extend([&self.name[copied..at], "\\"]);
            copied = at;
        }
        path.push_str(&self.name[copied..]);
        self.write_suffix(path);
    }

    pub(crate) fn write_suffix(&self, text: &mut String) {
        if let Some(position) = self.position() {
            text.push('[');
            push_number(text, position);
            text.push(']');
        }
        if self.number > 1 {
            text.push('#');
            push_number(text, self.number.into());
        }
    }
}

/// Several times quicker than `write!`, for the small numbers that most paths have.
fn push_number(text: &mut String, number: u64) {
    if number >= 10 {
        push_number(text, number / 10);
    }
    text.push(char::from(b'0' + (number % 10) as u8));
}

impl Path {
    pub(crate) fn text(&self) -> String {
        let mut text = String::with_capacity(64);
        self.iter().for_each(|segment| segment.extend(&mut text));
        text
    }
}

impl std::ops::Deref for Path {
    type Target = [Segment];

    fn deref(&self) -> &[Segment] {
        &self.0
    }
}

impl FromIterator<Segment> for Path {
    fn from_iter<Segments: IntoIterator<Item = Segment>>(segments: Segments) -> Self {
        Self(Vec::from_iter(segments))
    }
}

impl FromStr for Path {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let (mut segments, mut name, mut suffix) = (Vec::new(), String::new(), String::new());
        let mut characters = text.chars().chain((!text.is_empty()).then_some('/'));
        while let Some(character) = characters.next() {
            match character {
                '\\' => name.extend(characters.next()),
                '/' => {
                    let (position, number) = suffix.split_once('#').unwrap_or((&suffix, ""));
                    let position = position.trim_matches(['[', ']']).parse().ok().map(Position::new);
                    let name = std::mem::take(&mut name).into();
                    segments.push(Segment { name, position, number: number.parse().unwrap_or(1).max(1) });
                    suffix.clear();
                }
                _ if !suffix.is_empty() || matches!(character, '[' | '#') => suffix.push(character),
                _ => name.push(character),
            }
        }
        Ok(Self(segments))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text())
    }
}

impl fmt::Debug for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text().fmt(f)
    }
}

impl fmt::Debug for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Path(vec![self.clone()]).fmt(f)
    }
}
