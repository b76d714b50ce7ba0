//! The schema of a job on one node: that of the format, with each type that the node's plugins describe.

use serde_json::{Map, Value, json};

use super::loosen::{reference, requiring, written};
use super::{Schema, TypeSchema, list};
use crate::Kind;

/// What the host reads of a job. Its definitions that are named after a kind are the places for that kind's types.
const FORMAT: &str = include_str!("job-format.json");
const KINDS_IN_A_JOB: [Kind; 4] = [Kind::Operation, Kind::Resource, Kind::Health, Kind::Publisher];
/// In a resource's schema: the plugin gives no default for `target`.
const NEEDS_TARGET: &str = "x-berth-needs-target";
/// In an operation's schema: the keys that are required, unless the job's `global` has text for them.
const REQUIRED_UNLESS_GLOBAL: &str = "x-berth-required-unless-global";

/// The schema of a job that may use `types`. One without a sound schema is offered by its name, and takes any keys.
pub fn job_schema(types: &[TypeSchema]) -> Value {
    let mut job: Value = serde_json::from_str(FORMAT).unwrap_or_default();
    for kind in KINDS_IN_A_JOB {
        let place = format!("/definitions/{kind}");
        let host_keys = job.pointer(&format!("{place}/properties")).and_then(Value::as_object).cloned();
        let host_keys = host_keys.unwrap_or_default();
        for TypeSchema { name, schema, .. } in types.iter().filter(|it| it.kind == kind) {
            append(&mut job, &format!("{place}/properties/type"), "examples", json!(name));
            let Ok(Some(schema)) = schema else { continue };
            if kind == Kind::Operation {
                append(&mut job, &place, "allOf", for_args(name, written(&schema.0)));
                for key in list(&schema.0, REQUIRED_UNLESS_GLOBAL).iter().filter_map(Value::as_str) {
                    append(&mut job, "", "allOf", unless_global(name, key));
                }
            } else {
                append(&mut job, &place, "allOf", for_type(name, spec(kind, schema, &host_keys)));
            }
        }
    }
    job
}

/// Adds `item` to the list `keyword` of the schema at `pointer`.
fn append(root: &mut Value, pointer: &str, keyword: &str, item: Value) {
    let schema = root.pointer_mut(pointer).and_then(Value::as_object_mut);
    if let Some(Value::Array(items)) = schema.map(|schema| schema.entry(keyword).or_insert(json!([]))) {
        items.push(item);
    }
}

fn for_type(name: &str, then: Value) -> Value {
    json!({"if": {"type": "object", "required": ["type"], "properties": {"type": {"const": name}}}, "then": then})
}

fn for_args(name: &str, args: Value) -> Value {
    for_type(name, json!({"properties": {"args": args}}))
}

fn unless_global(name: &str, key: &str) -> Value {
    let global = json!({"type": "object", "required": [key], "properties": {key: {"type": "string"}}});
    json!({
        "if": {"required": ["global"], "properties": {"global": global}},
        "else": {"properties": {"ops": {"items": for_args(name, requiring(&[json!(key)]))}}},
    })
}

/// The schema of a whole spec: the plugin's fields, and the keys that the host takes out before the plugin sees them.
fn spec(kind: Kind, schema: &Schema, host_keys: &Map<String, Value>) -> Value {
    let mut spec = written(&schema.0);
    allow_host_keys(&mut spec, kind, host_keys);
    // They lack the host's keys, so an editor must not offer them.
    spec.as_object_mut().map(|spec| spec.shift_remove("examples"));
    if kind == Kind::Resource && schema.0.get(NEEDS_TARGET) == Some(&json!(true)) {
        append(&mut spec, "", "allOf", requiring(&[json!("target")]));
    }
    spec
}

fn allow_host_keys(schema: &mut Value, kind: Kind, host_keys: &Map<String, Value>) {
    let Some(keywords) = schema.as_object_mut() else { return };
    // A spec that is said to be another spec would send a validator round in a circle.
    if keywords.get("$ref") != reference("merged").get("$ref") {
        keywords.shift_remove("$ref");
    }
    if let Some(others) = keywords.get_mut("additionalProperties") {
        // The host takes out the keys that are `null` too, but not those of a health check.
        if *others == false && kind != Kind::Health {
            *others = json!({"type": "null"});
        }
        if let Value::Object(properties) = keywords.entry("properties").or_insert(json!({})) {
            properties.extend(host_keys.keys().map(|key| (key.clone(), json!(true))));
        }
    }
    for keyword in ["allOf", "anyOf"] {
        let parts = keywords.get_mut(keyword).and_then(Value::as_array_mut).into_iter().flatten();
        parts.for_each(|part| allow_host_keys(part, kind, host_keys));
    }
}
