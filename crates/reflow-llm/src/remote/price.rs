//! What a call costs, by the user's prices, the provider's own figure or rig's catalogue.

use std::net::IpAddr;

use reflow_core::Cost;
use rig_core::completion::Usage;
use serde_json::Value;

use super::{
    connection::Connection,
    vendor::{Protocol, Vendor},
};
use crate::{Message, Reply, Request};

/// The usual figure for English text.
const BYTES_PER_TOKEN: usize = 4;

/// LiteLLM's names for the dollars that one token costs.
pub(super) const PRICES: [&str; 4] =
    ["input_cost_per_token", "output_cost_per_token", "cache_read_input_token_cost", "cache_creation_input_token_cost"];

impl Connection {
    /// `answered_as` is the model that the reply names, which is all that an Azure deployment tells.
    pub fn cost(&self, usage: &Usage, answered_as: Option<&str>) -> Cost {
        let mut cost = Cost::default();
        cost.input_tokens = usage.input_tokens.unwrap_or(0);
        cost.output_tokens = usage.output_tokens.unwrap_or(0);
        cost.cache_read_tokens = usage.cached_input_tokens.unwrap_or(0);
        cost.cache_write_tokens = usage.cache_creation_input_tokens.unwrap_or(0);
        cost.reasoning_tokens = usage.reasoning_tokens.unwrap_or(0);

        let spec = &self.spec;
        let names = [answered_as.unwrap_or_default(), &spec.model];
        let listed = || {
            let behind_a_proxy =
                |name| maker(name).filter(|_| self.is_local()).and_then(|(maker, name)| maker.listing(name));
            let listing = names.into_iter().find_map(|name| spec.vendor.listing(name).or_else(|| behind_a_proxy(name)));
            let pricing = listing?.pricing?;
            let prices = [Some(pricing.input), Some(pricing.output), pricing.cache_read, pricing.cache_write];
            Some(dollars(cost, prices)? / 1e6)
        };
        let dollars = dollars(cost, spec.prices).or_else(|| match spec.vendor.protocol {
            // Only Ollama's cloud sends a bill.
            Protocol::Ollama => (!self.is_ollama_cloud()).then_some(0.0),
            _ => usage
                .cost
                .as_ref()
                .map(|cost| cost.total)
                .or_else(listed)
                .or_else(|| self.is_free(names).then_some(0.0)),
        });
        dollars.map_or(cost, |dollars| cost.with_dollars(dollars))
    }

    fn is_ollama_cloud(&self) -> bool {
        self.host() == "ollama.com" || self.spec.model.ends_with("cloud")
    }

    fn is_local(&self) -> bool {
        match self.host().parse() {
            Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_private() || address.is_unspecified(),
            Ok(IpAddr::V6(address)) => address.is_loopback() || address.is_unique_local(),
            Err(_) => self.host() == "localhost",
        }
    }

    /// A local server may be a proxy. A key, a reseller's name or a hosted model's name is a sign of one.
    fn is_free(&self, names: [&str; 2]) -> bool {
        let is_compatible = matches!(self.spec.vendor.name, "openai" | "anthropic");
        self.is_local()
            && is_compatible
            && !self.has_credentials()
            && names.into_iter().all(|name| maker(name).is_none())
    }

    pub fn lacks_price(&self) -> bool {
        // OpenRouter's replies tell their price.
        self.spec.vendor.name != "openrouter" && self.cost(&Usage::new().input_tokens(1), None).dollars().is_none()
    }

    /// For a server that reports no tokens.
    pub fn estimate(&self, input_bytes: usize, reply: &Reply) -> Cost {
        let tokens = |bytes: usize| bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let output = tokens(reply.text().len() + size_of_calls(reply));
        self.cost(&Usage::new().input_tokens(tokens(input_bytes)).output_tokens(output), reply.model.as_deref())
    }

    /// What a broken stream had reported, in Anthropic's, OpenAI's or Gemini's words.
    pub fn cost_so_far(&self, reply: &Value) -> Cost {
        let counts = reply.get("usageMetadata").unwrap_or(&reply["usage"]);
        let sum = |keys: &[&str]| keys.iter().filter_map(|key| counts[key].as_u64()).fold(0, u64::saturating_add);
        let (read, written) = ("cache_read_input_tokens", "cache_creation_input_tokens");
        let usage = Usage::new()
            .input_tokens(sum(&["input_tokens", read, written, "prompt_tokens", "promptTokenCount"]))
            .output_tokens(sum(&["output_tokens", "completion_tokens", "candidatesTokenCount", "thoughtsTokenCount"]))
            .cached_input_tokens(sum(&[read, "cachedContentTokenCount"]))
            .cache_creation_input_tokens(sum(&[written]));
        self.cost(&usage, None)
    }
}

/// Who makes a model that nobody can run on their own machine, and its name without a proxy's prefix.
fn maker(name: &str) -> Option<(&'static Vendor, &str)> {
    let name = name.rsplit('/').next().filter(|name| !name.starts_with("gpt-oss"))?;
    let families = [("claude", "anthropic"), ("gemini", "gemini"), ("gpt-", "openai")];
    let (_, maker) = families.into_iter().find(|(family, _)| name.starts_with(family))?;
    Some((Vendor::named(maker)?, name))
}

/// Cached input with no price of its own costs as other input does.
fn dollars(cost: Cost, [input, output, read, write]: [Option<f64>; 4]) -> Option<f64> {
    let (input, output) = (input?, output?);
    let uncached = cost.input_tokens.saturating_sub(cost.cache_read_tokens).saturating_sub(cost.cache_write_tokens);
    let parts = [
        (uncached, input),
        (cost.output_tokens, output),
        (cost.cache_read_tokens, read.unwrap_or(input)),
        (cost.cache_write_tokens, write.unwrap_or(input)),
    ];
    Some(parts.iter().map(|(tokens, price)| *tokens as f64 * price).sum())
}

fn size_of_calls(reply: &Reply) -> usize {
    reply.calls().iter().map(|call| call.name.len() + call.arguments.to_string().len()).sum()
}

/// The bytes of a request that a model reads as text.
pub(super) fn size_of_input(request: &Request) -> usize {
    let tools = request.tools.iter().map(|tool| tool.description.len() + tool.schema.to_string().len());
    let calls =
        request.messages.iter().map(|said| if let Message::Assistant(reply) = said { size_of_calls(reply) } else { 0 });
    request.size() + tools.chain(calls).sum::<usize>()
}
