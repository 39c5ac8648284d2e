//! Names a model: its provider, its endpoint and its parameters.

use std::{fmt, str::FromStr, time::Duration};

use rig_core::{catalog::ModelSpec, completion::Reasoning};
use rig_reqwest::reqwest::{
    Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use serde_json::{Map, Value};

use super::price::PRICES;
use crate::vendor::{Protocol, VENDORS, Vendor};

/// Which model to use, and how. Making one reads no environment and needs no key.
///
/// Parse it from `provider/model?key=value&...` or `provider://model[@host[:port]]`, or build it
/// with [`new`](Self::new) and [`param`](Self::param). It prints as `provider/model`.
#[derive(Clone)]
pub struct Spec {
    pub(super) vendor: &'static Vendor,
    pub(super) model: String,
    pub(super) api_base: Option<Url>,
    pub(super) api_key: Option<String>,
    pub(super) timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) max_tokens: Option<u64>,
    pub(super) reasoning: Option<Reasoning>,
    /// Whether to use OpenAI's Responses API.
    pub(super) responses: Option<bool>,
    pub(super) prompt_cache: Option<bool>,
    /// In the order of [`PRICES`].
    pub(super) prices: [Option<f64>; 4],
    pub(super) headers: HeaderMap,
    pub(super) query: Vec<(String, String)>,
    pub(super) params: Map<String, Value>,
}

/// A spec that cannot be used. It never repeats a key.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpecError {
    /// The provider or the model is missing.
    #[error("a model is named as `provider/model`, such as `ollama/llama3.2`, with any parameters after a `?`")]
    Syntax,
    /// No provider has this name.
    #[error(
        "unknown provider `{0}`: choose from {known}, or use `openai/MODEL?api_base=URL`",
        known = VENDORS.each_ref().map(|vendor| vendor.name).join(", ")
    )]
    UnknownProvider(String),
    /// A parameter or an environment variable has a value that it cannot take.
    #[error("`{name}` must be {expected}")]
    Invalid {
        /// The parameter or variable.
        name: String,
        /// What it takes.
        expected: &'static str,
    },
    /// The provider needs a key, and its variable is not set.
    #[error("{provider} needs a key: set {variable}")]
    MissingKey {
        /// The provider's name.
        provider: &'static str,
        /// The environment variable to set.
        variable: &'static str,
    },
    /// The provider cannot do what is asked, or this system cannot make an HTTP client.
    #[error("{0}")]
    Unsupported(String),
}

impl Spec {
    /// A model of `ollama`, `anthropic`, `openai`, `azure`, `gemini`, `deepseek`, `groq`, `mistral`,
    /// `openrouter` or `together`. Any other OpenAI-compatible server is `openai` with an `api_base`.
    pub fn new(provider: &str, model: &str) -> Result<Self, SpecError> {
        let (provider, model) = (provider.trim(), model.trim());
        // A model's name is printed, so one that has swallowed `&api_key=...` must not pass.
        if provider.is_empty() || model.is_empty() || [provider, model].iter().any(|name| name.contains(['=', '?'])) {
            return Err(SpecError::Syntax);
        }
        Ok(Self {
            vendor: Vendor::named(provider).ok_or_else(|| SpecError::UnknownProvider(provider.into()))?,
            model: model.to_owned(),
            api_base: None,
            api_key: None,
            timeout: Duration::from_secs(1800),
            idle_timeout: Duration::from_secs(300),
            max_tokens: None,
            reasoning: None,
            responses: None,
            prompt_cache: None,
            prices: [None; 4],
            headers: HeaderMap::new(),
            query: Vec::new(),
            params: Map::new(),
        })
    }

    /// Sets one of the [parameters](crate#naming-a-model), such as `api_base`, `timeout` or `max_tokens`.
    /// Any that Reflow does not know, such as `temperature`, goes to the provider as it is.
    pub fn param(mut self, name: &str, value: impl Into<Value>) -> Result<Self, SpecError> {
        let value = value.into();
        let invalid = |expected| SpecError::Invalid { name: name.to_owned(), expected };
        let seconds = || {
            (value.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
                .filter(|duration| !duration.is_zero())
                .ok_or_else(|| invalid("a number of seconds above zero"))
        };
        let text = || value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match name {
            "api_base" => self.api_base = Some(endpoint(name, value.as_str().unwrap_or_default())?),
            "api_key" => self.api_key = Some(value.as_str().ok_or_else(|| invalid("text"))?.into()),
            "timeout" => self.timeout = seconds()?,
            "idle_timeout" => self.idle_timeout = seconds()?,
            "max_tokens" => {
                let tokens = value.as_u64().filter(|&tokens| tokens > 0);
                self.max_tokens = Some(tokens.ok_or_else(|| invalid("a whole number above zero"))?);
            }
            "reasoning" => {
                let tokens = value.as_u64().and_then(|tokens| u32::try_from(tokens).ok());
                let expected = "off, minimal, low, medium, high, xhigh, max or a number of tokens";
                self.reasoning = Some(match tokens {
                    Some(tokens) if tokens > 0 => Reasoning::Budget { tokens },
                    _ if value == "off" || value == 0 => Reasoning::Off,
                    _ => Reasoning::Effort(serde_json::from_value(value).map_err(|_| invalid(expected))?),
                });
            }
            "model" | "messages" | "stream" => return Err(invalid("left out: each call sets it")),
            "api" => {
                let api = value.as_str().filter(|_| matches!(self.vendor.protocol, Protocol::OpenAi(_)));
                let api = api.filter(|api| matches!(*api, "responses" | "chat"));
                self.responses =
                    Some(api.ok_or_else(|| invalid("responses or chat, on OpenAI's protocol"))? == "responses");
            }
            "api_version" => self.query.push(("api-version".into(), text())),
            "prompt_cache" => self.prompt_cache = Some(value.as_bool().ok_or_else(|| invalid("true or false"))?),
            _ if let Some(key) = name.strip_prefix("query.") => self.query.push((key.into(), text())),
            _ if let Some(header) = name.strip_prefix("header.") => {
                let header = HeaderName::try_from(header).map_err(|_| invalid("the name of a header"))?;
                self.headers.insert(header, header_value(name, &text())?);
            }
            _ if let Some(place) = PRICES.iter().position(|price| *price == name) => {
                let price = value.as_f64().filter(|price| *price >= 0.0);
                self.prices[place] = Some(price.ok_or_else(|| invalid("a price in dollars"))?);
            }
            _ => _ = self.params.insert(name.to_owned(), value),
        }
        Ok(self)
    }

    /// The provider's name.
    pub fn provider(&self) -> &'static str {
        self.vendor.name
    }

    /// The model's name.
    pub fn model(&self) -> &str {
        &self.model
    }

    pub(super) fn listing(&self) -> Option<&'static ModelSpec> {
        self.vendor.listing(&self.model)
    }
}

pub(super) fn header_value(name: &str, text: &str) -> Result<HeaderValue, SpecError> {
    let invalid = |_| SpecError::Invalid { name: name.to_owned(), expected: "one line of text" };
    let mut value = HeaderValue::from_str(text).map_err(invalid)?;
    value.set_sensitive(true);
    Ok(value)
}

pub(super) fn endpoint(name: &str, url: &str) -> Result<Url, SpecError> {
    Url::parse(url)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .filter(|url| url.fragment().is_none())
        .ok_or_else(|| SpecError::Invalid { name: name.to_owned(), expected: "an http:// or https:// address" })
}

fn typed(text: &str) -> Value {
    let decimal = || text.parse::<f64>().ok().filter(|number| number.is_finite());
    (text.parse::<i64>().ok().map(Value::from))
        .or_else(|| decimal().map(Value::from))
        .or_else(|| text.to_ascii_lowercase().parse::<bool>().ok().map(Value::from))
        .or_else(|| text.starts_with(['[', '{', '"']).then(|| serde_json::from_str(text).ok()).flatten())
        .unwrap_or_else(|| text.into())
}

impl FromStr for Spec {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let (name, query) = text.split_once('?').unwrap_or((text, ""));
        let (provider, rest) = name.split_once('/').ok_or(SpecError::Syntax)?;
        let mut spec = match provider.strip_suffix(':').zip(rest.strip_prefix('/')) {
            None => Self::new(provider, rest)?,
            Some((provider, rest)) => match rest.split_once('@') {
                None => Self::new(provider, rest)?,
                Some((model, host)) => {
                    let spec = Self::new(provider, model)?;
                    let api_base = spec.vendor.api_base_at(host.trim());
                    spec.param("api_base", api_base)?
                }
            },
        };
        for pair in query.split('&').filter(|pair| !pair.trim().is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(|| SpecError::Invalid {
                name: "?".to_owned(),
                expected: "followed by `key=value` pairs joined by `&`",
            })?;
            let (name, value) = (name.trim(), value.trim());
            let is_text =
                matches!(name, "api_key" | "api_version") || name.starts_with("header.") || name.starts_with("query.");
            let value = if is_text { value.into() } else { typed(value) };
            spec = spec.param(name, value)?;
        }
        Ok(spec)
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.vendor.name, self.model)
    }
}

impl fmt::Debug for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Spec({self})")
    }
}
