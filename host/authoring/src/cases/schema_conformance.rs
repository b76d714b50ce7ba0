//! What a plugin's schemas must be: usable by a node, and true to the plugin's own `check`.

use std::sync::Arc;

use berth_job::quote;
use berth_sandbox::{Plugin, TypeSchema};

use super::case::Case;
use super::verdict::Verdict;

/// The plugin as the generic checks try it. A node never runs it without its required settings, so an input that no case
/// wrote gets those of the first case that has them all, or else the schema's example.
pub(super) fn with_required_settings(plugin: &Arc<Plugin>, cases: &[Case]) -> Arc<Plugin> {
    let of_case = cases.iter().find_map(|case| case.config(&plugin.manifest).ok());
    plugin.with_sample_settings(of_case.map(|config| config.settings))
}

/// No verdict if the plugin has no schemas.
pub(super) async fn conform(plugin: &Arc<Plugin>) -> Option<Verdict> {
    let mut faults = Vec::new();
    match plugin.type_schemas().await {
        Ok(types) if types.iter().all(|it| it.schema == Ok(None)) && plugin.manifest.settings_schema.is_none() => {
            return None;
        }
        Ok(types) => {
            for described in &types {
                faults.extend(faults_of_type(plugin, described).await);
            }
        }
        Err(failure) => faults.push(failure.message),
    }
    if let Some(settings) = &plugin.manifest.settings_schema {
        let mismatches = settings.schema.examples().iter().filter_map(|it| settings.schema.first_mismatch(it));
        faults.extend(mismatches.map(|at| format!("an example of the settings fails their schema at {}", quote(&at))));
    }
    Some(Verdict::new("sound schemas", faults, Vec::new()))
}

async fn faults_of_type(plugin: &Arc<Plugin>, TypeSchema { kind, name, schema }: &TypeSchema) -> Vec<String> {
    let subject = format!("the {kind} type {}", quote(name));
    let schema = match schema {
        Ok(Some(schema)) => schema,
        Ok(None) => return Vec::new(),
        Err(cause) => return vec![format!("the schema of {subject} {cause}")],
    };
    let mut faults = Vec::new();
    for example in schema.examples() {
        if let Some(at) = schema.first_mismatch(example) {
            faults.push(format!("the schema of {subject} refuses its own example {example} at {}", quote(&at)));
        } else if let Some(cause) = plugin.refusal_of(*kind, name, example).await {
            faults.push(format!("`check` refuses the example {example} of {subject}: {cause}"));
        }
    }
    faults
}
