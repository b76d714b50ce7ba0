//! Keeps the components that the daemon's jobs use, and brings them back for a job that is resumed.
//!
//! Beside each copy, `DIGEST.wasm`, lies a record, `DIGEST.of_NAME`, of what that component was last given under that name.
//!
//! Invariant: a component that is no longer the node's gets only grants that it had itself, and of those only what the
//! operator still gives the same plugin today. It never sees the table of another plugin that has taken its name.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use berth_net::Pattern;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::registry::with_defaults;
use crate::source::PluginSource;
use crate::{Grants, HttpGrant, Kind, Plugin, PluginConfig, Plugins, State};

/// What a component had when it was last one of the daemon's plugins.
#[derive(Serialize, Deserialize)]
struct Record {
    is_bundled: bool,
    lineage: Option<String>,
    http: Vec<Pattern>,
    secrets: Vec<String>,
    /// The settings of `berth.toml` only: a value from the environment is never written to the disk.
    settings: BTreeMap<String, Value>,
    settings_from_env: BTreeMap<String, String>,
}

impl Record {
    fn of(config: &PluginConfig) -> Self {
        let mut settings = config.settings.clone();
        settings.retain(|key, _| !config.taken_from_env.contains_key(key));
        Self {
            is_bundled: config.source.is_none(),
            lineage: config.lineage.clone(),
            http: config.http_patterns(),
            secrets: config.grants.secrets().into(),
            settings,
            settings_from_env: config.taken_from_env.clone(),
        }
    }

    fn path(folder: &Path, name: &str, digest: &str) -> PathBuf {
        // The digest is the stem, as in the copy's name, so the two are cleared away together. The prefix keeps
        // the record of a plugin called `wasm` apart from its copy.
        folder.join(format!("{digest}.of_{name}"))
    }

    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }

    fn write(&self, folder: &Path, path: &Path) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        if std::fs::read(path).is_ok_and(|stored| stored == json) {
            return Ok(());
        }
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&json)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }

    /// The component's own settings, and those of its grants that the same plugin has today.
    /// `namesake` is the table that has its name now, which may be another plugin's.
    fn into_config(self, name: &str, namesake: Option<&PluginConfig>) -> PluginConfig {
        let own = PluginConfig {
            source: (!self.is_bundled).then(String::new),
            lineage: self.lineage,
            settings: self.settings,
            settings_from_env: self.settings_from_env,
            ..PluginConfig::default()
        };
        let today = match namesake.filter(|table| table.identity(name) == own.identity(name)) {
            Some(table) => table.clone(),
            // Another plugin has a bundled one's name, so the operator has no table for the bundled one.
            None if self.is_bundled => with_defaults(name, PluginConfig::default()),
            None => PluginConfig::default(),
        };
        let patterns_today = today.http_patterns();
        let http = self.http.into_iter().filter(|pattern| patterns_today.contains(pattern)).map(HttpGrant::Pattern);
        let secrets = self.secrets.into_iter().filter(|secret| today.grants.secrets().contains(secret));
        let grants = Grants { http: Some(http.collect()), secrets: Some(secrets.collect()) };
        PluginConfig { grants, limits: today.limits, ..own }.complete(PluginConfig::default())
    }
}

impl Plugins {
    /// Copies each enabled plugin into `folder`, and records what it is given.
    pub fn keep_in(&mut self, folder: &Path) -> io::Result<()> {
        for entry in &mut self.entries {
            if let State::On(plugin) = &mut entry.state {
                *plugin = plugin.kept_in(folder)?;
                Record::of(&plugin.config).write(folder, &Record::path(folder, &plugin.name, &plugin.digest))?;
            }
        }
        Ok(())
    }

    /// Each enabled plugin's name and digest.
    pub fn pins(&self) -> Vec<(String, String)> {
        self.enabled().map(|plugin| (plugin.name.clone(), plugin.digest.clone())).collect()
    }

    /// The plugins that a job began with, from their copies in `folder`. One whose copy cannot be loaded stays as it
    /// is today.
    pub async fn as_pinned(&self, pins: &[(String, String)], folder: &Path) -> Self {
        let today = self.pins();
        let mut pinned = self.clone();
        for (name, digest) in pins.iter().filter(|pin| !today.contains(pin)) {
            if let Some(plugin) = self.restore(name, digest, folder).await {
                pinned.prefer(plugin);
            }
        }
        pinned
    }

    /// Loads a pinned component from its copy. `None` if the job is to use today's plugin instead.
    async fn restore(&self, name: &str, digest: &str, folder: &Path) -> Option<Arc<Plugin>> {
        let namesake = self.entries.iter().find(|entry| entry.name == name);
        let record = Record::read(&Record::path(folder, name, digest));
        let has_record = record.is_some();
        let config = match record {
            Some(record) => record.into_config(name, namesake.map(|entry| &entry.config)),
            // Nothing says whose it is, so it gets nothing, and shares the cache's entries with no other plugin.
            None => PluginConfig { source: Some(String::new()), lineage: Some(digest.into()), ..Default::default() },
        };
        let config = PluginConfig { digest: Some(digest.into()), ..config };
        let copy = PluginSource::File(folder.join(format!("{digest}.wasm")));
        let loaded = self.sandbox.load(name, copy, config, self.node_keys(), self.services.clone()).await;
        let plugin = loaded.inspect_err(|failure| tracing::warn!("{}", failure.message)).ok()?;
        // A download would fail without grants, so today's component does it, under its own. An op is replayed, and
        // must ask for the containers that it asked for before.
        let is_operation = plugin.manifest.names(Kind::Operation).next().is_some();
        let has_successor = self.enabled().any(|other| other.name == name && other.shared_type(&plugin).is_some());
        (has_record || is_operation || !has_successor).then_some(plugin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THEIRS: &str = "source = 'a.wasm'\nlineage = 'a'\nsettings.endpoint = 'https://a.example'
        grants = { http = ['public', 'setting:endpoint'], secrets = ['A', 'B'] }";

    fn table(text: &str) -> PluginConfig {
        with_defaults("s3", toml::from_str(text).unwrap())
    }

    /// The grants of a component called `s3` that had the table `then`, when that name has the table `now`.
    fn grants(then: &str, now: Option<&str>) -> Vec<String> {
        let config = Record::of(&table(then)).into_config("s3", now.map(table).as_ref());
        assert_eq!(config.settings, table(then).settings);
        assert_eq!(config.identity("s3"), table(then).identity("s3"));
        config.http_patterns().iter().map(ToString::to_string).chain(config.grants.secrets().to_vec()).collect()
    }

    #[test]
    fn after_an_upgrade_it_has_what_it_had_and_is_still_granted() {
        let upgraded = THEIRS.replace("a.wasm", "b.wasm");
        assert_eq!(grants(THEIRS, Some(&upgraded)), ["public", "https://a.example", "A", "B"]);
        let changed = upgraded.replace("'B'", "'C'").replace("a.example", "b.example");
        assert_eq!(grants(THEIRS, Some(&changed)), ["public", "A"]);
    }

    #[test]
    fn after_a_removal_or_a_replacement_it_has_no_grant() {
        let unrelated = THEIRS.replace("lineage = 'a'", "lineage = 'b'");
        let bundled = "settings.endpoint = 'https://store.example'\ngrants.secrets = ['A']";
        for now in [None, Some(&*unrelated), Some(bundled)] {
            assert_eq!(grants(THEIRS, now), [""; 0]);
        }
        assert_eq!(grants(&THEIRS.replace("lineage = 'a'", ""), Some(bundled)), [""; 0]);
    }

    #[test]
    fn a_bundled_one_keeps_its_own_through_a_new_berth_or_a_replacement() {
        assert_eq!(grants("grants.secrets = ['A']", Some("grants.secrets = ['A']")), ["public", "A"]);
        assert_eq!(grants("", Some(THEIRS)), ["public"]);
    }

    #[test]
    fn a_setting_from_the_environment_is_recorded_by_its_variable() {
        let from_env = "settings-from-env.endpoint = 'PATH'";
        let record = Record::of(&table(from_env));
        assert!(record.settings.is_empty());
        assert_eq!(record.into_config("s3", None).settings["endpoint"], std::env::var("PATH").unwrap());
    }
}
