use std::time::Duration;

use reflow_core::prelude::*;
use reflow_llm::{Agent, AgentTool, ErrorClass, Extract, Model, ModelError, Reply, Request, Scripted};
use reflow_test::Trial;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

fn silent() -> Scripted {
    Scripted::new([""; 0])
}

fn agent(system: &'static str, model: Scripted, weather: &'static str) -> impl Node<String, String> {
    let tool = node(move |_: Value| weather.to_owned()).named("weather");
    Agent::new("guide", model).system(system).tool(AgentTool::node("Tells the weather", tool))
}

#[tokio::test]
async fn an_agent_replays_its_turns_and_notices_a_new_prompt() {
    let (_folder, file) = file();
    let busy = ModelError::new(ErrorClass::RateLimited, "slow down").retry_after(Duration::from_millis(1));
    let model = Scripted::new([Reply::call("weather", json!({}))]).then_fail(busy).then("Take a hat.");
    let live = Trial::new(move || agent("Be brief.", model.clone(), "sunny"));
    live.record(&file, "What shall I wear?".to_owned()).await.unwrap().unwrap();

    let today = Trial::new(|| agent("Be brief.", silent(), "not asked"));
    assert_eq!(today.replay(&file).unwrap().unwrap().value, "Take a hat.");
    let chatty = Trial::new(|| agent("Be chatty.", silent(), "not asked")).replay(&file).unwrap_err();
    assert_has(chatty, &[r#"`guide/model` now asks something else: `system` was "Be brief.", and is "Be chatty.""#]);
}

#[tokio::test]
async fn an_extraction_replays_and_notices_a_new_prompt() {
    let (_folder, file) = file();
    let trial = |system: &'static str, lead: &'static str, model: Scripted| {
        Trial::<String, u32>::new(move || {
            let task = node(move |text: String| format!("{lead} {text}")).named("task");
            pipeline("p", (task, Extract::<u32>::new("count", model.clone()).system(system)))
        })
    };
    let live = trial("Count.", "Sheep:", Scripted::new(["many", "4"]));
    live.record(&file, "four".to_owned()).await.unwrap().unwrap();

    assert_eq!(trial("Count.", "Sheep:", silent()).replay(&file).unwrap().unwrap().value, 4);
    let guessing = trial("Guess.", "Sheep:", silent()).replay(&file).unwrap_err();
    assert_has(guessing, &["`p/count` now asks something else: `system` was \"Count.", "and is \"Guess."]);
    let goats = trial("Count.", "Goats:", silent()).replay(&file).unwrap_err();
    assert_has(goats, &["`p/count` now asks something else", r#"was "Sheep: four", and is "Goats: four""#]);
}

#[tokio::test]
async fn a_failed_extraction_replays_with_the_class_of_its_error() {
    let (_folder, file) = file();
    let graph = |model: Scripted| Extract::<u32>::new("count", model);
    let model = Scripted::new(["many"]).then_fail(ModelError::new(ErrorClass::Quota, "pay up"));
    let live = Trial::<String, u32>::new(move || graph(model.clone())).job(|job| job.attempts(1));
    let recorded = live.record(&file, "How many?".to_owned()).await.unwrap().unwrap_err();

    let error = Trial::<String, u32>::new(move || graph(silent())).replay(&file).unwrap().unwrap_err();
    assert_eq!(
        (error.downcast_ref::<ModelError>().unwrap().class(), error.to_string()),
        (ErrorClass::Quota, recorded.to_string())
    );
}

#[tokio::test]
async fn a_key_that_the_server_repeats_does_not_reach_the_file() {
    const KEY: &str = "sk-very-secret-key-123456";
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let spec = format!("openai/m?api_key={KEY}&api_base=http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        let body = json!({"error": {"message": format!("the key {KEY} is wrong")}}).to_string();
        let reply = format!("HTTP/1.1 401 Unauthorized\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
        socket.write_all(reply.as_bytes()).await.unwrap();
        _ = socket.read_to_end(&mut Vec::new()).await;
    });
    let (_folder, file) = file();
    let trial = Trial::<String, String>::new(move || Agent::new("guide", spec.parse::<Model>().unwrap()));
    trial.record(&file, "Hello".to_owned()).await.unwrap().unwrap_err();

    let text = std::fs::read_to_string(&file).unwrap();
    assert!(text.contains("is wrong") && text.contains("Hello") && !text.contains(KEY), "{text}");
    assert_eq!(trial.replay(&file).unwrap().unwrap_err().class(), Some("auth"));
}

#[tokio::test]
async fn a_sweep_names_a_model_call_that_no_checkpoint_covers() {
    let count = || {
        compose("count", Model::from(Scripted::new(["4"])), async |model, text: String, cx| {
            Ok(cx.call(model, Request::new(text)).await?.text().parse::<u32>()?)
        })
    };
    let bare = Trial::<String, u32>::new(move || pipeline("p", (count(), step("a"))));
    assert_has(bare.sweep("How many?".to_owned()).await.unwrap_err(), &["`p/count/model` repeats its effect"]);

    let saved = Trial::<String, u32>::new(move || pipeline("p", (reflow_outbox::durable("ask", count()), step("a"))));
    assert_eq!(saved.sweep("How many?".to_owned()).await.unwrap().unwrap().value, 5);

    let extract = || Extract::<u32>::new("count", Scripted::new(["many", "4"]));
    let extracted = Trial::<String, u32>::new(move || pipeline("p", (extract(), step("a"))));
    assert_eq!(extracted.sweep("How many?".to_owned()).await.unwrap().unwrap().value, 5);
}
