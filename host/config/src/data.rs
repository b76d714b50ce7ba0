//! The `[data]` table of `berth.toml`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use berth_job::container::{is_mount_path, is_plain_name};
use berth_job::units::{Size, Span};
use schemars::JsonSchema;
use serde::Deserialize;

const MAX_WARM_CACHES: usize = 16;

/// What jobs keep, read and deliver.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct DataSettings {
    /// The folders under the home of an image's user that are kept for each owner and image repository.
    pub warm: Vec<String>,
    /// Lets strangers keep volumes, and limits the disk of each who does. They may not by default.
    pub strangers_keep: Option<Size>,
    /// How long the delivery of an output is tried again.
    pub retry_for: Span,
    /// The time that ops with `execution.always` have, once their job has been stopped or has run out of time.
    pub always_grace: Span,
    /// Folders of the engine's machine, by name, that any job may mount read-only.
    pub folders: BTreeMap<String, PathBuf>,
}

impl Default for DataSettings {
    fn default() -> Self {
        Self {
            warm: [".cache/huggingface", ".cache/vllm", ".cache/torch", ".ollama"].map(String::from).into(),
            strangers_keep: None,
            retry_for: Span::seconds(24 * 3600),
            always_grace: Span::seconds(60),
            folders: BTreeMap::new(),
        }
    }
}

impl DataSettings {
    pub(crate) fn fault(&self) -> Option<(&'static str, &'static str)> {
        let is_below_home = |folder: &String| {
            is_mount_path(&format!("/{folder}")) && !folder.split('/').any(|part| matches!(part, "" | "." | ".." | "~"))
        };
        if self.warm.len() > MAX_WARM_CACHES || !self.warm.iter().all(is_below_home) {
            let help =
                "list up to 16 paths from the home, such as \".cache/pip\", with no `~` and no `/` at either end";
            Some(("`data.warm` is not a list of folders under the home", help))
        } else if !self.folders.keys().all(|name| is_plain_name(name, 200)) {
            Some(("a key of `data.folders` cannot name a folder", "use letters, digits, `_`, `.` and `-`"))
        } else {
            None
        }
    }
}
