//! The tools that workflow files can name, and what a model is told of them.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A value as a prompt or a command shows it.
pub(crate) fn as_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

/// The schema of an object that must have all these properties.
pub(crate) fn object_schema<S: Into<String>>(properties: impl IntoIterator<Item = (S, Value)>) -> Value {
    let all: Map<_, _> = properties.into_iter().map(|(name, schema)| (name.into(), schema)).collect();
    json!({ "type": "object", "properties": all, "required": Vec::from_iter(all.keys()), "additionalProperties": false })
}

/// The schema of these names and types. A name that ends in `?` is optional.
fn parameters_schema(parameters: &[(&str, &str)]) -> Value {
    let mut schema =
        object_schema(parameters.iter().map(|(name, kind)| (name.trim_end_matches('?'), type_schema(kind))));
    schema["required"] = parameters.iter().map(|(name, _)| *name).filter(|name| !name.ends_with('?')).collect();
    schema
}

macro_rules! builtins {
    ($($variant:ident $name:literal ($($parameter:literal: $type:ident),*) $description:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        pub(crate) enum Builtin {
            $(#[serde(rename = $name)] $variant),*
        }

        impl Builtin {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn description(self) -> &'static str {
                match self { $(Self::$variant => $description),* }
            }

            pub fn schema(self) -> Value {
                match self { $(Self::$variant => parameters_schema(&[$(($parameter, stringify!($type))),*])),* }
            }
        }
    };
}

fn type_schema(name: &str) -> Value {
    let array = |items: Value| json!({ "type": "array", "items": items });
    match name {
        "strings" => array(type_schema("string")),
        "edits" => {
            array(parameters_schema(&[("old_string", "string"), ("new_string", "string"), ("replace_all?", "boolean")]))
        }
        _ => json!({ "type": name }),
    }
}

builtins! {
    Read "Read" ("file_path": string, "offset?": integer, "limit?": integer)
        "Read a text file, or `limit` lines of it from line `offset`."
    Write "Write" ("file_path": string, "content": string)
        "Create a file, or replace all that it holds."
    Edit "Edit" ("file_path": string, "old_string": string, "new_string": string, "replace_all?": boolean)
        "Replace exact text in a file. It must occur once, unless replace_all is set."
    MultiEdit "MultiEdit" ("file_path": string, "edits": edits)
        "Make several exact replacements in one file, in order. If one fails, none is made."
    Grep "Grep" ("pattern": string, "path?": string, "glob?": string, "ignore_case?": boolean)
        "List the lines that match a regular expression, in the files under `path` that match `glob`."
    Glob "Glob" ("pattern": string, "path?": string)
        "List the files under `path` that match a pattern such as src/**/*.rs."
    Bash "Bash" ("command": string)
        "Run a shell command in the project's root, and get its output."
    Complete "task_complete_success" ("reason?": string)
        "Declare the task done."
    Fail "task_failed" ("reason": string)
        "Declare that the task cannot be done, and say why."
    FailStage "fail_stage" ("reason": string)
        "Fail the stage, so that nothing that depends on it runs. Call it if the work cannot be done, or a check that must pass does not."
    Think "think" ("thought": string)
        "Keep a note for yourself. Your notes stay in view."
    ClearThoughts "clear_thoughts" ()
        "Discard all your notes."
    Now "current_time_and_date" ()
        "Get the local date and time."
    Wait "wait" ("seconds": number)
        "Wait for up to an hour."
    Shell "shell" ("command": string)
        "Run a shell command, and get its output."
    ListFolder "list_folder_contents" ("path": string)
        "List what a folder holds."
    ReadFile "read_file" ("path": string, "offset?": integer)
        "Read a text file, from line `offset` if given."
    CreateFile "create_file" ("path": string, "content?": string)
        "Create a file, or replace all that it holds."
    DeleteFile "delete_file" ("path": string)
        "Delete a file."
    Ask "ask_question" ("question": string)
        "Ask the user a question."
    Confirm "ask_for_confirmation" ("question": string, "default?": boolean)
        "Ask the user a yes-or-no question."
    ChooseOne "ask_for_single_choice" ("question": string, "choices": strings)
        "Ask the user to pick one of the choices."
    ChooseMany "ask_for_multiple_choice" ("question": string, "choices": strings)
        "Ask the user to pick any of the choices."
}

impl Builtin {
    pub const APEX: &[Self] =
        &[Self::Read, Self::Write, Self::Edit, Self::MultiEdit, Self::Grep, Self::Glob, Self::Bash];

    pub const NAMESPACES: &[(&str, &[Self])] = &[
        ("task", &[Self::Complete, Self::Fail]),
        ("reasoning", &[Self::Think, Self::ClearThoughts]),
        ("time", &[Self::Now, Self::Wait]),
        ("shell", &[Self::Shell]),
        ("filesystem", &[Self::ListFolder, Self::ReadFile]),
        ("filesystem_w", &[Self::CreateFile, Self::DeleteFile]),
        ("inquire", &[Self::Ask, Self::Confirm, Self::ChooseOne, Self::ChooseMany]),
    ];

    /// Whether calls may run side by side.
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Read | Self::Grep | Self::Glob | Self::Now | Self::ListFolder | Self::ReadFile)
    }
}
