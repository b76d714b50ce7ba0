//! The OpenAPI document says what each reply is.

use serde_json::Value;

use super::{Daemon, node};

/// Collects the names of the fields, anywhere in `schema`, that have no description.
fn undescribed(schema: &Value, names: &mut Vec<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let mut forms = field["oneOf"].as_array().into_iter().flatten().chain([field]);
        if !forms.any(|form| form["description"].is_string()) {
            names.push(name.clone());
        }
    }
    for part in ["allOf", "oneOf"].iter().flat_map(|key| schema[key].as_array()).flatten() {
        undescribed(part, names);
    }
}

#[test]
#[ignore = "needs an engine"]
fn every_reply_has_a_type_and_every_field_a_description() {
    let node = node("");
    let daemon = Daemon::start(&node);
    assert_eq!(daemon.call("GET", "/jobs?limit=x", &daemon.operator(), None).exits(400).json()["code"], "invalid");
    let document = daemon.call("GET", "/openapi.json", "", None).json();
    let schemas = document["components"]["schemas"].as_object().unwrap();
    let mut names = Vec::new();
    schemas.values().for_each(|schema| undescribed(schema, &mut names));
    assert_eq!(names, [""; 0]);
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        assert!(schemas.contains_key(reference.split('"').next().unwrap()), "{reference:.40}");
    }
    let is_untyped = |(_, item): &(&String, &Value)| {
        let replies = ["get", "post", "delete"].map(|method| item[method]["responses"].to_string());
        replies.iter().any(|reply| reply.contains(r#""type":"object""#))
    };
    let untyped = document["paths"].as_object().unwrap().iter().filter(is_untyped).map(|(path, _)| path);
    // These two give documents that have schemas of their own.
    let mut untyped = Vec::from_iter(untyped);
    untyped.sort();
    assert_eq!(untyped, ["/job/{job}/job-definition", "/openapi.json"]);
}
