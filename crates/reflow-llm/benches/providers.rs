//! A call through `Model` beside the same call on bare rig, and 1,000 streams at once.

#[allow(dead_code)]
#[path = "../tests/llm/server.rs"]
mod server;

use std::{
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::StreamExt;
use reflow_core::{run, tool_node};
use reflow_llm::{Model, Request};
use rig_core::{
    DynModel,
    completion::CompletionRequest,
    operation::Completion,
    providers::{anthropic::AnthropicConfig, ollama::OllamaConfig, openai::OpenAIConfig},
};
use server::{Answer, End, KEY, Protocol};
use tokio::{sync::Barrier, task::JoinSet};

const STREAMS: usize = 1000;

/// Serves one answer for ever, in one write, so that the server hides little of the client's cost.
async fn serve(mut answer: Answer) -> String {
    answer.frames = vec![answer.frames.concat()];
    server::serve(axum::Router::new().fallback(async move |_: axum::body::Bytes| answer.into_response())).await.0
}

fn bare_rig(protocol: Protocol, url: &str) -> DynModel<Completion> {
    let http = rig_reqwest::reqwest::Client::builder().no_proxy().build().unwrap();
    let http = rig_reqwest::ReqwestClient::from(http);
    match protocol {
        Protocol::Ollama => {
            OllamaConfig::new().with_api_key(KEY).with_base_url(url).connect(http).native_completion("test").erase()
        }
        Protocol::OpenAi => {
            OpenAIConfig::new(KEY).with_base_url(format!("{url}/v1")).connect(http).chat("test").erase()
        }
        Protocol::Anthropic => AnthropicConfig::new(KEY).with_base_url(url).connect(http).completion("test").erase(),
        other => unreachable!("{other:?} is not compared"),
    }
}

async fn timed(call: impl Future<Output = String>, expected: usize) -> Duration {
    let start = Instant::now();
    assert_eq!(black_box(call.await).len(), expected);
    start.elapsed()
}

async fn compare(protocol: Protocol, prompt_bytes: usize, pieces: usize, rounds: usize) {
    let url = serve(protocol.text(&vec!["word "; pieces])).await;
    let prompt = "word ".repeat(prompt_bytes / 5);
    let rig = bare_rig(protocol, &url);
    let model = tool_node(Model::connect(protocol.spec(&url, "test", "max_tokens=4096")).unwrap());
    let through_rig = async || {
        let mut stream = rig.stream(CompletionRequest::new(prompt.as_str()).max_tokens(4096)).unwrap();
        while let Some(item) = stream.next().await {
            black_box(item.unwrap());
        }
        stream.finish().await.unwrap().text()
    };
    let through_reflow = async || run(&model, Request::new(prompt.as_str())).await.unwrap().value.into_text();

    // In turns, so that a drifting machine slows both alike.
    let (mut theirs, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..rounds {
        theirs.push(timed(through_rig(), 5 * pieces).await);
        ours.push(timed(through_reflow(), 5 * pieces).await);
    }
    let [theirs, ours] = [theirs, ours].map(|mut times| *times.select_nth_unstable(rounds / 2).1);
    let (name, ratio) = (protocol.name(), ours.div_duration_f64(theirs));
    println!(
        "{name:9} {prompt_bytes:6} B in, {pieces:4} pieces out: rig {theirs:9.1?}  reflow {ours:9.1?}  {ratio:.3}x"
    );
}

/// No stream ends until all are open.
async fn hold(protocol: Protocol) {
    let ending = protocol.ending(protocol.pick("stop", "stop", "end_turn"));
    let url = serve(protocol.begun(&["word "; 100]).then(End::Meet(Arc::new(Barrier::new(STREAMS)), ending))).await;
    let model = Model::connect(protocol.spec(&url, "test", "timeout=30")).unwrap();
    let start = Instant::now();
    let call = |model: Model| async { run(&tool_node(model), Request::new("Hi")).await.unwrap().value.into_text() };
    let replies = JoinSet::from_iter((0..STREAMS).map(|_| call(model.clone()))).join_all().await;
    assert!(replies.iter().all(|reply| reply.len() == 500));
    println!("{:9} {STREAMS} streams of 100 pieces, all open at once: {:.0?}", protocol.name(), start.elapsed());
}

fn main() {
    let protocols = [Protocol::Ollama, Protocol::OpenAi, Protocol::Anthropic];
    let one_thread = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for protocol in protocols {
        one_thread.block_on(compare(protocol, 50, 1, 5000));
        one_thread.block_on(compare(protocol, 100_000, 1000, 200));
    }
    for protocol in protocols {
        tokio::runtime::Runtime::new().unwrap().block_on(hold(protocol));
    }
}
