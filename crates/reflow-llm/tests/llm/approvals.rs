//! Tool calls that somebody must agree to.

use std::sync::{Arc, Mutex};

use reflow_core::prelude::*;
use reflow_llm::{Agent, AgentTool, Decision, Reply, Scripted, ToolCall};
use reflow_outbox::{Signal, Status};
use serde_json::{Value, json};

use crate::{agent::results, jobs::Desk};

const APPROVAL: Signal<Decision> = Signal::new(Decision::SIGNAL);

type Paid = Arc<Mutex<Vec<u32>>>;

fn refund(paid: &Paid) -> AgentTool {
    let paid = paid.clone();
    let pay = node(move |cents: u32| {
        paid.lock().unwrap().push(cents);
        "paid"
    });
    AgentTool::node("Refunds", pay.named("refund"))
}

fn refunds(amounts: Value) -> Scripted {
    let amounts = amounts.as_array().unwrap().iter();
    Scripted::new([amounts.fold(Reply::default(), |reply, cents| reply.and_call("refund", json!({"value": cents})))])
        .then("done")
}

fn decide(call: &ToolCall) -> Decision {
    match call.arguments["value"].as_u64().unwrap() {
        100 => Decision::Approve,
        200 => Decision::Edit(json!({"value": 150})),
        _ => Decision::Deny("too much".into()),
    }
}

fn assert_decided(script: &Scripted) {
    let results = results(script);
    let edited = Ok("The approver changed the arguments to {\"value\":150}\npaid".into());
    assert_eq!(results[..3], [Ok("paid".into()), edited, Err("the call was denied: too much".into())]);
    assert!(results[3].as_ref().unwrap_err().contains("wrong arguments") && script.requests().len() == 2);
}

#[tokio::test]
async fn a_job_pauses_and_each_call_is_decided_apart() {
    let (desk, paid, script) = (Desk::new().await, Paid::default(), refunds(json!([100, 200, 300, "all"])));
    let agent = || {
        let agent = Agent::new("agent", script.clone()).tool(refund(&paid).needs_approval());
        agent.approver(node(|_| Decision::Approve))
    };
    for (open, paid_so_far) in [(3, &[][..]), (2, &[]), (1, &[150])] {
        let job = desk.attempt(agent()).await;
        let waits = desk.outbox.waits(desk.id).await.unwrap();
        assert_eq!((job.status, waits.len()), (Status::Paused, open), "{:?}", job.cause());
        assert_eq!(*paid.lock().unwrap(), paid_so_far);
        let last = waits.iter().max_by_key(|wait| &wait.path).unwrap();
        desk.outbox.answer(last.id, &APPROVAL, decide(&last.about().unwrap())).await.unwrap();
    }
    assert_eq!(desk.finish(agent()).await.value, "done");
    assert_eq!(*paid.lock().unwrap(), [150, 100]);
    assert_decided(&script);
}

#[tokio::test]
async fn an_inner_agents_call_pauses_the_job() {
    let (desk, paid, inner) = (Desk::new().await, Paid::default(), refunds(json!([100])));
    let outer = Scripted::new([Reply::call("clerk", json!({"value": "Pay."})), "Paid.".into()]);
    let agent = || {
        let clerk = Agent::new("clerk", inner.clone()).tool(refund(&paid).needs_approval());
        Agent::new("lead", outer.clone()).tool(AgentTool::node::<String, _>("Pays", clerk))
    };
    assert_eq!(desk.attempt(agent()).await.status, Status::Paused);
    desk.outbox.signal(desk.id, &APPROVAL, Decision::Approve).await.unwrap();
    assert_eq!(desk.finish(agent()).await.value, "Paid.");
    assert_eq!(*paid.lock().unwrap(), [100]);
}

#[tokio::test]
async fn outside_a_job_the_approver_decides() {
    let (paid, script) = (Paid::default(), refunds(json!([100, 200, 300, "all"])));
    let agent = Agent::new("agent", script.clone()).tool(refund(&paid).needs_approval());
    let failure = run(&agent, "go").await.unwrap_err();
    assert!(failure.to_string().contains("`approver`") && script.requests().is_empty());

    run(&agent.approver(node(|call| decide(&call))), "go").await.unwrap();
    assert_eq!(*paid.lock().unwrap(), [100, 150]);
    assert_decided(&script);
}

#[tokio::test]
async fn a_rule_picks_the_calls_and_a_failing_approver_lets_none_through() {
    let (paid, script) = (Paid::default(), refunds(json!([5, 500])));
    let agent = (Agent::new("agent", script.clone()).tool(refund(&paid)))
        .needs_approval_if(|call| call.arguments["value"].as_u64().is_none_or(|cents| cents > 10))
        .approver(try_node(|_| Err("gone home".into())));
    run(&agent, "go").await.unwrap();
    assert_eq!(
        (results(&script), paid.lock().unwrap().clone()),
        (vec![Ok("paid".into()), Err("gone home".into())], vec![5])
    );
}
