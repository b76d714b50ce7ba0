//! Writes one output into its folder on the node: a copy of its files, or else only their listing.
//!
//! Invariant: what an earlier run of the op has left is replaced only by something whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};

use berth_files::{Entry, FolderWriter, Summary, WrittenFile};

use crate::lister::Lister;
use crate::outputs::{TOP, remove};
use crate::{ContainerTree, Listing, OutputFolder, Room};

/// What the files are called until they take the place of the earlier ones.
const ARRIVING: &str = "arriving";

pub(crate) struct Unpacker {
    pub tree: ContainerTree,
    pub folder: OutputFolder,
    pub room: Room,
}

impl Unpacker {
    /// Copies the tree. If it cannot be copied, its listing names the container, which must then stay.
    /// Gives what the tree held, or else why it could not be read to its end. Blocks.
    pub fn unpack(&self, mut listing: Listing) -> io::Result<Summary> {
        let folder = &self.folder;
        let arriving = folder.0.join(ARRIVING);
        folder.create()?;
        remove(&arriving)?;
        remove(&folder.snapshots())?;
        let mut read = self.copy();
        if let Err(cause) = &read {
            remove(&arriving)?;
            listing.container = Some(self.tree.container.clone());
            if cause.kind() == ErrorKind::StorageFull {
                read = self.list();
            }
        }
        let summary = read.map(|(summary, files)| {
            listing.files = files;
            summary
        });
        listing.is_incomplete = summary.is_err();
        if summary.is_err() && folder.listing().is_ok() {
            return summary;
        }
        let Err(cause) = self.replace_earlier(&listing) else { return summary };
        // The listing of many files needs room too. A short one still lets `berth cp` find the container.
        remove(&arriving)?;
        let container = Some(self.tree.container.clone());
        self.replace_earlier(&Listing { files: Vec::new(), container, is_incomplete: true, ..listing })?;
        Err(cause)
    }

    /// Puts the listing, with the copy unless the output is held, in the place of what was there.
    fn replace_earlier(&self, listing: &Listing) -> io::Result<()> {
        let folder = &self.folder;
        remove(&folder.listing_file())?;
        remove(&folder.0.join(TOP))?;
        if listing.container.is_none() {
            fs::rename(folder.0.join(ARRIVING), folder.0.join(TOP))?;
        }
        let mut file = BufWriter::new(File::create(folder.listing_file())?);
        serde_json::to_writer(&mut file, listing)?;
        file.flush()?;
        Ok(rustix::fs::syncfs(file.get_ref())?)
    }

    fn copy(&self) -> io::Result<(Summary, Vec<WrittenFile>)> {
        let mut writer = FolderWriter::new(&self.folder.0, ARRIVING.as_ref())?.listing();
        Ok((self.tree.read(Some(&self.room), &mut writer)?, writer.into_list()))
    }

    /// Hashes the files, and writes none.
    fn list(&self) -> io::Result<(Summary, Vec<WrittenFile>)> {
        let mut discard = |_: Entry<'_>| Ok(());
        let mut lister = Lister::new(&mut discard);
        Ok((self.tree.read(None, &mut lister)?, lister.into_list()))
    }
}
