//! The JSON Schema of `berth.toml`, for editors. It is derived from the settings' types and their comments.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;

use crate::Config;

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
