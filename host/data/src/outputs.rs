//! An output's folder on the node, which no job can write to.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use berth_files::{ArchiveWriter, ByteStream, Folder, WrittenFile, produce};
use berth_store::{Home, OutputId};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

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
    /// The id of the container that holds the files, if they were not copied.
    pub container: Option<String>,
    /// Whether `files` is empty because the output could not be listed.
    pub is_incomplete: bool,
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
    pub(crate) fn archive(&self, path: &Path) -> Option<ByteStream> {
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

/// Where `path` is within the output at `top`, if it is. Both are as a job or its user wrote them.
pub fn path_within(top: &str, path: &str) -> Option<PathBuf> {
    let tidy = |path: &str| PathBuf::from_iter(Path::new("/").join(path).components());
    tidy(path).strip_prefix(tidy(top)).ok().map(Path::to_owned)
}
