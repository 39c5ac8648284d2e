//! Tool calls as steps of the trace.

use std::sync::Arc;

use reflow_core::prelude::*;
use reflow_core::{Step, StepKind, Usage, tool_node};

use crate::support::*;

/// Spends tokens on every call, and succeeds from this attempt on.
struct Model(u32);

impl Tool<u32, u32> for Model {
    async fn call(&self, input: u32, cx: &mut Context) -> Result<u32> {
        cx.usage(Usage { input_tokens: 10, output_tokens: 2 });
        cx.attribute("model", "small");
        if cx.attempt() < self.0 { Err("overloaded".into()) } else { Ok(input + 1) }
    }
}

#[tokio::test]
async fn a_call_reaches_the_trace_by_itself() {
    let ask = compose("ask", Arc::new(Model(1)), async |model, n: u32, cx| cx.call(model, n).await);
    let output = run(&ask, 0).await.unwrap();
    let (ask, model) = (output.trace().find("ask").unwrap(), output.trace().find("ask/Model").unwrap());
    assert_eq!((output.value, ask.kind(), model.kind()), (1, StepKind::Node, StepKind::Tool));
    assert_eq!((ask.usage().total(), model.usage().total()), (0, 12));
    assert_eq!(model.attribute("model"), Some(&"small".into()));
}

#[tokio::test]
async fn a_failed_call_is_in_the_trace_after_a_question_mark() {
    let ask = compose("ask", Model(2), async |model, n: u32, cx| Ok(cx.call(model, n).await? + 1));
    let failure = run(&ask, 0).await.unwrap_err();
    assert_eq!((failure.path(), failure.trace().usage().total()), ("ask/Model", 12));
    assert_eq!(outline(failure.trace()), ["ask failed", "ask/Model failed"]);
}

#[tokio::test(start_paused = true)]
async fn each_attempt_of_a_call_is_a_step_whose_tokens_count() {
    let ask = compose("ask", Model(3), async |model, n: u32, cx| cx.call_with_retry(model, n, 3).await);
    let output = run(&ask, 0).await.unwrap();
    assert_eq!(outline(output.trace()), ["ask done", "ask/Model failed", "ask/Model failed", "ask/Model done"]);
    assert_eq!(Vec::from_iter(output.trace().steps().map(Step::attempt)), [1, 1, 2, 3]);
    assert_eq!(output.trace().usage(), Usage { input_tokens: 30, output_tokens: 6 });
}

#[tokio::test]
async fn any_future_can_be_a_tool_step() {
    let read =
        compose("read", (), async |(), text: &'static str, cx| cx.invoke("parse", async { text.parse::<u32>() }).await);
    let output = run(&read, "7").await.unwrap();
    assert_eq!((output.value, output.trace().find("read/parse").unwrap().kind()), (7, StepKind::Tool));
    assert_eq!(run(&read, "x").await.unwrap_err().path(), "read/parse");
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn a_tool_under_adapters_is_still_a_tool_step() {
    let wrapped = with_retry(tool_node(Model(2)).timeout(ms(5)).named("model").boxed(), 2);
    let output = run(&wrapped, 0).await.unwrap();
    assert_eq!(Vec::from_iter(output.trace().steps().map(Step::kind)), [StepKind::Tool; 2]);
}

#[tokio::test]
async fn a_tool_with_a_settle_hook_is_still_a_tool_step() {
    let output = run(&tool_node(Model(1)).with_settle(|reply, _| reply.map(Settled::Done)), 0).await.unwrap();
    assert_eq!(Vec::from_iter(output.trace().steps().map(Step::kind)), [StepKind::Tool]);
}
