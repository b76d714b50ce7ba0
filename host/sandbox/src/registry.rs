//! The plugins of a node: the bundled ones and those that `berth.toml` adds, less those that it turns off.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use berth_fields::{quote, suggest};

use crate::bundled::{BUNDLED, Bundled};
use crate::compiled::Cache;
use crate::manifest::is_plugin_name;
use crate::plugin::{Shared, Source};
use crate::runtime::Runtime;
use crate::{Failure, Kind, Plugin, PluginConfig};

pub struct Surroundings<'a> {
    /// What a relative `source` is relative to.
    pub config_folder: &'a Path,
    pub cache_folder: &'a Path,
    pub client: Arc<berth_net::Client>,
}

/// A mistake in `berth.toml`, or a machine on which no plugin can run.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct SetupError {
    pub message: String,
    pub help: String,
}

#[derive(Default)]
pub struct Plugins {
    enabled: Vec<Arc<Plugin>>,
    disabled: Vec<String>,
    /// These provide nothing, and the others work on.
    broken: Vec<Failure>,
}

impl Plugins {
    pub async fn load(configs: &BTreeMap<String, PluginConfig>, around: Surroundings<'_>) -> Result<Self, SetupError> {
        let runtime = Runtime::new().map_err(|cause| SetupError {
            message: format!("cannot start the plugin sandbox: {cause:#}"),
            help: "check this process's limits on memory and threads".into(),
        })?;
        let shared = Arc::new(Shared { runtime, cache: Cache::open(around.cache_folder), client: around.client });
        let mut all: BTreeMap<&str, PluginConfig> = BUNDLED.iter().map(|it| (it.name, Default::default())).collect();
        all.extend(configs.iter().map(|(name, config)| (name.as_str(), config.clone())));
        let (mut plugins, mut loading) = (Self::default(), Vec::new());
        for (name, config) in all {
            let source = source(name, &config, around.config_folder)?;
            // Another component under a bundled plugin's name does not get its grants.
            let defaults = bundled(name).filter(|_| config.source.is_none()).map_or("", |bundled| bundled.defaults);
            let config = config.complete(toml::from_str(defaults).unwrap_or_default());
            if config.enabled {
                loading.push(Plugin::load(name, source, config, shared.clone()));
            } else {
                plugins.disabled.push(name.into());
            }
        }
        for loaded in futures_util::future::join_all(loading).await {
            match loaded {
                Ok(plugin) => plugins.admit(plugin)?,
                Err(failure) => plugins.broken.push(failure),
            }
        }
        Ok(plugins)
    }

    fn admit(&mut self, plugin: Arc<Plugin>) -> Result<(), SetupError> {
        let known: Vec<&String> = plugin.manifest.settings.iter().map(|(name, _)| name).collect();
        if let Some(unknown) = plugin.config.settings.keys().find(|name| !known.contains(name)) {
            let message = format!("`plugins.{}.settings` has {}, which {plugin} lacks", plugin.name, quote(unknown));
            return Err(SetupError { message, help: suggest(unknown, &known) });
        }
        for (kind, name) in &plugin.manifest.provides {
            if let Some(other) = self.provider(*kind, name) {
                return Err(SetupError {
                    message: format!("{other} and {plugin} both provide {}", quote(name)),
                    help: format!("set `enabled = false` under [plugins.{}] or [plugins.{}]", other.name, plugin.name),
                });
            }
        }
        self.enabled.push(plugin);
        Ok(())
    }

    pub fn provider(&self, kind: Kind, name: &str) -> Option<&Arc<Plugin>> {
        self.enabled.iter().find(|plugin| plugin.manifest.names(kind).any(|provided| provided == name))
    }

    /// The provider of `name`, or the message and help for a job that names none.
    pub fn require(&self, kind: Kind, name: &str) -> Result<&Arc<Plugin>, (String, String)> {
        self.provider(kind, name).ok_or_else(|| {
            let mut names: Vec<&str> = self.enabled.iter().flat_map(|plugin| plugin.manifest.names(kind)).collect();
            names.sort_unstable();
            let list = |names: Vec<String>| if names.is_empty() { "none".into() } else { names.join(", ") };
            let nearest = Some(suggest(name, &names)).filter(|help| help.ends_with('?')).map(|help| help + " ");
            let available = list(names.iter().copied().map(quote).collect());
            let mut help = format!("{}available types: {available}", nearest.unwrap_or_default());
            if !self.disabled.is_empty() {
                help +=
                    &format!("; berth.toml turns off {}", list(self.disabled.iter().map(|name| quote(name)).collect()));
            }
            (format!("unknown type {}: no plugin provides it", quote(name)), help)
        })
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Arc<Plugin>> {
        self.enabled.iter().filter(move |plugin| plugin.manifest.names(kind).next().is_some())
    }

    pub fn broken(&self) -> &[Failure] {
        &self.broken
    }
}

fn bundled(name: &str) -> Option<&'static Bundled> {
    BUNDLED.iter().find(|bundled| bundled.name == name)
}

fn source(name: &str, config: &PluginConfig, folder: &Path) -> Result<Source, SetupError> {
    if !is_plugin_name(name) {
        let help = "use 1 to 64 lower-case letters, digits and `-`".into();
        return Err(SetupError { message: format!("{} cannot name a plugin", quote(name)), help });
    }
    let bundled = || bundled(name).map(|bundled| Source::Bundled(bundled.component));
    config.source.as_ref().map(|path| Source::File(folder.join(path))).or_else(bundled).ok_or_else(|| {
        let names: Vec<&str> = BUNDLED.iter().map(|bundled| bundled.name).collect();
        SetupError {
            message: format!("[plugins.{name}] has no `source`, and no bundled plugin has that name"),
            help: format!("add `source = \"FILE.wasm\"`; or, for a bundled one, {}", suggest(name, &names)),
        }
    })
}
