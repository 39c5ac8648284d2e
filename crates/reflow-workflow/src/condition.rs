//! A stage's `condition`: a Jinja expression over earlier outputs.
//!
//! Each `outputs.stage.name` is lifted out before Jinja sees it, which lets names hold hyphens. How
//! the expression uses an output decides the type that its stage must deliver.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use minijinja::machinery::Token;
use minijinja::value::Serde;
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::literal;
use crate::template::{self, ENVIRONMENT};

const MAX_BYTES: usize = 4096;

/// A string literal, which is passed over, or a reference to an output with any comparison to a quoted boolean.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let segment = r#"\.[^\x00-\x2c./:-@\[-\^`{-\x7f]+|\["[^"]*"\]|\['[^']*'\]"#;
    let boolean = r#" *([=!]=) *["']([Tt]rue|[Ff]alse)["']"#;
    let pattern = format!(r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|(?-u:\b)outputs({segment})({segment})(?:{boolean})?"#);
    Regex::new(&pattern).expect("the pattern is valid")
});

/// How a condition uses an output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    #[default]
    Any,
    /// Compared with quoted text.
    Text,
    Number,
    Boolean,
    /// Counted or indexed, as text can be too.
    List,
    /// Read by field.
    Object,
}

impl Kind {
    /// The value as this kind, if it plainly is one: models often put `true` or `3` in quotes.
    pub fn convert(self, value: &Value) -> Option<Value> {
        match (self, value) {
            (_, Value::Null) => None,
            (Self::Boolean, Value::String(text)) => match text.trim().to_lowercase().as_str() {
                "true" | "yes" => Some(true.into()),
                "false" | "no" => Some(false.into()),
                _ => None,
            },
            (Self::Number, Value::String(text)) => text.trim().parse().ok().map(Value::Number),
            (Self::Text, Value::String(text)) => Some(text.trim().into()),
            (Self::Text, Value::Bool(_) | Value::Number(_)) => Some(value.to_string().into()),
            (Self::List, Value::String(text)) => {
                text.parse().ok().filter(Value::is_array).or_else(|| Some(value.clone()))
            }
            (Self::Object, Value::String(text)) => text.parse().ok().filter(Value::is_object),
            (Self::Any | Self::Text, _)
            | (Self::Boolean, Value::Bool(_))
            | (Self::Number, Value::Number(_))
            | (Self::List, Value::Array(_))
            | (Self::List | Self::Object, Value::Object(_)) => Some(value.clone()),
            _ => None,
        }
    }

    pub fn schema(self) -> Value {
        match self {
            Self::Any | Self::Text => json!({ "type": "string" }),
            Self::Number => json!({ "type": "number" }),
            Self::Boolean => json!({ "type": "boolean" }),
            Self::List => json!({ "anyOf": [{ "type": "array", "items": Self::Text.schema() }, Self::Text.schema()] }),
            Self::Object => json!({ "type": "object" }),
        }
    }

    pub fn described(self) -> &'static str {
        match self {
            Self::Any | Self::Text => "text",
            Self::Number => "a number",
            Self::Boolean => "a boolean",
            Self::List => "a list or text",
            Self::Object => "an object",
        }
    }

    /// Judges by a filter, field, index or list of choices that follows the reference.
    fn of_suffix(after: &str) -> Option<Self> {
        let is_number = |token: &Token<'_>| matches!(token, Token::Int(_) | Token::Float(_));
        let head = &after[..after.floor_char_boundary(64)];
        Some(match &template::tokens(head, true)[..] {
            [Token::Pipe, Token::Ident("length" | "count"), ..]
            | [Token::BracketOpen, Token::Int(_), Token::BracketClose, ..] => Self::List,
            [Token::Dot, _, Token::ParenOpen, ..] => Self::Any,
            [Token::Dot, Token::Ident(_), ..] | [Token::BracketOpen, Token::Str(_), ..] => Self::Object,
            [Token::Pipe | Token::Dot | Token::BracketOpen | Token::Tilde, ..] => Self::Any,
            [Token::Ident("in"), _, first, ..] | [Token::Ident("not"), Token::Ident("in"), _, first, ..]
                if is_number(first) =>
            {
                Self::Number
            }
            _ => return None,
        })
    }

    /// Judges by what stands on either side of the reference.
    fn of_use(before: &str, after: &str) -> Self {
        let is_operator = |c: char| "=!<>+-*/%".contains(c);
        let is_word = |c: char| c.is_alphanumeric() || "_.\"'".contains(c);
        let (before, after) = (before.trim_end(), after.trim_start());
        let (rest_before, rest_after) = (before.trim_end_matches(is_operator), after.trim_start_matches(is_operator));
        let word_before = rest_before.trim_end().rsplit(|c| !is_word(c)).next().unwrap_or_default();
        let word_after = rest_after.trim_start().split(|c| !is_word(c)).next().unwrap_or_default();
        if let Some(kind) = Self::of_suffix(after) {
            return kind;
        }
        let (operator, other) = match (&before[rest_before.len()..], &after[..after.len() - rest_after.len()]) {
            ("", "") => {
                let opens = before.trim_end_matches(['(', ' ']).rsplit([' ', '(']).next().unwrap_or_default();
                let mut follows =
                    after.trim_start_matches([')', ' ']).split([' ', '(', ')']).filter(|word| *word != "not");
                let alone = ["", "and", "or", "not"].contains(&opens);
                return match (follows.next().unwrap_or_default(), follows.next()) {
                    ("" | "and" | "or", _) if alone => Self::Boolean,
                    ("is", Some("true" | "false")) => Self::Boolean,
                    _ => Self::Any,
                };
            }
            (operator, "") => (operator, word_before),
            (_, operator) => (operator, word_after),
        };
        match other {
            "true" | "false" | "True" | "False" => Self::Boolean,
            _ if other.contains(['"', '\'']) => Self::Text,
            _ if other.parse::<f64>().is_ok() || !matches!(operator, "==" | "!=") => Self::Number,
            _ => Self::Any,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Reference {
    pub stage: String,
    pub output: String,
    pub kind: Kind,
    /// The quoted texts that it is tested to be equal to.
    pub literals: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Condition {
    pub source: String,
    pub references: Vec<Reference>,
    /// The source with `output_N` in place of each reference.
    expression: String,
}

impl TryFrom<String> for Condition {
    type Error = String;

    fn try_from(source: String) -> Result<Self, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("the condition is longer than {MAX_BYTES} bytes"));
        }
        let bare = source.trim();
        let bare = bare.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}")).unwrap_or(bare).replace('\n', " ");
        let mut references = Vec::new();
        let expression = REFERENCE.replace_all(&bare, |found: &Captures<'_>| {
            let whole = found.get_match();
            let (Some(stage), Some(output)) = (found.get(1), found.get(2)) else {
                return whole.as_str().to_owned();
            };
            let name =
                |segment: &str| segment.strip_prefix('.').unwrap_or_else(|| &segment[2..segment.len() - 2]).to_owned();
            let comparison = found.get(3).map(|operator| format!(" {} {}", operator.as_str(), &found[4]));
            let kind = Kind::of_use(&bare[..whole.start()], comparison.as_deref().unwrap_or(&bare[whole.end()..]));
            let literals = literal::compared(&bare[..whole.start()], &bare[whole.end()..]);
            references.push(Reference { literals, stage: name(stage.as_str()), output: name(output.as_str()), kind });
            format!("output_{}{}", references.len() - 1, comparison.unwrap_or_default())
        });
        let spelling = if ["&&", "||", "===", " = ", "!output_", "!("].iter().any(|sign| expression.contains(sign)) {
            " (the operators are `and`, `or`, `not`, `==` and `!=`)"
        } else {
            ""
        };
        let invalid = |reason: String| format!("invalid condition: {reason}{spelling}");
        template::check_tokens(&template::tokens(&expression, true)).map_err(invalid)?;
        let compiled =
            ENVIRONMENT.compile_expression(&expression).map_err(|error| invalid(template::explain(&error)))?;
        let is_lifted = |name: &str| {
            name.strip_prefix("output_").and_then(|n| n.parse().ok()).is_some_and(|n: usize| n < references.len())
        };
        if let Some(name) =
            compiled.undeclared_variables(false).into_iter().filter(|name| name != "task" && !is_lifted(name)).min()
        {
            let advice =
                if name == "null" { "test for a skipped stage with `is defined`" } else { "text goes in quotes" };
            return Err(format!("a condition reads `outputs.STAGE.NAME` and `task`, not `{name}`; {advice}"));
        }

        Ok(Self { expression: expression.to_string(), source, references })
    }
}

impl From<Condition> for String {
    fn from(condition: Condition) -> Self {
        condition.source
    }
}

impl Condition {
    /// `find` takes a reference's position. An output that it lacks, since its stage was skipped, is undefined.
    ///
    /// With `respells`, `High` counts as the condition's `'high'`.
    pub fn holds<'a>(
        &self,
        task: Option<&str>,
        respells: bool,
        find: impl Fn(usize) -> Option<&'a Value>,
    ) -> Result<bool, String> {
        let mut values = BTreeMap::from([("task".to_owned(), Value::from(task.unwrap_or_default()))]);
        for (position, reference) in self.references.iter().enumerate() {
            if let Some(value) = find(position) {
                let mut value = reference.kind.convert(value).unwrap_or_else(|| value.clone());
                if respells {
                    let others =
                        if reference.literals.is_empty() { literal::all_in(&self.expression) } else { Vec::new() };
                    literal::respell(&mut value, &[&reference.literals[..], &others].concat());
                }
                values.insert(format!("output_{position}"), value);
            }
        }
        let mut environment = ENVIRONMENT.clone();
        environment.set_undefined_behavior(minijinja::UndefinedBehavior::Chainable);
        let value =
            environment.compile_expression(&self.expression).and_then(|expression| expression.eval(Serde(values)));
        value
            .map(|value| value.is_true())
            .map_err(|error| format!("cannot evaluate `{}`: {}", self.source, template::explain(&error)))
    }
}
