//! Proposes other settings for a plugin that keeps its component.

use berth_job::Diagnostic;
use berth_sandbox::Plugins;
use berth_store::Home;

use super::{Proposal, check_choices, check_unset, entry_named, read_config};
use crate::install::edited;
use crate::{Change, Choices, Succession, edit};

impl Proposal {
    /// Of the `choices`, only the settings to give and to take away count.
    pub async fn configure(home: &Home, plugins: &Plugins, name: &str, choices: Choices) -> Result<Self, Diagnostic> {
        let (text_before, before) = read_config(home, plugins)?;
        let plugin = plugins.examine(entry_named(plugins, name)?).await?;
        let old_table = before.plugins.get(name).cloned().unwrap_or_default();
        check_choices(name, &plugin, &choices)?;
        check_unset(name, &old_table, &plugin, &choices.unset)?;
        let settings = Vec::from_iter(choices.settings.into_iter().map(|it| edit::setting(&plugin.manifest, it)));
        let edit = edit::with_table(&text_before, name, |own| edit::fill_settings(own, &choices.unset, &settings));
        let (text_after, mut after) = edited(home, edit)?;
        let config = after.plugins.remove(name).unwrap_or_default();
        let change = Change::between(&old_table, Some(&plugin.manifest), &config, &plugin.manifest);
        let proposal = Self {
            name: name.into(),
            plugin,
            config,
            succession: Succession::Upgrade,
            change,
            component: None,
            text_before,
            text_after,
        };
        proposal.check_settings()?;
        proposal.check_setting_values()?;
        proposal.check_node(plugins, &before).await?;
        Ok(proposal)
    }
}
