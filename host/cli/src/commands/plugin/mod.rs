//! `berth plugin`.

mod add;
mod author;
mod describe;
mod test;

use std::path::Path;
use std::sync::Arc;

use berth_authoring::cases::Script;
use berth_sandbox::Sandbox;

pub use self::test::test_plugin;
use crate::args::{Global, Plugin};
use crate::exit::Exit;
use crate::setup;
use berth_job::Diagnostic;

pub async fn plugin(global: &Global, command: &Plugin) -> Result<Exit, Diagnostic> {
    match command {
        Plugin::List => describe::list(global).await,
        Plugin::Inspect { plugin } => describe::inspect(global, plugin).await,
        Plugin::Add(options) => add::add(global, options).await,
        Plugin::Remove { name } => add::remove(global, name),
        Plugin::New(options) => author::new(global, options),
        Plugin::Build { folder } => author::build(global, folder).await,
        Plugin::Test(options) => test_plugin(global, options).await,
    }
}

/// Makes a sandbox that keeps compiled code in the node's folder. A plugin's own folder may be a stranger's, so
/// compiled code there could not be trusted.
fn sandbox(global: &Global) -> Result<Arc<Sandbox>, Diagnostic> {
    Sandbox::new(&setup::home(global)?.compiled_plugins())
}

/// Loads a component that is not installed.
async fn open(sandbox: &Arc<Sandbox>, file: &Path) -> Result<Arc<berth_sandbox::Plugin>, Diagnostic> {
    let plugin = sandbox.open(&file.display().to_string(), file, Arc::new(Script::empty())).await?;
    Ok(plugin.with(Default::default(), Arc::new(Script::empty())))
}
