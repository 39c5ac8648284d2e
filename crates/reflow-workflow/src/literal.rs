//! The quoted texts in a condition, and a model's near misses of them.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

const QUOTED: &str = r#"(?:'[^']*'|"[^"]*")"#;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

static ANY: LazyLock<Regex> = LazyLock::new(|| regex(QUOTED));
static BEFORE: LazyLock<Regex> = LazyLock::new(|| regex(&format!("{QUOTED} *[=!]= *$")));
static AFTER: LazyLock<Regex> = LazyLock::new(|| {
    regex(&format!(r"^(?: *\| *(?:lower|upper|trim))* *(?:[=!]= *{QUOTED}|(?:not +)?in *[\[(](?: *{QUOTED} *,?)+)"))
});

pub(crate) fn all_in(source: &str) -> Vec<String> {
    ANY.find_iter(source).map(|found| source[found.start() + 1..found.end() - 1].to_owned()).collect()
}

/// Those that a value between `before` and `after` is tested to be equal to.
pub(crate) fn compared(before: &str, after: &str) -> Vec<String> {
    BEFORE.find(before).into_iter().chain(AFTER.find(after)).flat_map(|found| all_in(found.as_str())).collect()
}

/// Without case, the marks of prose and Markdown around it, and the choice between space, `_` and `-`.
fn fold(text: &str) -> String {
    let bare = text.trim_matches(|c: char| c.is_whitespace() || "\"'`*".contains(c)).trim_end_matches(['.', '!']);
    bare.trim_end_matches(['"', '\'', '`', '*']).to_lowercase().replace(['_', '-'], " ")
}

/// Spells each text in `value` as the literal that it differs from only in form.
pub(crate) fn respell(value: &mut Value, literals: &[String]) {
    match value {
        Value::String(text) if !literals.contains(text) => {
            let folded = fold(text);
            if let Some(literal) = literals.iter().find(|literal| !folded.is_empty() && fold(literal) == folded) {
                text.clone_from(literal);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| respell(item, literals)),
        Value::Object(fields) => fields.values_mut().for_each(|field| respell(field, literals)),
        _ => {}
    }
}

/// A literal that `text` may or may not mean: "very high", "not high" and "hihg" for `high`.
pub(crate) fn in_doubt<'a>(text: &str, literals: &'a [String]) -> Option<&'a String> {
    let given = fold(text);
    if literals.iter().any(|literal| fold(literal) == given) {
        return None;
    }
    let words = |text: &str| format!(" {} ", text.replace(|c: char| !c.is_alphanumeric(), " "));
    let is_word = |text: &str| (3..64).contains(&text.len()) && text.chars().all(char::is_alphabetic);
    literals.iter().find(|literal| {
        let meant = fold(literal);
        let is_slip =
            || given.starts_with(&meant) || meant.starts_with(&given) || strsim::osa_distance(&given, &meant) == 1;
        meant.contains(char::is_alphabetic) && words(&given).contains(&words(&meant)) && given.contains(&meant)
            || is_word(&given) && is_word(&meant) && is_slip()
    })
}
