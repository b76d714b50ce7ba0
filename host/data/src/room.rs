//! Keeps what the node writes for a job from filling its disk.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use berth_files::{Entry, EntryKind, Sink};
use berth_job::units::Size;

const MIN_FREE_INODES: u64 = 1000;

/// The room on one disk.
#[derive(Clone)]
pub struct Room {
    /// A folder on the disk.
    pub folder: PathBuf,
    /// The bytes that must stay free.
    pub floor: u64,
    /// Tries to free this many bytes. It may block.
    pub evict: Option<Arc<dyn Fn(u64) + Send + Sync>>,
}

impl Room {
    /// The bytes that may be written now.
    pub fn left(&self) -> io::Result<u64> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        // A disk that makes inodes as it needs them reports none in all.
        if disk.f_files > 0 && disk.f_favail < MIN_FREE_INODES {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "the node's disk has no room for more files"));
        }
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(self.floor))
    }

    /// Fails unless `bytes` more can be written. Blocks.
    pub fn check(&self, bytes: u64) -> io::Result<()> {
        let lack = bytes.saturating_sub(self.left()?);
        // A sparse file can claim any size, and must not empty the cache in vain.
        if let Some(evict) = self.evict.as_ref().filter(|_| lack > 0 && bytes <= self.disk_bytes()) {
            evict(lack);
        }
        match self.left()? {
            left if left >= bytes => Ok(()),
            left => Err(io::Error::new(
                io::ErrorKind::StorageFull,
                format!("it has {}, and the node's disk has room for {}", Size(bytes), Size(left)),
            )),
        }
    }

    fn disk_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.folder).map_or(0, |disk| disk.f_blocks.saturating_mul(disk.f_frsize))
    }

    /// A sink that passes on only what there is room for.
    pub(crate) fn guard<'a>(&'a self, sink: &'a mut dyn Sink) -> impl Sink + 'a {
        move |entry: Entry<'_>| {
            self.check(if let EntryKind::File { size, .. } = entry.kind { size } else { 0 })?;
            sink.add(entry)
        }
    }
}
