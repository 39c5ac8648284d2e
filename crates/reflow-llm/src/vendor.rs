//! The providers that a spec can name.

use std::net::IpAddr;

use rig_core::{
    catalog::{Catalog, ModelSpec},
    providers::{anthropic, gemini, openai::wire as openai, registry::ProviderId},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    Ollama,
    Anthropic,
    Gemini,
    OpenAi(&'static openai::Dialect),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Vendor {
    pub name: &'static str,
    pub protocol: Protocol,
    pub api_base: &'static str,
    pub api_base_variable: Option<&'static str>,
    pub key_variable: &'static str,
}

const fn compatible(dialect: &'static openai::Dialect) -> Vendor {
    Vendor {
        name: dialect.name,
        protocol: Protocol::OpenAi(dialect),
        api_base: dialect.base_url,
        api_base_variable: dialect.base_url_env,
        key_variable: dialect.api_key_env,
    }
}

pub(crate) static VENDORS: [Vendor; 10] = [
    Vendor {
        name: "ollama",
        protocol: Protocol::Ollama,
        api_base: "http://127.0.0.1:11434",
        api_base_variable: Some("OLLAMA_HOST"),
        key_variable: "OLLAMA_API_KEY",
    },
    Vendor {
        name: anthropic::ANTHROPIC.name,
        protocol: Protocol::Anthropic,
        api_base: anthropic::ANTHROPIC.base_url,
        api_base_variable: anthropic::ANTHROPIC.base_url_env,
        key_variable: anthropic::ANTHROPIC.api_key_env,
    },
    compatible(&openai::OPENAI),
    Vendor {
        name: "azure",
        api_base_variable: Some("AZURE_OPENAI_ENDPOINT"),
        key_variable: "AZURE_OPENAI_API_KEY",
        ..compatible(&openai::AZURE)
    },
    Vendor {
        name: "gemini",
        protocol: Protocol::Gemini,
        api_base: gemini::BASE_URL,
        api_base_variable: Some("GOOGLE_GEMINI_BASE_URL"),
        key_variable: gemini::API_KEY_ENV,
    },
    compatible(&openai::DEEPSEEK),
    compatible(&openai::GROQ),
    compatible(&openai::MISTRAL),
    compatible(&openai::OPENROUTER),
    compatible(&openai::TOGETHER),
];

impl Vendor {
    pub fn named(name: &str) -> Option<&'static Self> {
        // LiteLLM's names for two of them.
        let name = name.to_ascii_lowercase();
        let name = match name.as_str() {
            "ollama_chat" => "ollama",
            "together_ai" => "together",
            name => name,
        };
        VENDORS.iter().find(|vendor| vendor.name == name)
    }

    /// The endpoint at `host` or `host:port`; a whole URL stays as it is.
    pub fn api_base_at(&self, host: &str) -> String {
        match self.protocol {
            _ if host.contains("://") => host.to_owned(),
            Protocol::Ollama => ollama_host(host),
            Protocol::OpenAi(_) if self.name == "azure" => format!("https://{host}"),
            Protocol::OpenAi(_) => format!("http://{host}/v1"),
            Protocol::Anthropic | Protocol::Gemini => format!("http://{host}"),
        }
    }

    /// The variables that may hold its key, in the order in which they are read.
    pub fn key_variables(&self) -> impl Iterator<Item = &'static str> {
        let other = match self.name {
            "azure" => Some("AZURE_API_KEY"),
            "gemini" => Some("GOOGLE_API_KEY"),
            _ => None,
        };
        std::iter::once(self.key_variable).chain(other)
    }

    /// The variable for a bearer token, which serves in the key's place.
    pub fn token_variable(&self) -> Option<&'static str> {
        match self.name {
            "anthropic" => Some("ANTHROPIC_AUTH_TOKEN"),
            "azure" => Some("AZURE_OPENAI_AD_TOKEN"),
            _ => None,
        }
    }

    /// What rig's catalogue knows of one of its models.
    pub fn listing(&self, model: &str) -> Option<&'static ModelSpec> {
        let name = match self.protocol {
            Protocol::OpenAi(dialect) => dialect.name,
            Protocol::Gemini => gemini::PROVIDER_NAME,
            Protocol::Ollama | Protocol::Anthropic => self.name,
        };
        Catalog::builtin().find(ProviderId::catalog(name)?, model)
    }
}

/// An address with no scheme, as Ollama reads `OLLAMA_HOST`.
fn ollama_host(text: &str) -> String {
    if text == "ollama.com" {
        return "https://ollama.com".into();
    }
    let (address, path) = text.split_once('/').unwrap_or((text, ""));
    let is_ip = |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let (host, port) = address.rsplit_once(':').filter(|_| !is_ip(address)).unwrap_or((address, "11434"));
    match host.trim_matches(['[', ']']) {
        "" => format!("http://127.0.0.1:{port}/{path}"),
        host if host.contains(':') => format!("http://[{host}]:{port}/{path}"),
        host => format!("http://{host}:{port}/{path}"),
    }
}

/// The environment variables that hold model providers' keys, for keeping them from child
/// processes. It includes providers that a [`Spec`](crate::Spec) cannot name.
pub fn key_variables() -> impl Iterator<Item = &'static str> {
    let others = [
        "ANTHROPIC_AUTH_TOKEN",
        "AWS_BEARER_TOKEN_BEDROCK",
        "AZURE_AI_API_KEY",
        "AZURE_API_KEY",
        "AZURE_OPENAI_AD_TOKEN",
        "CEREBRAS_API_KEY",
        "COHERE_API_KEY",
        "DEEPINFRA_API_KEY",
        "FIREWORKS_AI_API_KEY",
        "FIREWORKS_API_KEY",
        "GOOGLE_API_KEY",
        "PERPLEXITYAI_API_KEY",
        "REPLICATE_API_KEY",
        "TOGETHERAI_API_KEY",
        "TOGETHER_AI_API_KEY",
        "XAI_API_KEY",
    ];
    let all: std::collections::BTreeSet<_> = (VENDORS.iter().map(|vendor| vendor.key_variable))
        .chain(openai::all().map(|dialect| dialect.api_key_env))
        .chain(others)
        .filter(|variable| !variable.is_empty())
        .collect();
    all.into_iter()
}
