//! Which model answers for an agent.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use reflow_core::Context;
use reflow_llm::{ErrorClass, Message, Model, ModelError, Provider, Reply, Request, Scripted, Spec, SpecError};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::diagnostic::{Invalid, Location, Problems};
use crate::field::Text;
use crate::yaml::Document;

const DEFAULT: &str = "openai/gpt-4o-mini";
const PRICE_PARAMETERS: [&str; 2] = ["input_cost_per_token", "output_cost_per_token"];

/// A model, as a workflow file names it: `provider/model?key=value`, `provider://model`, or
/// `replay/FILE` for replies read from a file.
///
/// Its serde and `Debug` forms leave out the parameters `api_key`, `header.*` and `query.*`, and an account in `api_base`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Generator {
    pub(crate) source: Source,
    /// Dollars for one input token and for one output token.
    price: Option<[f64; 2]>,
    #[serde(skip)]
    pub(crate) secrets: Vec<(String, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Source {
    Spec(String),
    /// Each stage's replies, in order.
    Replay(Arc<BTreeMap<String, Vec<Canned>>>),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Canned {
    Say(String),
    Call(String, Value),
}

impl Generator {
    /// A `replay/` file is looked for in `folder`.
    pub(crate) fn read(text: &Text, folder: &Path, problems: &Problems) -> Option<Self> {
        let written = text.value.trim();
        if let Some(file) = written.strip_prefix("replay/") {
            return Some(Self {
                source: Source::Replay(Arc::new(read_replies(&folder.join(file), problems)?)),
                price: None,
                secrets: Vec::new(),
            });
        }
        let (name, query) = written.split_once('?').unwrap_or((written, ""));
        let (mut kept, mut secrets, mut price) = (Vec::new(), Vec::new(), None::<[f64; 2]>);
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').map_or((pair, ""), |(name, value)| (name.trim(), value.trim()));
            match (PRICE_PARAMETERS.iter().position(|known| *known == name), value.parse::<f64>()) {
                (Some(side), Ok(dollars)) if dollars.is_finite() && dollars >= 0.0 => {
                    price.get_or_insert_default()[side] = dollars
                }
                (Some(_), _) => problems.error(&text.at, format!("`{name}` must be a price in dollars")),
                (None, _) if is_secret(name) => secrets.push((name.to_owned(), value.to_owned())),
                (None, _) if name == "api_base" && without_account(value) != value => {
                    secrets.push((name.to_owned(), value.to_owned()));
                    kept.push(format!("{name}={}", without_account(value)));
                }
                (None, _) => kept.push(pair.to_owned()),
            }
        }
        if price.is_some() && !PRICE_PARAMETERS.iter().all(|name| query.contains(name)) {
            problems.error(&text.at, format!("a price needs both `{}`", PRICE_PARAMETERS.join("` and `")));
        }
        let spec = if kept.is_empty() { name.to_owned() } else { format!("{name}?{}", kept.join("&")) };
        match spec.parse::<Spec>() {
            Ok(_) => {}
            // The file still runs with another generator in this one's place.
            Err(error @ SpecError::UnknownProvider(_)) => problems.warn(&text.at, error.to_string()),
            Err(error) => problems.error(&text.at, error.to_string()),
        }
        Some(Self { source: Source::Spec(spec), price, secrets })
    }

    /// The first of `replacement`, the agent's own, `NERVE_GENERATOR` and the default.
    pub(crate) fn of(own: Option<&Self>, replacement: Option<&Self>) -> Result<Self, String> {
        match replacement.or(own) {
            Some(generator) => Ok(generator.clone()),
            None => variable("NERVE_GENERATOR")
                .as_deref()
                .unwrap_or(DEFAULT)
                .parse()
                .map_err(|error| format!("NERVE_GENERATOR: {error}")),
        }
    }

    pub(crate) fn name(&self) -> &str {
        match &self.source {
            Source::Spec(written) => written.split(['?', '@']).next().unwrap_or_default(),
            Source::Replay(_) => "replay",
        }
    }

    /// The spec with its prices, which a snapshot keeps apart.
    pub(crate) fn priced(&self, spec: &str) -> String {
        let prices = PRICE_PARAMETERS.iter().zip(self.price.into_iter().flatten());
        prices.fold(spec.to_owned(), |spec, (name, price)| {
            format!("{spec}{}{name}={price}", if spec.contains('?') { '&' } else { '?' })
        })
    }
}

/// An environment variable that is not blank.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn is_secret(parameter: &str) -> bool {
    parameter == "api_key" || parameter.starts_with("header.") || parameter.starts_with("query.")
}

/// An address without its user and password, and without a query that may be a key.
fn without_account(address: &str) -> String {
    let address = address
        .split_once('?')
        .filter(|(_, query)| !query.starts_with("api-version="))
        .map_or(address, |(start, _)| start);
    let Some((scheme, rest)) = address.split_once("//") else { return address.to_owned() };
    let account = rest.split('/').next().and_then(|authority| authority.rfind('@')).map_or(0, |at| at + 1);
    format!("{scheme}//{}", &rest[account..])
}

/// The spec's own parameters win over `reasoning` and `api_base`.
pub(crate) fn connect(
    written: &str,
    secrets: &[(String, String)],
    reasoning: Option<&str>,
    api_base: Option<&str>,
) -> Result<Model, SpecError> {
    let settings = [
        ("reasoning", reasoning.filter(|_| !written.contains("reasoning="))),
        ("api_base", api_base.filter(|_| !written.contains("api_base=") && !written.contains('@'))),
    ];
    let settings = settings.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let mut settings = secrets.iter().map(|(name, value)| (&**name, &**value)).chain(settings);
    Model::connect(settings.try_fold(written.parse::<Spec>()?, |spec, (name, value)| spec.param(name, value))?)
}

/// The replies from number `first`. It goes by the replies in a request, since a resumed agent does
/// not ask for those again.
pub(crate) struct Replay {
    pub replies: Arc<[Canned]>,
    pub first: usize,
}

impl Provider for Replay {
    fn name(&self) -> &str {
        "scripted"
    }

    fn model(&self) -> &str {
        "script"
    }

    async fn complete(&self, request: Request, cx: &mut Context) -> Result<Reply, ModelError> {
        let given = self.first + request.messages.iter().filter(|said| matches!(said, Message::Assistant(_))).count();
        let reply = match self.replies.get(given) {
            Some(Canned::Say(text)) => Reply::new(text),
            Some(Canned::Call(tool, arguments)) => Reply::call(tool, arguments.clone()),
            None => {
                let fault = format!("the script has no answer for call {}", given + 1);
                return Err(ModelError::new(ErrorClass::BadRequest, fault));
            }
        };
        Scripted::new([reply]).complete(request, cx).await
    }
}

fn read_replies(path: &Path, problems: &Problems) -> Option<BTreeMap<String, Vec<Canned>>> {
    let document = Document::read(path, problems)?;
    let reply = |item: crate::field::Field<'_>| {
        if !item.is_map() {
            return item.string().map(Canned::Say);
        }
        let item = item.with_keys(&["call", "with"]);
        let arguments = item.get("with").entries().map(|entry| (entry.key, entry.json())).collect();
        Some(Canned::Call(item.get("call").required().name()?.value, arguments))
    };
    Some(
        document
            .root(problems)
            .entries()
            .map(|stage| (stage.key.to_owned(), stage.items().filter_map(reply).collect()))
            .collect(),
    )
}

impl FromStr for Generator {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let problems = Problems::default();
        let text = Text { value: written.to_owned(), at: Location::start_of(Path::new("")) };
        let generator = Self::read(&text, Path::new(""), &problems);
        let (Ok((_, found)) | Err(Invalid { diagnostics: found })) = &problems.finish(generator.as_ref());
        match found.first() {
            Some(problem) if problem.location == text.at => Err(problem.message.clone()),
            Some(problem) => Err(problem.to_string()),
            None => generator.ok_or_else(|| SpecError::Syntax.to_string()),
        }
    }
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Generator({})", self.name())
    }
}
