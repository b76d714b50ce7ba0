//! What every call to one plugin works with: the plugin's name, settings and grants, and the host's services.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use berth_net::{NetError, Policy};

use crate::memo::Memo;
use crate::{Failure, FailureKind, HostServices, Manifest, PluginConfig};

/// How much of the plugin's configuration a call may use.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    /// No settings or grants, while a plugin describes itself.
    Nothing,
    /// Settings and no grants, while a plugin checks input or probes.
    Settings,
    Grants,
}

/// A plugin as one table of `berth.toml` configures it, without its code.
pub struct PluginContext {
    /// The plugin's name in `berth.toml`.
    pub name: String,
    pub manifest: Manifest,
    pub(crate) config: PluginConfig,
    /// The table's settings, with the types and defaults of the plugin's schema.
    pub(crate) settings: BTreeMap<String, serde_json::Value>,
    pub(crate) services: Arc<dyn HostServices>,
    pub(crate) policy: Policy,
    pub(crate) memo: Memo,
}

impl fmt::Display for PluginContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("plugin `{}` {}", self.name, self.manifest.version).trim_end())
    }
}

/// The line of `berth.toml` that adds `wanted` to a grant.
pub(crate) fn grant_help(plugin: &str, key: &str, granted: impl Iterator<Item = String>, wanted: &str) -> String {
    let list: Vec<String> =
        granted.chain([wanted.into()]).map(|item| serde_json::Value::from(item).to_string()).collect();
    format!("to allow it, write `grants.{key} = [{}]` under [plugins.{plugin}] in berth.toml", list.join(", "))
}

impl PluginContext {
    pub(crate) fn new(
        name: &str,
        manifest: Manifest,
        config: PluginConfig,
        services: Arc<dyn HostServices>,
    ) -> Arc<Self> {
        let settings = manifest.settings_under(&config);
        let policy = config.policy();
        Arc::new(Self { name: name.into(), manifest, policy, config, settings, services, memo: Memo::default() })
    }

    /// Explains why a request failed that was made by this plugin, or for it.
    pub fn explain(&self, error: &NetError) -> Failure {
        match error {
            NetError::Denied { origin, private, redirected_by } => {
                let private = if *private { ", whose address is not public" } else { "" };
                let by = redirected_by.as_ref().map(|by| format!(" (redirected there by {by})")).unwrap_or_default();
                let granted = self.config.grants.http.iter().flatten().map(ToString::to_string);
                Failure::new(FailureKind::Denied, format!("{self} may not connect to {origin}{private}{by}"))
                    .with_help(grant_help(&self.name, "http", granted, origin))
            }
            NetError::Unreachable { .. } => Failure::new(FailureKind::Unavailable, error.to_string()),
            NetError::Invalid(_) | NetError::Unauthorized { .. } => {
                Failure::new(FailureKind::Invalid, error.to_string())
            }
            NetError::TooLarge { .. } => Failure::new(FailureKind::Invalid, error.to_string())
                .with_help(format!("if that is expected, raise `plugins.{}.limits.reply` in berth.toml", self.name)),
        }
    }
}
