//! Model, agent and tool steps, and what stays private.

use opentelemetry::trace::SpanKind;
use opentelemetry::{KeyValue, Value};
use reflow_core::prelude::*;
use reflow_otel::Telemetry;

use crate::support::*;

#[tokio::test]
async fn an_agent_follows_the_conventions_and_counts_tokens_once() {
    let search = compose("tool", (), async |(), n: u32, cx| {
        cx.attribute("gen_ai.operation.name", "execute_tool");
        cx.attribute("gen_ai.tool.name", "search");
        Ok(n)
    });
    let spans = spans_of(compose("agent", search, async |search, n: u32, cx| {
        cx.attribute("gen_ai.operation.name", "invoke_agent");
        cx.attribute("gen_ai.agent.name", "triage");
        cx.call(&Model, n).await?;
        cx.run(search, n).await?;
        cx.call(&Model, n).await
    }))
    .await;

    assert_eq!(spans.tree(), "run agent(invoke_agent triage(chat small, chat small, execute_tool search))");
    let chat = spans.all("chat small")[0];
    assert_eq!(chat.span_kind, SpanKind::Client);
    assert!(chat.attributes.contains(&KeyValue::new("gen_ai.usage.output_tokens", 3)));
    let reasons = Value::Array(vec![opentelemetry::StringValue::from("stop")].into());
    assert!(chat.attributes.contains(&KeyValue::new("gen_ai.response.finish_reasons", reasons)));
    let input = spans.0.iter().filter_map(|span| attribute(span, "gen_ai.usage.input_tokens").parse::<u64>().ok());
    assert_eq!(input.sum::<u64>(), 20);
    assert_eq!(attribute(spans.one("run agent"), "reflow.tokens"), "26");
}

/// All that is exported of a run that has secrets everywhere, live and then from its trace.
async fn exported(choose: fn(Telemetry) -> Telemetry) -> [String; 2] {
    let backend = Backend::new();
    let telemetry = choose(backend.telemetry());
    let graph = pipeline("graph", (reflow_core::tool_node(Model), with_retry(picky(), 3), failing("bad")));
    let input = Envelope::new(1).with_tag("tenant", "acme").with_tag("email", "secret tag");
    let failure = run(&telemetry.observe(graph), input).await.unwrap_err();
    let live = backend.take().details();
    telemetry.export(failure.trace(), failure.tags());
    [live, backend.take().details()]
}

#[tokio::test(start_paused = true)]
async fn prompts_messages_and_tags_are_exported_only_when_asked_for() {
    for text in exported(|telemetry| telemetry).await {
        assert!(text.contains("too.small") && !text.contains("secret") && !text.contains("acme"), "{text}");
    }
    for text in exported(|telemetry| telemetry.tags(["tenant"])).await {
        assert!(text.contains("reflow.tag.tenant") && text.contains("acme") && !text.contains("secret"), "{text}");
    }
    for text in exported(Telemetry::content).await {
        assert!(["secret prompt", "secret hint", "secret error"].iter().all(|secret| text.contains(secret)), "{text}");
        assert!(!text.contains("secret tag"));
    }
}

#[tokio::test]
async fn a_call_gives_its_kinds_of_token_its_price_and_its_own_type_of_error() {
    let call = |fails: bool| {
        compose("call", fails, async |fails, n: u32, cx| {
            let mut cost = reflow_core::Cost::from(reflow_core::Usage { input_tokens: 10, output_tokens: 5 });
            (cost.cache_read_tokens, cost.cache_write_tokens, cost.reasoning_tokens) = (4, 3, 2);
            cx.cost(cost.with_dollars(0.25));
            cx.attribute("error.type", "rate_limited");
            if *fails { Err("slow down".into()) } else { Ok(n) }
        })
    };
    let spans = spans_of(call(true)).await;
    for (key, value) in [
        ("gen_ai.usage.cache_read.input_tokens", "4"),
        ("gen_ai.usage.cache_creation.input_tokens", "3"),
        ("gen_ai.usage.reasoning.output_tokens", "2"),
        ("reflow.cost.usd", "0.25"),
        ("error.type", "rate_limited"),
    ] {
        assert_eq!(attribute(spans.one("call"), key), value);
    }
    let recovered = spans_of(call(false)).await;
    assert!(recovered.one("call").attributes.iter().all(|pair| pair.key.as_str() != "error.type"));
}

#[tokio::test]
async fn a_provider_gets_the_name_that_the_conventions_give_it() {
    let spans = spans_of(compose("call", (), async |(), n: u32, cx| {
        cx.attribute("gen_ai.provider.name", "mistral");
        Ok(n)
    }))
    .await;
    assert_eq!(attribute(spans.one("call"), "gen_ai.provider.name"), "mistral_ai");
}
