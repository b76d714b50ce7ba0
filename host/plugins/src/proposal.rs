//! Works out what adding a component would do to a node, and whether the node would still work.
//!
//! Invariant: nothing is written until [`Proposal::install`], so a refusal leaves the installed plugin as it was.

mod rollback;
mod settings;

use std::sync::Arc;

use crate::choices::Choices;
use berth_job::Diagnostic;
use berth_job::{quote, suggest};
use berth_runner::Required;
use berth_sandbox::{Entry, HttpGrant, Kind, Plugin, PluginConfig, Plugins, SettingFault, State, is_plugin_name};
use berth_store::Home;

use super::edit::{self, Addition};
use super::fetch::Origin;
use super::grants::GrantChange;
use super::install::{changed_meanwhile, commit, copy_of_file, edited};
use super::succession::Incumbent;
use super::{Change, Fetched, Succession, compile};
use berth_config::Config;

/// A plugin that is compiled and not yet installed.
pub struct Proposal {
    pub name: String,
    pub plugin: Arc<Plugin>,
    /// Its table as it would be.
    pub config: PluginConfig,
    pub succession: Succession,
    /// How it differs from the plugin that has its name, if one has.
    pub change: Change,
    /// `None` if the installed one stays.
    component: Option<Vec<u8>>,
    /// `berth.toml` as it is, and as it would be.
    text_before: String,
    text_after: String,
}

impl Proposal {
    pub async fn new(home: &Home, plugins: &Plugins, fetched: Fetched, choices: Choices) -> Result<Self, Diagnostic> {
        let digest = fetched.check_digest(choices.digest.as_deref())?;
        let Fetched { component, remote, origin } = fetched;
        choices.key.verify(plugins, &component)?;
        let plugin = compile(&plugins.sandbox, plugins.services.clone(), &component).await?;
        let name = choices.name.clone().unwrap_or_else(|| plugin.manifest.name.clone());
        check_choices(&name, &plugin, &choices)?;

        let (text_before, before) = read_config(home, plugins)?;
        let entry = plugins.entries().iter().find(|entry| entry.name == name);
        let entry = entry.filter(|entry| !entry.gives_way() || before.plugins.contains_key(&name));
        let old = match entry {
            // The pin says that this is the installed component, even if the node's copy is missing or damaged.
            Some(entry) if entry.config.digest.as_ref() == Some(&digest) => Some(plugin.clone()),
            Some(entry) => plugins.examine_unverified(entry).await.ok(),
            None => None,
        };
        let succession = match entry {
            Some(entry) => Incumbent { entry, plugin: old.as_deref(), has_table: before.plugins.contains_key(&name) }
                .succession(home, &plugin, origin.as_ref(), &choices)?,
            None => Succession::First,
        };

        let is_upgrade = succession == Succession::Upgrade;
        let inherited = before.plugins.get(&name).filter(|_| is_upgrade).cloned().unwrap_or_default();
        let old_manifest = old.as_ref().filter(|_| is_upgrade).map(|old| &old.manifest);
        let mut replaces = rivals(plugins, &plugin, &name, choices.may_replace, is_upgrade).await?;
        if let Some(entry) = entry.filter(|_| !is_upgrade) {
            replaces.extend(still_rivals(plugins, entry, &plugin).await);
        }
        check_unset(&name, &inherited, &plugin, &choices.unset)?;
        let key = choices.key.resolve(plugins, &plugin.provenance, &name, &replaces)?;
        let addition = Addition {
            key: key.map(String::from),
            source: remote.unwrap_or_else(|| copy_of_file(&name, &digest)),
            added_from: match origin {
                Some(Origin::File(path)) => path.to_str().map(String::from),
                _ => None,
            },
            new_lineage: (!is_upgrade).then(|| format!("{digest:.32}")),
            replaces,
            is_admission: plugin.manifest.names(Kind::Admission).next().is_some(),
            http: GrantChange::of_http(&inherited, old_manifest, &plugin.manifest),
            secrets: GrantChange::of_secrets(&inherited, old_manifest, &plugin.manifest),
            unset: choices.unset,
            settings: choices.settings.into_iter().map(|given| edit::setting(&plugin.manifest, given)).collect(),
            digest,
        };
        let (text_after, mut after) = edited(home, edit::add(&text_before, &name, &addition))?;
        let config = after.plugins.remove(&name).unwrap_or_default();
        let old_table = before.plugins.get(&name).cloned().unwrap_or_default();
        let change = Change::between(&old_table, old.as_ref().map(|old| &old.manifest), &config, &plugin.manifest);
        let change = change.with_rules_ended_by(&config, plugins);

        let component = Some(component);
        let proposal = Self { name, plugin, config, succession, change, component, text_before, text_after };
        proposal.check_settings()?;
        proposal.check_setting_values()?;
        proposal.check_node(plugins, &before).await?;
        Ok(proposal)
    }

    pub fn install(&self, home: &Home) -> Result<(), Diagnostic> {
        commit(home, &self.name, self.component.as_deref(), &self.text_before, &self.text_after)
    }

    /// Refuses a setting that the component lacks, which would make it `broken` and fail every job that uses it.
    fn check_settings(&self) -> Result<(), Diagnostic> {
        // A variable that is unset here may be set for the daemon.
        let mut keys = self.config.settings.keys().chain(self.config.settings_from_env.keys());
        let Some(lacking) = keys.find(|key| !self.plugin.has_setting(key)) else { return Ok(()) };
        let known = Vec::from_iter(self.plugin.manifest.settings.iter().map(|(key, _)| quote(key)));
        let instead = match &known[..] {
            [] => String::new(),
            known => format!(", and --set KEY=TEXT if one of these takes its place: {}", known.join(", ")),
        };
        Err(Diagnostic::invalid(
            format!(
                "[plugins.{}] sets {}, which {} lacks; nothing was changed",
                self.name,
                quote(lacking),
                self.plugin
            ),
            format!("add --unset {lacking}{instead}"),
        ))
    }

    /// Refuses settings that do not match the component's schema.
    fn check_setting_values(&self) -> Result<(), Diagnostic> {
        let mut faults = self.plugin.manifest.setting_faults(&self.config);
        // A variable that is unset here may be set for the daemon.
        let has_variable = |key: &String| self.config.settings_from_env.contains_key(key);
        faults.retain(|fault| !(fault.is_missing && fault.key.as_ref().is_some_and(has_variable)));
        if faults.is_empty() {
            faults.extend(self.settings_that_grant_nothing());
        }
        if faults.is_empty() {
            return Ok(());
        }
        let keys = faults.iter().take(SettingFault::MAX_SHOWN).map(|fault| fault.key.as_deref().unwrap_or("KEY"));
        let mut options = Vec::from_iter(keys.map(|key| format!("--set {}=VALUE", key.escape_debug())));
        options.dedup();
        Err(Diagnostic::invalid(
            format!(
                "the settings of {} are wrong, so nothing was changed: {}",
                self.plugin,
                SettingFault::sentence(&faults)
            ),
            format!("add {}", options.join(" ")),
        ))
    }

    /// The settings that are to say where the plugin may connect, and hold no URL.
    fn settings_that_grant_nothing(&self) -> impl Iterator<Item = SettingFault> {
        let is_url = |value: &serde_json::Value| value.as_str().is_some_and(|text| berth_net::parse_url(text).is_ok());
        let grants = self.config.grants.http.as_deref().unwrap_or_default();
        // With another grant, the plugin may have a use for a bare host name.
        let has_others = grants.iter().any(|grant| matches!(grant, HttpGrant::Pattern(_)));
        grants.iter().filter_map(move |grant| match grant {
            HttpGrant::Setting(key) if !has_others && !is_url(self.config.settings.get(key)?) => {
                let message = format!("{} must be a URL, such as https://HOST", quote(key));
                Some(SettingFault { key: Some(key.clone()), is_missing: false, message })
            }
            _ => None,
        })
    }

    /// Tries the component under its table, and on the resources that the node requires.
    async fn check_node(&self, plugins: &Plugins, config: &Config) -> Result<(), Diagnostic> {
        let refusal = |cause: String, help: String| {
            Diagnostic::invalid(format!("the node would not work with it, so nothing was changed: {cause}"), help)
        };
        let tried = plugins.with_candidate(&self.name, &self.plugin, self.config.clone()).await;
        let with_it = tried.map_err(|failure| refusal(failure.message, failure.help.unwrap_or_default()))?;
        let Err(error) = Required::plan(&config.required, &with_it).await else { return Ok(()) };
        // A node that lacks several plugins must be able to get them one at a time.
        let was_broken = Required::plan(&config.required, plugins).await.is_err();
        if was_broken { Ok(()) } else { Err(refusal(error.message, error.help.unwrap_or_default())) }
    }
}

/// The text of `berth.toml` and what it says, which must still be what `plugins` were loaded from.
fn read_config(home: &Home, plugins: &Plugins) -> Result<(String, Config), Diagnostic> {
    let text = Config::text(home)?;
    let config = Config::parse(home, &text)?;
    if were_loaded_from(plugins, &config) { Ok((text, config)) } else { Err(changed_meanwhile()) }
}

pub fn entry_named<'a>(plugins: &'a Plugins, name: &str) -> Result<&'a Entry, Diagnostic> {
    plugins.entries().iter().find(|entry| entry.name == name).ok_or_else(|| {
        let names = Vec::from_iter(plugins.entries().iter().map(|entry| &entry.name));
        Diagnostic::invalid(format!("no plugin is called {}", quote(name)), suggest(name, &names))
    })
}

/// Refuses a misspelt `--unset`, which would leave the setting in force.
fn check_unset(name: &str, table: &PluginConfig, plugin: &Plugin, unset: &[String]) -> Result<(), Diagnostic> {
    let set = Vec::from_iter(table.settings.keys().chain(table.settings_from_env.keys()));
    let Some(key) = unset.iter().find(|key| !set.contains(key) && !plugin.has_setting(key)) else { return Ok(()) };
    let help = if set.is_empty() { "leave --unset out".into() } else { suggest(key, &set) };
    Err(Diagnostic::invalid(format!("[plugins.{name}] has no setting {} to take away", quote(key)), help))
}

fn check_choices(name: &str, plugin: &Plugin, choices: &Choices) -> Result<(), Diagnostic> {
    if !is_plugin_name(name) {
        let help = "use 1 to 64 lower-case letters, digits and `-`";
        return Err(Diagnostic::invalid(format!("{} cannot name a plugin", quote(name)), help));
    }
    let Some((key, _)) = choices.settings.iter().find(|(key, _)| !plugin.has_setting(key)) else { return Ok(()) };
    let known = Vec::from_iter(plugin.manifest.settings.iter().map(|(key, _)| key));
    Err(Diagnostic::invalid(format!("{plugin} has no setting {}", quote(key)), suggest(key, &known)))
}

/// Whether `config` names the components and keys that `plugins` has. Another command may have added one since those were loaded.
fn were_loaded_from(plugins: &Plugins, config: &Config) -> bool {
    let loaded = plugins.entries().iter().filter(|entry| !entry.is_bundled());
    let loaded = loaded.map(|entry| (&entry.name, &entry.config.source, &entry.config.digest, &entry.config.key));
    let named = config.plugins.iter().filter(|(_, table)| table.source.is_some());
    let named = named.map(|(name, table)| (name, &table.source, &table.digest, &table.key));
    loaded.eq(named) && plugins.node_keys() == config.trust.plugin_keys.as_deref()
}

/// The plugins of other names that must be off for this one to have its types.
async fn rivals(
    plugins: &Plugins,
    new: &Plugin,
    name: &str,
    may_replace: bool,
    is_upgrade: bool,
) -> Result<Vec<String>, Diagnostic> {
    let gives_way = |name: &str| plugins.entries().iter().any(|entry| entry.name == name && entry.gives_way());
    let mut others = Vec::from_iter(plugins.enabled().cloned());
    // One that is broken here, as by a variable that only the daemon has, still has its types.
    for entry in plugins.entries().iter().filter(|entry| matches!(entry.state, State::Broken(_))) {
        others.extend(plugins.examine_unverified(entry).await);
    }
    let others = others.iter().filter(|other| other.name != name && !gives_way(&other.name));
    let rivals: Vec<_> = others.filter_map(|other| Some((other, other.shared_type(new)?))).collect();
    if let Some((other, shared)) = rivals.first().filter(|_| !may_replace) {
        let flags = if is_upgrade { "--upgrade --replace" } else { "--replace" };
        return Err(Diagnostic::invalid(
            format!("{other} already provides {}", quote(shared)),
            format!("add {flags} to use {new} in its place"),
        ));
    }
    // What a rival replaces must stay off when the rival is removed.
    let entries = plugins.entries().iter().filter(|entry| rivals.iter().any(|(it, _)| it.name == entry.name));
    let names = entries.flat_map(|entry| entry.config.replaces.iter().chain([&entry.name]));
    Ok(names.filter(|other| *other != name).cloned().collect())
}

/// The plugins that `former` keeps off, and that would contest a type with `new` if they came back on.
async fn still_rivals(plugins: &Plugins, former: &Entry, new: &Plugin) -> Vec<String> {
    let mut names = Vec::new();
    for entry in plugins.entries().iter().filter(|entry| former.config.replaces.contains(&entry.name)) {
        if plugins.examine(entry).await.is_ok_and(|other| other.shared_type(new).is_some()) {
            names.push(entry.name.clone());
        }
    }
    names
}
