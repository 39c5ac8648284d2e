//! Features that no example mixes: an agent whose tool needs approval, in a pool ordered by key, inside a child job,
//! behind a cache and an adaptive limit.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use reflow_core::prelude::*;
use reflow_llm::{Agent, AgentTool, Decision, ModelError, Provider, Reply, Request, ToolCall};
use reflow_outbox::{Filter, Kind, Outbox, Router, Signal, Waiting, idempotency_key, open_cache};
use reflow_test::Trial;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DAY: Kind<Vec<String>, Vec<String>> = Kind::new("day");
const DESK: Kind<Vec<String>, Vec<String>> = Kind::new("desk");
const APPROVAL: Signal<Decision> = Signal::new(Decision::SIGNAL);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Refund {
    customer: String,
    cents: u32,
}

/// Refunds what a ticket such as `ann: 500` asks for, and says how that went. Any other ticket is just thanked.
#[derive(Clone, Default)]
struct Clerk(Arc<Mutex<u32>>);

impl Provider for Clerk {
    fn name(&self) -> &str {
        "scripted"
    }

    fn model(&self) -> &str {
        "clerk"
    }

    async fn complete(&self, request: Request, _: &mut Context) -> Result<Reply, ModelError> {
        *self.0.lock().unwrap() += 1;
        let (customer, asked) = request.messages[0].text().split_once(": ").unwrap();
        Ok(match (asked.parse::<u32>(), &request.messages[1..]) {
            (Err(_), _) => Reply::new("thanks"),
            (Ok(cents), []) => Reply::call("refund", serde_json::json!({"customer": customer, "cents": cents})),
            (Ok(_), [.., result]) => Reply::new(result.text()),
        })
    }
}

/// Pays once for each key.
#[derive(Clone, Default)]
struct Bank(Arc<Mutex<Vec<(String, Refund)>>>);

fn routes(clerk: Clerk, bank: Bank, cache: Cache) -> Router {
    let refund = context_node(move |refund: Refund, cx| {
        let (key, mut paid) = (idempotency_key(cx).ok_or("not in a job")?, bank.0.lock().unwrap());
        if paid.iter().all(|(seen, _)| *seen != key) {
            paid.push((key, refund.clone()));
        }
        Ok(format!("paid {} {}", refund.customer, refund.cents))
    });
    let agent = Agent::new("clerk", clerk).tool(AgentTool::node("Refunds", refund.named("refund")).needs_approval());
    let answer = Arc::new(agent.limited(Limit::adaptive()).retry(3).cached(&cache, "clerk", 1));

    let desk = async_context_node(async move |tickets: Vec<String>, cx| {
        let customer = |ticket: &Envelope<String>| ticket.value.split(':').next().map(str::to_owned);
        let answers = collect(pool_by_key(answer.clone(), cx.envelope(tickets).into_items(), 4, customer)).await?;
        Ok(answers.into_iter().map(|answer| answer.value).collect())
    });
    Router::new().route(DAY, DESK.child()).route(DESK, desk.named("desk"))
}

fn tickets() -> Vec<String> {
    ["ann: 500", "bob: 9000", "ann: 70", "cy: hello"].map(String::from).into()
}

fn decide(call: ToolCall) -> Decision {
    if call.arguments["cents"] == 9000 { Decision::Deny("too much".into()) } else { Decision::Approve }
}

fn check(answers: &[String]) {
    assert_eq!([&answers[0], &answers[2]], ["paid ann 500", "paid ann 70"]);
    assert!(answers[1].contains("too much") && answers[3] == "thanks", "{answers:?}");
}

/// Waits until the newest child asks about refunds of just these amounts.
async fn asked(outbox: &Outbox, amounts: &[u64]) -> Result<Vec<Waiting>> {
    let cents = |wait: &Waiting| wait.about::<ToolCall>().unwrap().arguments["cents"].as_u64().unwrap();
    let look = async {
        loop {
            if let Some(child) = outbox.list(Filter::newest(1).kind(DESK.name())).await?.first() {
                let mut waits = outbox.waits(child.id).await?;
                waits.sort_by_key(cents);
                if waits.iter().map(cents).eq(amounts.iter().copied()) {
                    return Ok(waits);
                }
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), look).await?
}

async fn answer(outbox: &Outbox, amounts: &[u64]) -> Result<()> {
    for wait in asked(outbox, amounts).await? {
        outbox.answer(wait.id, &APPROVAL, decide(wait.about()?)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_restart_repeats_nothing_and_the_next_day_is_approved_afresh() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let database = folder.path().join("shop.db").display().to_string();
    let (clerk, bank) = (Clerk::default(), Bank::default());
    let start = async || -> Result<_> {
        let (outbox, cache) = (Outbox::open(&database).await?, open_cache(&database).await?);
        let worker = outbox.worker(routes(clerk.clone(), bank.clone(), cache)).start().await?;
        Ok((outbox, worker))
    };
    let paid = || Vec::from_iter(bank.0.lock().unwrap().iter().map(|(_, refund)| refund.cents));

    // Ann's second ticket waits behind her first.
    let (outbox, worker) = start().await?;
    let id = outbox.enqueue(DAY.job(tickets())).await?;
    answer(&outbox, &[500, 9000]).await?;
    asked(&outbox, &[70]).await?;
    worker.shutdown().await?;
    drop(outbox);

    let (outbox, worker) = start().await?;
    answer(&outbox, &[70]).await?;
    check(&outbox.wait(id).await?.output(DAY)?.value);
    assert_eq!((paid(), *clerk.0.lock().unwrap()), (vec![500, 70], 7));

    // Only the ticket that needed nobody's approval comes from the cache.
    let id = outbox.enqueue(DAY.job(tickets())).await?;
    answer(&outbox, &[500, 9000]).await?;
    answer(&outbox, &[70]).await?;
    check(&outbox.wait(id).await?.output(DAY)?.value);
    assert_eq!((paid(), *clerk.0.lock().unwrap()), (vec![500, 70, 500, 70], 13));
    Ok(worker.shutdown().await?)
}

#[tokio::test]
async fn the_parent_and_the_child_replay_with_no_model_and_no_bank() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let trial = |kind, clerk: Clerk, bank: Bank| {
        Trial::routed(kind, move || routes(clerk.clone(), bank.clone(), Cache::in_memory(10))).answer(&APPROVAL, decide)
    };
    for kind in [DAY, DESK] {
        let file = folder.path().join(kind.name());
        check(&trial(kind, Clerk::default(), Bank::default()).record(&file, tickets()).await??.value);

        let (clerk, bank) = (Clerk::default(), Bank::default());
        check(&trial(kind, clerk.clone(), bank.clone()).replay(&file)??.value);
        assert_eq!((*clerk.0.lock().unwrap(), bank.0.lock().unwrap().len()), (0, 0));
    }
    Ok(())
}
