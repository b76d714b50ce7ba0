//! The JSON Schema of `berth.toml`, for editors. It is derived from the settings' types and their comments.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::Config;

/// Stands for an address to listen on, which may be a bare port.
pub(crate) struct Address;

impl JsonSchema for Address {
    fn schema_name() -> Cow<'static, str> {
        "Address".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "integer"], "minimum": 0, "maximum": 65535, "examples": ["127.0.0.1:8080"]})
    }
}

pub fn schema() -> Schema {
    // TOML has no null, so an editor must not offer it.
    let without_null_default = |schema: &mut Schema| {
        if schema.get("default").is_some_and(serde_json::Value::is_null) {
            schema.remove("default");
        }
    };
    SchemaSettings::draft07()
        .with_transform(RecursiveTransform(without_null_default))
        .into_generator()
        .into_root_schema_for::<Config>()
}
