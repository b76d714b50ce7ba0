//! `berth plugin rollback` and `berth plugin configure`, which change an installed plugin and fetch nothing.

use berth_job::{Diagnostic, quote};
use berth_plugins::{Choices, Proposal};
use serde_json::json;

use super::add::{install_with_consent, reload_daemon};
use crate::args::{ConfigurePlugin, Global, RollbackPlugin};
use crate::display::{Spinner, report};
use crate::exit::Exit;
use crate::setup::Setup;

pub async fn rollback(global: &Global, options: &RollbackPlugin) -> Result<Exit, Diagnostic> {
    let setup = Setup::load(global)?;
    let installed = setup.plugins_quietly().await?;
    let progress = Spinner::start("compiling the plugin");
    let proposal = Proposal::rollback(&setup.home, &installed, &options.name, options.change_key).await?;
    drop(progress);
    let way_back = match proposal.change.old_version {
        Some(_) => "another rollback undoes that",
        None => "the version that it had cannot be loaded, so there is no way back to that",
    };
    let done = format!("rolled {} back to {}; {way_back}", quote(&proposal.name), proposal.plugin.manifest.version);
    install_with_consent(global, &setup, &proposal, options.yes, done).await
}

pub async fn configure(global: &Global, options: &ConfigurePlugin) -> Result<Exit, Diagnostic> {
    let ConfigurePlugin { name, set, unset } = options;
    let setup = Setup::load(global)?;
    let installed = setup.plugins_quietly().await?;
    let choices = Choices { settings: set.clone(), unset: unset.clone(), ..Choices::default() };
    let proposal = Proposal::configure(&setup.home, &installed, name, choices).await?;
    let changed = &proposal.change.settings;
    let text = if changed.is_empty() {
        format!("[plugins.{name}] has those settings already")
    } else {
        proposal.install(&setup.home)?;
        let keys = Vec::from_iter(changed.iter().map(|key| quote(key))).join(", ");
        format!("changed {keys} in [plugins.{name}]{}", reload_daemon(&setup.home).await?)
    };
    report(global.json, &json!({"name": name, "changed": changed}), &text).map(|()| Exit::Success)
}
