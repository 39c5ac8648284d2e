//! From a server that bends its protocol: the whole right reply, or an error with its cause.

use futures::StreamExt;
use reflow_core::{Event, RunOptions, events, run, tool_node};
use reflow_llm::{Agent, ErrorClass::*, Model, Request, Update, updates};
use serde_json::{Value, json};

use crate::{
    ask, class, for_each_protocol,
    providers::fails,
    server::{Answer, End, OUTPUT_TOKENS, Protocol, Protocol::OpenAi, Server, chunk, response},
    weather,
};

for_each_protocol!([reasoning_in_the_text_is_neither_answer_nor_delta, a_stream_may_be_split_anywhere]);

async fn text_and_deltas(model: &Model) -> [String; 2] {
    let (listener, events) = events();
    let reply = RunOptions::new().observe(listener).run(&tool_node(model), Request::new("Hi")).await.unwrap();
    let deltas = events.filter_map(async |event| if let Event::Delta { text, .. } = event { Some(text) } else { None });
    [reply.value.into_text(), deltas.collect().await]
}

#[tokio::test]
async fn reasoning_that_is_only_closed_is_held_back_from_a_model_that_is_known_for_it() {
    let closed = "Is 1 < 2? Já.\n</think>\n\nYes, it is.";
    for (text, answer) in [
        (closed, "Yes, it is."),
        ("<think>Hm.</think> Yes.", "Yes."),
        ("Close it with </think> alone.", "Close it with </think> alone."),
        ("Hm.</think>", "Hm.</think>"),
        ("Yes.", "Yes."),
    ] {
        for pieces in [vec![text], text.split_inclusive(|_| true).collect()] {
            let server = Server::start(OpenAi, [OpenAi.text(&pieces)]).await;
            let model = Model::connect(OpenAi.spec(&server.url, "DeepSeek-R1", "")).unwrap();
            assert_eq!(text_and_deltas(&model).await, [answer, answer]);
        }
    }
    let server = Server::start(OpenAi, [OpenAi.text(&Vec::from_iter(closed.split_inclusive(' ')))]).await;
    let unknown = server.model();
    ask(unknown.clone(), "Hi").await.unwrap();
    assert_eq!(text_and_deltas(&unknown).await, ["Yes, it is."; 2]);
}

#[tokio::test]
async fn a_reader_is_told_to_drop_reasoning_that_was_not_expected() {
    let server = Server::start(OpenAi, [OpenAi.text(&["Hm.", "</think>", "Yes."])]).await;
    let agent = Agent::new("agent", server.model());
    let heard: Vec<_> = updates(|options| async { options.run(&agent, "Hi").await.is_ok() }).collect().await;
    assert!(heard.ends_with(&[Update::Restart, Update::Text("Yes.".into()), Update::Done(true)]), "{heard:?}");
}

#[tokio::test]
async fn an_answer_streams_as_soon_as_its_reasoning_is_over() {
    let apart = OpenAi.frame(chunk(json!({"reasoning_content": "Hm."}), None));
    let mut answers = [OpenAi.begun(&["Hm.</think>", "Yes"]), OpenAi.begun(&["Yes"])];
    answers[1].frames.insert(0, apart);
    for answer in answers {
        let server = Server::start(OpenAi, [answer.then(End::Stall)]).await;
        let agent = Agent::new("agent", Model::connect(OpenAi.spec(&server.url, "qwq", "idle_timeout=60")).unwrap());
        let mut heard = Box::pin(updates(|options| async { options.run(&agent.retry(1), "Hi").await.is_ok() }));
        assert_eq!(heard.next().await, Some(Update::Text("Yes".into())));
    }
}

async fn reasoning_in_the_text_is_neither_answer_nor_delta(protocol: Protocol) {
    for (text, answer) in [
        ("<think>Is 1 < 2? Já.</think>\n\nYes.", "Yes."),
        ("\n<thinking>a</thinking><thought>b</thought> Yes.", "Yes."),
        ("[THINK]Hm.[/THINK]Yes.", "Yes."),
        ("◁think▷Hm.◁/think▷Yes.", "Yes."),
        ("<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.", "Yes."),
        ("<reasoning>It never ends", ""),
        ("<th", "<th"),
        ("<table> holds <think>tags</think> too", "<table> holds <think>tags</think> too"),
        ("Close it with </think> or `</think>`.", "Close it with </think> or `</think>`."),
    ] {
        let letters: Vec<_> = text.split_inclusive(|_| true).collect();
        let server = Server::start(protocol, [protocol.text(&[text]), protocol.text(&letters)]).await;
        for _ in 0..2 {
            assert_eq!(text_and_deltas(&server.model()).await, [answer, answer]);
        }
    }
    let server = Server::start(protocol, [protocol.text(&["The prompt opened it.\n</think>\n\n", "Yes."])]).await;
    assert_eq!(run(&Agent::new("agent", server.model()), "Hi").await.unwrap().value, "Yes.");
}

async fn a_stream_may_be_split_anywhere(protocol: Protocol) {
    let answer = protocol.text(&["Grüß ", "dich"]).replacing("\n", "\r\n");
    let frames = answer.frames.concat().trim_end().chars().map(String::from).collect();
    let server = Server::start(protocol, [Answer { frames, ..answer }]).await;
    assert_eq!(ask(server.model(), "Hi").await.unwrap().value.text(), "Grüß dich");
}

#[tokio::test]
async fn an_error_counts_however_it_is_framed() {
    for protocol in [OpenAi, Protocol::Responses, Protocol::Anthropic, Protocol::Gemini] {
        for frame in [
            "error: {\"code\": 500, \"message\": \"it broke\"}\n\n",
            "error: it broke\n",
            "event: error\ndata: it broke\n\n",
            "event: error\r\ndata: {\"message\":\r\ndata: \"it broke\"}\r\n\r\n",
            "{\"error\": \"it broke\"}\n",
            "{\n  \"error\": {\n    \"message\": \"it broke\"\n  }\n}\n",
            "data: {\"object\": \"error\", \"message\": \"it broke\"}\n\n",
            "data: {\"detail\": \"it broke\"}\n\n",
            "data: {\"error\": \"it broke\", \"choices\": [{\"delta\": {}}]}\n\n",
            "data: {\"choices\": [{\"delta\": {}, \"error\": {\"message\": \"it broke\"}}]}\n\n",
            "data: {\"type\": \"response.failed\", \"response\": {\"error\": {\"message\": \"it broke\"}}}\n\n",
        ] {
            let ending = protocol.ending(protocol.pick("stop", "stop", "end_turn"));
            for rest in [[vec![frame.into()], ending].concat(), vec![frame.trim_end().into()]] {
                let mut answer = protocol.begun(&["Half a"]);
                answer.frames.extend(rest);
                let failure = fails(protocol, answer, Unavailable, 3).await;
                assert!(failure.to_string().contains("it broke"), "{frame}: {failure}");
            }
        }
    }
    let endless = Answer { frames: vec!["data: ".into(), "a".repeat(17 << 20)], ..OpenAi.begun(&[]) };
    fails(OpenAi, endless.then(End::Stall), TokenCap, 1).await;
    fails(OpenAi, Answer::status(400, "a".repeat(2 << 20)).then(End::Stall), BadRequest, 1).await;
}

fn stream(choices: impl IntoIterator<Item = Value>) -> Answer {
    let frames =
        choices.into_iter().map(|choice| OpenAi.frame(json!({"object": "chat.completion", "choices": [choice]})));
    Answer { frames: frames.chain(["data: [DONE]\n\n".into()]).collect(), ..OpenAi.begun(&[]) }
}

#[tokio::test]
async fn a_message_beside_the_deltas_neither_ends_nor_doubles_the_text() {
    let both = |delta: &str, message: &str| json!({"delta": {"content": delta}, "message": {"content": message}});
    let whole = json!({"message": {"content": "One two"}, "finish_reason": "stop"});
    let delta = |text: &str| json!({"delta": {"content": text}});
    for choices in [
        vec![both("One", "One"), both(" two", "One two"), both("", "One two")],
        vec![both("One", ""), both(" two", "")],
        vec![delta("One"), delta(" two"), whole.clone()],
        vec![json!({"delta": {}, "message": {"content": "One two"}, "finish_reason": "stop"})],
        vec![both("", "One two")],
        vec![whole],
    ] {
        let server = Server::start(OpenAi, [stream(choices.clone())]).await;
        assert_eq!(ask(server.model(), "Hi").await.unwrap().value.text(), "One two", "{choices:?}");
    }
    fails(OpenAi, stream(["One", " two"].map(|text| json!({"message": {"content": text}}))), Malformed, 3).await;
    let mut goes_on = stream([json!({"message": {"content": "One two"}})]);
    goes_on.frames.insert(1, OpenAi.frame(chunk(json!({"content": "One two"}), None)));
    fails(OpenAi, goes_on, Malformed, 3).await;

    let mut summed_up = stream([json!({"message": {"content": "One two"}, "finish_reason": "stop"})]);
    summed_up.frames.splice(..0, OpenAi.begun(&["", "One", " two"]).frames);
    let server = Server::start(OpenAi, [summed_up]).await;
    assert_eq!(ask(server.model(), "Hi").await.unwrap().value.text(), "One two");
}

#[tokio::test]
async fn slips_in_the_pieces_of_a_call_lose_nothing() {
    let piece = |index: Option<u64>, id: &str, name: &str, arguments: &str| json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
    let at_0 = |id, name, arguments| piece(Some(0), id, name, arguments);
    let (oslo, rome) = (r#"{"city":"Oslo"}"#, r#"{"city":"Rome"}"#);
    let (head, tail) = oslo.split_at(7);
    for (pieces, expected) in [
        (vec![at_0("a", "weather", ""), at_0("b", "", oslo)], vec![oslo]),
        (vec![at_0("a", "weather", ""), at_0("b", "weather", head), at_0("c", "weather", tail)], vec![oslo]),
        (vec![at_0("a", "wea", ""), at_0("", "ther", ""), at_0("", "", oslo)], vec![oslo]),
        (vec![at_0("", "", head), at_0("a", "weather", tail)], vec![oslo]),
        (vec![at_0("a", "weather", "{}"), at_0("", "", head), at_0("", "", tail)], vec![oslo]),
        (vec![at_0("a", "weather", head), at_0("", "", tail), at_0("a", "weather", oslo)], vec![oslo]),
        (vec![at_0("a", "weather", head), piece(Some(1), "", "", tail)], vec![oslo]),
        (vec![piece(None, "a", "weather", ""), piece(None, "b", "", oslo)], vec![oslo]),
        (vec![json!({"function": {"name": "weather", "arguments": {"city": "Oslo"}}})], vec![oslo]),
        (vec![at_0("a", "weather", oslo), at_0("b", "weather", rome)], vec![oslo, rome]),
        (vec![at_0("", "weather", oslo), at_0("", "weather", rome)], vec![oslo, rome]),
        (vec![at_0("a", "weather", head), piece(Some(1), "b", "weather", rome), at_0("", "", tail)], vec![oslo, rome]),
    ] {
        let answer = stream(pieces.iter().map(|piece| json!({"delta": {"tool_calls": [piece]}})));
        let server = Server::start(OpenAi, [answer]).await;
        let reply = ask(server.model(), "Hi").await.unwrap().value;
        assert!(reply.calls().iter().all(|call| call.name == "weather"), "{pieces:?}");
        assert_eq!(Vec::from_iter(reply.calls().iter().map(|call| call.arguments.to_string())), expected, "{pieces:?}");
    }
    let nameless = stream([json!({"delta": {"content": "Looking.", "tool_calls": [at_0("a", "", oslo)]}})]);
    fails(OpenAi, nameless, Malformed, 3).await;
}

#[tokio::test]
async fn another_word_for_the_end_is_a_success_and_its_turn_is_kept() {
    for reason in ["eos_token", "STOP", "COMPLETE"] {
        let call =
            OpenAi.calls(&[("weather", r#"{"city":"Oslo"}"#)]).replacing(r#":"tool_calls""#, &format!(":\"{reason}\""));
        let server = Server::start(OpenAi, [call, OpenAi.stopping(&["Sunny."], reason)]).await;
        assert_eq!(run(&Agent::new("agent", server.model()).tool(weather()), "Oslo?").await.unwrap().value, "Sunny.");
        assert!(server.seen()[1].body.to_string().contains("sunny in Oslo"));
    }
    fails(OpenAi, OpenAi.stopping(&["Half a"], "MAX_TOKENS"), TokenCap, 1).await;
}

#[tokio::test]
async fn each_providers_own_faults_get_their_class() {
    let bad_call = json!({"error": {"message": "no", "type": "invalid_request_error", "code": "tool_use_failed"}});
    fails(OpenAi, Answer::status(400, &bad_call), Malformed, 3).await;
    let frames = vec![OpenAi.frame(chunk(json!({}), None)), OpenAi.frame(bad_call)];
    fails(OpenAi, Answer { frames, ..OpenAi.begun(&[]) }, Malformed, 3).await;

    let (claude, gemini) = (Protocol::Anthropic, Protocol::Gemini);
    fails(claude, claude.stopping(&["Half a"], "model_context_window_exceeded"), ContextTooLong, 1).await;
    fails(gemini, gemini.stopping(&[], "MALFORMED_FUNCTION_CALL"), Malformed, 3).await;
    fails(gemini, Answer::status(400, gemini.error("INVALID_ARGUMENT", "API key not valid.")), Auth, 1).await;
    fails(gemini, Answer::status(200, json!({"promptFeedback": {"blockReason": "SAFETY"}})), ContentFilter, 1).await;
    let limited = json!({"error": {"code": 429, "message": "quota", "details": [{"retryDelay": "900s"}]}});
    assert_eq!(
        fails(gemini, Answer::status(429, limited), RateLimited, 1).await.error().wait().unwrap().as_secs(),
        900
    );

    let refusal = response(json!([{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]), "stop");
    let frames = vec![Protocol::Responses.frame(json!({"type": "response.completed", "response": refusal}))];
    fails(Protocol::Responses, Answer { frames, ..OpenAi.begun(&[]) }, ContentFilter, 1).await;
}

#[tokio::test]
async fn a_response_that_used_its_whole_cap_is_not_complete() {
    let server = Server::start(Protocol::Responses, [Protocol::Responses.text(&["Half a"])]).await;
    let model = Model::connect(server.spec(&format!("max_tokens={OUTPUT_TOKENS}"))).unwrap();
    assert_eq!(class(&ask(model, "Hi").await.unwrap_err()), TokenCap);
}
