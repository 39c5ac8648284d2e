//! What a user and an agent have said so far.

use std::fmt;

use reflow_core::{Context, Error, Result};
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};

use crate::{Attachment, Message, Prompt};

const VERSION: u32 = 1;

/// The messages that go into an agent's [`chat`](crate::Agent::chat) and come out longer.
///
/// It holds no system prompt and no hints. Its serial form has `"version": 1`, and keeps what
/// providers want back, such as call ids and signed reasoning. It prints as the user's latest text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    #[serde(deserialize_with = "known_version")]
    version: u32,
    pub(super) messages: Vec<Message>,
    /// How many of the first messages no longer fit the model's context.
    #[serde(default)]
    pub(super) outgrown: usize,
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        VERSION => Ok(VERSION),
        other => Err(D::Error::custom(format!("the conversation has version {other}; this release reads {VERSION}"))),
    }
}

impl Conversation {
    /// A conversation in which nothing has been said.
    pub fn new() -> Self {
        Vec::new().into()
    }

    /// Adds what the user says.
    #[must_use]
    pub fn say(mut self, text: impl Into<String>) -> Self {
        self.messages.push(Message::User(text.into()));
        self
    }

    /// Adds an image or a PDF to what the user has just said.
    #[must_use]
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.messages.push(Message::Attachment(attachment));
        self
    }

    /// Every message, oldest first.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// What the user has said since the agent last spoke.
    pub(super) fn question(&self) -> Result<Question<'_>> {
        let is_users = |message: &Message| matches!(message, Message::User(_) | Message::Attachment(_));
        let mut start = self.messages.iter().rposition(|message| !is_users(message)).map_or(0, |last| last + 1);
        if matches!(self.messages[..start].last(), Some(Message::Tool { .. })) {
            start += self.messages[start..].iter().take_while(|next| matches!(next, Message::Attachment(_))).count();
        }
        match self.messages.split_at(start) {
            (_, []) => Err(Error::permanent("the conversation has nothing to answer; add to it with `say`")),
            (earlier, said) => Ok(Question { earlier, said }),
        }
    }
}

impl Default for Conversation {
    fn default() -> Self {
        Self::new()
    }
}

impl From<Vec<Message>> for Conversation {
    fn from(messages: Vec<Message>) -> Self {
        Self { version: VERSION, messages, outgrown: 0 }
    }
}

impl fmt::Display for Conversation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.messages.iter().rfind(|message| matches!(message, Message::User(_))).map_or("", Message::text))
    }
}

/// The end of a conversation, as an agent's task.
pub(super) struct Question<'a> {
    pub earlier: &'a [Message],
    said: &'a [Message],
}

impl Prompt for Question<'_> {
    async fn render(&self, _: &mut Context) -> Result<String> {
        Ok(Vec::from_iter(self.said.iter().map(Message::text).filter(|text| !text.is_empty())).join("\n\n"))
    }

    fn attachments(&self) -> Vec<Attachment> {
        let file = |message: &Message| if let Message::Attachment(file) = message { Some(file.clone()) } else { None };
        self.said.iter().filter_map(file).collect()
    }
}
