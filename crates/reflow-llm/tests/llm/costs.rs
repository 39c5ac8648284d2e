//! Kinds of token, dollars, and budgets.

use futures::StreamExt;
use reflow_core::{Context, Cost, RunOptions, Tool, Trace, Usage, from_iter, pool, run, tool_node};
use reflow_llm::{Agent, Budget, ErrorClass, Model, ModelError, Provider, Reply, Request, Scripted};
use serde_json::json;

use crate::{
    ask, class, for_each_protocol,
    providers::ONE_CALL,
    server::{INPUT_TOKENS, Protocol, Server},
    weather,
};

for_each_protocol!([the_users_prices_give_a_cost_that_a_budget_limits]);

/// A call of 11 and 7 tokens costs $0.25.
const PRICES: &str = "input_cost_per_token=0.01&output_cost_per_token=0.02";

async fn the_users_prices_give_a_cost_that_a_budget_limits(protocol: Protocol) {
    let server = Server::start(protocol, [protocol.calls(&[("weather", r#"{"city":"Oslo"}"#)])]).await;
    let agent = Agent::new("agent", Model::connect(server.spec(PRICES)).unwrap()).tool(weather());
    let budget = Budget::dollars(0.6);
    let failure = RunOptions::new().extension(budget.clone()).run(&agent, "Oslo?").await.unwrap_err();
    assert_eq!((class(&failure), server.seen().len()), (ErrorClass::Budget, 3));
    assert!(failure.to_string().contains("$0.75 of $0.6") && failure.trace().to_string().contains("$0.250000"));

    let stored: Trace = serde_json::from_str(&serde_json::to_string(failure.trace()).unwrap()).unwrap();
    assert_eq!((stored.cost(), budget.cost().dollars()), (budget.cost(), Some(0.75)));
}

#[tokio::test]
async fn cached_and_reasoning_tokens_count_once_and_have_their_listed_price() {
    let chat = r#""prompt_tokens_details":{"cached_tokens":4},"completion_tokens_details":{"reasoning_tokens":2}"#;
    let responses = r#""input_tokens_details":{"cached_tokens":4},"output_tokens_details":{"reasoning_tokens":2}"#;
    let claude = r#""cache_read_input_tokens":4,"cache_creation_input_tokens":8"#;
    let gemini = r#""cachedContentTokenCount":4,"thoughtsTokenCount":2"#;
    for (protocol, model, field, more, tokens, nanodollars) in [
        (Protocol::OpenAi, "gpt-4o", "prompt_tokens", chat, [11, 7, 4, 0, 2], 92_500.0),
        (Protocol::Responses, "gpt-4o", "input_tokens", responses, [11, 7, 4, 0, 2], 92_500.0),
        (Protocol::Azure, "our-deployment", "prompt_tokens", chat, [11, 7, 4, 0, 2], 92_500.0),
        (Protocol::Anthropic, "claude-haiku-4-5", "input_tokens", claude, [23, 7, 4, 8, 0], 56_400.0),
        (Protocol::Gemini, "gemini-2.5-flash", "promptTokenCount", gemini, [11, 9, 4, 0, 2], 24_720.0),
    ] {
        let answer = protocol.text(&["ok"]).replacing(&format!("\"{field}\""), &format!("{more},\"{field}\""));
        let server = Server::start(protocol, [answer.replacing("test-1", "gpt-4o")]).await;
        let cost =
            ask(Model::connect(protocol.spec(&server.url, model, "")).unwrap(), "Hi").await.unwrap().trace().cost();
        let Cost { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens, .. } = cost;
        assert_eq!([input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, reasoning_tokens], tokens);
        assert_eq!(cost.dollars(), Some(nanodollars / 1e9), "{protocol:?}");
    }
}

#[tokio::test]
async fn a_broken_stream_is_priced_and_a_local_model_is_free() {
    let server = Server::start(Protocol::Anthropic, [Protocol::Anthropic.begun(&["Half"])]).await;
    let cost = ask(Model::connect(server.spec(PRICES)).unwrap(), "Hi").await.unwrap_err().trace().cost();
    assert_eq!((cost.input_tokens, cost.dollars()), (INPUT_TOKENS, Some(0.13)));

    let server = Server::start(Protocol::Ollama, [Protocol::Ollama.text(&["ok"])]).await;
    assert_eq!(ask(server.model(), "Hi").await.unwrap().trace().cost().dollars(), Some(0.0));
}

#[tokio::test]
async fn an_unknown_price_is_not_taken_for_zero() {
    let server = Server::start(Protocol::OpenAi, [Protocol::OpenAi.calls(&[("weather", "{}")])]).await;
    let agent = Agent::new("agent", server.model()).tool(weather());
    let failure = RunOptions::new().extension(Budget::dollars(9.0)).run(&agent, "Oslo?").await.unwrap_err();
    assert_eq!((failure.trace().cost().dollars(), server.seen().len()), (None, 1));
    assert!(failure.to_string().contains("no known price"), "{failure}");

    let old: Cost = serde_json::from_value(json!(ONE_CALL)).unwrap();
    let sum = old + old.with_dollars(1.0);
    assert_eq!((sum.dollars(), sum.known_dollars(), json!(old)), (None, 1.0, json!(ONE_CALL)));
}

#[tokio::test]
async fn a_budget_in_dollars_is_shared_by_a_pool() {
    let reply = Reply::new("ok").with_cost(Cost::from(ONE_CALL).with_dollars(1.0));
    let model = tool_node(Model::from(Scripted::new(vec![reply; 5])));
    let requests = from_iter(vec![Request::new("Hi"); 5]);
    let items = pool(model, RunOptions::new().extension(Budget::dollars(2.0)).attach(requests), 1);
    assert_eq!(items.filter(|item| std::future::ready(item.is_ok())).count().await, 2);
}

#[derive(Clone, Copy, Debug)]
enum Way {
    PassesOn,
    SharesItsStep,
    Rewrites,
    AsksTwice,
    HasItsOwnTokens,
}

struct Wrapping(Model, Way);

impl Provider for Wrapping {
    fn name(&self) -> &str {
        "wrapping"
    }

    fn model(&self) -> &str {
        "any"
    }

    async fn complete(&self, request: Request, cx: &mut Context) -> Result<Reply, ModelError> {
        let first = match self.1 {
            Way::SharesItsStep => self.0.call(request.clone(), cx).await,
            _ => cx.call(&self.0, request.clone()).await,
        };
        let first = first.map_err(|error| error.downcast_ref::<ModelError>().unwrap().clone())?;
        Ok(match self.1 {
            Way::PassesOn | Way::SharesItsStep => first,
            Way::Rewrites => Reply::new(first.text().to_uppercase()).with_usage(first.usage()),
            Way::AsksTwice => {
                Reply::new("both").with_usage(first.usage() + cx.call(&self.0, request).await.unwrap().usage())
            }
            Way::HasItsOwnTokens => Reply::new("own").with_usage(Usage { input_tokens: 2, output_tokens: 0 }),
        })
    }
}

#[tokio::test]
async fn a_provider_that_wraps_a_model_counts_its_tokens_once() {
    use Way::*;
    for (way, tokens) in [(PassesOn, 18), (SharesItsStep, 18), (Rewrites, 18), (AsksTwice, 36), (HasItsOwnTokens, 20)] {
        let model = Scripted::new(vec![Reply::new("ok").with_usage(ONE_CALL); 2]).into();
        let twice_wrapped = tool_node(Model::from(Wrapping(Wrapping(model, way).into(), PassesOn)));
        let budget = Budget::new(99);
        let output = RunOptions::new().extension(budget.clone()).run(&twice_wrapped, Request::new("Hi")).await.unwrap();
        assert_eq!((output.trace().usage().total(), budget.spent().total()), (tokens, tokens), "{way:?}");
    }
    let failing = Scripted::default().then_fail(ModelError::new(ErrorClass::Truncated, "cut").with_usage(ONE_CALL));
    let failure =
        run(&tool_node(Model::from(Wrapping(failing.into(), PassesOn))), Request::new("Hi")).await.unwrap_err();
    assert_eq!(failure.trace().usage(), ONE_CALL);
}
