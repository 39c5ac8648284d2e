use std::process::Command;

use reflow_core::prelude::*;
use reflow_test::Trial;

use crate::support::*;

const VERSION_1: &str = include_str!("recording-v1.json");

fn trial() -> Trial<u32, u32> {
    Trial::new(|| approved().then(absent("a").or(absent("b"))))
}

#[test]
fn a_file_of_version_1_replays_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for text in [VERSION_1.into(), format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n"))] {
        std::fs::write(&file, text).unwrap();
        assert_eq!(trial().replay(&file).unwrap().unwrap().value, 2);
    }
}

#[test]
fn a_damaged_or_newer_file_is_named_with_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cases = [
        (String::new(), "is damaged, or is no recording: EOF"),
        (VERSION_1[..VERSION_1.len() / 2].into(), "is damaged, or is no recording: EOF"),
        ("{}".into(), "missing field `reflow_recording`"),
        (VERSION_1.replace("\"gave\"", "\"got\""), "missing field `gave`"),
        (VERSION_1.replace("\"kind\":\"failed\"", "\"kind\":7"), "is damaged"),
        (r#"{"reflow_recording": 2, "steps": 7}"#.into(), "has format version 2; this Reflow reads version 1"),
    ];
    for (text, cause) in cases {
        std::fs::write(&file, text).unwrap();
        assert_has(trial().replay(&file).unwrap_err(), &[&file.path().display().to_string(), cause]);
    }
}

#[tokio::test]
async fn a_snapshot_is_recorded_only_when_the_switch_is_on() {
    const TEST: &str = "files::a_snapshot_is_recorded_only_when_the_switch_is_on";
    if let Some(file) = std::env::var_os("SNAPSHOT") {
        return assert_eq!(Trial::new(|| step("a")).snapshot(file, 1).await.unwrap().unwrap().value, 2);
    }
    let (_folder, file) = file();
    let in_a_process = |switch| {
        let mut test = Command::new(std::env::current_exe().unwrap());
        test.args([TEST, "--exact"]).env("SNAPSHOT", &file).env("REFLOW_RECORD", switch).output().unwrap()
    };
    assert_has(String::from_utf8_lossy(&in_a_process("0").stdout), &["cannot be read", "set REFLOW_RECORD=1"]);
    assert!(!file.exists() && in_a_process("1").status.success() && in_a_process("").status.success());
    let other = Trial::new(|| absent("a")).snapshot(&file, 5).await.unwrap_err();
    assert_has(other, &["the input has changed: it was 1, and is 5"]);
}
