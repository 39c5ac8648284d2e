//! The file, search and shell tools.

use std::{fs, os::unix::fs::symlink, time::Duration};

use reflow_core::run;
use reflow_llm::{Agent, AgentTool, FileEdit, Files, Reply, Scripted, Shell};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{agent::results, in_environment};

/// Each file holds `text`.
fn folder(names: &[&str]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for path in names.iter().map(|name| folder.path().join(name)) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "text").unwrap();
    }
    folder
}

/// What the model is told of these calls, made in one reply.
async fn answers(tools: Vec<AgentTool>, calls: &[(&str, Value)]) -> Vec<Result<String, String>> {
    let first = Reply::call(calls[0].0, calls[0].1.clone());
    let reply = calls[1..].iter().fold(first, |reply, (name, arguments)| reply.and_call(*name, arguments.clone()));
    let script = Scripted::new([reply, "done".into()]);
    run(&Agent::new("agent", script.clone()).tools(tools), "go").await.unwrap();
    results(&script)
}

#[tokio::test]
async fn an_agent_writes_edits_finds_and_deletes_in_the_order_that_it_asked() {
    let folder = folder(&[]);
    let calls = [
        ("write_file", json!({"path": "src/a.rs", "content": "one\ntwo\n"})),
        ("edit_file", json!({"path": "src/a.rs", "edits": [{"old_string": "two", "new_string": "three"}]})),
        ("read_file", json!({"path": "src/a.rs", "offset": 2})),
        ("list_folder", json!({})),
        ("glob", json!({"pattern": "**/*.rs"})),
        ("grep", json!({"pattern": "^TH", "ignore_case": true})),
        ("delete_file", json!({"path": "src/a.rs"})),
        ("read_file", json!({"path": "src/a.rs"})),
    ];
    let answers = answers(Files::open(&folder).unwrap().writable().tools(), &calls).await;
    assert_eq!(answers[2..6], ["three\n", "src/\n", "src/a.rs\n", "src/a.rs:2:three\n"].map(|text| Ok(text.into())));
    assert!(answers[7].as_ref().unwrap_err().starts_with("src/a.rs: No such file"), "{answers:?}");
}

#[test]
fn files_are_only_read_by_default() {
    let folder = folder(&["a"]);
    let files = Files::open(&folder).unwrap();
    assert_eq!(Vec::from_iter(files.tools().iter().map(AgentTool::name)), ["read_file", "list_folder", "glob", "grep"]);
    assert!(files.write("a", "").is_err() && files.delete("a").is_err());
    for path in ["a", "absent"].map(|name| folder.path().join(name)) {
        assert!(Files::open(&path).unwrap_err().to_string().contains(path.to_str().unwrap()));
    }
}

#[test]
fn writing_is_never_wider_than_reading_unless_asked() {
    let (outside, folder) = (folder(&["a"]), folder(&["pub/a", "private", ".git/config", "out/a"]));
    let outside = outside.path().join("a").display().to_string();
    let files = Files::open(&folder).unwrap().writable().readable_in(["pub", ".git", &outside]).unwrap();
    files.write("pub/b", "").unwrap();
    for path in ["private", "pub/../private", ".git/config", &outside] {
        assert!(files.write(path, "").is_err() && files.delete(path).is_err(), "{path}");
    }
    assert_eq!(files.read(&outside, None, None).unwrap(), "text");

    let files = files.writable_in(["out", ".git"]).unwrap();
    let edit = FileEdit { old_string: "text".into(), new_string: String::new(), replace_all: false };
    assert!(files.edit("out/a", &[edit]).is_err() && files.write("pub/c", "").is_err());
    assert!(files.write(".git/config", "").is_err());
    files.write("out/a", "").unwrap();
}

#[test]
fn env_files_are_closed_unless_named() {
    let closed = [".env", "app/.ENV.local", ".env-prod", ".envrc", "prod.env"];
    let open = [".env.example", "py/.env/bin/activate", "src/env.rs"];
    let folder = folder(&[&closed[..], &open].concat());
    symlink(".env", folder.path().join("link")).unwrap();
    let files = Files::open(&folder).unwrap().writable();
    for path in closed.into_iter().chain(["link"]) {
        assert!(files.read(path, None, None).unwrap_err().to_string().contains("may hold secrets"), "{path}");
        assert!(files.write(path, "").is_err() && files.grep(path, ".", None, false).is_err(), "{path}");
    }
    assert!(files.delete(".env").is_err());
    assert_eq!(files.grep(".", "text", None, false).unwrap(), open.map(|path| format!("{path}:1:text\n")).concat());

    let files = files.readable_in([".", ".env"]).unwrap();
    assert_eq!(files.read(".env", None, None).unwrap(), "text");
    assert!(files.read("prod.env", None, None).is_err() && files.write(".env", "").is_err());
}

#[tokio::test]
async fn the_shell_runs_only_what_is_allowed_and_without_secrets() {
    if !in_environment(&[("OPENAI_API_KEY", "key"), ("REFLOW_DATABASE_URL", "url"), ("COLOUR", "red")]) {
        return;
    }
    let folder = folder(&["a"]);
    let shell = Shell::new(folder.path()).tool(async |command| !command.starts_with("rm"));
    let commands = ["rm a", "cat a", "echo $OPENAI_API_KEY$REFLOW_DATABASE_URL$COLOUR", "echo no >&2; exit 3", "true"];
    let answers = answers(vec![shell], &commands.map(|command| ("shell", json!({"command": command})))).await;
    assert!(answers[0].as_ref().unwrap_err().contains("not allowed"));
    let expected = [Ok("text"), Ok("red"), Err("EXIT CODE: 3\nERROR: no"), Ok("(no output)")];
    assert_eq!(answers[1..], expected.map(|answer| answer.map(Into::into).map_err(Into::into)));
}

#[tokio::test]
async fn a_command_is_stopped_at_its_timeout() {
    let folder = folder(&[]);
    let shell = Shell::new(folder.path()).timeout(Duration::from_millis(50)).tool(async |_| true);
    let answers = answers(vec![shell], &[("shell", json!({"command": "sleep 600"}))]).await;
    assert_eq!(answers, [Err("STOPPED: it ran for more than 50ms".into())]);
}
