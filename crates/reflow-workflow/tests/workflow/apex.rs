use std::time::Duration;

use reflow_core::{RunOptions, Usage, run};
use reflow_llm::{Reply, Scripted};
use reflow_workflow::{Input, Loader, Options, Progress, Report, Status};
use serde_json::json;
use tokio::time::Instant;

use crate::support::{Folder, assert_failed, assert_has, sleeper, statuses, task, tool_results};

async fn sleep_through(stages: &str) -> (Report, u64) {
    let start = Instant::now();
    let report =
        Folder::apex("", stages).run_with(&Loader::new().agent("nap", sleeper()), Options::new(), Input::new()).await;
    (report, start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn a_stage_starts_when_its_own_dependencies_end() {
    let stages = "- {name: a, agent: nap, description: 3}
- {name: b, agent: nap, description: 8}
- {name: c, agent: nap, description: 6, dependsOn: a}
- {name: d, agent: nap, dependsOn: [b, c]}";
    let (report, seconds) = sleep_through(stages).await;
    assert_eq!((report.status, seconds, report.steps[3].summary.as_str()), (Status::Succeeded, 9, "b+c"));
}

#[tokio::test(start_paused = true)]
async fn a_failure_lets_running_stages_finish_and_starts_no_more() {
    let stages = "- {name: a, agent: nap, description: 1!}
- {name: b, agent: nap, description: 5}
- {name: c, agent: nap, dependsOn: a}
- {name: d, agent: nap, dependsOn: b}";
    let (report, _) = sleep_through(stages).await;
    assert_eq!(statuses(&report), "a:failed b:succeeded c:cancelled d:cancelled");
    assert_failed(&report, "`main/a/nap` stopped in act: it broke");
}

#[tokio::test(start_paused = true)]
async fn each_attempt_has_the_whole_timeout() {
    let (report, seconds) = sleep_through("- {name: a, agent: nap, description: 1000, timeout: 100, retries: 2}").await;
    assert_failed(&report, "on attempt 3: timed out after 100s");
    assert_eq!(statuses(&report), "a:failed");
    assert!((301..=303).contains(&seconds), "{seconds}");
}

#[tokio::test(start_paused = true)]
async fn waits_between_attempts_grow_by_the_configured_factor() {
    let folder = Folder::apex("", "- {name: a, agent: nap, description: 0!}")
        .with(".apex/config.yaml", "limits: {maxRetries: 2, retryDelayMs: 1000, retryBackoffFactor: 20}");
    let start = Instant::now();
    let report = folder.run_with(&Loader::new().agent("nap", sleeper()), Options::new(), Input::new()).await;
    assert_failed(&report, "on attempt 3");
    assert!((10..=21).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_run_still_has_its_report() {
    let (folder, loader) = (
        Folder::apex("", "- {name: a, agent: nap}\n- {name: b, agent: nap, description: 9}"),
        Loader::new().agent("nap", sleeper()),
    );
    let (workflow, progress) =
        (loader.compile(&loader.load(folder.root()).unwrap(), Options::new()).unwrap(), Progress::new());
    let options = RunOptions::new().cancel_on(tokio::time::sleep(Duration::from_secs(2)));
    options.run(&workflow, Input::new().progress(&progress)).await.unwrap_err();
    assert_eq!(statuses(&progress.report()), "a:succeeded b:cancelled");
    assert_failed(&progress.report(), "cancelled");
}

#[tokio::test]
async fn missing_outputs_are_asked_for_again_and_reach_dependents_whole() {
    let folder = Folder::apex(
        "Read",
        "- {name: a, agent: worker, outputs: [plan, risk]}\n- {name: b, agent: worker, dependsOn: a}",
    );
    let plan = "{{ not a template }} ".repeat(100);
    let script = Scripted::new([
        Reply::call("submit_outputs", json!({"plan": plan})),
        Reply::call("submit_outputs", json!({"plan": plan, "risk": ["none"], "extra": 1})),
        Reply::new("built"),
    ]);
    let report = folder.run(&script, Input::new().task("add {{ 1 + 1 }}")).await;
    assert_eq!(json!(report.outputs), json!({"a": {"plan": plan, "risk": ["none"]}, "b": {}}));
    assert_has(script.requests()[1].messages[2].text(), "the output `risk` is missing");
    assert_has(&task(&script, 2), &plan);
    assert_has(&task(&script, 2), "add {{ 1 + 1 }}");
    assert_eq!(report.steps[1].summary, "built");
}

#[tokio::test]
async fn prose_is_never_scraped_for_outputs() {
    let folder = Folder::apex("Read", "- {name: a, agent: worker, outputs: verdict}");
    let script = Scripted::new(["verdict: wrong", "{}", r#"{"verdict": "right"}"#]);
    assert_eq!(folder.run(&script, Input::new()).await.outputs["a"], json!({"verdict": "right"}));
    assert_eq!(script.requests()[1].schema.as_ref().unwrap()["required"], json!(["verdict"]));
    assert_failed(
        &folder.run(&Scripted::new(["verdict: wrong", "{}", "{}", "{}"]), Input::new()).await,
        "`verdict` is missing",
    );
}

#[tokio::test]
async fn an_agent_gets_only_the_tools_that_it_lists() {
    let folder = Folder::apex("Read, Glob", "- {name: a, agent: worker}");
    let script = Scripted::new([Reply::call("Write", json!({"file_path": "x", "content": ""})), Reply::new("done")]);
    folder.run(&script, Input::new()).await;
    assert_eq!(
        script.requests()[0].tools.iter().map(|tool| tool.name.as_str()).collect::<Vec<_>>(),
        ["Read", "Glob", "fail_stage"]
    );
    assert!(tool_results(&script)[0].is_err() && !folder.path("x").exists());
}

#[tokio::test]
async fn limits_fail_the_run() {
    let call = Reply::call("Glob", json!({"pattern": "*"})).with_usage(Usage { input_tokens: 50, output_tokens: 10 });
    for (limits, cause, calls) in
        [("{maxTurns: 3}", "limit of 3 steps", 3), ("{maxTokensPerTask: 100}", "120 of 100 tokens", 2)]
    {
        let folder =
            Folder::apex("Glob", "- {name: a, agent: worker}").with(".apex/config.yaml", &format!("limits: {limits}"));
        let script = Scripted::new(vec![call.clone(); 9]);
        let report = folder.run(&script, Input::new()).await;
        assert_failed(&report, cause);
        assert_eq!((script.requests().len() as u64, report.usage.total()), (calls, calls * 60));
    }
}

#[tokio::test]
async fn one_workflow_serves_many_runs_at_once() {
    let echo = reflow_core::async_node(|input: reflow_workflow::StageInput| async move {
        tokio::task::yield_now().await;
        Ok(reflow_workflow::StageOutput::new("").output("task", input.task))
    });
    let (folder, loader) =
        (Folder::apex("", "- {name: a, agent: echo, outputs: task}"), Loader::new().agent("echo", echo));
    let workflow = loader.compile(&loader.load(folder.root()).unwrap(), Options::new()).unwrap();
    let runs =
        futures::future::join_all((0..20).map(|number| run(&workflow, Input::new().task(number.to_string())))).await;
    for (number, outcome) in runs.into_iter().enumerate() {
        assert_eq!(outcome.unwrap().value.outputs["a"]["task"], number.to_string());
    }
}
