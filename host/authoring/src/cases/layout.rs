//! Writes the recorded part of a case as TOML that people can read.

use serde_json::{Value, json};

use super::shapes::tidy;

const MAX_LINE_WIDTH: usize = 100;

fn inline(value: &Value) -> String {
    toml::Value::try_from(value).map_or_else(|_| json!(value.to_string()).to_string(), |value| value.to_string())
}

fn is_one_short_line(line: &str) -> bool {
    line.len() <= MAX_LINE_WIDTH && line.lines().count() == 1
}

fn entries<'a>(prefix: &str, entries: impl IntoIterator<Item = (&'a String, &'a Value)>) -> String {
    entries.into_iter().map(|(key, value)| entry(&format!("{prefix}{}", toml_edit::Key::new(key)), value)).collect()
}

/// Formats `key = value`, on one line if it fits.
pub(super) fn entry(key: &str, value: &Value) -> String {
    let line = format!("{key} = {}\n", inline(value));
    match value {
        Value::Object(object) if object.is_empty() => String::new(),
        _ if is_one_short_line(&line) => line,
        Value::Object(object) => entries(&format!("{key}."), object),
        Value::Array(items) => {
            format!("{key} = [\n{}]\n", items.iter().map(|item| format!("    {},\n", inline(item))).collect::<String>())
        }
        _ => line,
    }
}

/// Formats the keys of the table `[name]`. A list whose items do not each fit a line gets a table for each.
pub(super) fn table(name: &str, object: &Value) -> String {
    let is_long = |(_, value): &(&String, &Value)| {
        let items = value.as_array().map_or(&[][..], Vec::as_slice);
        items.iter().all(Value::is_object) && items.iter().any(|item| !is_one_short_line(&inline(item)))
    };
    let (lists, others): (Vec<_>, Vec<_>) = object.as_object().into_iter().flatten().partition(is_long);
    let mut text = entries("", others);
    for (key, list) in lists {
        for item in list.as_array().into_iter().flatten().filter_map(Value::as_object) {
            text += &format!("\n[[{name}.{}]]\n{}", toml_edit::Key::new(key), entries("", item));
        }
    }
    text
}

/// Prepares a call to the host. A long JSON body becomes a table, if TOML can hold it.
pub(super) fn call(call: &Value) -> Value {
    let mut tidied = tidy(call);
    let is_fit = |json: &&Value| {
        let has_empty_parts = tidy(json) != **json;
        json.to_string().len() > MAX_LINE_WIDTH / 2 && !has_empty_parts && toml::Value::try_from(json).is_ok()
    };
    if let (Some(json), Value::Object(object)) = (call.get("json").filter(is_fit), &mut tidied) {
        object.shift_remove("body");
        object.insert("json".into(), json.clone());
    }
    tidied
}

/// A long JSON text with a field on each line.
pub(super) fn indented_json(text: &str) -> Option<String> {
    let json = serde_json::from_str::<Value>(text).ok().filter(|_| text.len() > MAX_LINE_WIDTH / 2)?;
    Some(format!("{json:#}\n"))
}
