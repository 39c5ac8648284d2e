//! Typed answers, and answers as they are written.

use futures::StreamExt;
use reflow_core::prelude::*;
use reflow_llm::{Agent, AgentTool, REFUSED, Reply, Scripted, Update, updates};
use serde_json::{Value, json};

use crate::{Place, agent::results, weather};

fn northern(script: &Scripted) -> Agent<Place> {
    let check = |place: &Place| if place.city == "Oslo" { Ok(()) } else { Err("go north".into()) };
    Agent::typed("agent", script.clone()).validate(check)
}

#[tokio::test]
async fn a_typed_answer_is_corrected_without_running_a_tool_again() {
    let script = Scripted::new([Reply::call("weather", json!({"city": "Oslo"}))]);
    let script = script.then("Oslo, I think.").then(r#"{"city": "Lima"}"#).then(r#"So: {"city": "Oslo"}"#);
    let answer = run(&northern(&script).tool(weather()), "Where?").await.unwrap();
    assert_eq!(
        (answer.value.city.as_str(), answer.hints_with(REFUSED).count(), results(&script).len()),
        ("Oslo", 2, 1)
    );
    let sent = script.requests();
    assert!(sent[0].system.contains("The name of a city") && sent[3].messages[6].text().contains("go north"));
    assert_eq!(Vec::from_iter(sent.iter().map(|sent| sent.schema.is_some())), [false, false, false, true]);
    assert_eq!(sent[3].tool_choice, reflow_llm::ToolChoice::None);
}

#[tokio::test]
async fn corrections_run_out() {
    let script = Scripted::new([r#"{"city": "Lima"}"#; 9]);
    let failure = run(&northern(&script).corrections(1), "Where?").await.unwrap_err();
    assert!(failure.to_string().contains("after 2 answers: go north"), "{failure}");
    assert_eq!((script.requests().len(), script.requests()[0].schema.is_some()), (2, true));
}

#[tokio::test]
async fn the_output_of_an_ending_tool_is_checked_too() {
    let script = Scripted::new(["Lima", "Oslo"].map(|city| Reply::call("submit", json!({"city": city}))));
    let submit = AgentTool::node("Ends", node(|place: Place| json!({"city": place.city})).named("submit"));
    assert_eq!(run(&northern(&script).tool(submit.ends_agent()), "go").await.unwrap().value.city, "Oslo");
    assert_eq!(results(&script), [Err("go north".into())]);
}

async fn heard<T: Send>(agent: &impl Node<&'static str, T>) -> Vec<Update<bool>> {
    updates(|options| async { options.run(agent, "go").await.is_ok() }).collect().await
}

#[tokio::test]
async fn partial_answers_grow_and_a_refused_one_is_taken_back() {
    let script = Scripted::new([r#"{"city": "Lima"}"#, r#"{"city": "Oslo"}"#]);
    let city = |city: &str| Update::Partial(json!({"city": city}));
    let (empty, done) = (Update::Partial(json!({})), Update::Done(true));
    assert_eq!(
        heard(&northern(&script)).await,
        [empty.clone(), city("Lima"), Update::Restart, empty, city("Oslo"), done]
    );
}

/// Streams a text a character at a time.
fn typist(text: String) -> BoxNode<reflow_llm::Request, Reply> {
    let write = context_node(move |_, cx| {
        text.chars().for_each(|character| cx.delta(&character.to_string()));
        Ok(Reply::new(&text))
    });
    write.boxed()
}

/// Whether `part` is `whole`, cut short.
fn begins(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::String(part), Value::String(whole)) => whole.starts_with(part),
        (Value::Array(part), Value::Array(whole)) => part.iter().zip(whole).all(|(part, whole)| begins(part, whole)),
        (Value::Object(part), whole) => part.iter().all(|(key, part)| begins(part, &whole[key])),
        _ => part == whole,
    }
}

#[tokio::test]
async fn every_partial_answer_is_a_beginning_of_the_whole() {
    let texts = [r#"["é\"}\ud83d\ude00\\x", 125]"#, r#"[{"a,:": [true, {}], "b" : "c"}, -1.5e3, "d"]"#];
    for text in texts {
        let agent = Agent::<Vec<Value>>::typed("agent", typist(format!(r#"{{"value": {text}}}"#)));
        let (heard, whole) = (heard(&agent).await, text.parse::<Value>().unwrap());
        let [parts @ .., last, Update::Done(true)] = &heard[..] else { panic!("{heard:?}") };
        assert!(parts.iter().all(|part| matches!(part, Update::Partial(part) if begins(part, &whole))), "{parts:?}");
        assert_eq!((last, parts.len() > 5), (&Update::Partial(whole), true));
    }
}

#[tokio::test]
async fn a_fast_reply_of_6000_pieces_arrives_whole() {
    let text = String::from_iter((0..6000).map(|number| format!("{number} ")));
    let agent = Agent::new("agent", Scripted::new([text.clone(), text.clone()]));
    let piece = |update| if let Update::Text(piece) = update { piece } else { String::new() };
    assert_eq!(String::from_iter(heard(&agent).await.into_iter().map(piece)), text);

    let (listener, events) = reflow_core::events();
    RunOptions::new().observe(listener).run(&agent, "go").await.unwrap();
    let piece = |event| if let reflow_core::Event::Delta { text, .. } = event { text } else { String::new() };
    assert_eq!(events.map(piece).collect::<String>().await, text);
}

#[tokio::test]
async fn a_long_typed_answer_has_few_partial_ones() {
    let heard = heard(&Agent::<Place>::typed("agent", typist(json!({"city": "a".repeat(20_000)}).to_string()))).await;
    assert!((100..500).contains(&heard.len()), "{}", heard.len());
}

#[tokio::test]
async fn a_model_that_does_not_stream_is_heard_and_an_inner_agent_is_not() {
    let expert = AgentTool::node::<String, _>("Knows", Agent::new("expert", Scripted::new(["a secret"])));
    let quiet = node(|request: reflow_llm::Request| match request.messages.len() {
        1 => Reply::new("Let me ask.").and_call("expert", json!({"value": "What?"})),
        _ => Reply::new("I know."),
    });
    let heard = heard(&Agent::new("agent", quiet.boxed()).tool(expert)).await;
    let call = json!({"id": "call_0", "name": "expert", "arguments": {"value": "What?"}});
    let expected = [("text", json!("Let me ask.")), ("call", call), ("text", json!("I know.")), ("done", json!(true))];
    assert_eq!(json!(heard), json!(expected.map(|(kind, data)| json!({"type": kind, "data": data}))));
}
