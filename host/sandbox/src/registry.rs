//! The plugins of a node: the bundled ones and those that `berth.toml` adds, each on, off or broken.
//!
//! Invariant: a plugin that is broken, or that claims another's type, fails only the jobs that would use it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use berth_fields::{quote, suggest};
use berth_job::Diagnostic;
use berth_provenance::PublicKey;

use crate::bundled::{self, BUNDLED};
use crate::source::PluginSource;
use crate::{Failure, FailureKind, HostServices, Kind, Plugin, PluginConfig, Sandbox, is_plugin_name};

#[derive(Clone)]
pub enum State {
    On(Arc<Plugin>),
    /// The plugin is off, for this reason.
    Off(String),
    Broken(Failure),
}

#[derive(Clone)]
pub struct Entry {
    pub name: String,
    /// The plugin's table, with the defaults that a bundled plugin comes with.
    pub config: PluginConfig,
    pub state: State,
    source: PluginSource,
}

#[derive(Clone)]
pub struct Plugins {
    pub sandbox: Arc<Sandbox>,
    pub services: Arc<dyn HostServices>,
    pub(crate) entries: Vec<Entry>,
    pub(crate) node_keys: Option<Arc<[PublicKey]>>,
}

impl Entry {
    fn plugin(&self) -> Option<&Arc<Plugin>> {
        if let State::On(plugin) = &self.state { Some(plugin) } else { None }
    }

    pub fn is_bundled(&self) -> bool {
        self.config.source.is_none()
    }

    /// Whether this is a bundled plugin that is off while an added one provides its type.
    pub fn gives_way(&self) -> bool {
        self.is_bundled() && bundled::find(&self.name).is_some_and(|bundled| bundled.gives_way)
    }
}

impl Plugins {
    /// Loads the bundled plugins and those of `configs`. A relative `source` starts at `node_folder`.
    pub async fn load(
        configs: &BTreeMap<String, PluginConfig>,
        node_keys: Option<&[PublicKey]>,
        node_folder: &Path,
        sandbox: Arc<Sandbox>,
        services: Arc<dyn HostServices>,
    ) -> Result<Self, Diagnostic> {
        let mut plugins = Self { sandbox, services, entries: Vec::new(), node_keys: node_keys.map(Arc::from) };
        let loading = completed(configs).into_iter().map(async |(name, config)| {
            let source = source(&name, &config, node_folder)?;
            let mut entry = Entry { name, config, state: State::Off(String::new()), source };
            entry.state = match why_off(&entry.name, configs) {
                Some(reason) => State::Off(reason),
                None => plugins.load_entry(&entry).await.map_or_else(State::Broken, State::On),
            };
            crate::admission::demand_mark(&plugins, &mut entry).await;
            Ok::<_, Diagnostic>(entry)
        });
        let entries = futures_util::future::try_join_all(Vec::from_iter(loading)).await?;
        plugins.entries = entries;
        give_way(&mut plugins.entries);
        Ok(plugins)
    }

    async fn load_entry(&self, entry: &Entry) -> Result<Arc<Plugin>, Failure> {
        let name = &entry.name;
        let broken = |message| Failure::new(FailureKind::Fault, message);
        let loaded = self.examine(entry).await.map_err(|failure| {
            let fix = failure.help.clone().unwrap_or_default();
            failure.with_help(format!("{fix}; to do without it, set `enabled = false` under [plugins.{name}]"))
        })?;
        let known: Vec<&String> = loaded.manifest.settings.iter().map(|(name, _)| name).collect();
        match entry.config.settings.keys().find(|name| !known.contains(name)) {
            Some(unknown) => {
                Err(broken(format!("`plugins.{name}.settings` has {}, which {loaded} lacks", quote(unknown)))
                    .with_help(suggest(unknown, &known)))
            }
            None => loaded.manifest.check_table(name, &entry.config).map(|()| loaded),
        }
    }

    /// Loads an entry's plugin, even if it is off.
    pub async fn examine(&self, Entry { name, config, source, .. }: &Entry) -> Result<Arc<Plugin>, Failure> {
        let (lacking, fix) = match source {
            _ if config.lacks_pin() => {
                ("its `source` is remote and has no `digest`", format!("run `berth plugin add SOURCE --name {name}`"))
            }
            PluginSource::File(copy) if config.remote().is_some() && !copy.exists() => {
                ("it has not been fetched", "run `berth plugin add` with no source".into())
            }
            _ => {
                return self
                    .sandbox
                    .load(name, source.clone(), config.clone(), self.node_keys(), self.services.clone())
                    .await;
            }
        };
        Err(Failure::new(FailureKind::Fault, format!("plugin `{name}` cannot be loaded: {lacking}")).with_help(fix))
    }

    /// Loads an entry's plugin whoever has signed it, and with no grants, to compare it with its successor.
    pub async fn examine_unverified(&self, entry: &Entry) -> Result<Arc<Plugin>, Failure> {
        let config = PluginConfig { key: None, grants: Default::default(), ..entry.config.clone() };
        Self { node_keys: None, ..self.clone() }.examine(&Entry { config, ..entry.clone() }).await
    }

    /// Adds a plugin that `berth.toml` does not name, in place of all that provide any of its types.
    pub fn prefer(&mut self, plugin: Arc<Plugin>) {
        let is_rival = |other: &Arc<Plugin>| other.name == plugin.name || other.shared_type(&plugin).is_some();
        self.entries.retain(|entry| !entry.plugin().is_some_and(is_rival));
        let name = plugin.name.clone();
        let config = plugin.config.clone();
        let source = plugin.source.clone();
        self.entries.push(Entry { name, config, state: State::On(plugin), source });
    }

    /// The plugins as they would be with `plugin` installed under this table, if it can start within the table's limits.
    pub async fn with_candidate(&self, name: &str, plugin: &Plugin, config: PluginConfig) -> Result<Self, Failure> {
        let candidate = plugin.under_table(name, config.complete(PluginConfig::default()));
        candidate.describe().await?;
        let mut plugins = self.clone();
        plugins.prefer(candidate);
        Ok(plugins)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn enabled(&self) -> impl Iterator<Item = &Arc<Plugin>> {
        self.entries.iter().filter_map(Entry::plugin)
    }

    /// The enabled plugins of a kind: first the added ones, then the bundled.
    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Arc<Plugin>> {
        let (bundled, added): (Vec<_>, Vec<_>) = self.entries.iter().partition(|entry| entry.is_bundled());
        added
            .into_iter()
            .chain(bundled)
            .filter_map(Entry::plugin)
            .filter(move |plugin| plugin.manifest.names(kind).next().is_some())
    }

    /// The provider of `name`, or the message and help for a job that names none.
    pub fn require(&self, kind: Kind, name: &str) -> Result<&Arc<Plugin>, (String, String)> {
        let mut providers = self.enabled().filter(|plugin| plugin.manifest.names(kind).any(|it| it == name));
        match (providers.next(), providers.next()) {
            (Some(only), None) => Ok(only),
            (Some(one), Some(other)) => {
                let Failure { message, help, .. } = conflict(one, other, name);
                Err((message, help.unwrap_or_default()))
            }
            _ => Err((format!("unknown type {}: no plugin provides it", quote(name)), self.alternatives(kind, name))),
        }
    }

    fn alternatives(&self, kind: Kind, name: &str) -> String {
        let mut names: Vec<&str> = self.enabled().flat_map(|plugin| plugin.manifest.names(kind)).collect();
        names.sort_unstable();
        let list = |names: &[&str]| names.iter().copied().map(quote).collect::<Vec<_>>().join(", ");
        let nearest = Some(suggest(name, &names)).filter(|help| help.ends_with('?')).map(|help| help + " ");
        let available = if names.is_empty() { "none".into() } else { list(&names) };
        let those = |words, is_so: fn(&State) -> bool| {
            let names: Vec<&str> = self.entries.iter().filter(|it| is_so(&it.state)).map(|it| &*it.name).collect();
            if names.is_empty() { String::new() } else { format!("; {words} {}", list(&names)) }
        };
        let off = those("berth.toml turns off", |state| matches!(state, State::Off(_)));
        let broken = those("`berth plugin list` says what is wrong with", |state| matches!(state, State::Broken(_)));
        format!("{}available types: {available}{off}{broken}", nearest.unwrap_or_default())
    }

    /// The conflict, if another enabled plugin provides one of this plugin's types too.
    pub fn conflict_of(&self, plugin: &Plugin) -> Option<Failure> {
        let mut others = self.enabled().filter(|other| other.name != plugin.name);
        others.find_map(|other| {
            let (first, second) = if other.name < plugin.name { (&**other, plugin) } else { (plugin, &**other) };
            first.shared_type(second).map(|name| conflict(first, second, name))
        })
    }

    /// The broken plugins' failures and the conflicts, which the operator should put right.
    pub fn troubles(&self) -> Vec<Failure> {
        let mut troubles = Vec::new();
        for entry in &self.entries {
            let trouble = match &entry.state {
                State::Broken(failure) => Some(failure.clone()),
                State::On(plugin) => self.conflict_of(plugin),
                State::Off(_) => None,
            };
            troubles.extend(trouble.filter(|trouble| !troubles.contains(trouble)));
        }
        troubles
    }
}

impl Plugin {
    /// A type that both provide.
    pub fn shared_type(&self, other: &Self) -> Option<&str> {
        self.manifest.provides.iter().find(|it| other.manifest.provides.contains(it)).map(|(_, name)| name.as_str())
    }
}

/// The operator's tables and those of the bundled plugins, each with what it comes with.
pub fn completed(configs: &BTreeMap<String, PluginConfig>) -> BTreeMap<String, PluginConfig> {
    let complete = |(name, config): (String, PluginConfig)| {
        let config = with_defaults(&name, config);
        (name, config)
    };
    BUNDLED.iter().map(|it| (it.name.into(), PluginConfig::default())).chain(configs.clone()).map(complete).collect()
}

pub(crate) fn with_defaults(name: &str, config: PluginConfig) -> PluginConfig {
    // Another component under a bundled plugin's name does not get its grants.
    let defaults = bundled::find(name).filter(|_| config.source.is_none()).map_or("", |bundled| bundled.defaults);
    config.complete(toml::from_str(defaults).unwrap_or_default())
}

fn conflict(one: &Plugin, other: &Plugin, name: &str) -> Failure {
    Failure::new(FailureKind::Fault, format!("{one} and {other} both provide {}", quote(name)))
        .with_help(format!("set `enabled = false` under [plugins.{}] or [plugins.{}]", one.name, other.name))
}

/// Turns off each bundled plugin that gives way, if an added one provides its type.
fn give_way(entries: &mut [Entry]) {
    let added: Vec<_> = entries.iter().filter(|it| !it.is_bundled()).filter_map(Entry::plugin).cloned().collect();
    for entry in entries.iter_mut().filter(|entry| entry.gives_way()) {
        if let Some(rival) = entry.plugin().and_then(|own| added.iter().find(|it| it.shared_type(own).is_some())) {
            entry.state = State::Off(format!("{} provides its type", quote(&rival.name)));
        }
    }
}

fn why_off(name: &str, configs: &BTreeMap<String, PluginConfig>) -> Option<String> {
    if configs.get(name).is_some_and(|config| !config.enabled) {
        return Some("berth.toml has `enabled = false`".into());
    }
    let replaces = |config: &PluginConfig| config.enabled && config.replaces.iter().any(|it| it == name);
    // Two that replace each other both stay on, and so show as a conflict, instead of both going off unseen.
    let is_replaced = |other: &String| configs.get(name).is_some_and(|own| own.replaces.contains(other));
    configs
        .iter()
        .find(|(other, config)| replaces(config) && !is_replaced(other))
        .map(|(other, _)| format!("{} replaces it", quote(other)))
}

fn source(name: &str, config: &PluginConfig, folder: &Path) -> Result<PluginSource, Diagnostic> {
    if !is_plugin_name(name) {
        let help = "use 1 to 64 lower-case letters, digits and `-`";
        return Err(Diagnostic::invalid(format!("{} cannot name a plugin", quote(name)), help));
    }
    let bundled = || bundled::find(name).map(|bundled| PluginSource::Bundled(bundled.component));
    // A misspelt name must not leave on a plugin that the operator meant to turn off.
    config.file(name, folder).map(PluginSource::File).or_else(bundled).ok_or_else(|| {
        let names: Vec<&str> = BUNDLED.iter().map(|bundled| bundled.name).collect();
        Diagnostic::invalid(
            format!("[plugins.{name}] has no `source`, and no bundled plugin has that name"),
            format!("add `source = \"FILE.wasm\"`; or, for a bundled one, {}", suggest(name, &names)),
        )
    })
}
