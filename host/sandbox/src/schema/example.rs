//! Examples of a type's input, and whether the plugin takes them.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_fields::quote;
use berth_job::Problem;
use serde_json::{Map, Value, json};

use super::validator::Validator;
use super::{Schema, alternatives, choices, default_of, list, type_names};
use crate::publisher::Publisher;
use crate::{Failure, Kind, Notifier, OpInput, Plugin, Probe, SpecInput};

impl Schema {
    /// The schema's own `examples`.
    pub fn examples(&self) -> &[Value] {
        list(&self.0, "examples")
    }

    /// The first of its `examples`, or else one that is made of its required keys. A made one may not match.
    pub fn example(&self) -> Value {
        example(&self.0)
    }

    /// The pointer to the first place at which `value` does not match.
    pub fn first_mismatch(&self, value: &Value) -> Option<String> {
        let mismatch = Validator::new(&self.0).ok()?.mismatches(value).into_iter().next()?;
        Some(format!("/{}", mismatch.path.join("/")))
    }
}

fn example(schema: &Value) -> Value {
    let mut given = list(schema, "examples").iter().chain(default_of(schema)).chain(choices(schema));
    if let Some(value) = given.find(|value| !value.is_null()) {
        return value.clone();
    }
    let mut parts = alternatives(schema).take(1).chain(list(schema, "allOf")).map(example);
    match type_names(schema).into_iter().find(|name| *name != "null") {
        Some("string") => json!("text"),
        Some("boolean") => json!(true),
        Some("integer" | "number") => schema.get("minimum").or(schema.get("maximum")).cloned().unwrap_or(json!(1)),
        Some("array") => schema.get("items").map(example).into_iter().collect(),
        None if schema.get("properties").is_none() => parts.next().unwrap_or(json!({})),
        _ => {
            let required = list(schema, "required");
            let own = super::properties(schema).filter(|(name, _)| required.iter().any(|it| it == *name));
            let mut object = Map::from_iter(own.map(|(name, property)| (name.clone(), example(property))));
            object.extend(parts.filter_map(|part| part.as_object().cloned()).flatten());
            object.into()
        }
    }
}

impl Plugin {
    /// The plugin with a default for each required setting that has none: from `given`, or else the schema's example.
    /// It is for trying the plugin where no operator has set it up.
    pub fn with_sample_settings(self: &Arc<Self>, given: Option<BTreeMap<String, Value>>) -> Arc<Self> {
        let mut manifest = self.manifest.clone();
        let Some(settings) = manifest.settings_schema.as_mut().filter(|it| !it.has_enough_defaults) else {
            return self.clone();
        };
        let sample = given.unwrap_or_else(|| serde_json::from_value(settings.schema.example()).unwrap_or_default());
        for (name, value) in sample {
            settings.defaults.entry(name).or_insert(value);
        }
        settings.has_enough_defaults = true;
        Arc::new(self.with_manifest(manifest))
    }

    /// Why `check` refuses `input` for this type, if it does.
    pub async fn refusal_of(self: &Arc<Self>, kind: Kind, name: &str, input: &Value) -> Option<String> {
        match self.problems_of(kind, name, input).await {
            Ok(problems) => problems.into_iter().find(Problem::is_error).map(|problem| match &*problem.at {
                "" => problem.message,
                at => format!("at {}, {}", quote(at), problem.message),
            }),
            Err(failure) => Some(failure.message),
        }
    }

    async fn problems_of(self: &Arc<Self>, kind: Kind, name: &str, input: &Value) -> Result<Vec<Problem>, Failure> {
        let spec = SpecInput { type_name: name.into(), fields: input.to_string(), unresolved: Vec::new() };
        Ok(match kind {
            Kind::Operation => {
                let SpecInput { type_name, fields: args, unresolved } = spec;
                let op =
                    OpInput { type_name, id: "example".into(), args, global: "{}".into(), job_id: None, unresolved };
                self.check_op(Arc::new(op)).await?.problems
            }
            Kind::Resource => self.source(spec).check().await?.problems,
            Kind::Health => Probe::new(self, spec).check().await?.problems,
            Kind::Publisher => Publisher::new(self, spec).check().await?.problems,
            Kind::Notifier => Notifier::new(self, spec).check().await?,
            Kind::Provider | Kind::Admission => Vec::new(),
        })
    }
}
