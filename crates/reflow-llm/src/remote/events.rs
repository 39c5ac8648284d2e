//! Reads an event stream ahead of rig, so that an error counts however the server frames it.

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{
    chunks::Chunks,
    reframe::{LONGEST_REPLY, TooLong},
};

/// Takes the bytes of a stream, and gives each of its events as one `data:` line.
#[derive(Default)]
pub(super) struct Events {
    line: Vec<u8>,
    after_return: bool,
    data: String,
    is_error: bool,
    /// Whether `data` began as JSON outside any field.
    is_bare: bool,
    chunks: Option<Chunks>,
    output: String,
}

impl Events {
    pub fn new(is_chat_completions: bool) -> Self {
        Self { chunks: is_chat_completions.then(Chunks::default), ..Self::default() }
    }

    pub fn push(&mut self, mut bytes: &[u8]) -> Result<String, TooLong> {
        self.output.reserve(bytes.len());
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            // The second half of a CRLF ends no line.
            if !(self.after_return && end == 0 && self.line.is_empty() && bytes[0] == b'\n') {
                self.end_line(&bytes[..end]);
            }
            self.after_return = bytes[end] == b'\r';
            bytes = &bytes[end + 1..];
        }
        self.line.extend_from_slice(bytes);
        if self.line.len() + self.data.len() + self.chunks.as_ref().map_or(0, Chunks::held) > LONGEST_REPLY {
            return Err(TooLong);
        }
        Ok(std::mem::take(&mut self.output))
    }

    /// Servers forget the last line's end. Half an event is dropped, and rig reports the cut.
    pub fn finish(&mut self) -> String {
        if !self.line.is_empty() {
            self.end_line(&[]);
        }
        if self.is_error || self.data.trim() == "[DONE]" || serde_json::from_str::<IgnoredAny>(&self.data).is_ok() {
            self.end_event();
        }
        if let Some(rest) = self.chunks.as_mut().and_then(Chunks::rest) {
            emit(&mut self.output, &rest.to_string());
        }
        std::mem::take(&mut self.output)
    }

    /// `end` is the part of the line that was not held.
    fn end_line(&mut self, end: &[u8]) {
        if self.line.is_empty() {
            return self.read_line(end);
        }
        self.line.extend_from_slice(end);
        let line = std::mem::take(&mut self.line);
        self.read_line(&line);
    }

    fn read_line(&mut self, bytes: &[u8]) {
        // The strict check is much the faster.
        let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
        let line = text.trim_start_matches('\u{feff}');
        let (field, value) = line.split_once(':').unwrap_or((line, ""));
        if line.is_empty() || (self.is_bare && matches!(field, "data" | "event")) {
            self.end_event();
        }
        match field {
            "data" => self.data.extend([value, " "]),
            "event" => self.is_error |= value.trim() == "error",
            _ if self.is_bare => self.data.push_str(line),
            // As llama.cpp sends it.
            "error" => {
                self.end_event();
                (self.is_error, self.is_bare) = (true, true);
                self.data.push_str(value);
            }
            // As Gemini and some gateways do.
            _ if line.starts_with('{') => {
                if !self.data.is_empty() {
                    self.end_event();
                }
                self.is_bare = true;
                self.data.push_str(line);
            }
            _ => {}
        }
    }

    fn end_event(&mut self) {
        let data = self.data.trim();
        let is_suspect =
            self.is_error || ["\"error\"", "\"detail\"", "\"response.failed\""].iter().any(|word| data.contains(word));
        let parse = || serde_json::from_str(data).unwrap_or_else(|_| Value::from(data));
        if let Some(error) = is_suspect.then(parse).and_then(|frame| error_in(&frame, self.is_error)) {
            emit(&mut self.output, &error.to_string());
        } else if !data.is_empty() {
            let mended = self.chunks.as_mut().and_then(|chunks| chunks.mend(data));
            if let Some(rest) = self.chunks.as_mut().filter(|_| data == "[DONE]").and_then(Chunks::rest) {
                emit(&mut self.output, &rest.to_string());
            }
            emit(&mut self.output, mended.as_deref().unwrap_or(data));
        }
        self.data.clear();
        (self.is_error, self.is_bare) = (false, false);
    }
}

fn emit(output: &mut String, data: &str) {
    output.extend(["data: ", data, "\n\n"]);
}

/// The error that a frame or a whole reply holds, in a form that all of rig's decoders take for one.
pub(super) fn error_in(frame: &Value, is_error: bool) -> Option<Value> {
    let says_something = |error: &&Value| match error {
        Value::Object(fields) => !fields.is_empty(),
        Value::String(text) => !text.is_empty(),
        _ => false,
    };
    let is_only_detail = frame.as_object().is_some_and(|fields| fields.len() == 1 && fields.contains_key("detail"));
    let places = [&frame["error"], &frame["response"]["error"], &frame["choices"][0]["error"]];
    let error = match places.into_iter().find(says_something) {
        Some(error) => error,
        None if is_only_detail => &frame["detail"],
        None if is_error || frame["type"] == "error" || frame["object"] == "error" || frame["error"] == true => frame,
        None => return None,
    };
    let error = match error {
        Value::Object(_) => error.clone(),
        Value::String(message) => json!({"message": message}),
        other => json!({"message": other.to_string()}),
    };
    Some(json!({"type": "error", "error": error}))
}
