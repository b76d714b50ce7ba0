//! Reads a job's upload out of its store, as the trees that containers get.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use berth_files::{Entry, Sink};

use super::OwnerStore;
use crate::blob::PIECE_BYTES;
use crate::{Blob, Digest, Result, UploadMount, diagnostic_of, manifest};

#[derive(Clone)]
pub struct StoredUpload {
    pub(super) store: OwnerStore,
    pub(super) id: Digest,
}

impl StoredUpload {
    /// Opens a blob, whose content is checked as it is read.
    fn open(&self, blob: Blob) -> io::Result<impl BufRead> {
        let file = File::open(self.store.path_of(blob.sha256)).map_err(|_| self.gone())?;
        let capacity = usize::try_from(blob.size).unwrap_or(usize::MAX).clamp(1, PIECE_BYTES);
        Ok(BufReader::with_capacity(capacity, blob.verify(file, move || self.store.discard(blob.sha256))))
    }

    fn gone(&self) -> io::Error {
        io::Error::other(OwnerStore::gone(self.id))
    }

    fn manifest(&self) -> io::Result<impl BufRead> {
        let size = self.store.path_of(self.id).metadata().map_err(|_| self.gone())?.len();
        self.open(Blob { sha256: self.id, size })
    }

    /// What a container gets. Blocks.
    pub fn mounts(&self) -> Result<Vec<UploadMount>> {
        let entries = manifest::entries(self.manifest().map_err(diagnostic_of)?);
        let mounts = entries.filter_map(|entry| entry.map(|entry| entry.mount()).transpose());
        mounts.collect::<io::Result<_>>().map_err(diagnostic_of)
    }

    /// Passes the tree of the mount at `position` to `sink`. Blocks.
    pub fn read(&self, position: usize, sink: &mut dyn Sink) -> io::Result<()> {
        let mut entries = manifest::entries(self.manifest()?).peekable();
        for _ in 0..position {
            manifest::read_tree(&mut entries, |_| Ok(io::empty()), &mut |_: Entry<'_>| Ok(()))?;
        }
        manifest::read_tree(&mut entries, |blob| self.open(blob), sink).map(drop)
    }
}
