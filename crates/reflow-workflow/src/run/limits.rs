//! What a run spends, and the limits on that.

use std::sync::{Arc, Mutex};

use reflow_core::{Context, Cost, Observer, Step};
use reflow_llm::Budget;

use super::Options;
use super::report::lock;
use crate::model::{Agent, CostLimit, Definition};

/// The cost of every step that it observes, and whether any was estimated. Clones share the count.
#[derive(Clone, Default)]
pub(super) struct Meter(Arc<Mutex<(Cost, bool)>>);

impl Meter {
    pub fn read(&self) -> (Cost, bool) {
        *lock(&self.0)
    }
}

impl Observer for Meter {
    fn start(&self, _: &Step, _: &Context) -> Option<Arc<dyn Observer>> {
        Some(Arc::new(self.clone()))
    }

    fn finish(&self, step: &Step, _: &Context) {
        let mut count = lock(&self.0);
        count.0 += step.cost();
        count.1 |= step.attribute("reflow.usage.estimated").is_some();
    }
}

/// The limits of a whole run, under the host's options.
#[derive(Clone)]
pub(super) struct Limits {
    tokens: Option<u64>,
    dollars: Option<f64>,
    /// The budget, and how much of it was gone at the start.
    daily: Option<(f64, f64)>,
    before: Cost,
}

impl Limits {
    pub fn new(definition: &Definition, options: &Options) -> Self {
        Self {
            tokens: options.max_tokens.or(definition.limits.tokens.map(u64::from)),
            dollars: options.max_cost.or(definition.limits.cost.as_ref().map(|limit| limit.dollars)),
            daily: definition.daily_budget().zip(options.spent_today),
            before: options.spent_before,
        }
    }

    pub fn budget(&self, meter: &Meter) -> Budget {
        let (limits, meter) = (self.clone(), meter.clone());
        Budget::until(move |counted| limits.refusal(counted, meter.read().0))
    }

    /// `counted` has the calls that a journal gave back. The host's figure also has those that it forgot.
    fn refusal(&self, counted: Cost, fresh: Cost) -> Option<String> {
        let told = self.before + fresh;
        let used = counted.usage().total().max(told.usage().total());
        let of_tokens = self.tokens.filter(|&tokens| used >= tokens);
        let of_day = |(daily, gone): (f64, f64)| reached("daily budget", daily, gone + fresh.known_dollars());
        (of_tokens.map(|tokens| format!("{used} of {tokens} tokens are used")))
            .or_else(|| reached("cost limit", self.dollars?, counted.known_dollars().max(told.known_dollars())))
            .or_else(|| of_day(self.daily?))
    }
}

fn reached(what: &str, limit: f64, spent: f64) -> Option<String> {
    (spent >= limit || limit.is_nan()).then(|| format!("reached the {what} of ${limit} with ${spent:.4} spent"))
}

/// Whether someone has set a limit in dollars that covers this agent.
pub(super) fn needs_price(definition: &Definition, agent: &Agent, options: &Options) -> bool {
    let mut limits = [&definition.limits.cost, &definition.limits.daily, &agent.cost].into_iter().flatten();
    options.is_limited || options.max_cost.is_some() || limits.any(|limit| !limit.is_default)
}

/// The budget of one attempt of an agent. Only its replies tell whether the program's own model has a price.
pub(super) fn of_agent(limit: Option<&CostLimit>, refuses_unpriced: bool) -> Budget {
    let limit = limit.map(|limit| limit.dollars);
    Budget::until(move |cost| match cost.dollars() {
        None if refuses_unpriced => Some("the model's replies have no price, so the cost limit cannot hold".to_owned()),
        _ => reached("cost limit", limit?, cost.known_dollars()),
    })
}
