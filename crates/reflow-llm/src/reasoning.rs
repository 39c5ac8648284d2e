//! Reasoning that a server has left in a reply's text.

/// How models open and close their reasoning.
const MARKS: [(&str, &str); 10] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel|>analysis", "<|channel|>final<|message|>"),
];

/// Bytes of white space that may come before a mark. Models can write it without end.
const MOST_HELD: usize = 1024;

/// A whole text without the reasoning before its answer. Reasoning that never ends leaves nothing.
pub(crate) fn answer(text: &str) -> &str {
    let mut rest = text;
    while let Some((_, close)) = MARKS.iter().find(|(open, _)| rest.trim_start().starts_with(open)) {
        rest = rest.split_once(close).map_or("", |(_, after)| after.trim_start());
    }
    if rest.len() < text.len() { rest } else { after_unopened(text).unwrap_or(text) }
}

/// Some chat templates put `<think>` in the prompt, so that the reply only closes it.
fn after_unopened(text: &str) -> Option<&str> {
    let (before, after) = text.split_once("</think>")?;
    let is_mentioned = before.contains("<think>")
        || before.matches('`').count() % 2 == 1
        || (before.rsplit('\n').next()?.matches('"').count() % 2 == 1 && !after.starts_with('\n'))
        || (before.ends_with([' ', '\'', '(']) && !after.starts_with('\n'))
        || after.trim().is_empty();
    (!is_mentioned).then(|| after.trim_start())
}

/// Keeps marked reasoning out of a text that arrives in pieces.
#[derive(Default)]
pub(crate) struct Hider {
    held: String,
    /// The mark that ends the reasoning under way.
    close: Option<&'static str>,
    has_reasoned: bool,
    is_answering: bool,
}

impl Hider {
    pub fn push(&mut self, piece: &str, show: impl FnOnce(&str)) {
        if self.is_answering {
            return show(piece);
        }
        self.held.push_str(piece);
        loop {
            if let Some(close) = self.close {
                let Some(at) = self.held.find(close) else {
                    self.held.drain(..self.held.floor_char_boundary(self.held.len().saturating_sub(close.len())));
                    return;
                };
                self.held.drain(..at + close.len());
                self.has_reasoned = true;
            }
            let start = self.held.trim_start();
            self.close = MARKS.iter().find(|(open, _)| start.starts_with(open)).map(|(_, close)| *close);
            if self.close.is_none() {
                if self.held.len() > MOST_HELD || !MARKS.iter().any(|(open, _)| open.starts_with(start)) {
                    self.flush(show);
                }
                return;
            }
        }
    }

    /// Shows what was held back because it might have begun a mark.
    pub fn flush(&mut self, show: impl FnOnce(&str)) {
        let held = std::mem::take(&mut self.held);
        let held = if self.has_reasoned { held.trim_start() } else { &held };
        if self.close.is_none() && !held.is_empty() {
            show(held);
        }
        self.is_answering = true;
    }
}
