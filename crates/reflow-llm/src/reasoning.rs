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

/// The mark that a reply may have without its opening one.
const LONE: &str = "</think>";

/// Bytes of white space that may come before a mark. Models can write it without end.
const MOST_HELD: usize = 1024;

/// A whole text without the reasoning before its answer. Reasoning that never ends leaves nothing.
pub(crate) fn answer(text: &str) -> &str {
    let mut rest = text;
    while let Some(close) = closing_mark(rest) {
        rest = rest.split_once(close).map_or("", |(_, after)| after.trim_start());
    }
    if rest.len() < text.len() { rest } else { after_unopened(text).unwrap_or(text) }
}

/// The mark that ends the reasoning with which `text` opens.
fn closing_mark(text: &str) -> Option<&'static str> {
    let start = text.trim_start();
    MARKS.iter().find(|(open, _)| start.starts_with(open)).map(|(_, close)| *close)
}

/// Whether a model of this name is likely to close reasoning that it has not opened.
pub(crate) fn is_known_to_close(model: &str) -> bool {
    let model = model.to_ascii_lowercase();
    ["deepseek-r1", "qwq", "thinking"].iter().any(|family| model.contains(family))
}

/// Some chat templates put `<think>` in the prompt, so that the reply only closes it.
pub(crate) fn after_unopened(text: &str) -> Option<&str> {
    let (before, after) = text.split_at(memchr::memmem::find(text.as_bytes(), LONE.as_bytes())?);
    let after = &after[LONE.len()..];
    let is_mentioned = before.contains("<think>")
        || closing_mark(before).is_some()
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
    /// While a lone mark may yet come: how much of `held` is known to have none.
    searched: Option<usize>,
    has_reasoned: bool,
    is_answering: bool,
}

impl Hider {
    /// One that `expects_lone_mark` shows nothing until it has come, or the text has ended.
    pub fn new(expects_lone_mark: bool) -> Self {
        Self { searched: expects_lone_mark.then_some(0), ..Self::default() }
    }

    /// The server sends reasoning apart from the text.
    pub fn expect_no_lone_mark(&mut self) {
        self.searched = None;
    }

    fn awaits_lone_mark(&mut self) -> bool {
        let Some(searched) = self.searched.filter(|&at| at > MOST_HELD || closing_mark(&self.held).is_none()) else {
            self.searched = None;
            return false;
        };
        self.searched = match self.held[searched..].split_once(LONE) {
            None => Some(self.held.floor_char_boundary(self.held.len().saturating_sub(LONE.len()))),
            // What follows tells whether it is only mentioned.
            Some((_, after)) if after.len() < MOST_HELD && after.trim().is_empty() => Some(searched),
            Some(_) => {
                self.held.drain(..self.held.len() - after_unopened(&self.held).map_or(self.held.len(), str::len));
                None
            }
        };
        self.searched.is_some()
    }

    pub fn push(&mut self, piece: &str, show: impl FnOnce(&str)) {
        if self.is_answering {
            return show(piece);
        }
        self.held.push_str(piece);
        if self.awaits_lone_mark() {
            return;
        }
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
            self.close = closing_mark(start);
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
