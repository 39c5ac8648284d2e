//! Models that are wrapped, and backed by others.

use std::{
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use futures::{StreamExt, future::join_all};
use reflow_core::{Event, StepKind, Usage, events, prelude::*};
use reflow_llm::{
    Agent, Budget, ErrorClass, Extract, Model, ModelError, Provider, Reply, Request, Scripted, Update, updates,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::{
    Place, ask, attribute,
    server::{Answer, Protocol, Server},
    weather,
};

const USAGE: Usage = Usage { input_tokens: 10, output_tokens: 1 };

/// Asks for the weather, and then breaks off in mid-sentence.
struct Breaks;

impl Provider for Breaks {
    fn name(&self) -> &str {
        "test"
    }

    fn model(&self) -> &str {
        "breaks"
    }

    async fn complete(&self, request: Request, cx: &mut Context) -> Result<Reply, ModelError> {
        if request.messages.len() == 1 {
            return Ok(Reply::call("weather", json!({"city": "Oslo"})).with_usage(USAGE));
        }
        cx.delta("It is");
        Err(ModelError::new(ErrorClass::Truncated, "gone").with_usage(USAGE))
    }
}

fn backed() -> (Agent, Scripted) {
    let backup = Scripted::new([Reply::new("Sunny today.").with_usage(USAGE)]);
    (Agent::new("agent", Model::from(Breaks).or(backup.clone())).tool(weather()), backup)
}

#[tokio::test]
async fn a_fallback_keeps_the_turn_and_counts_tokens_once() {
    let ((agent, backup), budget, (listener, events)) = (backed(), Budget::new(100), events());
    let answer = RunOptions::new().extension(budget.clone()).observe(listener).run(&agent, "Oslo?").await.unwrap();
    assert_eq!(answer.value, "Sunny today.");
    assert_eq!(backup.requests()[0].messages[2].text(), "sunny in Oslo");
    assert_eq!(answer.trace().paths().filter(|(path, _)| path.ends_with("/weather")).count(), 1);
    assert_eq!((answer.trace().usage().total(), budget.spent().total()), (33, 33));

    let text = events.filter_map(async |event| match event {
        Event::Delta { text, .. } => Some(text),
        Event::Retracted { .. } => Some("<".into()),
        _ => None,
    });
    assert_eq!(text.collect::<String>().await, "It is<Sunny today.");
}

#[tokio::test]
async fn a_fallback_tells_the_reader_to_start_over() {
    let (agent, _) = backed();
    let heard = updates(|options| async { options.run(&agent, "Oslo?").await.unwrap().value });
    let heard: Vec<_> = heard.collect().await;
    let text = |text: &str| Update::Text(text.into());
    assert!(matches!(&heard[0], Update::Call(call) if call.name == "weather"));
    let done = Update::Done("Sunny today.".into());
    assert_eq!(heard[1..], [text("It is"), Update::Restart, text("Sunny "), text("today."), done]);
}

fn slow(seconds: u64, reply: &'static str) -> impl Node<Request, Reply> {
    async_node(move |_: Request| async move {
        sleep(Duration::from_secs(seconds)).await;
        Ok(Reply::new(reply))
    })
}

#[tokio::test(start_paused = true)]
async fn an_agent_and_an_extraction_share_a_limited_model_with_a_timeout() {
    let first = slow(60, "late").timeout(Duration::from_secs(5));
    let model = Model::from(first.or(slow(1, r#"{"city": "Oslo"}"#)).limited(Limit::new().concurrency(1)).boxed());
    let both = fork((Agent::new("agent", model.clone()), Extract::<Place>::new("place", model)));
    let start = Instant::now();
    let (text, place) = run(&both, "Where?").await.unwrap().value;
    assert_eq!((text.contains("Oslo"), place.city.as_str(), start.elapsed().as_secs()), (true, "Oslo", 12));
}

#[tokio::test(start_paused = true)]
async fn a_wrapper_changes_no_path_of_a_model() {
    let script = Scripted::default().then_fail(ModelError::new(ErrorClass::Connection, "lost")).then("Hello.");
    let model = Model::from(script).timeout(Duration::from_secs(5)).retry(2);
    let answer = run(&Agent::new("agent", model).retry(1), "Hi").await.unwrap();
    assert_eq!(Vec::from_iter(answer.trace().paths().map(|(path, _)| path)), ["agent", "agent/model", "agent/model"]);
    assert_eq!(answer.trace().find("agent/model").unwrap().kind(), StepKind::Tool);
}

#[tokio::test]
async fn an_agent_names_its_provider_however_its_model_is_wrapped() {
    let model = || Model::from(Scripted::new(["Hello."]));
    let wrapped = model().timeout(Duration::from_secs(600)).limited(Limit::new()).retry(2);
    for model in [wrapped.or(Breaks), model().boxed().into(), model().with_resolve(|_, _| Ok(())).boxed().into()] {
        let answer = run(&Agent::new("agent", model), "Hi").await.unwrap();
        assert_eq!(attribute(answer.trace().find("agent").unwrap(), "gen_ai.provider.name"), "scripted");
    }
}

#[test]
fn a_wrapped_model_or_its_fallback_still_lacks_a_price() {
    // It is never called.
    let unpriced: Model = "ollama/m-cloud?api_base=http://127.0.0.1:1".parse().unwrap();
    assert!(unpriced.clone().retry(2).lacks_price() && Model::from(Breaks).or(unpriced).lacks_price());
}

/// Takes two calls at once.
#[derive(Default)]
struct Narrow(AtomicU32);

impl Provider for Narrow {
    fn name(&self) -> &str {
        "test"
    }

    fn model(&self) -> &str {
        "narrow"
    }

    async fn complete(&self, _: Request, _: &mut Context) -> Result<Reply, ModelError> {
        if self.0.load(Ordering::Relaxed) == 2 {
            return Err(ModelError::new(ErrorClass::RateLimited, "two at once"));
        }
        self.0.fetch_add(1, Ordering::Relaxed);
        sleep(Duration::from_secs(1)).await;
        self.0.fetch_sub(1, Ordering::Relaxed);
        Ok("Hello.".into())
    }
}

#[tokio::test(start_paused = true)]
async fn an_adaptive_limit_learns_from_a_models_errors() {
    let answered = async |limit: Limit| {
        let agent = Agent::new("agent", Model::from(Narrow::default()).limited(limit)).retry(1);
        join_all((0..40).map(|_| run(&agent, "Hi"))).await.iter().flatten().count()
    };
    assert_eq!((answered(Limit::new()).await, answered(Limit::adaptive()).await), (2, 40));
}

#[tokio::test]
async fn only_a_busy_server_counts_as_overload() {
    for (status, is_overload) in [(429, true), (503, true), (529, true), (500, false), (400, false)] {
        let server =
            Server::start(Protocol::OpenAi, [Answer::status(status, json!({"error": {"message": "no"}}))]).await;
        let failure = ask(server.model(), "Hi").await.unwrap_err();
        assert_eq!(failure.error().is_overload(), is_overload, "{status}");
    }
}

#[tokio::test]
async fn a_cached_model_is_asked_once_and_costs_nothing_after() {
    let script =
        Scripted::new([Reply::call("weather", json!({"city": "Oslo"})), Reply::new("Sunny today.").with_usage(USAGE)]);
    let model = Model::from(script.clone()).cached(&reflow_core::Cache::in_memory(10), "model", 1);
    let (agent, budget) = (Agent::new("agent", model).tool(weather()), Budget::new(100));
    RunOptions::new().extension(budget.clone()).run(&agent, "Oslo?").await.unwrap();

    let again = updates(|options| async {
        options.extension(budget.clone()).run(&agent, "Oslo?").await.unwrap().trace().usage().total()
    });
    assert_eq!(again.skip(1).collect::<Vec<_>>().await, [Update::Text("Sunny today.".into()), Update::Done(0)]);
    assert_eq!((script.requests().len(), budget.spent()), (2, USAGE));
}
