//! What a person at a terminal sees and is asked.

use std::fs::File;
use std::io::Write;

use axum::http::StatusCode;
use nix::pty::{Winsize, openpty};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::model::Script;
use crate::project::{CHAIN, Process, Project, Tap, assert_has, id};
use crate::running::SHELL;

/// Sets the title and the clipboard, clears the screen, rewrites the line and reverses the rest.
const UNRULY: &str = "a\x1b]0;title\x07\x1b]52;c;eA==\x07\u{9b}2J\rb\u{202e}c\nthird succeeded in 1ms";

pub struct Terminal {
    process: Process,
    pub keys: File,
    pub screen: Tap,
}

pub fn on_a_terminal(project: &Project, arguments: &[&str]) -> Terminal {
    let pty = openpty(&Winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    // The copies close on exec, so that other tests' processes do not inherit them.
    let (keys, end) = (File::from(pty.master.try_clone().unwrap()), || pty.slave.try_clone().unwrap());
    let process =
        Process::spawn(project.command(arguments).env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end()));
    Terminal { process, screen: Tap::on(keys.try_clone().ok()), keys }
}

#[track_caller]
fn assert_inert(text: &str) {
    for active in ["\x1b]", "\x07", "\u{9b}", "\rb", "\u{202e}", "\nthird succeeded in 1ms"] {
        assert!(!text.contains(active), "{active:?} is in {text:?}");
    }
}

#[test]
fn a_terminal_shows_colour_and_text_as_it_streams() {
    let project = Project::with(CHAIN);
    project.model.script("second", Script::Stall("A whole line\nand half a \x07line"));
    let terminal = on_a_terminal(&project, &["run", "the task", "-g", "MODEL"]);
    let screen = terminal.screen.wait_for("and half a \\u{7}line");
    assert_has(&screen, &["\x1b[32msucceeded", "A whole line"]);
    assert_inert(&screen);
    terminal.process.signal(Signal::SIGINT);
    terminal.process.ends_with(1);
    terminal.screen.wait_for("reflow resume");
}

#[test]
fn a_terminal_is_asked_before_a_command_runs() {
    let project = Project::with(SHELL);
    project.model.script("work", Script::Call("Bash", json!({ "command": "touch made #\rls" })));
    for (typed, is_allowed) in [("\n", false), ("y\n", true)] {
        let mut terminal = on_a_terminal(&project, &["run", "the task", "-g", "MODEL"]);
        assert_has(&terminal.screen.wait_for("Allow it? [y/N]"), &["touch made #\\rls"]);
        terminal.keys.write_all(typed.as_bytes()).unwrap();
        terminal.process.ends_with(0);
        assert_eq!(project.path("made").exists(), is_allowed);
    }
}

#[test]
fn always_covers_one_command_and_all_covers_any() {
    let project = Project::with(&CHAIN.replace("writer", "operator").replace(", outputs: [plan]", ""));
    for (stage, file) in [("first", "a"), ("second", "a"), ("third", "b")] {
        project.model.script(stage, Script::Call("Bash", json!({ "command": format!("printf x >> {file}") })));
    }
    let read = |file| std::fs::read_to_string(project.path(file)).unwrap_or_default();
    let mut terminal = on_a_terminal(&project, &["run", "the task", "-g", "MODEL"]);
    terminal.screen.wait_for("Allow it?");
    terminal.keys.write_all(b"always\n").unwrap();
    terminal.screen.wait_for(">> b\r\nAllow it?");
    terminal.keys.write_all(b"n\n").unwrap();
    terminal.process.ends_with(0);
    assert_eq!(["a", "b"].map(read), ["xx", ""]);

    let mut terminal = on_a_terminal(&project, &["run", "the task", "-g", "MODEL"]);
    terminal.screen.wait_for("Allow it?");
    terminal.keys.write_all(b"all\n").unwrap();
    terminal.process.ends_with(0);
    assert_eq!(["a", "b"].map(read), ["xxxx", "x"]);
}

#[test]
fn ctrl_c_ends_a_run_that_is_asking() {
    let project = Project::with(SHELL);
    project.model.script("work", Script::Call("Bash", json!({ "command": "touch made" })));
    let terminal = on_a_terminal(&project, &["run", "the task", "-g", "MODEL"]);
    terminal.screen.wait_for("Allow it?");
    terminal.process.signal(Signal::SIGINT);
    terminal.process.ends_with(1);
    assert!(!project.path("made").exists());
}

#[test]
fn an_agents_question_is_answered_at_the_terminal() {
    let project = Project::empty();
    project.write("agent.yml", "agent: You help.\ntask: Choose.\nusing: [inquire, task]\n");
    project.model.script(
        "",
        Script::Call("ask_for_single_choice", json!({ "question": "Which?", "choices": ["tea", "coffee"] })),
    );
    let mut terminal = on_a_terminal(&project, &["run", "agent.yml", "-g", "MODEL"]);
    terminal.screen.wait_for("Number:");
    terminal.keys.write_all(b"9\n2\n").unwrap();
    terminal.screen.wait_for("tokens");
    assert!(project.model.prompts()[1].ends_with("\ncoffee\n"), "{:?}", project.model.prompts());
}

#[test]
fn text_from_models_and_users_stays_text_in_every_command() {
    let project = Project::with(CHAIN);
    project.model.script("second", Script::Say(UNRULY));
    project.model.script("third", Script::Refuse(StatusCode::BAD_REQUEST, UNRULY));
    let printed = project.reflow(&["run", "--task", UNRULY, "-g", "MODEL", "--verbose"], 1);
    assert_has(&printed.out, &["a\\u{1b}]0;title"]);
    assert_inert(&(printed.out + &printed.err));

    let id = id(&project.runs()[0]);
    for command in [&["status"][..], &["status", &id], &["logs", &id], &["trace", "show", &id]] {
        assert_inert(&project.reflow(command, 0).out);
        assert_inert(&project.reflow(&[command, &["--json"]].concat(), 0).out);
    }
    assert_eq!(project.json(&["status", &id], 0)["steps"][1]["summary"], UNRULY);
}
