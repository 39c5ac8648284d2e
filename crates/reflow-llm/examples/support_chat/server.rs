//! Each turn of a chat is a job. `POST /chat` starts one, and `POST /decide` lets a paused one go on.
//!
//! It listens on loopback and trusts its caller. A real one keeps conversations itself, and checks
//! who decides.

use std::future::pending;

use axum::{
    Json,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Sse, sse::Event},
    routing::post,
};
use futures::StreamExt;
use reflow_core::prelude::*;
use reflow_llm::{Budget, Conversation, Decision, Model, ToolCall, updates};
use reflow_outbox::{JobId, Kind, Outbox, OutboxError, Router, Signal, Status, WaitId};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Answer, support};

const TURN: Kind<Conversation, (Answer, Conversation)> = Kind::new("turn");
const APPROVAL: Signal<Decision> = Signal::new(Decision::SIGNAL);

#[derive(Clone)]
struct Desk {
    outbox: Outbox,
    model: Model,
}

#[derive(Deserialize)]
struct Said {
    conversation: Option<Conversation>,
    text: String,
}

#[derive(Deserialize)]
struct Decided {
    job: JobId,
    wait: WaitId,
    decision: Decision,
}

pub async fn serve(model: Model, database: &str) -> Result<()> {
    let desk = Desk { outbox: Outbox::open(database).await?, model };
    let app = axum::Router::new().route("/chat", post(chat)).route("/decide", post(decide)).with_state(desk);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

fn refusal(error: OutboxError) -> (StatusCode, String) {
    (StatusCode::CONFLICT, error.to_string())
}

async fn chat(State(desk): State<Desk>, Json(said): Json<Said>) -> impl IntoResponse {
    let turn = TURN.job(said.conversation.unwrap_or_default().say(said.text));
    desk.outbox.enqueue(turn).await.map(|job| desk.stream(job)).map_err(refusal)
}

async fn decide(State(desk): State<Desk>, Json(Decided { job, wait, decision }): Json<Decided>) -> impl IntoResponse {
    desk.outbox.answer(wait, &APPROVAL, decision).await.map(|()| desk.stream(job)).map_err(refusal)
}

impl Desk {
    fn stream(self, job: JobId) -> impl IntoResponse {
        let updates = updates(move |options| async move {
            // In a task of its own, the turn goes on if the customer hangs up.
            let ended = tokio::spawn(self.attempt(job, options)).await.unwrap_or_else(|panic| Err(panic.into()));
            ended.unwrap_or_else(|error| json!({"error": error.to_string()}))
        });
        Sse::new(updates.map(|update| Event::default().json_data(update)))
    }

    async fn attempt(self, id: JobId, options: RunOptions) -> Result<Value> {
        let graph = support(self.model).with_options(move |_| options.clone().extension(Budget::new(50_000)));
        let job = self.outbox.run(id, &Router::new().route(TURN, graph), pending::<()>()).await?;
        match job.status {
            Status::Completed => {
                let (answer, conversation) = job.output(TURN)?.value;
                Ok(json!({"answer": answer, "conversation": conversation}))
            }
            Status::Paused => {
                let waits = self.outbox.waits(id).await?.into_iter();
                let waits = waits.map(|wait| Ok(json!({"wait": wait.id, "call": wait.about::<ToolCall>()?})));
                Ok(json!({"job": id, "waits": waits.collect::<Result<Value>>()?}))
            }
            _ => Err(job.cause().unwrap_or("the turn did not end").into()),
        }
    }
}
