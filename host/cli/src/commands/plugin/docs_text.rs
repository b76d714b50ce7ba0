//! Lays a plugin's documentation out for a terminal.

use berth_sandbox::{Kind, SchemaKey};
use serde_json::Value;

use super::docs::{PluginDocs, Section};
use crate::display::printable;

pub(super) fn text(docs: &PluginDocs) -> String {
    let mut lines = vec![format!("plugin `{}` {}: {}", docs.name, docs.version, docs.summary)];
    for described in &docs.types {
        let title = format!("{} `{}`", described.kind, described.name);
        lines.extend(section(title, &described.section, |example| of_type(described.kind, example)));
    }
    let table = format!("[plugins.{}.settings]", docs.name);
    lines.extend(section("settings".into(), &docs.settings, |example| ("in berth.toml", toml(&table, example))));
    // Line by line, so that a plugin's text cannot start a line of its own.
    Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n")
}

/// Where an example goes, and its lines.
type Placed = (&'static str, Vec<String>);

fn section(title: String, section: &Section, place: impl Fn(&Value) -> Placed) -> Vec<String> {
    let description = section.description.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
    let mut lines = vec![String::new(), title + &description];
    lines.extend(section.keys.iter().flat_map(key));
    lines.extend(section.note.iter().map(|note| format!("  {note}")));
    if let Some((place, example)) = section.example.as_ref().map(place) {
        lines.extend([String::new(), format!("  For example, {place}:")]);
        lines.extend(example.iter().map(|line| format!("    {line}")));
    }
    lines
}

fn key(key: &SchemaKey) -> Vec<String> {
    let expected = Some(key.expected.clone()).filter(|expected| !expected.is_empty());
    let required = key.required.then(|| "required".into());
    let default = key.default.as_ref().map(|default| format!("default {default}"));
    let facts = Vec::from_iter([expected, required, default].into_iter().flatten()).join("; ");
    let mut lines = vec![if facts.is_empty() { format!("  {}", key.path) } else { format!("  {}: {facts}", key.path) }];
    lines.extend((!key.description.is_empty()).then(|| format!("      {}", key.description)));
    lines
}

fn of_type(kind: Kind, example: &Value) -> Placed {
    let mut entries = Vec::new();
    for (name, value) in example.as_object().into_iter().flatten() {
        match value.as_object().filter(|inner| !inner.is_empty()) {
            Some(inner) => {
                entries.push(format!("{}:", bare(name)));
                entries.extend(inner.iter().map(|(name, value)| format!("  {}: {value}", bare(name))));
            }
            // JSON is YAML too.
            None => entries.push(format!("{}: {value}", bare(name))),
        }
    }
    let below = |head: &str, first: &str, others: &str| {
        let indents = std::iter::once(first).chain(std::iter::repeat(others));
        let body = indents.zip(&entries).map(|(indent, entry)| format!("{indent}{entry}"));
        std::iter::once(head.to_owned()).chain(body).collect()
    };
    match kind {
        Kind::Resource => ("in an op's `args`", below("resources:", "  - ", "    ")),
        Kind::Health => ("in an entry of `expose`", below("health_checks:", "  - ", "    ")),
        Kind::Publisher => ("in an entry of `outputs`", below("to:", "  ", "  ")),
        Kind::Notifier => ("in berth.toml", toml("[[notify]]", example)),
        _ => ("as a job", below("ops:", "  - ", "    ")),
    }
}

/// A key as YAML and TOML take it: in quotes, unless it is plain.
fn bare(key: &str) -> String {
    let is_plain = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    if is_plain { key.into() } else { Value::from(key).to_string() }
}

fn toml(head: &str, table: &Value) -> Vec<String> {
    let line = |(name, value)| Some(format!("{} = {}", bare(name), toml::Value::try_from(value).ok()?));
    let entries = table.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    std::iter::once(head.to_owned()).chain(entries.filter_map(line)).collect()
}
