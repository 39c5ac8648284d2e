//! Messages as stored values, attachments, and the choice of a tool, on every protocol.

use reflow_core::{Envelope, Failure, RunOptions, run, tool_node};
use reflow_llm::{
    Agent, Attachment, ErrorClass, Message, Model, RecordContent, Reply, Request, Scripted, ToolChoice, ToolDefinition,
};
use serde_json::{Value, json};

use crate::{
    attribute, class, for_each_protocol,
    server::{Answer, Protocol, Server, chunk},
    weather,
};

for_each_protocol!([
    a_stored_reply_goes_back_with_its_reasoning_and_ids,
    another_provider_can_go_on_from_a_reply,
    images_reach_the_model_from_the_user_and_from_tools,
    a_pdf_is_sent_or_refused,
    a_tool_choice_is_sent_and_held_to,
    variants_at_the_root_of_a_tools_schema_are_folded,
]);

fn with_tools(text: &str) -> Request {
    let mut request = Request::new(text);
    let tool = |name: &str| ToolDefinition { name: name.into(), description: "A tool".into(), schema: json!({}) };
    request.tools = vec![tool("weather"), tool("clock")];
    request
}

async fn send(server: &Server, request: Request) -> Result<Envelope<Reply>, Failure> {
    run(&tool_node(server.model()), request).await
}

fn answered(reply: Reply) -> Request {
    let mut request = with_tools("Oslo?");
    let id = reply.calls()[0].id.clone();
    request.messages.extend([Message::Assistant(reply), Message::Tool { id, output: Ok("sunny".into()) }]);
    request
}

/// A call after reasoning that has the signature `c2lnbmVk`. Gemini's must be base64.
fn reasoned_call(protocol: Protocol) -> Answer {
    let mut answer = protocol.calls(&[("weather", r#"{"city":"Oslo"}"#)]);
    let events = match protocol {
        Protocol::Gemini => {
            return answer.replacing(r#""functionCall""#, r#""thoughtSignature":"c2lnbmVk","functionCall""#);
        }
        Protocol::Ollama => vec![json!({"message": {"role": "assistant", "thinking": "c2lnbmVk"}, "done": false})],
        Protocol::OpenAi | Protocol::Azure => {
            vec![chunk(json!({"reasoning_details": [{"type": "reasoning.encrypted", "data": "c2lnbmVk"}]}), None)]
        }
        Protocol::Responses => {
            let item = json!({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2lnbmVk"});
            vec![json!({"type": "response.output_item.done", "output_index": 0, "item": item})]
        }
        Protocol::Anthropic => vec![
            json!({"type": "content_block_start", "index": 9, "content_block": {"type": "thinking", "thinking": "Look.", "signature": "c2lnbmVk"}}),
            json!({"type": "content_block_stop", "index": 9}),
        ],
    };
    let at = usize::from(protocol == Protocol::Anthropic);
    answer.frames.splice(at..at, events.into_iter().map(|event| protocol.frame(event)));
    answer
}

async fn a_stored_reply_goes_back_with_its_reasoning_and_ids(protocol: Protocol) {
    let server = Server::start(protocol, [reasoned_call(protocol), protocol.text(&["Sunny."])]).await;
    let request = answered(send(&server, with_tools("Oslo?")).await.unwrap().value);
    let stored: Request = serde_json::from_str(&serde_json::to_string(&request).unwrap()).unwrap();
    assert_eq!(stored, request);
    send(&server, request).await.unwrap();
    send(&server, stored).await.unwrap();
    let seen = server.seen();
    assert_eq!(seen[1].body, seen[2].body);
    assert!(seen[2].body.to_string().contains("\"c2lnbmVk\""), "{:#}", seen[2].body);
}

async fn another_provider_can_go_on_from_a_reply(protocol: Protocol) {
    let first = Server::start(protocol, [reasoned_call(protocol)]).await;
    let other = protocol.pick(Protocol::Anthropic, Protocol::Anthropic, Protocol::Responses);
    let second = Server::start(other, [other.text(&["Sunny."])]).await;
    send(&second, answered(send(&first, with_tools("Oslo?")).await.unwrap().value)).await.unwrap();
    let turns = other.turns(&second.seen()[0].body).to_string();
    assert!(turns.contains("sunny") && turns.contains("weather") && !turns.contains("signature"), "{turns}");
}

fn png(content: &str) -> Attachment {
    Attachment::new([b"\x89PNG\r\n\x1a\n", content.as_bytes()].concat()).unwrap()
}

async fn images_reach_the_model_from_the_user_and_from_tools(protocol: Protocol) {
    let server = Server::start(protocol, [protocol.text(&["ok"])]).await;
    let images = [png("from the user"), png("from a tool")];
    let mut request = with_tools("Compare.").attach(images[0].clone());
    request.messages.extend([
        Message::Assistant(Reply::call("weather", json!({})).and_call("clock", json!({}))),
        Message::Tool { id: "call_0".into(), output: Ok("a map".into()) },
        Message::Attachment(images[1].clone()),
        Message::Tool { id: "call_1".into(), output: Ok("noon".into()) },
    ]);
    send(&server, request).await.unwrap();
    let body = server.seen()[0].body.to_string();
    assert!(images.iter().all(|image| body.matches(image.base64()).count() == 1), "{body}");
    assert!(body.contains("noon") && !body.contains("omitted") && !body.contains("No result"), "{body}");
}

async fn a_pdf_is_sent_or_refused(protocol: Protocol) {
    let server = Server::start(protocol, [protocol.text(&["ok"])]).await;
    let pdf = Attachment::new("%PDF-1.7 an invoice").unwrap();
    let outcome = send(&server, Request::new("Sum it up.").attach(pdf.clone())).await;
    if protocol == Protocol::Ollama {
        let failure = outcome.unwrap_err();
        assert!(failure.to_string().contains("takes no application/pdf") && server.seen().is_empty(), "{failure}");
    } else {
        assert!(outcome.is_ok() && server.seen()[0].body.to_string().contains(pdf.base64()));
    }
}

#[tokio::test]
async fn an_image_is_never_dropped_for_a_model_that_reads_none() {
    let server = Server::start(Protocol::OpenAi, []).await;
    let model = tool_node(Model::connect(Protocol::OpenAi.spec(&server.url, "gpt-3.5-turbo", "")).unwrap());
    let from_a_tool = answered(Reply::call("weather", json!({})));
    for request in [Request::new("What is it?"), from_a_tool] {
        let failure = run(&model, request.attach(png(""))).await.unwrap_err();
        assert!(failure.error().is_permanent() && failure.to_string().contains("takes no image/png"), "{failure}");
    }
    assert!(Attachment::new("plain text").unwrap_err().to_string().contains("must be a PNG"));
}

async fn a_tool_choice_is_sent_and_held_to(protocol: Protocol) {
    let (call, text) = (protocol.calls(&[("clock", "{}")]), protocol.text(&["No."]));
    for (choice, obedient, disobedient, words) in [
        (ToolChoice::Required, &call, &text, &["required", "any"][..]),
        (ToolChoice::Named("clock".into()), &call, &protocol.calls(&[("weather", "{}")]), &["clock"]),
        (ToolChoice::None, &text, &call, &["none"]),
    ] {
        let server = Server::start(protocol, [obedient.clone(), disobedient.clone()]).await;
        let mut request = with_tools("Now?");
        request.tool_choice = choice.clone();
        send(&server, request.clone()).await.unwrap();
        assert_eq!(class(&send(&server, request).await.unwrap_err()), ErrorClass::Malformed);

        let body = &server.seen()[0].body;
        if protocol == Protocol::Ollama {
            assert_eq!(body["tools"].to_string().contains("weather"), choice == ToolChoice::Required);
        } else {
            let sent = body.get("tool_choice").unwrap_or(&body["toolConfig"]).to_string().to_lowercase();
            assert!(words.iter().any(|word| sent.contains(word)), "{sent}");
        }
    }
    let mut request = with_tools("Now?");
    request.tool_choice = ToolChoice::Named("absent".into());
    assert_eq!(class(&send(&Server::start(protocol, []).await, request).await.unwrap_err()), ErrorClass::BadRequest);
}

async fn sent_schema(protocol: Protocol, schema: Value) -> Value {
    let server = Server::start(protocol, [protocol.text(&["ok"])]).await;
    let mut request = with_tools("Hi");
    request.tools[0].schema = schema;
    send(&server, request).await.unwrap();
    protocol.tool_schema(&server.seen()[0].body).clone()
}

async fn variants_at_the_root_of_a_tools_schema_are_folded(protocol: Protocol) {
    let variant = |kind, field: &str| json!({"properties": {"kind": {"enum": [kind]}, field: {"type": "string"}}, "required": ["kind", field]});
    for keyword in ["anyOf", "oneOf"] {
        let schema = json!({
            keyword: [variant("file", "path"), variant("page", "url")],
            "allOf": [{"properties": {"why": {"type": "string"}}, "required": ["why"]}],
        });
        let (text, kind) = (json!({"type": "string"}), json!({"anyOf": [{"enum": ["file"]}, {"enum": ["page"]}]}));
        let properties = json!({"why": text, "kind": kind, "path": text, "url": text});
        let folded = json!({"type": "object", "properties": properties, "required": ["why", "kind"]});
        assert_eq!(sent_schema(protocol, schema).await, folded);
    }
}

#[tokio::test]
async fn ollama_gets_only_keywords_that_it_reads() {
    let schema = json!({
        "properties": {"mode": {"oneOf": [{"const": "a"}, {"const": "b"}]}, "free": true, "tree": {"$ref": "#/$defs/tree"}},
        "$defs": {"tree": {"type": "object", "properties": {"left": {"$ref": "#/$defs/tree"}}}},
    });
    let tree = json!({"type": "object", "properties": {"left": {"type": "object"}}});
    let properties = json!({"mode": {"anyOf": [{"enum": ["a"]}, {"enum": ["b"]}]}, "free": {}, "tree": tree});
    assert_eq!(sent_schema(Protocol::Ollama, schema).await["properties"], properties);
}

#[test]
fn a_stored_request_opens_even_if_the_providers_part_is_unreadable() {
    let stored = json!({"system": "Be brief.", "tool_choice": {"named": "weather"}, "messages": [
        {"user": "Oslo?"},
        {"attachment": {"media_type": "image/png", "base64": "iVBORw0KGgo="}},
        {"assistant": {"text": "", "finish": "tool_calls", "calls": [{"id": "call_0", "name": "weather", "arguments": {}}], "original": 7}},
        {"tool": {"id": "call_0", "output": {"Ok": "sunny"}}},
    ]});
    let mut expected = answered(Reply::call("weather", json!({}))).system("Be brief.");
    expected.messages.insert(1, Message::Attachment(png("")));
    (expected.tools, expected.tool_choice) = (Vec::new(), ToolChoice::Named("weather".into()));
    assert_eq!(serde_json::from_value::<Request>(stored).unwrap(), expected);
}

#[tokio::test]
async fn an_agents_steps_are_recorded_in_the_conventions_words() {
    let script = Scripted::new([Reply::call("weather", json!({"city": "Oslo"})), "Sunny.".into()]);
    let agent = Agent::new("agent", script).tool(weather());
    let output = RunOptions::new().extension(RecordContent).run(&agent, "Oslo?").await.unwrap();
    let steps: Vec<_> = output.trace().steps().collect();
    assert_eq!(attribute(steps[0], "gen_ai.provider.name"), "scripted");
    assert!(attribute(steps[1], "gen_ai.output.messages").contains(r#""finish_reason":"tool_call""#));
}
