//! The JSON Schemas with which a plugin describes its types and settings.
//!
//! Invariant: a [`Schema`] is valid, small, and has no `$ref`, so a walk over it ends soon and reads nothing else.

mod calls;
mod example;
mod inline;
mod job;
mod keys;
mod loosen;
mod settings;
#[cfg(test)]
mod tests;
mod validator;
mod wording;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::calls::TypeSchema;
pub use self::job::job_schema;
pub use self::keys::SchemaKey;
pub use self::settings::{SettingFault, SettingsSchema};

/// The interface that a plugin with schemas exports.
pub(crate) const INTERFACE: &str = "schemas";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Schema(Value);

impl Schema {
    /// Reads a plugin's text. The error says what is wrong, and follows the words "the schema".
    fn parse(text: &str) -> Result<Self, String> {
        let schema = inline::inlined(text)?;
        validator::Validator::new(&schema)?;
        if !schema.is_object() || !allows_type(&schema, "object") {
            return Err("does not describe an object".into());
        }
        Ok(Self(schema))
    }

    pub fn description(&self) -> Option<&str> {
        self.0.get("description")?.as_str()
    }
}

/// The items of the list at `keyword`.
fn list<'a>(schema: &'a Value, keyword: &str) -> &'a [Value] {
    schema.get(keyword).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

/// The schemas of which a value must match one.
fn alternatives(schema: &Value) -> impl Iterator<Item = &Value> {
    list(schema, "anyOf").iter().chain(list(schema, "oneOf"))
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema.get("properties").and_then(Value::as_object).into_iter().flatten()
}

/// The names in `type`, which is one name or a list.
fn type_names(schema: &Value) -> Vec<&str> {
    schema.get("type").into_iter().chain(list(schema, "type")).filter_map(Value::as_str).collect()
}

/// The only values that `enum` or `const` allow. It is empty if the schema has neither.
fn choices(schema: &Value) -> impl Iterator<Item = &Value> {
    list(schema, "enum").iter().chain(schema.get("const"))
}

/// The default. `null` counts as none: TOML cannot write it, and schemars gives it to an `Option`.
fn default_of(schema: &Value) -> Option<&Value> {
    schema.get("default").filter(|default| !default.is_null())
}

/// Whether a value of the type `name`, which is `string` or `object`, can match.
fn allows_type(schema: &Value, name: &str) -> bool {
    fn none_or_any<T>(items: impl IntoIterator<Item = T>, is_so: impl Fn(T) -> bool) -> bool {
        let mut items = items.into_iter().peekable();
        items.peek().is_none() || items.any(is_so)
    }
    let has_type = |value: &Value| if name == "string" { value.is_string() } else { value.is_object() };
    *schema != false
        && none_or_any(type_names(schema), |it| it == name)
        && none_or_any(choices(schema), has_type)
        && none_or_any(alternatives(schema), |it| allows_type(it, name))
        && list(schema, "allOf").iter().all(|it| allows_type(it, name))
}
