//! Finds the answer in a reply's text.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Shape;
use crate::reasoning;

impl<T: DeserializeOwned> Shape<T> {
    /// Finds the one `T` in a reply that may have prose or a Markdown fence around it, and
    /// [checks](Self::check) it.
    pub fn find(&self, reply: &str) -> Result<T, String> {
        let reply = reasoning::answer(reply.trim_start_matches('\u{feff}')).trim();
        let fenced = reply.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
        if let Ok(json) = serde_json::from_str(fenced.map_or(reply, |rest| rest.trim_start_matches("json"))) {
            return self.check(&json);
        }
        let mut found: Option<(&str, Value, T)> = None;
        // The longest candidate is the likeliest attempt at an answer, so its fault is the one told.
        let mut fault = ("", "the reply holds no JSON".to_owned());
        for text in candidates(reply) {
            let json = serde_json::from_str(text).map_err(|error| format!("the reply is not valid JSON: {error}"));
            let is_echo = json.as_ref().is_ok_and(|json| self.is_echo(json));
            match (json.and_then(|json| Ok((self.check(&json)?, json))), &found) {
                (Ok((_, json)), Some((_, first, _))) if json != *first => {
                    return Err("the reply holds several different answers; give exactly one".into());
                }
                (Ok((value, json)), _) => found = Some((text, json, value)),
                // A model may quote the schema beside its answer.
                (Err(reason), _) if is_echo && fault.0.is_empty() => fault.1 = reason,
                (Err(_), _) if is_echo => {}
                // What came before a later attempt was a draft.
                (Err(reason), Some((first, ..))) if is_attempt(text, first) => return Err(reason),
                (Err(reason), _) if text.len() > fault.0.len() => fault = (text, reason),
                (Err(_), _) => {}
            }
        }
        // A short example in the prose must not stand in for a broken answer.
        let outweighed = |text: &str| fault.0.len() > text.len() && is_attempt(fault.0, text);
        found.filter(|(text, ..)| !outweighed(text)).map(|(.., value)| value).ok_or(fault.1)
    }
}

/// Whether bracketed text that is no answer was meant as one, such as `answer` is.
fn is_attempt(text: &str, answer: &str) -> bool {
    text.contains("\":") || (text.get(..1) == answer.get(..1) && text.contains([':', '"', ',']))
}

/// Each outermost `{...}` or `[...]` in the text, other than the brackets of prose. One pass, so a
/// part of a broken value is never taken for the whole.
fn candidates(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            let (before, from) = text.split_at(text.find(['{', '['])?);
            let (candidate, rest) = from.split_at(closing(from));
            text = rest;
            let lead = before.trim_end_matches([' ', '\t']);
            let ends_its_line =
                rest.trim_start_matches([' ', '.', '\r', '`']).chars().next().is_none_or(|next| next == '\n');
            let is_presented = lead.ends_with([':', '\n']) && ends_its_line;
            // Such as the citation `[1]`, the box `[ ]`, or `{}`.
            let is_slight = candidate.ends_with([']', '}']) && !candidate.contains(['"', ',', ':']);
            if is_presented || !is_slight {
                return Some(candidate);
            }
        }
    })
}

/// The offset past the bracket that closes the one at the start, or the text's length.
fn closing(text: &str) -> usize {
    let (mut depth, mut quoted, mut escaped) = (0_usize, false, false);
    for (offset, byte) in text.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if quoted => escaped = true,
            b'"' => quoted = !quoted,
            // A fence ends a bracket that the prose before it left open.
            b'`' if !quoted && text[offset..].starts_with("```") => return offset,
            b'{' | b'[' if !quoted => depth += 1,
            b'}' | b']' if !quoted && depth == 1 => return offset + 1,
            b'}' | b']' if !quoted => depth -= 1,
            _ => {}
        }
    }
    text.len()
}
