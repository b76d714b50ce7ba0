//! Keeps what the node writes for a job from filling its disk, and a job's files from taking for ever to read.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::Arc;

use berth_files::{Entry, EntryKind, Sink};
use berth_job::units::Size;

const MIN_FREE_INODES: u64 = 1000;
/// How much is read between two looks at the disk.
const CHECK_INTERVAL_BYTES: u64 = 4 << 20;
/// The most bytes in a tree's holes and in its further hard links. They cost a job nothing, and the node time.
const MAX_HOLE_AND_LINK_BYTES: u64 = 64 << 30;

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
            return Err(io::Error::new(ErrorKind::StorageFull, "the node's disk has no room for more files"));
        }
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(self.floor))
    }

    /// Fails unless `bytes` more can be written. Blocks.
    pub fn check(&self, bytes: u64) -> io::Result<()> {
        let lack = bytes.saturating_sub(self.left()?);
        if lack == 0 {
            return Ok(());
        }
        self.evict.iter().for_each(|evict| evict(lack));
        if self.left()? < bytes {
            return Err(io::Error::new(ErrorKind::StorageFull, "the node's disk has no room for it"));
        }
        Ok(())
    }

    /// An empty file with no name, if there is room to write `bytes` to it. Blocks.
    pub fn temporary_file(&self, bytes: u64) -> io::Result<std::fs::File> {
        self.check(bytes)?;
        tempfile::tempfile_in(&self.folder)
    }

    /// A reader that fails once the disk is down to its floor. It goes by what is free and not by what a file claims,
    /// so a sparse file evicts nothing, and several writers cannot pass the floor together.
    pub(crate) fn guard<R: Read>(&self, input: R) -> impl Read {
        Guarded { input, room: self, unchecked: CHECK_INTERVAL_BYTES }
    }
}

struct Guarded<'a, R> {
    input: R,
    room: &'a Room,
    /// The bytes that have been read since the last look.
    unchecked: u64,
}

impl<R: Read> Read for Guarded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unchecked >= CHECK_INTERVAL_BYTES {
            self.room.check(CHECK_INTERVAL_BYTES)?;
            self.unchecked = 0;
        }
        let count = self.input.read(buffer)?;
        self.unchecked += count as u64;
        Ok(count)
    }
}

/// Passes entries on, and fails once too many of their bytes are in holes and in further hard links.
pub(crate) struct HoleAndLinkLimit<'a> {
    sink: &'a mut dyn Sink,
    sizes: HashMap<String, u64>,
    left: u64,
}

struct CountingZeros<'a> {
    input: &'a mut dyn Read,
    left: &'a mut u64,
}

fn spend(left: &mut u64, bytes: u64) -> io::Result<()> {
    let too_many =
        || io::Error::other(format!("it has over {} in holes and hard links", Size(MAX_HOLE_AND_LINK_BYTES)));
    *left = left.checked_sub(bytes).ok_or_else(too_many)?;
    Ok(())
}

impl Read for CountingZeros<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        if buffer.iter().take(count).all(|byte| *byte == 0) {
            spend(self.left, count as u64)?;
        }
        Ok(count)
    }
}

impl<'a> HoleAndLinkLimit<'a> {
    pub fn new(sink: &'a mut dyn Sink) -> Self {
        Self { sink, sizes: HashMap::new(), left: MAX_HOLE_AND_LINK_BYTES }
    }
}

impl Sink for HoleAndLinkLimit<'_> {
    fn add(&mut self, entry: Entry<'_>) -> io::Result<()> {
        match entry.kind {
            EntryKind::File { size, content } => {
                self.sizes.insert(entry.path.into(), size);
                let content = &mut CountingZeros { input: content, left: &mut self.left };
                self.sink.add(Entry { kind: EntryKind::File { size, content }, ..entry })
            }
            EntryKind::HardLink { target } => {
                let size = self.sizes.get(target).copied().unwrap_or(0);
                self.sizes.insert(entry.path.into(), size);
                spend(&mut self.left, size)?;
                self.sink.add(entry)
            }
            _ => self.sink.add(entry),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn holes_and_hard_links_share_one_limit_and_other_bytes_do_not_count() {
        let mut drain = |entry: Entry<'_>| match entry.kind {
            EntryKind::File { content, .. } => io::copy(content, &mut io::sink()).map(drop),
            _ => Ok(()),
        };
        let mut limit = HoleAndLinkLimit { left: 250, ..HoleAndLinkLimit::new(&mut drain) };
        let mut add = |path, kind: EntryKind<'_>| limit.add(Entry { path, kind, mode: 0o644, modified: 0 }).is_ok();
        assert!(add("large", EntryKind::File { size: 999, content: &mut &[1; 999][..] }));
        assert!(add("hole", EntryKind::File { size: 100, content: &mut &[0; 100][..] }));
        assert!(add("second", EntryKind::HardLink { target: "hole" }));
        assert!(!add("third", EntryKind::HardLink { target: "second" }));
    }

    #[test]
    fn a_reader_fails_below_the_floor_once_eviction_has_not_helped() {
        let has_evicted = Arc::new(AtomicBool::new(false));
        let noted = has_evicted.clone();
        let evict = Arc::new(move |_| noted.store(true, Ordering::SeqCst));
        let mut room = Room { folder: std::env::temp_dir(), floor: 0, evict: Some(evict) };
        assert_eq!(io::copy(&mut room.guard(&b"abc"[..]), &mut io::sink()).unwrap(), 3);
        assert!(!has_evicted.load(Ordering::SeqCst));
        room.floor = u64::MAX;
        let error = io::copy(&mut room.guard(&b"abc"[..]), &mut io::sink()).unwrap_err();
        assert!(error.kind() == ErrorKind::StorageFull && has_evicted.load(Ordering::SeqCst));
    }
}
