//! `berth plugin`.

mod add;
mod author;
mod build;
mod describe;
mod docs;
mod docs_text;
mod loading;
mod test;

pub use self::test::test_plugin;
use crate::args::{Global, Plugin};
use crate::exit::Exit;
use berth_job::Diagnostic;

pub async fn plugin(global: &Global, command: &Plugin) -> Result<Exit, Diagnostic> {
    match command {
        Plugin::List => describe::list(global).await,
        Plugin::Inspect { plugin } => describe::inspect(global, plugin).await,
        Plugin::Docs { plugin } => docs::docs(global, plugin).await,
        Plugin::Add(options) => add::add(global, options).await,
        Plugin::Remove { name } => add::remove(global, name),
        Plugin::Wit { folder } => author::wit(global, folder),
        Plugin::New(options) => author::new(global, options),
        Plugin::Build { folder } => build::build(global, folder).await,
        Plugin::Test(options) => test_plugin(global, options).await,
    }
}
