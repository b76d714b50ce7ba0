//! An output's folder on the node, which no job can write to.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use berth_files::{ArchiveWriter, ByteStream, Folder, WrittenFile, produce};
use berth_job::output::OutputStatus;
use berth_job::{Code, Diagnostic};
use berth_store::{Home, OutputId, Store, StoreError};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::Result;

/// What the collected file or folder is called within an output's folder.
pub(crate) const TOP: &str = "files";

#[derive(Clone)]
pub struct OutputFolder(pub(crate) PathBuf);

/// What was collected of an output.
#[derive(Default, Serialize, Deserialize)]
pub struct Listing {
    /// The output's absolute path in its container.
    pub path: String,
    /// Its regular files, in the order of their paths.
    pub files: Vec<WrittenFile>,
    /// The paths of those that were open for writing when the container ended.
    pub unfinished: BTreeSet<String>,
}

impl Listing {
    pub(crate) fn digest(&self) -> String {
        let mut lines = Sha256::new();
        for WrittenFile { path, sha256, .. } in &self.files {
            if path.is_empty() {
                return format!("sha256:{sha256}");
            }
            lines.update(format!("{sha256}  {path}\n"));
        }
        format!("sha256:{}", hex::encode(lines.finalize()))
    }
}

impl OutputFolder {
    pub fn of(home: &Home, OutputId { job, op, position }: &OutputId) -> Self {
        Self(home.outputs(job).join(format!("{op}-{position}")))
    }

    pub fn create(&self) -> io::Result<()> {
        berth_store::create_private_dir(&self.0)
    }

    /// Where a collected file is. `path` is empty for the output itself.
    pub fn file(&self, path: &str) -> PathBuf {
        let top = self.0.join(TOP);
        if path.is_empty() { top } else { top.join(path) }
    }

    /// An archive of the collected file or folder at `path`, which is empty for the output itself. `None` if nothing
    /// is there. Blocks.
    pub fn archive(&self, path: &Path) -> Option<ByteStream> {
        let root = self.0.canonicalize().ok()?;
        // The links of an output lead nowhere outside of it, so one may be followed here.
        let real = PathBuf::from_iter(root.join(TOP).join(path).components()).canonicalize().ok()?;
        let start = real.strip_prefix(&root).ok().filter(|start| start.starts_with(TOP))?.to_owned();
        Some(produce(move |output| {
            let mut archive = ArchiveWriter::new(output, TOP);
            Folder(root).read(&start, &mut archive)?;
            archive.finish()
        }))
    }

    /// The record of what has been sent.
    pub fn journal(&self) -> PathBuf {
        self.0.join("journal")
    }

    /// The folder for copies of the files that are sent while the op runs.
    pub fn snapshots(&self) -> PathBuf {
        self.0.join("snapshots")
    }

    /// Makes the folder for those copies, with nothing in it. Blocks.
    pub fn empty_snapshots(&self) -> io::Result<()> {
        self.create()?;
        remove(&self.snapshots())?;
        std::fs::create_dir(self.snapshots())
    }

    pub(crate) fn listing_file(&self) -> PathBuf {
        self.0.join("listing.json")
    }

    /// Blocks.
    pub fn listing(&self) -> io::Result<Listing> {
        Ok(serde_json::from_reader(io::BufReader::new(std::fs::File::open(self.listing_file())?))?)
    }
}

/// Removes a file or a folder, if it is there. Blocks.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        Ok(found) if found.is_dir() => std::fs::remove_dir_all(path),
        _ => std::fs::remove_file(path),
    }
}

/// Removes the files of an output of a job that has ended. Blocks.
pub fn remove_output(store: &Store, id: &OutputId) -> Result<()> {
    let folder = OutputFolder::of(store.home(), id);
    let removed = remove(&folder.listing_file()).and_then(|()| remove(&folder.0));
    removed
        .map_err(|cause| Diagnostic::new(Code::Storage, format!("cannot remove {}: {cause}", folder.0.display())))?;
    if let Some(mut op) = store.op(&id.job, id.op)?
        && let Some(output) = op.outputs.get_mut(id.position).filter(|output| output.status == OutputStatus::Kept)
    {
        output.status = OutputStatus::Removed;
        store.save_op(&id.job, id.op, &op).or_else(StoreError::unless_full)?;
    }
    Ok(store.forget_output(id).or_else(StoreError::unless_full)?)
}

/// Removes the files of all of a job's outputs, and gives their size. Blocks.
pub fn remove_outputs_of(store: &Store, job: &str) -> Result<u64> {
    if store.is_active(job)? {
        let error = Diagnostic::new(Code::Conflict, format!("job {job} has not ended"));
        return Err(error.with_help("wait for it, or stop it"));
    }
    let outputs = store.outputs_of_job(job)?;
    outputs.iter().try_for_each(|output| remove_output(store, &output.id))?;
    Ok(outputs.iter().map(|output| output.bytes).sum())
}

/// An output that the node has the only copy of.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListedOutput {
    /// Its job's id.
    pub job: String,
    /// Its op's id.
    pub op: String,
    /// Its path in the container.
    pub path: String,
    /// Its size.
    pub bytes: u64,
}

/// The outputs of one owner, or of all, that the node has the only copy of. Blocks.
pub fn list_outputs(store: &Store, owner: Option<&str>) -> Result<Vec<ListedOutput>> {
    let mut listed = Vec::new();
    for stored in store.kept_outputs(owner)? {
        let Some(op) = store.op(&stored.id.job, stored.id.op)? else { continue };
        let path = op.outputs.get(stored.id.position).map(|output| output.path.clone()).unwrap_or_default();
        listed.push(ListedOutput { job: stored.id.job, op: op.operation_id, path, bytes: stored.bytes });
    }
    Ok(listed)
}

/// Where `path` is within the output at `top`, if it is. Both are as a job or its user wrote them.
pub fn path_within(top: &str, path: &str) -> Option<PathBuf> {
    let tidy = |path: &str| PathBuf::from_iter(Path::new("/").join(path).components());
    tidy(path).strip_prefix(tidy(top)).ok().map(Path::to_owned)
}
