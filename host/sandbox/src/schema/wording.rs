//! Says in words what a schema takes, such as "a whole number from 1 to 9".

use berth_fields::quote;
use serde_json::Value;

use super::{alternatives, choices, list, type_names};

/// The keyword that marks the place of a spec which another plugin reads. Its value is that plugin's kind.
pub(super) const NESTED_KIND: &str = "x-berth-kind";
const ANYTHING: &str = "anything";

pub(super) fn expected(schema: &Value) -> String {
    let mut distinct = Vec::new();
    for form in forms(schema) {
        if !distinct.contains(&form) {
            distinct.push(form);
        }
    }
    match distinct.split_last() {
        None if *schema == false => "left out".into(),
        None => ANYTHING.into(),
        Some((only, [])) => only.clone(),
        Some((last, others)) => format!("{} or {last}", others.join(", ")),
    }
}

/// Each form that the value may have, but for `null`, which means that it is left out.
fn forms(schema: &Value) -> Vec<String> {
    let nested = match schema.get(NESTED_KIND).and_then(Value::as_str) {
        Some("resource") => vec!["a resource".into()],
        Some("health") => vec!["a health check".into()],
        Some("publisher") => vec!["a destination".into()],
        _ => Vec::new(),
    };
    let listed = choices(schema).filter(|choice| !choice.is_null()).map(Value::to_string).collect();
    let typed = type_names(schema).into_iter().filter_map(|name| of_type(schema, name)).collect();
    let of_parts = alternatives(schema).chain(list(schema, "allOf")).flat_map(forms).collect();
    [nested, listed, typed, of_parts].into_iter().find(|forms: &Vec<String>| !forms.is_empty()).unwrap_or_default()
}

fn of_type(schema: &Value, name: &str) -> Option<String> {
    Some(match name {
        "boolean" => "true or false".into(),
        "integer" => format!("a whole number{}", range(schema, "minimum", "maximum", "")),
        "number" => format!("a number{}", range(schema, "minimum", "maximum", "")),
        "string" => {
            let pattern = schema.get("pattern").and_then(Value::as_str);
            let matching = pattern.map(|pattern| format!(" that matches {}", quote(pattern))).unwrap_or_default();
            format!("text{}{matching}", range(schema, "minLength", "maxLength", " characters"))
        }
        "array" => {
            let items = schema.get("items").map(expected).filter(|items| items != ANYTHING);
            let each = items.map(|items| format!(" (each {items})")).unwrap_or_default();
            format!("a list{}{each}", range(schema, "minItems", "maxItems", " items"))
        }
        "object" => "an object".into(),
        _ => return None,
    })
}

fn range(schema: &Value, least: &str, most: &str, unit: &str) -> String {
    match (schema.get(least), schema.get(most)) {
        (Some(least), Some(most)) if unit.is_empty() => format!(" from {least} to {most}"),
        (Some(least), Some(most)) => format!(" of {least} to {most}{unit}"),
        (Some(least), None) => format!(" of {least} or more{unit}"),
        (None, Some(most)) => format!(" of up to {most}{unit}"),
        (None, None) => String::new(),
    }
}
