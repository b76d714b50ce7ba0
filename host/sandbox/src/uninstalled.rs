//! Puts a plugin that `berth.toml` does not name among other plugins, for one command.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use berth_job::Diagnostic;

use crate::{Kind, Plugin, Plugins};

impl Plugins {
    /// These plugins with `tried` in place of those that have its name or a type of it. It cannot take the place of an
    /// admission plugin, whose rule holds for every job, and it must have any signature that the node demands.
    pub fn trying(&self, tried: &Arc<Plugin>) -> Result<Self, Diagnostic> {
        self.check_trusted(tried)?;
        let is_rival = |other: &&Arc<Plugin>| other.name == tried.name || other.shared_type(tried).is_some();
        if let Some(rival) = self.of_kind(Kind::Admission).find(is_rival) {
            return Err(Diagnostic::invalid(
                format!(
                    "{tried} cannot be tried in place of the installed {rival}, which decides what this node takes"
                ),
                "try it on a node without that plugin, such as an empty folder that --config names",
            ));
        }
        let mut plugins = self.clone();
        plugins.prefer(tried.clone());
        Ok(plugins)
    }
}

impl Plugin {
    /// The plugins of a node that has added only this one.
    pub async fn with_bundled(self: &Arc<Self>) -> Result<Plugins, Diagnostic> {
        let bundled =
            Plugins::load(&BTreeMap::new(), None, Path::new(""), self.shared.clone(), self.services.clone()).await?;
        bundled.trying(self)
    }
}
