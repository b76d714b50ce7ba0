//! `berth plugin docs`: the keys of a plugin's types and settings, from its schemas.

use std::path::Path;
use std::sync::Arc;

use berth_authoring::cases::Script;
use berth_job::{Diagnostic, quote, suggest};
use berth_sandbox::{Kind, Plugin, SchemaKey, TypeSchema};
use serde::Serialize;
use serde_json::{Value, json};

use super::add::fetch;
use super::docs_text;
use super::loading::{open, sandbox};
use crate::args::Global;
use crate::display::report;
use crate::exit::Exit;
use crate::setup::Setup;

#[derive(Serialize)]
pub(super) struct PluginDocs {
    pub name: String,
    pub version: String,
    pub summary: String,
    pub types: Vec<TypeDocs>,
    pub settings: Section,
}

#[derive(Serialize)]
pub(super) struct TypeDocs {
    pub kind: Kind,
    pub name: String,
    #[serde(flatten)]
    pub section: Section,
}

#[derive(Default, Serialize)]
pub(super) struct Section {
    pub description: Option<String>,
    pub keys: Vec<SchemaKey>,
    /// As a job or `berth.toml` has it. The plugin has taken it.
    pub example: Option<Value>,
    /// Why there are no keys or no example.
    pub note: Option<String>,
}

impl Section {
    fn noting(note: impl Into<String>) -> Self {
        Self { note: Some(note.into()), ..Self::default() }
    }
}

pub async fn docs(global: &Global, wanted: &str) -> Result<Exit, Diagnostic> {
    let plugin = find(global, wanted).await?;
    // A plugin that lacks its required settings could check no example.
    let plugin = plugin.with_sample_settings(None);
    let mut types = Vec::new();
    for described in plugin.type_schemas().await? {
        let section = of_type(&plugin, &described).await;
        types.push(TypeDocs { kind: described.kind, name: described.name, section });
    }
    let docs = PluginDocs {
        name: plugin.name.clone(),
        version: plugin.manifest.version.clone(),
        summary: plugin.manifest.summary.clone(),
        types,
        settings: of_settings(&plugin),
    };
    report(global.json, &docs, &docs_text::text(&docs)).map(|()| Exit::Success)
}

/// Loads the plugin, even if it is off or its settings are wrong.
async fn find(global: &Global, wanted: &str) -> Result<Arc<Plugin>, Diagnostic> {
    if wanted.contains("://") {
        let fetched = fetch(&Setup::load(global)?, wanted, None).await?;
        return berth_plugins::compile(&sandbox(global)?, Arc::new(Script::empty()), &fetched.component).await;
    }
    // A type's name may have a slash or a dot too.
    if wanted.ends_with(".wasm") || (wanted.contains(['/', '.']) && Path::new(wanted).is_file()) {
        return open(&sandbox(global)?, Path::new(wanted)).await;
    }
    let plugins = Setup::load(global)?.plugins_quietly().await?;
    if let Some(entry) = plugins.entries().iter().find(|entry| entry.name == wanted) {
        return Ok(plugins.examine(entry).await?);
    }
    // A job's author knows a type's name, such as `container/run` or `HF`.
    if let Some(plugin) = plugins.enabled().find(|it| it.manifest.provides.iter().any(|(_, name)| name == wanted)) {
        return Ok(plugin.clone());
    }
    let names = Vec::from_iter(plugins.entries().iter().map(|entry| &entry.name));
    Err(Diagnostic::invalid(format!("no plugin is called {}", quote(wanted)), suggest(wanted, &names)))
}

async fn of_type(plugin: &Arc<Plugin>, TypeSchema { kind, name, schema }: &TypeSchema) -> Section {
    let schema = match schema {
        Ok(Some(schema)) => schema,
        Ok(None) if matches!(kind, Kind::Provider | Kind::Admission) => return Section::noting("It has no keys."),
        Ok(None) => return Section::noting("The plugin does not describe this type's keys. See its own manual."),
        Err(cause) => return Section::noting(format!("The schema {cause}. Tell the plugin's author.")),
    };
    let input = schema.example();
    let refusal = plugin.refusal_of(*kind, name, &input).await;
    Section {
        description: schema.description().map(String::from),
        keys: schema.keys(),
        example: refusal.is_none().then(|| in_its_place(*kind, name, input)).flatten(),
        note: refusal.map(|cause| format!("The schema gives no example that the plugin takes: {cause}")),
    }
}

/// The input, with the keys that the host reads beside it.
fn in_its_place(kind: Kind, name: &str, input: Value) -> Option<Value> {
    let host_keys = match kind {
        Kind::Operation => return Some(json!({"id": "example", "type": name, "args": input})),
        Kind::Resource => json!({"type": name, "target": "/data"}),
        Kind::Health | Kind::Publisher | Kind::Notifier => json!({"type": name}),
        Kind::Provider | Kind::Admission => return None,
    };
    let mut spec = host_keys.as_object()?.clone();
    spec.extend(input.as_object()?.clone());
    Some(spec.into())
}

fn of_settings(plugin: &Plugin) -> Section {
    let schema = plugin.manifest.settings_schema.as_ref().map(|settings| &settings.schema);
    let mut keys = schema.map(|schema| schema.keys()).unwrap_or_default();
    for (name, description) in &plugin.manifest.settings {
        match keys.iter_mut().find(|key| key.path == *name) {
            Some(key) if key.description.is_empty() => key.description.clone_from(description),
            Some(_) => {}
            None => keys.push(SchemaKey {
                path: name.clone(),
                expected: String::new(),
                required: false,
                default: None,
                description: description.clone(),
            }),
        }
    }
    let example = schema.and_then(|schema| Some(schema.example()).filter(|it| schema.first_mismatch(it).is_none()));
    Section {
        description: schema.and_then(|schema| schema.description()).map(String::from),
        note: keys.is_empty().then(|| "It has none.".into()),
        keys,
        example: example.filter(|example| example.as_object().is_some_and(|it| !it.is_empty())),
    }
}
