//! Writes the engine's archives of one output into its folder on the node.
//!
//! Invariant: what an earlier run of the op has left is replaced only by something whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};

use berth_engine::Engine;
use berth_files::{Entry, EntryKind, FolderWriter, MAX_ENTRIES, Sink, Summary, read_archive, reader_of};
use berth_job::Diagnostic;
use tokio::runtime::Handle;

use crate::outputs::{TOP, remove};
use crate::room::HoleAndLinkLimit;
use crate::{InnerMounts, Listing, OutputFolder, Room};

/// What the files are called until they take the place of the earlier ones.
const ARRIVING: &str = "arriving";

pub(crate) struct Unpacker {
    pub engine: Engine,
    pub container: String,
    /// The output's absolute path.
    pub root: String,
    pub mounts: InnerMounts,
    /// Whether each mount comes in an archive of its own.
    pub is_split: bool,
    pub folder: OutputFolder,
    pub room: Room,
}

fn joined(folder: &str, path: &str) -> String {
    format!("{folder}/{path}").trim_matches('/').into()
}

impl Unpacker {
    /// Unpacks an archive of each of `parts`, which are paths within the output. Gives what they held, or else why it
    /// is not all there. Blocks.
    pub fn unpack(&self, parts: &[String], mut listing: Listing) -> io::Result<Summary> {
        let folder = &self.folder;
        let arriving = folder.0.join(ARRIVING);
        folder.create()?;
        remove(&arriving)?;
        remove(&folder.snapshots())?;
        let mut writer = FolderWriter::new(&folder.0, ARRIVING.as_ref())?.listing();
        let summary = self.read_parts(parts, &mut HoleAndLinkLimit::new(&mut writer));
        if summary.is_err() && (folder.listing().is_ok() || !arriving.exists()) {
            return remove(&arriving).and(summary);
        }
        listing.files = writer.into_list();
        remove(&folder.listing_file())?;
        remove(&folder.0.join(TOP))?;
        fs::rename(arriving, folder.0.join(TOP))?;
        let mut file = BufWriter::new(File::create(folder.listing_file())?);
        serde_json::to_writer(&mut file, &listing)?;
        file.flush()?;
        rustix::fs::syncfs(file.get_ref())?;
        summary
    }

    fn read_parts(&self, parts: &[String], sink: &mut dyn Sink) -> io::Result<Summary> {
        let mut all = Summary::default();
        for part in parts {
            let Summary { files, links, left_out, reasons, .. } = self.read_part(part, sink)?;
            all.files += files;
            all.links += links;
            all.left_out += left_out;
            all.reasons.extend(reasons);
            if all.files > MAX_ENTRIES as u64 {
                return Err(io::Error::other("it has more than 200,000 files; pack them in an archive"));
            }
        }
        Ok(all)
    }

    fn read_part(&self, part: &str, sink: &mut dyn Sink) -> io::Result<Summary> {
        let absolute = format!("/{}", joined(&self.root, part));
        let archive = Handle::current().block_on(self.engine.download(&self.container, &absolute));
        let archive = reader_of(archive.map_err(|cause| io::Error::other(Diagnostic::from(cause)))?);
        let is_wanted =
            |path: &str| !self.mounts.excludes(path) && (!self.is_split || self.mounts.holder_of(path) == part);
        read_archive(self.room.guard(archive), &mut |entry: Entry<'_>| {
            let path = joined(part, entry.path);
            if !is_wanted(&path) {
                return Ok(());
            }
            let kind = match entry.kind {
                EntryKind::Folder => EntryKind::Folder,
                EntryKind::File { size, content } => EntryKind::File { size, content },
                EntryKind::SymbolicLink { target } => EntryKind::SymbolicLink { target },
                EntryKind::HardLink { target } => EntryKind::HardLink { target: &joined(part, target) },
            };
            sink.add(Entry { path: &path, kind, ..entry })
        })
    }
}
