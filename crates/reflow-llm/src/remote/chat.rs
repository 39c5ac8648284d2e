//! The one [`Provider`] for all chat protocols.

use std::{
    str::FromStr,
    sync::atomic::{AtomicBool, Ordering},
    time::Instant,
};

use futures::StreamExt;
use reflow_core::Context;
use rig_core::{
    DynModel,
    completion::ReplayTarget,
    driver,
    operation::Completion,
    streaming::{Item, StreamEvent, Streamed},
    wire::{Encoded, Wire, WireFrame},
};

use super::{
    connection::Connection,
    decode::decode,
    encode::{encode, nest_for_gemini},
    reframe::{LONGEST_REPLY, TooLong},
    spec::{Spec, SpecError},
};
use crate::{
    ErrorClass, Model, ModelError, Provider, Reply, Request,
    reasoning::{self, Hider},
    vendor::Protocol,
};

/// Anthropic requires a cap. This one is for models whose own limit rig does not know.
const FALLBACK_MAX_TOKENS: u64 = 4096;

impl Model {
    /// Reads the key and the endpoint from the environment, where the spec gives none. Nothing is
    /// sent until the first call. `"provider/model".parse()` does the same from a string.
    pub fn connect(spec: Spec) -> Result<Self, SpecError> {
        Chat::connect(spec).map(Self::from)
    }
}

impl FromStr for Model {
    type Err = SpecError;

    fn from_str(spec: &str) -> Result<Self, SpecError> {
        Self::connect(spec.parse()?)
    }
}

struct Chat {
    connection: Connection,
    model: DynModel<Completion>,
    /// Knows which attachments the model takes.
    target: Box<dyn ReplayTarget + Send>,
    /// Whether its last text closed reasoning that it had not opened.
    closes_reasoning: AtomicBool,
}

impl Chat {
    fn connect(spec: Spec) -> Result<Self, SpecError> {
        let mut connection = Connection::new(spec)?;
        let (protocol, name) = (connection.spec.vendor.protocol, connection.spec.model.clone());
        let params = &mut connection.spec.params;
        if let Some(stop) = params.get_mut("stop").filter(|stop| !stop.is_array() && !stop.is_null()) {
            *stop = vec![stop.as_str().map_or_else(|| stop.to_string(), str::to_owned)].into();
        }
        Ok(match protocol {
            Protocol::Ollama => {
                // Left to itself, Ollama silently drops whatever does not fit the context.
                for field in ["truncate", "shift"] {
                    if !connection.spec.params.contains_key(field) {
                        connection.add_field(field, false);
                    }
                }
                Self::new(connection.ollama().native_completion(name), connection)
            }
            Protocol::Gemini => {
                *params = nest_for_gemini(std::mem::take(params));
                Self::new(connection.gemini().completion(name), connection)
            }
            Protocol::Anthropic => {
                if let Some(stop) = params.shift_remove("stop") {
                    params.insert("stop_sequences".into(), stop);
                }
                let mut model = connection.anthropic().completion(name);
                model.wire.default_max_tokens.get_or_insert(FALLBACK_MAX_TOKENS);
                Self::new(model, connection)
            }
            Protocol::OpenAi(dialect) if connection.uses_responses => {
                store_nothing(&mut connection);
                Self::new(connection.openai(dialect).responses(name), connection)
            }
            Protocol::OpenAi(dialect) => Self::new(connection.openai(dialect).chat(name), connection),
        })
    }

    fn new<W>(model: driver::Model<W>, connection: Connection) -> Self
    where
        W: Wire<Op = Completion, Payload = Encoded, Frame = WireFrame> + ReplayTarget + Clone + Send + 'static,
    {
        let closes_reasoning = reasoning::is_known_to_close(connection.spec.model()).into();
        Self { connection, target: Box::new(model.wire.clone()), model: model.erase(), closes_reasoning }
    }

    async fn read(&self, stream: &mut Streamed<Completion>, cx: &mut Context) -> Result<(), ModelError> {
        let connection = &self.connection;
        let mut start = Some(Instant::now());
        let (mut received, mut hider) = (0, Hider::new(self.closes_reasoning.load(Ordering::Relaxed)));
        while let Some(item) = stream.next().await {
            if let Some(start) = start.take_if(|_| item.is_ok()) {
                cx.attribute("gen_ai.response.time_to_first_chunk", start.elapsed().as_secs_f64());
            }
            match item {
                Ok(Item::Event(StreamEvent::Text { text, .. })) => {
                    received += text.len();
                    hider.push(&text, |text| cx.delta(text));
                }
                Ok(Item::Event(StreamEvent::Reasoning { text, .. })) => {
                    received += text.len();
                    hider.expect_no_lone_mark();
                }
                Ok(Item::Event(StreamEvent::Arguments { json, .. })) => received += json.len(),
                Ok(_) => {}
                Err(error) => {
                    let cost = connection.cost_so_far(&stream.partial().raw);
                    return Err(connection.failed(&error, received > 0).with_cost(cost));
                }
            }
            if received > LONGEST_REPLY {
                return Err(connection.error(ErrorClass::TokenCap, &TooLong.to_string()));
            }
        }
        hider.flush(|text| cx.delta(text));
        Ok(())
    }
}

/// Unlike Chat Completions, the Responses API keeps every conversation unless told not to.
fn store_nothing(connection: &mut Connection) {
    if connection.spec.params.contains_key("store") {
        return;
    }
    // If rig sees the setting it asks for encrypted reasoning, which only some models have.
    if connection.spec.listing().is_none_or(|model| model.reasoning.supported) {
        connection.spec.params.insert("store".into(), false.into());
    } else {
        connection.add_field("store", false);
    }
}

impl Provider for Chat {
    fn name(&self) -> &str {
        self.connection.spec.provider()
    }

    fn model(&self) -> &str {
        self.connection.spec.model()
    }

    fn lacks_price(&self) -> bool {
        self.connection.lacks_price()
    }

    async fn complete(&self, request: Request, cx: &mut Context) -> Result<Reply, ModelError> {
        let (connection, choice) = (&self.connection, request.tool_choice.clone());
        connection.describe(cx);
        cx.attribute("gen_ai.request.stream", true);
        let input_bytes = super::price::size_of_input(&request);
        let mut stream = connection.open(&self.model, encode(request, &connection.spec, &*self.target)?)?;
        connection.in_time(std::pin::pin!(self.read(&mut stream, cx))).await?;
        let response = stream.finish().await.map_err(|error| connection.failed(&error, true))?;
        if let Some(id) = response.response_id() {
            cx.attribute("gen_ai.response.id", id.to_owned());
        }
        let mut reply = decode(response, &choice, connection)?;
        if !reply.text.is_empty() {
            self.closes_reasoning.store(reasoning::after_unopened(&reply.text).is_some(), Ordering::Relaxed);
        }
        if reply.cost.usage().total() == 0 && reply.cost.known_dollars() == 0.0 {
            reply.cost = connection.estimate(input_bytes, &reply);
            cx.attribute("reflow.usage.estimated", true);
        }
        Ok(reply)
    }
}
