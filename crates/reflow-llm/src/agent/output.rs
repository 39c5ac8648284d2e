//! What a tool gives a model.

use reflow_core::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Attachment, Message};

/// Jobs store it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Output {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Attachment>,
    /// For the model alone, and no part of an answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

impl Output {
    /// A string as it is, and anything else as JSON, with each attachment taken out of it.
    pub fn of(output: impl Serialize) -> Result<Self> {
        let (mut json, mut files) = (serde_json::to_value(output)?, Vec::new());
        take_files(&mut json, &mut files);
        let text = if let Value::String(text) = json { text } else { json.to_string() };
        Ok(Self { text, files, note: None })
    }

    /// The answer to the call with this id.
    pub fn into_messages(self, id: String) -> impl Iterator<Item = Message> {
        let text = match self.note {
            Some(note) => format!("{note}\n{}", self.text),
            None => self.text,
        };
        [Message::Tool { id, output: Ok(text) }].into_iter().chain(self.files.into_iter().map(Message::Attachment))
    }
}

/// Keeps a file, and gives the text that stands in its place.
pub(super) fn attach(file: Attachment, files: &mut Vec<Attachment>) -> String {
    let mark = format!("(attachment {}: {})", files.len() + 1, file.media_type());
    files.push(file);
    mark
}

fn take_files(json: &mut Value, files: &mut Vec<Attachment>) {
    let is_file = json.as_object().is_some_and(|fields| fields.len() == 2) && json["media_type"].is_string();
    match json["base64"].as_str().filter(|_| is_file).and_then(|data| Attachment::from_base64(data).ok()) {
        Some(file) => *json = attach(file, files).into(),
        None => match json {
            Value::Array(items) => items.iter_mut().for_each(|item| take_files(item, files)),
            Value::Object(fields) => fields.values_mut().for_each(|field| take_files(field, files)),
            _ => {}
        },
    }
}
