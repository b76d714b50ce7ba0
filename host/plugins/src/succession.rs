//! Decides whether a component is an upgrade of the plugin that has its name, or another plugin.
//!
//! Invariant: a name proves nothing, since any author can write any name into a manifest. A component takes over a
//! table only if it is the installed one, comes from the same source, or the operator says that it is an upgrade.

use std::path::Path;

use berth_job::Diagnostic;
use berth_job::quote;
use berth_sandbox::{Entry, Plugin};
use berth_store::Home;

use super::Choices;
use super::fetch::Origin;
use super::install::copy_of_file;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Succession {
    /// No plugin has its name.
    First,
    /// It keeps the table of the plugin that has its name.
    Upgrade,
    /// It takes the name, and nothing else.
    Replacement,
    /// It had the name before, and gets back the table that it had.
    Rollback,
}

/// The plugin that has the name now.
pub(super) struct Incumbent<'a> {
    pub entry: &'a Entry,
    /// The loaded plugin, or `None` if it cannot be loaded.
    pub plugin: Option<&'a Plugin>,
    /// Whether `berth.toml` has a table for it. A bundled plugin needs none.
    pub has_table: bool,
}

impl Incumbent<'_> {
    /// How `new`, which comes from `origin`, follows this plugin.
    pub fn succession(
        &self,
        home: &Home,
        new: &Plugin,
        origin: Option<&Origin>,
        choices: &Choices,
    ) -> Result<Succession, Diagnostic> {
        let name = &self.entry.name;
        if self.entry.is_bundled() {
            return self.succeed_bundled(choices);
        }
        if self.plugin.is_some_and(|old| old.digest == new.digest) {
            return Ok(Succession::Upgrade);
        }
        if choices.may_replace && !choices.is_upgrade {
            return Ok(Succession::Replacement);
        }
        if let Some(other) = self.plugin.filter(|old| old.manifest.name != new.manifest.name) {
            let message = format!("[plugins.{name}] is another plugin, {}", quote(&other.manifest.name));
            return Err(Diagnostic::invalid(message, "add --replace and no --upgrade, or choose another --name"));
        }
        let doubt = match self.plugin {
            _ if choices.is_upgrade => return Ok(Succession::Upgrade),
            None => "it cannot be loaded to compare them",
            Some(_) if origin.is_none() || self.origin(home).as_ref() != origin => "it came from another source",
            Some(old) if old.shared_type(new).is_none() => "it provides other types",
            Some(_) => return Ok(Succession::Upgrade),
        };
        Err(Diagnostic::invalid(
            format!("a plugin called {} is installed, and this may be an unrelated one: {doubt}", quote(name)),
            "add --upgrade if this is its new version, which keeps its settings and grants; \
             or --replace, which keeps nothing; or choose another --name",
        ))
    }

    fn succeed_bundled(&self, choices: &Choices) -> Result<Succession, Diagnostic> {
        let help = match choices.may_replace {
            // `remove` would take the operator's table with it, and bring the bundled plugin back without its limits.
            _ if self.has_table => "choose another name with --name",
            true => return Ok(Succession::Replacement),
            false => "add --replace, or choose a --name",
        };
        Err(Diagnostic::invalid(format!("a bundled plugin is called {}", quote(&self.entry.name)), help))
    }

    fn origin(&self, home: &Home) -> Option<Origin> {
        let Entry { name, config, .. } = self.entry;
        if let Some(remote) = config.remote() {
            return Origin::of_remote(remote);
        }
        // `added-from` says nothing once `source` has been pointed elsewhere by hand.
        let is_copy = config.source == config.digest.as_ref().map(|digest| copy_of_file(name, digest));
        if is_copy {
            return config.added_from.as_ref().map(|path| Origin::File(Path::new(path).into()));
        }
        Origin::of_file(&config.file(name, home.path())?)
    }
}
