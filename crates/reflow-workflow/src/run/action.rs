//! One line on what a tool call does.

use serde_json::Value;

use crate::tools::{Builtin, as_text};

/// The attribute of a tool's step that has its command, or its path and edit, with secrets masked.
pub const ACTION: &str = "reflow.action";

const LONGEST_LINE: usize = 2000;
const LONGEST_EXCERPT: usize = 200;

/// Secrets go first, so that no cut leaves half of one.
pub(super) fn line(text: &str) -> String {
    excerpt(text.trim(), LONGEST_LINE)
}

fn excerpt(text: &str, longest: usize) -> String {
    let text = reflow_llm::mask_secrets(text).replace('\n', "\\n");
    if text.len() > longest { format!("{}…", &text[..text.floor_char_boundary(longest)]) } else { text }
}

pub(super) fn of_arguments(given: &Value) -> String {
    let pair = |(name, value): (&String, &Value)| format!("{name}: {}", excerpt(&as_text(value), LONGEST_EXCERPT));
    Vec::from_iter(given.as_object().into_iter().flatten().map(pair)).join(", ")
}

pub(super) fn of_builtin(tool: Builtin, given: &Value) -> String {
    let text = |name: &str| given[name].as_str().unwrap_or_default();
    let path = given["file_path"].as_str().unwrap_or(text("path"));
    let edit = |edit: &Value| {
        let [old, new] = ["old_string", "new_string"].map(|name| excerpt(&as_text(&edit[name]), LONGEST_EXCERPT));
        format!("`{old}` -> `{new}`")
    };
    match (tool, given["edits"].as_array()) {
        (Builtin::Bash | Builtin::Shell, _) => text("command").to_owned(),
        (Builtin::Read | Builtin::ReadFile | Builtin::ListFolder | Builtin::DeleteFile, _) => path.to_owned(),
        (Builtin::Write | Builtin::CreateFile, _) => format!("{path} ({} bytes)", text("content").len()),
        (Builtin::Edit, _) => format!("{path}: {}", edit(given)),
        (Builtin::MultiEdit, Some(edits)) => format!("{path}: {}", Vec::from_iter(edits.iter().map(edit)).join(", ")),
        _ => of_arguments(given),
    }
}
