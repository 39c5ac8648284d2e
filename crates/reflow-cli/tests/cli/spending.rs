//! Cost, raised limits, and the daily budget.

use serde_json::json;

use crate::gates::GATED;
use crate::model::Script;
use crate::project::{CHAIN, Project, assert_has, id, steps};
use crate::running::held;
use crate::serving::database;

/// Each reply costs $0.25.
fn priced(project: &Project) -> String {
    format!("{}&input_cost_per_token=0.01&output_cost_per_token=0.02", project.model.spec())
}

#[test]
fn the_cost_is_shown() {
    let project = Project::with(CHAIN);
    assert_has(&project.reflow(&["run", "the task", "-g", &priced(&project)], 0).out, &["54 tokens, $0.7500"]);
    assert_has(&project.reflow(&["status", "last"], 0).out, &["$0.7500"]);
    assert_eq!(project.json(&["status", "last"], 0)["cost"], 0.75);
}

#[test]
fn limits_cover_the_whole_run_and_can_be_raised() {
    for (limit, option, [some, enough]) in
        [("maxTokensPerTask: 10", "--max-tokens", ["30", "100"]), ("maxCostPerTask: 0.2", "--max-cost", ["0.4", "$1"])]
    {
        let project = Project::with(CHAIN);
        project.limit(limit);
        project.reflow(&["run", "the task", "-g", &priced(&project)], 1);
        project.reflow(&["resume", "last"], 1);
        project.reflow(&["resume", "last", option, "0"], 2);
        assert_eq!(project.model.calls(), ["first"]);
        project.reflow(&["resume", "last", option, some], 1);
        assert_has(project.json(&["resume", "last"], 1)["error"].as_str().unwrap(), &["third", some]);
        project.reflow(&["resume", "last", option, enough], 0);
        assert_eq!(project.model.calls(), ["first", "second", "third"]);
    }
}

fn holds_a_daily_budget(project: &Project) {
    project.limit("dailyBudget: 1");
    let run = ["run", "the task", "-g", &priced(project)];
    project.reflow(&run, 0);
    let stopped = project.json(&run, 1);
    assert_eq!(steps(&stopped), "first succeeded, second failed, third cancelled");
    assert_has(stopped["error"].as_str().unwrap(), &["daily budget"]);

    assert_has(&project.reflow(&["resume", "last"], 2).err, &["daily budget"]);
    assert_eq!(project.reflow(&["prune", "--older-than", "0s"], 0).out, "deleted 2 runs\n");
    assert_has(&project.reflow(&run, 2).err, &["daily budget"]);

    let server = project.spawn(&["serve", "-g", run[3]]);
    server.out.wait_for("serving");
    let served = id(&project.json(&["trigger", "manual", "the task"], 0)[0]);
    assert_has(project.wait_for_status(&served, "failed")["error"].as_str().unwrap(), &["daily budget"]);
    assert_eq!(project.model.calls().len(), 4);
}

#[test]
fn the_daily_budget_covers_all_runs() {
    holds_a_daily_budget(&Project::with(CHAIN));
}

#[test]
#[ignore = "needs scripts/test-services"]
fn the_daily_budget_covers_all_runs_on_postgres() {
    let mut project = Project::with(CHAIN);
    project.environment.push(("REFLOW_DATABASE_URL", database(&project)));
    holds_a_daily_budget(&project);
}

#[test]
fn a_run_stops_when_the_one_beside_it_uses_up_the_day() {
    let project = Project::with(CHAIN);
    project.limit("dailyBudget: 1");
    project.write(".apex/workflows/shell.yaml", crate::running::SHELL);
    project.model.script("work", held());
    let server = project.spawn(&["serve", "-g", &priced(&project), "--allow-shell"]);
    let slow = id(&project.json(&["trigger", "manual", "the task", "-w", "shell"], 0)[0]);
    project.wait_for_call("work");
    project.reflow(&["trigger", "manual", "the task"], 0);
    server.err.wait_for("third succeeded");
    project.write("go", "");
    assert_has(project.wait_for_status(&slow, "failed")["error"].as_str().unwrap(), &["daily budget"]);
    assert_eq!(project.model.calls().len(), 4);
}

/// The waiting run makes its next call as soon as the other process has ended.
fn counts_other_processes(project: &Project) {
    project.limit("dailyBudget: 1");
    project.write(".apex/workflows/shell.yaml", crate::running::SHELL);
    project.model.script("work", held());
    let slow = project.spawn(&["run", "the task", "-w", "shell", "-g", &priced(project), "--allow-shell", "-v"]);
    slow.err.wait_for("calls Bash");
    project.reflow(&["run", "the task", "-g", &priced(project)], 0);
    project.write("go", "");
    assert_has(&slow.ends_with(1).out, &["daily budget of $1 with $1.0"]);
    assert_eq!(project.model.calls().len(), 4);
}

#[test]
fn no_call_starts_once_another_process_has_used_up_the_day() {
    counts_other_processes(&Project::with(CHAIN));
}

#[test]
#[ignore = "needs scripts/test-services"]
fn no_call_starts_once_another_process_has_used_up_the_day_on_postgres() {
    let mut project = Project::with(CHAIN);
    project.environment.push(("REFLOW_DATABASE_URL", database(&project)));
    counts_other_processes(&project);
}

#[test]
fn a_local_model_is_free_and_a_proxy_slips_past_no_limit() {
    let project = Project::with(CHAIN);
    project.limit("maxCostPerTask: 0.00001");
    let run = |model: &str, more: &str, exit| {
        let generator = project.model.spec().replace("/test", model) + more;
        project.reflow(&["run", "the task", "-g", &generator], exit)
    };
    for (model, more) in [("/test", ""), ("/test", "&api_key=k&input_cost_per_token=0&output_cost_per_token=0")] {
        run(model, more, 0);
        assert_eq!(project.json(&["status", "last"], 0)["cost"], 0.0);
    }
    for listed in ["/claude-haiku-4-5", "/anthropic/claude-haiku-4-5"] {
        assert_has(&run(listed, "", 1).out, &["reached the cost limit"]);
    }
    for (model, more) in [("/claude-unlisted", ""), ("/our-alias", "&api_key=k"), ("/our-alias", "&header.x-key=k")] {
        assert_has(&run(model, more, 2).err, &["has no known price"]);
    }
}

#[test]
fn a_gate_can_be_rejected_with_no_budget_left() {
    let project = Project::with(GATED);
    project.limit("dailyBudget: 0.25");
    project.model.script("draft", Script::Say("A draft."));
    project.reflow(&["run", "the task", "-g", &priced(&project)], 3);
    assert_has(&project.reflow(&["approve", "last"], 2).err, &["daily budget"]);
    assert_eq!(project.json(&["reject", "last"], 0)["status"], json!("failed"));
}
