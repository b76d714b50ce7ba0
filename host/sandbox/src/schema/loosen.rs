//! Turns a plugin's schema, which describes what the plugin is given, into one of what a job may write.
//!
//! A job may have a literal or `null` for any value, and markers that merge values into a list or an object. The result
//! is of draft 7, which every editor knows. It leaves out each keyword that a literal could make fail, such as `not`.

use serde_json::{Map, Value, json};

use super::inline::ANNOTATIONS;
use super::wording::NESTED_KIND;
use super::{alternatives, list};

/// The keywords that mean the same for a job's value as for the plugin's.
const KEPT: [&str; 11] = [
    "type",
    "enum",
    "const",
    "pattern",
    "minLength",
    "maxLength",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
];

pub(super) fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

/// A schema of an object that has the `keys`, or a marker that may bring them.
pub(super) fn requiring(keys: &[Value]) -> Value {
    json!({"anyOf": [{"required": keys}, reference("merged")]})
}

/// The schema of a value that is written out. What is inside it may be a literal.
pub(super) fn written(schema: &Value) -> Value {
    let Some(keywords) = schema.as_object() else { return schema.clone() };
    if let Some(kind @ ("resource" | "health" | "publisher")) = schema.get(NESTED_KIND).and_then(Value::as_str) {
        return reference(kind);
    }
    let mut loose = Map::new();
    let mut patterns = Map::new();
    for (keyword, value) in keywords {
        let each = || value.as_object().into_iter().flatten().map(|(name, schema)| (name.clone(), or_later(schema)));
        let kept = match keyword.as_str() {
            keyword if KEPT.contains(&keyword) || ANNOTATIONS.contains(&keyword) => value.clone(),
            "properties" => each().collect(),
            "additionalProperties" => or_later(value),
            "items" if !keywords.contains_key("prefixItems") => {
                json!({"anyOf": [written(value), reference("spliced"), reference("removable")]})
            }
            "patternProperties" => {
                patterns.extend(each());
                continue;
            }
            _ => continue,
        };
        loose.insert(keyword.clone(), kept);
    }
    if keywords.contains_key("additionalProperties") {
        patterns.insert("^__(spread|pairs)__$".into(), reference("marker"));
    }
    if !patterns.is_empty() {
        loose.insert("patternProperties".into(), patterns.into());
    }
    // A value with a literal in it may match several branches of a `oneOf`.
    let branches = Vec::from_iter(alternatives(schema).map(written));
    if !branches.is_empty() {
        loose.insert("anyOf".into(), branches.into());
    }
    let required = Some(list(schema, "required")).filter(|keys| !keys.is_empty());
    let all = Vec::from_iter(list(schema, "allOf").iter().map(written).chain(required.map(requiring)));
    if !all.is_empty() {
        loose.insert("allOf".into(), all.into());
    }
    loose.into()
}

/// The schema of a value that may also be a literal, or `null` for absent.
fn or_later(schema: &Value) -> Value {
    let Value::Object(keywords) = written(schema) else { return schema.clone() };
    // Editors show the description that is beside the `anyOf`.
    let (mut outer, shape): (Map<_, _>, Map<_, _>) =
        keywords.into_iter().partition(|(keyword, _)| ANNOTATIONS.contains(&keyword.as_str()));
    if !shape.is_empty() {
        outer.insert("anyOf".into(), json!([shape, reference("later")]));
    }
    outer.into()
}
