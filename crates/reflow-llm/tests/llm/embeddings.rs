//! Embeddings, against scripted servers.

use reflow_core::{Tool, run, tool_node};
use reflow_llm::{Embedder, ErrorClass};
use serde_json::json;

use crate::{
    attribute, class,
    server::{Answer, KEY, Protocol, Server},
};

const PROTOCOLS: [Protocol; 3] = [Protocol::Ollama, Protocol::OpenAi, Protocol::Azure];

fn vectors(protocol: Protocol, vectors: &[[f32; 2]]) -> Answer {
    let data = vectors
        .iter()
        .enumerate()
        .map(|(index, vector)| json!({"object": "embedding", "index": index, "embedding": vector}));
    let usage = json!({"prompt_tokens": 4, "total_tokens": 4});
    Answer::status(
        200,
        match protocol {
            Protocol::Ollama => json!({"model": "test-1", "embeddings": vectors, "prompt_eval_count": 4}),
            _ => json!({"object": "list", "model": "test-1", "data": data.collect::<Vec<_>>(), "usage": usage}),
        },
    )
}

#[tokio::test]
async fn a_long_list_goes_in_batches_and_keeps_its_order() {
    for protocol in PROTOCOLS {
        let answers = [vectors(protocol, &[[1.0, 0.5], [2.0, 0.5]]), vectors(protocol, &[[3.0, 0.5]])];
        let server = Server::start(protocol, answers).await;
        let embedder = Embedder::connect(server.spec("")).unwrap();
        assert_eq!(embedder.name(), format!("{}:test", protocol.name()));

        let texts = ["a", "b", "c"].map(|letter| letter.repeat(120_000)).to_vec();
        let output = run(&tool_node(embedder), texts).await.unwrap();
        assert_eq!(output.value, [[1.0, 0.5], [2.0, 0.5], [3.0, 0.5]]);
        let step = output.trace().steps().next().unwrap();
        assert_eq!((attribute(step, "gen_ai.operation.name").as_str(), step.usage().input_tokens), ("embeddings", 8));
    }
}

#[tokio::test]
async fn vectors_meet_their_texts_by_index_and_need_no_usage() {
    let data = |first: &[f32]| json!({"data": [{"index": 1, "embedding": [2.0]}, {"index": 0, "embedding": first}]});
    let server = Server::start(Protocol::OpenAi, [data(&[1.0]), data(&[])].map(|body| Answer::status(200, body))).await;
    let (embedder, texts) = (tool_node(Embedder::connect(server.spec("")).unwrap()), vec!["a".into(), "b".into()]);
    assert_eq!(run(&embedder, texts.clone()).await.unwrap().value, [[1.0], [2.0]]);
    assert_eq!(class(&run(&embedder, texts).await.unwrap_err()), ErrorClass::Malformed);
}

#[tokio::test]
async fn no_texts_need_no_request() {
    let server = Server::start(Protocol::OpenAi, []).await;
    let embedder = tool_node(Embedder::connect(server.spec("")).unwrap());
    assert!(run(&embedder, Vec::new()).await.unwrap().value.is_empty() && server.seen().is_empty());
}

#[tokio::test]
async fn faults_are_classed() {
    for protocol in PROTOCOLS {
        for (answer, expected) in [
            (vectors(protocol, &[[1.0, 0.5]]), ErrorClass::Malformed),
            (Answer::status(429, protocol.error("rate_limit_exceeded", "slow down")), ErrorClass::RateLimited),
            (Answer::status(401, protocol.error("invalid_api_key", "who?")), ErrorClass::Auth),
        ] {
            let server = Server::start(protocol, [answer]).await;
            let embedder = tool_node(Embedder::connect(server.spec("")).unwrap());
            assert_eq!(class(&run(&embedder, vec!["a".into(), "b".into()]).await.unwrap_err()), expected);
        }
    }
}

#[tokio::test]
async fn a_parameter_is_sent_or_refused_and_never_ignored() {
    let server = Server::start(Protocol::OpenAi, [vectors(Protocol::OpenAi, &[[1.0, 0.5]])]).await;
    run(&tool_node(Embedder::connect(server.spec("dimensions=2")).unwrap()), vec!["a".into()]).await.unwrap();
    assert_eq!(server.seen()[0].body["dimensions"], 2);

    let ollama = Server::start(Protocol::Ollama, [vectors(Protocol::Ollama, &[[1.0, 0.5]])]).await;
    for params in ["", "dimensions=2&truncate=true"] {
        run(&tool_node(Embedder::connect(ollama.spec(params)).unwrap()), vec!["a".into()]).await.unwrap();
    }
    assert_eq!(ollama.seen()[0].body, json!({"model": "test", "input": ["a"], "truncate": false}));
    assert_eq!(ollama.seen()[1].body, json!({"model": "test", "input": ["a"], "truncate": true, "dimensions": 2}));

    assert!(Embedder::connect(server.spec("temperature=1")).unwrap_err().to_string().contains("`temperature`"));
    let anthropic = Protocol::Anthropic.spec(&server.url, "test", "");
    assert_eq!(Embedder::connect(anthropic).unwrap_err().to_string(), "anthropic has no embeddings");
}

#[tokio::test]
async fn gemini_gets_a_hundred_texts_at_a_time_and_none_that_it_would_cut() {
    let answer =
        |count, value| Answer::status(200, json!({"embeddings": vec![json!({"values": [value, 0.5]}); count]}));
    let server = Server::start(Protocol::Gemini, [answer(100, 1.0), answer(1, 2.0)]).await;
    let embedder = |params| tool_node(Embedder::connect(server.spec(params)).unwrap());
    let output = run(&embedder("dimensions=2"), vec!["four".into(); 101]).await.unwrap();
    assert_eq!(output.value[99..], [[1.0, 0.5], [2.0, 0.5]]);
    assert_eq!(output.trace().usage().input_tokens, 101, "it reports none, so they are estimated");
    let seen = &server.seen()[0];
    assert_eq!(
        (&*seen.path, &seen.body["requests"][0]["output_dimensionality"]),
        ("/v1beta/models/test:batchEmbedContents", &json!(2))
    );
    assert_eq!(seen.headers["x-goog-api-key"], KEY);

    let long = vec!["a".repeat(2001)];
    let failure = run(&embedder("dimensions=2"), long.clone()).await.unwrap_err();
    assert_eq!((class(&failure), server.seen().len()), (ErrorClass::ContextTooLong, 2));
    assert_eq!(run(&embedder("dimensions=2&truncate=true"), long).await.unwrap().value, [[2.0, 0.5]]);
}
