//! `--plugin FILE` of `berth run` and `berth validate`: a plugin that serves one command, and is not installed.
//!
//! It gets nothing of an installed plugin of its name: no grant, setting or cached file.

use std::sync::Arc;

use berth_job::{Code, Diagnostic, quote, suggest};
use berth_sandbox::{Grants, HttpGrant, Kind, Manifest, Plugin, PluginConfig, Plugins, SettingFault};

use super::loading::open;
use crate::args::TriedPlugins;
use crate::display::{Spinner, print_error_stream, printable};
use crate::prompt;

/// Whether the plugins get the grants that they ask for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Consent {
    /// They only check a job, which takes no grant.
    Needless,
    Ask,
    Given,
}

impl TriedPlugins {
    /// Fails if there are any, for a command that goes to another node.
    pub fn refuse_remote(&self) -> Result<(), Diagnostic> {
        if self.files.is_empty() {
            return Ok(());
        }
        Err(Diagnostic::invalid("--plugin works only on this machine, and another node is in use", "add --local"))
    }

    pub async fn load(&self, installed: &Plugins, consent: Consent) -> Result<Vec<Arc<Plugin>>, Diagnostic> {
        let mut opened = Vec::<Arc<Plugin>>::new();
        for file in &self.files {
            let _progress = Spinner::start("compiling the plugin");
            let plugin = open(&installed.sandbox, file).await?;
            if let Some(rival) = opened.iter().find(|it| it.name == plugin.name || it.shared_type(&plugin).is_some()) {
                let message = format!("{rival} and {plugin} have the same name, or a type in common");
                return Err(Diagnostic::invalid(message, "give --plugin only one of them"));
            }
            installed.trying(&plugin)?;
            opened.push(plugin);
        }
        let known = Vec::from_iter(opened.iter().flat_map(|it| &it.manifest.settings).map(|(name, _)| name));
        if let Some((unknown, _)) = self.settings.iter().find(|(name, _)| !known.contains(&name)) {
            let message = format!("no plugin that --plugin names has the setting {}", quote(unknown));
            return Err(Diagnostic::invalid(message, suggest(unknown, &known)));
        }
        let mut tried = Vec::new();
        for (plugin, file) in opened.iter().zip(&self.files) {
            let settings = self.settings.iter().filter(|(name, _)| plugin.has_setting(name));
            let config = PluginConfig {
                source: Some(file.display().to_string()),
                // The cache tells plugins of one name apart by this.
                lineage: Some(format!("tried {}", plugin.digest)),
                settings: settings
                    .map(|(name, value)| (name.clone(), plugin.manifest.read_setting(name, value)))
                    .collect(),
                grants: if consent == Consent::Needless { Grants::default() } else { asked_for(&plugin.manifest) },
                ..PluginConfig::default()
            };
            let faults = plugin.manifest.setting_faults(&config);
            if !faults.is_empty() {
                let message = format!("the settings of {plugin} are wrong: {}", SettingFault::sentence(&faults));
                return Err(Diagnostic::invalid(message, "give each with --plugin-set KEY=VALUE"));
            }
            if consent != Consent::Needless {
                agree(installed, plugin, &config, consent)?;
            }
            tried.push(plugin.with(config, installed.services.clone()));
        }
        Ok(tried)
    }
}

fn asked_for(manifest: &Manifest) -> Grants {
    let http = manifest.wants_http.iter().filter_map(|text| HttpGrant::try_from(text.clone()).ok());
    Grants { http: Some(http.collect()), secrets: Some(manifest.wants_secrets.clone()) }
}

/// What the plugin could do that needs the user's consent.
fn rights(plugin: &Plugin, config: &PluginConfig) -> Vec<String> {
    let connection = |grant: &HttpGrant| match grant {
        HttpGrant::Setting(name) => format!("connect to the URL in its setting {}", quote(name)),
        HttpGrant::Pattern(berth_net::Pattern::Public) => "connect to ANY public address".into(),
        HttpGrant::Pattern(pattern) => format!("connect to {pattern}"),
    };
    let connections = config.grants.http.iter().flatten().map(connection);
    let secrets =
        config.grants.secrets().iter().map(|it| format!("read the secret {it}, or the variable of that name"));
    let notifiers = plugin.manifest.names(Kind::Notifier);
    let tables = notifiers.map(|it| format!("use the URL and secrets of each `[[notify]]` of the type {}", quote(it)));
    connections.chain(secrets).chain(tables).collect()
}

/// Shows what the plugin gets, and asks if that is anything.
fn agree(installed: &Plugins, plugin: &Plugin, config: &PluginConfig, consent: Consent) -> Result<(), Diagnostic> {
    let rights = rights(plugin, config);
    let rivals = installed.enabled().filter(|it| it.name == plugin.name || it.shared_type(plugin).is_some());
    let mut lines = vec![format!("trying {plugin} for this job only")];
    lines.extend(rivals.map(|rival| format!("  in place of {rival}, with none of its grants or settings")));
    lines.extend(config.settings.keys().map(|name| format!("  with the setting {}", quote(name))));
    lines.extend(rights.iter().map(|right| format!("  it may {right}")));
    lines.extend(rights.is_empty().then(|| "  it may use no network and no secret".into()));
    print_error_stream(&Vec::from_iter(lines.iter().map(|line| printable(line))).join("\n"));
    if rights.is_empty() || consent == Consent::Given || prompt::confirm("Run it, with these grants?")? {
        return Ok(());
    }
    Err(Diagnostic::invalid("the job was not run", "nothing was changed").with_code(Code::Failed))
}
