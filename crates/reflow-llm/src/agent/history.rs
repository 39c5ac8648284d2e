//! The messages around an agent's task, and which of them the model is sent.

use reflow_core::Error;

use crate::{ErrorClass, Message, ModelError};

const UNSEEN: &str = "\n(A file of this result is not shown: you cannot read its kind.)";

#[derive(Default)]
pub(super) struct History<'a> {
    /// What came before the task.
    earlier: &'a [Message],
    /// The replies and results that followed it.
    pub steps: Vec<Message>,
    /// How many of the first of each are left out.
    pub outgrown: usize,
    outgrown_steps: usize,
    /// Whether the model has turned down the files of tools.
    is_blind: bool,
}

/// A way to make a request acceptable that the model has turned down.
#[derive(Clone, Copy)]
pub(super) enum Remedy {
    DropEarlier(usize),
    DropSteps(usize),
    HideFiles,
}

impl<'a> History<'a> {
    pub fn after(earlier: &'a [Message], outgrown: usize) -> Self {
        Self { earlier, outgrown: outgrown.min(earlier.len()), ..Self::default() }
    }

    pub fn earlier(&self) -> &'a [Message] {
        self.earlier
    }

    pub fn left_out(&self) -> usize {
        self.outgrown + self.outgrown_steps
    }

    /// The messages of a request that has this task.
    pub fn around(&self, task: &[Message]) -> Vec<Message> {
        let (earlier, steps) = (&self.earlier[self.outgrown..], &self.steps[self.outgrown_steps..]);
        if !self.is_blind {
            return [earlier, task, steps].concat();
        }
        let mut messages = Vec::new();
        for message in earlier.iter().chain(task).chain(steps) {
            match (message, messages.last_mut()) {
                (Message::Attachment(_), Some(Message::Tool { output: Ok(text) | Err(text), .. })) => *text += UNSEEN,
                _ => messages.push(message.clone()),
            }
        }
        messages
    }

    pub fn remedy(&self, error: &Error) -> Option<Remedy> {
        let (earlier, steps) = (&self.earlier[self.outgrown..], &self.steps[self.outgrown_steps..]);
        let has_files = |messages: &[Message]| {
            messages.windows(2).any(|pair| matches!(pair, [Message::Tool { .. }, Message::Attachment(_)]))
        };
        match error.downcast_ref::<ModelError>()?.class() {
            ErrorClass::ContextTooLong if !earlier.is_empty() => {
                let opens = |last: &Message, next: &Message| {
                    matches!(next, Message::User(_)) && !matches!(last, Message::User(_))
                };
                Some(Remedy::DropEarlier(middle(earlier, opens).unwrap_or(earlier.len())))
            }
            ErrorClass::ContextTooLong => {
                middle(steps, |_, next| matches!(next, Message::Assistant(_))).map(Remedy::DropSteps)
            }
            ErrorClass::BadRequest if !self.is_blind && (has_files(earlier) || has_files(steps)) => {
                Some(Remedy::HideFiles)
            }
            _ => None,
        }
    }

    pub fn apply(&mut self, remedy: Remedy) {
        match remedy {
            Remedy::DropEarlier(count) => self.outgrown += count,
            Remedy::DropSteps(count) => self.outgrown_steps += count,
            Remedy::HideFiles => self.is_blind = true,
        }
    }
}

/// The middle one of the places between two messages where a part `opens`.
fn middle(messages: &[Message], opens: impl Fn(&Message, &Message) -> bool) -> Option<usize> {
    let places = Vec::from_iter((1..messages.len()).filter(|&at| opens(&messages[at - 1], &messages[at])));
    places.get(places.len() / 2).copied()
}
