//! A trace as one HTML page that loads nothing.

mod data;

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::{Digest, Sha256};

use crate::Trace;
use data::{Data, Heading};

/// Each comes after those that it imports.
const MODULES: &[&str] = &[
    include_str!("script/format.js"),
    include_str!("script/steps.js"),
    include_str!("script/content.js"),
    include_str!("script/search.js"),
    include_str!("script/state.js"),
    include_str!("script/dom.js"),
    include_str!("script/timeline.js"),
    include_str!("script/tree.js"),
    include_str!("script/panel.js"),
    include_str!("script/header.js"),
    include_str!("script/keys.js"),
    include_str!("script/main.js"),
];

impl Trace {
    /// One HTML file that shows the trace as a tree on a time axis, and loads nothing.
    /// [`TracePage`] gives it a heading of your own.
    ///
    /// The page holds all that the trace does, with any prompts and replies that were recorded.
    pub fn to_html(&self) -> String {
        TracePage::new(self).to_string()
    }
}

/// The page of [`Trace::to_html`], with a heading of your own. It prints as HTML.
#[derive(Clone, Debug)]
#[must_use]
pub struct TracePage<'a> {
    trace: &'a Trace,
    heading: Heading,
}

impl<'a> TracePage<'a> {
    /// A page with the name and the status of the trace's last tree.
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, heading: Heading::default() }
    }

    /// Sets the title.
    pub fn title(mut self, title: impl Into<String>) -> Self {
        self.heading.title = Some(title.into());
        self
    }

    /// Sets the word beside the title, such as `queued`.
    pub fn status(mut self, status: impl Into<String>) -> Self {
        self.heading.status = Some(status.into());
        self
    }

    /// Adds to the line under the title.
    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.heading.notes.push(note.into());
        self
    }

    /// Says that each tree resumes the one before it. The page leaves out the time between them,
    /// and opens with the earlier ones folded.
    pub fn resumed(mut self) -> Self {
        self.heading.resumed = true;
        self
    }
}

impl fmt::Display for TracePage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Inline modules cannot import each other, so they are joined into one.
        let script =
            joined(MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import ")));
        let style = joined(include_str!("page.css").lines());
        let data = serde_json::to_string(&Data::of(self.trace, &self.heading)).map_err(|_| fmt::Error)?;
        write!(
            f,
            include_str!("page.html"),
            style_hash = hash(&style),
            script_hash = hash(&script),
            style = style,
            script = script,
            // Without `<`, no text can end the element that holds it.
            data = data.replace('<', "\\u003c"),
        )
    }
}

/// With the line ends that a browser hashes, whichever the checkout has.
fn joined<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.flat_map(|line| [line, "\n"]).collect()
}

fn hash(source: &str) -> String {
    BASE64_STANDARD.encode(Sha256::digest(source))
}
