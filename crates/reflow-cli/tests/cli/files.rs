//! `init`, `workflows`, `graph`, `validate`, `completions` and dry runs.

use serde_json::json;

use crate::project::{CHAIN, Project, assert_has, example, steps};

#[test]
fn a_new_project_validates_and_runs() {
    let project = Project::empty();
    assert_has(&project.reflow(&["init"], 0).out, &["wrote .apex/workflows/feature.yaml"]);
    assert_eq!(project.reflow(&["validate"], 0).out, "valid\n");
    assert_has(&project.reflow(&["workflows"], 0).out, &["bugfix", "feature", "refactor", "apex:feature"]);

    let run = project.json(&["run", "Add a login page", "--generator", "MODEL"], 0);
    assert_eq!(project.model.calls(), ["planning", "architecture", "implementation", "testing", "review"]);
    assert_eq!(run["outputs"]["planning"]["plan"], "some plan");
    assert_eq!(steps(&run).matches("succeeded").count(), 5);
}

#[test]
fn init_keeps_what_is_there() {
    let project = Project::empty();
    project.reflow(&["init"], 0);
    project.write(".apex/agents/planner.md", "mine");
    assert_eq!(project.reflow(&["init"], 0).out, "Every file is there already.\n");
    assert_eq!(std::fs::read_to_string(project.path(".apex/agents/planner.md")).unwrap(), "mine");
}

#[test]
fn validate_names_the_place_and_the_near_name() {
    let project = Project::with(&CHAIN.replace("dependsOn: second", "dependsOn: secnd"));
    let printed = project.reflow(&["validate", ".apex/workflows/chain.yaml"], 2);
    assert_has(&printed.err, &["chain.yaml:7:45: error: unknown stage `secnd`; did you mean `second`?"]);
    assert_eq!(printed.out, "1 error, 0 warnings\n");

    let report = project.json(&["validate"], 2);
    assert_eq!((&report["valid"], &report["problems"][0]["line"]), (&json!(false), &json!(7)));
}

#[test]
fn a_broken_workflow_does_not_hide_the_others() {
    let project = Project::with(CHAIN);
    project.write(".apex/workflows/broken.yaml", "name: broken\nstages: [");
    let printed = project.reflow(&["workflows", "--json"], 2);
    assert_eq!(printed.json()[0]["stages"], json!(["first", "second", "third"]));
    assert_has(&printed.err, &["broken.yaml:"]);
}

#[test]
fn graph_prints_mermaid() {
    let project = Project::with(CHAIN);
    let chart = project.reflow(&["graph", ".apex/workflows/chain.yaml"], 0).out;
    assert!(chart.starts_with("flowchart TD\n") && chart.matches("-->").count() == 2, "{chart}");
    assert_eq!(project.reflow(&["graph", "--workflow", "chain"], 0).out, chart);
}

#[test]
fn a_dry_run_needs_no_key_and_leaves_nothing() {
    let project = Project::empty();
    let layers = json!([["logic-check", "naming-check"], ["repair"], ["verdict"]]);
    assert_eq!(project.json(&["run", &example("change-review"), "--dry-run"], 0)["layers"], layers);
    assert_has(
        &project.reflow(&["run", &example("change-review"), "--dry-run"], 0).out,
        &["1. logic-check, naming-check"],
    );
    assert!(project.runs().is_empty() && !project.path(".reflow").exists());
}

#[test]
fn completions_cover_the_commands() {
    assert_has(&Project::empty().reflow(&["completions", "bash"], 0).out, &["approve", "--dry-run"]);
}
