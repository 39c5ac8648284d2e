//! Spec strings and the environment.

use proptest::{prelude::*, test_runner::RngSeed};
use reflow_llm::{Model, Spec, SpecError, key_variables};
use serde_json::json;

use crate::{
    ask, in_environment,
    server::{KEY, Protocol, Server},
};

#[test]
fn both_spellings_name_a_model() {
    for (text, shown) in [
        ("openai/gpt-4o-mini", "openai/gpt-4o-mini"),
        ("anthropic://claude", "anthropic/claude"),
        ("ollama://llama3.2:3b@gpu-box:8000", "ollama/llama3.2:3b"),
        ("ollama_chat/hf.co/team/model:Q4?num_ctx=8192&", "ollama/hf.co/team/model:Q4"),
        ("openrouter/meta/llama?api_base=http://127.0.0.1:1/v1", "openrouter/meta/llama"),
        (" OpenAI/gpt-4o\r\n", "openai/gpt-4o"),
    ] {
        assert_eq!(text.parse::<Spec>().unwrap().to_string(), shown);
    }
}

#[test]
fn a_bad_spec_names_its_fault_and_never_a_key() {
    for (text, fault) in [
        ("gpt-4o", "`provider/model`"),
        ("openai/", "`provider/model`"),
        ("openai://", "`provider/model`"),
        ("opnai/gpt-4o", "unknown provider `opnai`: choose from ollama, anthropic, openai"),
        ("openai/m?api_base=localhost:8080", "`api_base` must be an http"),
        ("openai/m?timeout=0", "`timeout` must be a number of seconds"),
        ("openai/m?timeout=-1", "`timeout` must be a number of seconds"),
        ("openai/m?timeout=1e300", "`timeout` must be a number of seconds"),
        ("openai/m?max_tokens=many", "`max_tokens` must be a whole number"),
        ("openai/m?reasoning=lots", "off, minimal, low, medium, high, xhigh, max or a number"),
        ("openai/m?stream=false", "`stream` must be left out"),
        ("openai/m?header.a b=secret", "the name of a header"),
        ("openai/m?input_cost_per_token=-1", "a price in dollars"),
        ("openai/m?input_cost_per_token=1", "a price needs both"),
        ("ollama/m?api=responses", "on OpenAI's protocol"),
        ("openai/m?secret", "`key=value`"),
        ("openai/m&api_key=secret", "after a `?`"),
        ("openai/m?api_key=a secret", "`api_key` must be ASCII"),
    ] {
        let error = text.parse::<Model>().unwrap_err().to_string();
        assert!(error.contains(fault) && !error.contains("secret"), "{text}: {error}");
    }
}

#[tokio::test]
async fn a_host_after_the_model_is_the_endpoint() {
    for protocol in [Protocol::Ollama, Protocol::OpenAi, Protocol::Anthropic] {
        let server = Server::start(protocol, [protocol.text(&["ok"])]).await;
        let spec = format!("{}://test@{}?api_key=123", protocol.name(), server.url.trim_start_matches("http://"));
        ask(spec.parse::<Model>().unwrap(), "Hi").await.unwrap();
        assert_eq!(server.seen()[0].path, protocol.pick("/api/chat", "/v1/chat/completions", "/v1/messages"));
    }
}

#[tokio::test]
async fn values_keep_their_types() {
    let server = Server::start(Protocol::Ollama, [Protocol::Ollama.text(&["ok"])]).await;
    let spec = server.spec("seed=-4&top_p=.5&use_mmap=False&keep_alive=5m&reasoning=low").param("stop", json!(["END"]));
    ask(Model::connect(spec.unwrap()).unwrap(), "Hi").await.unwrap();
    let body = &server.seen()[0].body;
    assert_eq!(body["options"], json!({"seed": -4, "top_p": 0.5, "use_mmap": false, "stop": ["END"]}));
    assert_eq!((&body["keep_alive"], &body["think"], &body["truncate"]), (&json!("5m"), &json!("low"), &json!(false)));
}

#[tokio::test]
async fn a_missing_key_is_reported_before_any_call() {
    if !in_environment(&[("ANTHROPIC_API_KEY", " ")]) {
        return;
    }
    for (provider, variable) in
        [("openai", "OPENAI_API_KEY"), ("anthropic", "ANTHROPIC_API_KEY"), ("groq", "GROQ_API_KEY")]
    {
        let spec = Spec::new(provider, "m").unwrap();
        assert_eq!(Model::connect(spec).unwrap_err(), SpecError::MissingKey { provider, variable });
        assert!(key_variables().any(|key| key == variable));
    }
    "ollama/m".parse::<Model>().expect("Ollama needs no key");

    let server = Server::start(Protocol::OpenAi, [Protocol::OpenAi.text(&["ok"])]).await;
    ask(format!("openai/m?api_base={}/v1", server.url).parse::<Model>().unwrap(), "Hi").await.unwrap();
    assert!(!server.seen()[0].headers.contains_key("authorization"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn keys_and_endpoints_come_from_the_environment() {
    let protocols = [Protocol::Ollama, Protocol::OpenAi, Protocol::Anthropic];
    let server = Server::start(Protocol::Ollama, protocols.map(|protocol| protocol.text(&["ok"]))).await;
    let key = format!("{KEY}\r\n");
    if in_environment(&[
        ("OLLAMA_HOST", server.url.trim_start_matches("http://")),
        ("OPENAI_BASE_URL", &format!("{}/v1", server.url)),
        ("ANTHROPIC_BASE_URL", &server.url),
        ("OPENAI_API_KEY", &key),
        ("ANTHROPIC_API_KEY", &key),
    ]) {
        for protocol in protocols {
            ask(Model::connect(Spec::new(protocol.name(), "m").unwrap()).unwrap(), "Hi").await.unwrap();
        }
    } else {
        let seen = server.seen();
        assert_eq!(seen[1].headers["authorization"], format!("Bearer {KEY}"));
        assert_eq!(seen[2].headers["x-api-key"], KEY);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_a_spec_prints_parses_to_the_same_model(text in "(ollama|openai|x)(/|://)[a-cé/:@?&=.0-9 ]{0,16}") {
        if let Ok(spec) = text.parse::<Spec>() {
            let again: Spec = spec.to_string().parse().unwrap();
            prop_assert_eq!((again.provider(), again.model()), (spec.provider(), spec.model()));
        }
    }
}

#[test]
fn keys_are_known_under_the_names_that_other_clients_use() {
    for variable in ["GOOGLE_API_KEY", "TOGETHERAI_API_KEY", "TOGETHER_API_KEY", "AZURE_API_KEY", "COHERE_API_KEY"] {
        assert!(key_variables().any(|key| key == variable), "{variable}");
    }
}
