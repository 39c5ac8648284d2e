//! A scripted loopback server that speaks each provider's protocol.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    body::Body,
    http::{HeaderMap, Uri},
    response::Response,
    serve::ListenerExt,
};
use futures::{StreamExt, stream};
use reflow_llm::{Model, Spec};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Barrier, task::JoinHandle};

pub const KEY: &str = "sk-test-0123456789";
pub const INPUT_TOKENS: u64 = 11;
pub const OUTPUT_TOKENS: u64 = 7;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Protocol {
    Ollama,
    OpenAi,
    Anthropic,
    Responses,
    Azure,
    Gemini,
}
use Protocol::*;

/// What follows an answer's last frame.
#[derive(Clone)]
pub enum End {
    Close,
    Reset,
    Stall,
    /// The rest follows once every party has reached the barrier.
    Meet(Arc<Barrier>, Vec<String>),
}

#[derive(Clone)]
pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub frames: Vec<String>,
    pub end: End,
}

impl Answer {
    pub fn status(status: u16, body: impl ToString) -> Self {
        let headers = vec![("content-type", "application/json".into())];
        Self { status, headers, frames: vec![body.to_string()], end: End::Close }
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// With one text in the place of another, in every frame.
    pub fn replacing(mut self, old: &str, new: &str) -> Self {
        self.frames.iter_mut().for_each(|frame| *frame = frame.replace(old, new));
        self
    }

    pub fn then(self, end: End) -> Self {
        Self { end, ..self }
    }

    pub fn into_response(self) -> Response {
        let frames = |frames: Vec<String>| stream::iter(frames).map(Ok::<_, io::Error>);
        let end = match self.end {
            End::Close => stream::empty().boxed(),
            End::Stall => stream::pending().boxed(),
            // The server sends what it has when the body is not ready.
            End::Reset => {
                stream::once(tokio::task::yield_now()).map(|()| Err(io::ErrorKind::ConnectionReset.into())).boxed()
            }
            End::Meet(barrier, rest) => stream::once(async move {
                barrier.wait().await;
                frames(rest)
            })
            .flatten()
            .boxed(),
        };
        let mut response = Response::builder().status(self.status);
        for (name, value) in self.headers {
            response = response.header(name, value);
        }
        response.body(Body::from_stream(frames(self.frames).chain(end))).unwrap()
    }
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Azure => "azure",
            Gemini => "gemini",
            _ => self.pick("ollama", "openai", "anthropic"),
        }
    }

    /// A JSON pointer to the schema that a request asks to have enforced.
    pub fn schema_place(self) -> &'static str {
        match self {
            Responses => "/text/format/schema",
            Gemini => "/generationConfig/responseJsonSchema",
            _ => self.pick("/format", "/response_format/json_schema/schema", "/output_config/format/schema"),
        }
    }

    /// The schema of a request's first tool.
    pub fn tool_schema(self, body: &Value) -> &Value {
        let tool = &body["tools"][0];
        match self {
            Responses => &tool["parameters"],
            Gemini => &tool["functionDeclarations"][0]["parametersJsonSchema"],
            Anthropic => &tool["input_schema"],
            _ => &tool["function"]["parameters"],
        }
    }

    /// A request's conversation.
    pub fn turns(self, body: &Value) -> &Value {
        &body[match self {
            Responses => "input",
            Gemini => "contents",
            _ => "messages",
        }]
    }

    /// The protocols that are not named here take OpenAI's value.
    pub fn pick<T>(self, ollama: T, openai: T, anthropic: T) -> T {
        match self {
            Ollama => ollama,
            OpenAi | Responses | Azure | Gemini => openai,
            Anthropic => anthropic,
        }
    }

    pub fn frame(self, data: Value) -> String {
        match self {
            Ollama => format!("{data}\n"),
            OpenAi | Azure | Gemini => format!("data: {data}\n\n"),
            Anthropic | Responses => format!("event: {}\ndata: {data}\n\n", data["type"].as_str().unwrap_or("error")),
        }
    }

    /// A stream of these pieces of text, without its final events.
    pub fn begun(self, pieces: &[&str]) -> Answer {
        let content_type = self.pick("application/x-ndjson", "text/event-stream", "text/event-stream");
        let mut events = Vec::new();
        if self == Anthropic {
            let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": 1});
            let message = json!({"id": "msg_1", "role": "assistant", "model": "test-1", "content": [], "usage": usage});
            events.push(json!({"type": "message_start", "message": message}));
            events.push(
                json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
            );
        }
        events.extend(pieces.iter().map(|text| match self {
            Ollama => json!({"model": "test-1", "message": {"role": "assistant", "content": text}, "done": false}),
            OpenAi | Azure => chunk(json!({"content": text}), None),
            Responses => {
                json!({"type": "response.output_text.delta", "output_index": 0, "item_id": "msg_1", "delta": text})
            }
            Gemini => candidate(json!([{"text": text}]), None),
            Anthropic => {
                json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}})
            }
        }));
        let frames = events.into_iter().map(|event| self.frame(event)).collect();
        Answer { status: 200, headers: vec![("content-type", content_type.into())], frames, end: End::Close }
    }

    pub fn ending(self, reason: &str) -> Vec<String> {
        match self {
            Ollama => vec![self.frame(json!({
                "model": "test-1", "message": {"role": "assistant", "content": ""}, "done": true,
                "done_reason": reason, "prompt_eval_count": INPUT_TOKENS, "eval_count": OUTPUT_TOKENS,
            }))],
            Responses => {
                let response = response(json!([]), reason);
                vec![self.frame(json!({"type": format!("response.{}", response["status"].as_str().unwrap()), "response": response}))]
            }
            Gemini => vec![self.frame(candidate(json!([]), Some(reason)))],
            OpenAi | Azure => vec![
                self.frame(chunk(json!({}), Some(reason))),
                self.frame(json!({
                    "id": "chat_1", "object": "chat.completion.chunk", "model": "test-1", "choices": [],
                    "usage": {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS},
                })),
                "data: [DONE]\n\n".into(),
            ],
            Anthropic => vec![
                self.frame(json!({"type": "content_block_stop", "index": 0})),
                self.frame(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": OUTPUT_TOKENS}})),
                self.frame(json!({"type": "message_stop"})),
            ],
        }
    }

    pub fn stopping(self, pieces: &[&str], reason: &str) -> Answer {
        let mut answer = self.begun(pieces);
        answer.frames.extend(self.ending(reason));
        answer
    }

    pub fn text(self, pieces: &[&str]) -> Answer {
        self.stopping(pieces, self.pick("stop", "stop", "end_turn"))
    }

    /// Calls of tools, each a name and the text of its arguments.
    pub fn calls(self, calls: &[(&str, &str)]) -> Answer {
        let mut answer = self.begun(&[]);
        for (index, (name, arguments)) in calls.iter().enumerate() {
            let id = format!("id_{index}");
            let (head, tail) = arguments.split_at(arguments.len() / 2);
            let block = index + 1;
            let part = |json| json!({"type": "content_block_delta", "index": block, "delta": {"type": "input_json_delta", "partial_json": json}});
            let events = match self {
                // Older versions of Ollama send no id.
                Ollama => {
                    let arguments = serde_json::from_str(arguments).unwrap_or_else(|_| json!(arguments));
                    let call = json!({"function": {"name": name, "arguments": arguments}});
                    vec![json!({"message": {"role": "assistant", "content": "", "tool_calls": [call]}, "done": false})]
                }
                Responses => {
                    let item = |arguments| json!({"type": "function_call", "id": format!("fc_{index}"), "call_id": id, "name": name, "arguments": arguments});
                    let part = |delta| json!({"type": "response.function_call_arguments.delta", "output_index": block, "delta": delta});
                    vec![
                        json!({"type": "response.output_item.added", "output_index": block, "item": item("")}),
                        part(head),
                        part(tail),
                        json!({"type": "response.output_item.done", "output_index": block, "item": item(arguments)}),
                    ]
                }
                Gemini => {
                    let arguments = serde_json::from_str(arguments).unwrap_or_else(|_| json!(arguments));
                    let call =
                        if arguments == "" { json!({"name": name}) } else { json!({"name": name, "args": arguments}) };
                    vec![candidate(json!([{"functionCall": call}]), None)]
                }
                OpenAi | Azure => vec![
                    chunk(
                        json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": head}}]}),
                        None,
                    ),
                    chunk(json!({"tool_calls": [{"index": index, "function": {"arguments": tail}}]}), None),
                ],
                Anthropic => vec![
                    json!({"type": "content_block_start", "index": block, "content_block": {"type": "tool_use", "id": id, "name": name, "input": {}}}),
                    part(head),
                    part(tail),
                    json!({"type": "content_block_stop", "index": block}),
                ],
            };
            answer.frames.extend(events.into_iter().map(|event| self.frame(event)));
        }
        answer.frames.extend(self.ending(self.pick("stop", "tool_calls", "tool_use")));
        answer
    }

    /// An error body. Ollama's and Gemini's have no code that names the cause.
    pub fn error(self, code: &str, message: &str) -> Value {
        match self {
            Ollama => json!({"error": message}),
            Gemini => json!({"error": {"message": message, "status": code}}),
            OpenAi | Azure | Responses => json!({"error": {"message": message, "type": code, "code": code}}),
            Anthropic => json!({"type": "error", "error": {"type": code, "message": message}}),
        }
    }

    /// Every test names its endpoint and key, so that none can reach a hosted address.
    pub fn spec(self, url: &str, model: &str, params: &str) -> Spec {
        assert!(url.starts_with("http://127.0.0.1:"), "{url} is not on loopback");
        let path = match self {
            OpenAi => "/v1",
            Responses => "/v1&api=responses",
            _ => "",
        };
        format!("{}/{model}?api_base={url}{path}&api_key={KEY}&{params}", self.name()).parse().unwrap()
    }
}

/// A whole reply of the Responses API. `reason` is in the words of Chat Completions.
pub fn response(output: Value, reason: &str) -> Value {
    let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS});
    let mut response = json!({"id": "resp_1", "object": "response", "model": "test-1", "status": "completed", "output": output, "usage": usage});
    if !matches!(reason, "stop" | "tool_calls") {
        response["status"] = "incomplete".into();
        response["incomplete_details"] = json!({"reason": reason.replace("length", "max_output_tokens")});
    }
    response
}

/// A chunk of Gemini's, and its last if there is a reason, in the words of Chat Completions.
pub fn candidate(parts: Value, reason: Option<&str>) -> Value {
    let mut chunk = json!({"candidates": [{"content": {"role": "model", "parts": parts}}], "modelVersion": "test-1", "responseId": "gem_1"});
    if let Some(reason) = reason {
        chunk["candidates"][0]["finishReason"] =
            reason.replace("length", "max_tokens").replace("tool_calls", "stop").to_uppercase().into();
        chunk["usageMetadata"] = json!({"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS});
    }
    chunk
}

pub fn chunk(delta: Value, finish: Option<&str>) -> Value {
    let choice = json!({"index": 0, "delta": delta, "finish_reason": finish});
    json!({"id": "chat_1", "object": "chat.completion.chunk", "model": "test-1", "choices": [choice]})
}

#[derive(Clone)]
pub struct Seen {
    /// With its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

pub struct Server {
    pub url: String,
    protocol: Protocol,
    seen: Arc<Mutex<Vec<Seen>>>,
    task: JoinHandle<()>,
}

impl Server {
    /// Gives these answers in order, and the last one ever after.
    pub async fn start(protocol: Protocol, answers: impl IntoIterator<Item = Answer>) -> Self {
        let answers = Arc::new(Mutex::new(VecDeque::from_iter(answers)));
        let seen = Arc::<Mutex<Vec<Seen>>>::default();
        let log = seen.clone();
        let (url, task) = serve(Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: String| {
            let body = serde_json::from_str(&body).unwrap_or_default();
            log.lock().unwrap().push(Seen { path: uri.to_string(), headers, body });
            let mut answers = answers.lock().unwrap();
            let answer = if answers.len() > 1 { answers.pop_front() } else { answers.front().cloned() };
            answer.unwrap().into_response()
        }))
        .await;
        Self { url, protocol, seen, task }
    }

    pub fn spec(&self, params: &str) -> Spec {
        self.protocol.spec(&self.url, "test", params)
    }

    pub fn model(&self) -> Model {
        Model::connect(self.spec("")).unwrap()
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub async fn serve(router: Router) -> (String, JoinHandle<()>) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener: TcpListener = socket.listen(4096).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
    (url, tokio::spawn(async { axum::serve(listener, router).await.unwrap() }))
}
