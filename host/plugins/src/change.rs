//! What differs between an installed plugin and the one that would take its table.

use std::collections::BTreeSet;

use berth_provenance::PublicKey;
use berth_sandbox::{Kind, Manifest, PluginConfig, Plugins, State};

const ADMISSION: &str = "the right to see and refuse every job";
const CONTAINERS: &str = "the right to start containers";

#[derive(Default)]
pub struct Change {
    /// The installed version, if its component can be loaded.
    pub old_version: Option<String>,
    pub old_key: Option<PublicKey>,
    /// Grants and rights, such as `secret ZOO_TOKEN`.
    pub gained: Vec<String>,
    pub lost: Vec<String>,
    /// The settings that are set, unset or changed. Their values are left out, since operators do put tokens there.
    pub settings: Vec<String>,
    /// The admission plugins of other names that it turns off.
    pub ended_rules: Vec<String>,
}

impl Change {
    pub(super) fn between(
        old: &PluginConfig,
        old_manifest: Option<&Manifest>,
        new: &PluginConfig,
        new_manifest: &Manifest,
    ) -> Self {
        let before = rights(old, old_manifest);
        let after = rights(new, Some(new_manifest));
        let only_in = |one: &[String], other: &[String]| one.iter().filter(|it| !other.contains(it)).cloned().collect();
        let keys = [old, new].into_iter().flat_map(|table| table.settings.keys().chain(table.settings_from_env.keys()));
        let differs = |key: &&String| {
            old.settings.get(*key) != new.settings.get(*key)
                || old.settings_from_env.get(*key) != new.settings_from_env.get(*key)
        };
        Self {
            old_version: old_manifest.map(|manifest| manifest.version.clone()),
            old_key: old.key.clone(),
            gained: only_in(&after, &before),
            lost: only_in(&before, &after),
            settings: BTreeSet::from_iter(keys.filter(differs)).into_iter().cloned().collect(),
            ended_rules: Vec::new(),
        }
    }

    pub(super) fn with_rules_ended_by(self, new: &PluginConfig, plugins: &Plugins) -> Self {
        let rules = plugins.entries().iter().filter(|it| it.config.admission && !matches!(it.state, State::Off(_)));
        let ended_rules = rules.map(|rule| rule.name.clone()).filter(|name| new.replaces.contains(name)).collect();
        Self { ended_rules, ..self }
    }
}

fn rights(table: &PluginConfig, manifest: Option<&Manifest>) -> Vec<String> {
    let is_of = |kind| manifest.is_some_and(|manifest| manifest.names(kind).next().is_some());
    let http = table.grants.http.iter().flatten().map(|grant| format!("http {grant}"));
    let secrets = table.grants.secrets().iter().map(|secret| format!("secret {secret}"));
    let admission = (table.admission || is_of(Kind::Admission)).then(|| ADMISSION.into());
    let containers = is_of(Kind::Operation).then(|| CONTAINERS.into());
    http.chain(secrets).chain(admission).chain(containers).collect()
}
