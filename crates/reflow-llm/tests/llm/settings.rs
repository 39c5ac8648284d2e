//! Parameters, variables and headers, as each provider's own clients treat them.

use reflow_core::{run, with_retry};
use reflow_llm::{Agent, ErrorClass::*, Extract, Model, Spec};
use serde_json::{Value, json};

use crate::{
    Place, ask, for_each_protocol, in_environment,
    providers::fails,
    server::{Answer, KEY, Protocol, Protocol::*, Server},
    weather,
};

for_each_protocol!([headers_and_a_query_are_sent_and_never_shown, the_servers_advice_on_retrying_is_followed]);

async fn headers_and_a_query_are_sent_and_never_shown(protocol: Protocol) {
    let echo = protocol.error("api_error", "who is team-secret or query-secret?");
    let server = Server::start(protocol, [Answer::status(500, echo)]).await;
    let spec = server.spec("header.X-Team=team-secret&query.code=query-secret&api_version=v 1");
    let failure = ask(Model::connect(spec).unwrap(), "Hi").await.unwrap_err();
    let seen = &server.seen()[0];
    assert_eq!(seen.headers["x-team"], "team-secret");
    assert!(seen.path.ends_with("code=query-secret&api-version=v+1") && seen.path.matches("api-version").count() == 1);
    assert!(!format!("{failure:?}").contains("secret"), "{failure:?}");
}

async fn the_servers_advice_on_retrying_is_followed(protocol: Protocol) {
    let error = |status| Answer::status(status, protocol.error("", "no"));
    fails(protocol, error(500).header("x-should-retry", "false"), Unavailable, 1).await;
    fails(protocol, error(400).header("x-should-retry", "true"), BadRequest, 3).await;

    let server = Server::start(protocol, [error(429).header("retry-after", "86400")]).await;
    let failure = run(&with_retry(Extract::<Place>::new("place", server.model()).retry(5), 2), "Hi").await.unwrap_err();
    let wait = failure.error().wait().map(|wait| wait.as_secs());
    assert_eq!((server.seen().len(), wait, failure.error().is_permanent()), (1, Some(86_400), false));
}

async fn sent(protocol: Protocol, model: &str, params: &str) -> Value {
    let server = Server::start(protocol, [protocol.text(&["ok"])]).await;
    ask(Model::connect(protocol.spec(&server.url, model, params)).unwrap(), "Hi").await.unwrap();
    server.seen().remove(0).body
}

#[tokio::test]
async fn claude_is_asked_to_cache_for_agents_and_not_for_single_calls() {
    for (protocol, name) in [(Anthropic, "anthropic/test"), (OpenAi, "openrouter/anthropic/claude")] {
        let server = Server::start(protocol, [protocol.text(&["ok"])]).await;
        let model = |params| format!("{name}?api_base={}&api_key={KEY}&{params}", server.url).parse::<Model>().unwrap();
        for params in ["", "prompt_cache=false"] {
            run(&Agent::new("agent", model(params)).tool(weather()), "Hi").await.unwrap();
        }
        for params in ["", "prompt_cache=true"] {
            ask(model(params), "Hi").await.unwrap();
        }
        let asked = Vec::from_iter(server.seen().iter().map(|seen| seen.body["cache_control"]["type"] == "ephemeral"));
        assert_eq!(asked, [true, false, false, true], "{name}");
    }
}

#[tokio::test]
async fn a_level_of_reasoning_becomes_a_budget_where_the_model_takes_one() {
    for (model, params, tokens) in [
        ("claude-haiku-4-5", "reasoning=low", 2048),
        ("claude-sonnet-4-5-20250929", "reasoning=xhigh", 24_576),
        ("claude-haiku-4-5", "reasoning=max&max_tokens=4000", 2000),
        ("claude-haiku-4-5", "reasoning=5000", 5000),
    ] {
        assert_eq!(sent(Anthropic, model, params).await["thinking"]["budget_tokens"], tokens);
    }
    assert_eq!(sent(Anthropic, "test", "reasoning=max").await["output_config"]["effort"], "max");
    let gemini = sent(Gemini, "gemini-2.5-flash", "reasoning=low&temperature=1").await;
    assert_eq!(gemini["generationConfig"]["thinkingConfig"]["thinkingBudget"], 2048);
}

#[tokio::test]
async fn a_spec_holds_lists_and_objects_and_stop_is_always_a_list() {
    for (protocol, place) in [
        (Ollama, "/options/stop"),
        (OpenAi, "/stop"),
        (Anthropic, "/stop_sequences"),
        (Gemini, "/generationConfig/stopSequences"),
    ] {
        assert_eq!(sent(protocol, "test", "stop=END").await.pointer(place), Some(&json!(["END"])));
        assert_eq!(sent(protocol, "test", r#"stop=["a", "\n"]"#).await.pointer(place), Some(&json!(["a", "\n"])));
    }
    assert_eq!(sent(OpenAi, "test", r#"metadata={"team": "a"}"#).await["metadata"], json!({"team": "a"}));
}

#[tokio::test]
async fn the_responses_api_stores_nothing_unless_told_to() {
    for (model, params, stores, encrypts) in
        [("gpt-5", "", false, true), ("gpt-4o", "", false, false), ("gpt-4o", "store=true", true, false)]
    {
        let body = sent(Responses, model, params).await;
        assert_eq!((&body["store"], body.get("include").is_some()), (&json!(stores), encrypts));
    }
}

#[tokio::test]
async fn a_path_has_its_version_once() {
    for (protocol, spec, path) in [
        (OpenAi, "mistral://m@HOST?", "/v1/chat/completions"),
        (OpenAi, "together/m?api_base=http://HOST/v1/", "/v1/chat/completions"),
        (OpenAi, "openai/m?api_base=http://HOST/v1?a=b", "/v1/chat/completions?a=b"),
        (OpenAi, "azure/m?api_base=http://HOST/openai/v1/", "/openai/v1/chat/completions"),
        (Responses, "azure/m?api_base=http://HOST&api=responses", "/openai/v1/responses"),
        (Ollama, "ollama://m@HOST/proxy?", "/proxy/api/chat"),
    ] {
        let server = Server::start(protocol, [protocol.text(&["ok"])]).await;
        let spec = format!("{spec}&api_key={KEY}").replace("HOST", server.url.trim_start_matches("http://"));
        ask(spec.parse::<Model>().unwrap(), "Hi").await.unwrap();
        assert_eq!(server.seen()[0].path, path);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_variables_of_the_official_clients_are_read() {
    let protocols = [OpenAi, Anthropic, Azure, Gemini];
    let server = Server::start(OpenAi, protocols.map(|protocol| protocol.text(&["ok"]))).await;
    let endpoints = ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "AZURE_OPENAI_ENDPOINT", "GOOGLE_GEMINI_BASE_URL"];
    let mut variables = endpoints.map(|name| (name, server.url.as_str())).to_vec();
    variables.extend(["ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN", "GOOGLE_API_KEY"].map(|name| (name, KEY)));
    variables.extend([("OPENAI_ORG_ID", "org"), ("OPENAI_PROJECT_ID", "project")]);
    if in_environment(&variables) {
        for protocol in protocols {
            ask(Model::connect(Spec::new(protocol.name(), "m").unwrap()).unwrap(), "Hi").await.unwrap();
        }
    } else {
        let [openai, anthropic, azure, gemini] = [0, 1, 2, 3].map(|index| server.seen().remove(index).headers);
        assert!(openai["openai-organization"] == "org" && openai["openai-project"] == "project");
        for headers in [anthropic, azure] {
            assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
            assert!(["x-api-key", "api-key", "openai-organization"].iter().all(|name| !headers.contains_key(*name)));
        }
        assert_eq!(gemini["x-goog-api-key"], KEY);
    }
}
