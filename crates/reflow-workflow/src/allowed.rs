//! Allow-lists of commands, such as `Bash(git status:*)`.

use serde::{Deserialize, Serialize};

use crate::diagnostic::Problems;
use crate::field::Text;

/// The commands that an agent runs without asking.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Allowed {
    pub rules: Vec<Rule>,
    /// The agent's own list, if it has no plain `Bash`. Nothing lets it run any other command.
    pub only: Vec<Rule>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rule {
    words: Vec<String>,
    takes_more: bool,
}

impl Rule {
    pub fn read(text: &Text, problems: &Problems) -> Option<Self> {
        let read = || {
            let inner = text.value.strip_prefix("Bash(")?.strip_suffix(')')?.trim();
            let start = inner.strip_suffix(":*").or_else(|| inner.strip_suffix(" *"));
            let [words] = commands(start.unwrap_or(inner))?.try_into().ok()?;
            Some(Self { words, takes_more: start.is_some() }).filter(|rule| !rule.words.concat().contains('*'))
        };
        let rule = read();
        if rule.is_none() {
            let advice = "write one plain command, as in `Bash(cargo test)`, or its start, as in `Bash(git status:*)`";
            problems.error(&text.at, format!("`{}` is not a rule: {advice}", text.value));
        }
        rule
    }

    fn covers(&self, words: &[String]) -> bool {
        if self.takes_more { words.starts_with(&self.words) } else { words == self.words }
    }
}

impl Allowed {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.only.is_empty()
    }

    /// `None` leaves it to the user.
    pub fn verdict(&self, script: &str) -> Option<bool> {
        let rules = if self.only.is_empty() { &self.rules } else { &self.only };
        let is_covered = |words: &Vec<String>| rules.iter().any(|rule| rule.covers(words));
        let is_listed = commands(script).is_some_and(|all| !all.is_empty() && all.iter().all(is_covered));
        (is_listed || !self.only.is_empty()).then_some(is_listed)
    }

    /// What a model is told, so that it need not find out by trying.
    pub fn advice(&self) -> String {
        let shown = |rule: &Rule| format!("`{}{}`", rule.words.join(" "), if rule.takes_more { " …" } else { "" });
        match Vec::from_iter(self.only.iter().map(shown)).join(", ") {
            list if list.is_empty() => list,
            list => format!(" Only these may run, with no redirection or substitution: {list}."),
        }
    }
}

/// The words of each command in a chain or a pipeline. `None` for a script with anything but plain words,
/// since only a shell could tell what that runs.
fn commands(script: &str) -> Option<Vec<Vec<String>>> {
    let (mut commands, mut word) = (vec![Vec::new()], None::<String>);
    let script = format!("{script}\n");
    let mut rest = script.as_str();
    while let Some(c) = rest.chars().next() {
        let joins_streams =
            rest.strip_prefix("2>&1").filter(|after| word.is_none() && after.starts_with([' ', '\n', ';', '|']));
        if let Some(after) = joins_streams {
            rest = after;
            continue;
        }
        rest = &rest[c.len_utf8()..];
        match c {
            '\'' | '"' => {
                let (quoted, after) =
                    rest.split_once(c).filter(|(text, _)| c == '\'' || !text.contains(['$', '`', '\\']))?;
                word.get_or_insert_default().push_str(quoted);
                rest = after;
            }
            ' ' | '\t' => commands.last_mut()?.extend(word.take()),
            ';' | '|' | '\n' | '&' => {
                if c == '&' {
                    rest = rest.strip_prefix('&')?;
                }
                commands.last_mut()?.extend(word.take());
                commands.push(Vec::new());
            }
            _ if c.is_alphanumeric() || "-_./:=,+@%^~*?".contains(c) => word.get_or_insert_default().push(c),
            _ => return None,
        }
    }
    commands.retain(|words| !words.is_empty());
    Some(commands)
}
