//! `berth secret`.

use std::collections::BTreeMap;

use berth_job::units::now_ms;
use berth_job::{is_secret_name, quote, suggest};
use berth_store::{Store, secret_in_environment};
use serde::Serialize;
use serde_json::json;

use crate::args::{Global, Secret};
use crate::display::{self, print_json, print_line, report};
use crate::exit::Exit;
use crate::prompt;
use crate::setup::{self, Setup};
use berth_job::Diagnostic;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    /// Where the value comes from: `store`, `unreadable`, `environment` or `unset`.
    source: &'static str,
    set_at: Option<i64>,
    granted_to: Vec<String>,
}

pub fn secret(global: &Global, command: &Secret) -> Result<Exit, Diagnostic> {
    match command {
        Secret::Set { name, value } => set(global, name, !value.is_empty()),
        Secret::List => list(global),
        Secret::Remove { name } => remove(global, name),
    }
    .map(|()| Exit::Success)
}

fn set(global: &Global, name: &str, has_value: bool) -> Result<(), Diagnostic> {
    // Neither error quotes the name, since it may hold the value.
    if has_value || name.contains('=') {
        return Err(Diagnostic::invalid(
            "a value on the command line can be seen by other users, and stays in the shell's history",
            "give only the name, and the value at the prompt or on standard input",
        ));
    }
    if !is_secret_name(name) {
        return Err(Diagnostic::invalid("that cannot name a secret", "use 1 to 128 letters, digits and `_-.`"));
    }
    let store = Store::open(&setup::home(global)?)?;
    let value = prompt::secret(&format!("value of {name}"))?;
    store.set_secret(name, &value, now_ms())?;
    report(global.json, &json!({"name": name}), &format!("stored the secret {name}"))
}

fn stored(store: Option<&Store>) -> Result<BTreeMap<String, i64>, Diagnostic> {
    Ok(store.map(Store::secret_names).transpose()?.into_iter().flatten().collect())
}

fn remove(global: &Global, name: &str) -> Result<(), Diagnostic> {
    let store = Store::open_existing(&setup::home(global)?)?;
    if store.as_ref().map(|store| store.remove_secret(name)).transpose()? != Some(true) {
        let names: Vec<String> = stored(store.as_ref())?.into_keys().collect();
        let help = if names.is_empty() { "none is stored".into() } else { suggest(name, &names) };
        return Err(Diagnostic::invalid(format!("no stored secret is called {}", quote(name)), help));
    }
    let still = secret_in_environment(name).map_or("", |_| "; the variable of that name now takes its place");
    report(global.json, &json!({"name": name}), &format!("removed the secret {name}{still}"))
}

fn list(global: &Global) -> Result<(), Diagnostic> {
    let Setup { home, config, .. } = Setup::load(global)?;
    let store = Store::open_existing(&home)?;
    let stored = stored(store.as_ref())?;
    let mut readers: BTreeMap<&String, Vec<String>> = stored.keys().map(|name| (name, Vec::new())).collect();
    let plugins = berth_sandbox::completed(&config.plugins);
    for (plugin, completed) in &plugins {
        // A bundled plugin's own grants are worth a line once they are in use.
        let is_written = config.plugins.get(plugin).is_some_and(|it| it.grants.secrets.is_some());
        let is_shown =
            |name: &&String| is_written || stored.contains_key(*name) || secret_in_environment(name).is_some();
        for name in completed.grants.secrets().iter().filter(is_shown) {
            readers.entry(name).or_default().push(plugin.clone());
        }
    }
    let describe = |(name, granted_to): (&String, Vec<String>)| {
        let set_at = stored.get(name).copied();
        let in_store = |store: &Store| if store.secret(name).is_ok() { "store" } else { "unreadable" };
        let source = set_at
            .and(store.as_ref())
            .map(in_store)
            .or(secret_in_environment(name).map(|_| "environment"))
            .unwrap_or("unset");
        Listed { name: name.clone(), source, set_at, granted_to }
    };
    let secrets: Vec<Listed> = readers.into_iter().map(describe).collect();
    if global.json {
        return print_json(&secrets);
    }
    if secrets.is_empty() {
        return print_line("no secret is stored or granted; store one with `berth secret set NAME`");
    }
    let row = |it: Listed| {
        [it.name, it.source.into(), it.set_at.map(display::time).unwrap_or_default(), it.granted_to.join(", ")]
    };
    let head = ["NAME", "SOURCE", "SET", "GRANTED TO"].map(String::from);
    print_line(&display::table(&Vec::from_iter([head].into_iter().chain(secrets.into_iter().map(row)))).join("\n"))
}
