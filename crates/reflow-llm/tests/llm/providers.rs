//! One suite for every protocol, against scripted servers.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use futures::{StreamExt, future::join_all};
use reflow_core::{
    Event, Failure, NodeExt, Retry, RunOptions, StepKind, Usage, events, node, run, tool_node, with_retry,
};
use reflow_llm::{
    Agent, AgentTool,
    ErrorClass::{self, *},
    Extract, Model, Request,
};
use serde_json::json;
use tokio::sync::Barrier;
use tracing_subscriber::{Layer, layer::SubscriberExt};

use crate::{
    Place, ask, attribute, class, for_each_protocol,
    server::{Answer, End, INPUT_TOKENS, KEY, OUTPUT_TOKENS, Protocol, Server},
    weather,
};

for_each_protocol!([
    a_call_sends_its_key_prompt_and_parameters,
    a_reply_lands_on_its_step,
    text_reaches_watchers_before_the_reply_ends,
    statuses_are_classed_and_only_transient_ones_retried,
    a_rate_limit_carries_its_wait,
    a_long_prompt_is_permanent,
    a_stream_closed_before_its_final_event_is_never_a_success,
    an_error_frame_in_a_200_stream_is_retried,
    a_garbled_frame_is_an_error,
    a_refused_connection_is_transient_and_names_the_address,
    a_reply_at_the_token_cap_is_not_asked_for_again,
    a_stalled_stream_times_out,
    an_endless_reply_is_refused,
    an_echoed_key_is_shown_nowhere,
    a_redirect_is_not_followed,
    tool_results_go_back_paired_with_their_calls,
    broken_tool_arguments_go_back_to_the_model,
    extraction_sends_its_schema_and_corrects_itself,
    an_empty_reply_is_corrected_without_an_empty_turn,
    an_empty_reply_is_not_an_agents_answer,
    a_tool_may_take_nothing_and_give_nothing,
    many_streams_are_open_at_once,
]);

pub const ONE_CALL: Usage = Usage { input_tokens: INPUT_TOKENS, output_tokens: OUTPUT_TOKENS };

fn three_quick_attempts() -> Retry {
    Retry::attempts(3).backoff(Duration::ZERO, Duration::ZERO)
}

/// Checks the class of this answer, and that retry treats it as that class says.
pub async fn fails(protocol: Protocol, answer: Answer, expected: ErrorClass, calls: usize) -> Failure {
    let server = Server::start(protocol, [answer]).await;
    let retrying = with_retry(tool_node(server.model()), three_quick_attempts());
    let failure = run(&retrying, Request::new("Hi")).await.unwrap_err();
    assert_eq!((class(&failure), server.seen().len()), (expected, calls), "{failure}");
    assert_eq!(attribute(failure.trace().find("model").unwrap(), "error.type"), failure.error().class().unwrap());
    failure
}

async fn a_call_sends_its_key_prompt_and_parameters(protocol: Protocol) {
    let server = Server::start(protocol, [protocol.text(&["ok"])]).await;
    let model = Model::connect(server.spec("temperature=0.25&max_tokens=50&top_k=3")).unwrap();
    run(&tool_node(model), Request::new("Grüß \"dich\"").system("Be brief.")).await.unwrap();

    let seen = &server.seen()[0];
    let (path, header, cap) = match protocol {
        Protocol::Ollama => ("/api/chat", "authorization", "num_predict"),
        Protocol::OpenAi => ("/v1/chat/completions", "authorization", "max_tokens"),
        Protocol::Responses => ("/v1/responses", "authorization", "max_output_tokens"),
        Protocol::Azure => {
            ("/openai/deployments/test/chat/completions?api-version=2024-10-21", "api-key", "max_tokens")
        }
        Protocol::Anthropic => ("/v1/messages", "x-api-key", "max_tokens"),
        Protocol::Gemini => ("/v1beta/models/test:streamGenerateContent?alt=sse", "x-goog-api-key", "maxOutputTokens"),
    };
    assert_eq!((seen.path.as_str(), seen.headers[header].to_str().unwrap().trim_start_matches("Bearer ")), (path, KEY));
    let options = seen.body.get("options").or(seen.body.get("generationConfig")).unwrap_or(&seen.body);
    assert_eq!((&options["temperature"], &options["top_k"], &options[cap]), (&json!(0.25), &json!(3), &json!(50)));
    if protocol != Protocol::Gemini {
        assert_eq!((&seen.body["model"], &seen.body["stream"]), (&json!("test"), &json!(true)));
    }
    let body = seen.body.to_string();
    assert!(body.contains("Be brief.") && body.contains(r#"Grüß \"dich\""#) && !body.contains(KEY), "{body}");
}

async fn a_reply_lands_on_its_step(protocol: Protocol) {
    let server = Server::start(protocol, [protocol.text(&["Hel", "lo"])]).await;
    let reply = ask(server.model(), "A private question").await.unwrap();
    assert_eq!(reply.value.text(), "Hello");

    let step = reply.trace().find("model").unwrap();
    assert_eq!((step.kind(), step.usage(), reply.trace().usage()), (StepKind::Tool, ONE_CALL, ONE_CALL));
    for (key, value) in [
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", protocol.name()),
        ("gen_ai.request.model", "test"),
        ("gen_ai.response.model", "test-1"),
        ("gen_ai.response.finish_reasons", "stop"),
        ("gen_ai.request.stream", "true"),
        ("server.address", "127.0.0.1"),
        ("server.port", server.url.rsplit(':').next().unwrap()),
        ("reflow.input.bytes", "18"),
        ("reflow.output.bytes", "5"),
    ] {
        assert_eq!(attribute(step, key), value);
    }
    assert!(attribute(step, "gen_ai.response.time_to_first_chunk").parse::<f64>().is_ok());
    let has_id = step.attribute("gen_ai.response.id").is_some();
    assert_eq!(has_id, protocol != Protocol::Ollama);
    assert_eq!(step.attributes().len(), 11 + usize::from(has_id), "nothing else, and so no payload, is recorded");
}

async fn text_reaches_watchers_before_the_reply_ends(protocol: Protocol) {
    let seen_both = Arc::new(Barrier::new(2));
    let ending = protocol.ending(protocol.pick("stop", "stop", "end_turn"));
    let server =
        Server::start(protocol, [protocol.begun(&["Hel", "lo"]).then(End::Meet(seen_both.clone(), ending))]).await;
    let (listener, events) = events();
    let watch = async {
        let deltas =
            events.filter_map(async |event| if let Event::Delta { text, .. } = event { Some(text) } else { None });
        let deltas: Vec<_> = deltas.take(2).collect().await;
        seen_both.wait().await;
        deltas
    };
    let model = tool_node(server.model());
    let (reply, deltas) = tokio::join!(RunOptions::new().observe(listener).run(&model, Request::new("Hi")), watch);
    assert_eq!((reply.unwrap().value.text(), deltas), ("Hello", vec!["Hel".into(), "lo".into()]));
}

async fn statuses_are_classed_and_only_transient_ones_retried(protocol: Protocol) {
    for (status, code, expected, calls) in [
        (400, "invalid_request_error", BadRequest, 1),
        (401, "invalid_request_error", Auth, 1),
        (402, "billing_error", Quota, 1),
        (403, "permission_error", Auth, 1),
        (404, "not_found_error", BadRequest, 1),
        (408, "timeout", TimedOut, 3),
        (413, "request_too_large", ContextTooLong, 1),
        (429, "rate_limit_error", RateLimited, 3),
        (500, "api_error", Unavailable, 3),
        (503, "server_error", Unavailable, 3),
        (529, "overloaded_error", Unavailable, 3),
    ] {
        let failure =
            fails(protocol, Answer::status(status, protocol.error(code, "its own words")), expected, calls).await;
        assert!(failure.to_string().contains(&format!("HTTP {status}: its own words")), "{failure}");
    }
    let page = fails(protocol, Answer::status(502, "<html>".repeat(10_000)), Unavailable, 3).await;
    assert!(page.to_string().len() < 1200);
}

async fn a_rate_limit_carries_its_wait(protocol: Protocol) {
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
    for (header, value, expected) in [
        ("retry-after", "7", Some(7_000..=7_000)),
        ("retry-after-ms", "1500", Some(1_500..=1_500)),
        ("retry-after", &in_an_hour, Some(3_000_000..=3_600_000)),
        ("retry-after", "-1", None),
        ("retry-after", "1e999", None),
    ] {
        let answer = Answer::status(429, protocol.error("rate_limit_error", "slow down")).header(header, value);
        let server = Server::start(protocol, [answer]).await;
        let wait = ask(server.model(), "Hi").await.unwrap_err().error().wait().map(|wait| wait.as_millis());
        match expected {
            Some(range) => assert!(range.contains(&wait.unwrap()), "{value}: {wait:?}"),
            None => assert_eq!(wait, None),
        }
    }
}

async fn a_long_prompt_is_permanent(protocol: Protocol) {
    let (code, message) = protocol.pick(
        ("", "the input length exceeds the context length"),
        ("context_length_exceeded", "Please reduce the length of the messages."),
        ("invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum"),
    );
    let gemini = "The input token count (9) exceeds the maximum number of tokens allowed (8).";
    let message = if protocol == Protocol::Gemini { gemini } else { message };
    fails(protocol, Answer::status(400, protocol.error(code, message)), ContextTooLong, 1).await;
}

async fn a_stream_closed_before_its_final_event_is_never_a_success(protocol: Protocol) {
    for pieces in [&[][..], &["Half a"]] {
        fails(protocol, protocol.begun(pieces), Truncated, 3).await;
    }
    fails(protocol, protocol.begun(&["Half a"]).then(End::Reset), Truncated, 3).await;

    let mut mid_frame = protocol.begun(&["Half a", " sentence"]);
    mid_frame.frames.last_mut().unwrap().truncate(50);
    let failure = fails(protocol, mid_frame, Truncated, 3).await;
    // Only Anthropic reports any tokens before the end.
    assert_eq!(failure.trace().usage().input_tokens, protocol.pick(0, 0, 3 * INPUT_TOKENS));
}

async fn an_error_frame_in_a_200_stream_is_retried(protocol: Protocol) {
    let with_frame = |code| {
        let mut answer = protocol.begun(&["Half a"]);
        answer.frames.push(protocol.frame(protocol.error(code, "it broke")));
        answer
    };
    let failure =
        fails(protocol, with_frame(protocol.pick("", "server_error", "overloaded_error")), Unavailable, 3).await;
    assert!(failure.to_string().contains("it broke"));
    if !matches!(protocol, Protocol::Ollama | Protocol::Gemini) {
        fails(protocol, with_frame("invalid_request_error"), BadRequest, 1).await;
        fails(protocol, with_frame("rate_limit_error"), RateLimited, 3).await;
    }
}

async fn a_garbled_frame_is_an_error(protocol: Protocol) {
    let mut answer = protocol.text(&["one", "two"]);
    answer.frames.insert(1, protocol.pick("{oops}\n", "data: {oops}\n\n", "data: {oops}\n\n").into());
    fails(protocol, answer, Malformed, 3).await;
}

async fn a_refused_connection_is_transient_and_names_the_address(protocol: Protocol) {
    // Bound but not listening: ours, and refusing.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let failure = ask(Model::connect(protocol.spec(&url, "test", "")).unwrap(), "Hi").await.unwrap_err();
    assert_eq!((class(&failure), failure.error().is_permanent()), (Connection, false));
    assert!(failure.to_string().contains(&url) && failure.to_string().contains("refused"), "{failure}");
}

async fn a_reply_at_the_token_cap_is_not_asked_for_again(protocol: Protocol) {
    let answer = protocol.stopping(&["{\"city\": \"Os"], protocol.pick("length", "length", "max_tokens"));
    let failure = fails(protocol, answer, TokenCap, 1).await;
    assert_eq!(failure.trace().usage(), ONE_CALL);
    assert_eq!(attribute(failure.trace().find("model").unwrap(), "gen_ai.response.finish_reasons"), "length");
}

async fn a_stalled_stream_times_out(protocol: Protocol) {
    let server = Server::start(protocol, [protocol.begun(&["Half a"]).then(End::Stall)]).await;
    for params in ["timeout=0.1", "idle_timeout=0.1"] {
        let failure = ask(Model::connect(server.spec(params)).unwrap(), "Hi").await.unwrap_err();
        assert_eq!((class(&failure), failure.error().is_permanent()), (TimedOut, false), "{failure}");
    }
    tokio::time::pause();
    assert_eq!(class(&ask(server.model(), "Hi").await.unwrap_err()), TimedOut, "timeouts are on by default");
}

async fn an_endless_reply_is_refused(protocol: Protocol) {
    let piece = "a".repeat(1 << 16);
    fails(protocol, protocol.begun(&[piece.as_str(); 257]).then(End::Stall), TokenCap, 1).await;
}

async fn an_echoed_key_is_shown_nowhere(protocol: Protocol) {
    let echo = protocol.error("authentication_error", &format!("{KEY} is not a valid key"));
    let server = Server::start(protocol, [Answer::status(401, echo)]).await;
    let (spec, model) = (server.spec(""), server.model());
    let failure = ask(model.clone(), "Hi").await.unwrap_err();
    let source = std::error::Error::source(&failure);
    let shown = format!("{spec} {spec:?} {model:?} {failure:?} {source:?} {:?}", Agent::new("agent", model.clone()));
    assert!(!shown.contains(KEY) && shown.contains("[key] is not a valid key"), "{shown}");
}

async fn a_redirect_is_not_followed(protocol: Protocol) {
    let elsewhere = Server::start(protocol, [protocol.text(&["ok"])]).await;
    fails(protocol, Answer::status(307, "").header("location", &elsewhere.url), BadRequest, 1).await;
    assert!(elsewhere.seen().is_empty());
}

async fn tool_results_go_back_paired_with_their_calls(protocol: Protocol) {
    let calls = protocol.calls(&[("weather", r#"{"city":"Oslo"}"#), ("weather", r#"{"city":"Atlantis"}"#)]);
    let server = Server::start(protocol, [calls, protocol.text(&["Take a hat."])]).await;
    let answer = run(&Agent::new("agent", server.model()).tool(weather()), "What to wear?").await.unwrap();
    assert_eq!((answer.value.as_str(), answer.trace().usage()), ("Take a hat.", ONE_CALL + ONE_CALL));

    let body = &server.seen()[1].body;
    assert!(body["tools"][0].to_string().contains("The name of a city."));
    let turns = protocol.turns(body);
    for (index, output) in ["sunny in Oslo", "Error: no station there"].into_iter().enumerate() {
        let (id, result, key) = match protocol {
            Protocol::Anthropic => (&turns[1]["content"][index]["id"], &turns[2]["content"][index], "tool_use_id"),
            Protocol::Responses => (&turns[1 + index]["call_id"], &turns[3 + index], "call_id"),
            // Gemini pairs them by name and order.
            Protocol::Gemini => (
                &turns[1]["parts"][index]["functionCall"]["name"],
                &turns[2]["parts"][index]["functionResponse"],
                "name",
            ),
            _ => (&turns[1]["tool_calls"][index]["id"], &turns[2 + index], "tool_call_id"),
        };
        assert!(id.is_string() && result[key] == *id && result.to_string().contains(output), "{body:#}");
    }
}

async fn broken_tool_arguments_go_back_to_the_model(protocol: Protocol) {
    let calls = protocol.calls(&[("weather", r#"{"city":"Os"#)]);
    let server = Server::start(protocol, [calls, protocol.text(&["Sorry."])]).await;
    run(&Agent::new("agent", server.model()).tool(weather()), "What to wear?").await.unwrap();
    let body = server.seen()[1].body.to_string();
    assert!(body.contains("not a valid JSON object") && !body.contains("sunny"), "{body}");
}

async fn extraction_sends_its_schema_and_corrects_itself(protocol: Protocol) {
    let answers =
        [protocol.text(&[r#"{"town": "Oslo"}"#]), protocol.text(&["Here:\n```json\n{\"city\":", " \"Oslo\"}\n```"])];
    let server = Server::start(protocol, answers).await;
    let place = run(&Extract::<Place>::new("place", server.model()), "I live in Oslo.").await.unwrap();
    assert_eq!((place.value.city.as_str(), place.trace().usage()), ("Oslo", ONE_CALL + ONE_CALL));

    let body = &server.seen()[1].body;
    assert_eq!(attribute(place.trace().find("place/model").unwrap(), "gen_ai.output.type"), "json");
    assert_eq!(body.pointer(protocol.schema_place()).unwrap()["required"], json!(["city"]));
    let messages = protocol.turns(body).to_string();
    assert!(messages.contains("town") && messages.contains("missing field `city`"), "{messages}");
}

async fn an_empty_reply_is_corrected_without_an_empty_turn(protocol: Protocol) {
    let server = Server::start(protocol, [protocol.text(&[]), protocol.text(&[r#"{"city": "Oslo"}"#])]).await;
    run(&Extract::<Place>::new("place", server.model()), "I live in Oslo.").await.unwrap();
    assert!(!server.seen()[1].body.to_string().contains("assistant"));
}

async fn an_empty_reply_is_not_an_agents_answer(protocol: Protocol) {
    let server =
        Server::start(protocol, [protocol.text(&[" \n"]), protocol.text(&["Sunny."]), protocol.text(&[])]).await;
    let agent = Agent::new("agent", server.model());
    assert_eq!(run(&agent, "Oslo?").await.unwrap().value, "Sunny.");
    let body = server.seen()[1].body.to_string();
    assert!(body.contains("Your reply was empty") && !body.contains("assistant"), "{body}");

    let failure = run(&agent, "Oslo?").await.unwrap_err();
    assert_eq!((class(&failure), server.seen().len()), (Malformed, 4));
}

async fn a_tool_may_take_nothing_and_give_nothing(protocol: Protocol) {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Nothing {}
    let ping = AgentTool::node("Pings", node(|_: Nothing| String::new()).named("ping"));
    let server = Server::start(protocol, [protocol.calls(&[("ping", "")]), protocol.text(&["Done."])]).await;
    run(&Agent::new("agent", server.model()).tool(ping), "Ping.").await.unwrap();
    let body = &server.seen()[1].body;
    assert_eq!(protocol.tool_schema(body)["properties"], json!({}));
    assert!(protocol.turns(body).to_string().contains("(no output)"), "{body}");
}

async fn many_streams_are_open_at_once(protocol: Protocol) {
    const STREAMS: usize = 100;
    let ending = protocol.ending(protocol.pick("stop", "stop", "end_turn"));
    let answer = protocol.begun(&["ok"]).then(End::Meet(Arc::new(Barrier::new(STREAMS)), ending));
    let server = Server::start(protocol, [answer]).await;
    let model = server.model();
    for reply in join_all((0..STREAMS).map(|_| ask(model.clone(), "Hi"))).await {
        assert_eq!(reply.unwrap().value.text(), "ok");
    }
}

#[tokio::test]
async fn a_limit_that_waiting_cannot_lift_is_not_a_rate_limit() {
    let (openai, anthropic) = (Protocol::OpenAi, Protocol::Anthropic);
    let mut capped = anthropic.error("rate_limit_error", "no more this month");
    capped["error"]["details"] = json!({"error_code": "enforced_spend_limit_reached"});
    let invalid = |message| anthropic.error("invalid_request_error", message);
    for (protocol, status, body, expected) in [
        (openai, 429, openai.error("insufficient_quota", "no credit"), Quota),
        (openai, 429, openai.error("credit_balance_exhausted", "no credit"), Quota),
        (openai, 429, openai.error("project_spend_limit_exceeded", "no more this month"), Quota),
        (openai, 429, openai.error("rate_limit_exceeded", "Request too large for test on TPM"), ContextTooLong),
        (anthropic, 429, capped, Quota),
        (anthropic, 400, invalid("You have reached your specified API usage limits."), Quota),
        (anthropic, 400, invalid("Your credit balance is too low."), Quota),
    ] {
        fails(protocol, Answer::status(status, body), expected, 1).await;
    }
    let held = Answer::status(402, json!({"error": {"code": 402, "message": "held"}})).header("retry-after", "0");
    fails(openai, held, RateLimited, 3).await;
}

#[tokio::test]
async fn what_only_looks_like_an_answer_is_not_a_success() {
    let protocol = Protocol::OpenAi;
    let mut refusal = protocol.text(&[]);
    refusal.frames.insert(0, protocol.frame(json!({"choices": [{"index": 0, "delta": {"refusal": "I cannot."}}]})));
    fails(protocol, refusal, ContentFilter, 1).await;

    let mut broken = protocol.begun(&["Half a"]);
    let choice = json!({"index": 0, "delta": {"content": ""}, "finish_reason": "error"});
    broken.frames.push(protocol.frame(json!({"error": {"code": 402, "message": "no credit"}, "choices": [choice]})));
    assert!(fails(protocol, broken, Quota, 1).await.to_string().contains("no credit"));

    fails(protocol, protocol.stopping(&["Let me look."], "tool_calls"), Malformed, 3).await;
    fails(Protocol::Anthropic, Protocol::Anthropic.stopping(&["Searching."], "pause_turn"), Truncated, 3).await;
}

#[tokio::test]
async fn openai_gets_the_token_cap_under_the_name_that_its_model_takes() {
    let protocol = Protocol::OpenAi;
    for (model, name) in [("gpt-4o", "max_tokens"), ("gpt-5", "max_completion_tokens")] {
        let server = Server::start(protocol, [protocol.text(&["ok"])]).await;
        ask(Model::connect(protocol.spec(&server.url, model, "max_tokens=50")).unwrap(), "Hi").await.unwrap();
        let body = &server.seen()[0].body;
        assert_eq!((&body[name], body.to_string().matches("max_").count()), (&json!(50), 1));
    }
}

#[tokio::test]
async fn a_withheld_reply_is_permanent() {
    for (protocol, reason) in [
        (Protocol::OpenAi, "content_filter"),
        (Protocol::Responses, "content_filter"),
        (Protocol::Anthropic, "refusal"),
        (Protocol::Gemini, "SAFETY"),
        (Protocol::Gemini, "RECITATION"),
    ] {
        fails(protocol, protocol.stopping(&["Well"], reason), ContentFilter, 1).await;
    }
}

#[tokio::test]
async fn an_unknown_finish_is_not_a_success() {
    fails(Protocol::OpenAi, Protocol::OpenAi.stopping(&["Well"], "insufficient_system_resource"), Unavailable, 3).await;
}

#[tokio::test]
async fn rig_adds_no_span_that_would_count_tokens_twice() {
    struct Targets(Arc<Mutex<Vec<&'static str>>>);
    impl<S: tracing::Subscriber> Layer<S> for Targets {
        fn on_new_span(
            &self,
            span: &tracing::span::Attributes<'_>,
            _: &tracing::Id,
            _: tracing_subscriber::layer::Context<'_, S>,
        ) {
            self.0.lock().unwrap().push(span.metadata().target());
        }
    }
    // The subscriber has the process to itself, as in a program.
    if !crate::in_environment(&[]) {
        return;
    }
    let targets = Arc::default();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Targets(Arc::clone(&targets))))
        .unwrap();
    let server = Server::start(Protocol::OpenAi, [Protocol::OpenAi.text(&["ok"])]).await;
    ask(server.model(), "Hi").await.unwrap();
    tracing::info_span!(target: "afterwards", "span").in_scope(|| ());
    let targets = targets.lock().unwrap();
    assert!(targets.contains(&"afterwards") && !targets.iter().any(|target| target.starts_with("rig")), "{targets:?}");
}
