//! Decides whether a plugin must be built again, by comparing all that a build reads with a record of the last one.
//!
//! Invariants: whatever cannot be told counts as changed; a file that is saved during a build counts as changed after
//! it; records are in the node's folder, since a plugin's own may be a stranger's.

mod sources;
mod toolchain;
mod walk;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use berth_provenance::without_signature;
use berth_sandbox::digest_of;
use berth_store::{Home, create_private_dir};
use serde::{Deserialize, Serialize};

pub use self::sources::Sources;
use self::walk::Stamp;
use crate::{COMPONENT, Language, Project};

/// What the last build of one folder was made from.
#[derive(Serialize, Deserialize)]
struct Record {
    folder: PathBuf,
    /// A digest of each source, by its path.
    sources: BTreeMap<String, String>,
    /// A digest of the tools, or `None` if the build may have read what this record does not show.
    toolchain: Option<String>,
    component: String,
    component_stamp: Option<Stamp>,
}

/// The inputs of a build that is about to start.
pub struct BuildInputs<'a> {
    project: &'a Project,
    record: PathBuf,
    sources: Sources,
    toolchain: Option<String>,
}

fn record_path(home: &Home, project: &Project) -> PathBuf {
    home.compiled_plugins().join("builds").join(digest_of(project.folder.as_os_str().as_bytes()))
}

impl Record {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    /// Whether the folder's component is still the one that was built, though perhaps signed since.
    fn has_component(&self) -> bool {
        let path = self.folder.join(COMPONENT);
        let is_untouched = Stamp::at(&path).is_some_and(|stamp| Some(stamp) == self.component_stamp);
        is_untouched || fs::read(&path).is_ok_and(|bytes| digest_of(&without_signature(&bytes)) == self.component)
    }

    /// Writes the record, and removes those of folders that are gone.
    fn write(&self, path: &Path) -> std::io::Result<()> {
        let records = path.parent().unwrap_or(path);
        create_private_dir(records)?;
        for other in records.read_dir()?.flatten().map(|entry| entry.path()) {
            if Self::read(&other).is_none_or(|record| !record.folder.exists()) {
                fs::remove_file(other).ok();
            }
        }
        fs::write(path, serde_json::to_vec(self)?)
    }
}

impl<'a> BuildInputs<'a> {
    pub fn read(home: &Home, project: &'a Project) -> Self {
        let sources = Sources::read(project);
        // Cargo knows a crate's inputs, and takes only a moment when none has changed.
        let is_known = sources.is_complete && project.language != Language::Rust;
        let toolchain = is_known.then(|| toolchain::digest(project, &sources)).flatten();
        Self { project, record: record_path(home, project), sources, toolchain }
    }

    /// Whether the folder's component was built from exactly these inputs.
    pub fn are_built(&self) -> bool {
        Record::read(&self.record).is_some_and(|record| {
            self.toolchain.is_some()
                && record.toolchain == self.toolchain
                && record.sources == self.sources.digests()
                && record.has_component()
        })
    }

    /// Records that the folder's component, which has `digest`, was built from these inputs. Without a record the
    /// plugin is built again, so a failure to write one is no error.
    pub fn record(self, digest: &str) {
        let after = Sources::read(self.project);
        let sources = self.sources.with_outputs_of(&after);
        let record = Record {
            folder: self.project.folder.clone(),
            sources: sources.digests(),
            toolchain: self.toolchain.filter(|_| sources.first_touched(&after).is_none()),
            component: digest.into(),
            component_stamp: Stamp::at(&self.project.folder.join(COMPONENT)),
        };
        record.write(&self.record).ok();
    }
}

/// A source that has changed since the folder's component was built. If this node did not build it, only the files'
/// times can tell.
pub fn changed_source(home: &Home, project: &Project) -> Option<String> {
    let sources = Sources::read(project);
    match Record::read(&record_path(home, project)).filter(Record::has_component) {
        Some(record) => sources::first_difference(&record.sources, &sources.digests()).cloned(),
        None => sources.first_newer_than(Stamp::at(&project.folder.join(COMPONENT))?),
    }
}
