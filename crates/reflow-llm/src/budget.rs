//! A limit on the tokens or the dollars of a run.

use std::{
    cell::RefCell,
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::future::BoxFuture;
use reflow_core::{Attribute, Context, Cost, Usage};

use crate::{ErrorClass, ModelError, Reply};

/// The attribute that tells a call in a job from every other, so that no budget counts it twice.
const RECEIPT: &str = "reflow.receipt";

/// That attribute's value, and what the call cost.
pub(crate) type Receipt = (i64, Cost);

/// A limit on all model calls in a run, in tokens or in dollars.
///
/// Give it to [`RunOptions::extension`](reflow_core::RunOptions::extension). Once it is spent no
/// call starts; those under way finish, and count. Clones share one count. In a job, what
/// agents and extractions spent in earlier attempts counts too.
#[derive(Debug, Clone)]
pub struct Budget {
    limit: Limit,
    spent: Arc<Mutex<Spent>>,
}

#[derive(Debug, Default)]
struct Spent {
    cost: Cost,
    receipts: HashSet<i64>,
    /// Only a till has this.
    list: Option<Vec<Receipt>>,
}

#[derive(Clone)]
enum Limit {
    Counted(Arc<dyn Fn(Cost) -> Option<String> + Send + Sync>),
    Asked(Arc<dyn Fn() -> BoxFuture<'static, Option<String>> + Send + Sync>),
}

impl std::fmt::Debug for Limit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl Budget {
    /// A budget of this many tokens, input and output together.
    pub fn new(tokens: u64) -> Self {
        Self::until(move |cost| {
            let used = cost.usage().total();
            (used >= tokens).then(|| format!("{used} of {tokens} tokens are used"))
        })
    }

    /// A budget of this many US dollars. A call that turns out to have no price ends it.
    pub fn dollars(dollars: f64) -> Self {
        Self::until(move |cost| match cost.dollars() {
            Some(spent) if spent < dollars => None,
            Some(spent) => Some(format!("${spent} of ${dollars} are used")),
            None => Some("a model has no known price; set `input_cost_per_token` and `output_cost_per_token`".into()),
        })
    }

    /// A budget by a rule of your own. Before each call `refusal` gets the cost so far, and may give a reason to stop.
    pub fn until(refusal: impl Fn(Cost) -> Option<String> + Send + Sync + 'static) -> Self {
        Self { limit: Limit::Counted(Arc::new(refusal)), spent: Arc::default() }
    }

    /// A budget that is kept elsewhere, as in a database that other processes share. Each call first awaits
    /// `refusal`, which may give a reason to stop.
    pub fn asking<F>(refusal: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Option<String>> + Send + 'static,
    {
        Self { limit: Limit::Asked(Arc::new(move || Box::pin(refusal()))), spent: Arc::default() }
    }

    /// The tokens used so far, failed and refused attempts included.
    pub fn spent(&self) -> Usage {
        self.cost().usage()
    }

    /// The same tokens by kind, and their price.
    pub fn cost(&self) -> Cost {
        self.count().cost
    }

    fn count(&self) -> MutexGuard<'_, Spent> {
        self.spent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, cost: Cost, receipt: Option<i64>) {
        let mut spent = self.count();
        if receipt.is_none_or(|receipt| spent.receipts.insert(receipt)) {
            spent.cost += cost;
            spent.list.iter_mut().for_each(|list| list.extend(receipt.map(|receipt| (receipt, cost))));
        }
    }

    /// A budget without a limit that collects receipts, if any budget here could want them.
    pub(crate) fn till(cx: &Context) -> Option<Self> {
        let till = cx.resource::<Self>().map(|_| Self::until(|_| None))?;
        till.count().list = Some(Vec::new());
        Some(till)
    }

    pub(crate) fn take_receipts(&self) -> Vec<Receipt> {
        self.count().list.take().unwrap_or_default()
    }
}

/// Counts calls that may be from an earlier attempt.
pub(crate) fn count(receipts: &[Receipt], cx: &Context) {
    for budget in cx.resources::<Budget>() {
        receipts.iter().for_each(|&(receipt, cost)| budget.add(cost, Some(receipt)));
    }
    catch_up(cx);
}

/// Counts the calls that the journal has stood in for.
pub(crate) fn catch_up(cx: &Context) {
    cx.take_replayed(|budget: &Budget, step| {
        if let Some(Attribute::Int(receipt)) = step.attribute(RECEIPT) {
            budget.add(step.cost(), Some(*receipt));
        }
    });
}

pub(crate) async fn check(cx: &mut Context) -> Result<(), ModelError> {
    let refuse = |refusal: Option<String>| refusal.map_or(Ok(()), |why| Err(ModelError::new(ErrorClass::Budget, why)));
    let ask = |budget: &Budget| if let Limit::Asked(ask) = &budget.limit { Some(ask()) } else { None };
    let questions = Vec::from_iter(cx.resources().filter_map(ask));
    for question in questions {
        refuse(question.await)?;
    }
    // Last, since other calls may have ended meanwhile.
    catch_up(cx);
    refuse(cx.resources().find_map(|budget: &Budget| match &budget.limit {
        Limit::Counted(refusal) => refusal(budget.cost()),
        Limit::Asked(_) => None,
    }))
}

/// Puts a call's cost on its step and against every budget around it.
pub(crate) fn charge(cost: Cost, cx: &mut Context) {
    cx.cost(cost);
    note([cost.usage()]);
    // 53 bits, which any reader of JSON keeps.
    let receipt =
        cx.journal().filter(|_| cost != Cost::default()).map(|_| (RandomState::new().hash_one(()) >> 11) as i64);
    receipt.into_iter().for_each(|receipt| cx.attribute(RECEIPT, receipt));
    for (index, budget) in cx.resources::<Budget>().enumerate() {
        // A subgraph may be given a clone of its caller's budget.
        if !cx.resources::<Budget>().take(index).any(|outer| Arc::ptr_eq(&outer.spent, &budget.spent)) {
            budget.add(cost, receipt);
        }
    }
}

tokio::task_local! {
    /// What has been charged inside the provider that is being polled.
    static INSIDE: RefCell<Vec<Usage>>;
}

fn note(charged: impl IntoIterator<Item = Usage>) {
    _ = INSIDE.try_with(|inside| inside.borrow_mut().extend(charged));
}

/// Awaits a provider, and gives the cost that is still to be charged.
///
/// A provider that calls models passes on the tokens of one of them or of all, in their reply or in
/// one of its own. Those are charged already.
pub(crate) async fn metered(
    call: impl Future<Output = Result<Reply, ModelError>>,
) -> (Result<Reply, ModelError>, Cost) {
    let (outcome, inside) = INSIDE.scope(RefCell::default(), async { (call.await, INSIDE.with(RefCell::take)) }).await;
    let cost = outcome.as_ref().map_or_else(ModelError::cost, Reply::cost);
    let is_charged = inside.contains(&cost.usage()) || inside.iter().copied().sum::<Usage>() == cost.usage();
    note(inside);
    (outcome, if is_charged { Cost::default() } else { cost })
}
