//! `berth plugin`.

mod add;
mod author;
mod build;
mod describe;
mod dev;
mod docs;
mod docs_text;
mod loading;
mod provenance;
mod push;
mod rollback;
mod sign;
mod test;
mod tried;

pub use self::test::test_plugin;
pub use self::tried::Consent;
use crate::args::{Global, Plugin};
use crate::exit::Exit;
use berth_job::Diagnostic;

pub async fn plugin(global: &Global, command: &Plugin) -> Result<Exit, Diagnostic> {
    match command {
        Plugin::List => describe::list(global).await,
        Plugin::Inspect(options) => describe::inspect(global, options).await,
        Plugin::Docs { plugin } => docs::docs(global, plugin).await,
        Plugin::Add(options) => add::add(global, options).await,
        Plugin::Configure(options) => rollback::configure(global, options).await,
        Plugin::Rollback(options) => rollback::rollback(global, options).await,
        Plugin::Keygen { file } => sign::keygen(global, file),
        Plugin::Sign(options) => sign::sign(global, options),
        Plugin::Push(options) => push::push(global, options).await,
        Plugin::Remove { name } => add::remove(global, name).await,
        Plugin::Wit { folder } => author::wit(global, folder),
        Plugin::New(options) => author::new(global, options),
        Plugin::Build { folder, force } => build::build(global, folder, *force).await,
        Plugin::Dev { folder } => dev::dev(global, folder).await,
        Plugin::Test(options) => test_plugin(global, options).await,
    }
}
