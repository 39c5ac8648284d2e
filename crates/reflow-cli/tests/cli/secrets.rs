//! Secrets in tasks, replies and variables.

use std::fs;

use serde_json::json;

use crate::daily::records;
use crate::gates::GATED;
use crate::model::Script;
use crate::project::{Project, assert_has};
use crate::running::SHELL;

const KEY: &str = "sk-test-0123456789";

#[test]
fn a_known_secret_is_in_no_record() {
    let mut project = Project::with(SHELL);
    project.environment.push(("OPENAI_API_KEY", KEY.into()));
    project.write("key.txt", KEY);
    project.model.script("work", Script::Call("Bash", json!({ "command": "cat key.txt; exit 1" })));
    let printed = project.reflow(&["run", &format!("Try {KEY}"), "-g", "MODEL", "--allow-shell", "-v"], 0);
    assert_has(&printed.err, &["[secret]"]);
    let stored = project.stored();
    assert_has(&stored, &["cat key.txt"]);
    for text in records(&project).into_iter().chain([stored, printed.out, printed.err]) {
        assert!(!text.contains(KEY));
    }

    project.model.script("work", Script::Say("It is sk-test-0123456789."));
    assert_eq!(project.reflow(&["run", "the task", "-g", "MODEL", "-q"], 0).out, "It is [secret].\n");
    assert!(records(&project).into_iter().chain([project.stored()]).all(|text| !text.contains(KEY)));
}

/// An agent that is shown its variable, says it, hands it to a command that prints it, and gives up with it.
fn indiscreet(variable: &str) -> Project {
    let project = Project::empty();
    let tools = format!("[{{name: show, print: true, tool: 'echo {{{{ {variable} }}}} | tee got'}}]");
    project.write("actor.yml", format!("task: Use {{{{ {variable} }}}}\nusing: task\ntools: {tools}"));
    let replies =
        json!([KEY, {"call": "show"}, {"call": "task_failed", "with": {"reason": format!("{KEY} is wrong")}}]);
    project.write("replies.yml", json!({ "actor": replies }).to_string());
    project
}

#[test]
fn a_variable_that_is_named_as_a_secret_is_not_shown() {
    let state = json!({ "login": { "user": "ada", "Password": KEY } }).to_string();
    for (variable, options) in [("api_token", ["--api-token", KEY]), ("login.Password", ["--start-state", &state])] {
        let project = indiscreet(variable);
        let printed =
            project.reflow(&[&["run", "actor.yml", "-g", "replay/replies.yml", "-v"][..], &options].concat(), 1);
        assert_has(&printed.out, &["[secret] is wrong"]);
        assert_eq!(fs::read_to_string(project.path("got")).unwrap().trim(), KEY);
        for text in records(&project).into_iter().chain([printed.out, printed.err]) {
            assert!(!text.contains(KEY), "{text}");
        }
    }
    let printed =
        indiscreet("issue_key").reflow(&["run", "actor.yml", "-g", "replay/replies.yml", "--issue-key", KEY], 1);
    assert_has(&printed.out, &[KEY]);
}

#[test]
fn a_key_from_the_environment_is_not_stored_by_way_of_a_variable() {
    let mut project = Project::with(&GATED.replace("draft, agent: writer", "draft, agent: writer, inputs: [header]"));
    project.environment.push(("DEPLOY_TOKEN", KEY.into()));
    project.model.script("draft", Script::Say("It is sk-test-0123456789, not [reflow-secret:DEPLOY_TOKEN]."));
    let run = ["run", ".", "--task", "Ship", "--header", &format!("Bearer {KEY}"), "-g", "MODEL"];
    project.reflow(&run, 3);
    project.reflow(&run, 3);
    let environment = std::mem::take(&mut project.environment);
    assert_has(&project.reflow(&["approve", "last"], 2).err, &["DEPLOY_TOKEN"]);
    assert_eq!(project.json(&["reject", "last"], 0)["status"], "failed");

    project.environment = environment;
    project.reflow(&["approve", &crate::project::id(&project.runs()[1]), "--reason", KEY], 0);
    assert_eq!(project.model.calls(), ["draft", "draft", "publish"]);
    assert_has(
        &project.model.prompts()[2],
        &[&format!("Bearer {KEY}"), &format!("{KEY}, not [reflow-secret:DEPLOY_TOKEN].")],
    );
    assert!(records(&project).into_iter().chain([project.stored()]).all(|text| !text.contains(KEY)));
}

#[test]
fn an_agent_that_gives_up_with_a_key_does_not_store_it() {
    let mut project = Project::with(SHELL);
    project.environment.push(("DEPLOY_TOKEN", KEY.into()));
    project.model.script("work", Script::Call("fail_stage", json!({ "reason": KEY, KEY: 1 })));
    project.run(1);
    assert!(records(&project).into_iter().chain([project.stored()]).all(|text| !text.contains(KEY)));
}
