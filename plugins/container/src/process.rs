//! What runs in the container: command, entrypoint, environment and working folder.

use berth_sdk::fields::Reader;
use berth_sdk::{Field, Object, Value, quote};

pub struct Process {
    pub command: Option<Vec<String>>,
    pub entrypoint: Option<Vec<String>>,
    /// Later entries win.
    pub env: Vec<(String, String)>,
    pub work_dir: Option<String>,
}

impl Process {
    pub fn read(args: &Object<'_>, global: &Value, expanded: bool) -> Self {
        // The host has reported what is wrong with `global`, at its own place in the file.
        let unreported = Reader::default();
        let global = unreported.root(global).open_object();
        let inherited = |key| {
            let is_set = |field: &Field<'_>| field.value().as_str() != Some("");
            args.get(key).filter(is_set).or_else(|| global.as_ref()?.get(key).filter(is_set))
        };
        let env = global.iter().chain([args]).flat_map(|object| object.entries("env"));
        Self {
            command: args.get("cmd").and_then(|field| arguments(&field, &["/bin/sh", "-c"], expanded)),
            entrypoint: inherited("entrypoint").and_then(|field| arguments(&field, &[], expanded)),
            env: env.filter_map(|(name, value)| variable(name, &value, expanded)).collect(),
            work_dir: inherited("work_dir").and_then(|field| absolute_path(&field).map(String::from)),
        }
    }
}

pub fn absolute_path<'a>(field: &Field<'a>) -> Option<&'a str> {
    let path = field.text()?;
    if !path.starts_with('/') {
        return field.fail(format!("{} is not an absolute path", quote(path)), "start the path with `/`");
    }
    Some(path)
}

/// A list is taken as it is. Text becomes one argument after `before_text`.
fn arguments(field: &Field<'_>, before_text: &[&str], expanded: bool) -> Option<Vec<String>> {
    match field.value() {
        Value::Array(_) => Some(field.items().iter().filter_map(|item| as_text(item, expanded)).collect()),
        Value::String(_) => {
            Some(before_text.iter().map(|word| (*word).to_owned()).chain([as_text(field, expanded)?]).collect())
        }
        _ => field.mismatch("text or a list of texts"),
    }
}

fn variable(name: &str, value: &Field<'_>, expanded: bool) -> Option<(String, String)> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return value
            .fail(format!("{} cannot name a variable", quote(name)), "use a name that is not empty and has no `=`");
    }
    let text = if value.value().is_null() { String::new() } else { as_text(value, expanded)? };
    Some((name.into(), text))
}

/// A result that was JSON arrives as a list or object, and a process wants its text back.
fn as_text(field: &Field<'_>, expanded: bool) -> Option<String> {
    let text = match field.value() {
        json @ (Value::Array(_) | Value::Object(_) | Value::Null) if expanded => json.to_string(),
        _ => field.scalar_text()?,
    };
    if text.contains('\0') {
        return field.fail("a process cannot be given a NUL character", "remove it, or encode the value");
    }
    Some(text)
}
