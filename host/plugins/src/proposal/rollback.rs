//! Proposes the component and the table that a plugin had before its last change of component.

use berth_config::Config;
use berth_job::{Diagnostic, quote};
use berth_sandbox::{Kind, Plugin, Plugins};
use berth_store::Home;

use super::{Proposal, entry_named, read_config, rivals};
use crate::edit::without_replacers;
use crate::install::edited;
use crate::previous::{Previous, table_in};
use crate::restore::restore;
use crate::{Change, KeyChoice, Succession, compile};

impl Proposal {
    pub async fn rollback(
        home: &Home,
        plugins: &Plugins,
        name: &str,
        may_change_key: bool,
    ) -> Result<Self, Diagnostic> {
        let (text_before, before) = read_config(home, plugins)?;
        let entry = entry_named(plugins, name)?;
        let previous = entry.config.digest.as_ref().map(|digest| Previous::read(home, name, digest)).transpose()?;
        let Previous { mut table, component } = previous.flatten().ok_or_else(|| {
            Diagnostic::invalid(
                format!("no earlier version of {} is kept", quote(name)),
                "`berth plugin add` keeps the one that it upgrades or replaces; add the version that you want",
            )
        })?;
        let (_, as_it_was) = edited(home, restore(&text_before, name, &table))?;
        let key = as_it_was.plugins.get(name).and_then(|config| config.key.clone());
        let choice = KeyChoice { key, may_change: may_change_key };
        choice.verify(plugins, &component)?;
        let plugin = compile(&plugins.sandbox, plugins.services.clone(), &component).await?;
        let replaces = as_it_was.plugins.get(name).map(|config| &config.replaces[..]).unwrap_or_default();
        check_rivals(plugins, &plugin, name, replaces).await?;
        let key = choice.resolve(plugins, &plugin.provenance, name, replaces)?;

        let mut put = |key: &str, value: Option<toml::Value>| match value {
            Some(value) => table.insert(key.into(), value),
            None => table.remove(key),
        };
        put("key", key.map(|key| key.to_string().into()));
        put("admission", plugin.manifest.names(Kind::Admission).next().map(|_| true.into()));
        // Whether it is on is the operator's word on the plugin, and not on one version.
        put("enabled", table_in(&text_before, name).and_then(|mut today| today.remove("enabled")));
        let restored = without_replacers(&text_before, name).and_then(|text| restore(&text, name, &table));
        let (text_after, Config { plugins: mut tables, .. }) = edited(home, restored)?;
        let config = tables.remove(name).unwrap_or_default();

        let old = plugins.examine_unverified(entry).await.ok();
        let old_table = before.plugins.get(name).unwrap_or(&entry.config);
        let change = Change::between(old_table, old.as_ref().map(|old| &old.manifest), &config, &plugin.manifest);
        let change = change.with_rules_ended_by(&config, plugins);
        let proposal = Self {
            name: name.into(),
            plugin,
            config,
            succession: Succession::Rollback,
            change,
            component: Some(component),
            text_before,
            text_after,
        };
        proposal.check_node(plugins, &before).await?;
        Ok(proposal)
    }
}

/// Refuses to contest a type with a plugin that has been added since.
async fn check_rivals(plugins: &Plugins, plugin: &Plugin, name: &str, replaces: &[String]) -> Result<(), Diagnostic> {
    let contested = rivals(plugins, plugin, name, true, true).await?;
    let is_on = |other: &&String| plugins.enabled().any(|it| it.name == **other);
    let Some(rival) = contested.iter().filter(is_on).find(|other| !replaces.contains(other)) else { return Ok(()) };
    Err(Diagnostic::invalid(
        format!("{} now provides a type of {plugin}", quote(rival)),
        format!("remove it first, or set `enabled = false` under [plugins.{rival}]"),
    ))
}
