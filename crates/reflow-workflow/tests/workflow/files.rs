#![cfg(unix)]

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use reflow_llm::{Reply, Scripted};
use reflow_workflow::{Input, Options};
use serde_json::json;

use crate::support::{Folder, assert_failed, assert_has};

fn project() -> Folder {
    Folder::apex("Read, Write, Edit, MultiEdit, Grep, Glob", "- {name: a, agent: worker}")
}

#[tokio::test]
async fn files_are_written_read_and_searched() {
    let folder = project().with(".gitignore", "build/").with("build/out.rs", "two");
    let calls = [
        ("Write", json!({"file_path": "src/deep/a.rs", "content": "one\ntwo\nthree\n"})),
        ("Read", json!({"file_path": "src/deep/a.rs", "offset": "2", "limit": 1})),
        ("Glob", json!({"pattern": "**/*.rs"})),
        ("Glob", json!({"pattern": "*.rs"})),
        ("Grep", json!({"pattern": "^TW", "glob": "*.rs", "ignore_case": true, "path": null})),
    ];
    let answers: Vec<_> = folder.answers(Options::new(), &calls).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(answers[1..], ["two\n", "src/deep/a.rs\n", "No files match.", "src/deep/a.rs:2:two\n"]);
}

#[tokio::test]
async fn edits_are_exact_whole_and_keep_line_ends_and_mode() {
    let folder = project().with("run.sh", "a\r\nb\r\nb\r\n");
    fs::set_permissions(folder.path("run.sh"), fs::Permissions::from_mode(0o750)).unwrap();
    let edit = |old, new| json!({"file_path": "run.sh", "old_string": old, "new_string": new});
    let calls = [
        ("Edit", edit("b", "lost")),
        ("MultiEdit", json!({"file_path": "run.sh", "edits": [edit("a", "lost"), edit("absent", "")]})),
        ("Edit", edit("a\nb", "c\nb")),
        (
            "MultiEdit",
            json!({"file_path": "run.sh", "edits": [{"old_string": "b", "new_string": "d", "replace_all": true}]}),
        ),
    ];
    let answers = folder.answers(Options::new(), &calls).await;
    assert_has(answers[0].as_ref().unwrap_err(), "occurs 2 times");
    assert_has(answers[1].as_ref().unwrap_err(), "edit 2 is not in the file");
    assert_eq!(folder.read("run.sh"), "c\r\nd\r\nd\r\n");
    assert_eq!(fs::metadata(folder.path("run.sh")).unwrap().permissions().mode() & 0o777, 0o750);
}

#[tokio::test]
async fn file_tools_stay_inside_the_project() {
    let (folder, outside) = (project().with(".reflow/runs", "hidden"), Folder::new(&[("secret", "hidden")]));
    symlink(outside.root(), folder.path("door")).unwrap();
    symlink(outside.path("secret"), folder.path("link")).unwrap();
    symlink(outside.path("new"), folder.path("dangling")).unwrap();
    let sibling = format!("../{}/secret", outside.root().file_name().unwrap().display());
    let paths = [
        &outside.path("secret").display().to_string(),
        &sibling,
        &format!("absent/../{sibling}"),
        "door/secret",
        "link",
        "dangling",
        "door/a/b",
        ".reflow/runs",
    ];
    let reads = paths.map(|path| ("Read", json!({"file_path": path})));
    let writes = paths
        .into_iter()
        .chain([".git/config", ".apex/config.yaml"])
        .map(|path| ("Write", json!({"file_path": path, "content": "x"})));
    let calls: Vec<_> = writes.chain(reads).chain([("Grep", json!({"pattern": ".", "path": "door"}))]).collect();
    for (answer, call) in folder.answers(Options::new(), &calls).await.iter().zip(&calls) {
        assert!(answer.is_err(), "{call:?}");
    }
    let searches = [("Grep", json!({"pattern": "hidden"})), ("Glob", json!({"pattern": "../**/secret"}))];
    assert_eq!(
        folder.answers(Options::new(), &searches).await,
        [Ok("No lines match.".into()), Ok("No files match.".into())]
    );
    assert_eq!((outside.read("secret"), fs::read_dir(outside.root()).unwrap().count()), ("hidden".into(), 1));
}

#[tokio::test]
async fn each_namespace_has_its_own_jail_that_the_model_cannot_move() {
    let agent = "task: x\nusing: [filesystem, filesystem_w]\ndefaults: {out: b}\njail: {filesystem: a, filesystem_w: ['{{ out }}']}
tools: [{name: set, arguments: out}]";
    let folder = Folder::agent(agent).with("a/x", "1").with("ab/x", "2").with("b/keep", "3");
    symlink(folder.path("b/keep"), folder.path("b/link")).unwrap();
    let calls = [
        ("set", json!({"out": "a"})),
        ("list_folder_contents", json!({"path": "a"})),
        ("create_file", json!({"path": "b/y"})),
        ("delete_file", json!({"path": "b/link"})),
        ("read_file", json!({"path": "ab/x"})),
        ("read_file", json!({"path": "b/keep"})),
        ("delete_file", json!({"path": "a/x"})),
    ];
    let answers = folder.answers(Options::new(), &calls).await;
    assert_eq!(answers.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, true, true, true, false, false, false]);
    assert_eq!([folder.read("a/x"), folder.read("b/keep"), folder.read("b/y")], ["1", "3", ""]);
    assert_failed(&folder.run(&Scripted::default(), Input::new().variable("out", "")).await, "came out empty");
}

#[tokio::test]
async fn writing_keeps_to_the_jail_for_reading_unless_it_has_its_own() {
    for using in ["[filesystem, filesystem_w]", "[filesystem_w]"] {
        let folder =
            Folder::agent(&format!("task: x\nusing: {using}\njail: {{filesystem: [pub]}}")).with("private.txt", "1");
        let calls = [("delete_file", json!({"path": "private.txt"})), ("create_file", json!({"path": "pub/new"}))];
        let answers = folder.answers(Options::new(), &calls).await;
        assert_has(answers[0].as_ref().unwrap_err(), "outside the allowed folders");
        assert_eq!([folder.read("private.txt"), folder.read("pub/new")], ["1", ""]);
    }
}

#[tokio::test]
async fn an_env_file_is_read_only_if_the_jail_names_it() {
    for (jail, is_read) in [("", false), ("jail: {filesystem: ['.', .env]}", true)] {
        let folder = Folder::agent(&format!("task: x\nusing: filesystem\n{jail}")).with(".env", "KEY=1");
        let answers = folder.answers(Options::new(), &[("read_file", json!({"path": ".env"}))]).await;
        assert_eq!(answers[0].is_ok(), is_read, "{answers:?}");
    }
}

#[test]
fn includes_stay_inside_the_agents_folder() {
    let (folder, outside) = (Folder::agent("task: x {% include 'link' %}"), Folder::new(&[("secret", "hidden")]));
    symlink(outside.path("secret"), folder.path("link")).unwrap();
    folder.assert_problem("outside the agent's folder");
}

#[tokio::test]
async fn a_jail_path_from_an_earlier_model_stays_under_the_authors_folder() {
    let folder = Folder::new(&[
        ("workflow.yml", "name: w\nactors: {pick: , write: }"),
        ("pick.yml", "task: x\ntools: [{name: pick, complete_task: true, arguments: name}]"),
        ("write.yml", "task: x\nusing: filesystem_w\njail: {filesystem_w: 'out/{{ name }}'}"),
    ]);
    let script = |name| Scripted::new([Reply::call("pick", json!({"name": name})), Reply::new("done")]);
    assert_eq!(folder.run(&script("site"), Input::new()).await.error, None);
    assert_failed(&folder.run(&script(".."), Input::new()).await, "outside the allowed folders");
}

#[tokio::test]
async fn a_quoted_flag_is_taken_and_a_missing_folder_is_named() {
    let folder = Folder::apex("Edit, Glob", "- {name: a, agent: worker}").with("a.txt", "x x");
    let calls = [
        ("Edit", json!({"file_path": "a.txt", "old_string": "x", "new_string": "y", "replace_all": "true"})),
        ("Glob", json!({"pattern": "*", "path": "gone"})),
    ];
    assert_has(folder.answers(Options::new(), &calls).await[1].as_ref().unwrap_err(), "gone: ");
    assert_eq!(folder.read("a.txt"), "y y");
}
