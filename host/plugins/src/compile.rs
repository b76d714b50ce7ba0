//! Loads a component that has been fetched, and is in no file yet.

use std::io::Write;
use std::sync::Arc;

use berth_job::Diagnostic;
use berth_sandbox::{HostServices, Plugin, PluginConfig, Sandbox};
use tempfile::NamedTempFile;

use super::install::unwritable;

/// The plugin has its manifest's name, and no settings or grants.
pub async fn compile(
    sandbox: &Arc<Sandbox>,
    services: Arc<dyn HostServices>,
    component: &[u8],
) -> Result<Arc<Plugin>, Diagnostic> {
    let staged = NamedTempFile::new().and_then(|mut file| file.write_all(component).map(|()| file));
    let staged = staged.map_err(unwritable(&std::env::temp_dir()))?;
    match sandbox.open("new", staged.path(), services.clone()).await {
        Ok(plugin) => Ok(plugin.with(PluginConfig::default(), services)),
        Err(failure) => Err(Diagnostic::invalid(
            failure.message.replacen("plugin `new`", "the plugin", 1),
            failure.help.unwrap_or_default(),
        )),
    }
}
