//! Remembers the digests of a folder's files on the sender, so that a file which has not changed is not read again.
//!
//! Invariant: a digest is remembered only if any later write must change the file's stamp.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use berth_store::{Home, create_private_dir, read_file};
use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

use crate::{Blob, Digest};

/// How many folders' digests are kept.
const MAX_FOLDERS: usize = 64;
const MAX_CACHE_BYTES: u64 = 64 << 20;
/// The longest step of a file system's clock, and that of one which keeps only whole seconds.
const FINE_TICK: Duration = Duration::from_millis(20);
const COARSE_TICK: Duration = Duration::from_secs(2);
/// From this size on, waiting for the clock's next step costs less than hashing the file again.
const MIN_BYTES_TO_WAIT: u64 = 16 << 20;

/// What shows that a file is unchanged. No program can set `changed` back.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp {
    inode: i128,
    size: i128,
    /// The time of the last write, in Unix nanoseconds.
    modified: i128,
    /// The time of the inode's last change.
    changed: i128,
}

impl Stamp {
    pub fn of(found: &Stat) -> Self {
        let nanoseconds = |seconds: i128, rest: i128| seconds * 1_000_000_000 + rest;
        Self {
            inode: found.st_ino.into(),
            size: found.st_size.into(),
            modified: nanoseconds(found.st_mtime.into(), found.st_mtime_nsec.into()),
            changed: nanoseconds(found.st_ctime.into(), found.st_ctime_nsec.into()),
        }
    }

    /// How long it is until a write would give the file another stamp.
    fn time_to_settle(&self) -> Duration {
        let tick = if self.changed % 1_000_000_000 == 0 { COARSE_TICK } else { FINE_TICK };
        let changed = UNIX_EPOCH + Duration::from_nanos(self.changed.try_into().unwrap_or(0));
        (changed + tick).duration_since(SystemTime::now()).unwrap_or_default()
    }
}

pub(crate) struct HashCache {
    file: PathBuf,
    known: HashMap<Stamp, Digest>,
    seen: HashMap<Stamp, Digest>,
}

impl HashCache {
    /// The file that has the digests for `local`, an absolute path.
    pub fn file_of(home: &Home, local: &Path) -> PathBuf {
        home.path().join("upload-hashes").join(Digest::of(local.as_os_str().as_bytes()).to_string())
    }

    /// Reads a cache. One that is missing or damaged is empty.
    pub fn load(file: PathBuf) -> Self {
        let bytes = read_file(&file, MAX_CACHE_BYTES).unwrap_or_default();
        let known: Vec<(Stamp, Digest)> = serde_json::from_slice(&bytes).unwrap_or_default();
        Self { file, known: known.into_iter().collect(), seen: HashMap::new() }
    }

    /// The blob of a file that had `stamp` before it was opened, and `size` after that.
    pub fn blob_of(&mut self, stamp: Stamp, size: u64, content: impl Read) -> io::Result<Blob> {
        if let Some(sha256) = self.known.get(&stamp).copied().filter(|_| stamp.size == size.into()) {
            self.seen.insert(stamp, sha256);
            return Ok(Blob { sha256, size });
        }
        if size >= MIN_BYTES_TO_WAIT {
            std::thread::sleep(stamp.time_to_settle().min(FINE_TICK));
        }
        let is_settled = stamp.time_to_settle().is_zero();
        let blob = Blob::of(content)?;
        if is_settled {
            self.seen.insert(stamp, blob.sha256);
        }
        Ok(blob)
    }

    /// Stores the digests of the files that were seen, and drops the caches that were written longest ago.
    pub fn save(self) -> io::Result<()> {
        let Some(folder) = self.file.parent().filter(|_| self.seen != self.known) else { return Ok(()) };
        create_private_dir(folder)?;
        let mut new = tempfile::NamedTempFile::new_in(folder)?;
        new.write_all(&serde_json::to_vec(&Vec::from_iter(self.seen))?)?;
        new.persist(&self.file)?;
        let mut caches = Vec::from_iter(fs::read_dir(folder)?.flatten());
        caches.sort_by_cached_key(|cache| cache.metadata().and_then(|found| found.modified()).ok());
        caches.iter().rev().skip(MAX_FOLDERS).try_for_each(|cache| fs::remove_file(cache.path()))
    }
}
