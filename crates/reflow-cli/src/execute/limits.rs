//! What a run may spend, given what the history says is gone.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use reflow_llm::Budget;
use reflow_workflow::Options;

use crate::history::{Entry, History, Order, Spending, Totals};
use crate::terminal::dollars;

/// How soon a run learns what other processes have spent.
const REFRESH: Duration = Duration::from_secs(1);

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

/// The workflow counts only its own calls. This also counts those of the runs beside it.
pub(super) fn daily(budget: f64, spending: Arc<Spending>) -> Budget {
    Budget::until(move |_| {
        let spent = spending.today();
        (spent >= budget).then(|| format!("reached the daily budget of ${budget} with {} spent", dollars(spent)))
    })
}

/// Keeps [`daily`] up to date. A database that is down stops the run by itself, at its next checkpoint.
pub(super) async fn follow(spending: Option<&Arc<Spending>>) -> Infallible {
    let Some(spending) = spending else { return std::future::pending().await };
    loop {
        tokio::time::sleep(REFRESH).await;
        // In a task, since a write that is dropped halfway could be made twice.
        let spending = spending.clone();
        _ = tokio::spawn(async move { spending.sync().await }).await;
    }
}
