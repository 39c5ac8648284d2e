//! A support chat over server-sent events, in which a refund waits for a manager.
//!
//! ```sh
//! cargo run -p reflow-llm --example support_chat
//! cargo run -p reflow-llm --example support_chat -- --model ollama/llama3.2
//! cargo run -p reflow-llm --example support_chat -- --serve chat.db
//! ```
//!
//! Without `--serve` it plays the customer and the manager, and kills the server in between.

mod customer;
mod script;
mod server;

use std::{path::Path, time::Duration};

use reflow_core::prelude::*;
use reflow_llm::{Agent, AgentTool, Conversation, Model};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use script::Script;

#[derive(Serialize, Deserialize, JsonSchema)]
struct Answer {
    /// What to tell the customer.
    reply: String,
    /// Whether the matter is closed.
    resolved: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Order {
    order: u32,
}

#[derive(Deserialize, JsonSchema)]
struct Refund {
    order: u32,
    cents: u32,
}

/// The model that all chats share, and its limit with it.
fn model(spec: Option<&str>) -> Result<Model> {
    let first = spec.map_or(Ok(Script::Flaky.into()), str::parse::<Model>)?;
    let first = first.timeout(Duration::from_secs(120)).limited(Limit::adaptive().concurrency(8));
    Ok(first.or(Script::Steady))
}

fn support(model: Model) -> impl Node<Conversation, (Answer, Conversation)> {
    let track = node(|Order { order }| format!("order {order} cost 2400 cents, and was lost on its way"));
    let refund = context_node(|Refund { order, cents }, cx| {
        let key = reflow_outbox::idempotency_key(cx).unwrap_or_default();
        Ok(format!("refunded {cents} cents of order {order}, under {key}"))
    });
    Agent::typed("support", model)
        .system("You help the customers of a shop. Refund an order that is lost, if they ask.")
        .tool(AgentTool::node("Finds where an order is", track.named("track")))
        .tool(AgentTool::node("Pays an order back", refund.named("refund")).needs_approval())
        .validate(|answer: &Answer| if answer.reply.is_empty() { Err("`reply` is empty".into()) } else { Ok(()) })
        .max_steps(6)
        .chat()
}

#[tokio::main]
async fn main() -> Result<()> {
    let (mut spec, mut database, mut arguments) = (None, None, std::env::args().skip(1));
    while let Some(flag) = arguments.next() {
        match (flag.as_str(), arguments.next()) {
            ("--model", Some(value)) => spec = Some(value),
            ("--serve", Some(value)) => database = Some(value),
            _ => return Err("usage: support_chat [--model PROVIDER/MODEL] [--serve DATABASE]".into()),
        }
    }
    let model = model(spec.as_deref())?;
    if let Some(database) = database {
        return server::serve(model, &database).await;
    }
    let program = std::env::current_exe()?;
    let server = |database: &Path| {
        let mut command = Command::new(&program);
        command.arg("--serve").arg(database).args(spec.iter().flat_map(|spec| ["--model", spec]));
        command
    };
    customer::visit(server).await.map(drop)
}

#[tokio::test]
async fn a_refund_is_approved_after_a_restart() -> Result<()> {
    // The server is this very test, in another process.
    if let Ok(database) = std::env::var("SUPPORT_CHAT_DATABASE") {
        return server::serve(model(None)?, &database).await;
    }
    let program = std::env::current_exe()?;
    let server = |database: &Path| {
        let mut command = Command::new(&program);
        command.arg("--nocapture").env("SUPPORT_CHAT_DATABASE", database);
        command
    };
    let turns = customer::visit(server).await?;
    let [tracked, asked, approved] = &turns[..] else { panic!("{turns:?}") };
    let count = |updates: &[serde_json::Value], kind: &str| updates.iter().filter(|it| it["type"] == kind).count();
    assert!(count(tracked, "partial") > 5 && count(tracked, "restart") == 1, "{tracked:?}");
    assert_eq!(asked.last().unwrap()["data"]["waits"][0]["call"]["arguments"]["cents"], 2400);
    let done = &approved.last().unwrap()["data"];
    assert_eq!(done["answer"]["resolved"], true);
    let conversation: Conversation = serde_json::from_value(done["conversation"].clone())?;
    let refunds = conversation.messages().iter().filter(|message| message.text().starts_with("refunded 2400"));
    assert_eq!((conversation.messages().len(), refunds.count()), (8, 1));
    Ok(())
}

#[cfg(test)]
fn approving() -> (reflow_test::Trial<Conversation, (Answer, Conversation)>, Conversation) {
    use reflow_llm::{Decision, ToolCall};
    let trial = reflow_test::Trial::new(|| support(model(None).unwrap()));
    let trial = trial.answer(&reflow_outbox::Signal::new(Decision::SIGNAL), |_: ToolCall| Decision::Approve);
    (trial, Conversation::default().say("Please refund order 17."))
}

#[tokio::test]
async fn a_refund_replays() -> Result<()> {
    let (trial, chat) = approving();
    assert!(trial.snapshot("examples/support_chat/refund.json", chat).await??.value.0.resolved);
    Ok(())
}

#[tokio::test]
async fn a_refund_is_the_same_wherever_it_crashes() -> Result<()> {
    let (trial, chat) = approving();
    assert!(trial.sweep(chat).await??.value.0.resolved);
    Ok(())
}
