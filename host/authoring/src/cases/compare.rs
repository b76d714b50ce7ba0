//! Compares what a case expects with what happened.
//!
//! A key that the case leaves out is not compared, and `false` stands for one that must be absent. Lists must have the
//! same length. In text, `{{any}}` stands for any run of characters.

use serde_json::{Map, Value};
use similar::{ChangeTag, TextDiff};

const ANY: &str = "{{any}}";
/// The keys that are compared even if the case leaves them out, so that it cannot pass by not mentioning them.
const ALWAYS_COMPARED: [&str; 2] = ["error", "problems"];

fn text_matches(pattern: &str, text: &str) -> bool {
    let Some((first, others)) = pattern.split_once(ANY) else { return pattern == text };
    let (middle, last) = others.rsplit_once(ANY).unwrap_or(("", others));
    let inner = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inner.and_then(|inner| middle.split(ANY).try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

/// Returns `actual` without the keys that `expected` leaves out, and spelt as in `expected` wherever the two agree.
fn seen_through(expected: &Value, actual: &Value) -> Value {
    match (expected, actual) {
        (Value::Object(expected), Value::Object(actual)) => {
            let see = |(key, wanted): (&String, &Value)| match actual.get(key) {
                Some(found) => Some((key.clone(), seen_through(wanted, found))),
                None => (*wanted == false).then(|| (key.clone(), wanted.clone())),
            };
            Value::Object(expected.iter().filter_map(see).collect())
        }
        (Value::Array(expected), Value::Array(actual)) => {
            let see =
                |(at, found): (usize, &Value)| expected.get(at).map_or(found.clone(), |it| seen_through(it, found));
            actual.iter().enumerate().map(see).collect()
        }
        (Value::String(pattern), Value::String(text)) if text_matches(pattern, text) => expected.clone(),
        (Value::Bool(false), Value::Null) => expected.clone(),
        _ => actual.clone(),
    }
}

/// Appends a `path = value` line to `lines` for each value inside `value`.
fn flatten(path: &str, value: &Value, lines: &mut String) {
    match value {
        Value::Object(object) if !object.is_empty() || path.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            object.iter().for_each(|(key, value)| flatten(&format!("{path}{dot}{key}"), value, lines));
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            items.iter().enumerate().for_each(|(at, item)| flatten(&format!("{path}[{at}]"), item, lines));
        }
        Value::Null => {}
        _ => *lines += &format!("{path} = {value}\n"),
    }
}

pub(super) fn lines(value: &Value) -> String {
    let mut lines = String::new();
    flatten("", value, &mut lines);
    lines
}

fn diff(expected: &Value, seen: &Value) -> Option<String> {
    (expected != seen).then(|| {
        let expected = lines(expected);
        let seen = lines(seen);
        let line = |change: similar::Change<&str>| match change.tag() {
            ChangeTag::Delete => format!("- {}", change.value()),
            ChangeTag::Insert => format!("+ {}", change.value()),
            ChangeTag::Equal => format!("  {}", change.value()),
        };
        TextDiff::from_lines(&expected, &seen).iter_all_changes().map(line).collect::<String>().trim_end().into()
    })
}

pub(super) fn call(expected: &Map<String, Value>, actual: &Value) -> Option<String> {
    let is_another_call = expected.get("call") != actual.get("call");
    let expected = Value::Object(expected.clone());
    diff(&expected, &if is_another_call { actual.clone() } else { seen_through(&expected, actual) })
}

pub(super) fn outcome(expected: &Map<String, Value>, actual: &Value) -> Option<String> {
    let unmentioned = ALWAYS_COMPARED.into_iter().filter(|key| !expected.contains_key(*key));
    let surprises: Vec<(String, Value)> = unmentioned
        .filter_map(|key| Some((key.into(), actual.get(key).filter(|it| !super::shapes::is_empty(it))?.clone())))
        .collect();
    let expected = Value::Object(expected.clone());
    let mut seen = seen_through(&expected, actual);
    if let Value::Object(seen) = &mut seen {
        seen.extend(surprises);
    }
    diff(&expected, &seen)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    fn differs(expected: Value, actual: Value) -> Option<String> {
        outcome(expected.as_object().unwrap(), &actual)
    }

    #[test]
    fn only_what_is_written_is_compared_but_an_error_always_is() {
        let files = json!({"files": [{"path": "a", "size": 1}], "problems": []});
        assert_eq!(differs(json!({"files": [{"path": "a", "etag": false}]}), files.clone()), None);
        assert_eq!(
            differs(json!({"files": [{"path": "b", "size": 1}]}), files.clone()).unwrap(),
            "- files[0].path = \"b\"\n+ files[0].path = \"a\"\n  files[0].size = 1"
        );
        assert!(differs(json!({"files": []}), files).unwrap().contains("+ files[0].size = 1"));
        assert_eq!(differs(json!({}), json!({"error": {"kind": "crash"}})).unwrap(), "+ error.kind = \"crash\"");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_pattern_means_what_its_regex_does(parts in prop::collection::vec("[ab]{0,2}", 1..4), text in "[ab]{0,6}") {
            let regex = regex_lite::Regex::new(&format!("^{}$", parts.join(".*"))).unwrap();
            prop_assert_eq!(text_matches(&parts.join(ANY), &text), regex.is_match(&text));
        }
    }
}
