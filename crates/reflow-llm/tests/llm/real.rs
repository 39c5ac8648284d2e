//! A real model behind a real Ollama, which speaks all three protocols.

use futures::StreamExt;
use reflow_core::{Event, RunOptions, events, run, tool_node};
use reflow_llm::{Agent, Embedder, ErrorClass, Extract, Message, Model, Request, ToolDefinition};
use serde_json::json;

use crate::{Place, ask, class, for_each_protocol, server::Protocol, weather};

for_each_protocol!(
    of_ollama
    #[ignore = "needs scripts/test-services"]
    [text_streams_with_usage, an_agent_calls_a_tool, a_tool_result_is_accepted, errors_are_classed]
);

pub fn service(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run this through scripts/test-services"))
}

fn spec(protocol: Protocol, model: &str, params: &str) -> reflow_llm::Spec {
    protocol.spec(&service("REFLOW_TEST_OLLAMA_URL"), model, params)
}

fn model(protocol: Protocol, max_tokens: u32) -> Model {
    Model::connect(spec(protocol, &service("REFLOW_TEST_MODEL"), &format!("temperature=0&max_tokens={max_tokens}")))
        .unwrap()
}

async fn text_streams_with_usage(protocol: Protocol) {
    let (listener, events) = events();
    let request = Request::new("What is the capital of France? Answer in one short sentence.");
    let reply = RunOptions::new().observe(listener).run(&tool_node(model(protocol, 300)), request).await.unwrap();
    let deltas = events.filter_map(async |event| if let Event::Delta { text, .. } = event { Some(text) } else { None });
    let deltas: Vec<_> = deltas.collect().await;
    assert!(reply.value.text().contains("Paris") && deltas.len() > 1, "{deltas:?}");
    assert_eq!(deltas.concat(), reply.value.text());
    let usage = reply.trace().usage();
    assert!(usage.input_tokens > 0 && usage.output_tokens > 0);
}

async fn an_agent_calls_a_tool(protocol: Protocol) {
    let agent = Agent::new("agent", model(protocol, 100)).tool(weather().ends_agent()).max_steps(1);
    assert_eq!(run(&agent, "What is the weather in Paris?").await.unwrap().value, "sunny in Paris");
}

async fn a_tool_result_is_accepted(protocol: Protocol) {
    let mut request = Request::new("What is the weather in Paris?");
    let schema = json!({"type": "object", "properties": {"city": {"type": "string"}}});
    request.tools.push(ToolDefinition { name: "weather".into(), description: "The weather".into(), schema });
    let call = run(&tool_node(model(protocol, 100)), request.clone()).await.unwrap().value;
    let (id, before) = (call.calls()[0].id.clone(), call.usage());
    request.messages.extend([Message::Assistant(call), Message::Tool { id, output: Ok("sunny ".repeat(50)) }]);

    // So small a model rambles: stop it at once, and see by the count that it read the result.
    let capped = run(&tool_node(model(protocol, 1)), request).await.unwrap_err();
    assert_eq!(class(&capped), ErrorClass::TokenCap);
    assert!(capped.trace().usage().input_tokens > before.input_tokens + 50);
}

async fn errors_are_classed(protocol: Protocol) {
    let absent = ask(Model::connect(spec(protocol, "absent", "")).unwrap(), "Hi").await.unwrap_err();
    assert_eq!(class(&absent), ErrorClass::BadRequest);
    assert!(absent.to_string().contains("not found"), "{absent}");
    assert_eq!(class(&ask(model(protocol, 2), "Tell a long story.").await.unwrap_err()), ErrorClass::TokenCap);
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn ollama_refuses_a_long_prompt_and_does_not_trim_it() {
    let failure = ask(model(Protocol::Ollama, 2), &"word ".repeat(9000)).await.unwrap_err();
    assert_eq!(class(&failure), ErrorClass::ContextTooLong);
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn ollama_refuses_a_long_text_and_does_not_embed_its_start() {
    let embedder = Embedder::connect(spec(Protocol::Ollama, &service("REFLOW_TEST_EMBEDDING_MODEL"), "")).unwrap();
    let failure = run(&tool_node(embedder), vec!["word ".repeat(9000)]).await.unwrap_err();
    assert_eq!(class(&failure), ErrorClass::ContextTooLong, "{failure}");
}

/// Ollama ignores schemas on Anthropic's protocol, and this model cannot do without one.
#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn a_struct_is_extracted() {
    for protocol in [Protocol::Ollama, Protocol::OpenAi] {
        let extract = Extract::<Place>::new("place", model(protocol, 100));
        assert_eq!(run(&extract, "I live in the city of Paris.").await.unwrap().value.city, "Paris");
    }
}

#[tokio::test]
#[ignore = "needs scripts/test-services"]
async fn embeddings_put_like_texts_together() {
    for protocol in [Protocol::Ollama, Protocol::OpenAi] {
        let embedder = Embedder::connect(spec(protocol, &service("REFLOW_TEST_EMBEDDING_MODEL"), "")).unwrap();
        let texts = ["The cat sleeps.", "A kitten naps.", "Interest rates rose."].map(String::from).to_vec();
        let output = run(&tool_node(embedder), texts).await.unwrap();
        let likeness = |other: usize| output.value[0].iter().zip(&output.value[other]).map(|(a, b)| a * b).sum::<f32>();
        assert!(output.value[0].len() == 384 && likeness(1) > likeness(2) + 0.2, "{} {}", likeness(1), likeness(2));
        assert!(output.trace().usage().input_tokens > 0);
    }
}
