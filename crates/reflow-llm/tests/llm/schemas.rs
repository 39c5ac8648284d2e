//! What OpenAI and Anthropic are asked to enforce.

use reflow_core::{run, tool_node};
use reflow_llm::{Extract, Model, Request};
use serde_json::{Map, Value, json};

use crate::server::{Protocol, Server};

async fn enforced(protocol: Protocol, model: &str, schema: Value) -> Option<Value> {
    let server = Server::start(protocol, [protocol.text(&["{}"])]).await;
    let model = Model::connect(protocol.spec(&server.url, model, "")).unwrap();
    let mut request = Request::new("Hi");
    request.schema = Some(schema);
    run(&tool_node(model), request).await.unwrap();
    server.seen()[0].body.pointer(protocol.schema_place()).cloned()
}

fn object(field: Value) -> Value {
    json!({"type": "object", "properties": {"field": field}, "required": ["field"]})
}

#[tokio::test]
async fn hosted_providers_get_only_schemas_that_they_can_enforce() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Stock {
        #[schemars(length(max = 2))]
        format: Vec<u8>,
    }
    let protocol = Protocol::OpenAi;
    let server = Server::start(protocol, [protocol.text(&[r#"{"format": [1]}"#])]).await;
    assert_eq!(run(&Extract::<Stock>::new("stock", server.model()), "1").await.unwrap().value.format, [1]);
    run(&Extract::<std::collections::HashMap<String, Vec<u8>>>::new("map", server.model()), "1").await.unwrap();

    let seen = server.seen();
    let sent = &seen[0].body["response_format"]["json_schema"]["schema"]["properties"];
    assert_eq!(sent, &json!({"format": {"type": "array", "items": {"type": "integer"}}}));
    assert!(seen[0].body["messages"].to_string().contains("maxItems"), "the prompt has the whole schema");
    assert_eq!(seen[1].body.get("response_format"), None);
}

#[tokio::test]
async fn an_optional_enum_has_no_list_of_types() {
    #[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
    enum Size {
        Small,
        Large,
    }
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Order {
        size: Option<Size>,
    }
    let protocol = Protocol::Anthropic;
    let server = Server::start(protocol, [protocol.text(&[r#"{"size": null}"#])]).await;
    assert_eq!(run(&Extract::<Order>::new("order", server.model()), "Tea").await.unwrap().value.size, None);
    let size = json!({"anyOf": [{"type": "string", "enum": ["Small", "Large"]}, {"type": "null"}]});
    assert_eq!(
        server.seen()[0].body["output_config"]["format"]["schema"],
        json!({"type": "object", "properties": {"size": size}, "required": ["size"], "additionalProperties": false})
    );
}

#[tokio::test]
async fn a_schema_past_a_providers_limits_is_left_to_the_prompt() {
    let options = |count| {
        let fields = (0..count).map(|index| (format!("f{index}"), json!({"type": ["string", "null"]})));
        json!({"type": "object", "properties": fields.collect::<Map<_, _>>()})
    };
    let nested = |depth| (0..depth).fold(json!({"type": "string"}), |inner, _| object(inner));
    let choices = |count| object(json!({"type": "integer", "enum": Vec::from_iter(0..count)}));
    for (protocol, within, past) in [
        (Protocol::Anthropic, options(16), options(17)),
        (Protocol::OpenAi, options(5000), options(5001)),
        (Protocol::OpenAi, nested(10), nested(11)),
        (Protocol::OpenAi, choices(1000), choices(1001)),
    ] {
        assert!(enforced(protocol, "test", within).await.is_some());
        assert_eq!(enforced(protocol, "test", past).await, None);
    }
}

#[tokio::test]
async fn a_schema_that_would_be_refused_or_changed_is_left_to_the_prompt() {
    for schema in [
        object(json!({"type": "array"})),
        object(json!({"type": "object", "properties": {}})),
        object(json!({"type": "string", "anyOf": [{"type": "string"}]})),
        object(json!({"type": "array", "items": {"type": "integer"}, "enum": [[1]]})),
        object(json!(true)),
        json!({"type": "object", "properties": {"optional": {"type": "string"}}}),
    ] {
        assert_eq!(enforced(Protocol::Anthropic, "test", schema).await, None);
    }
}

#[tokio::test]
async fn a_model_that_takes_no_schema_is_sent_none() {
    for (protocol, old, new) in
        [(Protocol::OpenAi, "gpt-4-turbo", "gpt-4o"), (Protocol::Anthropic, "claude-opus-4-1", "claude-opus-4-5")]
    {
        let schema = object(json!({"type": "string"}));
        assert_eq!(enforced(protocol, old, schema.clone()).await, None);
        assert!(enforced(protocol, new, schema).await.is_some());
    }
}
