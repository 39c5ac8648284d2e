//! Conversations, their files, and histories that outgrow a context.

use reflow_core::prelude::*;
use reflow_llm::{
    Agent, AgentTool, Attachment, Conversation, ErrorClass, Extract, Message, ModelError, Reply, Request, Scripted,
};
use serde_json::json;

use crate::{Place, class, weather};

pub fn picture() -> Attachment {
    Attachment::new(b"\x89PNG a cat").unwrap()
}

fn texts(request: &Request) -> Vec<&str> {
    request.messages.iter().map(Message::text).collect()
}

pub fn too_long() -> ModelError {
    ModelError::new(ErrorClass::ContextTooLong, "full")
}

#[tokio::test]
async fn a_conversation_comes_out_longer_and_can_be_stored() {
    let script = Scripted::new([Reply::call("weather", json!({"city": "Oslo"})), "Sunny.".into(), "No.".into()]);
    let chat = Agent::new("agent", script.clone()).system("Advise.").tool(weather()).chat();
    let first = Envelope::new(Conversation::new().say("Oslo?")).with_hint("user.new", "be kind");
    let (answer, conversation) = run(&chat, first).await.unwrap().value;
    assert_eq!((answer.as_str(), conversation.to_string()), ("Sunny.", "Oslo?".into()));
    assert!(script.requests()[0].messages[0].text().contains("be kind"));

    let stored: Conversation = serde_json::from_str(&serde_json::to_string(&conversation).unwrap()).unwrap();
    assert!(run(&chat, stored.clone()).await.unwrap_err().to_string().contains("nothing to answer"));
    let (_, conversation) = run(&chat, stored.say("A coat?")).await.unwrap().value;
    assert_eq!(texts(&script.requests()[2]), ["Oslo?", "", "sunny in Oslo", "Sunny.", "A coat?"]);
    assert_eq!(conversation.messages().len(), 6);
}

#[test]
fn version_1_opens_whole_and_a_later_one_is_refused() {
    let stored = include_str!("conversation-v1.json");
    let conversation: Conversation = serde_json::from_str(stored).unwrap();
    assert_eq!(serde_json::to_value(&conversation).unwrap(), stored.parse::<serde_json::Value>().unwrap());
    let later = serde_json::from_str::<Conversation>(&stored.replace(r#""version": 1"#, r#""version": 2"#));
    assert!(later.unwrap_err().to_string().contains("version 2"));
}

#[tokio::test]
async fn a_conversation_that_a_tool_ended_has_a_result_for_every_call() {
    let calls = Reply::call("weather", json!({"city": "Oslo"})).and_call("weather", json!({"city": "Lima"}));
    let chat = Agent::new("agent", Scripted::new([calls])).tool(weather().ends_agent()).chat();
    let (_, conversation) = run(&chat, Conversation::new().say("go")).await.unwrap().value;
    let texts = Vec::from_iter(conversation.messages().iter().map(Message::text));
    assert_eq!(texts, ["go", "", "sunny in Oslo", "not run: the task had ended"]);
}

#[tokio::test]
async fn a_full_context_loses_the_older_exchanges_for_good() {
    let exchange = |n: u32| {
        let result = Message::Tool { id: "call_0".into(), output: Ok(format!("r{n}")) };
        let (call, answer) = (Reply::call("weather", json!({})), Reply::new(format!("a{n}")));
        [Message::User(format!("q{n}")), Message::Assistant(call), result, Message::Assistant(answer)]
    };
    let long = Conversation::from(Vec::from_iter((1..=4).flat_map(exchange))).say("q5");
    let script = Scripted::default().then_fail(too_long()).then_fail(too_long()).then("a5").then("a6");
    let chat = Agent::new("agent", script.clone()).max_steps(1).chat();
    let output = run(&chat, long).await.unwrap();
    assert_eq!(crate::attribute(output.trace().find("agent").unwrap(), "reflow.history.left_out"), "12");
    assert_eq!(output.value.1.messages().len(), 18);
    run(&chat, output.value.1.say("q6")).await.unwrap();

    let sent = Vec::from_iter(script.requests().iter().map(|request| texts(request).concat()));
    assert_eq!(sent[1..], ["q3r3a3q4r4a4q5", "q4r4a4q5", "q4r4a4q5a5q6"]);
}

#[tokio::test]
async fn a_full_context_keeps_the_task_and_the_last_step() {
    let script = Scripted::new(["A", "B", "C", "D"].map(|city| Reply::call("weather", json!({"city": city}))));
    let script = (0..3).fold(script, |script, _| script.then_fail(too_long()));
    let failure = run(&Agent::new("agent", script.clone()).tool(weather()), "go").await.unwrap_err();
    assert_eq!(class(&failure), ErrorClass::ContextTooLong);
    let sent = script.requests();
    assert_eq!(texts(&sent[5]), ["go", "", "sunny in C", "", "sunny in D"]);
    assert_eq!((texts(&sent[6]), sent.len()), (vec!["go", "", "sunny in D"], 7));
}

#[tokio::test]
async fn files_follow_the_task() {
    let script = Scripted::new([r#"{"city": "Oslo"}"#; 3]);
    run(&Agent::new("agent", script.clone()), ("Where?", vec![picture()])).await.unwrap();
    run(&Extract::<Place>::new("place", script.clone()), ("Where?", vec![picture()])).await.unwrap();
    run(&Agent::new("agent", script.clone()).chat(), Conversation::new().say("Where?").attach(picture()))
        .await
        .unwrap();
    for request in script.requests() {
        assert_eq!(request.messages, [Message::User("Where?".into()), Message::Attachment(picture())]);
    }
}

pub fn camera() -> AgentTool {
    AgentTool::node("Takes a picture", node(|()| ("the porch", picture())).named("camera"))
}

#[tokio::test]
async fn a_tools_picture_reaches_a_model_that_reads_it() {
    let script = Scripted::new([Reply::call("camera", json!({}))]);
    let script = script.then_fail(ModelError::new(ErrorClass::BadRequest, "no images")).then("I cannot see.");
    run(&Agent::new("agent", script.clone()).tool(camera()), "go").await.unwrap();
    let sent = script.requests();
    assert_eq!(sent[1].messages[2].text(), r#"["the porch","(attachment 1: image/png)"]"#);
    assert_eq!(sent[1].messages[3], Message::Attachment(picture()));
    assert!(sent[2].messages.len() == 3 && sent[2].messages[2].text().contains("not shown"));
}
