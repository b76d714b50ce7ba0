//! Lists the keys that a schema describes, with those of the objects inside it.

use serde::Serialize;
use serde_json::Value;

use super::wording::expected;
use super::{Schema, alternatives, default_of, list, properties};

#[derive(Serialize)]
pub struct SchemaKey {
    /// The way to it, such as `volumes[].name`.
    pub path: String,
    /// What its value must be, in words.
    pub expected: String,
    /// Whether the object that holds it must have it.
    pub required: bool,
    pub default: Option<Value>,
    pub description: String,
}

impl Schema {
    pub fn keys(&self) -> Vec<SchemaKey> {
        let mut keys = Vec::new();
        collect(&self.0, "", &mut keys);
        keys
    }
}

fn collect(schema: &Value, path: &str, keys: &mut Vec<SchemaKey>) {
    for (name, property) in properties(schema) {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        // A key that may be in one object or in a list of them is shown once.
        if keys.iter().all(|key| key.path != path && key.path != path.replace("[]", "")) {
            let default = default_of(property).cloned();
            keys.push(SchemaKey {
                path: path.clone(),
                expected: expected(property),
                required: default.is_none() && list(schema, "required").iter().any(|required| required == name),
                default,
                description: property.get("description").and_then(Value::as_str).unwrap_or_default().into(),
            });
        }
        collect(property, &path, keys);
    }
    if let Some(items) = schema.get("items") {
        collect(items, &format!("{path}[]"), keys);
    }
    if let Some(values) = schema.get("additionalProperties") {
        collect(values, format!("{path}.*").trim_start_matches('.'), keys);
    }
    alternatives(schema).chain(list(schema, "allOf")).for_each(|part| collect(part, path, keys));
}
