//! Changes one plugin's table in the text of `berth.toml`, and leaves all else as the operator wrote it.

use berth_sandbox::Manifest;
use toml_edit::{Array, DocumentMut, Item, RawString, Table, TableLike, TomlError, Value};

use super::grants::GrantChange;

/// What `berth plugin add` writes.
#[derive(Default)]
pub(super) struct Addition {
    pub source: String,
    pub digest: String,
    pub key: Option<String>,
    pub added_from: Option<String>,
    /// The new lineage of a plugin that is no upgrade. The table is emptied first.
    pub new_lineage: Option<String>,
    pub replaces: Vec<String>,
    pub is_admission: bool,
    pub http: GrantChange,
    pub secrets: GrantChange,
    /// Settings to take out, before `settings` are put in.
    pub unset: Vec<String>,
    pub settings: Vec<(String, Value)>,
}

fn raw(text: Option<&RawString>) -> &str {
    text.and_then(RawString::as_str).unwrap_or_default()
}

/// The table at `key`, made from `new` if there is none.
pub(super) fn table<'a>(parent: &'a mut dyn TableLike, key: &str, new: Table) -> Option<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        parent.insert(key, Item::Table(new));
    }
    parent.get_mut(key)?.as_table_like_mut()
}

pub(super) fn dotted() -> Table {
    let mut table = Table::new();
    table.set_dotted(true);
    table
}

/// The value that `--set KEY=TEXT` writes. JSON that TOML cannot hold stays text, which the schema then refuses.
pub(super) fn setting(manifest: &Manifest, (key, text): (String, String)) -> (String, Value) {
    let typed = Some(manifest.read_setting(&key, &text)).filter(|value| !value.is_string());
    let value = typed.and_then(|value| toml::Value::try_from(value).ok()?.to_string().parse().ok());
    (key, value.unwrap_or_else(|| text.into()))
}

/// Sets `key` to `value`, and keeps the comment that follows the old value.
fn set(table: &mut dyn TableLike, key: &str, value: impl Into<Value>) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            let decor = old.decor().clone();
            *old = value.into();
            *old.decor_mut() = decor;
        }
        None => drop(table.insert(key, toml_edit::value(value))),
    }
}

fn extend(table: &mut dyn TableLike, key: &str, items: &[String]) -> Option<()> {
    for item in items {
        let list = table.entry(key).or_insert(Item::Value(Value::Array(Array::new()))).as_array_mut()?;
        if !list.iter().any(|known| known.as_str() == Some(item)) {
            list.push(item);
        }
    }
    Some(())
}

/// Removes an item from a list. The next item moves into its place, so the list keeps its layout.
fn remove_item(list: &mut Array, position: usize) {
    let Some(decor) = list.get(position).map(|item| item.decor().clone()) else { return };
    list.remove(position);
    if let Some(next) = list.get_mut(position) {
        next.decor_mut().set_prefix(raw(decor.prefix()));
    }
}

/// Writes a plugin's table into `text`. `text` has been read as a configuration, so every key has its type.
pub(super) fn add(text: &str, name: &str, addition: &Addition) -> Result<String, TomlError> {
    with_table(&without_replacers(text, name)?, name, |own| fill(own, addition))
}

/// Takes `name` out of every table's `replaces`, or the plugin that is added under that name would be off.
pub(super) fn without_replacers(text: &str, name: &str) -> Result<String, TomlError> {
    let mut document: DocumentMut = text.parse()?;
    let tables = document.get_mut("plugins").and_then(Item::as_table_like_mut);
    for (_, table) in tables.into_iter().flat_map(|tables| tables.iter_mut()) {
        let Some(list) = table.as_table_like_mut().and_then(|it| it.get_mut("replaces")?.as_array_mut()) else {
            continue;
        };
        let position = list.iter().position(|other| other.as_str() == Some(name));
        if let Some(position) = position {
            remove_item(list, position);
        }
    }
    Ok(document.to_string())
}

/// Applies `change` to a plugin's table, which is made if there is none.
pub(super) fn with_table(
    text: &str,
    name: &str,
    change: impl FnOnce(&mut dyn TableLike) -> Option<()>,
) -> Result<String, TomlError> {
    let mut document: DocumentMut = text.parse()?;
    let is_new = document.get("plugins").and_then(|plugins| plugins.get(name)).is_none();
    let mut plugins = Table::new();
    let mut own = Table::new();
    plugins.set_implicit(true);
    if is_new && document.get("plugins").is_none_or(Item::is_table) {
        // The comments at the end of the file stay with what they follow.
        own.decor_mut().set_prefix(format!(
            "{}{}",
            raw(Some(document.trailing())),
            if text.is_empty() { "" } else { "\n" }
        ));
        own.set_position(Some(isize::MAX));
        document.set_trailing("");
    }
    table(document.as_table_mut(), "plugins", plugins).and_then(|plugins| change(table(plugins, name, own)?));
    Ok(document.to_string())
}

fn fill(own: &mut dyn TableLike, addition: &Addition) -> Option<()> {
    if addition.new_lineage.is_some() {
        own.clear();
    }
    set(own, "source", &addition.source);
    set(own, "digest", format!("sha256:{}", addition.digest));
    match &addition.key {
        Some(key) => set(own, "key", key),
        None => drop(own.remove("key")),
    }
    match &addition.added_from {
        Some(path) => set(own, "added-from", path),
        None => drop(own.remove("added-from")),
    }
    if let Some(lineage) = &addition.new_lineage {
        set(own, "lineage", lineage);
    }
    match addition.is_admission {
        true => own.insert("admission", toml_edit::value(true)),
        false => own.remove("admission"),
    };
    extend(own, "replaces", &addition.replaces)?;
    for (key, change) in [("http", &addition.http), ("secrets", &addition.secrets)] {
        if !change.dropped.is_empty() {
            let list = table(own, "grants", dotted())?.get_mut(key)?.as_array_mut()?;
            change.dropped.iter().rev().for_each(|(position, _)| remove_item(list, *position));
        }
        if !change.added.is_empty() {
            extend(table(own, "grants", dotted())?, key, &change.added)?;
        }
    }
    fill_settings(own, &addition.unset, &addition.settings)
}

pub(super) fn fill_settings(own: &mut dyn TableLike, unset: &[String], settings: &[(String, Value)]) -> Option<()> {
    for key in ["settings", "settings-from-env"] {
        if let Some(settings) = own.get_mut(key).and_then(Item::as_table_like_mut) {
            unset.iter().for_each(|setting| drop(settings.remove(setting)));
        }
    }
    settings.iter().try_for_each(|(key, value)| table(own, "settings", dotted()).map(|it| set(it, key, value)))
}

/// Removes a plugin's table. The comments above it stay, since they may be about what comes before it.
pub(super) fn remove(text: &str, name: &str) -> Result<String, TomlError> {
    let mut document: DocumentMut = text.parse()?;
    let removed = document.get_mut("plugins").and_then(Item::as_table_like_mut).and_then(|all| all.remove(name));
    if let Some(Item::Table(own)) = removed {
        let above = raw(own.decor().prefix());
        let above = above.strip_suffix('\n').filter(|rest| rest.is_empty() || rest.ends_with('\n')).unwrap_or(above);
        let mut later = Vec::new();
        each_header(document.as_table_mut(), &mut |it| {
            later.extend(it.position().filter(|at| Some(*at) > own.position()))
        });
        match later.into_iter().min().filter(|_| own.position().is_some()) {
            Some(next) => each_header(document.as_table_mut(), &mut |it| {
                if it.position() == Some(next) {
                    let joined = format!("{above}{}", raw(it.decor().prefix()));
                    it.decor_mut().set_prefix(joined);
                }
            }),
            None => document.set_trailing(format!("{above}{}", raw(Some(document.trailing())))),
        }
    }
    Ok(document.to_string())
}

fn each_header(table: &mut Table, visit: &mut dyn FnMut(&mut Table)) {
    for (_, item) in table.iter_mut() {
        let children: Vec<&mut Table> = match item {
            Item::Table(child) => vec![child],
            Item::ArrayOfTables(children) => children.iter_mut().collect(),
            _ => Vec::new(),
        };
        for child in children {
            if !child.is_implicit() && !child.is_dotted() {
                visit(child);
            }
            each_header(child, visit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addition() -> Addition {
        let http = GrantChange { added: vec!["public".into()], dropped: Vec::new() };
        let settings = vec![("a b".into(), "\"\n".into())];
        Addition { source: "z.wasm".into(), digest: "0".repeat(64), http, settings, ..Addition::default() }
    }

    #[test]
    fn removing_undoes_adding_however_the_file_is_laid_out() {
        for text in [
            "",
            "# only a comment\n",
            "[plugins.s3] # mine\nenabled = false\n\n[logs]\ncap = 1 # small\n# cap = 2\n",
            "plugins.s3.enabled = false\n\n# the end\n",
            "[plugins]\ns3 = { enabled = false }\n",
        ] {
            let added = add(text, "zoo", &addition()).unwrap();
            assert!(added.starts_with(text), "{added}");
            let config = berth_config::Config::parse(&berth_store::Home::new("/"), &added).unwrap();
            assert_eq!(config.plugins["zoo"].settings["a b"], "\"\n");
            assert_eq!(remove(&added, "zoo").unwrap(), text);
        }
    }

    #[test]
    fn an_inline_table_takes_a_plugin_too() {
        let added = add("plugins = { s3 = { enabled = false } }\n", "zoo", &addition()).unwrap();
        let config = berth_config::Config::parse(&berth_store::Home::new("/"), &added).unwrap();
        assert_eq!(config.plugins["zoo"].grants.http.as_ref().unwrap()[0].to_string(), "public");
    }

    #[test]
    fn dropping_and_starting_afresh_work_however_the_table_is_laid_out() {
        for own in [
            "grants.secrets = ['A', 'B', 'C']\nsettings.old = 1\nsettings-from-env.old = 'X'",
            "grants = { secrets = ['A', 'B', 'C'] }\nsettings = { old = 1 }",
            "[plugins.zoo.grants]\nsecrets = [\n  'A', # a\n  'B',\n  'C',\n]\n[plugins.zoo.settings]\nold = 1",
        ] {
            let table_after = |addition: Addition| {
                let text = add(&format!("[plugins.zoo]\nadded-from = '/old'\n{own}\n"), "zoo", &addition).unwrap();
                berth_config::Config::parse(&berth_store::Home::new("/"), &text).unwrap().plugins.remove("zoo").unwrap()
            };
            let secrets = GrantChange { added: Vec::new(), dropped: vec![(0, "A".into()), (2, "C".into())] };
            let upgraded = table_after(Addition { secrets, unset: vec!["old".into()], ..addition() });
            assert_eq!(upgraded.grants.secrets(), ["B"]);
            let fresh = table_after(Addition { new_lineage: Some("1".into()), ..addition() });
            assert!(fresh.grants.secrets().is_empty());
            for table in [upgraded, fresh] {
                assert_eq!(Vec::from_iter(table.settings.keys()), ["a b"]);
                assert!(table.settings_from_env.is_empty() && table.added_from.is_none());
            }
        }
    }

    #[test]
    fn an_upgrade_keeps_the_operators_keys_and_comments() {
        let before =
            "# ours\n[plugins.zoo]\nsource = \"old\" # why\ngrants = { http = [\"https://a.example\"] }\n\n[logs]\n";
        let after = add(before, "zoo", &Addition { settings: Vec::new(), ..addition() }).unwrap();
        assert!(after.contains("source = \"z.wasm\" # why\ngrants = { http = [\"https://a.example\", \"public\"] }"));
        assert_eq!(remove(&after, "zoo").unwrap(), "# ours\n\n[logs]\n");
    }
}
