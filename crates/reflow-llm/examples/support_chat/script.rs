//! Stand-ins for two models. They go by the last message, so a restart does not put them out.

use reflow_core::Context;
use reflow_llm::{ErrorClass, Message, ModelError, Provider, Reply, Request};
use serde_json::json;

#[derive(PartialEq)]
pub enum Script {
    /// Breaks off in the middle of its first answer.
    Flaky,
    Steady,
}

impl Provider for Script {
    fn name(&self) -> &str {
        "script"
    }

    fn model(&self) -> &str {
        if *self == Self::Flaky { "flaky" } else { "steady" }
    }

    async fn complete(&self, request: Request, cx: &mut Context) -> Result<Reply, ModelError> {
        let answer = match request.messages.last() {
            Some(Message::User(text)) if text.contains("refund") => {
                return Ok(Reply::call("refund", json!({"order": 17, "cents": 2400})));
            }
            Some(Message::Tool { output: Ok(text), .. }) if text.starts_with("refunded") => {
                json!({"reply": "Your 24.00 EUR are on their way back.", "resolved": true})
            }
            Some(Message::Tool { output: Err(_), .. }) => json!({"reply": "I cannot do that.", "resolved": false}),
            Some(Message::Tool { .. }) if *self == Self::Flaky => {
                cx.delta(r#"{"reply": "I am sor"#);
                return Err(ModelError::new(ErrorClass::Unavailable, "overloaded"));
            }
            Some(Message::Tool { .. }) => json!({"reply": "I am sorry: it was lost on its way.", "resolved": false}),
            _ => return Ok(Reply::call("track", json!({"order": 17}))),
        };
        answer.to_string().split_inclusive(' ').for_each(|word| cx.delta(word));
        Ok(answer.to_string().into())
    }
}
