//! What a run may spend, given what the history says is gone.

use std::sync::Arc;

use anyhow::Result;
use futures::FutureExt;
use reflow_llm::Budget;
use reflow_workflow::Options;

use crate::history::{Entry, History, Order, Spending, Totals};
use crate::terminal::dollars;

/// The order's models and limits, as if nothing had been spent.
pub fn unspent(order: &Order) -> Options {
    let options = order.generator.iter().cloned().fold(Options::new(), Options::generator);
    let options = order.max_tokens.into_iter().fold(options, Options::max_tokens);
    order.max_cost.into_iter().fold(options, Options::max_cost).spent_today(0.0)
}

/// The same, after the run's `log` so far and today's other runs.
pub async fn remaining(history: &History, order: &Order, log: &[Entry]) -> Result<Options> {
    let today = if order.definition.daily_budget().is_some() { history.spent_today().await? } else { 0.0 };
    Ok(unspent(order).spent_before(Totals::of(log).cost).spent_today(today))
}

/// The workflow counts only its own calls. Before each of them, this counts those of all runs in any process.
pub(super) fn daily(budget: f64, spending: Arc<Spending>) -> Budget {
    Budget::asking(move || {
        spending.clone().today().map(move |spent| match spent {
            Ok(spent) if spent < budget => None,
            Ok(spent) => Some(format!("reached the daily budget of ${budget} with {} spent", dollars(spent))),
            Err(error) => Some(format!("{error:#}")),
        })
    })
}
