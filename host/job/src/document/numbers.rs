//! Keeps the spelling of numbers such as `3.10`, `1e6` or one of 23 digits, which a `Value` would change.
//!
//! A parser puts a placeholder where it meets one. Once aliases and literals have moved it to its final place,
//! [`settle`] makes it text or a number, whichever that place takes.
//!
//! Invariant: a settled value holds no placeholder, and reads back the same from its JSON. So a definition may be
//! stored and sent as JSON any number of times.

use serde_json::{Map, Number, Value};

use crate::path::Trail;

/// The only key of a placeholder. Unicode reserves its first character for a program's internal use.
const PLACEHOLDER_KEY: &str = "\u{FDD0}number";

/// What a number with an unusual spelling becomes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reading {
    Text,
    Number,
}

/// The places, with all below them, at which the job format decides. `*` is any key or index.
const PLACES: &[(&str, Reading)] = &[
    ("global/entrypoint/*", Reading::Text),
    ("global/env/*", Reading::Text),
    ("global/variables/*", Reading::Text),
    ("meta/*/required_cuda", Reading::Text),
    ("ops/*/args/cmd/*", Reading::Text),
    ("ops/*/args/entrypoint/*", Reading::Text),
    ("ops/*/args/env/*", Reading::Text),
    ("ops/*/args/expose/health_checks/*/headers/*", Reading::Text),
    ("ops/*/args/expose/*/health_checks/*/headers/*", Reading::Text),
    ("ops/*/args/expose/health_checks/*/body", Reading::Number),
    ("ops/*/args/expose/*/health_checks/*/body", Reading::Number),
    ("ops/*/args/required_vram", Reading::Number),
    ("ops/*/execution/timeout", Reading::Number),
];

/// The number that `text` is in JSON's grammar, or a placeholder if that number would be spelt differently.
pub(super) fn parse(text: &str) -> Option<Value> {
    let number: Number = text.parse().ok()?;
    if number.to_string() == text {
        return Some(number.into());
    }
    Some(Map::from_iter([(PLACEHOLDER_KEY.to_owned(), Value::from(text))]).into())
}

/// The spelling that `value` keeps, if it is a placeholder.
pub(super) fn spelling(value: &Value) -> Option<&str> {
    let text = value.as_object().filter(|object| object.len() == 1)?.get(PLACEHOLDER_KEY)?.as_str()?;
    text.parse::<Number>().is_ok().then_some(text)
}

/// Settles a whole definition. `elsewhere` applies at the places where the job format does not decide.
pub(super) fn settle(definition: &mut Value, elsewhere: Reading) {
    walk(definition, &Trail::Root, &|value, reading| replace_all(value, reading.unwrap_or(elsewhere)));
}

/// Settles an op's `args` after results have been put in. A list or object that a process is to get as one text
/// becomes that text here, since its numbers could not be told from text later.
pub(crate) fn settle_args(args: &mut Map<String, Value>) {
    let settle_one = |value: &mut Value, reading: Option<Reading>| match reading {
        Some(Reading::Text) if has_placeholder(value) => *value = to_json(value).into(),
        _ => replace_all(value, Reading::Number),
    };
    let ops = Trail::Key(&Trail::Root, "ops");
    let op = Trail::Index(&ops, 0);
    let trail = Trail::Key(&op, "args");
    for (key, value) in args {
        walk(value, &Trail::Key(&trail, key), &settle_one);
    }
}

/// Compact JSON, with each number as it was written.
pub(crate) fn to_json(value: &Value) -> String {
    if let Some(text) = spelling(value) {
        return text.into();
    }
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(to_json).collect::<Vec<_>>().join(",")),
        Value::Object(object) => {
            let entries = object.iter().map(|(key, value)| format!("{}:{}", Value::from(key.as_str()), to_json(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(","))
        }
        scalar => scalar.to_string(),
    }
}

/// Calls `settle_one` for each value at one of the [`PLACES`], and for each placeholder outside them.
fn walk(value: &mut Value, trail: &Trail<'_>, settle_one: &dyn Fn(&mut Value, Option<Reading>)) {
    if !value.is_array() && !value.is_object() {
        return;
    }
    let reading = PLACES.iter().find(|(pattern, _)| is_at(trail, pattern)).map(|(_, reading)| *reading);
    if reading.is_some() || spelling(value).is_some() {
        return settle_one(value, reading);
    }
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                walk(item, &Trail::Index(trail, index), settle_one);
            }
        }
        Value::Object(object) => {
            for (key, child) in object {
                walk(child, &Trail::Key(trail, key), settle_one);
            }
        }
        _ => {}
    }
}

fn is_at(mut trail: &Trail<'_>, pattern: &str) -> bool {
    for wanted in pattern.rsplit('/') {
        trail = match *trail {
            Trail::Key(parent, key) if wanted == "*" || wanted == key => parent,
            Trail::Index(parent, _) if wanted == "*" => parent,
            _ => return false,
        };
    }
    matches!(trail, Trail::Root)
}

fn has_placeholder(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_placeholder),
        Value::Object(object) => spelling(value).is_some() || object.values().any(has_placeholder),
        _ => false,
    }
}

fn replace_all(value: &mut Value, reading: Reading) {
    if let Some(text) = spelling(value) {
        *value = match text.parse() {
            Ok(number) if reading == Reading::Number => Value::Number(number),
            _ => text.into(),
        };
        return;
    }
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| replace_all(item, reading)),
        Value::Object(object) => object.values_mut().for_each(|child| replace_all(child, reading)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::document::Document;

    fn read(name: &str, text: &str) -> Value {
        Document::parse(name, text.as_bytes()).unwrap().value
    }

    #[test]
    fn both_formats_agree_wherever_the_job_format_decides() {
        let text = r#"{
            "global": {"env": {"A\"-1": 3.10, "B": 7}, "variables": {"lr": 1e-4}, "entrypoint": ["x 2.0", -0]},
            "meta": {"system_requirements": {"required_cuda": [12.10]}},
            "ops": [{"execution": {"timeout": 1e3}, "args": {
                "cmd": ["\\", 1E6], "env": {"N": 12345678901234567890123}, "required_vram": 7.50,
                "expose": [{"health_checks": [{"headers": {"v": 1.10}, "body": {"heat": 0.50, "name": "0.50"}}]}]
            }}]
        }"#;
        let expected = json!({
            "global": {"env": {"A\"-1": "3.10", "B": 7}, "variables": {"lr": "1e-4"}, "entrypoint": ["x 2.0", "-0"]},
            "meta": {"system_requirements": {"required_cuda": ["12.10"]}},
            "ops": [{"execution": {"timeout": 1000.0}, "args": {
                "cmd": ["\\", "1E6"], "env": {"N": "12345678901234567890123"}, "required_vram": 7.5,
                "expose": [{"health_checks": [{"headers": {"v": "1.10"}, "body": {"heat": 0.5, "name": "0.50"}}]}]
            }}]
        });
        assert_eq!(read("job.json", text), expected);
        assert_eq!(read("job.yaml", text), expected);
    }

    #[test]
    fn elsewhere_json_has_a_number_and_yaml_has_text() {
        let text = r#"{"ops": [{"args": {"rate": 0.50}}]}"#;
        assert_eq!(read("job.json", text)["ops"][0]["args"]["rate"], json!(0.5));
        assert_eq!(read("job.yaml", text)["ops"][0]["args"]["rate"], json!("0.50"));
    }

    #[test]
    fn an_alias_is_read_for_the_place_where_it_is_used() {
        let value = read("job.yaml", "x-n: &n 1.50\nops: [{args: {env: {N: *n}, required_vram: *n}}]");
        assert_eq!(value["ops"][0]["args"], json!({"env": {"N": "1.50"}, "required_vram": 1.5}));
        assert!(Document::parse("job.yaml", b"a: {<<: 1.50}").unwrap_err().message.contains("only mappings"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_number_in_env_outlasts_being_stored(number in r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,20})?([eE][-+]?[0-9]{1,2})?") {
            for name in ["job.json", "job.yaml"] {
                let first = read(name, &format!(r#"{{"global": {{"env": {{"N": {number}}}}}}}"#));
                let stored: Value = serde_json::from_str(&first.to_string()).unwrap();
                let text = read("job.json", &stored.to_string())["global"]["env"]["N"].to_string();
                prop_assert_eq!(text.trim_matches('"'), &number);
            }
        }
    }
}
