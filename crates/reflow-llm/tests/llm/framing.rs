//! Servers that do not stream, or do not label or end their stream as the protocol says.

use std::sync::Arc;

use futures::StreamExt;
use reflow_core::{Event, RunOptions, events, run, tool_node};
use reflow_llm::{Agent, ErrorClass::*, Request};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::{
    ask, for_each_protocol,
    providers::{ONE_CALL, fails},
    server::{Answer, End, INPUT_TOKENS, OUTPUT_TOKENS, Protocol, Server, candidate, response},
    weather,
};

for_each_protocol!([
    a_whole_reply_takes_one_request,
    a_whole_reply_that_is_no_answer_fails_by_its_cause,
    an_unlabelled_stream_is_read_as_it_arrives,
]);

/// An unstreamed reply that asks for the weather in these cities.
fn whole(protocol: Protocol, text: &str, cities: &[&str], reason: &str) -> Value {
    if protocol == Protocol::Responses {
        let message =
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]});
        let call = |city| json!({"type": "function_call", "call_id": city, "name": "weather", "arguments": json!({"city": city}).to_string()});
        return response([message].into_iter().chain(cities.iter().map(call)).collect(), reason);
    }
    if protocol == Protocol::Gemini {
        let call = |city| json!({"functionCall": {"name": "weather", "args": {"city": city}}});
        return candidate([json!({"text": text})].into_iter().chain(cities.iter().map(call)).collect(), Some(reason));
    }
    let calls = cities.iter().map(|city| {
        let input = json!({"city": city});
        protocol.pick(
            json!({"function": {"name": "weather", "arguments": input}}),
            json!({"id": city, "type": "function", "function": {"name": "weather", "arguments": input.to_string()}}),
            json!({"type": "tool_use", "id": city, "name": "weather", "input": input}),
        )
    });
    let calls: Vec<_> = calls.collect();
    let message = json!({"role": "assistant", "content": text, "tool_calls": calls});
    let blocks = [vec![json!({"type": "text", "text": text})], calls].concat();
    protocol.pick(
        json!({
            "message": message, "done": true, "done_reason": reason,
            "prompt_eval_count": INPUT_TOKENS, "eval_count": OUTPUT_TOKENS,
        }),
        json!({
            "object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS},
        }),
        json!({
            "type": "message", "role": "assistant", "content": blocks, "stop_reason": reason,
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS},
        }),
    )
}

fn unlabelled(answer: Answer) -> Answer {
    Answer { headers: Vec::new(), ..answer }
}

/// Runs an agent on a reply that calls for two cities and one that says "Take a hat."
async fn advises(protocol: Protocol, answers: [Answer; 2]) {
    let server = Server::start(protocol, answers).await;
    let answer = run(&Agent::new("agent", server.model()).tool(weather()), "What to wear?").await.unwrap();
    assert_eq!((answer.value.as_str(), answer.trace().usage()), ("Take a hat.", ONE_CALL + ONE_CALL));
    let [_, second] = &server.seen()[..] else { panic!("a request was repeated") };
    let body = second.body.to_string();
    assert!(body.contains("sunny in Oslo") && body.contains("sunny in Rome"), "{body}");
}

async fn a_whole_reply_takes_one_request(protocol: Protocol) {
    let replies = [
        whole(protocol, "Let me look.", &["Oslo", "Rome"], protocol.pick("stop", "tool_calls", "tool_use")),
        whole(protocol, "Take a hat.", &[], protocol.pick("stop", "stop", "end_turn")),
    ];
    let forms: [fn(&Value) -> Answer; 4] = [
        |reply| Answer::status(200, reply.to_string().replace("_reason", "_unsaid")),
        |reply| Answer::status(200, reply),
        |reply| unlabelled(Answer::status(200, reply)),
        |reply| Answer {
            frames: format!("\n \n{reply:#}\n").chars().map(String::from).collect(),
            ..Answer::status(200, "")
        },
    ];
    for form in forms {
        advises(protocol, replies.each_ref().map(form)).await;
    }

    let least = protocol.pick(
        json!({"message": {"content": "ok"}, "done": true}),
        json!({"choices": [{"message": {"content": "ok"}}]}),
        json!({"content": [{"type": "text", "text": "ok"}]}),
    );
    let least = match protocol {
        Protocol::Responses => json!({"output": [{"type": "message", "content": [{"text": "ok"}]}]}),
        Protocol::Gemini => json!({"candidates": [{"content": {"parts": [{"text": "ok"}]}}]}),
        _ => least,
    };
    let server = Server::start(protocol, [Answer::status(200, least)]).await;
    assert_eq!(ask(server.model(), "Hi").await.unwrap().value.text(), "ok");
}

async fn a_whole_reply_that_is_no_answer_fails_by_its_cause(protocol: Protocol) {
    let capped = whole(protocol, "Half a", &[], protocol.pick("length", "length", "max_tokens"));
    fails(protocol, Answer::status(200, &capped), TokenCap, 1).await;
    let half = Answer::status(200, &format!("{capped:#}")[..40]);
    fails(protocol, half.clone(), Truncated, 3).await;
    fails(protocol, half.then(End::Reset), Truncated, 3).await;
    fails(protocol, Answer::status(200, protocol.error("api_error", "it broke")), Unavailable, 3).await;
    fails(protocol, Answer::status(200, "{".repeat(17 << 20)).then(End::Stall), TokenCap, 1).await;
    if protocol != Protocol::Ollama {
        for page in ["<html>\n</html>", r#"{"status": "ok"}"#] {
            let failure = fails(protocol, Answer::status(200, page), BadRequest, 1).await;
            assert!(failure.to_string().contains("check `api_base`"), "{failure}");
        }
    }
}

async fn an_unlabelled_stream_is_read_as_it_arrives(protocol: Protocol) {
    let seen = Arc::new(Barrier::new(2));
    let ending = protocol.ending(protocol.pick("stop", "stop", "end_turn"));
    let begun = unlabelled(protocol.begun(&["Hello"]));
    let server = Server::start(protocol, [begun.clone().then(End::Meet(seen.clone(), ending))]).await;
    let (listener, events) = events();
    let watch = async {
        assert!(events.any(async |event| matches!(event, Event::Delta { .. })).await);
        seen.wait().await;
    };
    let model = tool_node(server.model());
    let (reply, ()) = tokio::join!(RunOptions::new().observe(listener).run(&model, Request::new("Hi")), watch);
    assert_eq!(reply.unwrap().value.text(), "Hello");

    fails(protocol, begun, Truncated, 3).await;
}

#[tokio::test]
async fn done_ends_a_stream_that_gave_no_finish_reason() {
    let protocol = Protocol::OpenAi;
    let calls = protocol.calls(&[("weather", r#"{"city":"Oslo"}"#), ("weather", r#"{"city":"Rome"}"#)]);
    let mut answers = [calls, protocol.text(&["Take a hat."])];
    for answer in &mut answers {
        answer.frames.retain(|frame| !frame.contains(r#""finish_reason":""#));
    }
    advises(protocol, answers.clone()).await;

    let [_, mut cut] = answers;
    assert_eq!(cut.frames.pop().unwrap(), "data: [DONE]\n\n");
    fails(protocol, cut, Truncated, 3).await;
}
