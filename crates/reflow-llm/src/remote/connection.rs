//! A spec joined with the environment: an endpoint, a key and an HTTP client.

use std::{net::IpAddr, sync::Arc, time::Duration};

use reflow_core::{Context, Name};
use rig_core::{
    DynModel, ProviderError,
    providers::{
        anthropic::{Anthropic, AnthropicConfig},
        gemini::{Gemini, GeminiConfig},
        ollama::{Ollama, OllamaConfig},
        openai::{
            OpenAI, OpenAIConfig,
            wire::{Auth, Dialect, OutputCap, Routing},
        },
    },
    streaming::Streamed,
    wire::Operation,
};
use rig_reqwest::reqwest::{Client, Url, redirect};
use serde_json::{Map, Value};
use tracing::{Dispatch, level_filters::LevelFilter};

use super::{
    classify::{Fault, classify, describe},
    environment::{api_base_from_env, credentials},
    outgoing::Outgoing,
    price::PRICES,
    reframe::Reframing,
    spec::{Spec, SpecError, endpoint},
};
use crate::{ErrorClass, ModelError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter keys are placeholders, and would match ordinary words.
const SHORTEST_SECRET: usize = 8;
/// Characters kept of a provider's message, which may be a whole error page.
const LONGEST_DETAIL: usize = 1000;

/// The Responses API refuses these, so a spec that has one stays with Chat Completions.
const ONLY_IN_CHAT: [&str; 16] = [
    "audio",
    "frequency_penalty",
    "logit_bias",
    "logprobs",
    "max_completion_tokens",
    "modalities",
    "n",
    "prediction",
    "presence_penalty",
    "reasoning_effort",
    "response_format",
    "seed",
    "stop",
    "stream_options",
    "verbosity",
    "web_search_options",
];

pub(super) struct Connection {
    pub spec: Spec,
    pub uses_responses: bool,
    api_base: Url,
    host: Name,
    key: String,
    /// What an error must not repeat.
    secrets: Vec<String>,
    http: Reframing,
}

impl Connection {
    pub fn new(spec: Spec) -> Result<Self, SpecError> {
        let vendor = spec.vendor;
        let mut api_base = match spec.api_base.clone().map(Ok).or_else(|| api_base_from_env(vendor)) {
            Some(url) => url?,
            None if vendor.api_base.is_empty() => {
                let variable = vendor.api_base_variable.unwrap_or_default();
                return Err(SpecError::Unsupported(format!(
                    "{} needs an endpoint: set {variable} or `api_base`",
                    vendor.name
                )));
            }
            None => endpoint("api_base", vendor.api_base)?,
        };
        if spec.prices.iter().any(Option::is_some) && spec.prices[..2].contains(&None) {
            return Err(SpecError::Unsupported(format!("a price needs both `{}` and `{}`", PRICES[0], PRICES[1])));
        }
        let (key, headers) = credentials(&spec)?;
        crate::keep_secret(&key);
        let query: Vec<_> = api_base.query_pairs().into_owned().chain(spec.query.clone()).collect();
        api_base.set_query(None);

        let in_headers = headers.values().filter_map(|value| value.to_str().ok());
        let in_query = query.iter().filter(|(name, _)| name != "api-version").map(|(_, value)| value.as_str());
        let secrets =
            in_headers.map(|value| value.trim_start_matches("Bearer ")).chain(in_query).chain(api_base.password());
        let secrets = secrets.chain([key.as_str()]).map(str::to_owned).collect();

        let uses_responses = uses_responses(&spec, &api_base);
        let client = client(&api_base, spec.idle_timeout)?.into();
        let outgoing = Arc::new(Outgoing { headers, query, fields: Map::new() });
        let http = Reframing { client, protocol: vendor.protocol, uses_responses, outgoing };
        let host = api_base.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned().into();
        Ok(Self { spec, uses_responses, api_base, host, key, secrets, http })
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn has_credentials(&self) -> bool {
        self.secrets.iter().any(|secret| !secret.is_empty())
    }

    pub fn describe(&self, cx: &mut Context) {
        cx.attribute("server.address", self.host.clone());
        cx.attribute("server.port", self.api_base.port_or_known_default().unwrap_or_default());
    }

    /// Fields to add to each request's body, for the clients made from now on.
    pub fn body_fields(&mut self) -> &mut Map<String, Value> {
        &mut Arc::make_mut(&mut self.http.outgoing).fields
    }

    /// The endpoint without the end that rig adds itself.
    fn base_without(&self, end: &str) -> &str {
        let base = self.api_base.as_str().trim_end_matches('/');
        base.strip_suffix(end).unwrap_or(base)
    }

    pub fn ollama(&self) -> Ollama {
        let config = OllamaConfig::new().with_base_url(self.base_without(""));
        config.with_api_key(self.key.clone()).connect(self.http.clone())
    }

    pub fn anthropic(&self) -> Anthropic {
        let config = AnthropicConfig::new(self.key.clone()).with_base_url(self.base_without("/v1"));
        config.connect(self.http.clone())
    }

    pub fn gemini(&self) -> Gemini {
        GeminiConfig::new("").with_base_url(self.base_without("/v1beta")).connect(self.http.clone())
    }

    pub fn openai(&self, dialect: &Dialect) -> OpenAI {
        let mut config = OpenAIConfig::with_key(dialect, self.key.clone());
        let (quirks, is_azure) = (&mut config.dialect.quirks, self.spec.vendor.name == "azure");
        quirks.done_without_finish_reason = true;
        let mut base = self.base_without(if quirks.completion_path.starts_with("/v1") { "/v1" } else { "" }).to_owned();
        if is_azure {
            quirks.output_cap = OutputCap::OpenAiReasoningFamilies;
            // Azure's `/openai/v1` takes the deployment as OpenAI takes a model.
            if self.uses_responses || base.ends_with("/openai/v1") {
                (quirks.routing, quirks.embedding.sends_model_field) = (Routing::Path, true);
                base = format!("{}/openai/v1", self.base_without("/openai/v1"));
            }
        }
        let auth = if is_azure && !self.key.is_empty() { Auth::ApiKeyHeader } else { Auth::OptionalBearer };
        config.with_base_url(base).with_auth(auth).connect(self.http.clone())
    }

    /// Opens a call without rig's own `gen_ai` span, which would count every token a second time.
    pub fn open<Op: Operation>(&self, model: &DynModel<Op>, request: Op::Request) -> Result<Streamed<Op>, ModelError> {
        // With no subscriber there is no span, and setting one would end `tracing`'s fallback to `log`.
        let _quiet =
            (LevelFilter::current() != LevelFilter::OFF).then(|| tracing::dispatcher::set_default(&Dispatch::none()));
        model.stream(request).map_err(|error| self.failed(&error, false))
    }

    /// Holds a whole call to the spec's timeout.
    pub async fn in_time<T>(&self, call: impl Future<Output = Result<T, ModelError>>) -> Result<T, ModelError> {
        let timeout = self.spec.timeout;
        tokio::time::timeout(timeout, call)
            .await
            .unwrap_or_else(|_| Err(self.error(ErrorClass::TimedOut, &format!("no whole reply within {timeout:?}"))))
    }

    /// Classes rig's error. It is not kept as a source, since a server may echo the key in it.
    pub fn failed(&self, error: &ProviderError, began: bool) -> ModelError {
        let Fault { class, detail, wait, should_retry, is_overload } = classify(error, began);
        let mut error = self.error(class, &detail);
        (error.should_retry, error.is_overload) = (should_retry, is_overload);
        match wait {
            Some(wait) => error.retry_after(wait),
            None => error,
        }
    }

    pub fn error(&self, class: ErrorClass, detail: &str) -> ModelError {
        let secrets = self.secrets.iter().map(String::as_str);
        let detail: String = redact(detail.trim(), secrets).chars().take(LONGEST_DETAIL).collect();
        let origin = self.api_base.origin().ascii_serialization();
        let mut error = ModelError::new(class, format!("{detail} ({} at {origin})", self.spec));
        // Only the server's own word makes an outage an overload.
        error.is_overload &= class == ErrorClass::RateLimited;
        error
    }
}

pub(crate) fn redact<'a>(text: &str, secrets: impl Iterator<Item = &'a str>) -> String {
    let secrets = secrets.filter(|secret| secret.len() >= SHORTEST_SECRET);
    secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "[key]"))
}

/// OpenAI's newest models take tools only there, while most compatible servers lack it.
fn uses_responses(spec: &Spec, api_base: &Url) -> bool {
    let is_openai =
        api_base.host_str().is_some_and(|host| host == "api.openai.com" || host.ends_with(".api.openai.com"));
    let fits = || spec.vendor.name == "openai" && !ONLY_IN_CHAT.iter().any(|name| spec.params.contains_key(*name));
    spec.responses.unwrap_or(is_openai && fits())
}

fn client(api_base: &Url, idle_timeout: Duration) -> Result<Client, SpecError> {
    // A redirect would carry Anthropic's `x-api-key` header to the other host.
    let mut builder = Client::builder()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(idle_timeout);
    let host = api_base.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
    if host == "localhost" || host.parse().is_ok_and(is_local) {
        builder = builder.no_proxy();
        if api_base.scheme() == "http" {
            // Saves reading the system's certificates.
            builder = builder.tls_certs_only([]);
        }
    }
    builder.build().map_err(|error| SpecError::Unsupported(format!("no HTTP client: {}", describe(&error))))
}

#[cfg(test)]
mod tests {
    use super::*;

    // No test may call these addresses, so the choice is read here.
    fn connect(spec: &str) -> Connection {
        Connection::new(spec.parse::<Spec>().unwrap().param("api_key", "unused").unwrap()).unwrap()
    }

    #[test]
    fn only_openais_own_endpoint_gets_the_responses_api_unasked() {
        for (rest, expected) in [
            ("https://api.openai.com/v1", true),
            ("https://eu.api.openai.com/v1", true),
            ("https://api.openai.com/v1&seed=1", false),
            ("https://api.openai.com/v1&api=chat", false),
            ("http://127.0.0.1:1/v1", false),
        ] {
            assert_eq!(connect(&format!("openai/m?api_base={rest}")).uses_responses, expected, "{rest}");
        }
    }

    #[test]
    fn a_host_is_read_as_ollama_reads_it() {
        for (host, expected) in [
            (":1234", "http://127.0.0.1:1234/"),
            ("::", "http://[::]:11434/"),
            ("[::1]", "http://[::1]:11434/"),
            ("[::1]:8", "http://[::1]:8/"),
            ("box/ollama", "http://box:11434/ollama"),
            ("box:8/ollama", "http://box:8/ollama"),
            ("http://box", "http://box/"),
            ("ollama.com", "https://ollama.com/"),
        ] {
            assert_eq!(connect(&format!("ollama://m@{host}")).api_base.as_str(), expected);
        }
    }
}
