//! Writes the pages of some runs, and has `tests/page` use them in Chromium.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use futures::FutureExt;
use reflow_core::prelude::*;
use reflow_core::{Cost, Trace, TracePage, Usage};
use reflow_llm::{Agent, AgentTool, RecordContent, Reply, Scripted};
use serde_json::{Map, Value, json};

use crate::gates::GATED;
use crate::project::{Project, service};

const MARKUP: &str = "</script><!--<script><img src=x onerror=\"document.title='run'\">";

fn wait(name: impl Into<String>, millis: u64) -> impl Node<(), ()> {
    async_node(move |()| tokio::time::sleep(Duration::from_millis(millis)).map(Ok)).named(name.into())
}

fn line(name: &'static str, part: &str, length: u32) -> impl Node<(), ()> + use<> {
    let step = |number| node(|()| ()).named(format!("{part} {number}.")).boxed();
    pipeline(name, Vec::from_iter((1..=length).map(step)))
}

/// Calls a tool, and then answers.
fn agent(question: &'static str, answer: &str) -> impl Node<(), ()> + use<> {
    let cost = Cost::from(Usage { input_tokens: 900, output_tokens: 100 });
    let call = Reply::call("look_up", json!({"order": 9_007_199_254_740_993_u64, "note": question}));
    let model = Scripted::new([
        call.with_cost(cost.with_dollars(0.004)),
        Reply::new(answer).with_cost({
            let mut cached = cost;
            cached.cache_read_tokens = 800;
            cached.with_dollars(0.0015)
        }),
    ]);
    let look_up = node(|_: Map<String, Value>| "charged twice").named("look_up");
    let agent = Agent::new("clerk", model).system("Be brief.").tool(AgentTool::node("Finds an order", look_up));
    pipeline("answer", (node(move |()| question).named("ask"), agent, node(|_: String| ()).named("file")))
}

/// Fails twice, deep down and far below the first screen, with an error longer than the panel.
fn failing() -> impl Node<(), ()> {
    let draft = compose("draft_reply", (), async |(), _: ((), ()), cx| -> Result<()> {
        cx.usage(Usage { input_tokens: 1000, output_tokens: 200 });
        Err(format!("out of ink{}", "\nand of paper".repeat(400)).into())
    });
    let review = compose("review", draft.retry(2), async |draft, (): (), cx| {
        cx.hint("review.late", "the customer has waited a day");
        cx.run(draft, ((), ())).await
    });
    let verdict = pipeline("verdict", (pipeline("checkpoint", (pipeline("inspector", (review,)),)),));
    let gather = fork((wait("search", 50), wait("profile", 30))).named("gather");
    let answer = agent("Why was I \"charged\" twice?", "We will refund one charge.");
    pipeline("support", (gather, node(|_| ()).named("merge"), answer, line("import", "item", 80), verdict))
}

fn foreign() -> impl Node<(), ()> {
    let fail = compose("مراجعة الطلب!", (), async |(), (): (), cx| -> Result<()> {
        cx.hint(MARKUP, MARKUP);
        cx.attribute(MARKUP, MARKUP);
        cx.attribute("id", i64::MAX);
        cx.attribute("gen_ai.input.messages", "[null]");
        Err("فشل الطلب رقم 42!".into())
    });
    pipeline("texts", (wait("invoice\u{202e}fdp.exe", 1), wait(MARKUP, 1), agent(MARKUP, MARKUP), fail))
}

#[test]
#[ignore = "needs scripts/test-services"]
fn the_page_works_in_chromium() {
    // They stay, to be looked at after a failure.
    let pages = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pages");
    fs::create_dir_all(&pages).unwrap();
    let write = |name: &str, page: String| fs::write(pages.join(name), page).unwrap();
    let project = Project::with(GATED);
    let view = |run: &str, name: &str| {
        project.reflow(&["trace", "view", run, "--output", pages.join(name).to_str().unwrap(), "--no-open"], 0)
    };
    let trace = |graph: BoxNode<(), ()>, options: RunOptions| {
        let outcome = project.model.runtime.block_on(options.run(&graph, ()));
        outcome.map_or_else(|failure| failure.trace().clone(), |output| output.trace().clone())
    };
    let recorded = || RunOptions::new().extension(RecordContent);

    let failed = trace(failing().boxed(), recorded());
    write("failed.html", failed.to_html());
    project.write("saved.json", serde_json::to_vec(&failed).unwrap());
    view("saved.json", "saved.html");
    let texts = trace(foreign().boxed(), recorded());
    write("texts.html", TracePage::new(&texts).title(MARKUP).status(MARKUP).note(MARKUP).to_string());
    write("untimed.html", trace(agent("Why?", "Because.").boxed(), RunOptions::new().untimed()).to_html());
    write("long.html", trace(line("long", "step", 99_999).boxed(), RunOptions::new()).to_html());
    write("empty.html", Trace::default().to_html());
    let id = project.run(3);
    view(&id, "paused.html");
    project.reflow(&["approve", &id], 0);
    view(&id, "approved.html");

    let mut node = Command::new("node");
    node.args(["--test", "page.test.js"]).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/page"));
    node.env("REFLOW_TEST_CHROMIUM", service("REFLOW_TEST_CHROMIUM")).env("REFLOW_TEST_PAGES", &pages);
    let output = node.output().expect("cannot start node");
    let (out, err) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{out}{err}");
}
