//! Secrets in variables and checkpoints, which cannot be masked since a resumed run needs them.
//!
//! One that the environment holds is stored as the name of its variable, and is read from there again.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use reflow_core::{Error, Fate, Journal, Question, Recalled};
use reflow_llm::{keep_secret, mask_secrets};
use reflow_workflow::{Definition, Input};
use serde_json::Value;

/// A name and `]` follow it. With no name it stands for itself, so that no text can ask for a secret.
const MARK: &str = "[reflow-secret:";
/// Not `key` alone, which also ends `issue_key` and `sort_key`.
const SECRET_ENDINGS: [&str; 8] =
    ["token", "secret", "password", "passphrase", "apikey", "accesskey", "secretkey", "privatekey"];

/// Has the values masked of the variables that are named as secrets, at any depth.
pub(super) fn keep(definition: &Definition, input: &Input) {
    fn visit(name: &str, value: &Value) {
        let letters = name.to_lowercase().replace(['_', '-'], "");
        match value {
            Value::String(text) if SECRET_ENDINGS.iter().any(|ending| letters.ends_with(ending)) => keep_secret(text),
            Value::Array(items) => items.iter().for_each(|item| visit(name, item)),
            Value::Object(fields) => fields.iter().for_each(|(name, field)| visit(name, field)),
            _ => {}
        }
    }
    input.variables.iter().for_each(|(name, value)| visit(name, value));
    for variable in definition.variables() {
        variable.default.iter().for_each(|value| visit(&variable.name, value));
    }
}

/// The known secrets that are in the environment.
pub(super) struct Seal(Vec<Secret>);

struct Secret {
    value: String,
    in_json: String,
    mark: String,
}

impl Seal {
    pub fn new() -> Self {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let is_secret = |(name, value): &(String, String)| {
            let masked = mask_secrets(value.trim());
            masked != value.trim() && masked == "[secret]" && !name.contains(']')
        };
        let secret = |(name, value): (String, String)| {
            let (value, mark) = (value.trim().to_owned(), format!("{MARK}{name}]"));
            let json = Value::from(&*value).to_string();
            Secret { in_json: json[1..json.len() - 1].to_owned(), value, mark }
        };
        let mut secrets = Vec::from_iter(variables.filter(is_secret).chain([(String::new(), MARK.into())]).map(secret));
        // One may hold another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.value.len()));
        Self(secrets)
    }

    pub fn close(&self, json: String) -> Result<String> {
        fn close(text: &str, secrets: &[Secret]) -> String {
            let Some((secret, others)) = secrets.split_first() else { return text.to_owned() };
            Vec::from_iter(text.split(&secret.value).map(|part| close(part, others))).join(&secret.mark)
        }
        match self.0.iter().any(|secret| json.contains(&secret.in_json)) {
            true => rewrite(&json, |text| Ok(close(text, &self.0))),
            false => Ok(json),
        }
    }
}

/// Undoes [`Seal::close`].
pub(super) fn open(json: String) -> Result<String> {
    let open = |text: &str| {
        let mut parts = text.split(MARK);
        let start = parts.next().unwrap_or_default().to_owned();
        parts.try_fold(start, |opened, part| {
            let (name, rest) = part.split_once(']').unwrap_or(("", part));
            let value = if name.is_empty() { MARK.to_owned() } else { std::env::var(name).unwrap_or_default() };
            let unset = || format!("the run used the secret in {name}, which is not stored: set that variable again");
            Ok(opened + Some(value.trim()).filter(|value| !value.is_empty()).with_context(unset)? + rest)
        })
    };
    if json.contains(MARK) { rewrite(&json, open) } else { Ok(json) }
}

/// Changes each string in the JSON, and leaves its numbers and its order as they are written.
fn rewrite(mut json: &str, change: impl Fn(&str) -> Result<String>) -> Result<String> {
    let mut changed = String::new();
    while let Some(start) = json.find('"') {
        let mut strings = serde_json::Deserializer::from_str(&json[start..]).into_iter::<String>();
        let text = strings.next().transpose()?.unwrap_or_default();
        changed = changed + &json[..start] + &serde_json::to_string(&change(&text)?)?;
        json = &json[start + strings.byte_offset()..];
    }
    Ok(changed + json)
}

/// A run's journal, with no secret of the environment in its checkpoints.
pub struct Sealed(Arc<dyn Journal>, Seal);

impl Sealed {
    pub fn new(journal: Arc<dyn Journal>) -> Self {
        Self(journal, Seal::new())
    }
}

impl Journal for Sealed {
    fn recall<'a>(&'a self, question: &'a Question) -> BoxFuture<'a, reflow_core::Result<Recalled>> {
        Box::pin(async {
            Ok(match self.0.recall(question).await? {
                // A decision at a gate is saved by its sender.
                recalled if question.wait().is_some() => recalled,
                Recalled::Answer(json) => Recalled::Answer(open(json).map_err(Error::permanent)?),
                Recalled::Repeat(json) => Recalled::Repeat(open(json).map_err(Error::permanent)?),
                recalled => recalled,
            })
        })
    }

    fn save<'a>(&'a self, question: &'a Question, answer: String) -> BoxFuture<'a, reflow_core::Result<()>> {
        Box::pin(async { self.0.save(question, self.1.close(answer).map_err(Error::permanent)?).await })
    }

    fn hear(&self, question: &Question, fate: Fate<'_>) {
        self.0.hear(question, fate);
    }
}
