//! The kept volumes and the operator's folders that a job asks for, and whether its owner may have them.

use std::collections::BTreeSet;

use berth_config::DataSettings;
use berth_engine::Mount;
use berth_job::{Diagnostic, is_address, quote};
use berth_sandbox::{FolderMount, Needs};

use crate::{Job, Result};

#[derive(Default)]
pub(crate) struct DataNeeds {
    pub kept_volumes: BTreeSet<String>,
    folders: Vec<FolderMount>,
}

impl DataNeeds {
    pub fn of(needs: &Needs) -> Self {
        Self {
            kept_volumes: needs.kept_volumes.iter().map(|volume| volume.need.clone()).collect(),
            folders: needs.folders.iter().map(|folder| folder.need.clone()).collect(),
        }
    }

    /// Fails unless `owner` may have all of it. Gives the folders' mounts.
    pub fn grant(&self, settings: &DataSettings, owner: &str) -> Result<Vec<Mount>> {
        let may_keep = !is_address(owner) || settings.strangers_keep.is_some();
        if let Some(name) = self.kept_volumes.first().filter(|_| !may_keep) {
            let message =
                format!("the volume {} has `keep`, and this node keeps no volumes for strangers", quote(name));
            return Err(Diagnostic::invalid(message, "use `outputs`, or have the operator set `data.strangers-keep`"));
        }
        self.folders.iter().map(|folder| mount(settings, folder)).collect()
    }
}

fn mount(settings: &DataSettings, FolderMount { name, path }: &FolderMount) -> Result<Mount> {
    let Some(source) = settings.folders.get(name) else {
        let offered = Vec::from_iter(settings.folders.keys().map(String::as_str));
        let help = match offered.is_empty() {
            true => "the operator can offer one under `[data.folders]` in berth.toml".into(),
            false => format!("it offers {}", offered.join(", ")),
        };
        return Err(Diagnostic::invalid(format!("this node offers no folder {}", quote(name)), help));
    };
    Ok(Mount { source: source.to_string_lossy().into(), target: path.clone(), read_only: true })
}

impl Job {
    /// Fails if the job asks for a kept volume or a folder that `owner` cannot have on this node.
    pub fn check_data(&self, settings: &DataSettings, owner: &str) -> Result<()> {
        self.ops.iter().try_for_each(|op| op.data.grant(settings, owner).map(drop))
    }
}
