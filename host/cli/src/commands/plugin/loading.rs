//! Loads a component that `berth.toml` does not name.

use std::path::Path;
use std::sync::Arc;

use berth_authoring::cases::Script;
use berth_job::Diagnostic;
use berth_sandbox::Sandbox;

use crate::args::Global;
use crate::setup;

/// Makes a sandbox that keeps compiled code in the node's folder. A plugin's own folder may be a stranger's, so
/// compiled code there could not be trusted.
pub(super) fn sandbox(global: &Global) -> Result<Arc<Sandbox>, Diagnostic> {
    Sandbox::new(&setup::home(global)?.compiled_plugins())
}

/// Loads a component that is not installed.
pub(super) async fn open(sandbox: &Arc<Sandbox>, file: &Path) -> Result<Arc<berth_sandbox::Plugin>, Diagnostic> {
    let plugin = sandbox.open(&file.display().to_string(), file, Arc::new(Script::empty())).await?;
    Ok(plugin.with(Default::default(), Arc::new(Script::empty())))
}
