//! Agents inside outbox jobs.

use std::{
    future::pending,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use reflow_core::{Usage, prelude::*};
use reflow_llm::{Agent, AgentTool, Budget, ErrorClass, Message, Model, ModelError, Prompt, Reply, Request, Scripted};
use reflow_outbox::{Job, JobId, Kind, Outbox, Router, Status, durable, idempotency_key};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::Notify;

use crate::conversations::too_long;

pub const TASK: Kind<String, String> = Kind::new("task");
pub const USAGE: Usage = Usage { input_tokens: 9, output_tokens: 1 };

/// One job, in a database of its own.
pub struct Desk {
    pub outbox: Outbox,
    pub id: JobId,
    _folder: TempDir,
}

impl Desk {
    pub async fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let outbox = Outbox::open(folder.path().join("jobs.db").to_str().unwrap()).await.unwrap();
        let id = outbox.enqueue(TASK.job("go".to_string())).await.unwrap();
        Self { outbox, id, _folder: folder }
    }

    pub async fn attempt(&self, graph: impl Node<String, String> + 'static) -> Job {
        let router = Router::new().route(TASK, graph).backoff(Duration::ZERO, Duration::ZERO);
        self.outbox.run(self.id, &router, pending::<()>()).await.unwrap()
    }

    pub async fn finish(&self, graph: impl Node<String, String> + 'static) -> Envelope<String> {
        let job = self.attempt(graph).await;
        assert_eq!(job.status, Status::Completed, "{:?}", job.cause());
        job.output(TASK).unwrap()
    }
}

/// What was begun. The work with the number `stall` never ends.
#[derive(Default)]
struct Work {
    begun: Mutex<Vec<String>>,
    stall: Option<usize>,
    stalled: Notify,
}

impl Work {
    async fn begin(&self, what: String) {
        self.begun.lock().unwrap().push(what);
        if self.stall == Some(self.begun().len() - 1) {
            self.stalled.notify_one();
            pending().await
        }
    }

    fn begun(&self) -> Vec<String> {
        self.begun.lock().unwrap().clone()
    }
}

/// Differs each time.
struct Clock;

impl Prompt for Clock {
    async fn render(&self, _: &mut Context) -> Result<String> {
        Ok(format!("It is {:?}.", std::time::Instant::now()))
    }
}

/// Counts to `turns` with a tool that fails on 1, and answers with all that it was told.
fn counter(work: &Arc<Work>, turns: usize) -> Agent {
    let model = compose("model", (work.clone(), turns), async |(work, turns), request: Request, cx| {
        let turn = request.messages.len() / 2;
        work.begin(format!("model {turn}")).await;
        cx.usage(USAGE);
        Ok(match turn < *turns {
            true => Reply::call("count", json!({"value": turn})),
            false => Reply::new(String::from_iter(request.messages.iter().map(Message::text))),
        })
    });
    let count = compose("count", work.clone(), async |work, turn: u32, cx| {
        work.begin(format!("count {turn} under {}", idempotency_key(cx).unwrap())).await;
        if turn == 1 { Err(" odd".into()) } else { Ok(format!(" {turn}")) }
    });
    Agent::new("agent", model.boxed()).system(Clock).max_steps(999).tool(AgentTool::node("Counts", count))
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_is_killed_at_any_turn_repeats_only_what_was_cut_short() {
    let killed_at = async |stall| {
        let (desk, work) = (Desk::new().await, Arc::new(Work { stall: Some(stall), ..Work::default() }));
        tokio::select! {
            job = desk.attempt(counter(&work, 3)) => panic!("{:?}", job.cause()),
            () = work.stalled.notified() => {}
        }
        reflow_outbox::testing::revive(&desk.outbox).await.unwrap();
        let output = desk.finish(counter(&work, 3)).await;

        let mut begun = work.begun();
        assert_eq!(begun.remove(stall), begun[stall]);
        let begun = Vec::from_iter(begun.iter().map(|what| &what[..7]));
        assert_eq!(begun, ["model 0", "count 0", "model 1", "count 1", "model 2", "count 2", "model 3"]);
        assert_eq!((output.value.as_str(), output.trace().usage().total()), ("go 0 odd 2", 40));
    };
    join_all((0..7).map(killed_at)).await;
}

#[tokio::test]
async fn stored_space_is_linear() {
    let (desk, work) = (Desk::new().await, Arc::default());
    desk.finish(counter(&work, 200)).await;
    let size =
        |saved: &reflow_outbox::Checkpoint| json!(saved.output::<serde_json::Value>().unwrap()).to_string().len();
    let sizes = Vec::from_iter(desk.outbox.checkpoints(desk.id).await.unwrap().iter().map(size));
    let (early, late): (usize, usize) = (sizes[..100].iter().sum(), sizes[300..400].iter().sum());
    assert!(sizes.len() == 401 && late < early * 11 / 10, "{early} {late}");
}

pub fn lost() -> ModelError {
    ModelError::new(ErrorClass::Connection, "lost")
}

pub fn paid(reply: impl Into<Reply>) -> Reply {
    reply.into().with_usage(USAGE)
}

fn asks() -> Reply {
    paid(Reply::call("weather", json!({"city": "Oslo"})))
}

fn forecaster(script: &Scripted) -> Agent {
    Agent::new("agent", script.clone()).tool(crate::weather()).retry(1)
}

#[tokio::test]
async fn a_budget_counts_each_saved_call_once() {
    let script = Scripted::new([paid("a plan"), asks()]).then_fail(lost()).then(asks()).then_fail(lost());
    let graph = |budget: &Budget| {
        let (plan, budget) = (durable("plan", Agent::new("planner", script.clone())), budget.clone());
        plan.then(forecaster(&script)).with_options(move |_| RunOptions::new().extension(budget.clone()))
    };
    let (desk, kept, fresh) = (Desk::new().await, Budget::new(99), Budget::new(30));
    desk.attempt(graph(&kept)).await;
    desk.attempt(graph(&kept)).await;
    let job = desk.attempt(graph(&fresh)).await;
    assert_eq!((kept.spent().total(), fresh.spent().total(), script.requests().len()), (30, 30, 5));
    assert!(job.cause().unwrap().contains("30 of 30 tokens"), "{:?}", job.cause());
}

#[tokio::test]
async fn a_retry_around_an_agent_goes_on_from_its_last_turn() {
    let script = Scripted::new([asks()]).then_fail(lost()).then(paid("Sunny."));
    let output = Desk::new().await.finish(with_retry(forecaster(&script), 2)).await;
    assert_eq!((output.value.as_str(), output.trace().usage().total()), ("Sunny.", 20));
}

#[tokio::test]
async fn an_agent_starts_over_when_a_later_step_refuses_its_answer() {
    let script =
        Scripted::new([asks(), "Rain.".into(), Reply::call("weather", json!({"city": "Lima"})), "Sunny.".into()]);
    let judge = node(|text: String| text).with_settle(|text, _| {
        Ok(text?).map(|text| if text == "Sunny." { Settled::Done(text) } else { Settled::Retry })
    });
    assert_eq!(Desk::new().await.finish(forecaster(&script).then(judge).retry(2)).await.value, "Sunny.");
    assert_eq!(
        (script.requests()[2].messages.len(), crate::agent::results(&script)),
        (1, vec![Ok("sunny in Lima".into())])
    );
}

#[tokio::test]
async fn a_reply_that_fails_the_agent_is_asked_for_again() {
    let (desk, script) = (Desk::new().await, Scripted::new([asks(), "".into(), "".into(), "Sunny.".into()]));
    assert!(desk.attempt(forecaster(&script)).await.cause().unwrap().contains("empty twice"));
    assert_eq!(desk.finish(forecaster(&script)).await.value, "Sunny.");
}

#[tokio::test]
async fn a_resumed_agent_sends_the_shortened_history() {
    let script = Scripted::new([asks(), asks()]).then_fail(too_long()).then(asks()).then_fail(lost()).then("Sunny.");
    let desk = Desk::new().await;
    desk.attempt(forecaster(&script)).await;
    desk.finish(forecaster(&script)).await;
    let sent = script.requests();
    assert_eq!((sent[5].messages.len(), &sent[5]), (5, &sent[4]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_composed_model_and_an_inner_agent_are_saved_too() {
    let inner = Scripted::new([asks(), paid("Sunny.")]);
    let first = Scripted::default().then_fail(lost()).then_fail(lost()).then_fail(lost());
    let second = Scripted::new([paid(Reply::call("agent", json!({"value": "Oslo?"})))]).then_fail(lost());
    let second = second.then(paid("A hat."));
    let lead = || {
        let model = Model::from(first.clone()).or(second.clone());
        Agent::new("lead", model).retry(1).tool(AgentTool::node::<String, _>("Knows", forecaster(&inner)))
    };
    let desk = Desk::new().await;
    desk.attempt(lead()).await;
    let output = desk.finish(lead()).await;
    assert_eq!((output.value.as_str(), output.trace().usage().total(), inner.requests().len()), ("A hat.", 40, 2));
}

#[tokio::test]
async fn tasks_in_another_order_find_their_own_turns_and_another_task_stops_the_job() {
    let script = Scripted::new(["for a", "for b"]);
    let graph = |tasks: [&'static str; 2], ends: bool| {
        let end =
            try_node(move |answers: Vec<String>| if ends { Ok(answers.join(", ")) } else { Err("not yet".into()) });
        pipeline("all", (node(move |_: String| tasks.to_vec()), map(forecaster(&script), 1), end))
    };
    let desk = Desk::new().await;
    desk.attempt(graph(["a", "b"], false)).await;
    assert_eq!(desk.finish(graph(["b", "a"], true)).await.value, "for b, for a");

    let (desk, script) = (Desk::new().await, Scripted::new([asks()]).then_fail(lost()));
    desk.attempt(node(|_: String| "a").named("task").then(forecaster(&script))).await;
    let job = desk.attempt(node(|_: String| "b").named("task").then(forecaster(&script))).await;
    assert!(job.status == Status::Dead && job.cause().unwrap().contains("another input"), "{:?}", job.cause());
}

#[tokio::test]
async fn an_unsaved_tool_runs_again() {
    let script = Scripted::new([Reply::call("note", json!({}))]).then_fail(lost()).then("done");
    let (desk, notes) = (Desk::new().await, Arc::new(AtomicU32::new(0)));
    for _ in 0..2 {
        let notes = notes.clone();
        let note = AgentTool::node("Notes", node(move |()| notes.fetch_add(1, Ordering::Relaxed)).named("note"));
        desk.attempt(forecaster(&script).tool(note.unsaved())).await;
    }
    assert_eq!((notes.load(Ordering::Relaxed), script.requests().len()), (2, 3));
}

#[tokio::test]
async fn saving_changes_no_path_and_no_idempotency_key_of_a_tool() {
    let script = Scripted::new([Reply::call("key", json!({}))]).then_fail(lost());
    let script = script.then(Reply::call("key", json!({}))).then("done");
    let (desk, seen) = (Desk::new().await, Arc::new(Mutex::new(Vec::new())));
    for version in [1, 2] {
        let seen = seen.clone();
        let key = context_node(move |(), cx| {
            seen.lock().unwrap().push((cx.path(), idempotency_key(cx)));
            Ok(())
        });
        let agent = forecaster(&script).tool(AgentTool::node("Looks", key.named("key")));
        desk.attempt(agent.with_options(move |_| RunOptions::new().path_version(version))).await;
    }
    let seen = seen.lock().unwrap();
    assert_eq!((seen[0].0.as_str(), &seen[0]), ("agent/key[0]/key", &seen[1]));
}
