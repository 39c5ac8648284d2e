//! A memory around an agent, and as its tools.

use reflow_core::prelude::*;
use reflow_llm::{Agent, AgentTool, Conversation, Message, Reply, Scripted};
use reflow_memory::{Query, Shared, Store};
use serde_json::json;

use crate::support::{Words, put, texts};

#[tokio::test]
async fn an_agent_is_told_what_was_recalled_and_its_answer_is_remembered() {
    let store = Store::in_memory(Words::default()).await.unwrap();
    put(&store, "notes", &["apples are red", "cars go fast"]).await;
    let notes = Shared::new(store.clone(), "notes");
    let script = Scripted::new(["", "", "they are ripe"]);
    let agent = notes.remember(notes.recall(Agent::new("agent", script.clone())).retry(2));

    let output = run(&agent, "apples").await.unwrap();
    for request in script.requests() {
        let task = request.messages[0].text();
        assert!(task.matches("apples are red").count() == 1 && !task.contains("cars"), "{task}");
    }
    assert_eq!(texts(&store, "notes", Query::new("ripe").limit(1)).await, [output.value]);
}

#[tokio::test]
async fn an_agents_tools_reach_only_the_notes_of_the_runs_user() {
    let notes = Shared::new(Store::in_memory(Words::default()).await.unwrap(), "notes").per_tag("user");
    let call = async |user: &str, tool: &str, text: &str| {
        let script = Scripted::new([Reply::call(tool, json!({"value": text})), "done".into()]);
        let agent = Agent::new("agent", script.clone())
            .tool(AgentTool::new("Searches", notes.search_tool("search")))
            .tool(AgentTool::new("Saves", notes.store_tool("save")));
        run::<&str, _>(&agent, Envelope::new("go").with_tag("user", user)).await.unwrap();
        match script.requests().pop().unwrap().messages.pop() {
            Some(Message::Tool { output, .. }) => output,
            other => panic!("{other:?}"),
        }
    };
    call("ada", "save", "likes tea").await.unwrap();
    assert_eq!(call("ada", "search", "tea").await.unwrap(), r#"["likes tea"]"#);
    assert_eq!(call("bob", "search", "tea").await.unwrap(), "[]");
    assert!(call("ada", "save", " ").await.unwrap_err().contains("blank"));
    assert!(call("", "search", "tea").await.unwrap_err().contains("per tag `user`"));
}

#[tokio::test]
async fn a_chat_recalls_by_the_latest_text_and_its_answer_is_remembered() {
    let store = Store::in_memory(Words::default()).await.unwrap();
    put(&store, "notes", &["apples are red", "cars go fast"]).await;
    let (notes, script) = (Shared::new(store.clone(), "notes"), Scripted::new(["they are ripe"]));
    let chat = notes.remember(notes.recall(Agent::new("agent", script.clone()).chat()));

    let earlier = Conversation::from(vec![Message::User("cars".into()), Message::Assistant("yes".into())]);
    let (answer, _) = run(&chat, earlier.say("apples")).await.unwrap().value;
    let task = script.requests()[0].messages[2].text().to_owned();
    assert!(task.contains("apples are red") && !task.contains("cars"), "{task}");
    assert_eq!(texts(&store, "notes", Query::new("ripe").limit(1)).await, [answer]);
}
