//! JSON Schemas of a plugin's types and settings, for `berth plugin docs`, editors and `berth plugin add`.

use serde::Serialize;

use crate::{Manifest, Value};

#[doc(hidden)]
pub mod bindings {
    #![allow(missing_docs, clippy::all)]
    wit_bindgen::generate!({
        path: "../../wit",
        inline: "package berth:sdk; world schemas { export berth:plugin/schemas@0.1.0; }",
        pub_export_macro: true,
        export_macro_name: "export_schemas",
        with: {
            "berth:plugin/types@0.1.0": crate::bindings::berth::plugin::types,
            "berth:plugin/schemas@0.1.0": generate,
        },
    });
}

/// A JSON Schema of draft 2020-12.
pub struct Schema(String);

impl Schema {
    /// The schema that `value` is, such as `schemars::schema_for!(Args)` or `json!({"type": "object"})`.
    pub fn new(value: impl Serialize) -> Self {
        // The host refuses empty text, so a value that is no JSON is not passed over in silence.
        Self(serde_json::to_string(&value).unwrap_or_default())
    }

    /// The schema in `json`, such as `include_str!("args.schema.json")`.
    pub fn from_json(json: &str) -> Self {
        Self(json.into())
    }

    /// The schema's text.
    pub fn into_json(self) -> String {
        self.0
    }
}

/// A plugin that describes its input. Export it with [`crate::schemas!`], beside the macro of its kind.
pub trait Schemas {
    /// The schema of the `args` or the fields of the type `name`. `kind` is a name such as `operation` or `resource`.
    fn of_type(_kind: &str, _name: &str) -> Option<Schema> {
        None
    }

    /// The schema of the settings. The manifest must declare each of them, as [`Manifest::settings_of`] does.
    fn of_settings() -> Option<Schema> {
        None
    }
}

impl Manifest {
    /// Declares a setting for each property of `P`'s schema of settings, with that property's description.
    pub fn settings_of<P: Schemas>(self) -> Self {
        let schema: Value = P::of_settings().and_then(|it| serde_json::from_str(&it.0).ok()).unwrap_or_default();
        let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        properties.fold(self, |manifest, (name, property)| {
            manifest.setting(name, property.get("description").and_then(Value::as_str).unwrap_or_default())
        })
    }
}

/// Exports a type that implements [`Schemas`].
#[macro_export]
macro_rules! schemas {
    ($plugin:ty) => {
        impl $crate::schemas::bindings::exports::berth::plugin::schemas::Guest for BerthExports {
            fn of_type(kind: String, name: String) -> Option<String> {
                $crate::log_panics();
                <$plugin as $crate::Schemas>::of_type(&kind, &name).map($crate::Schema::into_json)
            }

            fn of_settings() -> Option<String> {
                $crate::log_panics();
                <$plugin as $crate::Schemas>::of_settings().map($crate::Schema::into_json)
            }
        }

        #[cfg(target_family = "wasm")]
        $crate::schemas::bindings::export_schemas!(BerthExports with_types_in $crate::schemas::bindings);
    };
}
