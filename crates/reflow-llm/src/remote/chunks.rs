//! Mends the chunks of servers that follow Chat Completions loosely.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

/// What one stream has sent so far. Tool calls are held back, and passed on whole at its end.
#[derive(Default)]
pub(super) struct Chunks {
    has_text: bool,
    /// Whether that text came as a `message`, not as a `delta`.
    has_message: bool,
    /// The text of the last `message` beside a `delta`, in case no delta has any.
    summary: Value,
    calls: Vec<Call>,
    held: usize,
}

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// Such as Gemini's thought signature.
    rest: Map<String, Value>,
}

impl Call {
    fn is_complete(&self) -> bool {
        self.arguments.trim_end().ends_with('}') && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    /// Whether a piece at this call's place begins another call.
    fn is_followed_by(&self, piece: &Self) -> bool {
        let has_new_id = !piece.id.is_empty() && !self.id.is_empty() && piece.id != self.id;
        let has_same_id = !piece.id.is_empty() && piece.id == self.id;
        match () {
            () if piece.name.is_empty() || self.name.is_empty() => false,
            () if piece.name != self.name => has_new_id || !self.arguments.is_empty(),
            () if self.arguments.is_empty() => has_new_id && piece.arguments.is_empty(),
            () if has_same_id && (self.arguments == piece.arguments || self.arguments == "{}") => false,
            () => self.is_complete() && (has_new_id || !piece.arguments.is_empty()),
        }
    }

    fn extend(&mut self, piece: Self) {
        if self.id.is_empty() {
            self.id = piece.id;
        }
        if piece.name != self.name {
            self.name += &piece.name;
        }
        // `{}` may hold the place of the arguments, and the last piece may repeat them all.
        let restates = self.arguments == "{}" || (piece.arguments == self.arguments && self.is_complete());
        if restates && piece.arguments.starts_with('{') {
            self.arguments.clear();
        }
        self.arguments += &piece.arguments;
        self.rest.extend(piece.rest);
    }
}

impl Chunks {
    /// The chunk as it should have been, or nothing if it is fine.
    pub fn mend(&mut self, data: &str) -> Option<String> {
        let words = ["\"message\"", "\"chat.completion\"", "\"tool_calls\"", "\"function_call\""];
        if !self.has_message && !words.iter().any(|word| data.contains(word)) {
            self.has_text = self.has_text || adds_text(data);
            return None;
        }
        let mut chunk: Value = serde_json::from_str(data).ok()?;
        let choice = chunk.get_mut("choices")?.get_mut(0).and_then(Value::as_object_mut);
        let Some(choice) = choice.filter(|choice| choice.get("index").and_then(Value::as_u64).unwrap_or(0) == 0) else {
            return Some(labelled(chunk));
        };
        let mut take = |key| choice.shift_remove(key).filter(Value::is_object);
        let (delta, message) = (take("delta"), take("message").filter(says_something));
        if let Some(message) = message.as_ref().filter(|_| !self.has_text) {
            self.summary = message["content"].clone();
        }
        let is_first = !self.has_text && self.calls.is_empty();
        let mut delta = match (delta, message) {
            (Some(delta), _) if says_something(&delta) && !self.has_message => delta,
            (Some(delta), _) if says_something(&delta) => return Some(unclear()),
            (delta, Some(mut message))
                if is_first && (delta.is_none() || choice.get("finish_reason").is_some_and(Value::is_string)) =>
            {
                self.has_message = true;
                number_calls(&mut message);
                message
            }
            // Nothing says whether a second message adds to the first or replaces it.
            (None, Some(_)) if self.has_message => return Some(unclear()),
            // Otherwise a message sums up the deltas, and only its calls can be news.
            (_, Some(mut message)) if self.calls.is_empty() => {
                number_calls(&mut message);
                json!({"tool_calls": message["tool_calls"]})
            }
            (delta, _) => delta.unwrap_or_else(|| json!({})),
        };
        self.has_text |= is_filled(&delta["content"]);
        if let Some(fields) = delta.as_object_mut() {
            match (fields.shift_remove("tool_calls"), fields.shift_remove("function_call")) {
                (Some(Value::Array(pieces)), _) if !pieces.is_empty() => {
                    pieces.into_iter().for_each(|piece| self.add(piece))
                }
                (Some(piece @ Value::Object(_)), _) => self.add(piece),
                (_, Some(function @ Value::Object(_))) => self.add(json!({"function": function})),
                _ => {}
            }
        }
        choice.insert("delta".into(), delta);
        Some(labelled(chunk))
    }

    fn add(&mut self, piece: Value) {
        let text = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let (index, id) = (piece["index"].as_u64(), text(&piece["id"]));
        let (name, arguments) = (text(&piece["function"]["name"]), text(&piece["function"]["arguments"]));
        let Value::Object(mut rest) = piece else { return };
        rest.retain(|key, value| {
            !matches!(key.as_str(), "index" | "id" | "function") && !value.is_null() && *value != ""
        });
        self.held += id.len() + name.len() + arguments.len();
        let piece = Call { index, id, name, arguments, rest };

        let last = |fits: &dyn Fn(&Call) -> bool| self.calls.iter().rposition(fits);
        let has_its_id = |call: &Call| !piece.id.is_empty() && call.id == piece.id;
        let place = last(&|call| has_its_id(call) && call.index == index)
            .or_else(|| last(&|call| index.is_some() && call.index == index))
            .or_else(|| last(&|call| has_its_id(call) && piece.name.is_empty()))
            .or_else(|| last(&|call| piece.name.is_empty() && piece.id.is_empty() && !call.is_complete()))
            .or_else(|| last(&|_| index.is_none()));
        match place.map(|place| &mut self.calls[place]).filter(|call| !call.is_followed_by(&piece)) {
            Some(call) => call.extend(piece),
            None if piece.id.is_empty() && piece.name.is_empty() && piece.arguments.is_empty() => {}
            None => self.calls.push(piece),
        }
    }

    /// Bytes of calls that are held back.
    pub fn held(&self) -> usize {
        self.held
    }

    /// One chunk with all that was held back, if there is any.
    pub fn rest(&mut self) -> Option<Value> {
        if self.calls.is_empty() && self.summary.is_null() {
            return None;
        }
        if self.calls.iter().any(|call| call.name.is_empty()) {
            self.calls.clear();
            return Some(malformed("a tool call has no name"));
        }
        let calls = self.calls.drain(..).enumerate().map(|(index, Call { id, name, arguments, rest, .. })| {
            let mut call = Value::from(rest);
            (call["index"], call["id"]) = (index.into(), id.into());
            call["function"] = json!({"name": name, "arguments": arguments});
            call
        });
        let calls: Vec<_> = calls.collect();
        let text = Some(self.summary.take()).filter(|_| !self.has_text);
        let delta = json!({"content": text, "tool_calls": calls});
        says_something(&delta).then(|| json!({"choices": [{"index": 0, "delta": delta}]}))
    }
}

/// Whether a chunk's first choice has text. It reads no more than it must.
fn adds_text(data: &str) -> bool {
    #[derive(Deserialize)]
    struct Chunk {
        choices: Vec<Choice>,
    }
    #[derive(Deserialize)]
    struct Choice {
        index: Option<u64>,
        delta: Option<Delta>,
    }
    #[derive(Deserialize)]
    struct Delta {
        #[serde(default)]
        content: Value,
    }
    let Ok(Chunk { choices }) = serde_json::from_str(data) else { return false };
    matches!(&choices[..], [Choice { index: None | Some(0), delta: Some(delta) }, ..] if is_filled(&delta.content))
}

/// rig takes a chunk that is labelled `chat.completion` for the whole reply.
fn labelled(mut chunk: Value) -> String {
    chunk["object"] = "chat.completion.chunk".into();
    chunk.to_string()
}

fn number_calls(message: &mut Value) {
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    for (index, call) in calls.filter_map(Value::as_object_mut).enumerate() {
        call.insert("index".into(), index.into());
    }
}

fn says_something(delta: &Value) -> bool {
    ["content", "tool_calls", "function_call", "refusal"].iter().any(|key| is_filled(&delta[key]))
}

fn is_filled(value: &Value) -> bool {
    !value.is_null() && *value != "" && value.as_array().is_none_or(|parts| !parts.is_empty())
}

fn unclear() -> String {
    malformed("the stream goes on after a whole message").to_string()
}

fn malformed(message: &str) -> Value {
    json!({"error": {"code": super::classify::MALFORMED, "message": message}})
}
