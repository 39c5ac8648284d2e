//! The first difference between two values, in words.

use serde_json::Value;
use serde_json::value::RawValue;

/// How many characters of a value a message shows.
const SHOWN: usize = 120;

pub(crate) fn parse(json: &RawValue) -> Value {
    serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().into())
}

/// The value with its lists sorted, since a set is written in any order.
pub(crate) fn unordered(mut value: Value) -> Value {
    fn sort(value: &mut Value) {
        match value {
            Value::Array(items) => {
                items.iter_mut().for_each(sort);
                items.sort_by_cached_key(Value::to_string);
            }
            Value::Object(fields) => {
                fields.values_mut().for_each(sort);
                fields.sort_keys();
            }
            _ => {}
        }
    }
    sort(&mut value);
    value
}

pub(crate) fn difference(before: &Value, now: &Value) -> Option<String> {
    locate(Some(before), Some(now), "")
}

fn locate(before: Option<&Value>, now: Option<&Value>, at: &str) -> Option<String> {
    match (before, now) {
        _ if before == now => None,
        (Some(Value::Object(before)), Some(Value::Object(now))) => before
            .keys()
            .chain(now.keys())
            .find_map(|key| locate(before.get(key), now.get(key), &format!("{at}.{key}"))),
        (Some(Value::Array(before)), Some(Value::Array(now))) => (0..before.len().max(now.len()))
            .find_map(|index| locate(before.get(index), now.get(index), &format!("{at}[{index}]"))),
        _ => {
            let [before, now] = [before, now].map(|value| value.map_or("absent".into(), Value::to_string));
            let same = before.chars().zip(now.chars()).take_while(|(before, now)| before == now).count();
            let subject = if at.is_empty() { "it".into() } else { format!("`{}`", at.trim_start_matches('.')) };
            Some(format!("{subject} was {}, and is {}", brief(&before, same), brief(&now, same)))
        }
    }
}

/// The part of a text around the character at `focus`.
pub(crate) fn brief(text: &str, focus: usize) -> String {
    let start = focus.saturating_sub(SHOWN / 2);
    let dots = |is_cut| if is_cut { "…" } else { "" };
    let part = String::from_iter(text.chars().skip(start).take(SHOWN));
    format!("{}{part}{}", dots(start > 0), dots(text.chars().count() > start + SHOWN))
}
