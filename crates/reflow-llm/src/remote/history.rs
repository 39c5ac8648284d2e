//! A conversation in rig's types.

use std::sync::Arc;

use rig_core::{
    completion::{Media, Place, ReplayTarget},
    message::{
        self, AssistantContent, AssistantMessage, Document, DocumentMediaType, DocumentSourceKind, Image,
        ImageMediaType, MimeType, ToolName, ToolResultContent, UserContent,
    },
};

use crate::{Attachment, ErrorClass, Message, ModelError, Reply};

pub(super) fn tool_name(name: String) -> Result<ToolName, ModelError> {
    ToolName::new(name).map_err(|_| ModelError::new(ErrorClass::BadRequest, "a tool has no name"))
}

pub(super) fn history(
    system: String,
    messages: Vec<Message>,
    target: &dyn ReplayTarget,
) -> Result<Vec<message::Message>, ModelError> {
    let mut history = Vec::with_capacity(messages.len() + 1);
    if !system.is_empty() {
        history.push(message::Message::system(system));
    }
    let (mut unanswered, mut said) = (Vec::new(), Said::default());
    for message in messages {
        match message {
            Message::User(text) => said.push(UserContent::text(text)),
            Message::Attachment(attachment) => said.attach(&attachment, target)?,
            Message::Assistant(reply) => {
                let turn = assistant(reply)?;
                unanswered = turn.tool_calls().cloned().collect();
                history.extend(std::mem::take(&mut said).into_message());
                // Providers refuse an empty turn, though models do write them.
                if !turn.content.is_empty() {
                    history.push(message::Message::Assistant(turn));
                }
            }
            Message::Tool { id, output } => {
                let Some(position) = unanswered.iter().position(|call| call.id.wire() == id) else {
                    return Err(ModelError::new(ErrorClass::BadRequest, format!("no tool call has the id `{id}`")));
                };
                let call = unanswered.remove(position);
                said.in_result = true;
                said.results.push(match output {
                    // Anthropic refuses an empty block of text.
                    Ok(text) if text.trim().is_empty() => call.result(vec![ToolResultContent::text("(no output)")]),
                    Ok(text) => call.result(vec![ToolResultContent::text(text)]),
                    // Only Anthropic's protocol has a flag for this.
                    Err(text) => call.error_result(vec![ToolResultContent::text(format!("Error: {text}"))]),
                });
            }
        }
    }
    history.extend(said.into_message());
    Ok(history)
}

/// All that comes between two replies. Providers want the tools' results first.
#[derive(Default)]
struct Said {
    results: Vec<message::ToolResult>,
    rest: Vec<UserContent>,
    /// Whether an attachment belongs to the last result.
    in_result: bool,
}

impl Said {
    fn push(&mut self, content: UserContent) {
        self.rest.push(content);
        self.in_result = false;
    }

    /// Fails where rig would put a note in the file's place, and have the model answer without it.
    fn attach(&mut self, attachment: &Attachment, target: &dyn ReplayTarget) -> Result<(), ModelError> {
        let (model, media_type) = (target.model(), attachment.media_type());
        let data = DocumentSourceKind::base64(attachment.base64());
        let is_taken = if let Some(kind) = ImageMediaType::from_mime_type(media_type) {
            let (image, accepts) = (Image { data, media_type: Some(kind), ..Image::default() }, target.accepts(model));
            // If a result cannot hold an image, rig sends it in a user's message after the results.
            let place = if self.in_result && accepts.tool_result_images { Place::ToolResult } else { Place::User };
            let is_taken = accepts.user_images && target.encodes(model, Media::Image(&image, place));
            match self.results.last_mut().filter(|_| self.in_result) {
                Some(result) => result.content.push(ToolResultContent::Image(image)),
                None => self.rest.push(UserContent::Image(image)),
            }
            is_taken
        } else {
            let document = Document { data, media_type: Some(DocumentMediaType::PDF), ..Document::default() };
            let is_taken = media_type == "application/pdf" && target.encodes(model, Media::Document(&document));
            self.rest.push(UserContent::Document(document));
            is_taken
        };
        let refusal = || format!("{}/{model} takes no {media_type} attachment", target.provider());
        is_taken.then_some(()).ok_or_else(|| ModelError::new(ErrorClass::BadRequest, refusal()))
    }

    fn into_message(self) -> Option<message::Message> {
        let content: Vec<_> = self.results.into_iter().map(UserContent::ToolResult).chain(self.rest).collect();
        (!content.is_empty()).then_some(message::Message::User { content })
    }
}

fn assistant(reply: Reply) -> Result<AssistantMessage, ModelError> {
    if let Some(original) = reply.original {
        return Ok(Arc::unwrap_or_clone(original));
    }
    let mut content = Vec::new();
    if !reply.text.is_empty() {
        content.push(AssistantContent::text(reply.text));
    }
    for call in reply.calls {
        content.push(AssistantContent::tool_call(call.id, tool_name(call.name)?, call.arguments));
    }
    Ok(AssistantMessage::new(content))
}
