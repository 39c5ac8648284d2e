//! reflow-llm through its public API.

mod agent;
mod answers;
mod approvals;
mod composed;
mod conversations;
mod costs;
mod embeddings;
mod extract;
mod framing;
mod jobs;
#[cfg(all(feature = "mcp", target_os = "linux"))]
mod mcp;
#[cfg(all(feature = "mcp", target_os = "linux"))]
mod mcp_calls;
#[cfg(all(feature = "mcp-server", target_os = "linux"))]
mod mcp_service;
mod messages;
mod odd_servers;
mod providers;
mod real;
mod schemas;
mod server;
mod settings;
mod spec;
mod spending;
#[cfg(all(feature = "tools", unix))]
mod tools;

use std::process::Command;

use reflow_core::{Envelope, Failure, Node, NodeExt, Step, async_node, run, tool_node};
use reflow_llm::{AgentTool, ErrorClass, Model, ModelError, Reply, Request};
use schemars::JsonSchema;
use serde::Deserialize;

/// Makes each `async fn(Protocol)` a test for every protocol, or for those that Ollama speaks.
macro_rules! for_each_protocol {
    ([$($test:ident),* $(,)?]) => {
        $crate::for_each_protocol!(of_ollama [$($test),*]);
        $crate::for_each_protocol!(@in azure, Azure, [], $($test)*);
        $crate::for_each_protocol!(@in gemini, Gemini, [], $($test)*);
    };
    (of_ollama $(#[$attribute:meta])* [$($test:ident),* $(,)?]) => {
        $crate::for_each_protocol!(@in ollama, Ollama, [$(#[$attribute])*], $($test)*);
        $crate::for_each_protocol!(@in openai, OpenAi, [$(#[$attribute])*], $($test)*);
        $crate::for_each_protocol!(@in responses, Responses, [$(#[$attribute])*], $($test)*);
        $crate::for_each_protocol!(@in anthropic, Anthropic, [$(#[$attribute])*], $($test)*);
    };
    (@in $module:ident, $protocol:ident, $attributes:tt, $($test:ident)*) => {
        mod $module {
            $($crate::for_each_protocol!(@test $protocol, $attributes, $test);)*
        }
    };
    (@test $protocol:ident, [$(#[$attribute:meta])*], $test:ident) => {
        #[tokio::test]
        $(#[$attribute])*
        async fn $test() {
            super::$test($crate::server::Protocol::$protocol).await
        }
    };
}
use for_each_protocol;

async fn ask(model: impl Into<Model>, text: &str) -> Result<Envelope<Reply>, Failure> {
    run(&tool_node(model.into()), Request::new(text)).await
}

fn class(failure: &Failure) -> ErrorClass {
    failure.error().downcast_ref::<ModelError>().unwrap_or_else(|| panic!("{failure:?}")).class()
}

fn attribute(step: &Step, key: &str) -> String {
    step.attribute(key).unwrap_or_else(|| panic!("no {key}")).to_string()
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Place {
    /// The name of a city.
    city: String,
}

fn forecast() -> impl Node<Place, String> {
    async_node(async |Place { city }| match city.as_str() {
        "Atlantis" => Err("no station there".into()),
        _ => Ok(format!("sunny in {city}")),
    })
    .named("weather")
}

fn weather() -> AgentTool {
    AgentTool::node("The weather in a city", forecast())
}

/// True in a process that has these variables and no other provider's. In any other it runs the
/// calling test again in such a process, and checks that it passed.
fn in_environment(variables: &[(&str, &str)]) -> bool {
    const MARK: &str = "REFLOW_TEST_ENVIRONMENT";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--include-ignored", std::thread::current().name().unwrap()]);
    for name in reflow_llm::key_variables().chain([
        "OLLAMA_HOST",
        "OPENAI_BASE_URL",
        "ANTHROPIC_BASE_URL",
        "AZURE_OPENAI_ENDPOINT",
        "GOOGLE_GEMINI_BASE_URL",
    ]) {
        command.env_remove(name);
    }
    let output = command.env(MARK, "1").envs(variables.iter().copied()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
    false
}
