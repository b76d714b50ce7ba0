//! The list of someone's secrets. It never has a value.

use std::collections::BTreeMap;

use berth_config::Config;
use berth_store::{Keyring, secret_in_environment};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Result;

/// A secret, without its value.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedSecret {
    /// Its name.
    pub name: String,
    /// Where the value comes from: `store`, `unreadable`, `environment` or `unset`.
    pub source: String,
    /// When it was stored, in Unix milliseconds.
    pub set_at: Option<i64>,
    /// The plugins that may read it. They read only the operator's.
    pub granted_to: Vec<String>,
}

impl ListedSecret {
    /// The secrets of a keyring. The operator's list also has those that plugins are granted.
    /// `keyring` is `None` for the operator of a folder that has no database.
    pub fn all(config: &Config, keyring: Option<Keyring<'_>>) -> Result<Vec<Self>> {
        let stored = BTreeMap::from_iter(keyring.map(Keyring::names).transpose()?.into_iter().flatten());
        let mut readers: BTreeMap<&String, Vec<String>> = stored.keys().map(|name| (name, Vec::new())).collect();
        let plugins = berth_sandbox::completed(&config.plugins);
        for (plugin, completed) in plugins.iter().filter(|_| keyring.is_none_or(|keyring| keyring.user.is_none())) {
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
            let in_store = |keyring: Keyring<'_>| if keyring.get(name).is_ok() { "store" } else { "unreadable" };
            let source = set_at.and(keyring).map(in_store).or(secret_in_environment(name).map(|_| "environment"));
            Self { name: name.clone(), source: source.unwrap_or("unset").into(), set_at, granted_to }
        };
        Ok(readers.into_iter().map(describe).collect())
    }
}
